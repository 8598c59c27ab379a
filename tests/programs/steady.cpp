// Three ranks sum numbers for many steps, and rank 0 prints the result. The job exits with 7.
//
//   steady STEPS [run COMMAND]   rank 0 runs the command halfway
//   steady STEPS exec            each rank ends by becoming another program
//   steady STEPS daemon          each rank exits while a thread of its own makes CUDA calls
#include <string_view>

#include "tests/programs/virtual_ranks.hpp"

int main(int argc, char** argv) {
  const int steps = std::atoi(argv[1]);
  const std::string_view mode = argc > 2 ? argv[2] : "";
  run_ranks(Hosts::processes, 3, [&](const Rank& self) {
    const Buffer own({1.0F + static_cast<float>(self.rank)});
    const Buffer sum({0.0F});
    if (mode == "daemon") {
      std::thread([] {
        while (cudaStreamSynchronize(cudaStreamPerThread) == cudaSuccess) usleep(100);
      }).detach();
    }
    for (int step = 0; step < steps; ++step) {
      OK(ncclAllReduce(own.data, sum.data, 1, ncclFloat, ncclSum, self.comm, self.stream));
      if (step != steps / 2) continue;
      OK(cudaStreamSynchronize(self.stream));
      if (mode == "run" && self.rank == 0) OK(std::system(argv[3]));
    }
    const float result = sum.read(self.stream)[0];
    if (self.rank == 0) std::printf("sum %g\n", result);
    std::fflush(stdout);
    OK(ncclCommDestroy(self.comm));
    if (mode == "exec") OK(execlp("true", "true", nullptr));
  });
  return 7;
}
