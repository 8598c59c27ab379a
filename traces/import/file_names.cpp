#include "traces/import/file_names.hpp"

#include "traces/import/cursor.hpp"
#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

struct NameParts {
  std::string_view prefix;
  std::optional<std::int32_t> rank;
};

// "trace_3.json.gz"
NameParts split_name(std::string_view name) {
  for (std::string_view stem = name;
       !take_ending(stem, is_letter).empty() && stem.ends_with('.');) {
    name = stem = stem.substr(0, stem.size() - 1);
  }
  std::int32_t rank = 0;
  const bool has_rank = Cursor(take_ending(name, is_digit)).number(rank) && rank < kRanksMax;
  return {name, has_rank ? std::optional(rank) : std::nullopt};
}

}  // namespace

std::optional<std::int32_t> rank_of(const std::filesystem::path& file) {
  if (const auto rank = split_name(file.filename().native()).rank) return rank;
  const std::string folder = file.parent_path().filename();
  NameParts parts = split_name(folder);
  take_ending(parts.prefix, [](char letter) { return !is_letter(letter); });
  return parts.prefix.ends_with("rank") ? parts.rank : std::nullopt;
}

std::string prefix_of(const std::filesystem::path& file) {
  return std::string(split_name(file.filename().native()).prefix);
}

}  // namespace ranktape::imports
