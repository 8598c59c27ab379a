// Averages a vector over all GPUs: NCCL sums it, and a kernel of our own divides.
#include <nccl.h>
#include <ranktape/twin.hpp>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                        \
  if ((call) != 0) {                                                       \
    std::fprintf(stderr, "%s:%d: %s failed\n", __FILE__, __LINE__, #call); \
    std::exit(1);                                                          \
  }

__global__ void scale(float* data, int count, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) data[i] *= factor;
}

// What virtual GPUs run in its place. On a real one, this does nothing.
RANKTAPE_TWIN(scale, [](const ranktape::Launch&, float* data, int count, float factor) {
  for (int i = 0; i < count; ++i) data[i] *= factor;
});

int main() {
  constexpr int kCount = 1000;
  constexpr std::size_t kBytes = kCount * sizeof(float);
  int gpus = 0;
  CHECK(cudaGetDeviceCount(&gpus));
  std::vector<ncclComm_t> comms(gpus);
  CHECK(ncclCommInitAll(comms.data(), gpus, nullptr));

  std::vector<float*> data(gpus);
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const std::vector<float> values(kCount, gpu);
    CHECK(cudaSetDevice(gpu));
    CHECK(cudaMalloc(&data[gpu], kBytes));
    CHECK(cudaMemcpy(data[gpu], values.data(), kBytes, cudaMemcpyHostToDevice));
  }

  CHECK(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; ++gpu) {
    CHECK(ncclAllReduce(data[gpu], data[gpu], kCount, ncclFloat, ncclSum, comms[gpu], nullptr));
  }
  CHECK(ncclGroupEnd());

  for (int gpu = 0; gpu < gpus; ++gpu) {
    CHECK(cudaSetDevice(gpu));
    scale<<<(kCount + 255) / 256, 256>>>(data[gpu], kCount, 1.0f / gpus);
    CHECK(cudaGetLastError());
    float last = 0;
    CHECK(cudaMemcpy(&last, data[gpu] + kCount - 1, sizeof last, cudaMemcpyDeviceToHost));
    std::printf("GPU %d: %g\n", gpu, last);
  }
  for (ncclComm_t comm : comms) CHECK(ncclCommDestroy(comm));
}
