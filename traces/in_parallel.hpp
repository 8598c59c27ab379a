// Spreads numbered work over threads, with the outcome that a plain loop would have.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <future>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace ranktape {

// Those that taskset, srun or mpirun has left to this process.
inline unsigned usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

// For the tapes of a trace. A few are not worth the cores of a node that is training.
inline unsigned threads_for_tapes(std::size_t tapes) {
  constexpr std::size_t kTapesEach = 16;
  return std::clamp<std::size_t>(tapes / kTapesEach, 1, usable_cores());
}

// Calls `take(work(index))` for each index below `count`, until `take` returns false. The calls of
// `work` overlap; those of `take` come one at a time, in order. So do exceptions.
template <class Work, class Take>
void in_parallel(std::uint64_t count, unsigned threads, const Work& work, const Take& take) {
  using Made = decltype(work(count));
  std::mutex mutex;
  std::uint64_t begun = 0;
  std::uint64_t taken = 0;
  std::map<std::uint64_t, std::future<Made>> finished;
  bool is_over = false;
  std::exception_ptr error;

  const auto serve = [&] {
    std::unique_lock lock(mutex);
    try {
      while (!is_over && begun < count) {
        const std::uint64_t index = begun++;
        std::packaged_task<Made(std::uint64_t)> task(std::cref(work));
        lock.unlock();
        task(index);
        lock.lock();
        finished.emplace(index, task.get_future());
        while (!is_over && finished.contains(taken)) {
          is_over = !take(finished.extract(taken++).mapped().get());
        }
      }
    } catch (...) {
      error = std::current_exception();
      is_over = true;
    }
  };

  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min<std::uint64_t>(threads, count))
      helpers.emplace_back(serve);
  } catch (const std::system_error&) {
    // A limit on threads only makes it slower.
  }
  serve();
  helpers.clear();
  if (error) std::rethrow_exception(error);
}

}  // namespace ranktape
