// The fingerprint kernels and their buffers on one GPU, reached through the driver that the job has
// loaded. The driver keeps no last error, so the job's cudaGetLastError sees none of this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/record/adapter_api.h"

struct CUctx_st;
struct CUfunc_st;

namespace ranktape::fingerprints {

// Failures throw std::runtime_error. Nothing is ever freed, since that too may block (G12).
class Gpu {
 public:
  // A sample of n regions takes n + 1 cells: its sums, and then a mark that they have arrived.
  static constexpr std::size_t kCells = 1 << 16;

  explicit Gpu(int ordinal);

  // May wait for whatever runs on the device (G12).
  void load();

  bool is_capturing(void* stream) const;

  // Adds work to the stream that fills the cells from `first_cell` on. The mark must be 0.
  void launch(std::span<const ranktape_region> regions, std::size_t first_cell, void* stream) const;

  // The recorder's own memory, which stays readable whatever becomes of CUDA.
  std::uint64_t* cells() const { return cells_; }

 private:
  CUctx_st* context_ = nullptr;
  CUfunc_st* clear_ = nullptr;
  CUfunc_st* sum_ = nullptr;
  CUfunc_st* publish_ = nullptr;
  unsigned long long sums_ = 0;          // device memory
  unsigned long long mapped_cells_ = 0;  // the device's address for `cells_`
  std::uint64_t* cells_ = nullptr;
};

}  // namespace ranktape::fingerprints
