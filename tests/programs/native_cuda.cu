// What only nvcc's programs do, and the ways in which such programs drive their GPUs.
#include <dlfcn.h>
#include <ranktape/twin.hpp>

#include "tests/programs/virtual_ranks.hpp"

struct Line {
  float* values;
  float slope;
};

__global__ void draw(Line line) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  line.values[i] += line.slope * i;
}

RANKTAPE_TWIN(draw, [](const ranktape::Launch& launch, Line line) {
  launch.for_each_thread([&](dim3 block, dim3 thread) {
    const unsigned i = block.x * launch.block.x + thread.x;
    launch.on_host(line.values)[i] += line.slope * i;
  });
});

__global__ void without_twin(float* value) { *value = 1; }

namespace {

constexpr int kGpus = 4;

// The second kernel has to wait for the sum, and both run again at each launch of the graph.
void kernels_around_a_sum(Rank& self) {
  const Buffer buffer(Floats(4, 0));
  const auto step = [&] {
    draw<<<2, 2, 0, self.stream>>>({buffer.data, static_cast<float>(self.rank)});
    self.sum(buffer);
    draw<<<1, 4, 0, self.stream>>>({buffer.data, -5});
    OK(cudaGetLastError());
  };
  step();
  EXPECT(buffer.read(self.stream) == Floats{0, 1, 2, 3});
  OK(cudaGraphLaunch(capture(self.stream, step), self.stream));
  EXPECT(buffer.read(self.stream) == Floats{0, 5, 10, 15});

  draw<<<1, 2048, 0, self.stream>>>({});
  EXPECT(cudaGetLastError() == cudaErrorInvalidConfiguration);
  OK(ncclCommDestroy(self.comm));
}

void unchecked_launch(Rank& self) {
  const Buffer buffer({0});
  without_twin<<<1, 1, 0, self.stream>>>(buffer.data);
  self.sum(buffer);
  OK(cudaStreamSynchronize(self.stream));
}

void other_count(Rank& self) {
  const Buffer buffer({1, 2});
  float* const data = buffer.data;
  if (self.rank == 2) {
    OK(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, self.comm, self.stream));  // the odd one
  } else {
    OK(ncclAllReduce(data, data, 2, ncclFloat, ncclSum, self.comm, self.stream));  // the others
  }
  OK(cudaStreamSynchronize(self.stream));
}

// Open MPI's own names for its constants, so that building this needs no MPI.
void under_mpi(void (*body)(Rank&)) {
  EXPECT(dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL) != nullptr);
  const auto mpi = [](const char* name, auto... arguments) {
    OK(reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(RTLD_DEFAULT, name))(arguments...));
  };
  void* const world = dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world");
  Rank self;
  mpi("MPI_Init", nullptr, nullptr);
  mpi("MPI_Comm_rank", world, &self.rank);
  mpi("MPI_Comm_size", world, &self.size);
  ncclUniqueId id;
  if (self.rank == 0) OK(ncclGetUniqueId(&id));
  mpi("MPI_Bcast", &id, NCCL_UNIQUE_ID_BYTES, dlsym(RTLD_DEFAULT, "ompi_mpi_byte"), 0, world);
  OK(cudaSetDevice(self.rank));
  OK(ncclCommInitRank(&self.comm, self.size, id, self.rank));
  self.stream = new_stream();
  body(self);
  mpi("MPI_Finalize");
}

// T3
void spin_until_idle(const std::vector<Rank>& ranks) {
  for (const Rank& each : ranks) {
    while (cudaStreamQuery(each.stream) == cudaErrorNotReady) {
      ncclResult_t state = ncclSuccess;
      OK(ncclCommGetAsyncError(each.comm, &state));
      OK(state);
    }
  }
}

// One thread of a bandwidth test, with the calls of T2 and T4.
void measure(const ncclUniqueId& id, int first, int count) {
  constexpr std::size_t kElements = 256;
  std::vector<Rank> ranks(count);
  std::vector<void*> buffers(count);
  std::vector<void*> registrations(count);
  const auto on_each = [&](const auto& work) {
    for (int i = 0; i < count; ++i) {
      OK(cudaSetDevice(first + i));
      work(ranks[i], i);
    }
  };
  const auto grouped = [&](const auto& work) {
    OK(ncclGroupStart());
    on_each(work);
    OK(ncclGroupEnd());
  };
  const auto sum = [&](Rank& self, int i) {
    OK(ncclAllReduce(buffers[i], buffers[i], kElements, ncclFloat, ncclSum, self.comm,
                     self.stream));
  };

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  grouped([&](Rank& self, int i) {
    self.stream = new_stream();
    OK(ncclCommInitRankConfig(&self.comm, kGpus, id, first + i, &config));
  });
  on_each([&](Rank& self, int i) {
    cudaDeviceProp properties;
    std::size_t free = 0;
    std::size_t total = 0;
    OK(cudaGetDeviceProperties(&properties, first + i));
    OK(cudaMemGetInfo(&free, &total));
    EXPECT(total == properties.totalGlobalMem && free > (std::size_t{2} << 30U));
    OK(ncclMemAlloc(&buffers[i], kElements * sizeof(float)));
    OK(ncclCommRegister(self.comm, buffers[i], kElements * sizeof(float), &registrations[i]));
    OK(cudaMemset(buffers[i], 0, kElements * sizeof(float)));
    draw<<<1, kElements>>>({static_cast<float*>(buffers[i]), 1});
    OK(cudaDeviceSynchronize());
  });
  for (int round = 0; round < 3; ++round) grouped(sum);
  spin_until_idle(ranks);

  std::vector<cudaGraphExec_t> graphs(count);
  on_each([](Rank& self, int) {
    OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
  });
  for (int round = 0; round < 2; ++round) grouped(sum);
  on_each([&](Rank& self, int i) { graphs[i] = end_capture(self.stream); });
  on_each([&](Rank& self, int i) { OK(cudaGraphLaunch(graphs[i], self.stream)); });
  spin_until_idle(ranks);

  on_each([&](Rank& self, int i) {
    float values[2];
    OK(cudaMemcpy(values, buffers[i], sizeof values, cudaMemcpyDefault));
    EXPECT(values[1] == 1024);  // 4 to the power of 5
    OK(cudaGraphExecDestroy(graphs[i]));
    OK(ncclCommDeregister(self.comm, registrations[i]));
    OK(ncclCommDestroy(self.comm));
    OK(ncclMemFree(buffers[i]));
    OK(cudaDeviceReset());
  });
}

void bandwidth_test(int gpus_per_thread) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  std::vector<std::jthread> threads;
  for (int first = 0; first < kGpus; first += gpus_per_thread) {
    threads.emplace_back(measure, id, first, gpus_per_thread);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios(
      {{"processes", [] { run_ranks(Hosts::processes, kGpus, kernels_around_a_sum); }},
       {"threads", [] { run_ranks(Hosts::threads, kGpus, kernels_around_a_sum); }},
       {"mpi", [] { under_mpi(kernels_around_a_sum); }},
       {"mpi_other_count", [] { under_mpi(other_count); }},
       {"other_count", [] { run_ranks(Hosts::threads, kGpus, other_count); }},
       {"unchecked_launch", [] { run_ranks(Hosts::threads, 2, unchecked_launch); }},
       {"one_gpu_a_thread", [] { bandwidth_test(1); }},
       {"two_gpus_a_thread", [] { bandwidth_test(2); }},
       {"four_gpus_a_thread", [] { bandwidth_test(4); }}},
      argc, argv);
}
