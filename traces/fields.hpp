// What lets the codec walk a record: its fields, listed once, in their order on the tape.
#pragma once

#include <cstdint>
#include <tuple>

// New fields go at the end of the list. A field is never removed or reordered.
#define RANKTAPE_FIELDS(...)                               \
  static constexpr const char* kFieldNames = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }          \
  auto fields() const { return std::tie(__VA_ARGS__); }

// A record's kind is its number in docs/trace-format.md. A number is never reused.
#define RANKTAPE_RECORD(kind, ...)              \
  static constexpr std::uint8_t kKind = (kind); \
  RANKTAPE_FIELDS(__VA_ARGS__)

namespace ranktape {

// Names a definition in a Catalog. Within one catalog, equal references mean equal values.
template <class T>
struct Ref {
  std::uint32_t id = 0;  // 0: none

  explicit operator bool() const { return id != 0; }
  auto operator<=>(const Ref&) const = default;
};

// Combines lambdas into one visitor for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace ranktape
