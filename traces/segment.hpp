// The bytes of a segment file, as docs/trace-format.md specifies them.
//
//   open:    | header | frame, record, padding | frame, record, padding | zeros ... |
//   sealed:  | header | seal | zstd( the columns of traces/columns.hpp ) |
//
// Only the recording process writes an open segment. It stores a record first and its frame last,
// in one instruction, so a kill at any moment leaves whole records followed by an empty frame.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "traces/hash.hpp"

namespace ranktape::segment {

static_assert(std::endian::native == std::endian::little, "tapes are little-endian");

inline constexpr std::array<char, 8> kMagic{'R', 'A', 'N', 'K', 'T', 'A', 'P', 'E'};
inline constexpr std::uint16_t kVersion = 2;
inline constexpr std::uint16_t kOpenVersion = 1;  // that form has not changed since
inline constexpr std::string_view kExtension = ".tape";
// A file has this further ending until it is whole, and readers pass it by.
inline constexpr std::string_view kPartialExtension = ".partial";
inline constexpr std::size_t kBytesMax = std::size_t{256} << 20U;

enum class Form : std::uint16_t { open, sealed };

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint16_t version = kOpenVersion;
  Form form = Form::open;
  std::uint32_t number = 0;
  std::uint64_t tape = 0;
  std::uint64_t first_event = 0;
  std::uint64_t check = 0;
  std::uint64_t last_word = 0;  // the one field that changes: see LastWord

  std::uint64_t expected_check() const { return hash_bytes(this, offsetof(Header, check)); }
};
static_assert(sizeof(Header) == 48);

struct Seal {
  std::uint64_t plain_bytes = 0;
  std::uint64_t check = 0;  // of the compressed bytes, seeded with plain_bytes
};
static_assert(sizeof(Seal) == 16);

// What a process can still say with one store: from a signal handler, or on a full disk.
struct LastWord {
  static constexpr std::uint8_t kGaveUp = 255;
  // Without it, a tape that has lost its last segment would pass for that of a killed process.
  static constexpr std::uint8_t kContinued = 254;

  std::uint8_t code = 0;  // a signal's number, or one of the above
  std::uint64_t time_ms = 0;

  constexpr std::uint64_t pack() const {
    const std::uint64_t payload = (time_ms << 16U) | (std::uint64_t{code} << 8U);
    std::uint64_t parity = 0xa5;
    for (std::uint64_t rest = payload; rest != 0; rest >>= 8U) parity ^= rest & 0xffU;
    return payload | parity;
  }

  static constexpr std::optional<LastWord> unpack(std::uint64_t bits) {
    const LastWord word{static_cast<std::uint8_t>(bits >> 8U), bits >> 16U};
    return word.pack() == bits ? std::optional(word) : std::nullopt;
  }
};

inline constexpr std::size_t kFrameBytes = 8;

inline std::uint64_t frame_of(std::string_view record) {
  return (hash_text(record) << 32U) | record.size();
}
constexpr std::size_t length_in(std::uint64_t frame) { return frame & 0xffffffffU; }
constexpr std::size_t padded(std::size_t length) { return (length + 7) & ~std::size_t{7}; }

// An event of an earlier segment that still holds, such as the creation of a live communicator.
inline constexpr std::uint8_t kRestatedKind = 15;

constexpr bool is_event_kind(std::uint8_t kind) { return kind >= 16 && kind < 192; }

}  // namespace ranktape::segment
