// A small job, as plain data: what the generators make and both models run.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <set>
#include <vector>

#include "sim/rules.hpp"
#include "traces/events.hpp"

namespace ranktape::properties {

// Every rank is one thread on a device of its own, with these streams and CUDA events.
inline constexpr std::array kStreams = {StreamKind::non_blocking, StreamKind::non_blocking,
                                        StreamKind::blocking, StreamKind::per_thread,
                                        StreamKind::legacy};
inline constexpr int kLegacyStream = 4;
inline constexpr int kEventCount = 2;

// In the order of their hashes (G6). They exist before the programs start.
enum class Comm : std::uint8_t { world, subgroup, gloo };
inline constexpr std::array kComms = {Comm::world, Comm::subgroup, Comm::gloo};

enum class Op : std::uint8_t {
  call,
  group_start,
  group_end,
  wait_gloo,
  compute,
  copy_to_host,  // cudaMemcpy, on the legacy stream
  free,
  record_event,
  wait_event,
  sync_stream,
  sync_event,
  sync_device,
};

struct Instruction {
  Op op = Op::compute;
  int stream = 0;  // an index of kStreams
  int event = 0;
  int calls_ago = 0;  // wait_gloo: 0 is the rank's latest gloo call. No such call, no wait.
  Comm comm = Comm::world;
  Signature signature;
  int phrase = 0;  // instructions of one phrase are dropped together in shrinking

  bool is_gloo_call() const { return op == Op::call && comm == Comm::gloo; }
};

using Program = std::vector<Instruction>;  // leaves no group open

struct Scenario {
  Rules rules;
  std::vector<Program> programs;  // by rank
  std::vector<int> subgroup;      // its members, in the order of their ranks in it

  std::vector<int> members(Comm comm) const;
};

// An instruction of a scenario.
struct Site {
  int rank = 0;
  int line = 0;

  auto operator<=>(const Site&) const = default;
};

// How a run ends.
struct Fate {
  bool finishes = false;     // everything has run, and no call is left without its partners
  std::set<Site> completed;  // calls, computations and copies

  auto operator<=>(const Fate&) const = default;
};

// The line of the call that the wait_gloo at `line` waits for, or -1.
int awaited_line(const Program& program, int line);

std::ostream& operator<<(std::ostream& out, const Scenario& scenario);
std::ostream& operator<<(std::ostream& out, const Fate& fate);

}  // namespace ranktape::properties
