#include "traces/import/pickle.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>

#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

// As Python's pickletools names them.
enum Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kMemoize = 0x94,
  kFrame = 0x95,
};

std::string why_refused(std::uint8_t opcode) {
  constexpr std::array<std::pair<std::uint8_t, const char*>, 13> kCodeOpcodes{{
      {'c', "GLOBAL"},
      {0x93, "STACK_GLOBAL"},
      {'R', "REDUCE"},
      {'b', "BUILD"},
      {'i', "INST"},
      {'o', "OBJ"},
      {0x81, "NEWOBJ"},
      {0x92, "NEWOBJ_EX"},
      {0x82, "EXT1"},
      {0x83, "EXT2"},
      {0x84, "EXT4"},
      {'P', "PERSID"},
      {'Q', "BINPERSID"},
  }};
  for (const auto& [known, name] : kCodeOpcodes) {
    if (known == opcode) {
      return fmt::format("the pickle opcode {} names or calls code; a dump holds plain data only",
                         name);
    }
  }
  return fmt::format("no dump uses the pickle opcode {:#04x}", opcode);
}

// A dump of a large job has some 80 million opcodes, so this is one function whose state stays in
// registers.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, Tree& tree)
      : begin_(bytes.data()), end_(begin_ + bytes.size()), tree_(tree) {}

  [[gnu::flatten]] Value run() {
    const char* at = begin_;
    Value* top = stack_.data();  // the first free place
    Value* floor = top;          // where the latest mark stands
    Value* ceiling = top + stack_.size();
    std::array<std::size_t, kDepthMax> marks{};
    std::size_t depth = 0;

    for (;;) {
      // Most opcodes recall a key or a frame, and they come in runs.
      const std::span<const Value> memo = memo_;
      for (; end_ - at >= 2 && at[0] == kBinGet && top != ceiling; at += 2) {
        const auto slot = static_cast<std::uint8_t>(at[1]);
        if (slot >= memo.size()) break;
        *top++ = memo[slot];
      }

      const char* const opcode = at;
      const auto take = [&](std::size_t count) {
        if (static_cast<std::size_t>(end_ - at) < count) fail(end_, "the pickle is cut short");
        return std::string_view((at += count) - count, count);
      };
      const auto take_as = [&]<class T>(T number) {
        std::memcpy(&number, take(sizeof number).data(), sizeof number);
        return number;
      };
      const auto last = [&](std::ptrdiff_t count) {
        if (top - floor < count) fail(opcode, "an opcode lacks its operands");
        return top - count;
      };
      const auto end_mark = [&] {
        if (depth == 0) fail(opcode, "an opcode lacks its mark");
        Value* const first = floor;
        floor = stack_.data() + marks[--depth];
        return first;
      };
      // Moves the values from `first` up into the container below them.
      const auto fill = [&](Value* first, Value::Kind kind) {
        const bool is_odd = kind == Value::Kind::map && (top - first) % 2 != 0;
        if (first == floor || first[-1].kind != kind || is_odd) {
          fail(opcode, "these items do not fit what they are added to");
        }
        tree_.append(first[-1], {first, top});
        top = first;
        check_size(opcode);
      };
      const auto make_tuple = [&](Value* first) {
        const Value tuple = tree_.add_container(Value::Kind::list, opcode - begin_);
        tree_.append(tuple, {first, top});
        top = first;
        *top++ = tuple;
        check_size(opcode);
      };

      if (top == ceiling) {
        const std::ptrdiff_t marked = floor - stack_.data();
        top = grow_stack(opcode);
        floor = stack_.data() + marked;
        ceiling = stack_.data() + stack_.size();
      }
      switch (take_as(std::uint8_t{})) {
        case kBinGet: *top++ = recall(opcode, take_as(std::uint8_t{})); break;
        case kLongBinGet: *top++ = recall(opcode, take_as(std::uint32_t{})); break;
        case kBinPut: memoize(opcode, take_as(std::uint8_t{}), *last(1)); break;
        case kLongBinPut: memoize(opcode, take_as(std::uint32_t{}), *last(1)); break;
        case kMemoize: memoize(opcode, memo_.size(), *last(1)); break;
        case kBinInt1: *top++ = integer(take_as(std::uint8_t{})); break;
        case kBinInt2: *top++ = integer(take_as(std::uint16_t{})); break;
        case kBinInt: *top++ = integer(take_as(std::int32_t{})); break;
        case kLong1: *top++ = long_integer(take(take_as(std::uint8_t{}))); break;
        case kNewTrue: *top++ = integer(1); break;
        case kNewFalse: *top++ = integer(0); break;
        case kNone: *top++ = {}; break;
        case kBinFloat:
          take(sizeof(double));
          *top++ = {Value::Kind::other};
          break;
        case kBinUnicode:
        case kBinBytes: *top++ = tree_.add_text(take(take_as(std::uint32_t{}))); break;
        case kShortBinUnicode:
        case kShortBinBytes: *top++ = tree_.add_text(take(take_as(std::uint8_t{}))); break;
        case kEmptyDict: *top++ = tree_.add_container(Value::Kind::map, opcode - begin_); break;
        case kEmptyList:
        case kEmptySet:
        case kEmptyTuple: *top++ = tree_.add_container(Value::Kind::list, opcode - begin_); break;
        case kMark:
          if (depth == kDepthMax) fail(opcode, "it is nested deeper than the limit of ", kDepthMax);
          marks[depth++] = floor - stack_.data();
          floor = top;
          break;
        case kAppends:
        case kAddItems: fill(end_mark(), Value::Kind::list); break;
        case kSetItems: fill(end_mark(), Value::Kind::map); break;
        case kAppend: fill(last(1), Value::Kind::list); break;
        case kSetItem: fill(last(2), Value::Kind::map); break;
        case kTuple: make_tuple(end_mark()); break;
        case kTuple1: make_tuple(last(1)); break;
        case kTuple2: make_tuple(last(2)); break;
        case kTuple3: make_tuple(last(3)); break;
        case kProto: take(1); break;
        case kFrame: take(sizeof(std::uint64_t)); break;
        case kStop: return *last(1);
        default: refuse(opcode);
      }
    }
  }

 private:
  static Value integer(std::int64_t number) { return {Value::Kind::integer, number}; }

  static Value long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return {Value::Kind::other};
    std::int64_t number = !bytes.empty() && static_cast<signed char>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    return integer(number);
  }

  [[noreturn, gnu::noinline]] void fail(const char* where, const char* cause,
                                        std::size_t limit = 0) const {
    throw FormatError(where - begin_, cause + (limit == 0 ? "" : std::to_string(limit)));
  }

  [[noreturn, gnu::noinline]] void refuse(const char* opcode) const {
    throw FormatError(opcode - begin_, why_refused(*opcode));
  }

  void check_size(const char* where) const {
    if (tree_.size() > kValuesMax) fail(where, "it has more values than the limit of ", kValuesMax);
  }

  [[gnu::noinline]] Value* grow_stack(const char* where) {
    const std::size_t size = stack_.size();
    if (size >= kValuesMax / 4) fail(where, "a list is longer than the limit of ", size);
    stack_.resize(2 * size);
    return stack_.data() + size;
  }

  Value recall(const char* where, std::size_t slot) const {
    if (slot >= memo_.size()) fail(where, "it refers to a memo slot that it never filled");
    return memo_[slot];
  }

  // Picklers number their slots densely, so a slot's number cannot be used to claim memory.
  [[gnu::noinline]] void memoize(const char* where, std::size_t slot, Value value) {
    if (slot > memo_.size() + 1) fail(where, "it skips memo slots");
    if (slot >= kMemoSlotsMax) fail(where, "its memo is larger than the limit of ", kMemoSlotsMax);
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    memo_[slot] = value;
  }

  const char* begin_;
  const char* end_;
  Tree& tree_;
  std::vector<Value> stack_ = std::vector<Value>(4096);
  std::vector<Value> memo_;
};

}  // namespace

Value read_pickle(std::string_view bytes, Tree& tree) {
  tree.clear();
  return Unpickler(bytes, tree).run();
}

}  // namespace ranktape::imports
