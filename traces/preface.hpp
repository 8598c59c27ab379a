// The records of a segment that are no events, decoded only when asked for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "traces/codec.hpp"
#include "traces/member_runs.hpp"
#include "traces/trace.hpp"

namespace ranktape {

// Every function throws DecodeError for malformed bytes.
class Preface {
 public:
  struct Entry {
    std::string_view record;
    std::uint8_t kind = 0;
    std::string_view fields;
    std::uint32_t id = 0;
  };

  // The bytes must outlive it.
  explicit Preface(std::string_view bytes);

  std::string_view process_record() const { return process_.record; }  // empty if there is none
  std::optional<Process> process() const;
  std::optional<Identity> restated_identity() const;

  // Null unless the segment defines that number as this kind of thing.
  template <class T>
  const Entry* find(Ref<T> ref) const {
    const auto found = std::ranges::lower_bound(definitions_, ref.id, {}, &Entry::id);
    const bool is_there = found != definitions_.end() && found->id == ref.id;
    return is_there && found->kind == T::kKind ? &*found : nullptr;
  }

  // An empty one if there is none. Its references are the segment's.
  template <class T>
  T decode(Ref<T> ref) const {
    T definition;
    const Entry* entry = find(ref);
    if (entry == nullptr) return definition;
    if constexpr (std::is_same_v<T, ProcessGroup>) return decode_group(entry->fields);
    Decoder(entry->fields).get_fields(definition);
    return definition;
  }

 private:
  Entry process_;
  std::string_view identity_;
  std::vector<Entry> definitions_;  // by id
};

// Whether a definition's bytes mean the same on any tape.
template <class T>
inline constexpr bool kCitesNothing = std::is_same_v<T, Text> || std::is_same_v<T, Frame> ||
                                      std::is_same_v<T, Tensor> || std::is_same_v<T, ProcessGroup>;

}  // namespace ranktape
