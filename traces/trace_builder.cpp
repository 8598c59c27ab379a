#include "traces/trace_builder.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "traces/hash.hpp"
#include "traces/reader.hpp"

namespace ranktape {

void TraceBuilder::apply_gap(Tape& tape, std::size_t from) {
  const auto gap =
      std::find_if(tape.events.begin() + static_cast<std::ptrdiff_t>(from), tape.events.end(),
                   [](const Event& event) { return event.as<Gap>() != nullptr; });
  if (gap == tape.events.end()) return;
  tape.loss = "recording ended early: " + gap->as<Gap>()->reason;
  tape.events.erase(gap, tape.events.end());
}

// A reference to a kind of definition that this release does not know becomes "none".
template <class T>
Ref<T> TraceBuilder::intern(const Preface& preface, Ref<T> ref) {
  const Preface::Entry* entry = preface.find(ref);
  if (entry == nullptr) return {};
  std::uint32_t& id =
      kCitesNothing<T> ? plain_ids_[hash_text(entry->fields, T::kKind)] : ids_[ref.id];
  if (id == 0) {
    T definition = preface.decode(ref);
    for_each_ref(definition, [&](auto& cited) { cited = intern(preface, cited); });
    id = trace_.catalog.intern(std::move(definition)).id;
  }
  return {id};
}

bool TraceBuilder::decode(const Columns& columns, std::size_t first, Tape& tape) {
  const Preface preface(columns.preface);
  const std::optional<Process> process = preface.process();
  if (process) tape.process = *process;
  ids_.clear();
  ColumnCursor cursor(columns);
  constexpr std::size_t kUnseen = ~std::size_t{0};
  std::vector<std::size_t> first_uses(cursor.shapes().size(), kUnseen);
  for (std::size_t index = 0; index < columns.sequence.size(); ++index) {
    const Shape& shape = cursor.shapes()[columns.sequence[index]];
    const std::uint64_t operand = cursor.take_operand(shape);
    if (index < first) continue;
    std::size_t& first_use = first_uses[columns.sequence[index]];
    Event event = first_use == kUnseen ? shape.decode() : tape.events[first_use];
    if (first_use == kUnseen) {
      const auto renumber = [&](auto& ref) { ref = intern(preface, ref); };
      std::visit([&](auto& body) { for_each_ref(body, renumber); }, event.body);
      first_use = tape.events.size();
    }
    event.time_us = cursor.time_at(index);
    if (shape.operand != Operand::none) set_operand(event.body, operand);
    tape.events.push_back(std::move(event));
  }
  return process.has_value();
}

void TraceBuilder::read(const TapeFiles& files, Tape& tape, Bookmark& mark) {
  // Damage may have been a copy in progress.
  if (!std::exchange(tape.loss, "").empty()) mark = {};
  tape.events.resize(mark.events);
  // The ranks of a job have tapes of about one length, and growing one copies it.
  if (tape.events.empty() && !trace_.tapes.empty()) {
    const std::size_t length = trace_.tapes.back().events.size();
    tape.events.reserve(length + length / 16);
  }
  SegmentChain chain(files, mark.place);
  while (const Columns* columns = chain.next()) {
    if (chain.place().segment != mark.place.segment) {
      mark.place = chain.place();
      mark.events_before = mark.events;
    }
    try {
      if (chain.follows() && columns->sequence.size() < mark.events - mark.events_before) {
        throw DecodeError("it has become shorter");
      }
      const Preface preface(columns->preface);
      mark.knows_process |= preface.process().has_value();
      decode(*columns, mark.events - mark.events_before, tape);
      // Such a segment only tells whose tape this is.
      if (const auto identity = chain.follows() ? std::nullopt : preface.restated_identity()) {
        tape.process.rank = identity->rank;
        tape.process.world_size = identity->world_size;
      }
    } catch (const DecodeError& error) {
      chain.give_up(error);
    }
    apply_gap(tape, mark.events);
    mark.events = tape.events.size();
    if (!tape.loss.empty()) return;
  }
  tape.loss = chain.loss();
  if (chain.last_word()) tape.events.push_back(*chain.last_word());
}

void TraceBuilder::add(Tape tape, const TapeFiles& files, bool knows_process) {
  if (knows_process) {
    trace_.tapes.push_back(std::move(tape));
  } else {
    trace_.unreadable.push_back(
        tape.loss.empty() ? files.first().string() + ": it does not say who wrote it" : tape.loss);
  }
}

void TraceBuilder::finish() {
  if (trace_.tapes.empty() && !trace_.unreadable.empty()) {
    throw InputError(trace_.unreadable.front());
  }
  std::sort(trace_.tapes.begin(), trace_.tapes.end(), [](const Tape& one, const Tape& other) {
    return std::tie(one.process.start_us, one.id) < std::tie(other.process.start_us, other.id);
  });
}

}  // namespace ranktape
