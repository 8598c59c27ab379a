// Follows one worker's tape, and looks at its process when the tape goes quiet or tells of a crash.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <vector>

#include "runtime/launch/sight/errand.hpp"
#include "runtime/launch/sight/native_thread.hpp"
#include "runtime/launch/sight/tape_tail.hpp"
#include "traces/catalog.hpp"

namespace ranktape {

class Lookout {
 public:
  using Clock = std::chrono::steady_clock;

  // Sightings cite `catalog`, which must outlive the lookout.
  Lookout(std::uint64_t tape, pid_t pid, Catalog& catalog)
      : tape_(tape), pid_(pid), catalog_(catalog) {}

  // Whether the tape has grown. `segment` is its latest.
  bool follow(const std::filesystem::path& segment, Clock::time_point now);

  // These return what is worth writing. Each looks only at a descendant of this process.
  std::optional<Sighting> look_if_crashing();
  std::optional<Sighting> look_if_due(Clock::time_point now);
  std::optional<Sighting> look_if_quiet(Clock::time_point now);

 private:
  struct View {
    Activity activity = Activity::unknown;
    std::vector<Frame> frames;
    std::optional<NativeThread> native;  // in place of frames, if there is no Python
    bool is_alone = false;
    bool is_tapes_writer = true;
  };

  static View view_of(pid_t pid, const std::string& segment_name, bool is_crashing);
  std::optional<View> look(bool is_crashing);
  Sighting sighting_of(const View& view);

  std::uint64_t tape_;
  pid_t pid_;
  Catalog& catalog_;
  TapeTail tail_;
  Errand<View> reading_memory_;
  Errand<std::vector<Frame>> reading_files_;
  bool has_seen_crash_ = false;

  // Of the present quiet phase.
  Clock::time_point quiet_since_;
  Clock::time_point look_due_ = Clock::time_point::max();
  int written_count_ = 0;
  std::uint64_t written_hash_ = 0;
};

}  // namespace ranktape
