#include "runtime/launch/size_limit.hpp"

#include <algorithm>

#include "traces/long/dropping.hpp"
#include "traces/segment.hpp"
#include "traces/writer.hpp"

namespace ranktape {

namespace fs = std::filesystem;

std::uint64_t SizeLimit::segment_bytes_for(std::uint64_t limit) {
  constexpr std::uint64_t kShare = 128;
  constexpr std::uint64_t kBytesMin = 16 << 10;
  return std::clamp<std::uint64_t>(limit / kShare, kBytesMin, TapeWriter::kSegmentBytes);
}

void SizeLimit::add_sealed(std::uint64_t tape, fs::path segment, bool is_last) {
  const std::uint64_t bytes = fs::file_size(segment);
  Tape& known = tapes_[tape];
  if (known.abridged.empty()) {
    known.abridged = segment.parent_path() / segment.stem().replace_extension("dropped");
    known.abridged += segment::kExtension;
  }
  ++known.sealed;
  known.is_over = is_last;
  bytes_ += bytes;
  segments_.push_back({tape, std::move(segment), bytes});
}

bool SizeLimit::enforce(std::uint64_t other_bytes) {
  // Room for what is written before the next call.
  const std::uint64_t target = limit_ - limit_ / 8;
  for (auto at = segments_.begin(); at != segments_.end() && bytes_ + other_bytes > target;) {
    at = drop(*at) ? segments_.erase(at) : std::next(at);
  }
  return bytes_ + other_bytes <= limit_;
}

bool SizeLimit::drop(const Segment& segment) {
  Tape& tape = tapes_.at(segment.tape);
  // The last segment may hold next to nothing, so the one before it stays too.
  if (tape.is_damaged || tape.sealed <= (tape.is_over ? 2 : 1)) return false;
  tape.is_damaged = !drop_segment(segment.path, tape.abridged);
  if (tape.is_damaged) return false;
  --tape.sealed;
  bytes_ -= segment.bytes + tape.abridged_bytes;
  bytes_ += tape.abridged_bytes = fs::file_size(tape.abridged);
  return true;
}

}  // namespace ranktape
