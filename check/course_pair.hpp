// One rank's courses in two runs, held against each other.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/course.hpp"

namespace ranktape {

// A point of one rank's course, in terms that tell whether another rank's point comes before it.
struct Moment {
  std::size_t deeds = 0;  // of the first run, before this point
  Progress progress;
  std::map<std::uint64_t, std::uint32_t> collectives;  // how many each group had had
};

struct CoursePair {
  CoursePair(const Course& first, const Course& second);

  struct DeedParting {
    Moment moment;
    std::array<const Deed*, 2> deeds{};  // null where the rank had ended
    bool is_echo = false;                // one run was ended for another rank's sake
  };

  struct ValueParting {
    Moment moment;
    std::array<const Snapshot*, 2> snapshots{};
    std::vector<std::string> names;  // of the tensors that differ
    std::size_t compared = 0;        // tensors
  };

  std::array<const Course*, 2> runs;
  std::optional<DeedParting> deed_parting;
  std::optional<ValueParting> value_parting;  // only if it comes first
  bool is_open = false;  // no parting shows, but the runs are not known to agree to their ends
  std::size_t deeds_agreed = 0;
  std::vector<const Snapshot*> snapshots_agreed;  // the first run's

  std::int32_t rank() const { return runs[0]->rank; }

 private:
  void compare_deeds();
  void compare_ends(std::size_t index, std::array<const Deed*, 2> deeds);
  void compare_values();
  Moment moment_at(std::size_t deeds, Progress progress) const;
};

}  // namespace ranktape
