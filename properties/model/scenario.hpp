// A small job, as plain data: what the generators make and both models run.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "properties/model/clauses.hpp"
#include "sim/rules.hpp"
#include "traces/events.hpp"

namespace ranktape::model {

// Every rank has a device of its own, with these streams and CUDA events.
inline constexpr std::array kStreams = {StreamKind::non_blocking, StreamKind::non_blocking,
                                        StreamKind::blocking, StreamKind::per_thread,
                                        StreamKind::legacy};
inline constexpr int kStreamCount = kStreams.size();
inline constexpr int kLegacyStream = 4;
inline constexpr int kEventCount = 2;
inline constexpr int kHostEventCount = 2 * kEventCount;  // a host may drive two devices

// A rank's names for communicators. The first three exist before the programs start. Those that
// are not split or shrunk from another have their hashes in this order (G6).
using Handle = int;
inline constexpr Handle kWorld = 0;
inline constexpr Handle kSubgroup = 1;
inline constexpr Handle kGloo = 2;
inline constexpr Handle kFirstNewHandle = 3;
inline constexpr Handle kHandleCount = 6;

// Gloo's receives with this tag are from any source, and no others are.
inline constexpr std::int32_t kAnySourceTag = 2;

// Every wait that NCCL may leave out is left out, for sends of the sizes that scenarios have.
inline constexpr Rules kFewestWaits{.send_buffer_bytes = kUsualSendBufferBytes,
                                    .collectives_wait_for_all = false,
                                    .peer_connect_blocks = false};

enum class Op : std::uint8_t {
  call,
  group_start,
  group_end,
  wait_gloo,
  create,  // over all ranks
  split,
  shrink,
  finalize,
  destroy,
  abort,
  compute,
  copy,
  free,
  record_event,
  wait_event,
  sync_stream,
  sync_event,
  sync_device,
  query_stream,  // until it succeeds (T3)
  query_event,
  destroy_stream,  // from then on, its index names a new one
  destroy_event,   // likewise
};

struct Instruction {
  Op op = Op::compute;
  int rank = 0;               // whose device and handles it uses
  bool is_on_helper = false;  // a second thread makes it while the first waits, as autograd's does
  int stream = 0;             // an index of kStreams
  int event = 0;              // those of a host's second device follow those of its first
  int calls_ago = 0;          // wait_gloo: 0 is the host's latest gloo call. No such call, no wait.

  Handle comm = kWorld;  // of a split or a shrink: the parent
  Signature signature;

  Handle child = kFirstNewHandle;
  bool is_blocking = true;
  int color = 0;
  int key = 0;
  int excluded = 0;  // a rank of the parent
  bool aborts_parent = false;
  bool borrows_gpu = false;  // create: it claims rank 0's

  bool never_ends = false;  // a computation that shows all that follows it, by holding it up

  Memory from = Memory::device;
  Memory to = Memory::device;
  bool is_async = true;

  // Buffers are device memory that others may touch too; 0 is none. A computation or a copy touches
  // four bytes of each.
  int input = 0;
  int output = 0;
  int offset = 0;  // of those bytes

  int phrase = 0;  // instructions of one phrase are dropped together in shrinking

  bool is_gloo_call() const { return op == Op::call && comm == kGloo; }
  bool is_nccl_call() const { return op == Op::call && comm != kGloo; }
  bool is_creation() const { return op == Op::create || op == Op::split || op == Op::shrink; }
  bool is_ending() const { return op == Op::finalize || op == Op::destroy || op == Op::abort; }
  bool is_watched() const {
    return op == Op::sync_stream || op == Op::sync_event || op == Op::sync_device || is_nccl_call();
  }
  bool uses_comm() const {
    return op == Op::call || is_ending() || (is_creation() && op != Op::create);
  }
  bool is_for_any_source() const { return is_gloo_call() && signature.tag == kAnySourceTag; }
  // It follows a timeout, so it happens only when nothing else can. A watchdog makes an Op::abort,
  // and does so even while the host is in a synchronisation or a bare call on the line before.
  bool aborts() const { return op == Op::abort || (op == Op::shrink && aborts_parent); }
};

using Program = std::vector<Instruction>;

// Where ranks 0 and 1 run. Every other rank is a process.
enum class Hosting : std::uint8_t { two_processes, two_threads, one_thread };

// An instruction of a scenario.
struct Site {
  int host = 0;
  int line = 0;

  auto operator<=>(const Site&) const = default;
};

// Stands for a call that no program makes.
inline constexpr Site kNobody{-1, -1};

struct Scenario {
  Rules rules;
  Hosting hosting = Hosting::two_processes;
  std::vector<Program> programs;              // by host, which is the lowest rank that it drives
  std::vector<int> subgroup;                  // its members, in the order of their ranks in it
  std::optional<std::size_t> ignored_clause;  // by the reference model

  bool keeps(Clause clause) const { return ignored_clause != clause.index; }
  int rank_count() const { return static_cast<int>(programs.size()); }
  int host_of(int rank) const { return hosting == Hosting::one_thread && rank == 1 ? 0 : rank; }
  const Instruction& at(Site site) const { return programs[site.host][site.line]; }
  std::vector<Site> sites() const;
  bool has(const std::function<bool(const Instruction&)>& is_wanted) const;
};

// How a run ends.
struct Fate {
  bool finishes = false;     // everything has run, and no call is left without its partners
  std::set<Site> completed;  // calls, computations and copies
  std::set<Site> blocked;    // where hosts wait for ever

  auto operator<=>(const Fate&) const = default;
};

// What NCCL answers, whatever the schedule.
struct Answers {
  std::set<Site> refusals;  // the bare calls and outermost ends that return an error
  std::map<Site, std::pair<int, int>> places;  // the size and rank that each creation leads to

  bool operator==(const Answers&) const = default;
};

// The line of the call that the wait_gloo at `line` waits for, or -1.
int awaited_line(const Program& program, int line);

// Which of its device's streams, or its host's events, the instruction at `line` means: its index,
// plus kStreamCount or kHostEventCount for each one of that index that has been destroyed.
int stream_at(const Program& program, int line);
int event_at(const Program& program, int line);

std::ostream& operator<<(std::ostream& out, const Site& site);
std::ostream& operator<<(std::ostream& out, const Scenario& scenario);
std::ostream& operator<<(std::ostream& out, const Fate& fate);
std::ostream& operator<<(std::ostream& out, const Answers& answers);

}  // namespace ranktape::model
