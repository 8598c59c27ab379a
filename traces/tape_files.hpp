// Finds the files of each tape, and goes through a tape's segments.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "traces/segment_file.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct TapeFiles {
  std::uint64_t id = 0;
  std::multimap<std::uint32_t, std::filesystem::path> segments;  // copies may repeat a number
  // The latest that stands for dropped segments. It comes before all of those above.
  std::optional<std::pair<std::uint32_t, std::filesystem::path>> abridged;

  const std::filesystem::path& first() const {
    return abridged ? abridged->second : segments.begin()->second;
  }
};

struct TraceFiles {
  // Launchers come first. While a job runs, one that is read later could know of an end that a
  // tape, read earlier, does not yet show. That would look like a kill.
  std::vector<TapeFiles> tapes;
  std::vector<std::string> unreadable;

  bool has_dropped_segments() const;
};

// Among `paths`, and in or below any folder among them. Throws InputError if a path has no tape.
TraceFiles find_tapes(const std::vector<std::filesystem::path>& paths);
// The same for a list of files, of which any may be unreadable.
TraceFiles find_tapes_among(const std::vector<std::filesystem::path>& files);

// As read_trace.
Trace read_found(TraceFiles files);

class SegmentChain {
 public:
  // Where a segment begins. The default is the tape's beginning.
  struct Place {
    std::uint32_t segment = 0;
    EventIndex first_event = 0;
  };

  SegmentChain(const TapeFiles& files, Place from, Times times = Times::wanted)
      : files_(files), place_(from), next_(from), times_(times) {}

  // Null at the end. A segment that does not follow the last comes without its events.
  const Columns* next();
  const Place& place() const { return place_; }  // of the latest
  const Place& next_place() const { return next_; }
  bool follows() const { return follows_; }
  const segment::Header& header() const { return contents_.header; }
  bool is_abridged() const { return header().form == kAbridgedForm; }
  void give_up(const DecodeError& error);

  // At the end: why the tape stops short, and the signal that its process last told of.
  const std::string& loss() const { return loss_; }
  const std::optional<Event>& last_word() const { return last_word_; }

 private:
  void read_next();
  void take_last_word(bool has_successor);

  const TapeFiles& files_;
  Place place_;
  Place next_;
  Times times_;
  std::filesystem::path path_;
  SegmentContents contents_;
  bool follows_ = true;
  bool is_over_ = false;
  std::string loss_;
  std::optional<Event> last_word_;
};

// How many events of the recording this one stands for.
std::uint64_t events_in(const Omitted& omitted);

}  // namespace ranktape
