// A dump does not hold its rank. Its file's name does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace ranktape::imports {

// The number that ends the name, before any extensions; failing that, of a folder like "rank3".
std::optional<std::int32_t> rank_of(const std::filesystem::path& file);

// What precedes that number, which the dumps of one job tend to share.
std::string prefix_of(const std::filesystem::path& file);

}  // namespace ranktape::imports
