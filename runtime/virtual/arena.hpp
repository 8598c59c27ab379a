// The coordinator's side of the memory through which ranks pass their inputs. It has no name in
// any file system, so it ends with the last process that holds it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "runtime/virtual/system.hpp"

namespace ranktape {

class Arena {
 public:
  // Points to an offset. The space is free again when the last copy goes, which must be before the
  // arena does.
  using Block = std::shared_ptr<const std::uint64_t>;

  Arena();

  const Descriptor& file() const { return file_; }

  // Throws std::system_error if there is no room.
  Block allocate(std::uint64_t bytes);

 private:
  void release(std::uint64_t offset, std::uint64_t bytes);

  Descriptor file_;
  std::uint64_t file_bytes_ = 0;
  std::map<std::uint64_t, std::uint64_t> free_;  // lengths by offset; no two ranges touch
};

}  // namespace ranktape
