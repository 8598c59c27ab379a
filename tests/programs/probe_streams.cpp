// Asks CUDA which calls wait for which work. Rank 0 holds up a stream with a receive, makes some
// calls, and says whether they came back before rank 1 sent. The answers that the rules predict are
// in tests/gpu/expected_answers.py.
#include "tests/programs/probe.hpp"

namespace {

using namespace probe;
using namespace std::chrono_literals;

struct Gate {
  std::atomic<bool> is_holding;
  std::atomic<bool> has_passed;
  std::atomic<bool> is_open;
};

// How long rank 1 keeps the gate shut if the calls do not come back. Either gives both answers, and
// a busy machine cannot turn the predicted one into the other.
constexpr std::chrono::milliseconds kBriefly = 50ms;
constexpr std::chrono::milliseconds kLong = 10s;

class Questions {
 public:
  Questions(Rank& rank, Gate& gate) : rank_(rank), gate_(gate), world_(rank.join()) {
    must(cudaMallocHost(&pinned_, sizeof(int)));
  }

  void ask_all() {
    ask_about_the_legacy_stream();
    ask_about_events();
    ask_about_the_host();
    ask_about_copies();
    must(ncclCommDestroy(world_));
  }

 private:
  // The first round is a rehearsal with an open gate: first uses may block (M17, G12).
  void ask(const char* question, std::chrono::milliseconds shut_for,
           const std::function<void()>& calls) {
    for (const bool is_rehearsal : {true, false}) {
      if (rank_.index == 0) gate_.is_holding = gate_.has_passed = gate_.is_open = false;
      rank_.meet();
      if (rank_.index == 0) {
        calls();
        if (!is_rehearsal) rank_.answer(question, gate_.is_open ? "waits" : "passes");
        gate_.has_passed = true;
      } else {
        if (!is_rehearsal) keep_shut(shut_for);
        gate_.is_open = true;
        must(ncclSend(data_, 1, ncclInt32, 0, world_, free_));
      }
      must(cudaDeviceSynchronize());
      rank_.meet();
    }
  }

  void keep_shut(std::chrono::milliseconds duration) const {
    sleep_until([&] { return gate_.is_holding.load(); });
    const auto limit = std::chrono::steady_clock::now() + duration;
    sleep_until([&] { return gate_.has_passed || std::chrono::steady_clock::now() > limit; });
  }

  void hold(cudaStream_t stream) {
    must(ncclRecv(data_, 1, ncclInt32, 1, world_, stream));
    gate_.is_holding = true;
  }

  void pass_through(cudaStream_t stream) const {
    must(cudaEventRecord(marker_, stream));
    must(cudaEventSynchronize(marker_));
  }

  void ask_about_the_legacy_stream() {
    const auto ask_pair = [&](const char* question, std::chrono::milliseconds shut_for,
                              cudaStream_t held, cudaStream_t other) {
      ask(question, shut_for, [&] {
        hold(held);
        pass_through(other);
      });
    };
    ask_pair("S1.same_stream", kBriefly, held_, held_);
    ask_pair("S1.legacy_after_blocking", kBriefly, blocking_, cudaStreamLegacy);
    ask_pair("S1.blocking_after_legacy", kBriefly, cudaStreamLegacy, blocking_);
    ask_pair("S1.legacy_after_non_blocking", kLong, held_, cudaStreamLegacy);
    ask_pair("S1.non_blocking_after_legacy", kLong, cudaStreamLegacy, free_);
    ask_pair("S2.per_thread_after_legacy", kBriefly, cudaStreamLegacy, cudaStreamPerThread);
  }

  void ask_about_events() {
    ask("S3.recorded_before", kLong, [&] {
      must(cudaEventRecord(event_, held_));
      hold(held_);
      must(cudaEventSynchronize(event_));
    });
    ask("S3.never_recorded", kLong, [&] {
      cudaEvent_t fresh = make_event();
      hold(held_);
      must(cudaStreamWaitEvent(free_, fresh));
      must(cudaEventRecord(fresh, held_));
      pass_through(free_);
    });
    ask("S3.busy_then_recorded_idle", kBriefly, [&] {
      hold(held_);
      must(cudaEventRecord(event_, held_));
      must(cudaStreamWaitEvent(free_, event_));
      must(cudaEventRecord(event_, blocking_));
      pass_through(free_);
    });
    ask("S3.idle_then_recorded_busy", kLong, [&] {
      hold(held_);
      must(cudaEventRecord(event_, blocking_));
      must(cudaStreamWaitEvent(free_, event_));
      must(cudaEventRecord(event_, held_));
      pass_through(free_);
    });
  }

  void ask_about_the_host() {
    ask("S4.stream", kBriefly, [&] {
      hold(held_);
      must(cudaStreamSynchronize(held_));
    });
    ask("S4.device", kBriefly, [&] {
      hold(held_);
      must(cudaDeviceSynchronize());
    });
    ask("S4.successful_query", kBriefly, [&] {
      hold(held_);
      sleep_until([&] { return cudaStreamQuery(held_) != cudaErrorNotReady; });
    });
    ask("S4.destroy_busy", kLong, [&] {
      cudaStream_t stream = make_stream();
      cudaEvent_t event = make_event();
      *pinned_ = 0;
      hold(held_);
      must(cudaEventRecord(event, held_));
      must(cudaStreamWaitEvent(stream, event));
      must(cudaMemcpyAsync(pinned_, data_, sizeof(int), cudaMemcpyDeviceToHost, stream));
      must(cudaEventDestroy(event));
      must(cudaStreamDestroy(stream));
    });
    if (rank_.index == 0) rank_.answer("S4.copy_in_destroyed_stream", std::to_string(*pinned_));
  }

  void ask_about_copies() {
    const auto ask_copy = [&](const char* question, std::chrono::milliseconds shut_for, int* to,
                              const int* from) {
      ask(question, shut_for, [&] {
        hold(cudaStreamLegacy);
        must(cudaMemcpy(to, from, sizeof(int), cudaMemcpyDefault));
      });
    };
    int pageable = 0;
    ask_copy("S5.pageable_to_device", kBriefly, data_ + 1, &pageable);
    ask_copy("S5.pinned_to_device", kBriefly, data_ + 1, pinned_);
    ask_copy("S5.device_to_host", kBriefly, &pageable, data_);
    ask_copy("S5.device_to_device", kLong, data_ + 1, data_);
  }

  Rank& rank_;
  Gate& gate_;
  ncclComm_t world_;
  int* data_ = upload({rank_.index == 1 ? 42 : 0, 0});
  int* pinned_ = nullptr;
  cudaStream_t held_ = make_stream();
  cudaStream_t free_ = make_stream();
  cudaStream_t blocking_ = make_stream(cudaStreamDefault);
  cudaEvent_t event_ = make_event();
  cudaEvent_t marker_ = make_event();
};

}  // namespace

int main() {
  // Streams that share a hardware queue would wait for each other for no rule's sake.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  auto& gate = share<Gate>();
  return run_ranks(2, [&](Rank& rank) { Questions(rank, gate).ask_all(); });
}
