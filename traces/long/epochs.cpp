#include "traces/long/epochs.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "traces/hash.hpp"
#include "traces/in_parallel.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

using Tick = Ruler::Tick;

constexpr std::size_t kPiecesMax = std::size_t{1} << 18U;       // of a tape
constexpr std::size_t kPiecesInAllMax = std::size_t{1} << 27U;  // which bounds the Cuts
constexpr std::size_t kEpochsEnough = 8;
constexpr std::size_t kModels = 8;

// Adds up the tapes' pieces. A cut counts only if every tape has it, so the first sets the range.
class Ledger {
 public:
  Ledger(const TapeSurvey& first, Ruler ruler) {
    attempt_.ruler = ruler;
    for (const Piece& piece : first.pieces) lines_.push_back({piece.cut});
  }

  void add(const TapeFiles& files, const TapeSurvey& survey) {
    attempt_.members.push_back({&files, Cuts(survey)});
    attempt_.lacks_first_epoch |= files.abridged.has_value();
    const std::vector<Piece>& pieces = survey.pieces;
    places_.resize(pieces.size());
    const Piece end{.begin = survey.events,
                    .calls_before = survey.calls,
                    .completions_before = survey.completions,
                    .open_samples = survey.open_samples};
    std::size_t place = 0;
    for (std::size_t at = 0; at < pieces.size(); ++at) {
      const Piece& piece = pieces[at];
      while (place + 1 < lines_.size() && lines_[place + 1].cut <= piece.cut) ++place;
      Line& line = lines_[places_[at] = place];
      if (line.cut == piece.cut) {
        ++line.tapes;
        line.balance += piece.balance;
      }
      const Piece& next = at + 1 < pieces.size() ? pieces[at + 1] : end;
      line.events += next.begin - piece.begin;
      line.events_held += next.begin - piece.begin + (next.open_samples - piece.open_samples);
      if (survey.completions > 0) {
        line.events_held += (next.calls_before - piece.calls_before) -
                            (next.completions_before - piece.completions_before);
      }
      line.conduct.exact += hash_mix(files.id, piece.conduct.exact);
      line.conduct.form += hash_mix(files.id, piece.conduct.form);
      line.conduct.discord += piece.conduct.discord;
    }
    if (!survey.samples.empty()) shares_.resize(lines_.size());
    for (const SampleShare& sample : survey.samples) {
      lines_[places_[sample.piece]].sampled |= 1U << (sample.model % kModels);
      shares_[places_[sample.piece]][sample.model % kModels] += sample.share;
    }
    // Calls complete roughly in order.
    if (survey.completions > 0 && survey.completions < survey.calls) {
      const auto after =
          std::ranges::upper_bound(pieces, survey.completions, {}, &Piece::calls_before);
      attempt_.first_unfinished_cut =
          std::min(attempt_.first_unfinished_cut, std::prev(after)->cut);
    }
  }

  Attempt close() && {
    std::vector<Epoch>& epochs = attempt_.epochs;
    std::array<std::uint64_t, kModels> shares{};
    for (std::size_t place = 0; place < lines_.size(); ++place) {
      const Line& line = lines_[place];
      if (place == 0 || (line.tapes == attempt_.members.size() && line.balance == 0)) {
        epochs.push_back({line.cut});
        shares = {};
      }
      Epoch& epoch = epochs.back();
      epoch.events += line.events;
      epoch.events_held += line.events_held;
      epoch.conduct = {hash_mix(epoch.conduct.exact, line.conduct.exact),
                       hash_mix(epoch.conduct.form, line.conduct.form),
                       epoch.conduct.discord + line.conduct.discord};
      epoch.sampled |= line.sampled;
      epoch.differing = 0;
      for (std::size_t model = 0; model < kModels && !shares_.empty(); ++model) {
        if ((shares[model] += shares_[place][model]) != 0) epoch.differing |= 1U << model;
      }
    }
    if (attempt_.lacks_first_epoch) epochs.front().events = epochs.front().events_held = 0;
    return std::move(attempt_);
  }

 private:
  struct Line {
    std::uint64_t cut = 0;
    std::uint64_t tapes = 0;
    std::uint64_t balance = 0;
    std::uint64_t events = 0;
    std::uint64_t events_held = 0;
    Conduct conduct;
    std::uint8_t sampled = 0;
  };

  Attempt attempt_;
  std::vector<Line> lines_;
  std::vector<std::array<std::uint64_t, kModels>> shares_;  // by line
  std::vector<std::size_t> places_;                         // of the latest tape's pieces
};

// The first ruler from `tick` on that cuts this tape often enough, and not too often.
Ruler fit_ruler(const TapeFiles& files, Tick tick, std::size_t tapes, TapeSurvey& survey) {
  const std::size_t pieces_max = std::min(kPiecesMax, kPiecesInAllMax / tapes);
  for (Ruler ruler{tick};;) {
    survey = survey_tape(files, ruler, pieces_max);
    if (survey.has_too_many_pieces) {
      ruler.stride *= 2;
    } else if (survey.pieces.size() < kEpochsEnough && ruler.tick != Tick::call) {
      ruler = {static_cast<Tick>(static_cast<int>(ruler.tick) + 1)};
    } else {
      return ruler;
    }
  }
}

std::uint64_t longest_epoch(const Attempt& attempt) {
  // With nothing after the dropped part, nothing can be checked.
  if (attempt.lacks_first_epoch && attempt.epochs.size() == 1) return ~std::uint64_t{0};
  return std::ranges::max_element(attempt.epochs, {}, &Epoch::events)->events;
}

void try_ruler(Attempt& attempt, Ruler ruler, const Attendance* attendance) {
  const std::vector<Attempt::Member>& members = attempt.members;
  ProgressMeter meter("lining up", members.size(), "tapes");
  std::optional<Ledger> ledger;
  in_parallel(
      members.size(), threads_for_tapes(members.size()),
      [&](std::size_t at) {
        return std::pair(at, survey_tape(*members[at].files, ruler, 2 * kPiecesMax, attendance));
      },
      [&](const std::pair<std::size_t, TapeSurvey>& result) {
        if (!ledger) ledger.emplace(result.second, ruler);
        ledger->add(*members[result.first].files, result.second);
        meter.advance();
        return true;
      });
  Attempt other = std::move(*ledger).close();
  if (longest_epoch(other) < longest_epoch(attempt)) attempt = std::move(other);
}

// Tapes may be missing, and another ruler may suit ranks that step, or call, unequally often.
void improve(Attempt& attempt, Attendance& attendance) {
  const Attendance* absences = attendance.close() ? &attendance : nullptr;
  if (absences != nullptr) try_ruler(attempt, attempt.ruler, absences);
  TapeSurvey survey;
  for (Tick tick = attempt.ruler.tick;
       tick != Tick::call && attempt.epochs.size() < kEpochsEnough;) {
    const Ruler ruler =
        fit_ruler(*attempt.members.front().files, static_cast<Tick>(static_cast<int>(tick) + 1),
                  attempt.members.size(), survey);
    tick = ruler.tick;
    try_ruler(attempt, ruler, absences);
  }
}

// Sorts tapes into attempts.
class Registry {
 public:
  explicit Registry(std::size_t tapes) : tapes_(tapes) {}

  bool has_ruler() const { return !rolls_.empty(); }
  Ruler latest_ruler() const { return latest_; }  // most traces have one attempt

  void add(const TapeFiles& tape, Ruler ruler, TapeSurvey survey) {
    if (!survey.process || (survey.calls == 0 && !tape.abridged)) {
      attempts_.others.push_back(&tape);
      attempts_.events += survey.events;
      return;
    }
    const std::pair key(survey.process->job, survey.process->restart);
    auto roll = rolls_.find(key);
    if (roll == rolls_.end()) {
      ruler = fit_ruler(tape, Tick::optimizer_step, tapes_, survey);
      roll = rolls_.emplace(key, Roll{ruler, Ledger(survey, ruler)}).first;
    } else if (roll->second.ruler != ruler) {
      survey = survey_tape(tape, roll->second.ruler, 2 * kPiecesMax);
    }
    latest_ = roll->second.ruler;
    roll->second.ledger.add(tape, survey);
    for (const Attendance::Seat& seat : survey.seats) roll->second.attendance.add(seat);
  }

  Attempts close(std::uint64_t events_min) && {
    for (auto& [key, roll] : rolls_) {
      Attempt& attempt = attempts_.all.emplace_back(std::move(roll.ledger).close());
      if (attempt.lacks_first_epoch || longest_epoch(attempt) >= events_min) {
        improve(attempt, roll.attendance);
      }
      for (const Epoch& epoch : attempt.epochs) attempts_.events += epoch.events;
    }
    return std::move(attempts_);
  }

 private:
  struct Roll {
    Ruler ruler;
    Ledger ledger;
    Attendance attendance;
  };

  std::size_t tapes_;
  Attempts attempts_;
  std::map<std::pair<std::string, std::uint32_t>, Roll> rolls_;
  Ruler latest_;
};

}  // namespace

Cuts::Cuts(const TapeSurvey& survey) {
  Encoder encoder(steps_);
  for (std::size_t at = 1; at < survey.pieces.size(); ++at) {
    const Piece& piece = survey.pieces[at];
    const std::uint64_t cuts = piece.cut - survey.pieces[at - 1].cut;
    if (cuts != 1) {
      encoder.put(0U);
      encoder.put(cuts);
    }
    encoder.put(piece.begin - survey.pieces[at - 1].begin + 1);
  }
  steps_.shrink_to_fit();
}

namespace {

void step_on(Decoder& steps, std::uint64_t& cut, EventIndex& index) {
  auto events = steps.get<std::uint64_t>();
  cut += events == 0 ? steps.get<std::uint64_t>() : 1;
  if (events == 0) steps.get(events);
  index += events - 1;
}

}  // namespace

std::vector<Stretch> Cuts::stretches_between(
    const std::vector<std::pair<std::uint64_t, std::uint64_t>>& pairs) const {
  Decoder steps(steps_);
  std::uint64_t cut = 0;
  EventIndex index = 0;
  const auto index_at = [&](std::uint64_t wanted) {
    while (cut < wanted && !steps.at_end()) step_on(steps, cut, index);
    return cut < wanted ? ~EventIndex{0} : index;
  };
  std::vector<Stretch> stretches;
  stretches.reserve(pairs.size());
  for (const auto& [from, to] : pairs) stretches.push_back({index_at(from), index_at(to)});
  return stretches;
}

std::uint64_t Cuts::cut_before(EventIndex wanted) const {
  std::uint64_t before = 0;
  std::uint64_t cut = 0;
  EventIndex index = 0;
  for (Decoder steps(steps_); !steps.at_end(); before = cut) {
    step_on(steps, cut, index);
    if (index > wanted) break;
  }
  return before;
}

Attempts find_epochs(const TraceFiles& files, std::uint64_t events_min) {
  const std::vector<TapeFiles>& tapes = files.tapes;
  Registry registry(tapes.size());
  std::optional<ProgressMeter> meter(std::in_place, "surveying", tapes.size(), "tapes");
  std::size_t next = 0;
  Ruler ruler;
  const auto take = [&](TapeSurvey survey) {
    registry.add(tapes[next++], ruler, std::move(survey));
    meter->advance();
    return true;
  };
  while (next < tapes.size() && !registry.has_ruler()) {
    take(survey_tape(tapes[next], ruler, 2 * kPiecesMax));
  }
  ruler = registry.latest_ruler();
  const std::size_t first = next;
  in_parallel(
      tapes.size() - first, threads_for_tapes(tapes.size()),
      [&](std::size_t at) { return survey_tape(tapes[first + at], ruler, 2 * kPiecesMax); }, take);
  meter.reset();
  return std::move(registry).close(events_min);
}

}  // namespace ranktape
