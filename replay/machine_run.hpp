// Runs of a job on the machine, each with a digest of what it did.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/playback.hpp"

namespace ranktape::replay {

// Works out once what each event reads and writes. Any number of threads can then run it.
class MachineRunner {
 public:
  // The job must outlive it.
  explicit MachineRunner(const Job& job);

  // Folds the order of execution and the resulting values into `digest`.
  std::vector<Deadlock> run(const Rules& rules, Scheduler& scheduler, std::uint64_t& digest) const;

 private:
  class ValueTracker;

  // A cell is an address of one process. Cell 0 takes what nothing reads.
  struct Cue {
    enum class Kind : std::uint8_t { none, copy, access, call };

    Kind kind = Kind::none;
    std::uint32_t from = 0;    // a cell; for an access, where its reads begin in `cell_lists_`
    std::uint32_t to = 0;      // a cell; for an access, where its writes begin
    std::uint32_t number = 0;  // among all calls; for an access, where its writes end
  };
  struct CallFacts {
    std::uint64_t hash = 0;  // of what partners agree on
    CommId comm = 0;
    std::int32_t peer = kNoPeer;
    Function function = Function::unknown;
  };

  void add_cues(const Worker& worker);

  const Job& job_;
  std::vector<std::vector<Cue>> cues_;  // by process, then by event
  std::vector<CallFacts> calls_;
  std::vector<std::uint32_t> cell_lists_;
  std::vector<std::uint64_t> first_values_{0};  // by cell
};

}  // namespace ranktape::replay
