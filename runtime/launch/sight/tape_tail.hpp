// Counts a tape's events as it grows, without decoding them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "traces/events.hpp"
#include "traces/segment.hpp"

namespace ranktape {

class TapeTail {
 public:
  // Reads what is new in the tape's latest segment, and tells whether that held an event.
  bool follow(const std::filesystem::path& segment);

  const std::filesystem::path& segment() const { return segment_; }
  EventIndex events() const { return events_; }  // the last word is not counted
  std::optional<segment::LastWord> last_word() const { return last_word_; }

 private:
  void count_new_records(int file);

  std::filesystem::path segment_;
  std::uint64_t offset_ = 0;  // of the first frame that has not been read
  EventIndex events_ = 0;
  std::optional<segment::LastWord> last_word_;
};

}  // namespace ranktape
