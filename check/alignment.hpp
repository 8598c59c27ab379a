// Lines up two sequences of calls, of which one has a few that the other lacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>

#include "traces/catalog.hpp"

namespace ranktape {

// Calls are told apart only by their tokens.
using Tokens = std::span<const std::uint64_t>;

// The same for calls of one name with the same stack.
class Tokenizer {
 public:
  explicit Tokenizer(const Catalog& catalog) : catalog_(catalog) {}

  std::uint64_t operator()(Ref<Stack> stack, std::string_view name);

 private:
  const Catalog& catalog_;
  std::map<Ref<Stack>, std::uint64_t> paths_;
};

// One sequence has `length` calls that the other lacks. They begin somewhere from `earliest` to
// `latest`, since among calls that look alike nobody can tell which are the extra ones.
struct Slip {
  bool is_first_longer = false;
  std::size_t length = 0;
  std::size_t earliest = 0;
  std::size_t latest = 0;  // also where the two first differ
};

// The sequences are equally long, and end where their difference surfaced. Nothing unless the calls
// before or after the gap bear it out.
std::optional<Slip> find_slip(Tokens first, Tokens second);

// The length of a cycle that holds both `one` and `other`, if `past` ends in at least two rounds of
// it.
std::optional<std::size_t> find_cycle(Tokens past, std::uint64_t one, std::uint64_t other);

}  // namespace ranktape
