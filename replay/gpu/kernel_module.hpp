// The replay's own kernels on one GPU. They go through the driver, so that no CUDA runtime is
// linked, and a recording of the replay does not show them (I4).
#pragma once

#include "kernels/replay_module.hpp"
#include "replay/gpu/libraries.hpp"

namespace ranktape::gpu {

class KernelModule {
 public:
  // Loads them onto the selected GPU, which a launch must have selected too.
  explicit KernelModule(const Libraries& api) : api_(api) {
    CUmodule module = nullptr;
    api.check(api.cuModuleLoadData(&module, kernels::replay_ptx()));
    api.check(api.cuModuleGetFunction(&fill_, module, kernels::kFillKernel));
    api.check(api.cuModuleGetFunction(&verify_, module, kernels::kVerifyKernel));
    api.check(api.cuModuleGetFunction(&delay_, module, kernels::kDelayKernel));
    api.check(api.cuModuleGetFunction(&gate_, module, kernels::kGateKernel));
  }

  void launch(kernels::Fill fill, cudaStream_t stream) const {
    launch(fill_, kernels::grid_for(fill.count), stream, &fill);
  }
  void launch(kernels::Verify verify, cudaStream_t stream) const {
    launch(verify_, kernels::grid_for(verify.count), stream, &verify);
  }
  void launch(kernels::Delay delay, cudaStream_t stream) const {
    launch(delay_, {}, stream, &delay);
  }
  void launch(kernels::Gate gate, cudaStream_t stream) const { launch(gate_, {}, stream, &gate); }

 private:
  void launch(CUfunction kernel, kernels::Grid grid, cudaStream_t stream, void* parameters) const {
    api_.check(api_.cuLaunchKernel(kernel, grid.blocks, 1, 1, grid.threads, 1, 1, 0, stream,
                                   &parameters, nullptr));
  }

  const Libraries& api_;
  CUfunction fill_ = nullptr;
  CUfunction verify_ = nullptr;
  CUfunction delay_ = nullptr;
  CUfunction gate_ = nullptr;
};

}  // namespace ranktape::gpu
