// Jobs whose traces `replay --on gpu` is tested with. The argument names one.
#include <string_view>

#include "tests/programs/probe.hpp"

namespace {

using namespace probe;

constexpr std::size_t kCount = 100;

float* make_buffer() { return upload(std::vector<float>(4 * kCount)); }

void call_every_collective(ncclComm_t comm, cudaStream_t stream, int me, bool is_in_place) {
  float* in = make_buffer();
  float* out = is_in_place ? in : make_buffer();
  const std::size_t own = is_in_place ? me * kCount : 0;
  must(ncclAllReduce(in, out, kCount, ncclFloat32, ncclSum, comm, stream));
  must(ncclAllReduce(in, out, kCount, ncclBfloat16, ncclProd, comm, stream));
  must(ncclAllReduce(in, out, kCount, ncclInt64, ncclAvg, comm, stream));
  must(ncclBroadcast(in, out, kCount, ncclUint8, 2, comm, stream));
  must(ncclReduce(in, out, kCount, ncclFloat16, ncclMax, 1, comm, stream));
  must(ncclAllGather(in + own, out, kCount, ncclFloat32, comm, stream));
  must(ncclReduceScatter(in, out + own, kCount, ncclInt32, ncclMin, comm, stream));
  must(ncclGather(in + own, out, kCount, ncclFloat32, 1, comm, stream));
  must(ncclScatter(in, out + own, kCount, ncclFloat32, 2, comm, stream));
  if (!is_in_place) must(ncclAlltoAll(in, out, kCount, ncclFloat32, comm, stream));
}

// Three processes make every kind of call.
void tour(Rank& rank) {
  const int me = rank.index;
  ncclComm_t world = rank.join();
  cudaStream_t stream = make_stream();
  cudaStream_t side = make_stream(cudaStreamDefault);
  cudaEvent_t event = make_event();
  float* data = make_buffer();
  call_every_collective(world, stream, me, false);
  call_every_collective(world, cudaStreamLegacy, me, true);

  must(ncclGroupStart());
  must(ncclSend(data, kCount, ncclFloat32, (me + 1) % 3, world, stream));
  must(ncclRecv(data + kCount, kCount, ncclFloat32, (me + 2) % 3, world, side));
  must(ncclGroupEnd());
  must(cudaEventRecord(event, side));
  must(cudaStreamWaitEvent(stream, event));
  must(ncclAllReduce(data, data, 0, ncclFloat32, ncclSum, world, stream));

  ncclRedOp_t scaled = ncclSum;
  float half = 0.5F;
  must(ncclRedOpCreatePreMulSum(&scaled, &half, ncclFloat32, ncclScalarHostImmediate, world));
  must(ncclAllReduce(data, data, kCount, ncclFloat32, scaled, world, stream));
  must(ncclRedOpDestroy(scaled, world));
  must(cudaEventSynchronize(event));
  must(cudaStreamSynchronize(stream));

  ncclComm_t pair = nullptr;
  must(ncclCommSplit(world, me == 1 ? NCCL_SPLIT_NOCOLOR : 0, -me, &pair, nullptr));
  ncclComm_t rest = nullptr;
  int excluded = 0;
  if (me != 0) must(ncclCommShrink(world, &excluded, 1, &rest, nullptr, NCCL_SHRINK_DEFAULT));
  for (ncclComm_t child : {pair, rest}) {
    if (child == nullptr) continue;
    must(ncclAllGather(data, data + kCount, kCount, ncclFloat32, child, stream));
    must(ncclCommFinalize(child));
    must(ncclCommDestroy(child));
  }
  must(cudaDeviceSynchronize());
  must(cudaEventDestroy(event));
  must(ncclCommDestroy(world));
  must(cudaStreamDestroy(side));
}

// Rank 0 has a call refused, and then a group of two. Only the last sum takes place.
void refused(Rank& rank) {
  ncclComm_t world = rank.join();
  float* data = make_buffer();
  if (rank.index == 0) {
    ncclBroadcast(data, data, 1, ncclFloat32, 9, world, nullptr);
    must(ncclGroupStart());
    must(ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, world, nullptr));
    ncclBroadcast(data, data, 3, ncclFloat32, 9, world, nullptr);
    ncclGroupEnd();
  }
  must(ncclAllReduce(data, data, 4, ncclFloat32, ncclSum, world, nullptr));
  must(cudaDeviceSynchronize());
  must(ncclCommAbort(world));
}

// After one good sum, rank 0 calls another, and rank 1 one of `count` elements. Nobody waits.
void disagree(Rank& rank, std::size_t count) {
  ncclComm_t world = rank.join();
  float* data = make_buffer();
  must(ncclAllReduce(data, data, 4, ncclFloat32, ncclSum, world, nullptr));
  must(cudaDeviceSynchronize());
  must(
      ncclAllReduce(data, data, rank.index == 0 ? 8 : count, ncclFloat32, ncclSum, world, nullptr));
  rank.meet();
  std::_Exit(0);
}

// One process with a thread for each of two GPUs. Creation, the first send (M17) and each wait
// block one thread until the other has made its call.
void threads() {
  ncclUniqueId id;
  must(ncclGetUniqueId(&id));
  const auto drive = [&](int me) {
    must(cudaSetDevice(me));
    float* data = make_buffer();
    ncclComm_t comm = nullptr;
    must(ncclCommInitRank(&comm, 2, id, me));
    must(me == 0 ? ncclSend(data, kCount, ncclFloat32, 1, comm, nullptr)
                 : ncclRecv(data, kCount, ncclFloat32, 0, comm, nullptr));
    for (int round = 0; round < 5; ++round) {
      must(ncclAllReduce(data, data, kCount, ncclFloat32, ncclSum, comm, nullptr));
      must(cudaDeviceSynchronize());
    }
    must(ncclCommDestroy(comm));
  };
  std::thread other(drive, 1);
  drive(0);
  other.join();
}

// One thread drives two GPUs through groups (G8).
void grouped() {
  std::array<ncclComm_t, 2> comms{};
  std::array<float*, 2> data{};
  must(ncclCommInitAll(comms.data(), 2, nullptr));
  for (int me : {0, 1}) {
    must(cudaSetDevice(me));
    data[me] = make_buffer();
  }
  must(ncclGroupStart());
  for (int me : {0, 1}) {
    must(ncclAllReduce(data[me], data[me], kCount, ncclFloat32, ncclSum, comms[me], nullptr));
  }
  must(ncclGroupEnd());
  for (ncclComm_t comm : comms) must(ncclCommDestroy(comm));
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view job = count == 2 ? arguments[1] : "";
  if (job == "tour") return run_ranks(3, tour);
  if (job == "refused") return run_ranks(2, refused);
  if (job == "mismatch") return run_ranks(2, [](Rank& rank) { disagree(rank, 9); });
  if (job == "absent") return run_ranks(2, [](Rank& rank) { disagree(rank, 0); });  // M5
  if (job == "threads") {
    threads();
  } else if (job == "grouped") {
    grouped();
  } else {
    std::fputs("usage: replay_workload tour|refused|mismatch|absent|threads|grouped\n", stderr);
    return 2;
  }
}
