// Where the ranks of an imported job stood: which calls were open, and who was missing from them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

// A collective or a message that some ranks have made, and that has not finished for them.
struct OpenCall {
  std::vector<CallView> waiters;  // never empty; one whose call is known comes first
  Ranks absent;                   // they have not made it
  Ranks unheard;                  // the evidence does not say
  std::string place;
  bool is_message = false;
  bool needs_all = false;   // nobody can finish it alone
  bool is_routine = false;  // the first waiter has made the same call before
};

struct Standing {
  std::optional<std::size_t> oldest;  // of the open calls that it waits in
  EventIndex oldest_index = 0;
  bool is_order_lost = false;  // its ring has lost open calls, so the oldest may be another
  bool lags = false;           // its peers have finished a call that it has not
  // They have finished the next one too, which its GPU cannot have begun before the first ended.
  // So it no longer hears from its GPU, or its dump is older than theirs.
  std::optional<CallView> unseen_end;
  // Its peers have finished a call that it has not made, which needs it.
  bool is_outdated = false;
};

struct Standings {
  std::vector<OpenCall> calls;
  std::vector<Standing> ranks;  // by process
  Ranks unanswered;  // have finished a send or the like, for which a peer has made no call
};

Standings find_standings(const Evidence& evidence);

}  // namespace ranktape
