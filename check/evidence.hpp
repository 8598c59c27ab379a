// All that is known about one job, in the terms that findings use.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "check/groups.hpp"
#include "check/history.hpp"

namespace ranktape {

// A call as its user would describe it.
struct CallView {
  const History* history = nullptr;
  EventIndex index = 0;  // its span's beginning, if it has one
  std::int32_t rank = 0;
  std::string name;
  Signature signature;
  std::int32_t global_peer = kNoPeer;
  Ref<Stack> stack;
  const Operation* operation = nullptr;  // null for a call outside any span
  const Group* group = nullptr;
};

// A finding, and where on each tape it begins. Whatever comes later on those tapes is its echo.
struct Candidate {
  Finding finding;
  std::map<ProcessId, EventIndex> frontier;

  void begins_at(const History& history, EventIndex index);
};

inline constexpr const char* kNoMajorityNote = "no side has a majority, so no rank is blamed";

struct Diagnosis {
  std::vector<Candidate> candidates;  // where two begin together, the earlier one explains more
  std::vector<std::string> unknowns;
  std::vector<std::string> notices;
  std::uint64_t samples_compared = 0;
  bool is_at_rest = false;
  std::vector<std::uint32_t> cycle_needs;

  Candidate& add(std::string code);
};

class Evidence {
 public:
  Evidence(const Catalog& shared, const Job& recorded, const CheckOptions& chosen);

  const Catalog& catalog;
  const Job& job;
  const CheckOptions& options;
  std::deque<History> histories;  // by process
  Groups groups;
  Schedule schedule;  // the one that `machine` ran
  Machine machine;
  Playback playback;
  Standstill standstill;

  const History* history_of(std::int32_t rank) const;
  std::int32_t rank_of(const Party& party) const;  // -1 if its process is not known

  CallView view(const History& history, const Span& span) const;
  // Of the span that holds the event, if there is one.
  CallView view(Origin origin) const;
  // Of the event itself, as the library saw it.
  CallView bare_view(Origin origin) const;

  // Among its group's collectives, from 0.
  static std::optional<std::size_t> position_of(const CallView& call);
  // "the default process group, collective #12"
  std::string place_of(const Meeting& meeting) const;

 private:
  std::map<std::int32_t, const History*> by_rank_;
};

Ranks ranks_of(const std::vector<CallView>& calls);

}  // namespace ranktape
