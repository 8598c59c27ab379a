// To the recorder, this looks like a program whose CUDA runtime is linked statically (I4).
#include <nccl.h>

int main() {
  ncclComm_t comm = nullptr;
  ncclCommInitRank(&comm, 2, {}, 1);
  return ncclSend(nullptr, 5, ncclInt8, 0, comm, nullptr);
}
