// The supervisor. It never touches CUDA, so that it can fork (I11) and can end a hung rank.
#include "replay/gpu/gpu_replay.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>

#include "replay/gpu/child.hpp"
#include "replay/gpu/performer.hpp"
#include "traces/hash.hpp"

namespace ranktape::gpu {
namespace {

using Clock = std::chrono::steady_clock;
using Outcome = GpuReplayResult::Ending;

constexpr int kNcclWithSharing = 23003;              // O3
constexpr std::chrono::seconds kStartLimitMin{120};  // loading CUDA is slow, and is no hang
constexpr std::chrono::seconds kExitLimit{20};

struct Census {
  int gpus = 0;
  int nccl_version = 0;
  bool is_virtual = false;
  Message error;
};

Census take_census() {
  const Shared<Census> shared(1);
  Census& census = shared.front();
  Child child([&] {
    try {
      const Libraries api = load_libraries();
      census = {api.gpus, api.nccl_version, api.is_virtual};
    } catch (const std::exception& error) {
      census.error.set(error.what());
    }
  });
  const Clock::time_point limit = Clock::now() + kStartLimitMin;
  poll_until([&] { return child.has_ended() || Clock::now() > limit; });
  if (census.gpus > 0) return census;
  if (!census.error.get().empty()) throw GpuReplayUnavailable(census.error.get());
  throw GpuReplayUnavailable(
      fmt::format("no GPU can be used: the process that loaded CUDA {}; --on sim needs no GPU",
                  child.has_ended() ? child.ending() : "did not answer"));
}

struct Seating {
  std::vector<GpuMap> processes;
  int ranks = 0;
  bool shares = false;  // O2
  bool folds = false;   // O3: within one process
};

// Recorded ordinals mean nothing here: they may come from several hosts, or all be 0.
Seating seat(const Scripts& scripts, int gpus) {
  Seating seating;
  for (const Script& script : scripts.processes) {
    GpuMap& map = seating.processes.emplace_back();
    for (const std::int32_t device : script.devices) map[device] = seating.ranks++ % gpus;
    seating.folds |= is_folded(map);
  }
  seating.shares = seating.ranks > gpus;
  return seating;
}

void configure_nccl(const Seating& seating, std::size_t process) {
  unsetenv("NCCL_COMM_ID");               // C5: it would make all ids the same
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);  // all ranks are on this machine
  if (!seating.shares) return;
  setenv("NCCL_HOSTID", fmt::format("ranktape-replay-{}", process).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_P2P_DISABLE", "1", 1);
  setenv("NCCL_SHM_DISABLE", "1", 1);
  setenv("NCCL_NVLS_ENABLE", "0", 1);
  if (!seating.folds) return;
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
  setenv("NCCL_MAX_CTAS", "2", 0);  // the kernels of all ranks must fit at once
}

void require_nccl(const Census& census, int version, const char* purpose) {
  if (census.nccl_version >= version) return;
  throw GpuReplayUnavailable(fmt::format("{} needs NCCL {}, but {} is loaded; or use --on sim",
                                         purpose, nccl_release(version),
                                         nccl_release(census.nccl_version)));
}

// A process, as the supervisor sees it.
struct Watched {
  Watched(const Script& its_script, std::span<ncclUniqueId> unique_ids)
      : script(its_script), steps(script.steps.size()), board{process.front(), steps, unique_ids} {}

  const Script& script;
  Shared<ProcessBoard> process{1};
  Shared<std::atomic<StepState>> steps;
  Board board;
  std::optional<Child> child;

  bool has_ended() { return !child || child->has_ended(); }
};

class Supervisor {
 public:
  Supervisor(const Scripts& scripts, const Seating& seating, const GpuReplayOptions& options)
      : options_(options), unique_ids_(scripts.unique_id_count) {
    for (std::size_t at = 0; at < scripts.processes.size(); ++at) {
      Watched& each = processes_.emplace_back(scripts.processes[at], unique_ids_);
      each.child.emplace([&] {
        configure_nccl(seating, at);
        perform(each.script, seating.processes[at], each.board, options.seed);
      });
    }
  }

  GpuReplayResult run() {
    if (gather(Phase::ready, std::max(options_.hang_after, kStartLimitMin))) {
      release(Phase::running);
      if (gather(Phase::finished, options_.hang_after)) dismiss();
    }
    result_.calls = calls_begun();
    return result_;
  }

 private:
  // False, with the cause in the result, unless all processes reach the phase.
  bool gather(Phase phase, std::chrono::seconds patience) {
    std::uint64_t progress = 0;
    Clock::time_point progressed = Clock::now();
    poll_until([&] {
      std::uint64_t total = 0;
      std::size_t arrived = 0;
      for (Watched& each : processes_) {
        if (each.has_ended()) return stop(Outcome::failed, describe_failure(each));
        arrived += each.board.process.phase == phase ? 1 : 0;
        total += each.board.process.steps_done;
      }
      if (arrived == processes_.size()) return true;
      if (std::exchange(progress, total + arrived) != total + arrived) progressed = Clock::now();
      if (Clock::now() - progressed <= patience) return false;
      return stop(Outcome::hung,
                  fmt::format("nothing finished for {} s: {}", patience.count(), describe_ranks()));
    });
    return result_.ending == Outcome::finished;
  }

  bool stop(Outcome ending, std::string detail) {
    result_.ending = ending;
    result_.detail = std::move(detail);
    return true;
  }

  void release(Phase phase) {
    for (Watched& each : processes_) each.board.process.phase = phase;
  }

  void dismiss() {
    for (const Watched& each : processes_) {
      result_.digest = hash_mix(result_.digest, each.board.process.digest);
    }
    release(Phase::dismissed);
    const Clock::time_point limit = Clock::now() + kExitLimit;
    poll_until([&] {
      return std::ranges::all_of(processes_, &Watched::has_ended) || Clock::now() > limit;
    });
  }

  std::uint64_t calls_begun() const {
    std::uint64_t calls = 0;
    for (const Watched& each : processes_) {
      for (std::size_t at = 0; at < each.steps.size(); ++at) {
        if (each.script.steps[at]->as<Call>() && each.steps[at] != StepState::ahead) ++calls;
      }
    }
    return calls;
  }

  std::string describe_failure(const Watched& ended) const {
    std::string cause = ended.board.process.error.get();
    if (cause.empty() && ended.child) {
      cause = fmt::format("rank {} {}", ended.script.worker->rank, ended.child->ending());
    }
    return fmt::format("{}; at that moment, {}", cause, describe_ranks());
  }

  // Each rank's oldest unfinished step, with ranks that are in the same place together.
  std::string describe_ranks() const {
    std::map<std::int32_t, std::string> places;
    for (const Watched& each : processes_) {
      const Script& script = each.script;
      for (std::size_t at = 0; at < each.steps.size(); ++at) {
        if (each.steps[at] != StepState::begun || places.contains(script.rank_at(at))) continue;
        places[script.rank_at(at)] = "in " + script.describe(at);
      }
      const Phase phase = each.board.process.phase;
      const char* otherwise = phase < Phase::running     ? "starting"
                              : phase == Phase::finished ? "at the end of the tape"
                                                         : "in no call";
      for (const std::int32_t device : script.devices) {
        places.try_emplace(script.worker->rank_on(device), otherwise);
      }
    }
    std::map<std::string, std::vector<std::int32_t>> ranks_by_place;
    for (const auto& [rank, place] : places) ranks_by_place[place].push_back(rank);
    std::vector<std::string> parts;
    for (const auto& [rank, place] : places) {
      const std::vector<std::int32_t>& ranks = ranks_by_place[place];
      if (ranks.front() != rank) continue;
      const bool is_one = ranks.size() == 1;
      parts.push_back(fmt::format("rank{} {} {} {}", is_one ? "" : "s", fmt::join(ranks, ", "),
                                  is_one ? "is" : "are", place));
    }
    return fmt::format("{}", fmt::join(parts, "; "));
  }

  const GpuReplayOptions& options_;
  Shared<ncclUniqueId> unique_ids_;
  std::deque<Watched> processes_;
  GpuReplayResult result_;
};

GpuReplayResult supervise(const Job& job, const GpuReplayOptions& options) {
  const Scripts scripts = write_scripts(job);
  const Census census = take_census();
  const Seating seating = seat(scripts, census.gpus);
  require_nccl(census, scripts.nccl_version_min, "this trace");
  if (seating.folds) require_nccl(census, kNcclWithSharing, "sharing a GPU within one process");

  GpuReplayResult result = Supervisor(scripts, seating, options).run();
  result.is_virtual = census.is_virtual;
  result.notes = scripts.notes;
  if (seating.shares) {
    result.notes.push_back(fmt::format("{} ranks shared {} GPU{}, and talked through sockets",
                                       seating.ranks, census.gpus, census.gpus == 1 ? "" : "s"));
  }
  if (seating.folds) {
    result.notes.emplace_back("ranks of one process shared a GPU, on non-blocking streams only");
  }
  return result;
}

}  // namespace
}  // namespace ranktape::gpu

ranktape::GpuReplayResult ranktape::replay_on_gpus(const Job& job,
                                                   const GpuReplayOptions& options) {
  return gpu::supervise(job, options);
}
