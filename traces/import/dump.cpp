#include "traces/import/dump.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "traces/hash.hpp"
#include "traces/import/frames.hpp"
#include "traces/import/json.hpp"
#include "traces/import/operations.hpp"
#include "traces/import/pickle.hpp"
#include "traces/import/ring.hpp"

namespace ranktape::imports {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

enum Key : std::uint8_t {
  kUnseen,
  kOther,
  kFrames,
  kRecord,
  kGroupId,
  kGroup,
  kCollectiveNumber,
  kMessageNumber,
  kOpId,
  kName,
  kCreated,
  kInputSizes,
  kInputTypes,
  kOutputSizes,
  kOutputTypes,
  kState,
  kRetired,
  kTimeout,
  kIsMessage,
  kKeyCount,
};

constexpr std::array<std::string_view, kKeyCount - kFrames> kKeyNames{
    "frames",       "record_id",    "pg_id",          "process_group",   "collective_seq_id",
    "p2p_seq_id",   "op_id",        "profiling_name", "time_created_ns", "input_sizes",
    "input_dtypes", "output_sizes", "output_dtypes",  "state",           "retired",
    "timeout_ms",   "is_p2p"};

using Fields = std::array<Value, kKeyCount>;

// What an entry's name and sizes amount to.
struct Kind {
  Ref<Operation> operation;
  std::string backend;
  bool is_message = false;
  bool closes_batch = false;
  bool may_be_batched = false;
};

std::string_view json_in(std::string_view bytes) {
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  const std::size_t first = bytes.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && bytes[first] == '{' ? bytes : "";
}

// Cheap, and good enough for tables whose keys are mixed once more at the end.
constexpr std::uint64_t fold(std::uint64_t hash, std::uint64_t value) {
  hash = (hash + value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29U);
}

}  // namespace

// The tables by content serve all files, so each distinct call and stack is worked out once.
class DumpReader::Impl {
 public:
  explicit Impl(Catalog& catalog) : catalog_(catalog) {}

  Dump read(std::string_view bytes) {
    if (!is_pickle(bytes) && json_in(bytes).empty()) throw NotADump();
    const Value root =
        is_pickle(bytes) ? read_pickle(bytes, tree_) : json_.read(json_in(bytes), tree_);
    visits_left_ = kVisitsPerByteMax * bytes.size();
    texts_.assign(tree_.text_count(), {});
    frame_hashes_.assign(tree_.container_count(), 0);
    const int minor_version = version_of(root);

    dump_ = {};
    part_ = {};
    tables_.clear();
    groups_.clear();
    rows_.clear();
    read_config(tree_.find(root, "pg_config"));
    read_statuses(tree_.find(root, "pg_status"));
    for (const Value entry : tree_.list(tree_.find(root, "entries"))) read_entry(entry);
    doubt_timeouts();
    unwind_ring(rows_, minor_version, dump_, catalog_);
    return std::move(dump_);
  }

 private:
  struct TextFacts {
    std::uint64_t hash = 0;
    Key key = kUnseen;
  };

  int version_of(Value root) const {
    if (const Value error = tree_.find(root, "dump_error"); error.kind != Value::Kind::none) {
      throw FormatError("the dump failed: " + short_text(tree_.text(error)));
    }
    const std::string_view version = tree_.text(tree_.find(root, "version"));
    const auto has = [&](std::string_view key) {
      return tree_.find(root, key).kind != Value::Kind::none;
    };
    const std::span<const Value> entries = tree_.list(tree_.find(root, "entries"));
    const bool has_calls =
        !entries.empty() && tree_.find(entries.front(), "profiling_name").kind == Value::Kind::text;
    if (version.empty() || !(has("pg_config") || has_calls)) throw NotADump();
    int major = 0;
    int minor = 0;
    if (!Cursor(version).number(major).expect(".").number(minor) || major != 2 || minor < 1) {
      throw FormatError(fmt::format(
          "it has Flight Recorder format '{}', and not 2.1 or a later 2.x", short_text(version)));
    }
    return minor;
  }

  // Some backends retire every call, and never mark one completed.
  void doubt_timeouts() {
    const auto count = [&](State state) -> std::size_t {
      return std::count_if(rows_.begin(), rows_.end(),
                           [&](const Row& row) { return row.entry.state == state; });
    };
    if (count(State::timed_out) <= dump_.groups.size() || count(State::finished) > 0) return;
    for (Row& row : rows_) {
      if (row.entry.state == State::timed_out) row.entry.state = State::finished;
    }
  }

  [[noreturn, gnu::noinline]] void fail(const std::string& cause) const {
    if (const std::size_t offset = tree_.offset_of(part_)) throw FormatError(offset, cause);
    throw FormatError(cause);
  }

  void spend(std::size_t visits) {
    if (visits >= visits_left_) refuse_growth();
    visits_left_ -= visits + 1;
  }

  [[noreturn, gnu::noinline]] void refuse_growth() const {
    fail(fmt::format("its memo makes it grow past the limit of {} values for each byte",
                     kVisitsPerByteMax));
  }

  std::span<const Value> visit(std::span<const Value> items) {
    spend(items.size());
    return items;
  }
  std::span<const Value> list(Value value) { return visit(tree_.list(value)); }

  Value find(Value map, std::string_view key) {
    spend(tree_.map(map).size());
    return tree_.find(map, key);
  }

  // JSON has some numbers as strings. What is absent, or absurd, is -1.
  std::int64_t integer(Value value) const {
    std::int64_t number = value.kind == Value::Kind::integer ? value.number : -1;
    if (value.kind == Value::Kind::text) Cursor(tree_.text(value).substr(0, 32)).number(number);
    return std::max<std::int64_t>(number, -1);
  }
  std::uint64_t natural(Value value) const { return std::max<std::int64_t>(integer(value), 0); }

  const TextFacts& facts_of(Value value) {
    static constexpr TextFacts kNoText{0, kOther};
    if (value.kind != Value::Kind::text) return kNoText;
    TextFacts& facts = texts_[value.number];
    if (facts.key == kUnseen) facts = study(tree_.text(value));
    return facts;
  }

  [[gnu::noinline]] static TextFacts study(std::string_view text) {
    const auto* name = std::find(kKeyNames.begin(), kKeyNames.end(), text);
    return {hash_text(text),
            name == kKeyNames.end() ? kOther : Key(kFrames + (name - kKeyNames.begin()))};
  }

  Members members_of(Value ranks) {
    std::string spelled;
    for (const Value rank : list(ranks)) spelled += std::to_string(integer(rank)) + ",";
    std::string_view text = ranks.kind == Value::Kind::text ? tree_.text(ranks) : spelled;
    const auto [known, is_new] =
        members_.try_emplace(spelled.empty() ? facts_of(ranks).hash : hash_text(spelled));
    if (!is_new) return known->second;
    std::vector<std::int32_t> members;
    for (std::size_t at = 0; (at = text.find_first_not_of("[], ")) != std::string_view::npos;) {
      Cursor cursor(text.substr(at));
      std::int32_t& rank = members.emplace_back();
      if (!cursor.number(rank) || rank < 0 || rank >= kRanksMax || members.size() > kRanksMax) {
        members_.erase(known);
        fail(fmt::format("a group's members are not ranks below the limit of {}", kRanksMax));
      }
      text = cursor.rest();
    }
    if (members.empty()) return nullptr;
    return known->second = std::make_shared<const std::vector<std::int32_t>>(std::move(members));
  }

  void read_config(Value config) {
    const std::span<const Value> pairs = visit(tree_.map(config));
    for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) {
      part_ = pairs[at + 1];
      const Members members = members_of(find(part_, "ranks"));
      if (!members) continue;
      tables_[facts_of(pairs[at]).hash] = members;
      dump_.memberships.push_back(members);
    }
  }

  void read_statuses(Value statuses) {
    const std::span<const Value> pairs = visit(tree_.map(statuses));
    for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) {
      dump_.statuses[integer(pairs[at])] = {
          integer(find(pairs[at + 1], "last_enqueued_collective")),
          integer(find(pairs[at + 1], "last_completed_collective"))};
    }
  }

  void read_entry(Value entry) {
    part_ = entry;
    Fields fields;
    const std::span<const Value> pairs = visit(tree_.map(entry));
    for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) {
      fields[facts_of(pairs[at]).key] = pairs[at + 1];
    }
    constexpr std::int64_t kNumberMax = std::int64_t{1} << 48U;
    const std::int64_t number = integer(fields[kCollectiveNumber]);
    if (number < 0 || number > kNumberMax || fields[kName].kind != Value::Kind::text) {
      fail(fmt::format("entry {} lacks a valid collective_seq_id or profiling_name",
                       rows_.size() + 1));
    }
    if (rows_.size() == kEntriesMax) {
      fail(fmt::format("it has more entries than the limit of {}", kEntriesMax));
    }
    const Kind& kind = kind_of(fields);
    State state = State::finished;
    if (tree_.text(fields[kState]) != "completed") {
      if (natural(fields[kRetired]) == 0) {
        state = State::unfinished;
      } else if (kind.backend != "gloo") {  // which marks no call completed
        state = State::timed_out;
      }
    }
    rows_.push_back({{static_cast<std::uint64_t>(number), natural(fields[kCreated]) / 1000,
                      kind.operation, stack_of(fields[kFrames]), group_of(fields, kind), state},
                     integer(fields[kRecord]),
                     integer(fields[kMessageNumber]),
                     integer(fields[kOpId]),
                     natural(fields[kTimeout]) * 1000,
                     kind.is_message || (kind.closes_batch && natural(fields[kIsMessage]) != 0),
                     kind.closes_batch,
                     kind.may_be_batched});
  }

  GroupIndex group_of(const Fields& fields, const Kind& kind) {
    const std::span<const Value> pair = tree_.list(fields[kGroup]);
    const Value name = pair.empty() ? fields[kGroup] : pair.front();
    const std::int64_t id = integer(fields[kGroupId]);
    const auto [known, is_new] = groups_.try_emplace(
        fold(fold(facts_of(name).hash, id), kind.backend == "gloo" ? 1 : 0), groups_.size());
    if (!is_new) return known->second;
    if (groups_.size() > kGroupsMax) {
      fail(fmt::format("it has more groups than the limit of {}", kGroupsMax));
    }
    const auto table = tables_.find(facts_of(name).hash);
    dump_.groups.push_back({id, short_text(tree_.text(name)),
                            short_text(pair.size() > 1 ? tree_.text(pair[1]) : ""), kind.backend,
                            table == tables_.end() ? nullptr : table->second});
    return known->second;
  }

  std::vector<Tensor> tensors_of(Value sizes, Value types) const {
    std::vector<Tensor> tensors;
    const std::span<const Value> names = tree_.list(types);
    for (const Value shape : tree_.list(sizes)) {
      const std::size_t index = tensors.size();
      Tensor& tensor = tensors.emplace_back();
      if (index < names.size()) tensor.type = type_named(tree_.text(names[index]));
      for (const Value size : tree_.list(shape)) tensor.shape.push_back(integer(size));
    }
    return tensors;
  }

  const Kind& kind_of(const Fields& fields) {
    std::uint64_t hash = facts_of(fields[kName]).hash;
    for (const Key key : {kInputSizes, kOutputSizes}) {
      for (const Value shape : list(fields[key])) {
        for (const Value size : list(shape)) hash = fold(hash, size.number);
        hash = fold(hash, ~std::uint64_t{0});
      }
      for (const Value type : list(fields[key + 1])) hash = fold(hash, facts_of(type).hash);
      hash = fold(hash, ~std::uint64_t{1});
    }
    const auto [known, is_new] = kinds_.try_emplace(hash);
    if (!is_new) return known->second;

    const ProfilingName name =
        parse_profiling_name(tree_.text(fields[kName]).substr(0, kNameBytesMax));
    const std::vector<Tensor> inputs = tensors_of(fields[kInputSizes], fields[kInputTypes]);
    const std::vector<Tensor> outputs = tensors_of(fields[kOutputSizes], fields[kOutputTypes]);
    Operation operation = describe_call(name, inputs, outputs, catalog_);
    const bool is_message = is_point_to_point(operation.signature.function);
    return known->second = {
               catalog_.intern(std::move(operation)), std::string(name.backend), is_message,
               name.operation.ends_with("coalesced") && inputs.empty() && outputs.empty(),
               // Only the backends that record batches give a message both sides.
               name.operation.ends_with("_oop") || (is_message && inputs.size() == outputs.size())};
  }

  Ref<Stack> stack_of(Value frames) {
    std::uint64_t hash = 0;
    for (const Value frame : list(frames)) {
      if (frame.kind != Value::Kind::map) continue;
      std::uint64_t& own = frame_hashes_[frame.number];
      if (own == 0) {
        own = hash_of(facts_of(find(frame, "filename")).hash, integer(find(frame, "line")),
                      facts_of(find(frame, "name")).hash);
      }
      hash = fold(hash, own);
    }
    if (hash == 0) return {};
    Ref<Stack>& known = stacks_[hash];
    if (known) return known;
    Stack stack;
    for (const Value frame : tree_.list(frames)) {
      if (frame.kind != Value::Kind::map) continue;
      Ref<Frame>& own = frames_[frame_hashes_[frame.number]];
      if (!own) {
        own = catalog_.intern(frame_at(tree_.text(find(frame, "filename")),
                                       natural(find(frame, "line")),
                                       tree_.text(find(frame, "name"))));
      }
      stack.frames.push_back(own);
    }
    return known = catalog_.intern(std::move(stack));
  }

  Catalog& catalog_;
  JsonReader json_;
  std::unordered_map<std::uint64_t, Members> members_;
  std::unordered_map<std::uint64_t, Kind> kinds_;
  std::unordered_map<std::uint64_t, Ref<Frame>> frames_;
  std::unordered_map<std::uint64_t, Ref<Stack>> stacks_;

  // Of the file that is being read.
  Tree tree_;
  Dump dump_;
  Value part_;  // the group or entry that is being read
  std::size_t visits_left_ = 0;
  std::vector<TextFacts> texts_;
  std::vector<std::uint64_t> frame_hashes_;            // by container
  std::unordered_map<std::uint64_t, Members> tables_;  // by the group's name
  std::unordered_map<std::uint64_t, GroupIndex> groups_;
  std::vector<Row> rows_;
};

DumpReader::DumpReader(Catalog& catalog) : impl_(std::make_unique<Impl>(catalog)) {}
DumpReader::~DumpReader() = default;

Dump DumpReader::read(std::string_view bytes) { return impl_->read(bytes); }

bool is_pickle(std::string_view head) {
  return head.size() >= 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
}

bool may_be_dump(std::string_view head) {
  constexpr std::array<std::string_view, 6> kSigns{
      "pg_config", "pg_status", "profiling_name", "comm_lib_version", "dump_error", "entries"};
  return (is_pickle(head) || !json_in(head).empty()) &&
         std::any_of(kSigns.begin(), kSigns.end(),
                     [&](std::string_view sign) { return contains(head, sign); });
}

}  // namespace ranktape::imports
