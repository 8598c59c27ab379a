// Four ranks that drift apart in time, and whose values depend on how often their polls were
// refused. Usage: virtual_digest FIRST_VALUE
#include <random>

#include "tests/programs/virtual_ranks.hpp"

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  const float first_value = std::strtof(argv[1], nullptr);
  run_ranks(Hosts::processes, 4, [&](Rank& self) {
    std::random_device jitter;
    Rank pair = self;
    pair.stream = new_stream();
    OK(ncclCommSplit(self.comm, self.rank / 2, 0, &pair.comm, nullptr));
    const Buffer values({first_value, 0.1F * static_cast<float>(self.rank)});
    const Buffer refusals({0});

    float refused = 0;
    for (int step = 0; step < 12; ++step) {
      usleep(jitter() % 2000);
      self.sum(values);
      self.sum(values);
      while (cudaStreamQuery(self.stream) == cudaErrorNotReady) ++refused;
      OK(cudaMemcpyAsync(refusals.data, &refused, sizeof refused, cudaMemcpyDefault, pair.stream));
      pair.sum(refusals);
      OK(cudaStreamSynchronize(pair.stream));
    }
    if (self.rank == 0) std::printf("refused: %g\n", refused);

    // Nobody waits for these.
    usleep(jitter() % 2000);
    self.sum(values);
    self.sum(values);
  });
}
