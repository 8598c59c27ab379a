// Turns records into bytes and back, as docs/trace-format.md specifies.
#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "traces/events.hpp"

namespace ranktape {

struct DecodeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T>
concept HasFields = requires(T value) {
  value.fields();
};

// Calls `visit` with every Ref inside `value`.
template <class T, class Visit>
void for_each_ref(T& value, const Visit& visit) {
  if constexpr (HasFields<T>) {
    std::apply([&](auto&... field) { (for_each_ref(field, visit), ...); }, value.fields());
  } else if constexpr (requires { value.id; }) {
    visit(value);
  } else if constexpr (requires { requires std::is_class_v<typename T::value_type>; }) {
    for (auto& item : value) for_each_ref(item, visit);
  }
}

// Appends to a string.
class Encoder {
 public:
  explicit Encoder(std::string& out) : out_(out) {}

  template <class T>
  void put_fields(const T& record) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, record.fields());
  }

  template <class T>
  void put(const T& value) {
    if constexpr (HasFields<T>) {
      put_nested(value);
    } else if constexpr (std::is_signed_v<T>) {
      const auto bits = static_cast<std::uint64_t>(value) << 1U;
      put_varint(value < 0 ? ~bits : bits);
    } else {
      put_varint(static_cast<std::uint64_t>(value));
    }
  }

  template <class T>
  void put(Ref<T> ref) {
    put_varint(ref.id);
  }

  template <class T>
  void put(const std::vector<T>& items) {
    put_varint(items.size());
    for (const T& item : items) put(item);
  }

  void put(std::string_view text) {
    put_varint(text.size());
    out_.append(text);
  }
  void put(const std::string& text) { put(std::string_view(text)); }

 private:
  void put_varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) out_.push_back(static_cast<char>(value | 0x80U));
    out_.push_back(static_cast<char>(value));
  }

  // A nested structure carries its length, so that it too can grow.
  template <class T>
  void put_nested(const T& value) {
    const std::size_t at = out_.size();
    out_.push_back(0);
    put_fields(value);
    std::string length;
    Encoder(length).put_varint(out_.size() - at - 1);
    out_.replace(at, 1, length);
  }

  std::string& out_;
};

// Reads from a view. Throws DecodeError on malformed bytes.
class Decoder {
 public:
  explicit Decoder(std::string_view in) : in_(in) {}

  bool at_end() const { return in_.empty(); }
  std::string_view rest() const { return in_; }

  // Fields that the bytes lack keep their defaults, and bytes beyond the last field are ignored.
  template <class T>
  void get_fields(T& record) {
    std::apply([this](auto&... field) { ((this->at_end() ? void() : this->get(field)), ...); },
               record.fields());
  }

  template <class T>
  T get() {
    T value{};
    get(value);
    return value;
  }

  template <class T>
  void get(T& value) {
    if constexpr (HasFields<T>) {
      Decoder(get<std::string_view>()).get_fields(value);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get<std::underlying_type_t<T>>());
    } else if constexpr (std::is_same_v<T, bool>) {
      value = get_varint() != 0;
    } else if constexpr (std::is_signed_v<T>) {
      const std::uint64_t bits = get_varint();
      value = narrow<T>(static_cast<std::int64_t>((bits & 1U) != 0 ? ~(bits >> 1U) : bits >> 1U));
    } else {
      value = narrow<T>(get_varint());
    }
  }

  template <class T>
  void get(Ref<T>& ref) {
    get(ref.id);
  }

  template <class T>
  void get(std::vector<T>& items) {
    items.resize(get_length());
    for (T& item : items) get(item);
  }

  void get(std::string_view& text) {
    const std::size_t length = get_length();
    text = in_.substr(0, length);
    in_.remove_prefix(length);
  }
  void get(std::string& text) { text = get<std::string_view>(); }

 private:
  template <class T, class Wide>
  static T narrow(Wide value) {
    if (!std::in_range<T>(value)) throw DecodeError("a number is out of range");
    return static_cast<T>(value);
  }

  std::uint64_t get_varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !in_.empty(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(in_.front());
      in_.remove_prefix(1);
      value |= static_cast<std::uint64_t>(byte & 0x7fU) << shift;
      if (byte < 0x80) return value;
    }
    throw DecodeError("a number is cut short");
  }

  // Every item takes at least a byte, which bounds what a false length can make us allocate.
  std::size_t get_length() {
    const std::uint64_t length = get_varint();
    if (length > in_.size()) throw DecodeError("a length exceeds its record");
    return length;
  }

  std::string_view in_;
};

// Makes `variant` the alternative with this kind, and decodes it. False if there is none.
template <class... Records>
bool decode_kind(std::uint8_t kind, Decoder& decoder, std::variant<Records...>& variant) {
  return (
      (kind == Records::kKind && (decoder.get_fields(variant.template emplace<Records>()), true)) ||
      ...);
}

// An event's time is written as the distance from `previous_us`.
void encode_event(const Event& event, std::uint64_t previous_us, std::string& out);
Event decode_event(std::string_view bytes, std::uint64_t previous_us);

}  // namespace ranktape
