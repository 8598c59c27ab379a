// What a rank did, without all that may rightly differ between two runs of its job: times,
// addresses, devices, backends, hosts, folders, lines of source and the names of groups.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct Progress {
  std::uint32_t steps = 0;  // optimizer steps that are done
  bool is_midway = false;   // a pass of the next one has begun

  std::uint32_t step() const { return steps + (is_midway ? 1 : 0); }
  auto operator<=>(const Progress&) const = default;
};

// A call, a join, or something done to a model.
struct Deed {
  EventIndex index = 0;
  std::uint64_t lane = 0;        // deeds of one lane keep their order, whatever threads do
  std::uint64_t content = 0;     // equal for deeds that are the same, lane included
  std::uint64_t group = 0;       // the same on all its members; 0 if the deed is no collective
  std::uint32_t collective = 0;  // its number in that group, from 1
  Progress progress;
  bool is_call = false;
};

// A Sample that has its Fingerprints.
struct Snapshot {
  std::uint64_t occasion = 0;  // equal for the samples that two runs take at the same point
  std::size_t deeds_before = 0;
  Progress progress;
  const Sample* sample = nullptr;
  const Fingerprints* fingerprints = nullptr;
  Ref<Stack> stack;  // of the latest pass or step
};

struct End {
  enum class Kind : std::uint8_t {
    unknown,  // the rank might have gone on
    imposed,  // it was stopped for a fault, timed out or lost a peer
    failure,
    success,
  };
  Kind kind = Kind::unknown;
  std::string words;   // "exited with status 0"
  std::string detail;  // an exception's message, which may hold paths and addresses
  Ref<Stack> stack;
  Progress progress;
};

struct Course {
  std::int32_t rank = 0;
  const Evidence* evidence = nullptr;
  const History* history = nullptr;
  std::vector<Deed> deeds;
  std::vector<Snapshot> snapshots;
  End end;
  bool has_threads = false;  // its deeds come from several
  std::string blind_spot;    // something that it did and that cannot be compared
};

// A deed in words. Two deeds of one lane are the same if their headlines and details are.
struct Account {
  std::string noun;  // what differs if two such deeds do: "calls"
  std::string headline;
  std::vector<std::string> details;
  std::string place;  // of a call: "the default process group"
  Ref<Stack> stack;
};

// What both runs can show.
struct Terms {
  bool has_moves = true;     // of models between devices; without GPUs, the same line moves nothing
  bool has_training = true;  // optimizers and loaded weights, which early releases did not record
};

std::vector<Course> courses_of(const Evidence& evidence, Terms terms);
Account account_of(const Course& course, const Deed& deed, Terms terms);

}  // namespace ranktape
