// Which calls of a job's ranks belong together.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

// A span's beginning, or a Call outside any span.
bool is_call(const History& history, EventIndex index);

// "the default process group", "communicator 2"
std::string group_label(const Evidence& evidence, const CallView& call);

// "1200 calls dropped"
std::string name_omission(const Omitted& omitted);

// A collective, or a send with its receive.
struct Match {
  std::vector<Origin> calls;  // two or more, each `is_call`
  bool is_message = false;
  bool disagrees = false;
};

class Pairing {
 public:
  static constexpr std::uint32_t kUnmatched = ~std::uint32_t{0};

  struct Place {
    std::uint32_t match = kUnmatched;
    std::uint64_t number = 0;  // of a collective in its group, from 1; 0 if it has none
  };

  explicit Pairing(const Evidence& evidence);

  const std::vector<Match>& matches() const { return matches_; }
  const Place& place_of(Origin call) const { return places_[call.process][call.event]; }

 private:
  void pair_spans(const Group& group, bool only_numbers);
  void pair_on_machine();
  void number_bare_calls(const History& history);
  void add_library_calls(const std::vector<Origin>& calls, bool is_message);
  void add(const std::vector<CallView>& calls, bool is_message);

  const Evidence& evidence_;
  std::vector<Match> matches_;
  std::vector<std::vector<Place>> places_;  // by process and event
};

}  // namespace ranktape
