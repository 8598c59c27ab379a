// A rank that cleans up after an exception leaves the others' path, and can hang before it prints.
#include <fmt/format.h>

#include <algorithm>

#include "check/detectors.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {

void explain_by_unwinding(const Evidence& evidence, Candidate& candidate) {
  const Catalog& catalog = evidence.catalog;
  Finding cause;
  const Unwinding* first = nullptr;
  for (const auto& [process, index] : candidate.frontier) {
    const History& history = evidence.histories[process];
    const Span* span = history.span_around(index);
    if (span == nullptr || span->unwinding == nullptr) continue;
    if (first == nullptr) first = span->unwinding;
    cause.culprits.push_back(history.rank());
    add_site(cause, evidence, history, history.rank(), span->unwinding->stack,
             "raises " + catalog[span->unwinding->type].value, true);
  }
  if (first == nullptr || cause.culprits.size() == candidate.frontier.size()) return;

  Finding& finding = candidate.finding;
  finding.notes.insert(finding.notes.begin(),
                       fmt::format("{} made this call in an except or finally block, after {}: {}",
                                   name_ranks(cause.culprits), catalog[first->type].value,
                                   first_line(catalog[first->message].value)));
  finding.sites.insert(finding.sites.begin(), cause.sites.begin(), cause.sites.end());
  // An exception may be a job's ordinary way, so it settles a tie, and against a vote proves
  // nothing.
  std::erase(finding.notes, kNoMajorityNote);
  const bool is_contested = !finding.culprits.empty() && finding.culprits != cause.culprits;
  finding.culprits = is_contested ? Ranks{} : std::move(cause.culprits);
  if (!is_contested) finding.help.clear();
  finding.help.insert(
      finding.help.begin(),
      {"mend that exception, and keep collectives out of clean-up code that one rank "
       "can reach alone"});
}

}  // namespace ranktape
