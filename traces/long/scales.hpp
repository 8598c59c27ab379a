// Gives each call a weight, such that partners add up to 0 over all tapes.
//
// The members' shares of a collective cancel round their ring, and a send cancels its receive. This
// only tells where to look: the machine decides what was paired.
#pragma once

#include <cstdint>
#include <map>

#include "traces/events.hpp"
#include "traces/hash.hpp"

namespace ranktape {

class Scales {
 public:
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
    const Comm& comm = comms_[tally.id];
    switch (tally.what) {
      case Counted::collectives:
        return tally.count *
               (hash_of(comm.key, comm.rank) -
                hash_of(comm.key, comm.rank + std::int64_t{1} < comm.size ? comm.rank + 1 : 0));
      case Counted::sends: return tally.count * hash_of(comm.key, comm.rank, tally.peer, tally.tag);
      case Counted::receives:
        return -tally.count * hash_of(comm.key, tally.peer, comm.rank, tally.tag);
      default: return 0;
    }
  }

 private:
  struct Comm {
    std::uint64_t key = 0;
    std::int32_t size = 0;
    std::int32_t rank = 0;
  };

  std::map<CommId, Comm> comms_;
  std::map<std::uint64_t, std::uint64_t> repeats_;
};

}  // namespace ranktape
