// The bytes of encode_event, made quickly, for an event that holds only numbers. Calls are such.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <string_view>

#include "traces/codec.hpp"

namespace ranktape {

template <class Body>
concept IsShort = std::is_trivially_copyable_v<Body>;

template <IsShort Body>
class ShortEvent {
 public:
  [[gnu::flatten]] ShortEvent(ThreadId thread, std::int64_t since_us, const Body& body) {
    char* end = put(put(put(bytes_.data(), Body::kKind), thread), since_us);
    size_ = put_fields(end, body) - bytes_.data();
  }

  std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  // Each of these returns the end of what it wrote.
  template <class T>
  static char* put_fields(char* at, const T& record) {
    std::apply([&at](const auto&... field) { ((at = put(at, field)), ...); }, record.fields());
    return at;
  }

  template <class T>
  static char* put(char* at, const T& value) {
    if constexpr (HasFields<T>) {
      static_assert(2 * sizeof(T) < 0x80, "its length must fit one byte");
      char* end = put_fields(at + 1, value);
      *at = static_cast<char>(end - at - 1);
      return end;
    } else if constexpr (requires { value.id; }) {
      return put_varint(at, value.id);
    } else if constexpr (std::is_signed_v<T>) {
      const auto bits = static_cast<std::uint64_t>(value) << 1U;
      return put_varint(at, value < 0 ? ~bits : bits);
    } else {
      return put_varint(at, static_cast<std::uint64_t>(value));
    }
  }

  // Spreads up to 56 bits over a word, seven to a byte, and stores all of the word.
  static char* put_varint(char* at, std::uint64_t value) {
    constexpr std::uint64_t kMoreToCome = 0x8080808080808080;
    if (value < 0x80) {
      *at = static_cast<char>(value);
      return at + 1;
    }
    std::uint64_t word = (value & 0x0fffffff) | (value & 0x00fffffff0000000) << 4U;
    word = (word & 0x00003fff00003fff) | (word & 0x0fffc0000fffc000) << 2U;
    word = (word & 0x007f007f007f007f) | (word & 0x3f803f803f803f80) << 1U;
    const auto length = static_cast<unsigned>(std::bit_width(value) + 6) / 7;
    word |= length > 8 ? kMoreToCome : kMoreToCome >> (8 * (9 - length));
    std::memcpy(at, &word, sizeof word);
    if (length > 8) {
      at[8] = static_cast<char>(value >> 56U);  // its top bit says both "more", and what
      at[9] = 1;
    }
    return at + length;
  }

  // A number takes at most twice its size. The rest is for the head, and for the last whole word.
  std::array<char, 2 * sizeof(Body) + 32> bytes_;
  std::size_t size_ = 0;
};

}  // namespace ranktape
