// Work that shares a buffer, with nothing to order it.
#include <algorithm>
#include <map>
#include <set>

#include "check/detectors.hpp"
#include "check/race_report.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

// Each takes a run of its witness to confirm.
constexpr std::size_t kRacesConfirmedMax = 8;

// Races between the same two lines are one fault, on whichever rank and in whichever step.
std::uint64_t key_of(const Evidence& evidence, const Race& race) {
  std::uint64_t key = 0;
  for (const Race::Side& side : {race.first, race.second}) {
    const AccessView access = view_access(evidence, {race.process, side.event});
    key = hash_of(key, hash_text(access.name), hash_text(access.place));
  }
  return key;
}

// A wait that is no edge may still keep the two apart in every run.
bool has_witness(const Evidence& evidence, const Race& race, RaceSearch search) {
  if (is_lost_by_witness(evidence.job, race)) return true;
  // That run may lose another race between the same lines.
  const std::uint64_t key = search.key_of(race);
  search.schedule = witness_of(race);
  const Races lost = find_races(evidence.job, search);
  return std::any_of(lost.found.begin(), lost.found.end(),
                     [&](const Race& each) { return search.key_of(each) == key; });
}

}  // namespace

void find_buffer_races(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::optional<Schedule>& given = evidence.options.schedule;
  if (!evidence.options.looks_for_escapes) return;
  const RaceSearch search{given, [&](const Race& race) { return key_of(evidence, race); }};
  const Races races = find_races(evidence.job, search);
  if (races.is_cut_short) {
    diagnosis.notices.emplace_back(
        "the search for races was cut short: too many uses of buffers are ordered only through "
        "other ranks");
  }

  // One missing wait leaves all later uses of the buffer unordered. The first stands for them.
  std::vector<std::vector<Race>> faults;
  std::map<std::uint64_t, std::size_t> by_key;
  std::set<Origin> first_events;
  for (const Race& race : races.found) {
    if (!first_events.insert({race.process, race.first.event}).second) continue;
    const auto [entry, is_new] = by_key.try_emplace(search.key_of(race), faults.size());
    if (is_new) faults.emplace_back();
    faults[entry->second].push_back(race);
  }
  // The user's own come first, so that a library's cannot crowd them out.
  std::stable_partition(faults.begin(), faults.end(), [&](const std::vector<Race>& fault) {
    return library_of(evidence, fault.front()).empty();
  });
  faults.resize(std::min(faults.size(), kRacesConfirmedMax));

  std::set<std::string> libraries;
  for (const std::vector<Race>& fault : faults) {
    const Race& race = fault.front();
    const std::string library = library_of(evidence, race);
    if (libraries.contains(library) || (!given && !has_witness(evidence, race, search))) continue;
    if (!library.empty()) libraries.insert(library);
    report_race(evidence, fault, given.value_or(witness_of(race)), diagnosis);
  }
}

}  // namespace ranktape
