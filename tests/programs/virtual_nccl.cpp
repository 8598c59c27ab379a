// Correct uses of NCCL on four GPUs, each of which checks its own values.
#include <array>
#include <cstring>

#include "tests/programs/virtual_ranks.hpp"

namespace {

constexpr int kGpus = 4;
constexpr int kRoot = 2;

// Rank r's element i is 100 r + i.
Floats input_of(int rank, int count, int first = 0) {
  Floats values;
  for (int i = first; i < first + count; ++i) values.push_back(static_cast<float>(100 * rank + i));
  return values;
}

void reductions(const Rank& self, bool is_in_place) {
  const std::map<ncclRedOp_t, Floats> expected = {{ncclSum, {600, 604}},
                                                  {ncclProd, {0, 101 * 201 * 301}},
                                                  {ncclMax, {300, 301}},
                                                  {ncclMin, {0, 1}},
                                                  {ncclAvg, {150, 151}}};
  for (const auto& [op, values] : expected) {
    const Buffer in(input_of(self.rank, 2));
    const Buffer out = is_in_place ? in : Buffer({-1, -1});
    OK(ncclAllReduce(in.data, out.data, 2, ncclFloat, op, self.comm, self.stream));
    EXPECT(out.read(self.stream) == values);
  }

  const Buffer in(input_of(self.rank, 2));
  const Buffer out = is_in_place ? in : Buffer(input_of(self.rank, 2));
  OK(ncclReduce(in.data, out.data, 2, ncclFloat, ncclSum, kRoot, self.comm, self.stream));
  EXPECT(out.read(self.stream) == (self.rank == kRoot ? Floats{600, 604} : input_of(self.rank, 2)));

  const Buffer whole(input_of(self.rank, kGpus));
  Buffer part({-1});
  if (is_in_place) part.data = whole.data + self.rank;
  OK(ncclReduceScatter(whole.data, part.data, 1, ncclFloat, ncclSum, self.comm, self.stream));
  EXPECT(part.read(self.stream) == Floats{600.0F + 4.0F * self.rank});
}

void movements(const Rank& self, bool is_in_place) {
  const Floats gathered = {0, 1, 100, 101, 200, 201, 300, 301};
  const auto own_part_of = [&](const Buffer& whole) {
    Buffer part(input_of(self.rank, 2));
    if (is_in_place) {
      float* place = whole.data + 2 * self.rank;
      OK(cudaMemcpyAsync(place, part.data, part.bytes(), cudaMemcpyDefault, self.stream));
      part.data = place;
    }
    return part;
  };

  const Buffer all(Floats(8, -1));
  OK(ncclAllGather(own_part_of(all).data, all.data, 2, ncclFloat, self.comm, self.stream));
  EXPECT(all.read(self.stream) == gathered);

  const Buffer at_root(Floats(8, -1));
  OK(ncclGather(own_part_of(at_root).data, self.rank == kRoot ? at_root.data : nullptr, 2,
                ncclFloat, kRoot, self.comm, self.stream));
  EXPECT(self.rank != kRoot || at_root.read(self.stream) == gathered);

  const Buffer whole(input_of(self.rank, 8));
  Buffer part({-1, -1});
  if (is_in_place) part.data = whole.data + 2 * self.rank;
  OK(ncclScatter(whole.data, part.data, 2, ncclFloat, kRoot, self.comm, self.stream));
  EXPECT(part.read(self.stream) == input_of(kRoot, 2, 2 * self.rank));

  const Buffer in(input_of(self.rank, 3));
  const Buffer out = is_in_place ? in : Buffer(Floats(3, -1));
  OK(is_in_place ? ncclBcast(in.data, 3, ncclFloat, kRoot, self.comm, self.stream)
                 : ncclBroadcast(in.data, out.data, 3, ncclFloat, kRoot, self.comm, self.stream));
  EXPECT(out.read(self.stream) == input_of(kRoot, 3));
}

void exchanges(const Rank& self) {
  const auto r = static_cast<float>(self.rank);
  const Floats transposed = {r, 100 + r, 200 + r, 300 + r};
  const Buffer in(input_of(self.rank, kGpus));

  const Buffer out(Floats(kGpus, -1));
  OK(ncclAlltoAll(in.data, out.data, 1, ncclFloat, self.comm, self.stream));
  EXPECT(out.read(self.stream) == transposed);

  const Buffer by_hand(Floats(kGpus, -1));
  OK(ncclGroupStart());
  for (int peer = 0; peer < self.size; ++peer) {
    OK(ncclSend(in.data + peer, 1, ncclFloat, peer, self.comm, self.stream));
    OK(ncclRecv(by_hand.data + peer, 1, ncclFloat, peer, self.comm, self.stream));
  }
  OK(ncclGroupEnd());
  EXPECT(by_hand.read(self.stream) == transposed);

  // M13: messages to one peer arrive in order. M6: an empty one is a message too.
  const Buffer pair({-1, -1});
  for (const int i : {0, 1, 2}) {
    const std::size_t count = i < 2 ? 1 : 0;
    OK(self.rank % 2 == 0
           ? ncclSend(in.data + i, count, ncclFloat, self.rank + 1, self.comm, self.stream)
           : ncclRecv(pair.data + i, count, ncclFloat, self.rank - 1, self.comm, self.stream));
  }
  EXPECT(self.rank % 2 == 0 || pair.read(self.stream) == input_of(self.rank - 1, 2));
}

// M12: scalars differ between ranks; a host one is read at creation and a device one later.
void pre_mul_sum(const Rank& self) {
  const Buffer in({1, 2});
  const Buffer out({-1, -1});
  const auto reduce = [&](ncclRedOp_t op) {
    OK(ncclAllReduce(in.data, out.data, 2, ncclFloat, op, self.comm, self.stream));
    OK(ncclRedOpDestroy(op, self.comm));
    return out.read(self.stream);
  };
  ncclRedOp_t op{};
  auto scalar = static_cast<float>(self.rank);
  OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, ncclScalarHostImmediate, self.comm));
  scalar = 5;
  EXPECT(reduce(op) == Floats{6, 12});

  const Buffer late({0});
  OK(ncclRedOpCreatePreMulSum(&op, late.data, ncclFloat, ncclScalarDevice, self.comm));
  OK(cudaMemcpyAsync(late.data, &scalar, sizeof scalar, cudaMemcpyHostToDevice, self.stream));
  EXPECT(reduce(op) == Floats{20, 40});
}

void expect_place(const Rank& child, const Floats& members) {
  int size = 0;
  int rank = 0;
  OK(ncclCommCount(child.comm, &size));
  OK(ncclCommUserRank(child.comm, &rank));
  EXPECT(size == static_cast<int>(members.size()) && members[rank] == child.rank);
  const Buffer own({static_cast<float>(child.rank)});
  const Buffer all(Floats(members.size(), -1));
  OK(ncclAllGather(own.data, all.data, 1, ncclFloat, child.comm, child.stream));
  EXPECT(all.read(child.stream) == members);
  OK(ncclCommDestroy(child.comm));
}

void children(const Rank& self) {
  OK(cudaStreamSynchronize(self.stream));
  Rank child = self;
  // C2: a pair in reverse order, one rank alone (M7), and one left out.
  constexpr std::array kColors = {0, 1, 0, NCCL_SPLIT_NOCOLOR};
  OK(ncclCommSplit(self.comm, kColors.at(self.rank), -self.rank, &child.comm, nullptr));
  EXPECT((child.comm == nullptr) == (self.rank == 3));
  if (child.comm != nullptr) expect_place(child, self.rank == 1 ? Floats{1} : Floats{2, 0});

  int excluded = 1;  // C3
  if (self.rank != excluded) {
    OK(ncclCommShrink(self.comm, &excluded, 1, &child.comm, nullptr, NCCL_SHRINK_DEFAULT));
    expect_place(child, {0, 2, 3});
  }
}

void large_buffer(const Rank& self) {
  const Buffer buffer(Floats(1 << 20, 1));
  self.sum(buffer);
  self.sum(buffer);
  EXPECT(buffer.read(self.stream) == Floats(1 << 20, 16));
}

void everything(Rank& self) {
  for (const bool is_in_place : {false, true}) {
    reductions(self, is_in_place);
    movements(self, is_in_place);
  }
  exchanges(self);
  pre_mul_sum(self);
  children(self);
  large_buffer(self);
  OK(ncclCommFinalize(self.comm));
  OK(ncclCommDestroy(self.comm));
}

// G8: one thread drives every GPU, in groups.
void sum_from_one_thread(const std::array<ncclComm_t, kGpus>& comms) {
  std::vector<Buffer> buffers;
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    OK(cudaSetDevice(gpu));
    buffers.emplace_back(input_of(gpu, 2));
  }
  OK(ncclGroupStart());
  for (int gpu = 0; gpu < kGpus; ++gpu) Rank{gpu, kGpus, comms.at(gpu)}.sum(buffers[gpu]);
  OK(ncclGroupEnd());
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    OK(cudaSetDevice(gpu));
    EXPECT(buffers[gpu].read(nullptr) == Floats{600, 604});
    OK(ncclCommDestroy(comms.at(gpu)));
  }
}

void one_thread() {
  std::array<ncclComm_t, kGpus> comms{};
  OK(ncclCommInitAll(comms.data(), kGpus, nullptr));
  sum_from_one_thread(comms);

  std::array<ncclUniqueId, 2> ids{};
  for (ncclUniqueId& id : ids) OK(ncclGetUniqueId(&id));
  EXPECT(std::memcmp(&ids[0], &ids[1], sizeof ids[0]) != 0);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  OK(ncclGroupStart());
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    OK(cudaSetDevice(gpu));
    OK(ncclCommInitRankScalable(&comms.at(gpu), kGpus, gpu, 2, ids.data(), &config));
  }
  EXPECT(ncclGroupEnd() == ncclInProgress);
  for (ncclComm_t comm : comms) await_readiness(comm);
  sum_from_one_thread(comms);
}

// Calls that fail, and leave the communicator usable.
void refusals() {
  std::array<ncclComm_t, 2> comms{};
  const std::array same_gpu = {1, 1};
  EXPECT(ncclCommInitAll(comms.data(), 2, same_gpu.data()) == ncclInvalidUsage);  // O1
  EXPECT(comms[0] == nullptr && comms[1] == nullptr);
  EXPECT(ncclGroupEnd() == ncclInvalidUsage);  // G1
  EXPECT(ncclCommInitRank(comms.data(), 2, {}, 2) == ncclInvalidArgument);

  run_ranks(Hosts::threads, 2, [](Rank& self) {
    const Buffer buffer({1});
    const auto broadcast = [&](void* data, std::size_t count, int root) {
      return ncclBcast(data, count, ncclFloat, root, self.comm, self.stream);
    };
    float on_host = 0;
    EXPECT(broadcast(&on_host, 1, 0) == ncclInvalidArgument);
    EXPECT(broadcast(buffer.data, 1 << 20, 0) == ncclInvalidArgument);
    EXPECT(std::strstr(ncclGetLastError(self.comm), "too short") != nullptr);
    OK(broadcast(nullptr, 0, 0));  // M5

    OK(ncclGroupStart());  // G7
    self.sum(buffer);
    EXPECT(broadcast(buffer.data, 1, 2) == ncclInvalidArgument);
    EXPECT(ncclGroupEnd() == ncclInvalidArgument);

    EXPECT(ncclSignal(0, 0, 0, 0, self.comm, self.stream) == ncclInvalidUsage);
    EXPECT(std::strstr(ncclGetLastError(self.comm), "ncclSignal") != nullptr);

    self.sum(buffer);
    EXPECT(buffer.read(self.stream) == Floats{2});
    OK(ncclCommDestroy(self.comm));
    EXPECT(broadcast(buffer.data, 1, 0) == ncclInvalidArgument);
  });
}

// O3
void shared_gpu() {
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
  std::array<ncclComm_t, 2> comms{};
  const std::array same_gpu = {0, 0};
  OK(ncclCommInitAll(comms.data(), 2, same_gpu.data()));
  const std::array ranks = {Rank{0, 2, comms[0], new_stream()}, Rank{1, 2, comms[1], new_stream()}};
  const std::array buffers = {Buffer({1}), Buffer({2})};
  OK(ncclGroupStart());
  for (const Rank& each : ranks) each.sum(buffers.at(each.rank));
  OK(ncclGroupEnd());
  for (const Rank& each : ranks) EXPECT(buffers.at(each.rank).read(each.stream) == Floats{3});
  unsetenv("NCCL_MULTI_RANK_GPU_ENABLE");
}

// C4: rank 0 waits for a rank that never comes, until another thread aborts.
void abort_frees_waiters() {
  run_ranks(Hosts::threads, 2, [](Rank& self) {
    if (self.rank != 0) return;
    self.sum(Buffer({1}));
    const std::jthread watchdog([&] { OK(ncclCommAbort(self.comm)); });
    OK(cudaStreamSynchronize(self.stream));
  });
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios({{"processes", [] { run_ranks(Hosts::processes, kGpus, everything); }},
                        {"threads", [] { run_ranks(Hosts::threads, kGpus, everything); }},
                        {"one_thread", one_thread},
                        {"refusals", refusals},
                        {"shared_gpu", shared_gpu},
                        {"abort", abort_frees_waiters}},
                       argc, argv);
}
