// long_job STEPS [WRONG_STEP]: three ranks sum numbers. At that step, rank 1 takes the maximum.
#include "tests/programs/virtual_ranks.hpp"

int main(int argc, char** argv) {
  const int steps = std::atoi(argv[1]);
  const int wrong_step = argc > 2 ? std::atoi(argv[2]) : -1;
  run_ranks(Hosts::processes, 3, [&](const Rank& self) {
    constexpr std::size_t kCountMax = 4096;
    const Buffer own(std::vector<float>(kCountMax, 1.0F));
    const Buffer sum(std::vector<float>(kCountMax, 0.0F));
    std::size_t state = 1;
    for (int step = 0; step < steps; ++step) {
      // Sizes that never repeat keep the tape from being compressed to nothing.
      state = state * 6364136223846793005U + 1442695040888963407U;
      const std::size_t count = 1 + (state >> 33U) % 64;
      const std::size_t offset = (state >> 45U) % (kCountMax - count);
      const ncclRedOp_t reduction = step == wrong_step && self.rank == 1 ? ncclMax : ncclSum;
      OK(ncclAllReduce(own.data + offset, sum.data + offset, count, ncclFloat, reduction, self.comm,
                       self.stream));
      if (step % 8 == 0) OK(cudaStreamSynchronize(self.stream));
    }
    OK(cudaStreamSynchronize(self.stream));
    OK(ncclCommDestroy(self.comm));
  });
}
