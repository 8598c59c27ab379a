// NCCL's datatypes, its non-blocking communicators, and many ranks.
#include <array>
#include <cstdint>
#include <cstring>

#include "tests/programs/virtual_ranks.hpp"

namespace {

struct Format {
  ncclDataType_t type;
  std::size_t bytes;
  int mantissa_bits = 0;  // 0 for an integer
  int bias = 0;

  // Of a whole number from 1, which the format must hold exactly.
  std::string encode(std::uint64_t value) const {
    std::uint64_t bits = value;
    if (mantissa_bits != 0) {
      const int exponent = 63 - __builtin_clzll(value);
      const std::uint64_t fraction = (value - (1ULL << exponent)) << mantissa_bits >> exponent;
      bits = static_cast<std::uint64_t>(exponent + bias) << mantissa_bits | fraction;
    }
    return {reinterpret_cast<const char*>(&bits), bytes};
  }
};

constexpr std::array<Format, ncclNumTypes> kFormats{{{ncclInt8, 1},
                                                     {ncclUint8, 1},
                                                     {ncclInt32, 4},
                                                     {ncclUint32, 4},
                                                     {ncclInt64, 8},
                                                     {ncclUint64, 8},
                                                     {ncclFloat16, 2, 10, 15},
                                                     {ncclFloat32, 4, 23, 127},
                                                     {ncclFloat64, 8, 52, 1023},
                                                     {ncclBfloat16, 2, 7, 127},
                                                     {ncclFloat8e4m3, 1, 3, 7},
                                                     {ncclFloat8e5m2, 1, 2, 15}}};

// Rank 0 has twos, and rank 1 sixes.
void every_type(Rank& self) {
  constexpr std::size_t kCount = 67;
  const Buffer input(Floats(4 * kCount));
  const Buffer output(Floats(4 * kCount));
  void* const in = input.data;
  void* const out = output.data;
  for (const Format& format : kFormats) {
    const ncclDataType_t type = format.type;
    const auto repeated = [&](std::uint64_t value) {
      std::string bytes;
      for (std::size_t i = 0; i < kCount; ++i) bytes += format.encode(value);
      return bytes;
    };
    const auto expect = [&](ncclResult_t result, const std::string& expected) {
      OK(result);
      EXPECT(std::memcmp(output.read(self.stream).data(), expected.data(), expected.size()) == 0);
      OK(cudaMemsetAsync(out, 0, output.bytes(), self.stream));
    };
    const std::string own = repeated(self.rank == 0 ? 2 : 6) + repeated(self.rank == 0 ? 2 : 6);
    OK(cudaMemcpyAsync(in, own.data(), own.size(), cudaMemcpyDefault, self.stream));

    ncclRedOp_t weighted{};
    std::string weight = format.encode(self.rank + 1);
    OK(ncclRedOpCreatePreMulSum(&weighted, weight.data(), type, ncclScalarHostImmediate,
                                self.comm));
    const std::map<ncclRedOp_t, int> results = {{ncclSum, 8}, {ncclProd, 12}, {ncclMax, 6},
                                                {ncclMin, 2}, {ncclAvg, 4},   {weighted, 14}};
    for (const auto& [op, value] : results) {
      expect(ncclAllReduce(in, out, kCount, type, op, self.comm, self.stream), repeated(value));
      expect(ncclReduceScatter(in, out, kCount, type, op, self.comm, self.stream), repeated(value));
      expect(ncclReduce(in, out, kCount, type, op, 1, self.comm, self.stream),
             self.rank == 1 ? repeated(value) : "");
    }
    OK(ncclRedOpDestroy(weighted, self.comm));

    const std::string both = repeated(2) + repeated(6);
    expect(ncclAllGather(in, out, kCount, type, self.comm, self.stream), both);
    expect(ncclAlltoAll(in, out, kCount, type, self.comm, self.stream), both);
    expect(ncclGather(in, out, kCount, type, 1, self.comm, self.stream),
           self.rank == 1 ? both : "");
    expect(ncclBroadcast(in, out, kCount, type, 1, self.comm, self.stream), repeated(6));
    expect(ncclScatter(in, out, kCount, type, 1, self.comm, self.stream), repeated(6));
  }
}

// Long enough for ranks to share the work, and to write past the cache. Each round finds the marks
// of the one before in the arena.
void long_buffer(Rank& self) {
  int round = 0;
  for (const std::size_t count : {100'003, 100'003, 2'100'003}) {
    Floats values(count);
    Floats sums(count);
    ++round;
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = static_cast<float>(i + self.rank * round);
      sums[i] = static_cast<float>(3 * (i + round));
    }
    const Buffer buffer(values);
    self.sum(buffer);
    EXPECT(buffer.read(self.stream) == sums);
  }
}

ncclComm_t begin_creation(const ncclUniqueId& id, int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  OK(cudaSetDevice(rank));
  EXPECT(ncclCommInitRankConfig(&comm, 2, id, rank, &config) == ncclInProgress);
  return comm;
}

ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  OK(ncclCommGetAsyncError(comm, &state));
  return state;
}

// C1, C2: one thread needs no group, since no call waits for the other rank's.
void non_blocking() {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  std::array<ncclComm_t, 2> comms = {begin_creation(id, 0)};
  EXPECT(state_of(comms[0]) == ncclInProgress);
  int size = 0;
  EXPECT(ncclCommCount(comms[0], &size) == ncclInvalidArgument);
  comms[1] = begin_creation(id, 1);
  for (ncclComm_t comm : comms) await_readiness(comm);

  std::array<ncclComm_t, 2> children{};
  for (const int rank : {0, 1}) {
    EXPECT(ncclCommSplit(comms.at(rank), 0, -rank, &children.at(rank), nullptr) == ncclInProgress);
    EXPECT(rank == 1 || state_of(comms[0]) == ncclInProgress);
  }
  for (ncclComm_t comm : comms) await_readiness(comm);

  std::vector<Buffer> buffers;
  for (const int rank : {0, 1}) {
    OK(cudaSetDevice(rank));
    buffers.emplace_back(Floats{rank + 1.0F});
  }
  OK(ncclGroupStart());
  for (const int rank : {0, 1}) {
    OK(ncclBcast(buffers[rank].data, 1, ncclFloat, 0, children.at(rank), nullptr));
  }
  OK(ncclGroupEnd());
  OK(cudaSetDevice(0));
  EXPECT(buffers[0].read(nullptr) == Floats{2});
  for (ncclComm_t comm : {children[0], children[1], comms[0], comms[1]}) OK(ncclCommDestroy(comm));
}

void abandoned_creation() {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  ncclComm_t comm = begin_creation(id, 0);
  EXPECT(state_of(comm) == ncclInProgress);
  OK(ncclCommAbort(comm));
}

// Together, the inputs are twice as large as a container's shared memory.
void many_ranks(Rank& self) {
  constexpr std::size_t kShare = 1U << 15U;
  const Buffer whole(Floats(kShare * self.size, static_cast<float>(self.rank)));
  const Buffer part{Floats(kShare)};
  OK(ncclReduceScatter(whole.data, part.data, kShare, ncclFloat, ncclSum, self.comm, self.stream));
  EXPECT(part.read(self.stream) == Floats(kShare, 496));
  OK(ncclCommDestroy(self.comm));
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios({{"every_type", [] { run_ranks(Hosts::threads, 2, every_type); }},
                        {"long_buffer", [] { run_ranks(Hosts::processes, 3, long_buffer); }},
                        {"non_blocking", non_blocking},
                        {"abandoned_creation", abandoned_creation},
                        {"many_ranks", [] { run_ranks(Hosts::processes, 32, many_ranks); }}},
                       argc, argv);
}
