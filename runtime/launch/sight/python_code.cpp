#include "runtime/launch/sight/python_code.hpp"

#include <fmt/format.h>

#include <cstring>

namespace ranktape {
namespace {

// The same in every version.
constexpr Address kObjectType = 8;
constexpr Address kObjectSize = 16;
constexpr Address kBytesContents = 32;
constexpr Address kStringState = 32;
constexpr std::int64_t kInstructionBytes = 2;

constexpr std::uint64_t kNameLengthMax = 4096;

// As the adapter encodes: what UTF-8 or C cannot hold gets a backslash.
void append_utf8(std::string& text, std::uint32_t point) {
  expect_readable(point <= 0x10ffff);
  if (point == 0) {
    text += "\\0";
  } else if (point >= 0xd800 && point <= 0xdfff) {
    text += fmt::format("\\u{:04x}", point);
  } else if (point < 0x80) {
    text += static_cast<char>(point);
  } else {
    unsigned following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>(0xff80U >> following | point >> (6 * following));
    while (following-- > 0) text += static_cast<char>(0x80U | (point >> (6 * following) & 0x3fU));
  }
}

std::string read_string(const RemoteProcess& process, const PythonLayout& layout, Address object) {
  const unsigned state = process.read<std::uint8_t>(object + kStringState);
  const unsigned width = state >> 2U & 7U;
  const bool is_compact = (state & 0x20U) != 0;
  const bool is_ascii = (state & 0x40U) != 0;
  const std::uint64_t length = process.read(object + kObjectSize);
  expect_readable(is_compact && (width == 1 || width == 2 || width == 4) &&
                  length <= kNameLengthMax);
  const std::string bytes = process.read_bytes(
      object + (is_ascii ? layout.ascii_characters : layout.other_characters), length * width);
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    std::uint32_t point = 0;
    std::memcpy(&point, &bytes[at], width);
    append_utf8(text, point);
  }
  return text;
}

// Throws Unreadable at its end: a table covers every instruction of its code.
class LineTable {
 public:
  explicit LineTable(std::string_view bytes) : rest_(bytes) {}

  unsigned byte() {
    expect_readable(!rest_.empty());
    const auto value = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  // Six bits to a byte; the seventh says that more follow.
  std::uint32_t number() {
    std::uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 6) {
      const unsigned part = byte();
      value |= (part & 0x3fU) << shift;
      if ((part & 0x40U) == 0) return value;
    }
    throw Unreadable();
  }

  std::int64_t signed_number() {
    const std::uint32_t value = number();
    const std::int64_t size = value >> 1U;
    return (value & 1U) != 0 ? -size : size;
  }

 private:
  std::string_view rest_;
};

std::uint32_t as_line(std::int64_t line) { return line > 0 && line <= INT32_MAX ? line : 0; }

// 3.10: pairs of how many bytes of code, and how far the line moves for them.
Place locate_by_pairs(LineTable table, std::int64_t line, std::int64_t index) {
  constexpr unsigned kNoLine = 0x80;
  for (std::int64_t end = 0;;) {
    end += table.byte();
    const unsigned step = table.byte();
    if (step != kNoLine) line += static_cast<std::int8_t>(step);
    if (index * kInstructionBytes < end) return {.line = step == kNoLine ? 0 : as_line(line)};
  }
}

// From 3.11: entries of several forms, each for one to eight instructions.
Place locate_by_entries(LineTable table, std::int64_t line, std::int64_t index) {
  constexpr unsigned kFirstOneLineForm = 10;
  constexpr unsigned kNoColumnsForm = 13;
  constexpr unsigned kLongForm = 14;
  constexpr unsigned kNoPlaceForm = 15;
  for (std::int64_t end = 0;;) {
    const unsigned head = table.byte();
    expect_readable((head & 0x80U) != 0);
    const unsigned form = head >> 3U & 0xfU;
    Place place;
    if (form < kFirstOneLineForm) {
      const unsigned columns = table.byte();
      place.column_begin = form * 8 + (columns >> 4U & 7U);
      place.column_end = place.column_begin + (columns & 0xfU);
    } else if (form < kNoColumnsForm) {
      line += form - kFirstOneLineForm;
      place.column_begin = table.byte();
      place.column_end = table.byte();
    } else if (form == kNoColumnsForm) {
      line += table.signed_number();
    } else if (form == kLongForm) {
      line += table.signed_number();
      const bool goes_on = table.number() != 0;
      const std::uint32_t begin = table.number();  // both count from 1
      const std::uint32_t stop = table.number();
      if (begin != 0 && stop != 0) {
        place.column_begin = begin - 1;
        place.column_end = goes_on ? Place::kLineEnd : stop - 1;
      }
    }
    if (form != kNoPlaceForm) place.line = as_line(line);
    end += (head & 7U) + 1;
    if (index < end) return place;
  }
}

}  // namespace

std::optional<Place> read_place(const RemoteProcess& process, const PythonLayout& layout,
                                Address code, Address instruction) {
  expect_readable(process.read(code + kObjectType) == layout.code_type);
  const bool is_old = layout.minor == 10;
  const std::int64_t index =
      is_old ? static_cast<std::int32_t>(instruction)
             : static_cast<std::int64_t>(instruction - code - layout.code_instructions) /
                   kInstructionBytes;
  if (index == -1) return std::nullopt;  // it has not begun
  expect_readable(index >= 0);

  const Address table = process.read(code + layout.code_line_table);
  const std::string bytes =
      process.read_bytes(table + kBytesContents, process.read(table + kObjectSize));
  const auto first_line = process.read<std::int32_t>(code + layout.code_first_line);
  Place place = (is_old ? locate_by_pairs : locate_by_entries)(LineTable(bytes), first_line, index);
  place.file = read_string(process, layout, process.read(code + layout.code_file));
  place.function = read_string(process, layout, process.read(code + layout.code_name));
  // From 3.13, a stub of the interpreter's own stands between a class's caller and its __init__.
  if (place.line == 0 && place.file == "__init__") return std::nullopt;
  return place;
}

}  // namespace ranktape
