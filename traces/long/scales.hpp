// Gives each call a weight, such that partners add up to 0 over all tapes.
//
// The members' shares of a collective cancel round their ring, and a send cancels its receive. This
// only tells where to look: the machine decides what was paired.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "traces/events.hpp"
#include "traces/hash.hpp"

namespace ranktape {

// Which ranks of each communicator left a tape.
class Attendance {
 public:
  struct Seat {
    std::uint64_t key = 0;
    std::int32_t size = 0;
    std::int32_t rank = 0;
  };

  void add(const Seat& seat) {
    if (seat.rank >= 0 && seat.rank < seat.size) {
      Roll& roll = rolls_[seat.key];
      roll.size = seat.size;
      roll.ranks.push_back(seat.rank);
    }
  }
  // After the last `add`. Returns whether any rank is absent.
  bool close() {
    bool has_absentee = false;
    for (auto& [key, roll] : rolls_) {
      std::ranges::sort(roll.ranks);
      has_absentee |= std::ssize(roll.ranks) < roll.size;
    }
    return has_absentee;
  }
  // The first from `rank` on, round the ring.
  std::int32_t present_from(std::uint64_t key, std::int32_t rank) const {
    const auto roll = rolls_.find(key);
    if (roll == rolls_.end()) return rank;
    const auto found = std::ranges::lower_bound(roll->second.ranks, rank);
    return found != roll->second.ranks.end() ? *found : roll->second.ranks.front();
  }

 private:
  struct Roll {
    std::int32_t size = 0;
    std::vector<std::int32_t> ranks;
  };

  std::unordered_map<std::uint64_t, Roll> rolls_;
};

class Scales {
 public:
  // Calls need no partners among those who are absent. If that is not known, nobody is.
  explicit Scales(const Attendance* attendance) : attendance_(attendance) {}

  void add_seats_to(std::vector<Attendance::Seat>& seats) const {
    for (const auto& [id, seat] : comms_) seats.push_back(seat);
  }

  void add(const CommCreate& made) {
    const std::uint64_t key = hash_of(made.key, made.size, made.backend);
    comms_[made.comm] = {hash_of(key, repeats_[hash_of(key, made.rank)]++), made.size, made.rank};
  }
  void add(const CommSplit& made) {
    const std::uint64_t parent = comms_[made.parent].key;
    const std::uint64_t ordinal = repeats_[hash_of(parent, made.parent)]++;
    if (made.comm != 0) comms_[made.comm].key = hash_of(parent, ordinal, made.color);
  }
  void add(const CommShrink& made) {
    std::uint64_t key = comms_[made.parent].key;
    for (const std::int32_t rank : made.excluded) key += hash_of(rank);
    comms_[made.comm].key = hash_of(key, repeats_[hash_of(key, made.parent)]++);
  }
  void add(const CommBound& bound) {
    comms_[bound.comm].size = bound.size;
    comms_[bound.comm].rank = bound.rank;
  }

  // A process group is weighed as a communicator is.
  void add(std::uint32_t group, std::uint64_t key, std::int32_t size, std::int32_t rank) {
    comms_[group] = {key, size, rank};
  }

  std::int32_t size_of(CommId comm) { return comms_[comm].size; }

  std::uint64_t weight_of(const Tally& tally) {
    const auto [key, size, rank] = comms_[tally.id];
    if (tally.what == Counted::collectives) {
      const std::int32_t next = present_from(key, rank + std::int64_t{1} < size ? rank + 1 : 0);
      return tally.count * (hash_of(key, rank) - hash_of(key, next));
    }
    const bool is_send = tally.what == Counted::sends;
    if (!is_send && tally.what != Counted::receives) return 0;
    if (tally.peer >= 0 && present_from(key, tally.peer) != tally.peer) return 0;
    return is_send ? tally.count * hash_of(key, rank, tally.peer, tally.tag)
                   : -tally.count * hash_of(key, tally.peer, rank, tally.tag);
  }

 private:
  std::int32_t present_from(std::uint64_t key, std::int32_t rank) const {
    return attendance_ != nullptr ? attendance_->present_from(key, rank) : rank;
  }

  const Attendance* attendance_;
  std::map<CommId, Attendance::Seat> comms_;
  std::map<std::uint64_t, std::uint64_t> repeats_;
};

}  // namespace ranktape
