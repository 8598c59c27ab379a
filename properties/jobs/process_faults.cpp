// Injectors of ranks that end or stall.
#include <algorithm>

#include "properties/jobs/planter.hpp"

namespace ranktape::jobs {
namespace {

bool interrupt(Planter& at, Act act, Line line, Twist twist = Twist::none) {
  const Action* next = at.pick([](const Action& each) { return !each.is_batched; });
  if (next == nullptr) return false;
  at.insert_before(*next, {.act = act, .line = line, .twist = twist});
  return at.blame(line, false);
}

// Only a framework's adapter records the line that exits.
bool forget_line_if_native(Planter& at) {
  if (!at.program.job.has_framework()) at.planted.truth.line = 0;
  return true;
}

}  // namespace

// As one does that has run out of batches.
bool leave_early(Planter& at) {
  at.edit([](Actions& own) { own = {{Act::exit, Line::leave}}; });
  const std::vector<Axis>& axes = at.program.axes;
  return at.blame(Line::leave, std::any_of(axes.begin(), axes.end(),
                                           [&](const Axis& axis) {
                                             return axis.peers_of(at.role).size() == 2;
                                           })) &&
         forget_line_if_native(at);
}

bool raise_on_one(Planter& at) { return interrupt(at, Act::raise, Line::load_batch); }

bool raise_on_all(Planter& at) {
  at.victims = at.peers(0);
  at.edit([](Actions& own) { own = {{Act::raise, Line::load_batch}}; });
  return at.blame(Line::load_batch, false);
}

bool exit_with_failure(Planter& at) {
  return interrupt(at, Act::exit, Line::leave, Twist::failing_status) && forget_line_if_native(at);
}

bool kill_rank(Planter& at) {
  return interrupt(at, Act::die, Line::load_batch, at.random.among({Twist::none, Twist::segfault}));
}

bool stall_rank(Planter& at) { return interrupt(at, Act::stall, Line::load_batch); }

bool stall_simulator(Planter& at) {
  if (!stall_rank(at)) return false;
  at.planted.truth = {.is_tie = true, .step = at.phase};
  return true;
}

}  // namespace ranktape::jobs
