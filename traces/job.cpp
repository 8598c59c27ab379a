#include "traces/job.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace ranktape {
namespace {

constexpr std::int32_t kWorldSizeMax = 1 << 24;

struct Candidate {
  Worker worker;
  std::int32_t world_size = 1;
  std::uint64_t rendezvous = 0;
  bool has_identity = false;
  bool takes_part = false;  // it communicates, or holds a wrapped model
  bool has_failed = false;
  bool has_started = false;  // as a rank of a framework's job, though it may never join
};

struct Roster {
  std::size_t job = 0;
  std::uint64_t rendezvous = 0;
  std::set<std::int32_t> ranks;
};

Candidate survey(const Tape& tape, const Catalog& catalog) {
  Candidate candidate{{&tape}};
  Worker& worker = candidate.worker;
  std::map<std::int32_t, std::vector<const CommCreate*>> largest;  // communicator, by device
  bool has_model = false;
  worker.rank = std::max(tape.process.rank, 0);
  candidate.world_size = tape.process.world_size;
  for (const Event& event : tape.events) {
    if (const auto* identity = event.as<Identity>(); identity && !candidate.has_identity) {
      candidate.has_identity = true;
      worker.rank = identity->rank;
      candidate.world_size = identity->world_size;
      candidate.rendezvous = identity->rendezvous;
    } else if (const auto* made = event.as<CommCreate>()) {
      std::vector<const CommCreate*>& own = largest[made->device];
      if (!own.empty() && made->size > own.front()->size) own.clear();
      if (own.empty() || made->key == own.front()->key) own.push_back(made);
    }
    has_model |= event.as<ModelWrapped>() != nullptr || event.as<ModelSharded>() != nullptr;
    candidate.has_failed |= event.as<Exception>() != nullptr;
    candidate.takes_part |= event.as<Call>() != nullptr || event.as<Unmodelled>() != nullptr;
  }
  candidate.takes_part |= candidate.has_identity || has_model || !largest.empty();
  candidate.has_failed |= !tape.loss.empty();
  candidate.has_started =
      tape.process.rank >= 0 &&
      std::any_of(tape.events.begin(), tape.events.end(), [&](const Event& event) {
        return event.as<Library>() && catalog[event.as<Library>()->name].value == "torch";
      });

  if (!candidate.has_identity && !has_model && !largest.empty()) {
    worker.rank = kWorldSizeMax;
    candidate.world_size = 0;
    for (const auto& [device, handles] : largest) {
      for (const CommCreate* made : handles) {
        worker.ranks_by_device.emplace(device, made->rank);
        worker.ranks_by_comm[made->comm] = made->rank;
        worker.rank = std::min(worker.rank, made->rank);
        candidate.world_size = std::max(candidate.world_size, made->size);
      }
    }
  }
  worker.rank = std::clamp(worker.rank, 0, kWorldSizeMax - 1);
  candidate.world_size = std::clamp(candidate.world_size, worker.rank + 1, kWorldSizeMax);
  return candidate;
}

}  // namespace

std::int32_t Worker::rank_in(CommId comm, std::int32_t device) const {
  const auto found = ranks_by_comm.find(comm);
  return found == ranks_by_comm.end() ? rank_on(device) : found->second;
}

std::int32_t Worker::rank_on(std::int32_t device) const {
  const auto found = ranks_by_device.find(device);
  return found == ranks_by_device.end() ? rank : found->second;
}

std::vector<std::int32_t> Job::recorded_ranks() const {
  std::set<std::int32_t> ranks;
  for (const Worker& worker : workers) {
    ranks.insert(worker.rank);
    for (const auto& [comm, rank] : worker.ranks_by_comm) ranks.insert(rank);
  }
  return {ranks.begin(), ranks.end()};
}

std::vector<Job> split_into_jobs(const Trace& trace) {
  std::map<std::uint64_t, const Tape*> launchers;
  std::vector<Candidate> candidates;
  for (const Tape& tape : trace.tapes) {
    if (tape.process.role == Role::launcher) {
      launchers[tape.id] = &tape;
    } else {
      candidates.push_back(survey(tape, trace.catalog));
    }
  }
  // A process that merely started or failed stands for its rank only if no other does: a rank's
  // helper processes inherit its environment.
  std::stable_partition(candidates.begin(), candidates.end(),
                        [](const Candidate& each) { return each.takes_part; });

  using Attempt = std::tuple<std::string, std::uint32_t, std::int32_t>;  // job, restart, size
  std::map<Attempt, std::vector<Roster>> rosters;
  std::vector<Job> jobs;
  for (Candidate& candidate : candidates) {
    if (!candidate.takes_part && !candidate.has_failed && !candidate.has_started) continue;
    const Process& process = candidate.worker.tape->process;
    // Without a framework, only the communicators tell which processes belong together.
    const auto native = rosters.find({process.job, process.restart, 0});
    const bool is_lost_native = !candidate.takes_part && native != rosters.end() &&
                                !candidate.worker.tape->loss.empty() &&
                                jobs[native->second.front().job].world_size == process.world_size &&
                                !native->second.front().ranks.contains(process.rank);
    const bool is_native = is_lost_native || !candidate.worker.ranks_by_device.empty();
    std::vector<Roster>& rivals =
        rosters[{process.job, process.restart, is_native ? 0 : candidate.world_size}];
    // It belongs to the first job at its rendezvous that still lacks its rank.
    auto roster = std::find_if(rivals.begin(), rivals.end(), [&](const Roster& each) {
      return is_native || (!each.ranks.contains(candidate.worker.rank) &&
                           (each.rendezvous == candidate.rendezvous || !candidate.has_identity));
    });
    if (roster == rivals.end()) {
      if (!candidate.takes_part && (!rivals.empty() || !candidate.has_failed)) continue;
      roster = rivals.insert(roster, {jobs.size(), candidate.rendezvous});
      jobs.emplace_back();
    }
    roster->ranks.insert(candidate.worker.rank);
    Job& job = jobs[roster->job];
    if (const auto found = launchers.find(process.launcher); found != launchers.end()) {
      candidate.worker.launcher = found->second;
    }
    job.workers.push_back(std::move(candidate.worker));
    job.world_size = std::max(job.world_size, candidate.world_size);
  }
  for (Job& job : jobs) {
    std::stable_sort(job.workers.begin(), job.workers.end(),
                     [](const Worker& one, const Worker& other) { return one.rank < other.rank; });
  }
  return jobs;
}

}  // namespace ranktape
