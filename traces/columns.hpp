// A segment's records, taken apart so that what repeats is held once.
//
// An event is its shape, its time and at most one operand: the number that would make every step's
// events differ. Steps then share their shapes, which makes a segment small, and lets a reader go
// through it without decoding each event. docs/trace-format.md specifies the columns.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "traces/codec.hpp"

namespace ranktape {

struct Columns {
  std::string preface;                  // the records that are no events, each after its length
  std::string shapes;                   // each after its length
  std::vector<std::uint32_t> sequence;  // each event's shape
  std::string targets;
  std::string cuda_events;
  std::string times;  // a byte for each event
  std::string long_times;
};

// The kinds from `completed` on are the indexes of earlier events.
enum class Operand : std::uint8_t { none, recorded, used, completed, awaited, sampled };

constexpr bool is_target(Operand operand) { return operand >= Operand::completed; }

inline constexpr std::uint64_t kNewCudaEvent = 0;

struct Shape {
  std::string_view record;  // an event's, with 0 for its time
  std::uint8_t kind = 0;
  ThreadId thread = 0;
  Operand operand = Operand::none;
  // Of a CUDA event that is used: 1 for the latest to be recorded, and 0 if it is spelt out.
  std::uint64_t distance = 0;
  std::string_view before_operand;  // the fields on either side
  std::string_view after_operand;

  // Appends the record of an event of this shape.
  void write(std::int64_t since_us, std::uint64_t value, std::string& out) const;
  // Its operand is yet to be set.
  Event decode() const { return decode_event(record, 0); }
};

void set_operand(EventBody& body, std::uint64_t value);

class ColumnBuilder {
 public:
  // Throws DecodeError, having added nothing, if the record is malformed.
  void add(std::string_view record);
  std::size_t event_count() const { return columns_.sequence.size(); }
  const Columns& columns() const { return columns_; }
  Columns take() { return std::move(columns_); }

 private:
  std::uint64_t add_operand(Operand operand, std::uint64_t value);

  Columns columns_;
  std::unordered_map<std::string, std::uint32_t> numbers_;    // of shapes
  std::unordered_map<std::uint64_t, std::uint64_t> records_;  // the latest of each CUDA event
  std::uint64_t record_count_ = 0;
  std::uint64_t highest_cuda_event_ = 0;
  std::array<std::uint64_t, 3> targets_{};
  std::string shape_;
};

// Goes through the columns, which must outlive it. Throws DecodeError where they are malformed.
class ColumnCursor {
 public:
  explicit ColumnCursor(const Columns& columns);

  // Every number of the sequence is an index here.
  const std::vector<Shape>& shapes() const { return shapes_; }

  // To be called in order, for all events with CUDA events as operands or for none of them, and
  // likewise for those with targets.
  std::uint64_t take_operand(const Shape& shape) {
    if (is_target(shape.operand)) return take_target(shape.operand);
    return shape.operand == Operand::recorded ? take_record() : take_use(shape);
  }
  std::uint64_t take_target(Operand kind) {
    const std::uint64_t bits = take_number(targets_);
    return latest_targets_[static_cast<std::size_t>(kind) -
                           static_cast<std::size_t>(Operand::completed)] +=
           (bits >> 1U) ^ (0 - (bits & 1U));
  }
  std::uint64_t take_record() {
    const std::uint64_t code = take_number(cuda_events_);
    const std::uint64_t event = code == kNewCudaEvent ? highest_cuda_event_ + 1 : code - 1;
    highest_cuda_event_ = std::max(highest_cuda_event_, event);
    return recorded_.emplace_back(event);
  }
  // In place of taking them. Later targets of their kinds are then wrong.
  void skip_targets(std::size_t count);

  // Of the segment's event at `index`, which is no lower than at the last call.
  std::uint64_t time_at(std::size_t index);

 private:
  static std::uint64_t take_number(std::string_view& column) {
    if (column.empty() || static_cast<std::uint8_t>(column.front()) >= 0x80) {
      return take_long_number(column);
    }
    const auto number = static_cast<std::uint8_t>(column.front());
    column.remove_prefix(1);
    return number;
  }
  static std::uint64_t take_long_number(std::string_view& column);
  std::uint64_t take_use(const Shape& shape);

  std::vector<Shape> shapes_;
  std::string_view targets_;
  std::array<std::uint64_t, 3> latest_targets_{};
  std::string_view cuda_events_;
  std::vector<std::uint64_t> recorded_;
  std::uint64_t highest_cuda_event_ = 0;
  std::string_view times_;
  Decoder long_times_;
  std::size_t timed_ = 0;
  std::uint64_t time_us_ = 0;
};

}  // namespace ranktape
