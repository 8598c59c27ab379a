#include "traces/long/survey.hpp"

#include <algorithm>
#include <span>

#include "traces/hash.hpp"
#include "traces/long/routine.hpp"
#include "traces/long/sizes.hpp"

namespace ranktape {
namespace {

class Surveyor {
 public:
  Surveyor(Ruler ruler, std::size_t pieces_max, const Attendance* attendance)
      : ruler_(ruler),
        pieces_max_(pieces_max),
        scales_(attendance),
        groups_(attendance),
        next_cut_(ruler.stride) {}

  TapeSurvey finish() {
    scales_.add_seats_to(survey_.seats);
    groups_.add_seats_to(survey_.seats);
    return std::move(survey_);
  }

  // False if nothing further counts.
  bool add(const Columns& columns, bool is_abridged) {
    const Preface preface(columns.preface);
    if (!survey_.process) survey_.process = preface.process();
    ColumnCursor cursor(columns);
    preface_ = &preface;
    cursor_ = &cursor;
    is_abridged_ = is_abridged;
    effects_.assign(cursor.shapes().size(), {});
    run(columns.sequence);
    survey_.events += columns.sequence.size();
    survey_.pieces.back().conduct = sums_.conduct;
    survey_.calls = sums_.calls;
    survey_.completions = sums_.completions;
    return !is_over_;
  }

 private:
  // What makes the loop stop for a closer look.
  enum Flag : std::uint8_t {
    kUnprepared = 1,
    kLasting = 2,
    kTick = 4,
    kTarget = 8,
    kSample = 16,
    kOpener = 32,  // a cut may come before it
    kAlways = kUnprepared | kLasting | kTick | kTarget | kSample,
  };
  struct Effect {
    std::uint64_t factor = 1;  // of the hashes so far; with no terms, it changes nothing
    std::uint64_t term = 0;
    std::uint64_t weight = 0;
    Sizes::Parts parts;
    std::int16_t depth = 0;
    std::uint8_t calls = 0;
    std::uint8_t flags = kUnprepared;
  };
  struct Sums {
    Conduct conduct;
    std::uint64_t balance = 0;
    std::uint64_t calls = 0;
    std::uint64_t completions = 0;
    std::int64_t depth = 0;  // of spans, NCCL groups and backward passes, on all threads
  };
  struct Asked {
    EventIndex index = 0;
    SampleShare sample;
  };

  void run(std::span<const std::uint32_t> sequence) {
    const Effect* effects = effects_.data();
    Sums sums = sums_;
    std::uint8_t watched = watched_flags();
    for (std::size_t at = 0; at < sequence.size(); ++at) {
      const Effect& effect = effects[sequence[at]];
      if ((effect.flags & watched) != 0) {
        sums_ = sums;
        look_at(sequence[at], survey_.events + at);
        if (is_over_) return;
        sums = sums_;
        watched = watched_flags();
      }
      Conduct& conduct = sums.conduct;
      conduct.exact = conduct.exact * effect.factor + effect.term;
      conduct.form = conduct.form * effect.factor + effect.parts.form;
      if (effect.parts.channel != 0) {
        conduct.discord += effect.parts.weight * sizes_.take_turn(effect.parts.channel);
      }
      sums.balance += effect.weight;
      sums.calls += effect.calls;
      sums.depth += effect.depth;
    }
    sums_ = sums;
  }

  std::uint8_t watched_flags() const { return ticks_ >= next_cut_ ? kAlways | kOpener : kAlways; }

  [[gnu::noinline]] void look_at(std::uint32_t number, EventIndex index) {
    const Shape& shape = cursor_->shapes()[number];
    Effect& effect = effects_[number];
    if (effect.flags == kUnprepared) effect = effect_of(shape);
    if ((effect.flags & kOpener) != 0 && ticks_ >= next_cut_) cut(index);
    if ((effect.flags & kTick) != 0) ++ticks_;
    if ((effect.flags & kLasting) != 0) take_lasting(shape.decode());
    if ((effect.flags & kSample) != 0) take_sample(number, index);
    if ((effect.flags & kTarget) != 0) take_answer(shape, cursor_->take_operand(shape));
  }

  void cut(EventIndex index) {
    // A tape may resume, after dropped segments, within a span.
    if (sums_.depth > 0) return;
    sums_.depth = 0;
    const std::uint64_t number = ticks_ / ruler_.stride;
    next_cut_ = (number + 1) * ruler_.stride;
    survey_.pieces.back().conduct = std::exchange(sums_.conduct, {});
    survey_.pieces.push_back({number, index, sums_.balance, {}, sums_.calls});
    is_over_ = survey_.has_too_many_pieces = survey_.pieces.size() > pieces_max_;
  }

  Effect effect_of(const Shape& shape) {
    Effect effect{.flags = 0};
    if (habit_of(shape.kind) != Habit::incidental) {
      effect.term = hash_text(shape.record);
      effect.parts = sizes_.parts_of(shape, *preface_);
      effect.factor = hash_of(effect.parts.form) | 1U;
    }
    switch (shape.kind) {
      case Call::kKind: weigh(*shape.decode().as<Call>(), effect); break;
      case SpanBegin::kKind:
      case GroupStart::kKind:
      case BackwardBegin::kKind: effect.depth = 1; [[fallthrough]];
      case ModelInput::kKind: effect.flags = kOpener; break;
      case SpanEnd::kKind:
      case GroupEnd::kKind:
      case BackwardEnd::kKind: effect.depth = -1; break;
      case OptimizerStep::kKind:
        effect.flags = ruler_.tick == Ruler::Tick::optimizer_step ? kTick : 0;
        break;
      case Sample::kKind: effect.flags = kSample; break;
      case WaitCall::kKind:
      case Complete::kKind:
      case Fingerprints::kKind: effect.flags = shape.operand == Operand::none ? 0 : kTarget; break;
      default: effect.flags = habit_of(shape.kind) == Habit::lasting ? kLasting : 0;
    }
    return effect;
  }

  void weigh(const Call& call, Effect& effect) {
    const Tally tally = tally_of(call);
    effect.weight = scales_.weight_of(tally);
    effect.calls = static_cast<std::uint8_t>(tally.count);
    effect.flags = ticks_in(tally) > 0 ? kOpener | kTick : kOpener;
  }

  std::uint64_t ticks_in(const Tally& tally) {
    const bool is_collective = tally.what == Counted::collectives;
    switch (ruler_.tick) {
      case Ruler::Tick::optimizer_step:
        return tally.what == Counted::optimizer_steps ? tally.count : 0;
      case Ruler::Tick::collective_of_all:
        return is_collective && scales_.size_of(tally.id) == world_size_ ? tally.count : 0;
      default: return is_call(tally) ? tally.count : 0;
    }
  }

  static bool is_call(const Tally& tally) {
    return tally.what == Counted::collectives || tally.what == Counted::sends ||
           tally.what == Counted::receives;
  }

  void take_lasting(const Event& event) {
    std::visit(Overloaded{[&](const CommCreate& made) {
                            scales_.add(made);
                            if (world_size_ == 0) world_size_ = made.size;
                          },
                          [&](const CommSplit& made) { scales_.add(made); },
                          [&](const CommShrink& made) { scales_.add(made); },
                          [&](const CommBound& made) { scales_.add(made); },
                          [&](const Identity& made) {
                            rank_ = made.rank;
                            world_size_ = made.world_size;
                          },
                          [&](const GroupJoin& made) { take_join(made); },
                          [&](const Omitted& made) { take_omission(made); },
                          [&](const Gap&) { is_over_ = true; }, [](const auto&) {}},
               event.body);
  }

  void take_join(const GroupJoin& join) {
    const Preface::Entry* entry = preface_->find(join.definition);
    if (entry == nullptr) return;
    if (const auto place = place_in_group(entry->fields, rank_)) {
      groups_.add(join.group, hash_text(entry->fields), place->size, place->rank);
    }
  }

  void take_omission(const Omitted& omitted) {
    for (const Tally& tally : omitted.tallies) {
      sums_.balance += scales_.weight_of(tally);
      ticks_ += ticks_in(tally);
      sizes_.skip(tally);
      if (!is_call(tally)) continue;
      sums_.calls += tally.count;
      sums_.completions += tally.count;
    }
    if (!is_abridged_) return;
    survey_.events += events_in(omitted) - 1;
    // The step that was under way is not whole.
    next_cut_ = (ticks_ / ruler_.stride + 1) * ruler_.stride;
  }

  void take_sample(std::uint32_t number, EventIndex index) {
    if (latest_sample_.first != cursor_->shapes()[number].record) {
      latest_sample_ = {std::string(cursor_->shapes()[number].record),
                        *cursor_->shapes()[number].decode().as<Sample>()};
    }
    const Sample& sample = latest_sample_.second;
    if (sample.subject != Subject::parameters) return;
    const std::uint64_t share = groups_.weight_of({Counted::collectives, sample.group, 0, 0, 1});
    asked_.push_back({index, {survey_.pieces.size() - 1, sample.model, share}});
  }

  void take_answer(const Shape& shape, EventIndex target) {
    if (shape.kind == Complete::kKind) ++sums_.completions;
    if (shape.kind != Fingerprints::kKind) return;
    // Answers mostly come in the order of the questions.
    if (answered_ >= asked_.size() || asked_[answered_].index != target) {
      answered_ = std::ranges::lower_bound(asked_, target, {}, &Asked::index) - asked_.begin();
      if (answered_ == asked_.size() || asked_[answered_].index != target) return;
    }
    SampleShare sample = asked_[answered_++].sample;
    sample.share *= hash_text(shape.after_operand) | 1U;
    survey_.samples.push_back(sample);
  }

  Ruler ruler_;
  std::size_t pieces_max_;
  TapeSurvey survey_{.pieces = {{}}};
  Scales scales_;
  Scales groups_;
  Sizes sizes_{scales_, groups_};
  std::int32_t rank_ = 0;
  std::int32_t world_size_ = 0;
  std::vector<Asked> asked_;
  std::size_t answered_ = 0;
  std::pair<std::string, Sample> latest_sample_;
  Sums sums_;
  std::uint64_t ticks_ = 0;
  std::uint64_t next_cut_;
  bool is_over_ = false;

  // Of the segment in hand.
  const Preface* preface_ = nullptr;
  ColumnCursor* cursor_ = nullptr;
  bool is_abridged_ = false;
  std::vector<Effect> effects_;  // by shape
};

}  // namespace

TapeSurvey survey_tape(const TapeFiles& files, Ruler ruler, std::size_t pieces_max,
                       const Attendance* attendance) {
  Surveyor surveyor(ruler, pieces_max, attendance);
  SegmentChain chain(files, {}, Times::unwanted);
  try {
    const Columns* columns = chain.next();
    while (columns != nullptr && surveyor.add(*columns, chain.is_abridged()))
      columns = chain.next();
  } catch (const DecodeError& error) {
    chain.give_up(error);
  }
  return surveyor.finish();
}

}  // namespace ranktape
