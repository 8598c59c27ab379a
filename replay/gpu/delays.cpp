#include "replay/gpu/delays.hpp"

#include <algorithm>

#include "sim/random.hpp"

namespace ranktape::gpu {

std::map<std::size_t, Pause> plan_delays(const Scripts& scripts, std::size_t process,
                                         std::uint64_t seed) {
  constexpr std::uint64_t kPausesPerProcess = 200;  // about, at most, of each kind
  constexpr std::uint64_t kShortestUs = 8;
  constexpr std::uint64_t kDoublings = 8;  // lengths spread evenly over their logarithm
  constexpr std::uint64_t kStragglerFactor = 4;
  constexpr std::uint64_t kStreamsPerStraggler = 4;

  std::map<std::size_t, Pause> pauses;
  const Script& script = scripts.processes[process];
  Random for_all(seed);
  const bool is_slow_host = for_all.below(scripts.processes.size()) == process;
  const std::uint64_t rarity =
      std::max(for_all.among<std::uint64_t>({1, 2, 4}), script.launches.size() / kPausesPerProcess);

  Random random(hash_of(seed, process));
  const auto draw = [&](bool is_slow) {
    if (random.below(rarity) != 0) return std::chrono::microseconds(0);
    const std::uint64_t least = kShortestUs << random.below(kDoublings);
    const std::uint64_t length = least + random.below(least);
    return std::chrono::microseconds(length * (is_slow ? kStragglerFactor : 1));
  };
  for (const Launch& launch : script.launches) {
    const std::size_t step = launch.calls.front();
    const bool is_slow_stream =
        hash_of(seed, process, script.call_at(step).stream) % kStreamsPerStraggler == 0;
    const Pause pause{draw(is_slow_host), draw(is_slow_stream)};
    if ((pause.on_host + pause.in_stream).count() != 0) pauses[step] = pause;
  }
  return pauses;
}

}  // namespace ranktape::gpu
