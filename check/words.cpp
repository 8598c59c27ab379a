#include "check/words.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>

namespace ranktape {
namespace {

constexpr std::size_t kRunsMax = 6;
constexpr std::size_t kLineBytesMax = 300;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

struct Character {
  std::uint32_t code = 0;
  std::size_t bytes = 0;  // 0: not UTF-8
};

Character decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  std::size_t bytes = 2;
  if (lead >= 0xe0) bytes = lead >= 0xf0 ? 4 : 3;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < bytes) return {};
  std::uint32_t code = lead & (0x7fU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if (!is_continuation(byte)) return {};
    code = (code << 6U) | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  const bool is_overlong = code < (bytes == 4 ? 0x10000U : 0x800U) && bytes > 2;
  const bool is_no_character = (code >= 0xd800 && code < 0xe000) || code > 0x10ffff;
  return is_overlong || is_no_character ? Character{} : Character{code, bytes};
}

// Control characters, line separators, those that reorder text, and the two that XML forbids.
bool is_active(std::uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

}  // namespace

Ranks sorted(Ranks ranks) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string rank_list(const Ranks& ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < ranks.size();) {
    if (runs.size() == kRunsMax) {
      runs.push_back(fmt::format("... ({} in all)", ranks.size()));
      break;
    }
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  return fmt::to_string(fmt::join(runs, ", "));
}

std::string name_ranks(const Ranks& ranks) {
  return fmt::format("{} {}", agree(ranks, "rank", "ranks"), rank_list(ranks));
}

std::optional<Ranks> parse_rank_list(std::string_view text) {
  constexpr std::int32_t kRankMax = 1 << 24;
  const auto take = [&](char separator) {
    const bool is_there = text.starts_with(separator);
    if (is_there) text.remove_prefix(1);
    return is_there;
  };
  const auto take_rank = [&](std::int32_t& rank) {
    while (take(' ')) continue;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
    text.remove_prefix(end - text.data());
    return error == std::errc() && rank >= 0 && rank <= kRankMax;
  };
  Ranks ranks;
  for (bool has_more = !text.empty(); has_more; has_more = take(',')) {
    std::int32_t first = 0;
    if (!take_rank(first)) return std::nullopt;
    std::int32_t last = first;
    if (take('-') && (!take_rank(last) || last < first)) return std::nullopt;
    for (std::int32_t rank = first; rank <= last; ++rank) ranks.push_back(rank);
  }
  return text.empty() ? std::optional(sorted(std::move(ranks))) : std::nullopt;
}

std::string_view agree(const Ranks& ranks, std::string_view one, std::string_view many) {
  return ranks.size() == 1 ? one : many;
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string join_words(const std::vector<std::string>& words) {
  if (words.size() < 2) return words.empty() ? "" : words.front();
  return fmt::format("{} and {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back());
}

std::string bracketed(const std::vector<std::int64_t>& numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{}{} on {}", name_of(tensor.type), bracketed(tensor.shape), tensor.device);
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name == nullptr ? fmt::format("signal {}", signal) : fmt::format("SIG{}", name);
}

std::string first_line(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  text = text.substr(0, text.find('\n'));
  if (text.size() <= kLineBytesMax) return std::string(text);
  std::size_t end = kLineBytesMax;
  while (end > 0 && is_continuation(text[end])) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::string file_and_line(const std::string& path, std::uint32_t line) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return line == 0 ? name : fmt::format("{}:{}", name, line);
}

std::string shorten_path(const std::string& path, const std::string& directory) {
  const bool is_inside = !directory.empty() && path.starts_with(directory + "/");
  return is_inside ? path.substr(directory.size() + 1) : path;
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const Character character = decode_utf8(text);
    if (character.bytes == 0 || (character.bytes == 1 && is_active(character.code))) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (is_active(character.code)) {
      safe += fmt::format("\\u{:04x}", character.code);
    } else {
      safe += text.substr(0, character.bytes);
    }
    text.remove_prefix(std::max<std::size_t>(character.bytes, 1));
  }
  return safe;
}

std::size_t width_of(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

std::string shell_word(std::string_view text) {
  const bool is_plain = std::all_of(text.begin(), text.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+./:=@,").find(static_cast<char>(c)) != std::string_view::npos;
  });
  if (is_plain && !text.empty()) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace ranktape
