// How streams, events and copies order themselves around a collective on two virtual GPUs.
#include <chrono>
#include <csignal>
#include <semaphore>

#include "tests/programs/virtual_ranks.hpp"

extern "C" {
__attribute__((weak)) int ranktape_virtual_wait_stream(int device, void* stream);
// What a null stream means to code that was built with per-thread default streams (S2).
cudaError_t cudaMemsetAsync_ptsz(void* to, int value, std::size_t bytes, cudaStream_t stream);
}

namespace {

cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, stream));
  return event;
}

float* pinned_float() {
  void* memory = nullptr;
  OK(cudaHostAlloc(&memory, sizeof(float), cudaHostAllocDefault));
  return static_cast<float*>(memory);
}

void missing_wait(Rank& self) {
  using Clock = std::chrono::steady_clock;
  cudaStream_t other = new_stream();
  // Work that has grown old is released, so a rank that lost the CPU for long proves nothing.
  const Buffer buffer({1});
  const Clock::time_point issued = Clock::now();
  self.sum(buffer);
  const Floats early = buffer.read(other);
  EXPECT(early == Floats{1} || Clock::now() - issued > std::chrono::milliseconds(500));

  OK(cudaStreamWaitEvent(other, record(self.stream), 0));  // S3
  EXPECT(buffer.read(other) == Floats{2});
}

// S1, S2
void default_streams(Rank& self) {
  const Buffer buffer({1});
  self.stream = new_stream(cudaStreamDefault);
  self.sum(buffer);
  EXPECT(buffer.read(nullptr) == Floats{2});

  self.stream = nullptr;
  self.sum(buffer);
  EXPECT(buffer.read(new_stream(cudaStreamDefault)) == Floats{4});

  self.stream = cudaStreamPerThread;
  self.sum(buffer);
  OK(cudaMemsetAsync_ptsz(buffer.data, 0, buffer.bytes(), nullptr));
  EXPECT(buffer.read(cudaStreamPerThread) == Floats{0});
}

// S6: behind a collective, a pageable source is read at the call, and a pinned one in its turn.
void deferred_copies(Rank& self) {
  const Buffer buffer({1, 1, 1, 1});
  float pageable = 7;
  float* pinned = pinned_float();
  *pinned = 8;
  self.sum(buffer);
  OK(cudaMemcpyAsync(buffer.data, &pageable, sizeof(float), cudaMemcpyDefault, self.stream));
  pageable = -1;
  OK(cudaMemcpyAsync(buffer.data + 1, pinned, sizeof(float), cudaMemcpyDefault, self.stream));
  OK(cudaMemcpyAsync(pinned, buffer.data + 2, sizeof(float), cudaMemcpyDefault, self.stream));
  OK(cudaMemsetAsync(buffer.data + 2, 0, sizeof(float), self.stream));
  EXPECT(buffer.read(self.stream) == Floats{7, 8, 0, 2});
  EXPECT(*pinned == 2);

  Floats column(2);
  self.sum(buffer);
  OK(cudaMemcpy2DAsync(column.data(), 4, buffer.data + 1, 8, 4, 2, cudaMemcpyDefault, self.stream));
  OK(cudaStreamSynchronize(self.stream));
  EXPECT(column == Floats{16, 4});
  EXPECT(cudaMemsetAsync(buffer.data, 0, 1 << 30, self.stream) == cudaErrorInvalidValue);
}

// S7: it runs although nobody waits for its stream, and holds up that stream alone.
void host_function(Rank& self) {
  struct Handshake {
    std::binary_semaphore entered{0};
    std::binary_semaphore may_leave{0};
  } handshake;
  const Buffer first({1});
  const Buffer second({1});
  const auto hold = [](void* data) {
    static_cast<Handshake*>(data)->entered.release();
    static_cast<Handshake*>(data)->may_leave.acquire();
  };
  self.sum(first);
  OK(cudaLaunchHostFunc(self.stream, hold, &handshake));
  OK(cudaMemsetAsync(first.data, 0, first.bytes(), self.stream));
  handshake.entered.acquire();

  Rank beside = self;
  beside.stream = new_stream();
  beside.sum(second);
  EXPECT(second.read(beside.stream) == Floats{2});
  EXPECT(first.read(beside.stream) == Floats{2});
  handshake.may_leave.release();
  EXPECT(first.read(self.stream) == Floats{0});
}

void queries(Rank& self) {
  const Buffer buffer({1});
  cudaEvent_t before = record(self.stream);
  self.sum(buffer);
  cudaEvent_t after = record(self.stream);
  while (cudaStreamQuery(self.stream) == cudaErrorNotReady) std::this_thread::yield();  // T3
  OK(cudaEventQuery(after));
  EXPECT(buffer.read(new_stream()) == Floats{2});
  float milliseconds = -1;
  OK(cudaEventElapsedTime(&milliseconds, before, after));
  EXPECT(milliseconds >= 0);

  // A watchdog sees the work finish, although nobody else needs it.
  self.sum(buffer);
  cudaEvent_t unneeded = record(self.stream);
  std::jthread([&] {
    while (cudaEventQuery(unneeded) == cudaErrorNotReady) usleep(10'000);
  }).join();
  EXPECT(buffer.read(new_stream()) == Floats{4});
}

// Rank 0 gets to a call that rank 1 needs first only after `interlude`, which faces unfinished
// work.
void run_ahead(Rank& self, const std::function<void()>& interlude) {
  Rank beside = self;
  beside.stream = new_stream();
  OK(ncclCommSplit(self.comm, 0, 0, &beside.comm, nullptr));
  const Buffer first({1});
  const Buffer second({1});
  beside.sum(second);
  OK(cudaDeviceSynchronize());
  if (self.rank == 0) {
    self.sum(first);
    interlude();
    beside.sum(second);
  } else {
    beside.sum(second);
    OK(cudaStreamSynchronize(beside.stream));
    self.sum(first);
  }
  EXPECT(first.read(self.stream) == Floats{2});
  EXPECT(second.read(beside.stream) == Floats{4});
}

void query_ahead(Rank& self) {
  run_ahead(self, [&] {
    for (int i = 0; i < 8; ++i) EXPECT(cudaStreamQuery(self.stream) == cudaErrorNotReady);
  });
}

// A GPU would queue a kernel here, and go on.
void compute_ahead(Rank& self) {
  run_ahead(self, [&] { OK(ranktape_virtual_wait_stream(self.rank, self.stream)); });
}

// A GPU would hang here too.
void synchronize_ahead(Rank& self) {
  run_ahead(self, [&] { OK(cudaStreamSynchronize(self.stream)); });
}

// I11
void fork_with_work_pending(Rank& self) {
  const Buffer buffer({1});
  self.sum(buffer);
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  EXPECT(buffer.read(self.stream) == Floats{2});
}

// G12: whether or not a free waits, the work that was issued before it still has its memory.
void early_free(Rank& self) {
  const Buffer in({1});
  const Buffer out({0});
  float* pinned = pinned_float();
  *pinned = 3;
  self.sum(out);
  OK(cudaMemcpyAsync(in.data, pinned, sizeof(float), cudaMemcpyDefault, self.stream));
  OK(ncclAllReduce(in.data, out.data, 1, ncclFloat, ncclSum, self.comm, self.stream));
  OK(cudaFree(in.data));
  OK(cudaFreeHost(pinned));
  EXPECT(cudaFree(in.data) == cudaErrorInvalidValue);
  EXPECT(out.read(self.stream) == Floats{6});
}

// The second program's rank 0 waits long enough for a live check to see it alone.
void second_program() {
  run_ranks(Hosts::processes, 2, [](Rank& self) { self.sum(Buffer({1})); });
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  const int rank = fork() == 0 ? 0 : 1;
  if (rank == 1) sleep(1);
  ncclComm_t comm = nullptr;
  OK(cudaSetDevice(rank));
  OK(ncclCommInitRank(&comm, 2, id, rank));
  if (rank == 0) std::exit(0);
  wait(nullptr);
}

void peer_dies(Rank& self) {
  if (self.rank == 1) raise(SIGKILL);
  const Buffer buffer({1});
  self.sum(buffer);
  buffer.read(self.stream);
}

std::function<void()> on_two_gpus(void (*body)(Rank&)) {
  return [body] { run_ranks(Hosts::processes, 2, body); };
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios({{"missing_wait", on_two_gpus(missing_wait)},
                        {"default_streams", on_two_gpus(default_streams)},
                        {"deferred_copies", on_two_gpus(deferred_copies)},
                        {"host_function", on_two_gpus(host_function)},
                        {"queries", on_two_gpus(queries)},
                        {"query_ahead", on_two_gpus(query_ahead)},
                        {"early_free", on_two_gpus(early_free)},
                        {"second_program", second_program},
                        {"fork", on_two_gpus(fork_with_work_pending)},
                        {"compute_ahead", on_two_gpus(compute_ahead)},
                        {"synchronize_ahead", on_two_gpus(synchronize_ahead)},
                        {"peer_dies", on_two_gpus(peer_dies)}},
                       argc, argv);
}
