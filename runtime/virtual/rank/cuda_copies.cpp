// The CUDA runtime's entry points for copying and filling memory.
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

// Rows of bytes, each `pitch` after the one before.
struct Region {
  Region(const void* first, std::size_t bytes) : Region(first, bytes, bytes, 1) {}
  Region(const void* first, std::size_t row_pitch, std::size_t row_bytes, std::size_t row_count)
      : base(static_cast<std::byte*>(const_cast<void*>(first))),
        pitch(row_pitch),
        width(row_bytes),
        rows(row_count) {}

  std::size_t bytes() const { return width * rows; }
  void* row(std::size_t index) const { return device::host_view(base + index * pitch); }
  std::uint64_t address() const { return reinterpret_cast<std::uint64_t>(base); }

  std::byte* base;
  std::size_t pitch;
  std::size_t width;
  std::size_t rows;
};

enum class Mode : std::uint8_t { sync, async };

// Also checks that the region lies within its allocation.
Memory memory_of(const Region& region) {
  require(region.base != nullptr);
  require(region.width <= region.pitch, cudaErrorInvalidPitchValue);
  const device::Memory memory = device::classify(region.base);
  if (memory.kind == device::MemoryKind::kPageable) return Memory::pageable;

  const std::size_t room = memory.base + memory.size - region.base;
  require(region.width <= room && region.rows - 1 <= (room - region.width) / region.pitch);
  return memory.kind == device::MemoryKind::kPinned ? Memory::pinned : Memory::device;
}

void copy_rows(const Region& to, const Region& from) {
  for (std::size_t i = 0; i < to.rows; ++i) std::memmove(to.row(i), from.row(i), to.width);
}

// S5, S6: the caller may reuse a pageable source as soon as the call returns.
Task staged_copy(const Region& to, const Region& from) {
  std::vector<std::byte> stage(from.bytes());
  copy_rows({stage.data(), from.width, from.width, from.rows}, from);
  return {[to, stage = std::move(stage)] {
    copy_rows(to, {stage.data(), to.width, to.width, to.rows});
  }};
}

void copy(Locked& context, Stream& stream, Mode mode, const Region& to, const Region& from,
          cudaMemcpyKind kind = cudaMemcpyDefault) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  if (to.bytes() == 0) return;
  Copy event{.from = memory_of(from),
             .to = memory_of(to),
             .is_async = mode == Mode::async,
             .bytes = to.bytes(),
             .from_address = from.address(),
             .to_address = to.address()};
  if (mode == Mode::sync) require_uncaptured(*context, stream);
  if (mode == Mode::sync && event.from == Memory::device && event.to == Memory::device) {
    wait_if_hostile(context, stream.device, "cudaMemcpy within device memory");
  }
  const auto transfer = [to, from] { copy_rows(to, from); };

  if (is_captured(*context, stream)) {
    // A graph reads even a pageable source when its turn comes, and holds up no host.
    return issue_or_capture(context, stream, [transfer](Locked& later, Stream& lane) {
      run_in_order(later, lane, WorkKind::kernel, Task{transfer});
    });
  }
  if (context->is_clear(stream)) {
    run_now(context, transfer);
  } else {
    event.stream = begin_issue(context, stream);
    context.await(context->ask(
        event, event.from == Memory::pageable ? staged_copy(to, from) : Task{transfer}));
    // Nothing would keep a pageable destination alive until a later step.
    if (event.to == Memory::pageable) wait_eagerly(context, stream);
  }
  if (mode == Mode::sync || event.to != Memory::device) ++context->epoch(stream.device);
}

void fill(Locked& context, Stream& stream, Mode mode, const Region& region, int value) {
  if (region.bytes() == 0) return;
  const Memory memory = memory_of(region);
  require(memory != Memory::pageable);
  if (mode == Mode::sync) {
    require_uncaptured(*context, stream);
    wait_if_hostile(context, stream.device, "cudaMemset");
  }
  const auto write = [region, value] {
    for (std::size_t i = 0; i < region.rows; ++i) std::memset(region.row(i), value, region.width);
  };

  issue_or_capture(context, stream, [write](Locked& later, Stream& lane) {
    run_in_order(later, lane, WorkKind::memset, Task{write});
  });
  if (mode == Mode::sync && memory == Memory::pinned) synchronize_stream(context, stream);  // S6
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_TWINS(cudaMemcpy, _ptds, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind),
    copy(context, *stream_of(context, nullptr), Mode::sync, {to, bytes}, {from, bytes}, kind))
RANKTAPE_CUDA_TWINS(cudaMemcpyAsync, _ptsz,
    (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
    copy(context, *stream_of(context, stream), Mode::async, {to, bytes}, {from, bytes}, kind))

RANKTAPE_CUDA_TWINS(cudaMemcpy2D, _ptds,
    (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
     cudaMemcpyKind kind),
    copy(context, *stream_of(context, nullptr), Mode::sync, {to, to_pitch, width, rows},
         {from, from_pitch, width, rows}, kind))
RANKTAPE_CUDA_TWINS(cudaMemcpy2DAsync, _ptsz,
    (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
     cudaMemcpyKind kind, cudaStream_t stream),
    copy(context, *stream_of(context, stream), Mode::async, {to, to_pitch, width, rows},
         {from, from_pitch, width, rows}, kind))

// It is ordered with all work on both devices, which is more than one stream can express.
RANKTAPE_CUDA_ENTRY(cudaMemcpyPeer, (void* to, int to_device, const void* from, int from_device, size_t bytes),
    require(device::is_visible(to_device) && device::is_visible(from_device), cudaErrorInvalidDevice);
    wait_eagerly_for_device(context, from_device);
    wait_eagerly_for_device(context, to_device);
    copy(context, *context->stream(nullptr, to_device), Mode::sync, {to, bytes}, {from, bytes}))
RANKTAPE_CUDA_ENTRY(cudaMemcpyPeerAsync,
    (void* to, int to_device, const void* from, int from_device, size_t bytes, cudaStream_t stream),
    require(device::is_visible(to_device) && device::is_visible(from_device), cudaErrorInvalidDevice);
    copy(context, *context->stream(stream, device::current()), Mode::async, {to, bytes}, {from, bytes}))

RANKTAPE_CUDA_TWINS(cudaMemset, _ptds, (void* to, int value, size_t bytes),
    fill(context, *stream_of(context, nullptr), Mode::sync, {to, bytes}, value))
RANKTAPE_CUDA_TWINS(cudaMemsetAsync, _ptsz, (void* to, int value, size_t bytes, cudaStream_t stream),
    fill(context, *stream_of(context, stream), Mode::async, {to, bytes}, value))
RANKTAPE_CUDA_TWINS(cudaMemset2D, _ptds, (void* to, size_t pitch, int value, size_t width, size_t rows),
    fill(context, *stream_of(context, nullptr), Mode::sync, {to, pitch, width, rows}, value))
RANKTAPE_CUDA_TWINS(cudaMemset2DAsync, _ptsz,
    (void* to, size_t pitch, int value, size_t width, size_t rows, cudaStream_t stream),
    fill(context, *stream_of(context, stream), Mode::async, {to, pitch, width, rows}, value))
// clang-format on

}  // namespace ranktape::ordering
