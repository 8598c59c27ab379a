#include "runtime/record/completion.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/record/lifetimes.hpp"
#include "runtime/record/own_calls.hpp"
#include "runtime/record/signals_blocked.hpp"

namespace ranktape::hooks::completion {
namespace {

constexpr std::chrono::milliseconds kPollInterval{20};
// A query can be stuck behind another thread's call in the driver. The job must not be.
constexpr std::chrono::seconds kPatience{2};

struct Marker {
  cudaEvent_t event = nullptr;
  Launch launch;

  int device() const { return launch.stream->device; }
  const Provider& runtime() const { return *launch.comm->runtime; }
};

// An event is made on, and a default stream belongs to, the current device.
class OnDevice {
 public:
  OnDevice(OwnCuda cuda, int device) : cuda_(cuda), previous_(cuda.device()) {
    if (previous_ == device || !cuda_.set_device(device)) previous_.reset();
  }
  ~OnDevice() {
    if (previous_) cuda_.set_device(*previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  OwnCuda cuda_;
  std::optional<int> previous_;
};

class Poller {
 public:
  void watch(Launch launch) {
    Marker marker{nullptr, std::move(launch)};
    {
      const std::lock_guard lock(mutex_);
      if (is_exiting_) return;
      if (auto& spare = spare_events(marker); !spare.empty()) {
        marker.event = spare.back();
        spare.pop_back();
      }
    }
    if (!record(marker)) return write_unmodelled(kUnwatched);
    marker.launch.issue = {};

    if (!is_started_.exchange(true)) start();
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(marker));
    if (std::exchange(is_idle_, false)) wake_.notify_one();
  }

  void catch_up() {
    std::unique_lock lock(mutex_);
    await_round(lock);
  }

  void forget_device(int device) {
    std::unique_lock lock(mutex_);
    await_round(lock);
    std::erase_if(spare_events_, [device](const auto& pool) { return pool.first.first == device; });
    if (is_idle_) return;
    devices_to_forget_.push_back(device);
    await_round(lock);
  }

 private:
  static bool record(Marker& marker) {
    const OwnCuda cuda(marker.runtime());
    const OnDevice on_device(cuda, marker.device());
    if (marker.event == nullptr) marker.event = cuda.create_event();
    return marker.event != nullptr && cuda.record(marker.event, marker.launch.stream->handle);
  }

  std::vector<cudaEvent_t>& spare_events(const Marker& marker) {
    return spare_events_[{marker.device(), &marker.runtime()}];
  }

  void start() {
    const SignalsBlocked blocked;
    std::thread([this] { guarded([this] { run(); }); }).detach();
    // This handler is younger than those of CUDA and of the tape, so it runs before them.
    std::atexit([] { guarded([] { per_process<Poller>().exit(); }); });
  }

  // CUDA is about to be torn down, and no query may meet that.
  void exit() {
    std::unique_lock lock(mutex_);
    if (is_exiting_) return;
    last_round_ = rounds_begun_ + 1;
    await_round(lock);
    is_exiting_ = true;
  }

  void await_round(std::unique_lock<std::mutex>& lock) {
    if (is_idle_ || is_exiting_) return;
    const std::uint64_t round = rounds_wanted_ = rounds_begun_ + 1;
    wake_.notify_one();
    round_ended_.wait_for(lock, kPatience, [&] { return rounds_ended_ >= round || is_idle_; });
  }

  void run() {
    hide_this_thread();
    pthread_setname_np(pthread_self(), "ranktape-poll");
    std::unique_lock lock(mutex_);
    while (rounds_begun_ < last_round_ && recorder::is_active()) {
      wake_.wait(lock, [this] { return !is_idle_; });
      wake_.wait_for(lock, kPollInterval, [this] { return rounds_wanted_ > rounds_begun_; });
      if (is_exiting_) return;
      ++rounds_begun_;
      take_arrivals();
      lock.unlock();
      const std::vector<Marker> finished = poll();
      lock.lock();
      for (const Marker& marker : finished) spare_events(marker).push_back(marker.event);
      is_idle_ = pending_.empty() && arrivals_.empty();
      rounds_ended_ = rounds_begun_;
      round_ended_.notify_all();
    }
    is_exiting_ = true;
  }

  void take_arrivals() {
    for (Marker& marker : arrivals_) {
      pending_[marker.launch.stream->id.load()].push_back(std::move(marker));
    }
    arrivals_.clear();
    for (const int device : std::exchange(devices_to_forget_, {})) {
      std::erase_if(pending_, [&](auto& entry) { return entry.second.front().device() == device; });
      std::erase_if(spare_events_, [&](const auto& pool) { return pool.first.first == device; });
    }
  }

  std::vector<Marker> poll() {
    std::vector<Marker> finished;
    for (auto& [stream, markers] : pending_) {
      for (; !markers.empty(); markers.pop_front()) {
        const cudaError_t answer = query(markers.front());
        if (answer == cudaErrorNotReady) break;
        if (answer != cudaSuccess) continue;  // the device failed, and the work never finishes
        write_complete(markers.front().launch);
        finished.push_back(std::move(markers.front()));
      }
    }
    std::erase_if(pending_, [](const auto& entry) { return entry.second.empty(); });
    return finished;
  }

  cudaError_t query(const Marker& marker) {
    const OwnCuda cuda(marker.runtime());
    const Place place{marker.device(), &marker.runtime()};
    if (std::exchange(current_place_, place) != place) {
      cuda.set_device(marker.device());  // first, or CUDA would make a context on device 0
      cuda.relax_capture_mode();
    }
    return cuda.query(marker.event);
  }

  // These bypass write_event, so that their timing does not decide which launches share a Work.
  static void write_complete(const Launch& launch) {
    if (launch.aborts != launch.comm->aborts.load()) return;
    for (const EventIndex call : launch.calls) recorder::append(Complete{call});
  }

  using Place = std::pair<int, const Provider*>;  // a device, and the runtime that reaches it

  std::atomic<bool> is_started_{};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable round_ended_;
  std::map<Place, std::vector<cudaEvent_t>> spare_events_;
  std::vector<Marker> arrivals_;
  std::vector<int> devices_to_forget_;
  bool is_idle_ = true;
  bool is_exiting_ = false;
  std::uint64_t rounds_wanted_ = 0;
  std::uint64_t rounds_begun_ = 0;
  std::uint64_t rounds_ended_ = 0;
  std::uint64_t last_round_ = UINT64_MAX;

  // The background thread's alone.
  std::map<StreamId, std::deque<Marker>> pending_;
  Place current_place_{-1, nullptr};
};

}  // namespace

void watch(Launch launch) {
  if (!launch.comm->runtime->is_loaded()) return write_unmodelled(kStaticRuntime);
  per_process<Poller>().watch(std::move(launch));
}

void catch_up() { per_process<Poller>().catch_up(); }

void forget_device(int device) { per_process<Poller>().forget_device(device); }

}  // namespace ranktape::hooks::completion
