// What the recorder itself asks of CUDA and NCCL. These calls pass no hook and never synchronise.
#pragma once

#include <driver_types.h>

#include <optional>
#include <string>

#include "runtime/record/provider.hpp"
#include "traces/events.hpp"

struct ncclComm;

namespace ranktape::hooks {

// None of these changes the error that the job's cudaGetLastError will see.
class OwnCuda {
 public:
  explicit OwnCuda(const Provider& runtime) : runtime_(runtime) {}

  std::string version() const;
  std::optional<int> device() const;
  bool set_device(int device) const;
  std::string bus_id(int device) const;  // empty if not known

  bool is_capturing(cudaStream_t stream) const;
  std::optional<int> device_of(cudaStream_t stream) const;
  std::optional<unsigned> flags_of(cudaStream_t stream) const;
  void relax_capture_mode() const;  // S8

  struct Pointer {
    Memory memory = Memory::unknown;
    std::optional<int> device;
  };
  Pointer describe(const void* address) const;

  cudaEvent_t create_event() const;  // without timing; null on failure
  bool record(cudaEvent_t event, cudaStream_t stream) const;
  cudaError_t query(cudaEvent_t event) const;

  // The runtime keeps one error per thread, and has no way to put one back. So when a failure of
  // ours has replaced the job's, the job's waits here for the hook of cudaGetLastError.
  cudaError_t& displaced_error() const;

 private:
  template <class Function, class... Arguments>
  cudaError_t call(Symbol& symbol, Arguments... arguments) const;

  const Provider& runtime_;
};

class OwnNccl {
 public:
  explicit OwnNccl(const Provider& nccl) : nccl_(nccl) {}

  std::string version() const;
  Result state(ncclComm* comm) const;  // C1

  // To ask these of a communicator that is not ready would break it.
  std::optional<int> size(ncclComm* comm) const;
  std::optional<int> rank(ncclComm* comm) const;
  std::optional<int> device(ncclComm* comm) const;

 private:
  std::optional<int> ask(Symbol& symbol, ncclComm* comm) const;

  const Provider& nccl_;
};

// M10. A number from a later release is some failure.
constexpr Result from_nccl_result(int result) {
  const bool is_known = result >= 0 && result <= static_cast<int>(Result::timeout);
  return is_known ? static_cast<Result>(result) : Result::internal_error;
}

}  // namespace ranktape::hooks
