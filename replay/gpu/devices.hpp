// A replaying process's GPUs, streams and CUDA events, known by their recorded numbers.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "replay/gpu/libraries.hpp"
#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

// From a script's devices to this machine's.
using GpuMap = std::map<std::int32_t, int>;

// Whether two devices have become one GPU.
bool is_folded(const GpuMap& gpus);

class Devices {
 public:
  Devices(const Libraries& api, const Script& script, GpuMap gpus);

  void select(std::int32_t device) const;
  // Also selects its device, which gives a default stream's handle its meaning.
  cudaStream_t use(StreamId stream) const;
  void synchronize_all() const;

  void reissue(const StreamCreate& made);
  void reissue(const StreamDestroy& end);
  void reissue(const EventRecord& record);
  void reissue(const EventDestroy& end);
  void reissue(const StreamWait& wait) const;
  void reissue(const Synchronize& wait) const;
  void reissue(const QueryDone& query) const { reissue(Synchronize{query.target, query.id}); }
  void reissue(const Copy& copy) const;
  void reissue(const Work& work) const;

 private:
  cudaEvent_t event(CudaEventId id) const;
  void synchronize_device(std::int32_t device) const;

  const Libraries& api_;
  const Script& script_;
  GpuMap gpus_;
  bool is_folded_;
  // A byte on each device for work that stands in for the job's. Empty if none is needed.
  std::map<std::int32_t, void*> scraps_;

  mutable std::mutex mutex_;  // for the two tables; never held around a call
  std::map<StreamId, cudaStream_t> streams_;
  std::map<CudaEventId, cudaEvent_t> events_;
};

}  // namespace ranktape::gpu
