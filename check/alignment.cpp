#include "check/alignment.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "traces/hash.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kLengthMax = 256;
constexpr std::size_t kPastMax = 1 << 18;

std::optional<Slip> try_slip(Tokens longer, Tokens shorter, std::size_t length) {
  const std::size_t overlap = longer.size() - length;
  std::size_t earliest = overlap;
  while (earliest > 0 && longer[earliest - 1 + length] == shorter[earliest - 1]) --earliest;
  std::size_t latest = earliest;
  while (latest + 1 < longer.size() && longer[latest] == shorter[latest]) ++latest;
  const bool resumes = latest < overlap;
  const bool repeats = latest + 1 == longer.size() && earliest + length <= latest;
  if (!resumes && !repeats) return std::nullopt;
  return Slip{false, length, earliest, latest};
}

}  // namespace

std::uint64_t Tokenizer::operator()(Ref<Stack> stack, std::string_view name) {
  const auto [path, is_new] = paths_.try_emplace(stack);
  for (const Ref<Frame> frame : catalog_[is_new ? stack : Ref<Stack>{}].frames) {
    path->second = hash_of(path->second, hash_text(catalog_[frame].function), catalog_[frame].line);
  }
  return hash_of(path->second, hash_text(name));
}

std::optional<Slip> find_slip(Tokens first, Tokens second) {
  std::optional<Slip> best;
  for (std::size_t length = 1; length < std::min(first.size(), kLengthMax); ++length) {
    for (const bool is_first_longer : {true, false}) {
      auto slip =
          is_first_longer ? try_slip(first, second, length) : try_slip(second, first, length);
      // Sequences that are equal throughout show no slip.
      if (!slip || first[slip->latest] == second[slip->latest]) continue;
      slip->is_first_longer = is_first_longer;
      if (!best || slip->latest < best->latest) best = slip;
    }
  }
  return best;
}

std::optional<std::size_t> find_cycle(Tokens past, std::uint64_t one, std::uint64_t other) {
  const std::size_t size = std::min(past.size(), kPastMax);
  const auto back = [&](std::size_t distance) { return past[past.size() - 1 - distance]; };
  // The Z algorithm, backwards: for each period, how far the past repeats with it.
  std::vector<std::size_t> matched(size);
  std::size_t best = 0;
  for (std::size_t period = 1, left = 0, right = 0; period < size; ++period) {
    std::size_t& length = matched[period];
    if (period < right) length = std::min(right - period, matched[period - left]);
    while (period + length < size && back(length) == back(period + length)) ++length;
    if (period + length > right) std::tie(left, right) = std::pair(period, period + length);
    if (length >= period && period + length > best + matched[best]) best = period;
  }
  const Tokens cycle = past.last(best);
  if (std::count(cycle.begin(), cycle.end(), one) == 0 ||
      std::count(cycle.begin(), cycle.end(), other) == 0) {
    return std::nullopt;
  }
  // An inner loop's rounds say nothing if a longer stretch of the past went on otherwise.
  for (std::size_t period = 1; period < size; ++period) {
    if (matched[period] > matched[best] && back(period - 1) != cycle.front()) return std::nullopt;
  }
  return best;
}

}  // namespace ranktape
