#include "traces/import/log_jobs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "traces/hash.hpp"
#include "traces/import/limits.hpp"
#include "traces/import/watchdog_job.hpp"

namespace ranktape::imports {
namespace {

constexpr std::size_t kNone = ~std::size_t{0};

// Where files share a process, one is a copy of the other, or the log was cut in pieces.
std::vector<LoggedProcess*> distinct_processes(std::vector<Log>& logs, Source& source) {
  std::map<std::tuple<std::string_view, std::uint32_t, std::uint64_t>,
           std::pair<LoggedProcess*, const Log*>>
      chosen;
  std::set<std::pair<std::string_view, std::uint32_t>> continued;
  bool has_told = false;
  for (Log& log : logs) {
    for (LoggedProcess& process : log.processes) {
      if (process.handles.empty()) {
        continued.emplace(process.host, process.pid);
        continue;
      }
      // Containers repeat host names and process ids.
      const CommLine& first = process.handles.front().line;
      auto& [rival, rival_log] = chosen[{process.host, process.pid, hash_of(first.id, first.rank)}];
      if (rival != nullptr && !std::exchange(has_told, true)) {
        source.notices.push_back(
            fmt::format("{} and {} both claim rank {}, process {} on {}; the longer was used",
                        rival_log->path, log.path, first.rank, process.pid, process.host));
      }
      if (rival == nullptr || process.calls.size() > rival->calls.size()) {
        std::tie(rival, rival_log) = std::pair(&process, &log);
      }
    }
  }
  std::vector<LoggedProcess*> processes;
  for (const auto& [key, entry] : chosen) {
    LoggedProcess& process = *processes.emplace_back(entry.first);
    if (continued.contains({process.host, process.pid})) {
      process.sound_calls = process.sound_calls.value_or(process.calls.size());
    }
  }
  return processes;
}

// A rank is a process's part on one device.
struct Unit {
  const LoggedProcess* process = nullptr;
  std::int32_t device = 0;
  std::size_t leader = 0;  // of its job, as a union-find keeps it
  std::int32_t rank = -1;
  RankRecord record;
};

struct Seat {
  std::size_t unit = 0;
  const Handle* handle = nullptr;
  std::size_t order = 0;  // among its process's handles
  std::vector<std::size_t> calls;
};

struct Communicator {
  std::int32_t size = 0;
  std::uint64_t id = 0;
  std::map<std::int32_t, Seat> seats;  // by rank
  bool has_identity = false;           // or else only its size tells it from others
  bool is_ambiguous = false;
};

class Assembler {
 public:
  Assembler(const Catalog& catalog, Source& source) : catalog_(catalog), source_(source) {}

  std::vector<JobRecord> run(const std::vector<LoggedProcess*>& processes) {
    for (const LoggedProcess* process : processes) add_process(*process);
    std::int32_t size_max = 0;
    for (const auto& [key, comm] : comms_) size_max = std::max(size_max, comm.size);
    for (auto& [key, comm] : comms_) {
      comm.is_ambiguous |= !comm.has_identity && comm.size < size_max;
      if (comm.is_ambiguous) continue;
      const std::size_t leader = leader_of(comm.seats.begin()->second.unit);
      for (const auto& [rank, seat] : comm.seats) units_[leader_of(seat.unit)].leader = leader;
    }
    std::map<std::size_t, std::vector<const Communicator*>> by_job;
    for (const auto& [key, comm] : comms_) {
      if (!comm.is_ambiguous) by_job[leader_of(comm.seats.begin()->second.unit)].push_back(&comm);
    }
    std::vector<JobRecord> jobs;
    for (auto& [leader, comms] : by_job) {
      if (JobRecord job = assemble(comms); !job.groups.empty()) jobs.push_back(std::move(job));
    }
    return jobs;
  }

 private:
  std::size_t leader_of(std::size_t unit) {
    while (units_[unit].leader != unit) {
      unit = units_[unit].leader = units_[units_[unit].leader].leader;
    }
    return unit;
  }

  // Repeated splits of one colour can share all that their lines say, so repeats are counted.
  void add_process(const LoggedProcess& process) {
    std::map<std::int32_t, std::size_t> by_device;
    std::map<std::pair<std::uint64_t, std::size_t>, std::uint64_t> repeats;
    std::vector<std::uint64_t> keys;
    std::vector<Seat*> seats;
    for (const Handle& handle : process.handles) {
      const CommLine& line = handle.line;
      const std::size_t unit = by_device.try_emplace(line.device, units_.size()).first->second;
      if (unit == units_.size()) {
        units_.push_back({&process, line.device, unit});
        units_.back().record.has_left = true;
      }
      const std::uint64_t origin = line.id == 0 && handle.parent ? keys[*handle.parent] : line.id;
      const std::uint64_t key = hash_of(origin, line.split_count, line.color, line.size);
      Communicator& comm = comms_[keys.emplace_back(hash_mix(key, repeats[{key, unit}]++))];
      comm.size = line.size;
      comm.id = line.id != 0 ? line.id : keys.back();
      comm.has_identity = line.id != 0 || (handle.parent && line.split_count >= 0);
      const auto [seat, is_new] =
          comm.seats.try_emplace(line.rank, Seat{unit, &handle, seats.size()});
      comm.is_ambiguous |= !is_new;
      seats.push_back(is_new ? &seat->second : nullptr);
      homes_[unit].push_back(&comm);
    }
    for (std::size_t index = 0; index < process.calls.size(); ++index) {
      if (Seat* seat = seats[process.calls[index].handle]) seat->calls.push_back(index);
    }
  }

  // By the first of the largest communicators, as the default group is.
  std::vector<Unit*> number_ranks(const std::vector<const Communicator*>& comms, JobRecord& job) {
    const Communicator& world = *comms.front();
    std::set<std::size_t> all;
    for (const Communicator* comm : comms) {
      for (const auto& [rank, seat] : comm->seats) all.insert(seat.unit);
    }
    std::vector<Unit*> units;
    units.reserve(all.size());
    for (const std::size_t unit : all) units.push_back(&units_[unit]);
    for (const auto& [rank, seat] : world.seats) units_[seat.unit].rank = rank;
    job.world_size = std::max<std::int32_t>(world.size, std::ssize(units));
    if (std::any_of(units.begin(), units.end(), [](const Unit* unit) { return unit->rank < 0; })) {
      number_strangers(units, world);
    }
    std::sort(units.begin(), units.end(),
              [](const Unit* one, const Unit* other) { return one->rank < other->rank; });
    return units;
  }

  void number_strangers(std::vector<Unit*>& units, const Communicator& world) {
    if (std::ssize(units) == world.size && world.seats.size() + 1 == units.size()) {
      std::int32_t vacant = 0;
      while (world.seats.contains(vacant)) ++vacant;
      for (Unit* unit : units) unit->rank = unit->rank < 0 ? vacant : unit->rank;
      return;
    }
    std::stable_sort(units.begin(), units.end(), [](const Unit* one, const Unit* other) {
      return std::tie(one->process->host, one->device) <
             std::tie(other->process->host, other->device);
    });
    for (std::size_t index = 0; index < units.size(); ++index) units[index]->rank = index;
    if (std::exchange(has_guessed_ranks_, true)) return;
    source_.notices.emplace_back(
        "no communicator in the logs holds every rank, so ranks are numbered by host name and "
        "device, and the job may number them otherwise");
  }

  JobRecord assemble(std::vector<const Communicator*>& comms) {
    std::stable_sort(comms.begin(), comms.end(),
                     [](const Communicator* one, const Communicator* other) {
                       return std::pair(-one->size, one->seats.begin()->second.order) <
                              std::pair(-other->size, other->seats.begin()->second.order);
                     });
    JobRecord job;
    const std::vector<Unit*> units = number_ranks(comms, job);
    for (const Communicator* comm : comms) add_group(*comm, job, comm == comms.front());
    for (Unit* unit : units) {
      RankRecord& record = job.ranks.emplace_back(std::move(unit->record));
      // Until here, an entry's time is its place among its process's calls.
      std::sort(record.entries.begin(), record.entries.end(),
                [](const Entry& one, const Entry& other) { return one.time_us < other.time_us; });
      for (Entry& entry : record.entries) entry.time_us = 0;
      record.process = {.host = unit->process->host, .pid = unit->process->pid, .rank = unit->rank};
      record.facts.shows_completions = false;
      const std::vector<const Communicator*>& homes = homes_[unit - units_.data()];
      record.facts.may_hide_calls |= unit->process->unplaced_calls > 0 ||
                                     std::any_of(homes.begin(), homes.end(), [](const auto* comm) {
                                       return comm->is_ambiguous;
                                     });
      if (unit->process->sound_calls) record.loss = "a line of its calls is lost or torn";
      record.is_whole = true;
      record.has_left &= record.loss.empty();
    }
    return job;
  }

  const LoggedCall& call_of(const Seat& seat, std::size_t index) const {
    return units_[seat.unit].process->calls[index];
  }

  // `opCount` often stands still. Where it has counted calls on every rank, it shows lost lines.
  bool is_counted(const Communicator& comm) const {
    return std::all_of(comm.seats.begin(), comm.seats.end(), [&](const auto& entry) {
      const Seat& seat = entry.second;
      std::optional<std::uint64_t> last;
      std::size_t steps_of_one = 0;
      for (const std::size_t index : seat.calls) {
        const LoggedCall& call = call_of(seat, index);
        if (!call.operation) continue;
        if (last >= call.op_count || call.op_count >= std::uint64_t{1} << 48U) return false;
        steps_of_one += call.op_count == (last ? *last + 1 : 0) ? 1 : 0;
        last = call.op_count;
      }
      return 2 * steps_of_one >= seat.calls.size();
    });
  }

  bool has_messages(const Communicator& comm) const {
    return std::any_of(comm.seats.begin(), comm.seats.end(), [&](const auto& entry) {
      const Seat& seat = entry.second;
      return std::any_of(seat.calls.begin(), seat.calls.end(), [&](std::size_t index) {
        return is_point_to_point(catalog_[call_of(seat, index).operation].signature.function);
      });
    });
  }

  void add_group(const Communicator& comm, JobRecord& job, bool is_world) {
    if (std::all_of(comm.seats.begin(), comm.seats.end(),
                    [](const auto& entry) { return entry.second.calls.empty(); })) {
      return;
    }
    // The ranks of absent members are known only in the communicator that numbers the job.
    if (std::ssize(comm.seats) < comm.size && !(is_world && !has_guessed_ranks_)) {
      for (const auto& [rank, seat] : comm.seats)
        units_[seat.unit].record.facts.may_hide_calls = true;
      return;
    }
    if ((seats_ += comm.size) > kCallsKeptMax) {
      throw FormatError(
          fmt::format("the groups have more members than the limit of {}", kCallsKeptMax));
    }
    const auto index = static_cast<GroupIndex>(job.groups.size());
    ProcessGroup& group =
        job.groups.emplace_back(ProcessGroup{fmt::format("{:x}", comm.id), "", "nccl"});
    group.members.resize(comm.size);
    std::iota(group.members.begin(), group.members.end(), 0);
    const bool is_mixed = has_messages(comm);
    const bool goes_by_count = !is_mixed && is_counted(comm);
    for (const auto& [rank, seat] : comm.seats) {
      group.members[rank] = units_[seat.unit].rank;
      add_calls(seat, index, is_mixed, goes_by_count);
    }
  }

  void add_calls(const Seat& seat, GroupIndex group, bool is_mixed, bool goes_by_count) {
    Unit& unit = units_[seat.unit];
    RankRecord& record = unit.record;
    record.has_left &= seat.handle->has_ended;
    std::uint64_t number = 0;
    std::uint64_t issued = 0;
    for (const std::size_t index : seat.calls) {
      const LoggedCall& call = call_of(seat, index);
      const Signature& signature = catalog_[call.operation].signature;
      if (goes_by_count && !call.operation) {
        ++issued;
        continue;
      }
      if (!goes_by_count && index >= unit.process->sound_calls.value_or(kNone)) break;
      if (is_mixed && !call.operation) {
        record.loss = "a line of its calls is torn";
        break;
      }
      const bool is_message = is_point_to_point(signature.function);
      if (signature.count == 0 && !is_message) continue;  // M5
      if (!is_message) issued = number = goes_by_count ? call.op_count + 1 : number + 1;
      record.entries.push_back({is_message ? 0 : number, index, call.operation, {}, group});
    }
    record.progress[group] = {issued, issued};
  }

  const Catalog& catalog_;
  Source& source_;
  std::vector<Unit> units_;
  std::map<std::uint64_t, Communicator> comms_;
  std::map<std::size_t, std::vector<const Communicator*>> homes_;  // by unit
  std::size_t seats_ = 0;
  bool has_guessed_ranks_ = false;
};

}  // namespace

std::vector<JobRecord> assemble_logs(std::vector<Log> logs, const Catalog& catalog,
                                     Source& source) {
  source.kind = "logs";
  source.notices.emplace_back(
      "logs show no completion, source line, shape or parameter, except of a call that timed out; "
      "`ranktape record` does");
  std::vector<Alarm> alarms;
  std::int32_t world_size = 0;
  for (Log& log : logs) {
    source.lines_unparsed += log.lines_unparsed;
    std::move(log.alarms.begin(), log.alarms.end(), std::back_inserter(alarms));
    world_size = std::max(world_size, log.ranks_named);
  }
  const std::vector<LoggedProcess*> processes = distinct_processes(logs, source);
  std::vector<JobRecord> jobs = Assembler(catalog, source).run(processes);
  if (source.lines_unparsed > 0) {
    source.notices.push_back(fmt::format(
        "{} of the logs' lines could not be parsed; NCCL_DEBUG_FILE=nccl.%h.%p.log keeps processes "
        "from tearing each other's",
        source.lines_unparsed));
  }

  // The watchdog's lines name no process, so they can be placed only beside a single job.
  if (jobs.size() == 1 && jobs.front().world_size >= world_size) {
    std::map<std::int32_t, std::uint64_t> timeouts;
    for (const Alarm& alarm : alarms) {
      if (alarm.number) timeouts.emplace(alarm.rank, alarm.timeout_us);
    }
    for (RankRecord& rank : jobs.front().ranks) {
      const auto own = timeouts.find(rank.process.rank);
      if (own == timeouts.end()) continue;
      rank.facts.has_timed_out = true;
      rank.facts.timeout_us = own->second;
    }
  } else if (!jobs.empty() && !alarms.empty()) {
    source.unknowns.emplace_back(
        "the logs hold timeouts that cannot be matched with NCCL's lines; check each run's logs "
        "alone");
  }
  if (!jobs.empty() || alarms.empty()) return jobs;
  for (const LoggedProcess* process : processes) {
    for (const Handle& handle : process->handles)
      world_size = std::max(world_size, handle.line.size);
  }
  jobs.push_back(assemble_alarms(alarms, world_size, catalog));
  return jobs;
}

}  // namespace ranktape::imports
