// Checks on numeric options, with messages that say what is wanted.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <limits>
#include <string>

namespace ranktape::cli {

inline CLI::Validator whole_number(std::uint64_t least = 0,
                                   std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
  const auto check = [=](std::string& text) -> std::string {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size() || number < least ||
        number > most) {
      const bool has_most = most != std::numeric_limits<std::uint64_t>::max();
      return "expected a whole number from " + std::to_string(least) +
             (has_most ? " to " + std::to_string(most) : "") + ", not '" + text + "'";
    }
    text = std::to_string(number);  // a leading zero must not mean octal
    return "";
  };
  return {check, ""};
}

inline CLI::Validator seconds() {
  const auto check = [](const std::string& text) -> std::string {
    constexpr double kMost = 1e9;
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const bool is_valid =
        error == std::errc() && end == text.data() + text.size() && number >= 1 && number <= kMost;
    return is_valid ? "" : "expected a number of seconds, at least 1, not '" + text + "'";
  };
  return {check, ""};
}

}  // namespace ranktape::cli
