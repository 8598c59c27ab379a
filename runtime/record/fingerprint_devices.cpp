#include "runtime/record/fingerprint_devices.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "kernels/fingerprint_terms.hpp"
#include "runtime/record/fingerprint_gpu.hpp"
#include "runtime/record/hook.hpp"
#include "runtime/record/lifetimes.hpp"
#include "runtime/record/signals_blocked.hpp"

namespace ranktape::fingerprints {
namespace {

constexpr std::chrono::milliseconds kPollInterval{10};
// A sample may be stuck behind a collective that never ends. The process must not be.
constexpr std::chrono::seconds kPatience{2};

constinit std::atomic<bool> is_enabled{};

// All that await_results reads, since it may run in a signal handler or in a child of vfork.
constinit std::atomic<pid_t> collecting_process{};
constinit std::atomic<bool> has_pending{};

struct Device {
  bool is_loading = false;
  std::optional<Gpu> gpu;  // once loaded, it never changes
  std::string why_off;
  // By first cell. Each value is a length term, to which its cell is still to be added.
  std::map<std::size_t, Fingerprints> pending;

  bool is_untouched() const { return !is_loading && !gpu && why_off.empty(); }

  std::atomic_ref<std::uint64_t> mark_of(std::size_t first, const Fingerprints& answer) const {
    return std::atomic_ref(gpu.value().cells()[first + answer.values.size()]);
  }

  std::optional<std::size_t> find_room(std::size_t values) const {
    std::size_t free = 0;
    for (const auto& [first, answer] : pending) {
      if (free + values < first) break;
      free = first + answer.values.size() + 1;
    }
    return free + values < Gpu::kCells ? std::optional(free) : std::nullopt;
  }

  void collect() {
    for (auto entry = pending.begin(); entry != pending.end();) {
      auto& [first, answer] = *entry;
      if (mark_of(first, answer).load() == 0) {
        ++entry;
        continue;
      }
      const std::uint64_t* cell = gpu.value().cells() + first;
      for (std::uint64_t& value : answer.values) value += *cell++;
      recorder::append(std::move(answer));
      entry = pending.erase(entry);
    }
  }
};

// The mutex is never held around a call of the driver, which may take the loader's lock.
class Devices {
 public:
  void before_communicator(int ordinal) {
    Lock lock(mutex_);
    has_communicator_ = true;
    has_unplaced_communicator_ |= ordinal < 0;
    if (ordinal < 0 || !devices_[ordinal].is_untouched()) return;
    if (is_enabled && !has_unplaced_communicator_) {
      load(lock, ordinal, std::nullopt);
    } else {
      devices_[ordinal].why_off = kTooLate;
    }
  }

  void before_reset(int ordinal) {
    const Lock lock(mutex_);
    Device& device = devices_[ordinal];
    if (!device.gpu) return;
    device.collect();
    device.pending.clear();
    device.why_off = "the job has reset the device";
  }

  void take(EventIndex sample, int ordinal, void* stream,
            std::span<const ranktape_region> regions) {
    Lock lock(mutex_);
    Device& device = devices_[ordinal];
    if (device.is_untouched() && has_communicator_) device.why_off = kTooLate;
    if (device.is_untouched()) load(lock, ordinal, stream);
    if (device.gpu && device.why_off.empty()) launch(lock, device, sample, stream, regions);
    // Only now, since a job that takes no sample misses nothing.
    if (!device.why_off.empty() && !std::exchange(has_noticed_, true)) {
      recorder::append(
          Notice{"fingerprints are off on GPU " + std::to_string(ordinal) + ": " + device.why_off});
    }
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  static constexpr const char* kTooLate = "NCCL was in use before their kernel could be loaded";

  // Runs `step` without the lock. If it throws, the device's fingerprints are off.
  template <class Step>
  static bool attempt(Lock& lock, Device& device, Step step) {
    lock.unlock();
    try {
      const bool is_done = step();
      lock.lock();
      return is_done;
    } catch (const std::exception& error) {
      lock.lock();
      device.why_off = error.what();
      return false;
    }
  }

  // Leaves the device untouched while the stream of a first sample is captured (C7).
  void load(Lock& lock, int ordinal, std::optional<void*> stream) {
    Device& device = devices_[ordinal];
    device.is_loading = true;
    std::optional<Gpu> gpu;
    const bool is_loaded = attempt(lock, device, [&] {
      Gpu& made = gpu.emplace(ordinal);
      if (stream && made.is_capturing(*stream)) return false;
      made.load();
      return true;
    });
    if (is_loaded) device.gpu = gpu;
    device.is_loading = false;
  }

  void launch(Lock& lock, Device& device, EventIndex sample, void* stream,
              std::span<const ranktape_region> regions) {
    if (regions.size() >= Gpu::kCells) {
      device.why_off = "a sample has " + std::to_string(regions.size()) + " tensors";
      return;
    }
    device.collect();
    const auto first = device.find_room(regions.size());
    if (!first) return;
    Fingerprints answer{.sample = sample};
    for (const ranktape_region& region : regions) {
      answer.values.push_back(kernels::length_term(region.bytes));
    }
    device.mark_of(*first, answer) = 0;
    device.pending[*first] = std::move(answer);
    has_pending = true;
    wake_.notify_one();
    const bool is_launched = attempt(lock, device, [&, &gpu = device.gpu.value()] {
      if (gpu.is_capturing(stream)) return false;
      if (!is_started_.exchange(true)) start();
      gpu.launch(regions, *first, stream);
      return true;
    });
    // Part of a failed sample may still run, but then the device is off and its cells stay unused.
    if (!is_launched) device.pending.erase(*first);
  }

  void start() {
    const hooks::SignalsBlocked blocked;
    std::thread([this] { hooks::guarded([this] { run(); }); }).detach();
    collecting_process = getpid();
    // This handler is younger than those of CUDA and of the tape, so it runs before them.
    std::atexit(await_results);
  }

  // It only reads memory, so it can disturb neither a capture (S8) nor CUDA's teardown.
  void run() {
    pthread_setname_np(pthread_self(), "ranktape-hash");
    Lock lock(mutex_);
    for (;;) {
      wake_.wait(lock, [] { return has_pending.load(); });
      lock.unlock();
      std::this_thread::sleep_for(kPollInterval);
      lock.lock();
      bool is_any_left = false;
      for (auto& [ordinal, device] : devices_) {
        device.collect();
        is_any_left |= !device.pending.empty();
      }
      has_pending = is_any_left;
    }
  }

  std::atomic<bool> is_started_{};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<int, Device> devices_;
  bool has_communicator_ = false;
  bool has_unplaced_communicator_ = false;
  bool has_noticed_ = false;
};

Devices& devices() { return hooks::per_process<Devices>(); }

}  // namespace

void enable_devices() { is_enabled = true; }

void before_communicator(int device) { devices().before_communicator(device); }

void before_reset(int device) { devices().before_reset(device); }

void take_on_device(EventIndex sample, int device, void* stream,
                    std::span<const ranktape_region> regions) {
  devices().take(sample, device, stream, regions);
}

void await_results() noexcept {
  if (collecting_process != getpid()) return;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (has_pending && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  collecting_process = 0;  // a process waits once
}

}  // namespace ranktape::fingerprints
