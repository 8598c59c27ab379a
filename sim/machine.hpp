// The deterministic machine that gives events their meaning.
//
// `submit` turns each event, in its tape's order, into points of a dependency graph. That never
// waits: a call that the host could not have reached yet simply depends on what holds the host.
// A driver then runs the graph one step at a time, in an order of its choosing. The checker, the
// replayer and the virtual GPUs are all such drivers.
//
// The machine has no I/O, clock, thread or global state.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "sim/rules.hpp"
#include "sim/types.hpp"
#include "traces/events.hpp"

namespace ranktape {

enum class Release : std::uint8_t {
  at_once,    // a step is enabled as soon as its dependencies are met
  on_demand,  // ... and something has demanded it. `start` and `launch` steps need no demand.
};

class Machine {
 public:
  explicit Machine(Rules rules = {}, Release release = Release::at_once,
                   Observer* observer = nullptr);
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  ProcessId add_process();

  // Accepts any event, and ignores those that are only annotations. A thread's next event implies
  // that its earlier call has returned, so Return is optional. Objects must be numbered densely.
  //
  // A Call that is not accepted (M2), is dropped (M5), or is discarded with its group (G7) gets no
  // steps. Every other Call gets a `start` and a `complete`, and every Copy and Work a `work`.
  Outcome submit(Origin origin, ThreadId thread, const EventBody& event);

  // ---- Running ----

  // In a deterministic order. Valid until the next call that changes the machine.
  std::span<const Step> enabled() const;
  // From now on, or with null no longer. The watcher must not re-enter the machine.
  void watch_enabled(EnabledWatcher* watcher);
  // Claims enabled()[index]. It stays unfinished until `finish`, so a driver can move data.
  Step take(std::size_t index);
  // Does nothing if an abort (C4) has ended the step in the meantime.
  void finish(const Step& step);

  // For a `complete` step: the calls that it belongs with. For a collective, these are indexed by
  // rank, and those that M16 does not wait for may be empty. For a message: sender, receiver.
  std::vector<Origin> partners(const Step& step) const;

  bool is_reached(Ticket ticket) const;
  // Demands the ticket and all that it depends on, now or later.
  void demand(Ticket ticket);

  // What a query of, or a synchronisation with, the target would wait for at this moment.
  Ticket ticket_for(ProcessId process, Target target, std::uint32_t id);

  // A virtual GPU computes at once, on the host, so the thread must wait for what its stream still
  // holds. No GPU makes a host wait so: the wait gives no edge, and a cycle through it says so.
  Ticket wait_eagerly(ProcessId process, ThreadId thread, Ticket ticket);
  // The thread gave up its current wait, after a timeout.
  void abandon_wait(ProcessId process, ThreadId thread);

  // A recorded "finished" holds back its thread, so that no schedule contradicts it. But a query
  // is no wait: where these rules make the answer impossible, this lets the thread go on without
  // it. Returns whether it changed anything.
  bool retract_impossible_answers();

  // ---- Asking ----

  std::optional<Placement> placement(ProcessId process, CommId comm) const;
  // The parties of a communicator, by rank, each with its creating call.
  std::vector<Party> members(std::uint32_t communicator) const;
  Party member(std::uint32_t communicator, std::int32_t rank) const;

  // Whether a call of this process's host is waiting for something unfinished.
  bool is_blocked(ProcessId process) const;
  // Whether every submitted call and wait has finished, and no call lacks its partners.
  bool is_idle() const;
  // Takes time in proportion to the unfinished work. It may be called at any moment.
  Standstill standstill() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ranktape
