#include "runtime/virtual/arena.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "runtime/virtual/protocol.hpp"

namespace ranktape {
namespace {

constexpr std::uint64_t kAlignment = 64;

}  // namespace

Arena::Arena()
    : file_(memfd_create("ranktape-arena", MFD_CLOEXEC), "cannot make the virtual GPUs' arena"),
      free_{{0, protocol::kArenaBytes}} {}

Arena::Block Arena::allocate(std::uint64_t bytes) {
  constexpr const char* kWhat = "no room for the input of a collective";
  // The lowest fit, so that pages which have been touched are used again.
  const auto fit =
      std::ranges::find_if(free_, [&](const auto& range) { return range.second >= bytes; });
  if (fit == free_.end()) throw std::system_error(ENOMEM, std::generic_category(), kWhat);

  const auto [offset, length] = *fit;
  const std::uint64_t taken =
      std::max((bytes + kAlignment - 1) / kAlignment * kAlignment, kAlignment);
  if (offset + taken > file_bytes_) {
    if (ftruncate(file_.get(), static_cast<off_t>(offset + taken)) != 0) {
      throw std::system_error(errno, std::generic_category(), kWhat);
    }
    file_bytes_ = offset + taken;
  }
  free_.erase(fit);
  if (length > taken) free_.emplace(offset + taken, length - taken);
  return {new std::uint64_t(offset), [this, taken](const std::uint64_t* block) {
            release(*block, taken);
            delete block;
          }};
}

void Arena::release(std::uint64_t offset, std::uint64_t bytes) {
  if (const auto next = free_.extract(offset + bytes)) bytes += next.mapped();
  const auto range = free_.emplace(offset, bytes).first;
  if (range == free_.begin()) return;
  const auto previous = std::prev(range);
  if (previous->first + previous->second == offset) {
    previous->second += bytes;
    free_.erase(range);
  }
}

}  // namespace ranktape
