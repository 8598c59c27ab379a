#include "check/spelling.hpp"

#include <algorithm>
#include <cctype>

namespace ranktape {
namespace {

constexpr std::size_t kLettersPerEdit = 3;
constexpr std::size_t kLettersMax = 100;

// Swapping two neighbours is one edit.
std::size_t edits_between(std::string_view one, std::string_view other) {
  std::vector edits(one.size() + 1, std::vector<std::size_t>(other.size() + 1));
  for (std::size_t row = 0; row <= one.size(); ++row) {
    for (std::size_t column = 0; column <= other.size(); ++column) {
      std::size_t& least = edits[row][column];
      if (row == 0 || column == 0) {
        least = row + column;
        continue;
      }
      least = std::min({edits[row - 1][column - 1] + (one[row - 1] == other[column - 1] ? 0 : 1),
                        edits[row - 1][column] + 1, edits[row][column - 1] + 1});
      if (row > 1 && column > 1 && one[row - 1] == other[column - 2] &&
          one[row - 2] == other[column - 1]) {
        least = std::min(least, edits[row - 2][column - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

}  // namespace

std::vector<std::string> names_like(std::string_view typed, const std::vector<std::string>& names) {
  std::string word;
  for (const unsigned char c : typed.substr(0, kLettersMax)) {
    word += c == '_' ? '-' : static_cast<char>(std::tolower(c));
  }
  std::vector<std::string> containing;
  std::vector<std::string> nearest;
  std::size_t fewest = word.size() / kLettersPerEdit + 1;
  for (const std::string& name : names) {
    if (name == word) return {name};
    if (name.find(word) != std::string::npos || word.find(name) != std::string::npos) {
      containing.push_back(name);
    }
    if (const std::size_t edits = edits_between(word, name); edits < fewest) {
      fewest = edits;
      nearest = {name};
    }
  }
  return containing.empty() ? nearest : containing;
}

}  // namespace ranktape
