#include "traces/long/survey.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "traces/hash.hpp"
#include "traces/long/routine.hpp"
#include "traces/long/sizes.hpp"
#include "traces/prefetch.hpp"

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
    targets_passed_ = 0;
    questions_.clear();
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
    kAnswer = 8,
    kSample = 16,
    kOpener = 32,  // a cut may come before it
    kAlways = kUnprepared | kLasting | kTick | kAnswer | kSample,
  };
  // Four counts in one number, so that an event takes one addition.
  struct Counts {
    static constexpr std::size_t kEventsMax = 1U << 14U;  // that none can overflow in
    static constexpr std::uint64_t kCall = 1;
    static constexpr std::uint64_t kCompletion = kCall << 16U;
    static constexpr std::uint64_t kTarget = kCall << 32U;
    static constexpr std::uint64_t kDeeper = kCall << 48U;
  };
  struct alignas(kCacheLineBytes) Effect {
    std::uint64_t factor = 1;  // of the hashes so far; with no terms, it changes nothing
    std::uint64_t term = 0;
    std::uint64_t weight = 0;  // only with a channel
    std::uint64_t counts = 0;
    Sizes::Parts parts;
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
    const std::uint32_t* at = sequence.data();
    const std::uint32_t* const end = at + sequence.size();
    while (at != end) {
      if ((effects_[*at].flags & watched_flags()) != 0) {
        look_at(*at, survey_.events + (at - sequence.data()));
        if (is_over_) return;
      }
      at = add_up(at, at + std::min<std::size_t>(end - at, Counts::kEventsMax));
    }
  }

  // The first event, and all after it that need no closer look. Returns where it stopped.
  [[gnu::noinline]] const std::uint32_t* add_up(const std::uint32_t* at, const std::uint32_t* end) {
    const Effect* effects = effects_.data();
    const std::uint8_t watched = watched_flags();
    std::uint64_t* turns = sizes_.turns();
    Conduct conduct = sums_.conduct;
    std::uint64_t balance = sums_.balance;
    std::uint64_t counts = 0;
    for (const Effect* effect = effects + *at;;) {
      conduct.exact = conduct.exact * effect->factor + effect->term;
      conduct.form = conduct.form * effect->factor + effect->parts.form;
      counts += effect->counts;
      if (const std::uint32_t channel = effect->parts.channel; channel != 0) {
        conduct.discord += effect->parts.weight * (turns[channel] += Sizes::kTurn);
        balance += effect->weight;
      }
      if (++at == end) break;
      effect = effects + *at;
      if ((effect->flags & watched) != 0) break;
    }
    sums_.conduct = conduct;
    sums_.balance = balance;
    sums_.calls += static_cast<std::uint16_t>(counts);
    sums_.completions += static_cast<std::uint16_t>(counts / Counts::kCompletion);
    targets_passed_ += static_cast<std::uint16_t>(counts / Counts::kTarget);
    sums_.depth += static_cast<std::int16_t>(counts / Counts::kDeeper);
    return at;
  }

  std::uint8_t watched_flags() const { return ticks_ >= next_cut_ ? kAlways | kOpener : kAlways; }

  void look_at(std::uint32_t number, EventIndex index) {
    const Shape& shape = cursor_->shapes()[number];
    Effect& effect = effects_[number];
    if (effect.flags == kUnprepared) prepare(shape, effect);
    if ((effect.flags & kOpener) != 0 && ticks_ >= next_cut_) cut(index);
    if ((effect.flags & kTick) != 0) ++ticks_;
    if ((effect.flags & kLasting) != 0) take_lasting(shape.decode());
    if ((effect.flags & kSample) != 0) take_sample(number, index);
    if ((effect.flags & kAnswer) != 0) take_answer(shape);
  }

  void cut(EventIndex index) {
    // A tape may resume, after dropped segments, within a span.
    if (sums_.depth > 0) return;
    sums_.depth = 0;
    const std::uint64_t number = ticks_ / ruler_.stride;
    next_cut_ = (number + 1) * ruler_.stride;
    survey_.pieces.back().conduct = std::exchange(sums_.conduct, {});
    survey_.pieces.push_back(
        {number, index, sums_.balance, {}, sums_.calls, sums_.completions, survey_.open_samples});
    is_over_ = survey_.has_too_many_pieces = survey_.pieces.size() > pieces_max_;
  }

  void prepare(const Shape& shape, Effect& effect) {
    effect.flags = 0;
    if (habit_of(shape.kind) != Habit::incidental) {
      effect.term = hash_text(shape.record);
      effect.parts = sizes_.parts_of(shape, *preface_);
      effect.factor = hash_of(effect.parts.form) | 1U;
    }
    const bool has_operand = shape.operand != Operand::none;
    switch (shape.kind) {
      case Call::kKind: weigh(*shape.decode().as<Call>(), effect); break;
      case SpanBegin::kKind:
      case GroupStart::kKind:
      case BackwardBegin::kKind: effect.counts = Counts::kDeeper; [[fallthrough]];
      case ModelInput::kKind: effect.flags = kOpener; break;
      case SpanEnd::kKind:
      case GroupEnd::kKind:
      case BackwardEnd::kKind: effect.counts = 0 - Counts::kDeeper; break;
      case OptimizerStep::kKind:
        effect.flags = ruler_.tick == Ruler::Tick::optimizer_step ? kTick : 0;
        break;
      case Sample::kKind: effect.flags = kSample; break;
      case WaitCall::kKind: effect.counts = has_operand ? Counts::kTarget : 0; break;
      case Complete::kKind:
        effect.counts = has_operand ? Counts::kTarget + Counts::kCompletion : 0;
        break;
      case Fingerprints::kKind: effect.flags = has_operand ? kAnswer : 0; break;
      default: effect.flags = habit_of(shape.kind) == Habit::lasting ? kLasting : 0;
    }
  }

  void weigh(const Call& call, Effect& effect) {
    const Tally tally = tally_of(call);
    effect.weight = scales_.weight_of(tally);
    effect.counts = tally.count * Counts::kCall;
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
    questions_.clear();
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
    ++survey_.open_samples;
    const auto [entry, is_new] = questions_.try_emplace(number);
    std::optional<SampleShare>& question = entry->second;
    if (is_new) {
      const Sample sample = *cursor_->shapes()[number].decode().as<Sample>();
      if (sample.subject == Subject::parameters) {
        question = {0, sample.model,
                    groups_.weight_of({Counted::collectives, sample.group, 0, 0, 1})};
      }
    }
    if (question)
      asked_.push_back({index, {survey_.pieces.size() - 1, question->model, question->share}});
  }

  void take_answer(const Shape& shape) {
    --survey_.open_samples;
    cursor_->skip_targets(std::exchange(targets_passed_, 0));
    const EventIndex target = cursor_->take_target(shape.operand);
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
  Sums sums_;
  std::uint64_t ticks_ = 0;
  std::uint64_t next_cut_;
  bool is_over_ = false;

  // Of the segment in hand.
  const Preface* preface_ = nullptr;
  ColumnCursor* cursor_ = nullptr;
  bool is_abridged_ = false;
  std::vector<Effect> effects_;                                    // by shape
  std::map<std::uint32_t, std::optional<SampleShare>> questions_;  // by a Sample's shape
  std::size_t targets_passed_ = 0;                                 // since the last that was taken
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
