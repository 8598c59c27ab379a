// Runs on NVIDIA's libraries with no GPU visible, where every call that needs one fails.
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/record/testing/scenario.hpp"

namespace {

using ranktape::scenario::print;

ncclResult_t reduce_on_null() {
  return ncclAllReduce(nullptr, nullptr, 8, ncclFloat, ncclSum, nullptr, nullptr);  // cited
}

SCENARIO(versions) {
  int nccl = 0;
  int cuda = 0;
  ncclGetVersion(&nccl);
  cudaRuntimeGetVersion(&cuda);
  std::printf("%d.%d.%d %d.%d", nccl / 10000, nccl / 100 % 100, nccl % 100, cuda / 1000,
              cuda / 10 % 100);
  reduce_on_null();
}

SCENARIO(groups) {
  print(ncclGroupStart());
  print(ncclGroupStart());
  print(ncclGroupEnd());
  print(ncclGroupEnd());
  print(ncclGroupEnd());
}

SCENARIO(error_in_group) {
  print(ncclGroupStart());
  print(reduce_on_null());
  print(ncclGroupEnd());
}

SCENARIO(bcast) { print(ncclBcast(nullptr, 3, ncclInt64, 1, nullptr, nullptr)); }

SCENARIO(communicators) {
  ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  print(ncclGetUniqueId(&id));
  print(ncclCommInitRank(&comm, 1, id, 0));
  print(ncclCommInitAll(&comm, 1, nullptr));
  print(ncclCommSplit(nullptr, 0, 0, &comm, nullptr));
  print(ncclCommDestroy(nullptr));
  print(ncclCommAbort(nullptr));
}

SCENARIO(cuda_errors) {
  int from = 0;
  int to = 0;
  cudaStream_t stream = nullptr;
  print(cudaStreamCreate(&stream));
  print(cudaMemcpy(&to, &from, sizeof(to), cudaMemcpyDefault));
  print(cudaMemsetAsync(&to, 0, sizeof(to), cudaStreamPerThread));
  print(cudaStreamQuery(nullptr));
  print(cudaDeviceSynchronize());
  print(cudaPeekAtLastError());
  print(cudaGetLastError());
  print(cudaGetLastError());
}

SCENARIO(forks) {
  reduce_on_null();
  for (const bool makes_a_call : {false, true}) {
    const pid_t child = fork();
    if (child == 0) _exit(makes_a_call ? reduce_on_null() : 0);
    waitpid(child, nullptr, 0);
  }
  ncclGroupEnd();
}

}  // namespace

int main(int argc, char** argv) { return ranktape::scenario::run(argc, argv); }
