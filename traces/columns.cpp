#include "traces/columns.hpp"

#include <algorithm>

#include "traces/member_runs.hpp"
#include "traces/segment.hpp"

namespace ranktape {
namespace {

constexpr std::uint8_t kLongTime = 255;
constexpr std::size_t kShapeBytesUsual = 12;

struct Parsed {
  Shape shape;  // whose distance is the operand as the record has it
  std::int64_t since_us = 0;
};

Operand skip_to_operand(std::uint8_t kind, Decoder& fields) {
  if (fields.at_end()) return Operand::none;
  switch (kind) {
    case EventRecord::kKind: return Operand::recorded;
    case EventDestroy::kKind: return Operand::used;
    case Complete::kKind: return Operand::completed;
    case WaitCall::kKind: return Operand::awaited;
    case Fingerprints::kKind: return Operand::sampled;
    case StreamWait::kKind: fields.get<StreamId>(); return Operand::used;
    case Synchronize::kKind:
    case QueryDone::kKind:
      return fields.get<Target>() == Target::event ? Operand::used : Operand::none;
    default: return Operand::none;
  }
}

Parsed parse(std::string_view record) {
  Decoder decoder(record);
  Parsed parsed{{record, decoder.get<std::uint8_t>()}};
  Shape& shape = parsed.shape;
  decoder.get(shape.thread);
  decoder.get(parsed.since_us);
  shape.before_operand = decoder.rest();
  const Operand operand = skip_to_operand(shape.kind, decoder);
  if (operand == Operand::none || decoder.at_end()) return parsed;
  shape.operand = operand;
  shape.before_operand.remove_suffix(decoder.rest().size());
  shape.distance = is_target(operand) ? decoder.get<EventIndex>() : decoder.get<CudaEventId>();
  shape.after_operand = decoder.rest();
  return parsed;
}

}  // namespace

void Shape::write(std::int64_t since_us, std::uint64_t value, std::string& out) const {
  Encoder encoder(out);
  encoder.put(kind);
  encoder.put(thread);
  encoder.put(since_us);
  out += before_operand;
  if (operand == Operand::none) return;
  encoder.put(value);
  out += after_operand;
}

void set_operand(EventBody& body, std::uint64_t value) {
  const auto number = static_cast<CudaEventId>(value);
  std::visit(Overloaded{[&](EventRecord& event) { event.event = number; },
                        [&](EventDestroy& event) { event.event = number; },
                        [&](StreamWait& event) { event.event = number; },
                        [&](Synchronize& event) { event.id = number; },
                        [&](QueryDone& event) { event.id = number; },
                        [&](Complete& event) { event.call = value; },
                        [&](WaitCall& event) { event.call = value; },
                        [&](Fingerprints& event) { event.sample = value; }, [](auto&) {}},
             body);
}

void ColumnBuilder::add(std::string_view record) {
  Decoder head(record);
  const auto kind = head.get<std::uint8_t>();
  if (kind == ProcessGroup::kKind) {
    head.get<std::uint32_t>();
    if (const auto shorter = with_member_runs(head.rest())) {
      record.remove_suffix(head.rest().size());
      return Encoder(columns_.preface).put(std::string(record) + *shorter);
    }
  }
  if (!segment::is_event_kind(kind)) return Encoder(columns_.preface).put(record);
  const auto [shape, since_us] = parse(record);
  shape_.clear();
  shape.write(0, add_operand(shape.operand, shape.distance), shape_);
  const auto [entry, is_new] = numbers_.try_emplace(shape_, numbers_.size());
  if (is_new) Encoder(columns_.shapes).put(shape_);
  columns_.sequence.push_back(entry->second);

  const bool is_long = since_us < 0 || since_us >= kLongTime;
  columns_.times.push_back(static_cast<char>(is_long ? kLongTime : since_us));
  if (is_long) Encoder(columns_.long_times).put(since_us);
}

// Returns what stays in the shape.
std::uint64_t ColumnBuilder::add_operand(Operand operand, std::uint64_t value) {
  if (operand == Operand::recorded) {
    Encoder(columns_.cuda_events).put(value == highest_cuda_event_ + 1 ? kNewCudaEvent : value + 1);
    highest_cuda_event_ = std::max(highest_cuda_event_, value);
    records_[value] = record_count_++;
  } else if (operand == Operand::used) {
    const auto record = records_.find(value);
    if (record != records_.end()) return record_count_ - record->second;
    Encoder(columns_.cuda_events).put(value);
  } else if (is_target(operand)) {
    std::uint64_t& latest =
        targets_[static_cast<std::size_t>(operand) - static_cast<std::size_t>(Operand::completed)];
    Encoder(columns_.targets).put(static_cast<std::int64_t>(value - latest));
    latest = value;
  }
  return 0;
}

ColumnCursor::ColumnCursor(const Columns& columns)
    : targets_(columns.targets),
      cuda_events_(columns.cuda_events),
      times_(columns.times),
      long_times_(columns.long_times) {
  shapes_.reserve(columns.shapes.size() / kShapeBytesUsual);
  recorded_.reserve(cuda_events_.size());
  for (Decoder all(columns.shapes); !all.at_end();) {
    shapes_.push_back(parse(all.get<std::string_view>()).shape);
    if (!segment::is_event_kind(shapes_.back().kind)) throw DecodeError("a shape is no event's");
  }
  // The top bit is set if any is too high. Unlike a maximum, this takes a cycle for four numbers.
  const auto last = static_cast<std::uint32_t>(shapes_.size() - 1);
  std::uint32_t excess = 0;
  for (const std::uint32_t number : columns.sequence) excess |= number | (last - number);
  if (excess > INT32_MAX) throw DecodeError("an event has no shape");
}

std::uint64_t ColumnCursor::take_long_number(std::string_view& column) {
  Decoder decoder(column);
  const auto number = decoder.get<std::uint64_t>();
  column = decoder.rest();
  return number;
}

void ColumnCursor::skip_targets(std::size_t count) {
  std::size_t at = 0;
  for (; count > 0 && at < targets_.size(); ++at) {
    count -= static_cast<std::uint8_t>(targets_[at]) < 0x80 ? 1 : 0;
  }
  targets_.remove_prefix(at);
}

std::uint64_t ColumnCursor::take_use(const Shape& shape) {
  if (shape.operand == Operand::none) return 0;
  if (shape.distance > recorded_.size()) throw DecodeError("a CUDA event was never recorded");
  if (shape.distance > 0) return recorded_[recorded_.size() - shape.distance];
  Decoder decoder(cuda_events_);
  const auto event = decoder.get<CudaEventId>();
  cuda_events_ = decoder.rest();
  return event;
}

std::uint64_t ColumnCursor::time_at(std::size_t index) {
  if (index >= times_.size()) throw DecodeError("an event has no time");
  std::uint64_t sum = 0;
  std::uint64_t long_ones = 0;
  std::size_t at = timed_;
  // In blocks whose sums fit narrow numbers, of which a vector holds many.
  for (constexpr std::size_t kBlock = 128; at + kBlock <= index; at += kBlock) {
    std::uint16_t block_sum = 0;
    std::uint8_t block_long_ones = 0;
    for (std::size_t each = 0; each < kBlock; ++each) {
      const auto time = static_cast<std::uint8_t>(times_[at + each]);
      block_sum += time;
      block_long_ones += time == kLongTime ? 1 : 0;
    }
    sum += block_sum;
    long_ones += block_long_ones;
  }
  for (; at <= index; ++at) {
    sum += static_cast<std::uint8_t>(times_[at]);
    long_ones += static_cast<std::uint8_t>(times_[at]) == kLongTime ? 1 : 0;
  }
  for (; long_ones > 0; --long_ones)
    sum += static_cast<std::uint64_t>(long_times_.get<std::int64_t>()) - kLongTime;
  timed_ = std::max(timed_, index + 1);
  return time_us_ += sum;
}

}  // namespace ranktape
