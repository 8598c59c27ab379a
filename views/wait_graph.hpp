// Who waits for whom where a job's tapes end, folded to a size that can be drawn.
#pragma once

#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct WaitGraph {
  struct Node {
    Ranks ranks;  // empty for ranks that cannot be told
    bool is_culprit = false;
    bool is_waiting = false;
    std::string state;  // "in all_reduce", or how the ranks ended
    std::string place;
    std::string location;
    Origin call;  // that the first of the ranks is in, if any
  };

  struct Edge {
    std::size_t from = 0;
    std::size_t to = 0;
    Ranks awaited;               // those of the ranks of `to`
    bool is_deadlocked = false;  // both ends are on a cycle that a finding reports
  };

  std::vector<Node> nodes;  // none if nobody waits
  std::vector<Edge> edges;
  Ranks left_out;        // the farthest from the cause, where there are too many nodes
  std::string schedule;  // if the run escaped these waits, the one under which they arise
};

WaitGraph wait_graph_of(const Evidence& evidence, const Report& report);

}  // namespace ranktape
