#include "traces/import/log_lines.hpp"

#include <algorithm>
#include <array>

#include "traces/import/frames.hpp"
#include "traces/import/operations.hpp"

namespace ranktape::imports {
namespace {

constexpr std::string_view kOpCount = ": opCount ";

constexpr bool is_in_host_name(char letter) {
  return is_letter(letter) || is_digit(letter) || letter == '-' || letter == '_' || letter == '.';
}

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

constexpr bool is_rank(std::int32_t number) { return number >= 0 && number < kRanksMax; }

// The number after the first of these that the text holds. A cut may have taken its last digits,
// so something must follow it.
template <class T>
bool find_number(std::string_view text, std::initializer_list<std::string_view> labels, T& value,
                 int base = 10) {
  return std::any_of(labels.begin(), labels.end(), [&](std::string_view label) {
    Cursor cursor(text);
    return cursor.skip_past(label).number(value, base) && !cursor.rest().empty();
  });
}

}  // namespace

std::optional<Author> parse_author(std::string_view text) {
  if (!take_suffix(text, "] ") || take_ending(text, is_digit).empty()) return std::nullopt;
  take_suffix(text, "-");
  if (!take_suffix(text, " [") || take_ending(text, is_digit).empty() || !take_suffix(text, ":")) {
    return std::nullopt;
  }
  Author author;
  if (!Cursor(take_ending(text, is_digit)).number(author.pid) || !take_suffix(text, ":")) {
    return std::nullopt;
  }
  author.host = take_ending(text, is_in_host_name);
  author.before = text;
  return author;
}

std::optional<CallLine> parse_call(std::string_view message) {
  CallLine line;
  Cursor cursor(message);
  if (!cursor.accept("opCount ")) line.name = cursor.until(kOpCount);
  std::uint64_t unused = 0;
  int type = 0;
  int reduction = 0;
  std::int32_t root = kNoPeer;
  cursor.number(line.op_count, 16).expect(" sendbuff ").pointer(unused);
  cursor.expect(" recvbuff ").pointer(unused);
  if (cursor.accept(" acc ")) cursor.pointer(unused);
  cursor.expect(" count ").number(line.signature.count);
  if (cursor.accept(" size ")) cursor.number(unused);
  cursor.expect(" datatype ").number(type).expect(" op ").number(reduction);
  if (cursor.accept(" root ")) cursor.number(root);
  cursor.expect(" comm ").pointer(line.comm).expect(" [nranks=").number(unused).expect("]");
  if (!cursor || !std::all_of(line.name.begin(), line.name.end(), is_letter)) return std::nullopt;

  Signature& signature = line.signature;
  signature.function = function_named(line.name);
  signature.type = from_nccl_type(type);
  if (signature.type == DataType::invalid) signature.type = DataType::unknown;
  if (has_reduction(signature.function)) signature.reduction = from_nccl_reduction(reduction);
  if (signature.reduction == Reduction::invalid) signature.reduction = Reduction::unknown;
  if (has_root(signature.function) || is_point_to_point(signature.function)) signature.peer = root;
  return line;
}

bool begins_call(std::string_view message) {
  constexpr std::array<std::string_view, 10> kNames{
      "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce",
      "Send",      "Recv",      "AlltoAll",      "Gather",    "Scatter"};
  return std::any_of(kNames.begin(), kNames.end(), [&](std::string_view name) {
    if (!message.starts_with(name)) return name.starts_with(message);
    const std::string_view rest = message.substr(name.size());
    return rest.starts_with(kOpCount.substr(0, 3)) || kOpCount.starts_with(rest);
  });
}

bool ends_call(std::string_view text) {
  return contains(text, " [nranks=") || contains(text, " recvbuff 0x") ||
         contains(text, "] stream 0x") || (contains(text, kOpCount) && contains(text, " sendbuff"));
}

std::uint64_t communicator_in(std::string_view text) {
  std::uint64_t comm = 0;
  return Cursor(text).skip_past(" comm ").pointer(comm).expect(" [") ? comm : 0;
}

std::optional<CommLine> parse_comm(std::string_view message) {
  CommLine line;
  Cursor cursor(message);
  cursor.skip_past("comm ").pointer(line.comm).expect(" rank ").number(line.rank);
  cursor.expect(" nranks ").number(line.size).expect(" cudaDev ").number(line.device);
  const std::string_view details = cursor.until("- ");
  if (cursor.accept("Init START")) {
    line.stage = CommLine::Stage::starting;
  } else if (cursor.accept("Init COMPLETE")) {
    line.stage = CommLine::Stage::ready;
  } else if (cursor.accept("Destroy COMPLETE") || cursor.accept("Abort COMPLETE")) {
    line.stage = CommLine::Stage::ended;
  } else {
    return std::nullopt;
  }
  if (!is_rank(line.rank) || line.size > kRanksMax || line.rank >= line.size) return std::nullopt;
  Cursor(details).skip_past(" commId ").pointer(line.id);
  Cursor(details).skip_past(" parent ").pointer(line.parent);
  find_number(details, {" splitCount ", " childCount "}, line.split_count);
  find_number(details, {" color "}, line.color);
  return line;
}

bool begins_comm(std::string_view message) {
  return contains(message, " nranks ") && contains(message, " cudaDev ") &&
         !contains(message, "COMPLETE");
}

std::optional<std::int32_t> global_rank_in(std::string_view line) {
  std::int32_t rank = 0;
  if (!Cursor(line).skip_past("[rank").number(rank).expect("]") || !is_rank(rank)) {
    return std::nullopt;
  }
  return rank;
}

std::optional<TimeoutLine> parse_timeout(std::string_view line) {
  TimeoutLine timeout;
  Cursor cursor(line);
  const std::string_view before = cursor.until(kTimeoutMark);
  cursor.expect(": WorkNCCL(SeqNum=").number(timeout.number).expect(", OpType=");
  timeout.operation = cursor.until(",");
  if (cursor.accept(" NumelIn=")) {
    cursor.number(timeout.elements_in)
        .expect(", NumelOut=")
        .number(timeout.elements_out)
        .expect(",");
  }
  if (!cursor.expect(" Timeout(ms)=").number(timeout.timeout_ms).expect(")")) return std::nullopt;
  const std::size_t last = std::min(before.rfind("[Rank "), before.size());
  if (std::int32_t rank = 0;
      Cursor(before.substr(last)).expect("[Rank ").number(rank).expect("]") && is_rank(rank)) {
    timeout.rank = rank;
  }
  return timeout;
}

std::optional<TimeoutLine> parse_bare_timeout(std::string_view line) {
  TimeoutLine timeout;
  std::int32_t rank = 0;
  Cursor cursor(line);
  cursor.skip_past("[TC][rank=").number(rank).expect("][name=");
  const std::string_view group = cursor.until("]");
  if (!cursor.expect(" Operation timed out after ").number(timeout.timeout_ms).expect(" ms")) {
    return std::nullopt;
  }
  if (group == "0" && is_rank(rank)) timeout.rank = rank;
  return timeout;
}

std::optional<StatusLine> parse_status(std::string_view line) {
  StatusLine status;
  Cursor cursor(line);
  cursor.skip_past("[PG ").accept("ID ");
  cursor.number(status.group_id);
  std::string_view group = cursor.until("Rank ");
  if (!cursor.number(status.rank).expect("]") || !is_rank(status.rank)) return std::nullopt;
  take_suffix(group, " ");
  if (const std::size_t open = group.find('('); open != group.npos && take_suffix(group, ")")) {
    status.description = group.substr(open + 1);
    group = group.substr(0, open);
  }
  if (Cursor name(group); name.accept(" PG GUID ")) status.group_name = name.rest();

  const std::string_view rest = cursor.rest();
  if (!find_number(rest, {"ast enqueued NCCL work: ", "last enqueued work: "}, status.enqueued)) {
    return std::nullopt;
  }
  Cursor completed(rest);
  if (!completed.skip_past("last completed ").skip_past("work: ").number(status.completed)) {
    return std::nullopt;
  }
  if (std::uint64_t failed = 0;
      find_number(rest, {" at work: ", " at NCCL work: ", " at work sequence id: "}, failed)) {
    status.failed = failed;
  }
  return status;
}

std::optional<Frame> parse_frame(std::string_view line) {
  Cursor cursor(line);
  std::uint32_t number = 0;
  cursor.skip_past("#").number(number).expect(" ");
  const std::string_view function = cursor.until(" from ");
  std::string_view file = cursor.rest();
  if (!cursor || !Cursor(take_ending(file, is_digit)).number(number) || !take_suffix(file, ":")) {
    return std::nullopt;
  }
  return frame_at(file, number, function);
}

}  // namespace ranktape::imports
