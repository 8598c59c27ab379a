// The device buffers of one process of a reproducer. They overlap where the job's did.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "replay/gpu/script.hpp"

namespace ranktape::reproducer {

class Buffers {
 public:
  struct Allocation {
    std::int32_t device = 0;
    std::uint64_t bytes = 0;
  };

  explicit Buffers(const gpu::Script& script);

  // The n-th is called buffer<n + 1>.
  const std::vector<Allocation>& all() const { return allocations_; }
  // "buffer2 + 64", or "nullptr". A call or a copy reads its use 0 and writes its use 1.
  std::string at(std::size_t step, std::size_t use) const;

 private:
  struct Spot {
    std::size_t allocation = 0;
    std::uint64_t offset = 0;
  };

  std::vector<Allocation> allocations_;
  std::map<std::pair<std::size_t, std::size_t>, Spot> spots_;
};

bool is_on_host(Memory memory);

}  // namespace ranktape::reproducer
