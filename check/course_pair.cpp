#include "check/course_pair.hpp"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace ranktape {
namespace {

constexpr std::size_t kNowhere = ~std::size_t{0};

// The first deed of one run that the other does not have at the same place of its lane.
struct Stray {
  std::size_t index = kNowhere;
  const Deed* rival = nullptr;  // what the other has there; null if its lane has ended
};

struct Strays {
  Stray contradicted;  // the first with a rival
  Stray first;
};

Strays find_strays(const Course& own, const Course& other) {
  // Only threads can change the order between lanes without a change in the job.
  const bool keeps_lanes = own.has_threads || other.has_threads;
  std::unordered_map<std::uint64_t, std::vector<const Deed*>> lanes;  // each with its next one last
  for (std::size_t index = other.deeds.size(); index-- > 0;) {
    lanes[keeps_lanes ? other.deeds[index].lane : 0].push_back(&other.deeds[index]);
  }
  Strays strays;
  for (std::size_t index = 0; index < own.deeds.size(); ++index) {
    std::vector<const Deed*>& lane = lanes[keeps_lanes ? own.deeds[index].lane : 0];
    const Deed* rival = lane.empty() ? nullptr : lane.back();
    if (rival != nullptr && rival->content == own.deeds[index].content) {
      lane.pop_back();
      continue;
    }
    if (strays.first.index == kNowhere) strays.first = {index, rival};
    if (rival == nullptr) continue;
    strays.contradicted = {index, rival};
    break;
  }
  return strays;
}

const Deed* deed_at(const Course& course, std::size_t index) {
  return index < course.deeds.size() ? &course.deeds[index] : nullptr;
}

bool ended_by_itself(const Course& course) {
  return course.end.kind == End::Kind::success || course.end.kind == End::Kind::failure;
}

}  // namespace

CoursePair::CoursePair(const Course& first, const Course& second) : runs{&first, &second} {
  compare_deeds();
  compare_values();
}

Moment CoursePair::moment_at(std::size_t deeds, Progress progress) const {
  Moment moment{deeds, progress};
  const std::vector<Deed>& all = runs[0]->deeds;
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (all[index].group != 0) moment.collectives[all[index].group] += index < deeds ? 1 : 0;
  }
  return moment;
}

void CoursePair::compare_deeds() {
  const std::array strays{find_strays(*runs[0], *runs[1]), find_strays(*runs[1], *runs[0])};
  // A deed that the other run lacks shows nothing if that run was cut short, and never got further.
  const auto proof_in = [&](std::size_t run) {
    const Course& other = *runs[1 - run];
    const Stray& first = strays[run].first;
    const bool is_outrun = first.index != kNowhere &&
                           runs[run]->deeds[first.index].progress.steps < other.end.progress.steps;
    return ended_by_itself(other) || is_outrun ? first : strays[run].contradicted;
  };
  const std::array proofs{proof_in(0), proof_in(1)};
  const std::size_t lead = proofs[1].index < proofs[0].index ? 1 : 0;
  const Stray& proof = proofs[lead];
  if (proof.index == kNowhere) {
    return compare_ends(
        std::min({runs[0]->deeds.size(), runs[1]->deeds.size()}),
        {deed_at(*runs[0], strays[0].first.index), deed_at(*runs[1], strays[1].first.index)});
  }
  const Deed& own = runs[lead]->deeds[proof.index];
  const bool is_rival_near =
      proof.rival != nullptr && proof.rival->progress.steps == own.progress.steps;
  std::array<const Deed*, 2> deeds{};
  deeds[lead] = &own;
  deeds[1 - lead] = is_rival_near ? proof.rival : deed_at(*runs[1 - lead], proof.index);
  deeds_agreed = std::min(proof.index, runs[0]->deeds.size());
  const Progress progress =
      std::max(own.progress, deeds[1 - lead] ? deeds[1 - lead]->progress : own.progress);
  deed_parting = {moment_at(deeds_agreed, is_rival_near ? progress : own.progress), deeds};
}

// `deeds` holds what a run went on to do after the other was cut short.
void CoursePair::compare_ends(std::size_t index, std::array<const Deed*, 2> deeds) {
  deeds_agreed = index;
  const End& one = runs[0]->end;
  const End& other = runs[1]->end;
  const auto either_is = [&](End::Kind kind) { return one.kind == kind || other.kind == kind; };
  if (either_is(End::Kind::unknown)) {
    is_open = true;
    return;
  }
  const bool is_echo = either_is(End::Kind::imposed);
  if (is_echo && !either_is(End::Kind::success)) {
    // How far a rank gets before a failing job is torn down is a matter of timing.
    is_open = deeds[0] != nullptr || deeds[1] != nullptr || one.kind != other.kind;
    return;
  }
  if (one.words == other.words) return;
  deed_parting = {moment_at(index, std::min(one.progress, other.progress)), deeds, is_echo};
}

void CoursePair::compare_values() {
  const auto names_in = [&](std::size_t run, const Snapshot& snapshot) {
    const Catalog& catalog = runs[run]->evidence->catalog;
    std::vector<std::string_view> names;
    for (const Ref<Text> name : catalog[snapshot.sample->tensors].names) {
      names.emplace_back(catalog[name].value);
    }
    names.resize(std::min(names.size(), snapshot.fingerprints->values.size()));
    return names;
  };
  std::unordered_map<std::uint64_t, const Snapshot*> twins;
  for (const Snapshot& snapshot : runs[1]->snapshots) twins[snapshot.occasion] = &snapshot;

  for (const Snapshot& snapshot : runs[0]->snapshots) {
    const auto found = twins.find(snapshot.occasion);
    if (found == twins.end()) continue;
    const Snapshot& twin = *found->second;
    if (deed_parting && std::max(snapshot.deeds_before, twin.deeds_before) > deeds_agreed) return;

    std::unordered_map<std::string_view, std::uint64_t> twin_values;
    const std::vector<std::string_view> twin_names = names_in(1, twin);
    for (std::size_t index = 0; index < twin_names.size(); ++index) {
      twin_values[twin_names[index]] = twin.fingerprints->values[index];
    }
    ValueParting parting{.snapshots = {&snapshot, &twin}};
    const std::vector<std::string_view> names = names_in(0, snapshot);
    for (std::size_t index = 0; index < names.size(); ++index) {
      const auto value = twin_values.find(names[index]);
      if (value == twin_values.end()) continue;
      ++parting.compared;
      if (value->second != snapshot.fingerprints->values[index]) {
        parting.names.emplace_back(names[index]);
      }
    }
    if (!parting.names.empty()) {
      parting.moment = moment_at(snapshot.deeds_before, snapshot.progress);
      value_parting = std::move(parting);
      return;
    }
    if (parting.compared > 0) snapshots_agreed.push_back(&snapshot);
  }
}

}  // namespace ranktape
