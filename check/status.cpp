#include "check/status.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "check/numbers.hpp"
#include "check/render.hpp"
#include "check/sites.hpp"
#include "check/text_page.hpp"
#include "check/waits.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

constexpr std::uint64_t kSecondUs = 1'000'000;
constexpr std::uint64_t kRateWindowUs = 10 * kSecondUs;
constexpr std::uint64_t kHeldUpUs = kSecondUs;
constexpr std::size_t kCellWidthMax = 40;

struct Count {
  std::uint64_t all = 0;
  std::uint64_t recent = 0;

  auto operator<=>(const Count&) const = default;
};

struct Account {
  GroupStatus status;
  std::size_t size = 0;
  std::map<std::int32_t, Count> collectives;  // by rank
  Count messages;
  std::uint64_t first_us = ~std::uint64_t{0};
  std::uint64_t latest_us = 0;
  Origin latest;
  bool has_omissions = false;
};

std::string short_name(const Group& group) {
  constexpr std::size_t kNameLengthMax = 6;  // hashed names are long, and say nothing
  const ProcessGroup& definition = *group.definition;
  if (definition.description == "default_pg") return "default";
  const bool is_described =
      !definition.description.empty() && definition.description != "undefined";
  return definition.name.substr(0, kNameLengthMax) +
         (is_described ? " " + definition.description : "");
}

class JobSurvey {
 public:
  JobSurvey(const Evidence& evidence, std::uint64_t now_us) : evidence_(evidence), now_us_(now_us) {
    for (const Group& group : evidence.groups.all()) {
      account_of(group);
      if (group.on_host) host_sides_[group.on_host.get()] = " (gloo)";
    }
    for (const History& history : evidence.histories) {
      count_calls(history);
      count_omitted(history);
    }
    for (const Wait& wait : collect_waits(evidence)) note(wait);
  }

  void add_to(std::vector<GroupStatus>& groups, const std::string& prefix) {
    for (Account& account : accounts_) {
      GroupStatus& status = account.status;
      Count done;
      if (!account.collectives.empty() && account.collectives.size() >= account.size) {
        done = account.collectives.begin()->second;
        for (const auto& [rank, count] : account.collectives) done = std::min(done, count);
      }
      status.name.insert(0, prefix);
      status.members = sorted(std::move(status.members));
      std::erase(status.members, -1);
      status.collectives = done.all;
      status.messages = account.messages.all;
      const std::uint64_t window = std::clamp<std::uint64_t>(
          age_of(account.first_us), account.has_omissions ? 1 : kSecondUs, kRateWindowUs);
      status.rate = static_cast<double>((done.recent + account.messages.recent) * kSecondUs) /
                    static_cast<double>(window);
      if (account.latest) {
        const CallView call = evidence_.view(account.latest);
        status.latest = call.name + " " + short_location(evidence_.catalog, call.stack);
      }
      groups.push_back(std::move(status));
    }
  }

 private:
  std::uint64_t age_of(std::uint64_t time_us) const { return now_us_ - std::min(now_us_, time_us); }

  Account& account_of(const Group& group) {
    Account*& account = by_group_[&group];
    if (account != nullptr) return *account;
    account = &accounts_.emplace_back(
        Account{{short_name(group) + host_sides_[&group]}, group.members.size()});
    for (std::int32_t place = 0; place < std::ssize(group.members); ++place) {
      account->status.members.push_back(group.global_rank(place));
    }
    return *account;
  }

  Account* account_of(ProcessId process, CommId comm) {
    const std::optional<Placement> placement = evidence_.machine.placement(process, comm);
    if (!placement) return nullptr;
    Account*& account = by_communicator_[placement->communicator];
    if (account != nullptr) return account;
    account = &accounts_.emplace_back(Account{{fmt::format("comm {}", placement->communicator)},
                                              static_cast<std::size_t>(placement->size)});
    for (const Party& party : evidence_.machine.members(placement->communicator)) {
      account->status.members.push_back(evidence_.rank_of(party));
    }
    return account;
  }

  void count_calls(const History& history) {
    for (const Span& span : history.spans) {
      const Operation& operation = evidence_.catalog[span.operation];
      const Group* group = evidence_.groups.find(history.id, operation.group, span.is_on_host);
      if (group == nullptr || (span.raised && !span.reached_library)) continue;
      count(account_of(*group), history.rank(), {history.id, span.begin}, operation.signature);
    }
    const bool is_native = !history.worker->ranks_by_comm.empty();
    if (!is_native && history.call_count == history.spans.size()) return;
    for (EventIndex index = 0; index < history.size(); ++index) {
      const Event& event = history.at(index);
      if (const auto* made = event.as<CommCreate>(); made && is_native)
        account_of(history.id, made->comm);
      const auto* call = event.as<Call>();
      if (call == nullptr || history.span_around(index) != nullptr) continue;
      if (Account* account = account_of(history.id, call->comm)) {
        count(*account, evidence_.rank_of({.process = history.id, .comm = call->comm}),
              {history.id, index}, call->signature);
      }
    }
  }

  void count_omitted(const History& history) {
    const bool is_native = !history.worker->ranks_by_comm.empty();
    for (const EventIndex omission : history.omissions) {
      for (const Tally& each : history.at(omission).as<Omitted>()->tallies) {
        const bool is_send = each.what == (is_native ? Counted::sends : Counted::group_sends);
        if (!is_send && each.what != (is_native ? Counted::collectives : Counted::operations))
          continue;
        const Group* group = evidence_.groups.find(history.id, each.id);
        Account* account = is_native          ? account_of(history.id, each.id)
                           : group != nullptr ? &account_of(*group)
                                              : nullptr;
        if (account == nullptr) continue;
        const std::int32_t rank = is_native
                                      ? evidence_.rank_of({.process = history.id, .comm = each.id})
                                      : history.rank();
        (is_send ? account->messages : account->collectives[rank]).all += each.count;
      }
    }
  }

  void count(Account& account, std::int32_t rank, Origin call, const Signature& signature) const {
    const History& history = evidence_.histories[call.process];
    const std::uint64_t time_us = history.at(call.event).time_us;
    // The rate is that of the last unbroken stretch.
    const bool is_unbroken = !omits_between(history, call.event, history.size());
    if (is_unbroken) account.first_us = std::min(account.first_us, time_us);
    account.has_omissions |= !history.omissions.empty();
    if (time_us >= account.latest_us) {
      account.latest_us = time_us;
      account.latest = call;
    }
    if (signature.function == Function::recv) return;
    Count& counted =
        signature.function == Function::send ? account.messages : account.collectives[rank];
    ++counted.all;
    counted.recent += is_unbroken && age_of(time_us) < kRateWindowUs ? 1 : 0;
  }

  Account& account_of(const Wait& wait) {
    const CallView& call = wait.waiters.front();
    if (call.group != nullptr) return account_of(*call.group);
    CommId comm = 0;
    std::visit(
        [&](const auto& event) {
          if constexpr (requires { event.comm; }) comm = event.comm;
          if constexpr (requires { event.parent; }) comm = event.parent;
        },
        call.history->at(call.index).body);
    Account* account = comm == 0 ? nullptr : account_of(call.history->id, comm);
    return account != nullptr ? *account : accounts_.emplace_back(Account{{wait.place}});
  }

  // The call that ranks wait in says more than any later one that they have queued behind it.
  void note(const Wait& wait) {
    Account& account = account_of(wait);
    GroupStatus& status = account.status;
    const std::uint64_t waited_us = age_of(wait.since_us());
    if (!status.wait.empty() && status.waited_us >= waited_us) return;
    const Ranks missing = wait.missing_ranks();
    const CallView& call = wait.waiters.front();
    status.waited_us = waited_us;
    status.wait = fmt::format("{} for {}", rank_list(ranks_of(wait.waiters)),
                              missing.empty() ? "anyone" : rank_list(missing));
    status.latest = call.name + " " + short_location(evidence_.catalog, call.stack);
    account.latest = {};
  }

  const Evidence& evidence_;
  std::uint64_t now_us_;
  std::deque<Account> accounts_;
  std::map<const Group*, Account*> by_group_;
  std::map<const Group*, std::string> host_sides_;
  std::map<std::uint32_t, Account*> by_communicator_;
};

std::uint64_t last_event_us(const Evidence& evidence) {
  std::uint64_t last_us = 0;
  for (const History& history : evidence.histories) {
    if (history.size() > 0) last_us = std::max(last_us, history.at(history.size() - 1).time_us);
    last_us = std::max(last_us, history.end_us.value_or(0));
  }
  return last_us;
}

std::string duration(std::uint64_t time_us) {
  constexpr std::uint64_t kMinuteSeconds = 60;
  const std::uint64_t seconds = time_us / kSecondUs;
  return seconds < 2 * kMinuteSeconds ? fmt::format("{} s", seconds)
                                      : fmt::format("{} min", seconds / kMinuteSeconds);
}

std::vector<std::string> cells_of(const GroupStatus& group) {
  std::string done = std::to_string(group.collectives);
  if (group.messages > 0) done += fmt::format(", {} sent", group.messages);
  const std::string wait =
      group.wait.empty()
          ? "-"
          : fmt::format("{} ({})", shortened(group.wait, kCellWidthMax), duration(group.waited_us));
  return {shortened(group.name, kCellWidthMax),
          shortened(rank_list(group.members), kCellWidthMax / 2),
          done,
          fmt::format("{:.1f}", group.rate),
          wait,
          shortened(group.latest, 2 * kCellWidthMax)};
}

}  // namespace

bool GroupStatus::is_held_up() const { return !wait.empty() && waited_us >= kHeldUpUs; }

Status status_of(const Trace& trace, std::uint64_t now_us) {
  Status status{"no rank has made a call yet"};
  const std::vector<Job> jobs = split_into_jobs(trace);
  const CheckOptions defaults;
  std::vector<std::string> headlines;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const Evidence evidence(trace.catalog, jobs[index], defaults);
    Ranks ended;
    for (const History& history : evidence.histories) {
      if (history.is_over) ended.push_back(history.rank());
    }
    const bool is_over = ended.size() == evidence.histories.size();
    if (is_over && (index + 1 < jobs.size() || !headlines.empty())) continue;
    const std::string prefix = jobs.size() == 1 ? "" : fmt::format("job {}: ", index + 1);
    std::string& headline = headlines.emplace_back(
        fmt::format("{}{} of {} recorded", prefix, jobs[index].recorded_ranks().size(),
                    count_of(jobs[index].world_size, "rank")));
    if (!ended.empty()) headline += ", " + (is_over ? "all" : name_ranks(sorted(ended))) + " ended";
    // The writers' clocks may be ahead of ours, and the clock of a job that is over has stopped.
    const std::uint64_t last_us = last_event_us(evidence);
    JobSurvey(evidence, is_over ? last_us : std::max(now_us, last_us))
        .add_to(status.groups, prefix);
  }
  if (!headlines.empty()) status.headline = join_words(headlines);
  const auto urgency = [](const GroupStatus& group) {
    return std::pair(group.is_held_up() ? group.waited_us : 0, group.rate > 0);
  };
  std::stable_sort(
      status.groups.begin(), status.groups.end(),
      [&](const auto& one, const auto& other) { return urgency(one) > urgency(other); });
  return status;
}

std::string render_groups(const std::vector<GroupStatus>& groups, std::size_t rows_max) {
  if (groups.empty() || rows_max < 2) return "";
  const std::size_t shown = groups.size() < rows_max ? groups.size() : rows_max - 2;
  std::vector<std::vector<std::string>> rows{
      {"group", "ranks", "done", "per s", "waiting", "latest"}};
  for (std::size_t index = 0; index < shown; ++index) rows.push_back(cells_of(groups[index]));
  std::string text = render_table(rows, "  ");
  if (shown == groups.size()) return text;
  const auto waiting =
      std::count_if(groups.begin() + static_cast<std::ptrdiff_t>(shown), groups.end(),
                    [](const GroupStatus& group) { return group.is_held_up(); });
  return text + fmt::format("  and {}, {} waiting\n", count_of(groups.size() - shown, "more group"),
                            waiting);
}

}  // namespace ranktape
