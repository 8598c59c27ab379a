#include "traces/import/watchdog_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

using Alarms = std::vector<const Alarm*>;

constexpr std::uint64_t kNumberMax = std::uint64_t{1} << 48U;

bool is_of_default_group(const Alarm& alarm) {
  return alarm.description == "default_pg" || (alarm.description.empty() && alarm.group_id == 0);
}

// The number of a message, or of a batch, is not a collective's.
bool is_of_collective(const Alarm& alarm, const Catalog& catalog) {
  const Function function = catalog[alarm.operation].signature.function;
  return alarm.number && *alarm.number > 0 && *alarm.number < kNumberMax &&
         function != Function::unknown && !is_point_to_point(function);
}

class Assembler {
 public:
  explicit Assembler(std::int32_t world_size) { job_.world_size = world_size; }

  JobRecord run(const std::vector<Alarm>& alarms, const Catalog& catalog) {
    Alarms of_default_group;
    std::map<std::string, Alarms> by_name;
    std::map<std::pair<std::int64_t, std::uint64_t>, Alarms> by_id_and_number;
    for (const Alarm& alarm : alarms) {
      RankRecord& rank = ranks_[alarm.rank];
      rank.process.rank = alarm.rank;
      rank.facts.may_hide_calls = true;
      rank.facts.has_timed_out |= alarm.number.has_value();
      rank.facts.timeout_us = std::max(rank.facts.timeout_us, alarm.timeout_us);
      job_.world_size = std::max(job_.world_size, alarm.group_size);
      if (alarm.number && !is_of_collective(alarm, catalog)) continue;
      if (is_of_default_group(alarm)) {
        of_default_group.push_back(&alarm);
      } else if (alarm.number) {
        (alarm.group_name.empty() ? by_id_and_number[{alarm.group_id, *alarm.number}]
                                  : by_name[alarm.group_name])
            .push_back(&alarm);
      }
    }
    add_group({"0", "default_pg", "nccl"}, of_default_group, true);
    for (const auto& [name, own] : by_name) add_unlisted_group(name, own);
    for (const auto& [key, own] : by_id_and_number) {
      add_unlisted_group(key.first < 0 ? "?" : std::to_string(key.first), own);
    }
    for (auto& [number, rank] : ranks_) job_.ranks.push_back(std::move(rank));
    return std::move(job_);
  }

 private:
  // No line lists a group's members, and different groups can share an id or a name. One call
  // that most of the job waits in is taken to be the whole job's. Otherwise only equal calls pair.
  void add_unlisted_group(const std::string& name, const Alarms& alarms) {
    std::map<std::pair<std::uint64_t, Ref<Operation>>, Alarms> by_call;
    for (const Alarm* alarm : alarms) {
      by_call[{alarm->number.value_or(0), alarm->operation}].push_back(alarm);
    }
    const auto is_of_most = [&](const auto& call) {
      const std::int32_t size = call.second.front()->group_size;
      return 2 * std::ssize(ranks_of(call.second)) > job_.world_size &&
             (size == 0 || size == job_.world_size);
    };
    const std::string& description = alarms.front()->description;
    if (std::any_of(by_call.begin(), by_call.end(), is_of_most)) {
      return add_group({name, description, "nccl"}, alarms, true);
    }
    for (const auto& [call, own] : by_call) add_group({name, description, "nccl"}, own, false);
  }

  static std::vector<std::int32_t> ranks_of(const Alarms& alarms) {
    std::set<std::int32_t> ranks;
    for (const Alarm* alarm : alarms) ranks.insert(alarm->rank);
    return {ranks.begin(), ranks.end()};
  }

  void add_group(ProcessGroup group, Alarms alarms, bool is_whole_job) {
    // A rank's own timeout says more than its answer to another's.
    std::stable_partition(alarms.begin(), alarms.end(),
                          [](const Alarm* alarm) { return alarm->number.has_value(); });
    if (alarms.empty() || !alarms.front()->number) return;
    group.members = ranks_of(alarms);
    if (is_whole_job) {
      group.members.resize(job_.world_size);
      std::iota(group.members.begin(), group.members.end(), 0);
    }
    if ((seats_ += group.members.size()) > kCallsKeptMax) {
      throw FormatError(
          fmt::format("the groups have more members than the limit of {}", kCallsKeptMax));
    }
    const auto index = static_cast<GroupIndex>(job_.groups.size());
    job_.groups.push_back(std::move(group));
    const auto number_of = [](std::int64_t count) {
      return std::clamp<std::int64_t>(count, 0, kNumberMax);
    };
    for (const Alarm* alarm : alarms) {
      RankRecord& rank = ranks_[alarm->rank];
      if (rank.progress.contains(index)) continue;
      Progress& progress = rank.progress[index];
      progress.issued = number_of(alarm->enqueued);
      progress.finished = std::min<std::uint64_t>(number_of(alarm->completed), progress.issued);
      if (!alarm->number) continue;
      progress = {std::max(progress.issued, *alarm->number), *alarm->number - 1};
      rank.entries.push_back(
          {*alarm->number, 0, alarm->operation, alarm->stack, index, State::timed_out});
    }
  }

  JobRecord job_;
  std::map<std::int32_t, RankRecord> ranks_;
  std::size_t seats_ = 0;
};

}  // namespace

JobRecord assemble_alarms(const std::vector<Alarm>& alarms, std::int32_t world_size,
                          const Catalog& catalog) {
  return Assembler(world_size).run(alarms, catalog);
}

}  // namespace ranktape::imports
