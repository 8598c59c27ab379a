#include "replay/gpu/seating.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "replay/gpu/board.hpp"
#include "replay/gpu/child.hpp"
#include "replay/gpu/libraries.hpp"
#include "replay/gpu/unavailable.hpp"
#include "traces/codec.hpp"

namespace ranktape::gpu {
namespace {

constexpr int kNcclWithSharing = 23003;  // O3

// As in NCCL's own host hash, the boot id tells apart hosts that share a name.
std::string name_host() {
  std::string name;
  std::string boot;
  std::ifstream("/proc/sys/kernel/hostname") >> name;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return name + " " + boot;
}

Census ask_libraries() {
  try {
    const Libraries api = load_libraries();
    Census census{name_host(), {}, api.nccl_version, api.is_virtual};
    for (int gpu = 0; gpu < api.gpus; ++gpu) {
      std::array<char, 64> bus_id{};
      api.check(api.cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, gpu));
      census.gpus.emplace_back(bus_id.data());
    }
    return census;
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

void require_nccl(const std::vector<Census>& tasks, int version, const char* purpose) {
  for (const Census& census : tasks) {
    if (census.nccl_version >= version) continue;
    throw GpuReplayUnavailable(fmt::format("{} needs NCCL {}, but {} is loaded; or use --on sim",
                                           purpose, nccl_release(version),
                                           nccl_release(census.nccl_version)));
  }
}

}  // namespace

Census take_census() {
  constexpr std::size_t kAnswerBytes = 1U << 20U;
  const Shared<char> answer(kAnswerBytes);
  Child child([&] {
    std::string bytes;
    Encoder(bytes).put(ask_libraries());
    bytes.copy(answer.data(), answer.size());
  });
  const auto limit = std::chrono::steady_clock::now() + kStartLimit;
  poll_until([&] { return child.has_ended() || std::chrono::steady_clock::now() > limit; });
  Census census = Decoder({answer.data(), answer.size()}).get<Census>();
  if (census.gpus.empty() && census.error.empty()) {
    census.error =
        fmt::format("no GPU can be used: the process that loaded CUDA {}; --on sim needs no GPU",
                    child.has_ended() ? child.ending() : "did not answer");
  }
  return census;
}

bool is_folded(const GpuMap& gpus) {
  std::set<int> seen;
  return !std::ranges::all_of(gpus,
                              [&](const auto& each) { return seen.insert(each.second).second; });
}

// Recorded ordinals mean nothing here: they may come from several hosts, or all be 0. Nor do those
// of another task, which a launcher may have given other GPUs.
Seating seat(const Scripts& scripts, const std::vector<Census>& tasks) {
  Seating seating;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    if (tasks[task].gpus.empty()) {
      throw GpuReplayUnavailable((tasks.size() > 1 ? fmt::format("in task {}, ", task) : "") +
                                 tasks[task].error);
    }
    seating.spans_hosts |= tasks[task].host != tasks.front().host;
    seating.is_virtual |= tasks[task].is_virtual;
  }

  std::map<std::string, std::uint32_t> loads;
  const std::size_t count = scripts.processes.size();
  for (std::size_t process = 0; process < count; ++process) {
    const Script& script = scripts.processes[process];
    const Census& census = tasks[seating.tasks.emplace_back(process * tasks.size() / count)];
    const auto load_of = [&](const std::string& gpu) -> std::uint32_t& {
      return loads[census.host + " " + gpu];
    };
    GpuMap& map = seating.processes.emplace_back();
    for (const std::int32_t device : script.devices) {
      const auto emptiest = std::ranges::min_element(census.gpus, {}, load_of);
      map[device] = static_cast<int>(emptiest - census.gpus.begin());
      const std::uint32_t load = ++load_of(*emptiest);
      seating.gpus += load == 1 ? 1 : 0;
      seating.sharers = std::max(seating.sharers, load);
      ++seating.ranks;
    }
    seating.folds |= is_folded(map);
    seating.doubles_up |= seating.folds || script.doubles_up;
  }
  require_nccl(tasks, scripts.nccl_version_min, "this trace");
  if (seating.doubles_up) require_nccl(tasks, kNcclWithSharing, "sharing a GPU within one process");
  return seating;
}

void configure_libraries(const Seating& seating, std::size_t process) {
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);  // G12
  // Streams that share a hardware queue wait for each other. There are 8 queues, or at most 32.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  unsetenv("NCCL_COMM_ID");  // C5: it would make all ids the same
  if (!seating.spans_hosts) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (seating.sharers > 1) {  // O2
    setenv("NCCL_HOSTID", fmt::format("ranktape-replay-{}", process).c_str(), 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
  }
  if (seating.sharers > 1 || seating.doubles_up) setenv("NCCL_NVLS_ENABLE", "0", 1);
  if (seating.doubles_up) {  // O3
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
    setenv("NCCL_MAX_CTAS", "2", 0);  // the kernels of all ranks must fit at once
  }
}

}  // namespace ranktape::gpu
