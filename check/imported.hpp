// What is particular to tapes that were made from dumps or logs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "check/evidence.hpp"

namespace ranktape {

inline bool is_imported(const Evidence& evidence) {
  return !evidence.histories.empty() && evidence.histories.front().tape().imported;
}

// Of a history that is not imported, the defaults.
const Imported& facts_of(const History& history);

// Only a dump tells when it was written.
inline bool is_of_dump(const History& history) { return facts_of(history).written_us != 0; }

// The number by which the user knows the group's collective at this position. An imported tape
// may begin late, and may leave calls out.
std::uint64_t number_at(const Group& group, std::size_t position);

// Whether the call's position tells how many calls were compared before it. It does on a tape.
bool counts_its_past(const CallView& call, std::size_t position);

// Whether the member's calls up to this position are an unbroken series with known lines.
bool has_full_past(const Group::Member& member, std::size_t position);

// These stand in for the detectors that need a rank's host waits and its end.
void find_imported_hangs(const Evidence& evidence, Diagnosis& diagnosis);
void find_imported_blind_spots(const Evidence& evidence, Diagnosis& diagnosis);

// Adds what the importer says of the evidence as a whole.
void describe_source(const Source& source, Report& report);

}  // namespace ranktape
