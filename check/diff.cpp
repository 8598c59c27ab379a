#include "check/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "check/course_pair.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

using Pairs = std::vector<const CoursePair*>;

constexpr std::size_t kNamesMax = 3;

// The earliest of some moments, in each respect.
class Front {
 public:
  void add(const Moment& moment) {
    steps_ = std::min(steps_, moment.progress.steps);
    for (const auto& [group, count] : moment.collectives) {
      std::uint32_t& least = collectives_.try_emplace(group, count).first->second;
      least = std::min(least, count);
    }
  }

  // Whether a step, or a collective that both take part in, separates it from an earlier one.
  bool is_ahead_of(const Moment& moment) const {
    return steps_ < moment.progress.steps ||
           std::any_of(moment.collectives.begin(), moment.collectives.end(), [&](const auto& own) {
             const auto least = collectives_.find(own.first);
             return least != collectives_.end() && least->second < own.second;
           });
  }

 private:
  std::uint32_t steps_ = ~std::uint32_t{0};
  std::map<std::uint64_t, std::uint32_t> collectives_;
};

// Clocks would give another answer each time, so steps and collectives decide what is first.
template <class MomentOf>
Pairs earliest(const Pairs& pairs, const MomentOf& moment_of) {
  Front front;
  for (const CoursePair* pair : pairs) front.add(moment_of(*pair));
  Pairs first = pairs;
  std::erase_if(first, [&](const CoursePair* pair) { return front.is_ahead_of(moment_of(*pair)); });
  if (!first.empty() || pairs.empty()) return first;
  return {*std::min_element(pairs.begin(), pairs.end(), [&](auto* one, auto* other) {
    return moment_of(*one).progress < moment_of(*other).progress;
  })};
}

std::string when(Progress progress) {
  if (progress.step() == 0) return "";
  return fmt::format(" {} step {}", progress.is_midway ? "at" : "after", progress.step());
}

// Samples are taken as a step begins, so only its gradients are its own.
std::string when(const Snapshot& snapshot) {
  const Progress progress = snapshot.progress;
  if (snapshot.sample->subject == Subject::gradients && progress.step() > 0) return when(progress);
  return progress.steps == 0 ? " before any step" : when(Progress{progress.steps});
}

std::string some_of(std::vector<std::string> names) {
  if (names.size() > kNamesMax + 1) {
    names[kNamesMax] = fmt::format("{} more", names.size() - kNamesMax);
    names.resize(kNamesMax + 1);
  }
  return join_words(names);
}

std::string name_tensors(Subject subject, const std::vector<std::string>& names) {
  if (subject == Subject::gradients) return "the gradients of " + some_of(names);
  return (subject == Subject::parameters ? "the values of " : "the optimizer's states of ") +
         some_of(names);
}

bool are_apart(const std::array<Account, 2>& accounts) {
  return !accounts[0].place.empty() && !accounts[1].place.empty() &&
         accounts[0].place != accounts[1].place;
}

// Two accounts with one headline are told apart by their first details that differ.
std::array<std::string, 2> contrast(const std::array<Account, 2>& accounts) {
  std::array<std::string, 2> words{accounts[0].headline, accounts[1].headline};
  const std::vector<std::string>& one = accounts[0].details;
  const std::vector<std::string>& other = accounts[1].details;
  const std::size_t first =
      std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin();
  const bool is_alike = words[0] == words[1];
  for (std::size_t run = 0; run < 2; ++run) {
    const Account& account = accounts[run];
    if (is_alike && one != other) {
      words[run] +=
          ": " + (first < account.details.size() ? account.details[first] : "nothing more");
    } else if (!is_alike && account.noun == "optimizer settings") {
      words[run] += ": " + some_of(account.details);
    }
    if (are_apart(accounts)) words[run] += ", on " + account.place;
  }
  return words;
}

// Adds the rank to the case in which the runs did this.
void add_case(RunParting& parting, const CoursePair& pair, std::array<std::string, 2> did,
              std::array<Ref<Stack>, 2> stacks, const std::array<std::string, 2>& labels) {
  auto home = std::find_if(parting.cases.begin(), parting.cases.end(),
                           [&](const RunParting::Case& each) { return each.did == did; });
  if (home == parting.cases.end()) home = parting.cases.insert(home, {{}, std::move(did)});
  home->ranks.push_back(pair.rank());
  parting.ranks.push_back(pair.rank());
  Finding places{.sites = std::move(home->sites)};
  for (std::size_t run = 0; run < 2; ++run) {
    const Course& course = *pair.runs[run];
    add_site(places, *course.evidence, *course.history, pair.rank(), stacks[run],
             fmt::format("{}: {}", kRunNames[run], labels[run]), run == 0);
  }
  home->sites = std::move(places.sites);
}

// One line that both runs pass through is shown once.
void finish(RunParting& parting) {
  parting.ranks = sorted(std::move(parting.ranks));
  for (RunParting::Case& each : parting.cases) {
    each.ranks = sorted(std::move(each.ranks));
    if (each.sites.size() != 2) continue;
    Site& one = each.sites[0];
    const Site& other = each.sites[1];
    if (one.file == other.file && one.line == other.line && one.source == other.source) {
      const std::string label = one.label.substr(1);
      one.label = "A and B" + (label == other.label.substr(1) ? label : " differ here");
      each.sites.pop_back();
    }
  }
}

bool uses_gpus(const Catalog& catalog) {
  for (std::uint32_t id = 1; id <= catalog.size(); ++id) {
    const auto* tensor = std::get_if<Tensor>(&catalog.at(id));
    if (tensor != nullptr && tensor->device.starts_with("cuda")) return true;
  }
  return false;
}

// A tape that reduces gradients outside any backward pass is from before those were recorded.
bool records_training(const Evidence& evidence) {
  const History& history = evidence.histories.front();
  for (const Event& event : history.tape().events) {
    if (event.as<BackwardBegin>() != nullptr || event.as<OptimizerStep>() != nullptr) return true;
  }
  return std::none_of(history.spans.begin(), history.spans.end(), [&](const Span& span) {
    return purpose_of(evidence.catalog, span.stack) == Purpose::gradient_reduction;
  });
}

// What computes and reduces a run's values.
std::string arithmetic_of(const Evidence& evidence) {
  if (!uses_gpus(evidence.catalog)) return "CPUs";
  return evidence.histories.front().tape().process.virtual_gpus > 0 ? "virtual GPUs" : "GPUs";
}

class JobComparison {
 public:
  JobComparison(const Evidence& first, const Evidence& second)
      : runs_{&first, &second},
        terms_{uses_gpus(first.catalog) && uses_gpus(second.catalog),
               records_training(first) && records_training(second)},
        courses_{courses_of(first, terms_), courses_of(second, terms_)} {}

  void report_to(Diff& diff) {
    pair_ranks();
    const Pairs parted = first_to_part();
    const Pairs drifted = first_to_drift(parted);
    if (!drifted.empty()) diff.partings.push_back(report_values(drifted));
    if (!parted.empty()) diff.partings.push_back(report_deeds(parted, !drifted.empty()));

    Front front;
    for (const CoursePair* pair : drifted) front.add(value_moment(*pair));
    for (const CoursePair* pair : drifted.empty() ? parted : Pairs{}) front.add(deed_moment(*pair));
    count_agreement(front, diff.agreed);
    diff.ranks_compared = std::max(diff.ranks_compared, std::ssize(sorted(paired_ranks())));
    add_remarks(diff);
  }

 private:
  static const Moment& deed_moment(const CoursePair& pair) { return pair.deed_parting->moment; }
  static const Moment& value_moment(const CoursePair& pair) { return pair.value_parting->moment; }

  // Programs without a framework that ran one after another can repeat a rank.
  void pair_ranks() {
    std::map<std::int32_t, std::array<std::vector<const Course*>, 2>> by_rank;
    for (std::size_t run = 0; run < 2; ++run) {
      for (const Course& course : courses_[run]) by_rank[course.rank][run].push_back(&course);
    }
    const std::int32_t size = std::max(runs_[0]->job.world_size, runs_[1]->job.world_size);
    for (std::int32_t rank = 0; rank < size; ++rank) {
      const auto found = by_rank.find(rank);
      if (found == by_rank.end()) {
        gaps_[{2, "no tape"}].push_back(rank);
        continue;
      }
      const auto& [one, other] = found->second;
      for (std::size_t index = 0; index < std::min(one.size(), other.size()); ++index) {
        pairs_.emplace_back(*one[index], *other[index]);
      }
      if (one.size() != other.size()) {
        gaps_[{one.size() < other.size() ? 0 : 1, "no tape"}].push_back(rank);
      }
    }
  }

  Ranks paired_ranks() const {
    Ranks ranks;
    for (const CoursePair& pair : pairs_) ranks.push_back(pair.rank());
    return ranks;
  }

  Pairs first_to_part() const {
    Pairs causes;
    Pairs echoes;
    for (const CoursePair& pair : pairs_) {
      if (pair.deed_parting) (pair.deed_parting->is_echo ? echoes : causes).push_back(&pair);
    }
    return earliest(causes.empty() ? echoes : causes, deed_moment);
  }

  // Values that differ after the calls did are no news.
  Pairs first_to_drift(const Pairs& parted) const {
    Front calls;
    for (const CoursePair* pair : parted) calls.add(deed_moment(*pair));
    Pairs drifted;
    for (const CoursePair& pair : pairs_) {
      if (pair.value_parting && !calls.is_ahead_of(value_moment(pair))) drifted.push_back(&pair);
    }
    return earliest(drifted, value_moment);
  }

  Account account_in(const CoursePair& pair, std::size_t run) const {
    const Course& course = *pair.runs[run];
    if (const Deed* deed = pair.deed_parting->deeds[run]) return account_of(course, *deed, terms_);
    const End& end = course.end;
    return {"ends", end.words + (end.detail.empty() ? "" : ": " + end.detail), {}, "", end.stack};
  }

  RunParting report_deeds(const Pairs& parted, bool follows_values) const {
    RunParting parting;
    std::set<std::pair<std::string, std::string>> places;
    for (const CoursePair* pair : parted) {
      const std::array accounts{account_in(*pair, 0), account_in(*pair, 1)};
      places.emplace(accounts[0].place, accounts[1].place);
      std::array<std::string, 2> labels;
      for (std::size_t run = 0; run < 2; ++run) {
        labels[run] = accounts[run].headline.substr(0, accounts[run].headline.find(':'));
      }
      add_case(parting, *pair, contrast(accounts), {accounts[0].stack, accounts[1].stack}, labels);
    }
    finish(parting);

    const CoursePair& pair = *parted.front();
    const auto [one, other] = pair.deed_parting->deeds;
    const std::array accounts{account_in(pair, 0), account_in(pair, 1)};
    const Progress progress = deed_moment(pair).progress;
    const std::string ranks = name_ranks(parting.ranks) + when(progress);
    parting.kind = one != nullptr && other != nullptr ? "calls" : "ending";
    if (accounts[0].noun == accounts[1].noun) {
      parting.message = fmt::format("the {} differ on {}", accounts[0].noun, ranks);
    } else if (one == nullptr || other == nullptr) {
      parting.message = fmt::format("{} ends on {}, where {} goes on", kRunNames[one ? 1 : 0],
                                    ranks, kRunNames[one ? 0 : 1]);
    } else {
      parting.message = "the runs do different things on " + ranks;
    }
    if (follows_values) parting.message = "later, " + parting.message;
    if (progress.step() > 0) parting.step = progress.step();
    for (const Deed* deed : {other, one}) {
      if (deed != nullptr && deed->collective > 0) parting.collective = deed->collective;
    }
    if (!are_apart(accounts)) parting.context = std::max(accounts[0].place, accounts[1].place);
    if (!parting.context.empty() && parting.collective) {
      parting.context += fmt::format(", collective #{}", *parting.collective);
    }
    if (!parting.context.empty() && places.size() > 1) {
      parting.context += fmt::format(", on rank {}", pair.rank());
    }
    return parting;
  }

  RunParting report_values(const Pairs& drifted) const {
    RunParting parting{.kind = "values"};
    for (const CoursePair* pair : drifted) {
      const CoursePair::ValueParting& own = *pair->value_parting;
      add_case(parting, *pair, {}, {own.snapshots[0]->stack, own.snapshots[1]->stack},
               {"sampled after this", "sampled after this"});
    }
    finish(parting);

    const CoursePair& pair = *drifted.front();
    const CoursePair::ValueParting& first = *pair.value_parting;
    const Sample& sample = *first.snapshots[0]->sample;
    const Progress progress = first.moment.progress;
    const std::uint32_t step =
        sample.subject == Subject::gradients ? progress.step() : progress.steps;
    if (step > 0) parting.step = step;
    parting.message =
        fmt::format("the same calls, but {} first differ{}",
                    name_tensors(sample.subject, first.names), when(*first.snapshots[0]));
    parting.context =
        fmt::format("on {}, in {} of the {} sampled from model {}", name_ranks(parting.ranks),
                    first.names.size(), count_of(first.compared, "tensor"), sample.model);
    parting.tensors = first.names;
    explain_values(pair, parting);
    return parting;
  }

  void explain_values(const CoursePair& pair, RunParting& parting) const {
    const std::vector<const Snapshot*>& agreed = pair.snapshots_agreed;
    const auto last = std::find_if(agreed.rbegin(), agreed.rend(), [&](const Snapshot* each) {
      const Sample& differing = *pair.value_parting->snapshots[0]->sample;
      return each->sample->subject == differing.subject && each->sample->model == differing.model;
    });
    parting.notes.push_back(last == agreed.rend()
                                ? "no earlier sample of them is in both runs"
                                : "they were last sampled, and equal," + when(**last));
    const std::array arithmetic{arithmetic_of(*runs_[0]), arithmetic_of(*runs_[1])};
    if (arithmetic[0] != arithmetic[1]) {
      parting.notes.push_back(fmt::format(
          "A ran on {} and B on {}, which may round differently; fingerprints see every bit",
          arithmetic[0], arithmetic[1]));
    }
    parting.help = {
        "give both runs the same seeds, starting weights and order of data; if they have, look for "
        "a kernel that is not deterministic, with torch.use_deterministic_algorithms(True)"};
  }

  // On each rank, what comes before its own parting and does not follow another's.
  void count_agreement(const Front& front, Diff::Agreement& agreed) const {
    for (const CoursePair& pair : pairs_) {
      const std::size_t limit = pair.value_parting ? value_moment(pair).deeds : pair.deeds_agreed;
      const std::vector<Deed>& deeds = pair.runs[0]->deeds;
      std::size_t count = 0;
      for (; count < std::min(limit, deeds.size()); ++count) {
        const Deed& deed = deeds[count];
        if (front.is_ahead_of({0, deed.progress, {{deed.group, deed.collective}}})) break;
        agreed.calls += deed.is_call ? 1 : 0;
      }
      const Progress reached =
          count < deeds.size() ? deeds[count].progress : pair.runs[0]->end.progress;
      agreed.steps = std::max<std::uint64_t>(agreed.steps, reached.steps);
      for (const Snapshot* snapshot : pair.snapshots_agreed) {
        agreed.samples += snapshot->deeds_before <= count ? 1 : 0;
      }
    }
  }

  void add_remarks(Diff& diff) {
    std::array<bool, 2> has_values{};
    for (const CoursePair& pair : pairs_) {
      for (std::size_t run = 0; run < 2; ++run) {
        const Course& course = *pair.runs[run];
        has_values[run] |= !course.snapshots.empty();
        if (!course.blind_spot.empty()) gaps_[{run, course.blind_spot}].push_back(course.rank);
        // That a failing run was torn down is no mystery once the parting is known.
        const bool is_cut = course.end.kind == End::Kind::unknown ||
                            (course.end.kind == End::Kind::imposed && diff.partings.empty());
        if (pair.is_open && is_cut) gaps_[{run, course.end.words}].push_back(course.rank);
      }
    }
    for (auto& [gap, ranks] : gaps_) {
      diff.unknowns.push_back(fmt::format("in {}, {}: {}",
                                          gap.first < 2 ? kRunNames[gap.first] : "both runs",
                                          name_ranks(sorted(std::move(ranks))), gap.second));
    }
    if (records_training(*runs_[0]) != records_training(*runs_[1])) {
      diff.notices.emplace_back("one run's recorder did not see optimizers, so none is compared");
    }
    if (has_values[0] != has_values[1]) {
      diff.notices.push_back(fmt::format("{} has no fingerprints, so no values were compared",
                                         kRunNames[has_values[0] ? 1 : 0]));
    }
  }

  std::array<const Evidence*, 2> runs_;
  Terms terms_;
  std::array<std::vector<Course>, 2> courses_;
  std::deque<CoursePair> pairs_;
  std::map<std::pair<std::size_t, std::string>, Ranks> gaps_;  // by run, or 2 for both, and cause
};

// Without a framework, a job's size is only that of the largest communicator so far.
bool has_known_size(const Job& job) {
  return std::any_of(job.workers.begin(), job.workers.end(), [](const Worker& worker) {
    return std::any_of(worker.tape->events.begin(), worker.tape->events.end(),
                       [](const Event& event) {
                         return event.as<Identity>() != nullptr || event.as<Exit>() != nullptr;
                       });
  });
}

void diff_jobs(const std::array<const Trace*, 2>& traces, const std::array<const Job*, 2>& jobs,
               Diff& diff) {
  diff.ranks = {jobs[0]->world_size, jobs[1]->world_size};
  if (diff.ranks[0] != diff.ranks[1] && has_known_size(*jobs[0]) && has_known_size(*jobs[1])) {
    diff.partings.push_back(
        {.kind = "size",
         .message =
             fmt::format("A has {} and B has {}", count_of(diff.ranks[0], "rank"), diff.ranks[1]),
         .notes = {
             "ranks of jobs of different sizes do different work, so they are not compared"}});
    return;
  }
  const CheckOptions defaults;
  const Evidence first(traces[0]->catalog, *jobs[0], defaults);
  const Evidence second(traces[1]->catalog, *jobs[1], defaults);
  const std::size_t known = diff.unknowns.size();
  for (std::size_t run = 0; const Evidence* evidence : {&first, &second}) {
    const auto has_omissions = [](const History& each) { return !each.omissions.empty(); };
    if (std::ranges::any_of(evidence->histories, has_omissions)) {
      diff.unknowns.push_back(
          fmt::format("--max-size dropped the beginning of {}, so the runs cannot be lined up",
                      kRunNames[run]));
    }
    ++run;
  }
  if (diff.unknowns.size() == known) JobComparison(first, second).report_to(diff);
}

}  // namespace

Diff::Verdict Diff::verdict() const {
  if (!partings.empty()) return Verdict::parted;
  return unknowns.empty() ? Verdict::same : Verdict::inconclusive;
}

int Diff::exit_status() const {
  if (verdict() == Verdict::inconclusive) return exit_status_of(ranktape::Verdict::inconclusive);
  return verdict() == Verdict::parted ? 1 : 0;
}

Diff diff_traces(const Trace& first, const Trace& second) {
  Diff diff;
  const std::array traces{&first, &second};
  const std::array jobs{split_into_jobs(first), split_into_jobs(second)};
  const std::size_t shared = std::min(jobs[0].size(), jobs[1].size());
  const bool has_several = std::max(jobs[0].size(), jobs[1].size()) > 1;
  for (std::size_t index = 0; index < shared && diff.partings.empty(); ++index) {
    const std::size_t known = diff.unknowns.size();
    diff_jobs(traces, {&jobs[0][index], &jobs[1][index]}, diff);
    if (!has_several) continue;
    for (std::size_t each = known; each < diff.unknowns.size(); ++each) {
      diff.unknowns[each].insert(0, fmt::format("job {}: ", index + 1));
    }
    for (RunParting& parting : diff.partings) {
      parting.notes.push_back(fmt::format("this is in job {} of each trace", index + 1));
    }
  }
  if (has_several) diff.notices.emplace_back("jobs are paired in the order in which they started");
  if (jobs[0].size() != jobs[1].size() && shared > 0) {
    diff.unknowns.push_back(
        fmt::format("A holds {} and B holds {}", count_of(jobs[0].size(), "job"), jobs[1].size()));
  }
  for (std::size_t run = 0; run < 2; ++run) {
    if (jobs[run].empty())
      diff.unknowns.push_back(fmt::format("in {}, no process made a call", kRunNames[run]));
    for (const std::string& problem : traces[run]->unreadable) {
      diff.unknowns.push_back(fmt::format("in {}, {}", kRunNames[run], problem));
    }
  }
  return diff;
}

}  // namespace ranktape
