#include "sim/races.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "sim/cheapest_scheduler.hpp"
#include "sim/happens_before.hpp"
#include "sim/partial_playback.hpp"
#include "sim/regions.hpp"
#include "sim/schedulers.hpp"
#include "sim/shadow_memory.hpp"
#include "sim/streams.hpp"

namespace ranktape {
namespace {

using Node = HappensBefore::Node;
using Clock = HappensBefore::Clock;
using sim::Touch;

// With no optional wait, a deadlock that the run escaped hides nothing, and work can be held back.
constexpr Rules kLenientRules{.send_buffer_bytes = kUsualSendBufferBytes,
                              .collectives_wait_for_all = false,
                              .peer_connect_blocks = false};

// Work on one stream is in order, but for the calls of a group (G3). A tape that shows no stream
// being created cannot show the waits between streams either, and nor can one with a blind spot.
bool could_race(const Tape& tape) {
  bool shows_streams = false;
  bool has_parallel_work = false;
  StreamId first = 0;
  for (const Event& event : tape.events) {
    if (event.as<Unmodelled>() != nullptr || event.as<Unknown>() != nullptr) return false;
    shows_streams |= event.as<StreamCreate>() != nullptr;
    const StreamId stream = stream_of(event.body);
    if (first == 0) first = stream;
    has_parallel_work |= (stream != 0 && stream != first) || event.as<GroupStart>() != nullptr;
  }
  return shows_streams && has_parallel_work;
}

// What the host has learnt, by waiting or asking, to be over. Its threads pass that on by locks
// that no tape shows: once PyTorch's watchdog has seen a call end, wait() returns without a CUDA
// call.
struct Knowledge {
  Clock clock;
  std::map<ThreadId, Node> latest;

  void add(const HappensBefore& order, ThreadId thread, Node node) {
    HappensBefore::merge(clock, order.clock_of(node));
    latest[thread] = node;
  }
};

struct Run {
  const Machine& machine;
  const HappensBefore& order;
  std::map<Origin, Origin> receives;  // by their sends
  std::set<Origin> idle_calls;
  std::uint64_t budget = 0;
};

// M14: a send to oneself is skipped if its receive has the same buffer.
std::set<Origin> idle_calls_of(const Job& job, const Playback& playback) {
  std::set<Origin> idle;
  for (const auto& [send, receive] : playback.messages) {
    if (send.process != receive.process) continue;
    const std::vector<Event>& events = job.workers[send.process].tape->events;
    const Call& from = *events[send.event].as<Call>();
    const Call& to = *events[receive.event].as<Call>();
    if (from.comm == to.comm && from.send_address == to.receive_address)
      idle.insert({send, receive});
  }
  return idle;
}

// Goes through one tape in order.
class RaceFinder {
 public:
  RaceFinder(Run& run, const RaceSearch& search, ProcessId process, const Tape& tape)
      : run_(run), order_(run.order), search_(search), process_(process), tape_(tape) {}

  void find(std::vector<Race>& races) {
    std::span<const HappensBefore::Lesson> lessons = order_.lessons_of(process_);
    for (EventIndex index = 0;
         index < tape_.events.size() && keys_.size() < search_.races_per_process_max; ++index) {
      const Event& event = tape_.events[index];
      if (const auto* access = event.as<Access>()) {
        for (const Region& allocation : access->allocations) memory_.reallocate(allocation);
      }
      // Before it hands freed memory out again, CUDA waits for its users where no hook can see.
      const auto* work = event.as<Work>();
      // Omitted events may have waited for anything.
      if (event.as<Free>() != nullptr || (work != nullptr && work->kind == WorkKind::free) ||
          event.as<Omitted>() != nullptr) {
        memory_.clear();
        grouped_memory_.clear();
        grouped_.clear();
      }
      // It can tell the host that its stream has come so far, by a flag that no tape shows.
      if (work != nullptr && work->kind == WorkKind::host_function &&
          order_.time_of(extent(index).end) != 0) {
        known_.add(order_, event.thread, extent(index).end);
      }
      follow_groups(event);
      visit(index, races);
      for (; !lessons.empty() && lessons.front().event <= index; lessons = lessons.subspan(1)) {
        known_.add(order_, event.thread, lessons.front().node);
      }
    }
  }

 private:
  // A group's calls follow the work inside it (G2), and its communicators have an order of their
  // own (G6). So until its end, a call hides only the accesses of its communicator's calls in it.
  void follow_groups(const Event& event) {
    if (event.as<GroupStart>() != nullptr) ++depths_[event.thread];
    if (event.as<GroupEnd>() == nullptr || depths_[event.thread] == 0) return;
    if (--depths_[event.thread] > 0) return;
    std::stable_sort(grouped_.begin(), grouped_.end(), [&](const Touch& one, const Touch& other) {
      return extent(one.event).place < extent(other.event).place;
    });
    for (const Touch& touch : grouped_) memory_.add(touch);
    grouped_.clear();
    grouped_memory_.clear();
  }

  std::vector<Touch> conflicts_with(const Region& region) const {
    std::vector<Touch> found = memory_.conflicts_with(region);
    for (const auto& [comm, memory] : grouped_memory_) {
      for (const Touch& touch : memory.conflicts_with(region)) found.push_back(touch);
    }
    return found;
  }

  void visit(EventIndex index, std::vector<Race>& races) {
    const Event& event = tape_.events[index];
    const StreamId stream = stream_of(event.body);
    if (stream == 0 || order_.time_of(extent(index).begin) == 0) return;
    if (run_.idle_calls.contains({process_, index})) return;
    const std::vector<Region> regions = regions_of(run_.machine, process_, event.body);
    for (const Region& region : regions) {
      for (Touch earlier : conflicts_with(region)) {
        Touch later{index, stream, region};
        // G2, G6: the witness must hold back the one that was launched first.
        if (extent(index).place < extent(earlier.event).place) std::swap(earlier, later);
        if (is_ordered_locally(earlier, later)) continue;
        const Race race = describe(earlier, later);
        const std::uint64_t key = search_.key_of(race);
        if (keys_.contains(key) || !is_lost(race) || is_ordered_by_any_path(earlier, later))
          continue;
        keys_.insert(key);
        races.push_back(race);
      }
    }
    // S6: in practice this copy is over when its call returns, though that is no edge.
    const auto* copy = event.as<Copy>();
    if (copy != nullptr && sim::wait_of(*copy) == sim::CopyWait::maybe_for_copy) return;
    const bool is_grouped = event.as<Call>() != nullptr && depths_[event.thread] > 0;
    for (const Region& region : regions) {
      const Touch touch{index, stream, region};
      (is_grouped ? grouped_memory_[call_of(touch)->comm] : memory_).add(touch);
      if (is_grouped) grouped_.push_back(touch);
    }
  }

  bool is_ordered_locally(const Touch& earlier, const Touch& later) const {
    const auto has_ended = [&](HappensBefore::ClockView clock, const Touch& touch) {
      return HappensBefore::has_ended(clock, touch.stream, extent(touch.event));
    };
    return has_ended(order_.clock_of(extent(later.event).begin), earlier) ||
           has_ended(known_.clock, earlier) ||
           // G4: receives from one peer write in order.
           (is_receive(earlier) && is_receive(later) &&
            call_of(earlier)->comm == call_of(later)->comm &&
            call_of(earlier)->signature.peer == call_of(later)->signature.peer);
  }

  bool is_ordered_by_any_path(const Touch& earlier, const Touch& later) {
    std::vector<Node> sources{extent(earlier.event).end};
    // Once its message has been received, a send has read it.
    const auto receive = run_.receives.find({process_, earlier.event});
    if (receive != run_.receives.end()) sources.push_back(order_.extent_of(receive->second).end);
    std::vector<Node> targets{extent(later.event).begin};
    for (const auto& [thread, node] : known_.latest) targets.push_back(node);
    return order_.is_linked(sources, targets, run_.budget);
  }

  bool is_lost(const Race& race) const {
    const std::uint32_t ended = order_.time_of(extent(race.first.event).end);
    return !search_.schedule || ended == 0 ||
           order_.time_of(extent(race.second.event).begin) < ended;
  }

  Race describe(const Touch& earlier, const Touch& later) const {
    const Region& one = earlier.region;
    const Region& other = later.region;
    return {process_,
            {earlier.event, earlier.stream, one.is_written},
            {later.event, later.stream, other.is_written},
            std::min(one.address + one.bytes, other.address + other.bytes) -
                std::max(one.address, other.address),
            earlier.is_of_earlier_tensor};
  }

  HappensBefore::Extent extent(EventIndex index) const {
    return order_.extent_of({process_, index});
  }
  const Call* call_of(const Touch& touch) const { return tape_.events[touch.event].as<Call>(); }
  bool is_receive(const Touch& touch) const {
    return call_of(touch) != nullptr && call_of(touch)->signature.function == Function::recv;
  }

  Run& run_;
  const HappensBefore& order_;
  const RaceSearch& search_;
  ProcessId process_;
  const Tape& tape_;
  sim::ShadowMemory memory_;
  std::map<CommId, sim::ShadowMemory> grouped_memory_;  // of the calls of open groups
  std::vector<Touch> grouped_;                          // the same, in order
  std::map<ThreadId, std::uint32_t> depths_;
  Knowledge known_;
  std::set<std::uint64_t> keys_;
};

// What can run while one step is held does not depend on the order, so this takes the cheapest.
class Holder : public CheapestScheduler {
 public:
  explicit Holder(const Race& race)
      : first_{race.process, race.first.event}, second_{race.process, race.second.event} {}

  std::size_t pick(std::span<const Step> enabled) override {
    return enabled.size() - (enabled.size() > 1 && is_held(enabled.back()) ? 2 : 1);
  }
  bool wants_more(std::span<const Step> enabled) const override {
    return enabled.size() == 1 && is_held(enabled.front());
  }
  void on_step(const Job& /*job*/, const Machine& /*machine*/, const Step& step) override {
    has_first_ended_ |= is_held(step);
    is_lost_ |= !has_first_ended_ && step.origin == second_ &&
                (step.kind == StepKind::start || step.kind == StepKind::work);
  }

  bool is_lost() const { return is_lost_; }

 private:
  bool is_held(const Step& step) const {
    return step.origin == first_ &&
           (step.kind == StepKind::complete || step.kind == StepKind::work);
  }

  Origin first_;
  Origin second_;
  bool has_first_ended_ = false;
  bool is_lost_ = false;
};

}  // namespace

Races find_races(const Job& job, const RaceSearch& search) {
  std::vector<ProcessId> processes;
  for (ProcessId process = 0; process < job.workers.size(); ++process) {
    if (could_race(*job.workers[process].tape)) processes.push_back(process);
  }
  if (processes.empty()) return {};

  HappensBefore order(job);
  Machine machine(search.schedule ? search.schedule->rules : kLenientRules, Release::at_once,
                  &order);
  const auto scheduler = search.schedule ? make_scheduler(*search.schedule, job)
                                         : std::make_unique<CheapestScheduler>();
  const Playback playback = play(job, machine, *scheduler);

  constexpr std::uint64_t kVisitsPerNode = 16;
  constexpr std::uint64_t kVisitsMin = 1'000'000;
  Run run{machine,
          order,
          {playback.messages.begin(), playback.messages.end()},
          idle_calls_of(job, playback),
          kVisitsMin + kVisitsPerNode * order.size()};
  Races races;
  for (const ProcessId process : processes) {
    RaceFinder(run, search, process, *job.workers[process].tape).find(races.found);
  }
  races.is_cut_short = run.budget == 0;
  return races;
}

Schedule witness_of(const Race& race) {
  return {.rules = kLenientRules,
          .strategy = Strategy::hold,
          .choices = {race.process, race.first.event}};
}

bool is_lost_by_witness(const Job& job, const Race& race) {
  Machine machine(kLenientRules);
  Holder holder(race);
  play_until(job, machine, holder, [&] { return holder.is_lost(); });
  return holder.is_lost();
}

}  // namespace ranktape
