// Parts an event's form from its sizes and addresses, which change from step to step in a job with
// experts, or with inputs of any length.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "traces/columns.hpp"
#include "traces/long/scales.hpp"
#include "traces/preface.hpp"

namespace ranktape {

class Sizes {
 public:
  struct Parts {
    std::uint64_t form = 0;     // a hash
    std::uint64_t weight = 0;   // those of partners cancel if they agree on the sizes
    std::uint32_t channel = 0;  // on which calls pair in order; 0 if it is no call
  };

  Sizes(Scales& comms, Scales& groups) : comms_(comms), groups_(groups) {}

  Parts parts_of(const Shape& shape, const Preface& preface);

  // By channel, an odd factor for its latest call, so that the right sizes in a wrong order show.
  // Each call adds kTurn. Valid until the next use of this object.
  std::uint64_t* turns() { return turns_.data(); }
  static constexpr std::uint64_t kTurn = 2;
  void skip(Tally omitted);

 private:
  Parts parts_of(const Call& call);
  Parts parts_of(const Operation& operation, const Preface& preface);
  std::uint64_t weight_of_shares(const Operation& operation);
  std::uint32_t channel_of(const Tally& tally, bool is_group);

  Scales& comms_;
  Scales& groups_;
  std::unordered_map<std::uint64_t, std::uint32_t> channels_;
  std::vector<std::uint64_t> turns_{1};
};

}  // namespace ranktape
