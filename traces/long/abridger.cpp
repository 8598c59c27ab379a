#include "traces/long/abridger.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "traces/long/routine.hpp"
#include "traces/tape_files.hpp"

namespace ranktape {
namespace {

// Where an event stands, as far as counting calls goes. Threads rarely share that at one moment.
enum SpanState : std::uint8_t { kOutside, kInCollective, kInMessage, kUnchanged };

constexpr bool makes_communicator(std::uint8_t kind) {
  return kind == CommCreate::kKind || kind == CommSplit::kKind || kind == CommShrink::kKind ||
         kind == CommEnd::kKind;
}

}  // namespace

// Over one segment.
class Abridger::Pass {
 public:
  Pass(Abridger& whole, const Columns& columns)
      : whole_(whole),
        sequence_(columns.sequence),
        preface_(columns.preface),
        cursor_(columns),
        uses_(cursor_.shapes().size()),
        is_cited_(uses_.size()) {
    if (!preface_.process_record().empty() && !std::exchange(whole_.has_process_, true)) {
      whole_.builder_.add(preface_.process_record());
    }
    for (std::size_t number = 0; number < uses_.size(); ++number) prepare(number);
    if (std::ranges::any_of(uses_, [](const Use& use) { return use.next_state() == kOutside; })) {
      const auto first = std::ranges::find_if(sequence_, [&](std::uint32_t number) {
        return uses_[number].next_state() != kUnchanged;
      });
      if (first != sequence_.end() && uses_[*first].next_state() == kOutside)
        state_ = kInCollective;
    }
  }

  // All of it joins the omission under way.
  void take_in_abridged() {
    while (at_ < sequence_.size()) {
      const Shape& shape = cursor_.shapes()[sequence_[at_]];
      if (shape.kind != Omitted::kKind) {
        omit(at_ + 1);
        continue;
      }
      const Event event = shape.decode();
      for (const Tally& each : event.as<Omitted>()->tallies) {
        whole_.count(each.what, each.count, each.id, each.peer, each.tag);
      }
      whole_.is_dropped_ = true;
      whole_.next_ += events_in(*event.as<Omitted>());
      ++at_;
    }
  }

  void run() {
    const std::vector<Stretch>& kept = whole_.kept_;
    while (at_ < sequence_.size() && !whole_.is_done()) {
      const EventIndex next = whole_.next_;
      const auto stretch = std::ranges::upper_bound(kept, next, {}, &Stretch::end);
      const bool is_kept = stretch != kept.end() && stretch->begin <= next;
      const EventIndex end = std::min(whole_.limit_, stretch == kept.end() ? whole_.limit_
                                                     : is_kept             ? stretch->end
                                                                           : stretch->begin);
      const std::size_t stop = at_ + std::min<EventIndex>(end - next, sequence_.size() - at_);
      if (is_kept) {
        copy(stop);
        continue;
      }
      omit(stop);
      for (const std::size_t number : routine_) tally(number);
    }
  }

 private:
  enum Attention : std::uint8_t { kRecord = 1, kTarget = 2, kUse = 4, kLook = 8, kReturn = 16 };
  struct Use {
    std::array<std::uint32_t, 3> counts{};  // by SpanState
    // The next state is the bits of this one that are kept, with these others.
    std::uint8_t state_kept = kUnchanged;
    std::uint8_t state_set = 0;
    std::uint8_t attention = 0;
    Operand operand = Operand::none;

    void leads_to(SpanState state) {
      state_kept = 0;
      state_set = state;
    }
    SpanState next_state() const { return static_cast<SpanState>(state_kept | state_set); }
  };

  static std::uint8_t attention_for(const Shape& shape) {
    if (is_target(shape.operand)) return kTarget;
    if (shape.operand == Operand::recorded) return kRecord;
    // One that is told by its distance takes nothing from the columns.
    if (shape.operand == Operand::used && shape.distance == 0) return kUse;
    if (shape.kind == Return::kKind) return kReturn;
    const bool needs_a_look = habit_of(shape.kind) == Habit::lasting ||
                              shape.kind == GroupStart::kKind || shape.kind == GroupEnd::kKind ||
                              shape.kind == OptimizerSettings::kKind;
    return needs_a_look ? kLook : 0;
  }

  void prepare(std::size_t number) {
    const Shape& shape = cursor_.shapes()[number];
    Use& use = uses_[number];
    use.attention = attention_for(shape);
    use.operand = shape.operand;
    if (shape.kind == SpanEnd::kKind) use.leads_to(kOutside);
    if (shape.kind == SpanBegin::kKind) {
      use.leads_to(is_point_to_point(operation_of(shape).signature.function) ? kInMessage
                                                                             : kInCollective);
    }
    // Most shapes of a long tape are fingerprints, which count for nothing.
    if (habit_of(shape.kind) == Habit::routine) routine_.push_back(number);
  }

  Operation operation_of(const Shape& span) const {
    return preface_.decode(span.decode().as<SpanBegin>()->operation);
  }

  void copy(std::size_t stop) {
    whole_.end_omission();
    state_ = kOutside;
    for (; at_ < stop; ++at_, ++whole_.next_) {
      const Shape& shape = cursor_.shapes()[sequence_[at_]];
      const std::uint64_t operand = cursor_.take_operand(shape);
      const auto value = is_target(shape.operand) ? whole_.splices_.place_of(operand) : operand;
      if (!value) continue;
      whole_.splices_.add(whole_.next_, whole_.builder_.event_count());
      put(*value);
    }
  }

  void omit(std::size_t stop) {
    const std::size_t first = at_;
    const EventIndex base = whole_.next_ - at_;
    const std::size_t put_before = whole_.builder_.event_count();
    const EventIndex kept_end = whole_.splices_.end();
    for (bool awaits_return = true; at_ < stop; ++at_) {
      const std::optional<std::uint64_t> target = pass_by(stop, kept_end, awaits_return);
      if (at_ == stop) break;
      const Shape& shape = cursor_.shapes()[sequence_[at_]];
      if (target) {
        // What became of a kept call, or of a kept sample, is worth knowing.
        const auto place = whole_.splices_.place_of(*target);
        if (place && shape.operand != Operand::awaited) put(*place);
      } else if (shape.operand == Operand::used && shape.distance == 0) {
        cursor_.take_operand(shape);
      } else {
        awaits_return = look_at(shape, base + at_);
      }
    }
    whole_.next_ = base + stop;
    whole_.count(Counted::events, stop - first - (whole_.builder_.event_count() - put_before));
  }

  // Counts events, up to and with the first that needs more. Returns its target, if it has one.
  [[gnu::noinline]] std::optional<std::uint64_t> pass_by(std::size_t stop, EventIndex kept_end,
                                                         bool awaits_return) {
    const std::uint8_t watched = kRecord | kTarget | kUse | kLook | (awaits_return ? kReturn : 0);
    const std::uint32_t* at = sequence_.data() + at_;
    const std::uint32_t* const end = sequence_.data() + stop;
    Use* uses = uses_.data();
    std::size_t state = state_;
    std::optional<std::uint64_t> target;
    for (; at != end; ++at) {
      Use& use = uses[*at];
      ++use.counts[state];
      state = (state & use.state_kept) | use.state_set;
      if ((use.attention & watched) == 0) continue;
      if (use.attention == kRecord) {
        cursor_.take_record();
      } else if (use.attention != kTarget) {
        break;
      } else if (const std::uint64_t index = cursor_.take_target(use.operand); index < kept_end) {
        target = index;
        break;
      }
    }
    at_ = at - sequence_.data();
    state_ = state;
    return target;
  }

  // Returns whether any thread's Return is to be kept. Communicators that one thread makes together
  // stay in their group, or else the first would wait for the second.
  bool look_at(const Shape& shape, EventIndex index) {
    Thread& thread = whole_.threads_[shape.thread];
    const bool awaited = std::exchange(thread.awaits_return, false);
    if (shape.kind == Return::kKind) {
      if (awaited) put(0);
    } else if (shape.kind == GroupStart::kKind) {
      ++thread.depth;
    } else if (shape.kind == GroupEnd::kKind) {
      if (thread.depth > 0 && --thread.depth == 0 && std::exchange(thread.is_group_kept, false)) {
        put(0);
        thread.awaits_return = true;
      }
    } else if (shape.kind == OptimizerSettings::kKind) {
      remember_settings(shape, index);
    } else if (makes_communicator(shape.kind)) {
      if (thread.depth > 0 && !std::exchange(thread.is_group_kept, true)) {
        whole_.put({shape.thread, cursor_.time_at(at_), GroupStart{}});
      }
      put(0);
      thread.awaits_return = thread.depth == 0;
    } else {
      put(0);
      thread.awaits_return = awaited;
    }
    return std::ranges::any_of(whole_.threads_,
                               [](const auto& each) { return each.second.awaits_return; });
  }

  // A schedule changes the rate at every step, and only the latest matters.
  void remember_settings(const Shape& shape, EventIndex index) {
    const Event event = shape.decode();
    const auto& made = *event.as<OptimizerSettings>();
    define(made.stack);
    for (const Setting& change : made.changes) {
      whole_.settings_[{made.optimizer, change.name}] = {
          index, {event.thread, 0, OptimizerSettings{made.optimizer, {change}, made.stack}}};
    }
  }

  void tally(std::size_t number) {
    const auto counts = std::exchange(uses_[number].counts, {});
    const std::uint64_t all = counts[kOutside] + counts[kInCollective] + counts[kInMessage];
    if (all == 0) return;
    const Shape& shape = cursor_.shapes()[number];
    switch (shape.kind) {
      case Call::kKind: return tally_calls(*shape.decode().as<Call>(), counts, all);
      case SpanBegin::kKind: return tally_spans(operation_of(shape), all);
      case BackwardEnd::kKind: return whole_.count(Counted::backward_passes, all);
      case ModelInput::kKind:
        return whole_.count(Counted::forward_passes, all, shape.decode().as<ModelInput>()->model);
      case OptimizerStep::kKind:
        return whole_.count(Counted::optimizer_steps, all,
                            shape.decode().as<OptimizerStep>()->model);
      default: return;
    }
  }

  void tally_calls(const Call& call, const std::array<std::uint32_t, 3>& counts,
                   std::uint64_t all) {
    const Tally one = tally_of(call);
    whole_.count(one.what, one.count * all, one.id, one.peer, one.tag);
    if (one.what == Counted::collectives) return whole_.count(Counted::calls, counts[kOutside]);
    whole_.late_messages_ += counts[kOutside];
    whole_.unsent_messages_ -= counts[kInMessage];
  }

  void tally_spans(const Operation& operation, std::uint64_t all) {
    whole_.count(Counted::calls, all);
    const Signature& signature = operation.signature;
    if (is_point_to_point(signature.function)) {
      whole_.unsent_messages_ += all;
      return whole_.count(
          signature.function == Function::send ? Counted::group_sends : Counted::group_receives,
          all, operation.group, signature.peer, signature.tag);
    }
    whole_.count(Counted::operations, all, operation.group);
    const auto& tensors = operation.inputs.empty() ? operation.outputs : operation.inputs;
    if (signature.function != Function::barrier && !tensors.empty() &&
        preface_.decode(tensors.front()).device == "cpu") {
      whole_.count(Counted::host_operations, all, operation.group);
    }
  }

  template <class T>
  void define(Ref<T> ref) {
    const Preface::Entry* entry = preface_.find(ref);
    if (entry == nullptr || !whole_.defined_.insert(ref.id).second) return;
    if constexpr (!kCitesNothing<T>) {
      T definition = preface_.decode(ref);
      for_each_ref(definition, [&](auto cited) { define(cited); });
    }
    whole_.builder_.add(entry->record);
  }

  // The event in hand.
  void put(std::uint64_t operand) {
    const Shape& shape = cursor_.shapes()[sequence_[at_]];
    if (shape.operand == Operand::none && !is_cited_[sequence_[at_]]) {
      is_cited_[sequence_[at_]] = true;
      Event event = shape.decode();
      std::visit([&](auto& body) { for_each_ref(body, [&](auto ref) { define(ref); }); },
                 event.body);
    }
    const std::uint64_t time_us = cursor_.time_at(at_);
    whole_.record_.clear();
    shape.write(static_cast<std::int64_t>(time_us - std::exchange(whole_.time_us_, time_us)),
                operand, whole_.record_);
    whole_.builder_.add(whole_.record_);
  }

  Abridger& whole_;
  const std::vector<std::uint32_t>& sequence_;
  Preface preface_;
  ColumnCursor cursor_;
  std::vector<Use> uses_;             // by shape
  std::vector<std::size_t> routine_;  // shapes
  std::vector<bool> is_cited_;
  std::size_t at_ = 0;
  std::uint32_t state_ = kOutside;
};

void Abridger::add(const Columns& columns, bool is_abridged) {
  Pass pass(*this, columns);
  is_abridged ? pass.take_in_abridged() : pass.run();
}

Columns Abridger::finish(bool is_dropped) {
  is_dropped_ |= is_dropped;
  // The next segment may make communicators in a group that is open here.
  for (const auto& [id, thread] : threads_) {
    for (std::uint32_t depth = thread.is_group_kept ? 1 : 0; is_dropped && depth < thread.depth;
         ++depth) {
      put({id, time_us_, GroupStart{}});
      --tallies_[{Counted::events, 0, 0, 0}];
    }
  }
  end_omission();
  return builder_.take();
}

void Abridger::put(const Event& event) {
  record_.clear();
  encode_event(event, std::exchange(time_us_, event.time_us), record_);
  builder_.add(record_);
}

void Abridger::count(Counted what, std::uint64_t count, std::uint32_t id, std::int32_t peer,
                     std::int32_t tag) {
  if (count != 0) tallies_[{what, id, peer, tag}] += count;
}

void Abridger::end_omission() {
  std::multimap<EventIndex, Event> setters;
  for (auto& [name, setter] : std::exchange(settings_, {})) {
    setters.emplace(setter.index, std::move(setter.event));
  }
  for (auto& [index, event] : setters) put({event.thread, time_us_, std::move(event.body)});
  if (!setters.empty()) tallies_[{Counted::events, 0, 0, 0}] -= setters.size();
  // A batch's messages reach the library after their spans, and are no further calls.
  const auto unsent = static_cast<std::int64_t>(std::exchange(unsent_messages_, 0));
  const auto late = static_cast<std::int64_t>(std::exchange(late_messages_, 0));
  count(Counted::calls, std::max<std::int64_t>(late - std::max<std::int64_t>(unsent, 0), 0));
  threads_.clear();
  if (tallies_.empty()) return;

  Omitted omitted{{}, std::exchange(is_dropped_, false)};
  for (const auto& [key, count] : std::exchange(tallies_, {})) {
    const auto [what, id, peer, tag] = key;
    omitted.tallies.push_back({what, id, peer, tag, count});
  }
  put({0, time_us_, std::move(omitted)});
}

}  // namespace ranktape
