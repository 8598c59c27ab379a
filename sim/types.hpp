// What the machine and its drivers exchange.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "traces/events.hpp"

namespace ranktape {

using ProcessId = std::uint32_t;  // from 0, in the order of Machine::add_process
inline constexpr ProcessId kNoProcess = ~ProcessId{0};

// Names an event: the driver's own numbering, which the machine only hands back.
struct Origin {
  ProcessId process = kNoProcess;
  EventIndex event = 0;

  explicit operator bool() const { return process != kNoProcess; }
  auto operator<=>(const Origin&) const = default;
};

// Names a point of the execution that is, or will be, reached. An empty ticket is reached.
struct alignas(std::uint64_t) Ticket {
  std::uint32_t slot = 0;
  std::uint32_t generation = 0;

  explicit operator bool() const { return generation != 0; }
  auto operator<=>(const Ticket&) const = default;
};

// What the library would answer, and when.
struct Outcome {
  Result result = Result::success;
  Ticket wait;  // the call returns once this is reached; it counts as demanded
};

enum class StepKind : std::uint8_t {
  launch,    // a kernel of several calls takes its place on the device
  start,     // a call reads its input
  complete,  // a call writes its output
  work,      // a Copy or a Work runs
};

struct Step {
  StepKind kind = StepKind::work;
  Origin origin;
  Ticket ticket;
  bool takes_slot = false;  // G10: running it can keep another kernel from starting
  StreamId stream = 0;      // of the event; 0 on gloo
};

// Follows the list of enabled steps, for a driver that cannot look through all of it at each pick.
class EnabledWatcher {
 public:
  virtual ~EnabledWatcher() = default;

  virtual void on_enabled(const Step& step) = 0;    // it is the list's last
  virtual void on_disabled(std::size_t index) = 0;  // the last has moved to its place
};

// A process's place in a communicator.
struct Placement {
  std::uint32_t communicator = 0;  // the same for all members, and unique within the machine
  std::int32_t size = 0;           // 0 until a split has heard from every rank
  std::int32_t rank = 0;
  std::int32_t device = -1;
  Backend backend = Backend::nccl;
  Result result = Result::success;  // of its creation, once that has finished (O1)
};

// Optional. Its calls must not re-enter the machine.
class Observer {
 public:
  virtual ~Observer() = default;

  // `after` is guaranteed to follow `before`. Waiting that proves no order is not reported.
  virtual void on_edge(Ticket /*before*/, Ticket /*after*/) {}
  virtual void on_step_created(const Step& /*step*/) {}
  // In an order that agrees with the edges. A point where ranks meet has no origin.
  virtual void on_reached(Ticket /*ticket*/, Origin /*origin*/) {}
  // Past this event, its thread knows that the ticket is reached: it has waited, or it has asked.
  virtual void on_learnt(Origin /*origin*/, Ticket /*ticket*/) {}
  // These calls, which belonged together, are over: no step will name them or need their inputs
  // again. Every accepted Call is retired once, unless it never finishes.
  virtual void on_retired(std::span<const Origin> /*calls*/) {}
};

// ---- Why the machine cannot go on ----

// A rank's part in a collective, a message or the creation of a communicator.
struct Party {
  std::int32_t rank = 0;           // in the communicator
  ProcessId process = kNoProcess;  // not known for a rank that never joined
  CommId comm = 0;                 // the process's name for the communicator
  Origin call;                     // empty if the rank has not made the call
  bool has_started = false;        // nothing on its own rank holds the call back
};

enum class MeetingKind : std::uint8_t { collective, message, creation };

// Calls that belong together. For a message, the sender is the first party.
struct Meeting {
  MeetingKind kind = MeetingKind::collective;
  std::uint32_t communicator = 0;
  std::uint64_t position = 0;  // how many of its kind came before, on this communicator or channel
  std::vector<Party> parties;
};

// `waiter`'s call cannot finish before `awaited` has made, or started, its own.
struct Link {
  Party waiter;
  Party awaited;
  Meeting meeting;
};

// A wait that NCCL or CUDA may leave out. Each is a field of Rules.
enum class OpenWait : std::uint8_t {
  unbuffered_send,     // M15
  idle_rank,           // M16
  peer_connect,        // M17
  collective_connect,  // M17
  full_queue,          // M18
  kernel_order,        // G10, G11
  kernel_slot,         // G10
  free,                // G12
};

struct Deadlock {
  std::vector<Link> links;           // each awaited rank is held up by the next link's waiter
  std::vector<Origin> events;        // every call and wait on the cycle
  std::vector<OpenWait> open_waits;  // those on the cycle, each once
  bool needs_eager_wait = false;     // a GPU would not have waited here: see Machine::wait_eagerly

  bool needs(OpenWait wait) const {
    return std::find(open_waits.begin(), open_waits.end(), wait) != open_waits.end();
  }
};

// A meeting that lacks calls.
struct Absence {
  Meeting meeting;
  // The missing parties that the machine does not itself hold up. They have ended or, as far as
  // it knows, are running. The others are echoes of another absence, mismatch or deadlock.
  std::vector<Party> free_parties;
};

struct Standstill {
  std::vector<Meeting> mismatches;  // the first on each communicator or channel
  std::vector<Deadlock> deadlocks;  // certain, whatever events may follow
  std::vector<Absence> absences;    // the first on each communicator or channel

  bool empty() const { return mismatches.empty() && deadlocks.empty() && absences.empty(); }
};

}  // namespace ranktape
