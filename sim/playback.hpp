// Runs a recorded job on the machine, as far as it will go.
#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "sim/machine.hpp"
#include "traces/job.hpp"

namespace ranktape {

// Keeps the machine's memory to little more than the work in flight.
inline constexpr EventIndex kShortTurn = 512;

// The default runs steps in whatever order is cheapest.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  virtual std::size_t pick(std::span<const Step> enabled) { return enabled.size() - 1; }
  // Tapes are fed in turns of this many events, which is as far as a rank can run ahead.
  virtual EventIndex events_per_turn(const Job& /*job*/) const { return kShortTurn; }
  // Whether to feed another turn, if there is one, before running any of these.
  virtual bool wants_more(std::span<const Step> /*enabled*/) const { return false; }
  // What `play` tells of each change to the enabled steps, if anything.
  virtual EnabledWatcher* watcher() { return nullptr; }
  // Between the step's taking and its finishing.
  virtual void on_step(const Job& /*job*/, const Machine& /*machine*/, const Step& /*step*/) {}
};

struct Playback {
  // Calls that the library turned down, so that they took no part.
  std::vector<Origin> refused;
  // Calls that the library accepted and the machine did not: we do not understand this job.
  std::vector<Origin> misunderstood;
  // Each send, with the receive that got its message.
  std::vector<std::pair<Origin, Origin>> messages;
};

// The Return of the call at `index`, if the tape has one.
const Return* return_of(const Tape& tape, EventIndex index);

// Whether this is a Call or a GroupEnd that the library turned down.
bool was_refused(const Tape& tape, EventIndex index);

// `machine` must be new. Process n is job.workers[n], and an origin's event is its tape's index.
// Aborts are left out: they follow a hang, and would hide it.
Playback play(const Job& job, Machine& machine, Scheduler& scheduler);

}  // namespace ranktape
