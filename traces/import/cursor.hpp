// Steps through a line of text. After one step has failed, all later ones do.
#pragma once

#include <algorithm>
#include <charconv>
#include <string_view>

namespace ranktape::imports {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}
constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Removes and returns the longest ending whose letters all pass the test.
template <class Test>
std::string_view take_ending(std::string_view& text, const Test& test) {
  const std::size_t kept = text.rend() - std::find_if_not(text.rbegin(), text.rend(), test);
  const std::string_view ending = text.substr(kept);
  text = text.substr(0, kept);
  return ending;
}

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  explicit operator bool() const { return is_good_; }
  std::string_view rest() const { return rest_; }

  // Takes the text if it comes next. Its absence is no failure.
  bool accept(std::string_view text) {
    if (!is_good_ || !rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  Cursor& expect(std::string_view text) {
    is_good_ = accept(text);
    return *this;
  }

  Cursor& skip_past(std::string_view text) {
    until(text);
    return *this;
  }

  // What stands before the text, which is taken too.
  std::string_view until(std::string_view text) {
    const std::string_view before = rest_.substr(0, rest_.find(text));
    rest_.remove_prefix(before.size());
    expect(text);
    return before;
  }

  template <class T>
  Cursor& number(T& value, int base = 10) {
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), value, base);
    is_good_ &= error == std::errc{};
    rest_.remove_prefix(end - rest_.data());
    return *this;
  }

  // As printf's %p writes it.
  template <class T>
  Cursor& pointer(T& value) {
    value = 0;
    return accept("(nil)") ? *this : expect("0x").number(value, 16);
  }

 private:
  std::string_view rest_;
  bool is_good_ = true;
};

}  // namespace ranktape::imports
