// Checks on numeric options, with messages that say what is wanted.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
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

// Turns "1.5G" into bytes. Units are powers of 1024, however they are spelt.
inline CLI::Validator byte_size() {
  const auto check = [](std::string& text) -> std::string {
    constexpr double kLeast = 256 << 10;
    constexpr double kMost = 1e18;
    double bytes = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bytes);
    std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(end));
    const std::size_t power = unit.empty() ? std::string::npos : std::string("kmgt").find(unit[0]);
    if (power != std::string::npos) {
      bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
      unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
    }
    if (error != std::errc() || (!unit.empty() && unit != "b") ||
        !(bytes >= kLeast && bytes <= kMost)) {
      return "expected a size of at least 256K, such as 500M or 2G, not '" + text + "'";
    }
    text = std::to_string(static_cast<std::uint64_t>(bytes));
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
