#include "properties/model/machine_run.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "sim/machine.hpp"
#include "sim/random.hpp"
#include "sim/schedulers.hpp"

namespace ranktape::model {
namespace {

using Entry = Recording::Entry;

// Gives the machine events and steps, and notes what comes of them.
class Run {
 public:
  explicit Run(const Recording& recording)
      : recording_(recording), machine_(recording.scenario().rules) {
    while (submitted_.size() < recording.job().workers.size()) {
      machine_.add_process();
      submitted_.push_back(0);
    }
  }

  Machine& machine() { return machine_; }

  void submit(Origin origin) {
    const Event& event = recording_.at(origin);
    const auto* query = event.as<QueryDone>();
    const Ticket asked =
        query == nullptr ? Ticket{} : machine_.ticket_for(origin.process, query->target, query->id);
    Outcome outcome = machine_.submit(origin, event.thread, event.body);
    if (query != nullptr) outcome.wait = asked;
    int& depth = depths_[{origin.process, event.thread}];
    if (event.as<GroupStart>() != nullptr) ++depth;
    if (event.as<GroupEnd>() != nullptr && depth > 0) --depth;
    if (outcome.wait) waits_[origin] = outcome.wait;
    if (is_failure(outcome.result) && event.as<Return>() == nullptr) {
      const Site site = recording_.site_of(origin);
      const bool is_repeated = depth > 0 && !recording_.pairing().has_valid_arguments(site);
      if (!is_repeated) result_.answers.refusals.insert(site);  // G7
    }
  }

  // In tape order.
  std::vector<ProcessId> processes_with_events() const {
    std::vector<ProcessId> found;
    for (ProcessId process = 0; process < submitted_.size(); ++process) {
      if (submitted_[process] < recording_.job().workers[process].tape->events.size()) {
        found.push_back(process);
      }
    }
    return found;
  }
  void submit_next(ProcessId process) { submit({process, submitted_[process]++}); }

  void submit_all() {
    for (const ProcessId process : processes_with_events()) {
      const std::size_t count = recording_.job().workers[process].tape->events.size();
      while (submitted_[process] < count) submit_next(process);
    }
  }

  bool is_waiting(const Entry& entry) const {
    const auto wait = waits_.find(entry.call);
    return wait != waits_.end() && !machine_.is_reached(wait->second);
  }

  void finish(const Step& step) {
    const Site site = recording_.site_of(step.origin);
    if (recording_.scenario().at(site).never_ends) return;
    machine_.finish(step);
    if (step.kind == StepKind::complete || step.kind == StepKind::work)
      result_.fate.completed.insert(site);
  }

  MachineRun result() {
    for (int host = 0; host < recording_.scenario().rank_count(); ++host) {
      const std::vector<Entry>& entries = recording_.entries_of(host);
      const auto stop =
          std::ranges::find_if(entries, [&](const Entry& entry) { return is_waiting(entry); });
      if (stop != entries.end()) result_.fate.blocked.insert(stop->site.value_or(kNobody));
    }
    for (const Site site : recording_.scenario().sites()) note_place(site);
    result_.fate.finishes = machine_.is_idle();
    result_.has_explanation =
        !machine_.standstill().empty() || machine_.retract_impossible_answers();
    return result_;
  }

 private:
  void note_place(Site site) {
    const Instruction& creation = recording_.scenario().at(site);
    if (!creation.is_creation()) return;
    const std::optional<Placement> place = machine_.placement(
        recording_.process_of(creation.rank), recording_.comm_of(creation.rank, creation.child));
    if (place && place->size != 0 && place->result == Result::success &&
        std::ranges::all_of(machine_.members(place->communicator),
                            [](const Party& party) { return party.process != kNoProcess; })) {
      result_.answers.places[site] = {place->size, place->rank};
    }
  }

  const Recording& recording_;
  Machine machine_;
  std::vector<EventIndex> submitted_;  // by process
  std::map<Origin, Ticket> waits_;
  std::map<std::pair<ProcessId, ThreadId>, int> depths_;  // of groups
  MachineRun result_;
};

// Hosts that make each call when their last has returned. After a blocking split they give no
// CommBound, so the machine has to work out their places.
class LiveHosts {
 public:
  LiveHosts(const Recording& recording, Run& run)
      : recording_(recording), run_(run), hosts_(recording.scenario().rank_count()) {}

  std::vector<int> ready() const {
    std::vector<int> found;
    for (int host = 0; host < std::ssize(hosts_); ++host) {
      const Entry* entry = entry_of(host, 0);
      if (entry == nullptr) continue;
      if (submitted_.contains(entry->call) ? !run_.is_waiting(*entry) : !aborts(entry)) {
        found.push_back(host);
      }
    }
    return found;
  }

  void advance(int host) {
    const Entry& entry = *entry_of(host, 0);
    if (submitted_.contains(entry.call)) {
      run_.submit(entry.end);
      ++hosts_[host];
    } else {
      submit(entry);
    }
  }

  std::vector<Entry> overdue_aborts() const {
    std::vector<Entry> found;
    for (int host = 0; host < std::ssize(hosts_); ++host) {
      const Entry* entry = entry_of(host, 0);
      const Entry* next = entry_of(host, 1);
      if (instruction_of(entry).is_watched() && instruction_of(next).op == Op::abort) entry = next;
      if (aborts(entry) && !submitted_.contains(entry->call)) found.push_back(*entry);
    }
    return found;
  }

  void submit(const Entry& entry) {
    if (entry.early_bound) run_.submit(entry.early_bound);
    submitted_.insert(entry.call);
    run_.submit(entry.call);
  }

 private:
  const Entry* entry_of(int host, std::size_t ahead) const {
    const std::vector<Entry>& entries = recording_.entries_of(host);
    return hosts_[host] + ahead < entries.size() ? &entries[hosts_[host] + ahead] : nullptr;
  }
  Instruction instruction_of(const Entry* entry) const {
    return entry != nullptr && entry->site ? recording_.scenario().at(*entry->site) : Instruction{};
  }
  bool aborts(const Entry* entry) const { return instruction_of(entry).aborts(); }

  const Recording& recording_;
  Run& run_;
  std::vector<std::size_t> hosts_;  // the entry that each is at
  std::set<Origin> submitted_;
};

}  // namespace

MachineRun run_on_machine(const Recording& recording, Feeding feeding, std::uint64_t seed) {
  Run run(recording);
  LiveHosts hosts(recording, run);
  Random random(seed);
  std::vector<Step> taken;
  if (feeding == Feeding::all_first) run.submit_all();
  for (;;) {
    const bool is_live = feeding == Feeding::live;
    const std::vector<int> ready = is_live ? hosts.ready() : std::vector<int>{};
    const std::vector<ProcessId> unread =
        is_live ? std::vector<ProcessId>{} : run.processes_with_events();
    const std::size_t feeders = ready.size() + unread.size();
    const std::size_t count = feeders + taken.size() + run.machine().enabled().size();
    if (count == 0) {
      const std::vector<Entry> aborts = is_live ? hosts.overdue_aborts() : std::vector<Entry>{};
      if (aborts.empty()) return run.result();
      hosts.submit(aborts[random.below(aborts.size())]);
    } else if (const std::size_t choice = random.below(count); choice < feeders) {
      is_live ? hosts.advance(ready[choice]) : run.submit_next(unread[choice]);
    } else if (choice < feeders + taken.size()) {
      std::swap(taken[choice - feeders], taken.back());
      run.finish(taken.back());
      taken.pop_back();
    } else {
      taken.push_back(run.machine().take(choice - feeders - taken.size()));
    }
  }
}

std::set<Fate> machine_fates(const Recording& recording) {
  std::set<Fate> fates;
  std::set<std::uint64_t> states;
  for (std::vector<std::vector<std::uint64_t>> untried{{}}; !untried.empty();) {
    std::vector<std::uint64_t> path = std::move(untried.back());
    untried.pop_back();
    PathScheduler scheduler(path);
    Run run(recording);
    run.submit_all();
    while (!run.machine().enabled().empty()) {
      run.finish(run.machine().take(scheduler.pick(run.machine().enabled())));
    }
    fates.insert(run.result().fate);

    while (path.size() < scheduler.forks().size()) {
      const PathScheduler::Fork& fork = scheduler.forks()[path.size()];
      if (!states.insert(fork.state).second) break;
      for (std::uint64_t way = 1; way < fork.ways; ++way) untried.emplace_back(path).push_back(way);
      path.push_back(0);
    }
  }
  return fates;
}

bool must_be_live(const Scenario& scenario) {
  return scenario.has(&Instruction::aborts) || scenario.has(&Instruction::is_for_any_source);
}

bool depends_on_arrival(const Scenario& scenario, const Pairing& pairing) {
  const Rules& rules = scenario.rules;
  return (!rules.collectives_wait_for_all || rules.send_buffer_bytes != 0) &&
         pairing.has_mismatch();
}

}  // namespace ranktape::model
