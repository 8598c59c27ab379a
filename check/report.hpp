// What checking finds. One structure feeds both the text and the JSON.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ranktape {

using Ranks = std::vector<std::int32_t>;  // global, ascending

enum class Verdict : std::uint8_t { clean, faulty, inconclusive };
enum class Severity : std::uint8_t { error, warning };

// A line of source, and what some ranks did there.
struct Site {
  Ranks ranks;
  std::string file;
  std::uint32_t line = 0;
  std::string source;  // empty if the trace does not have it
  std::uint32_t column_begin = 0;
  std::uint32_t column_end = 0;
  std::string label;
  std::string via;  // the library's functions between this line and the call
  bool is_primary = false;
  std::string step;  // the framework's function at which this stack parts from the others
};

struct Help {
  std::string text;
  // A suggested change to one line, if `after` is not empty.
  std::uint32_t line = 0;
  std::string before;
  std::string after;
};

// What one set of ranks did: as a row for the text's table, and as a sentence for the JSON.
struct Fact {
  std::vector<std::string> cells;
  std::string sentence;
};

// Collectives of one group, by their numbers from 1.
struct CollectiveInterval {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};

struct Finding {
  std::string code;
  Severity severity = Severity::error;
  std::string message;
  std::string context;
  std::vector<std::string> columns;
  std::vector<Fact> facts;
  std::vector<Site> sites;
  std::vector<std::string> notes;
  std::vector<Help> help;
  Ranks culprits;
  std::optional<CollectiveInterval> interval;  // holds the fault, and ends where it surfaced
  // Set when this run escaped the fault, but this schedule does not.
  std::optional<std::string> schedule;
  // Where it begins: by the id of each tape that it involves, the first such event.
  std::map<std::uint64_t, std::uint64_t> beginnings;
  // False while ranks that are still running could change what it says.
  bool is_settled = true;
  bool may_mend = false;  // if the job goes on, it may prove to have meant this
};

struct Report {
  Verdict verdict = Verdict::inconclusive;
  std::int64_t ranks = 0;
  std::int64_t ranks_recorded = 0;
  std::uint64_t calls = 0;
  bool has_loss = false;
  bool is_virtual = false;
  std::string source = "tapes";  // or "dumps", or "logs"
  std::uint64_t lines_unparsed = 0;
  std::vector<Finding> findings;       // root cause first
  std::vector<std::string> unknowns;   // what this evidence cannot settle
  std::vector<std::string> notices;    // what was not watched, and does not change the verdict
  std::uint64_t samples_compared = 0;  // moments at which replicas' fingerprints were compared
  // The processes that, if they are blocked in their calls, make a cycle of waits certain.
  std::vector<std::uint32_t> cycle_needs;
  bool is_at_rest = false;  // every rank has ended, or waits in a call

  struct Replay {
    std::string back_end;  // "sim", "gpu" or "virtual-gpu"
    std::uint64_t schedules = 0;
    std::optional<std::uint64_t> digest;  // none if a replay on GPUs did not finish
    std::vector<std::string> notes;
    bool is_exhaustive = false;  // every schedule that could end differently has run
    // Where it followed a schedule: "reproduced", "not reproduced" or "not enforced".
    std::string outcome;
    std::vector<std::string> changes;  // how the trace was cut down first
  };
  std::optional<Replay> replay;

  // Derives the verdict from the findings and the unknowns.
  void conclude();
};

// 0 clean, 1 faulty, 3 inconclusive.
int exit_status_of(Verdict verdict);

}  // namespace ranktape
