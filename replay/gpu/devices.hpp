// A replaying process's GPUs, streams and CUDA events, known by their recorded numbers.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "replay/gpu/kernel_module.hpp"
#include "replay/gpu/seating.hpp"

namespace ranktape::gpu {

class Devices {
 public:
  // Loads and allocates all that it will need, since both may block once NCCL runs (G12). Kernels
  // get to see `cells`.
  Devices(const Libraries& api, const Script& script, GpuMap gpus, std::span<std::uint32_t> cells);

  void select(std::int32_t device) const;
  // Also selects its device, which gives a default stream's handle its meaning.
  cudaStream_t use(StreamId stream) const;
  void synchronize_all() const;
  // On the selected device, until the process ends.
  void* allocate(std::uint64_t bytes) const;

  template <class Parameters>
  void launch(StreamId stream, const Parameters& parameters) const {
    gpu_of(stream).kernels.launch(parameters, use(stream));
  }
  // How a kernel in this stream knows one of the cells.
  std::uint32_t* map(StreamId stream, const std::uint32_t& cell) const {
    return gpu_of(stream).cells + (&cell - cells_.data());
  }

  void reissue(const StreamCreate& made);
  void reissue(const StreamDestroy& end);
  void reissue(const EventRecord& record);
  void reissue(const EventDestroy& end);
  void reissue(const StreamWait& wait) const;
  void reissue(const Synchronize& wait) const;
  void reissue(const QueryDone& query) const { reissue(Synchronize{query.target, query.id}); }
  void reissue(const Copy& copy) const;
  void reissue(const Work& work) const;
  void reissue(const Free& freed);

 private:
  struct Gpu {
    KernelModule kernels;
    std::uint32_t* cells = nullptr;
    bool has_blocking_stream = false;
    std::vector<void*> spares;  // an allocation for each Free that is still to come
  };

  const Gpu& gpu_of(StreamId stream) const {
    return loaded_.at(gpus_.at(script_.streams.at(stream).device));
  }
  cudaEvent_t event(CudaEventId id) const;
  void synchronize_device(std::int32_t device) const;

  const Libraries& api_;
  const Script& script_;
  GpuMap gpus_;
  bool is_folded_;
  std::span<std::uint32_t> cells_;
  std::map<int, Gpu> loaded_;

  mutable std::mutex mutex_;  // for the spares and the two tables; never held around a call
  std::map<StreamId, cudaStream_t> streams_;
  std::map<CudaEventId, cudaEvent_t> events_;
};

}  // namespace ranktape::gpu
