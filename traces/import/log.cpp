#include "traces/import/log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>
#include <unordered_map>

#include "traces/hash.hpp"
#include "traces/import/frames.hpp"
#include "traces/import/operations.hpp"

namespace ranktape::imports {
namespace {

constexpr std::size_t kFramesMax = 256;
constexpr std::size_t kCallBytesMax = 512;
constexpr std::size_t kHeadBytesMax = 320;
constexpr std::size_t kTornLinesKept = 16;

// Takes out colour codes and control characters. With the zero bytes gone, UTF-16 reads as well.
class LineSplitter {
 public:
  template <class Take>
  void feed(std::string_view bytes, const Take& take) {
    for (const char letter : bytes) {
      if (letter == '\n' || letter == '\r') {
        finish(take);
      } else if (letter == '\x1b' || is_in_escape_) {
        is_in_escape_ = !is_letter(letter);
      } else if (letter == '\xa0' && line_.ends_with('\xc2')) {
        line_.back() = ' ';  // a no-break space, from a web page
      } else if (static_cast<unsigned char>(letter) >= ' ' || letter == '\t') {
        line_ += letter;
        if (line_.size() == kLineBytesMax) finish(take);
      }
    }
  }

  template <class Take>
  void finish(const Take& take) {
    if (!line_.empty()) take(std::string_view(line_));
    line_.clear();
    is_in_escape_ = false;
  }

 private:
  std::string line_;
  bool is_in_escape_ = false;
};

// Processes that share a file tear each other's lines. A call keeps its place as long as one part
// of its line tells its communicator.
class NcclLines {
 public:
  NcclLines(Log& log, Catalog& catalog) : log_(log), catalog_(catalog) {}

  void read(std::string_view line) {
    Writer* writer = nullptr;
    bool follows_mark = false;
    settle_torn_head(line);
    for (std::size_t mark = 0; (mark = line.find(kNcclMark)) != std::string_view::npos;) {
      std::string_view text = line.substr(0, mark);
      line.remove_prefix(std::min(line.size(), mark + kNcclMark.size() + 1));
      const std::optional<Author> author = parse_author(text);
      Writer* next = author ? &writer_of(*author, text) : nullptr;
      if (next != nullptr && !follows_mark) note_torn_head(text);
      read_message(writer, text, follows_mark);
      writer = next;
      follows_mark = true;
    }
    read_message(writer, line, follows_mark);
    // Ray prints one line for several that look alike.
    if (follows_mark && begins_call(line) && contains(line, "across cluster]")) lose_all();
  }

  void finish() {
    std::string_view nothing;
    settle_torn_head(nothing);
    for (auto& [key, writer] : writers_) settle_torn(writer);
    for (auto& [key, writer] : writers_) {
      if (writer.process.handles.empty() && writer.process.unplaced_calls == 0) continue;
      log_.processes.push_back(std::move(writer.process));
    }
  }

  void lose_all() {
    for (Writer* writer : std::exchange(sound_, {})) lose(*writer);
  }

  bool has_lines() const { return !writers_.empty(); }
  std::size_t processes() const { return writers_.size(); }
  std::size_t communicators() const { return communicators_; }

 private:
  struct Writer {
    LoggedProcess process;
    std::map<std::uint64_t, std::uint32_t> live;  // handles, by address
    bool has_torn_call = false;                   // whose second part may be yet to come
    std::string torn_text;
    std::uint64_t torn_comm = 0;
  };

  // Takes the author off the text's end. A host's name runs into a torn line before it, so a
  // process that is known by a shorter name is preferred.
  Writer& writer_of(const Author& author, std::string_view& text) {
    constexpr std::size_t kHostBytesMax = 255;
    const std::size_t length = std::min(author.host.size(), kHostBytesMax);
    for (std::size_t cut = author.host.size() - length; cut < author.host.size(); ++cut) {
      const auto known = writers_.find({author.pid, hash_text(author.host.substr(cut))});
      if (known == writers_.end()) continue;
      text = text.substr(0, author.before.size() + cut);
      return known->second;
    }
    text = author.before;
    const auto [made, is_new] = writers_.try_emplace({author.pid, hash_text(author.host)});
    if (is_new) {
      made->second.process = {short_text(author.host), author.pid};
      sound_.push_back(&made->second);
    }
    return made->second;
  }

  // "host:1:1 [0] NCCL IN", or less of it, with another process's line after it.
  void note_torn_head(std::string_view text) {
    text.remove_prefix(text.size() - std::min(text.size(), kHeadBytesMax));
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (at > 0 && text[at - 1] != ' ') continue;
      const std::string_view head = text.substr(at);
      const std::size_t second_colon = head.find(':', head.find(':') + 1);
      const std::string_view name = head.substr(0, std::min(second_colon, head.size() - 1) + 1);
      const auto known = by_name_.lower_bound(name);
      if (known == by_name_.end() || !known->first.starts_with(name)) continue;
      torn_head_ = head;
      torn_heads_writer_ = known->first == name ? known->second : nullptr;
      return;
    }
  }

  // Puts the torn head before the line if that is its rest. Otherwise a call may be lost.
  void settle_torn_head(std::string_view& line) {
    if (torn_head_.empty()) return;
    ++log_.lines_unparsed;
    rejoined_ = std::exchange(torn_head_, {}) + std::string(line);
    const std::size_t mark = rejoined_.find(kNcclMark);
    const auto author = parse_author(std::string_view(rejoined_).substr(0, mark));
    if (mark != std::string::npos && author && author->before.empty() &&
        writers_.contains({author->pid, hash_text(author->host)})) {
      line = rejoined_;
    } else if (torn_heads_writer_ != nullptr) {
      lose(*torn_heads_writer_);
    } else {
      lose_all();
    }
  }

  void read_message(Writer* writer, std::string_view text, bool follows_mark) {
    if (writer == nullptr) return read_orphan(text, follows_mark);
    if (const std::optional<CallLine> call = parse_call(text)) {
      settle_torn(*writer);
      add_call(*writer, *call);
    } else if (begins_call(text)) {
      settle_torn(*writer);
      ++log_.lines_unparsed;
      if (lately_torn_.size() == kTornLinesKept) lately_torn_.pop_back();
      lately_torn_.push_front(writer);
      writer->has_torn_call = true;
      writer->torn_comm = communicator_in(text);
      writer->torn_text = text.substr(0, kCallBytesMax);
    } else if (contains(text, " [nranks=")) {
      read_orphan(text, false);  // another process's line has run into this one
    } else if (const std::optional<CommLine> comm = parse_comm(text)) {
      settle_torn(*writer);
      add_comm(*writer, *comm);
    } else if (begins_comm(text)) {
      ++log_.lines_unparsed;
    }
  }

  void read_orphan(std::string_view text, bool follows_mark) {
    if (!ends_call(text) && !(follows_mark && begins_call(text))) {
      log_.lines_unparsed += follows_mark ? 1 : 0;
      return;
    }
    if (!follows_mark && completes_torn_call(text)) return;
    ++log_.lines_unparsed;
    const std::uint64_t comm = communicator_in(text);
    const auto owners = owners_.find(comm);
    if (owners == owners_.end() || owners->second.size() != 1) return lose_all();
    Writer& owner = **owners->second.begin();
    const bool may_be_same_call = owner.has_torn_call && !follows_mark;
    settle_torn(owner);
    if (may_be_same_call) return lose(owner);
    const std::optional<CallLine> whole = follows_mark ? parse_call(text) : std::nullopt;
    add_call(owner, whole.value_or(CallLine{.comm = comm}));
  }

  // Parts of different lines may fit as well, so the joined line tells only its communicator.
  bool completes_torn_call(std::string_view ending) {
    return std::any_of(lately_torn_.begin(), lately_torn_.end(), [&](Writer* writer) {
      if (!writer->has_torn_call) return false;
      const std::string joined = writer->torn_text + std::string(ending.substr(0, kCallBytesMax));
      const std::optional<CallLine> call = parse_call(joined);
      if (!call || !writer->live.contains(call->comm)) return false;
      writer->torn_comm = call->comm;
      settle_torn(*writer);
      return true;
    });
  }

  void settle_torn(Writer& writer) {
    if (!std::exchange(writer.has_torn_call, false)) return;
    if (writer.live.empty()) return;
    const bool is_surely_a_call = contains(writer.torn_text, ": o");
    if (writer.torn_comm == 0 && writer.live.size() == 1 && is_surely_a_call) {
      writer.torn_comm = writer.live.begin()->first;
    }
    if (writer.torn_comm == 0) return lose(writer);
    add_call(writer, {.comm = writer.torn_comm});
  }

  static void lose(Writer& writer) {
    LoggedProcess& process = writer.process;
    process.sound_calls = process.sound_calls.value_or(process.calls.size());
  }

  void add_call(Writer& writer, const CallLine& line) {
    const auto handle = writer.live.find(line.comm);
    if (handle == writer.live.end()) {
      ++writer.process.unplaced_calls;
      // Two torn lines can join into one that looks whole, and a torn name passes for a new host.
      const std::set<Writer*>& owners = owners_[line.comm];
      if (owners.empty()) return;
      ++log_.lines_unparsed;
      return owners.size() == 1 && writer.live.empty() ? lose(**owners.begin()) : lose_all();
    }
    const Signature& own = line.signature;
    // One-sided calls pair with nothing.
    if (own.function == Function::unknown && !line.name.empty()) return;
    Ref<Operation> operation;
    // Such as RCCL's AllToAllv.
    const bool is_uneven = line.name.ends_with('v') && !is_point_to_point(own.function);
    if (own.count != kUnknownCount && !is_uneven) {
      Ref<Operation>& known =
          operations_[hash_of(own.function, own.type, own.reduction, own.peer, own.count)];
      const bool is_named = own.function != Function::unknown;
      if (!known) {
        known = catalog_.intern(
            Operation{std::string(is_named ? name_of(own.function) : "collective"), 0, own});
      }
      operation = known;
    }
    writer.process.calls.push_back({line.op_count, operation, handle->second});
  }

  void add_comm(Writer& writer, const CommLine& line) {
    std::vector<Handle>& handles = writer.process.handles;
    const auto known = writer.live.find(line.comm);
    if (line.stage == CommLine::Stage::ended) {
      if (known == writer.live.end()) return;
      handles[known->second].has_ended = true;
      writer.live.erase(known);
      owners_[line.comm].erase(&writer);
      return;
    }
    if (known != writer.live.end() && line.stage == CommLine::Stage::ready &&
        handles[known->second].line.stage == CommLine::Stage::starting) {
      handles[known->second].line = line;
      return;
    }
    const auto parent = writer.live.find(line.parent);
    handles.push_back(
        {line, parent == writer.live.end() ? std::nullopt : std::optional(parent->second)});
    ++communicators_;
    by_name_[fmt::format("{}:{}:", writer.process.host, writer.process.pid)] = &writer;
    writer.live[line.comm] = handles.size() - 1;
    owners_[line.comm].insert(&writer);
  }

  Log& log_;
  Catalog& catalog_;
  std::map<std::pair<std::uint32_t, std::uint64_t>, Writer> writers_;  // by pid and host
  std::vector<Writer*> sound_;
  std::map<std::uint64_t, std::set<Writer*>> owners_;  // by a communicator's address
  std::unordered_map<std::uint64_t, Ref<Operation>> operations_;
  std::deque<Writer*> lately_torn_;                      // the latest first
  std::map<std::string, Writer*, std::less<>> by_name_;  // "host:pid:", if it has a communicator
  std::string torn_head_;
  Writer* torn_heads_writer_ = nullptr;  // null if too little is left to tell
  std::string rejoined_;
  std::size_t communicators_ = 0;
};

class WatchdogLines {
 public:
  WatchdogLines(Log& log, Catalog& catalog) : log_(log), catalog_(catalog) {}

  void read(std::string_view line) {
    if (stack_owner_) {
      if (std::optional<Frame> frame = parse_frame(line); frame && frames_.size() < kFramesMax) {
        frames_.push_back(catalog_.intern(std::move(*frame)));
        return;
      }
      finish();
    }
    const std::optional<std::int32_t> rank = global_rank_in(line);
    if (rank) log_.ranks_named = std::max(log_.ranks_named, *rank + 1);
    if (contains(line, kTimeoutMark)) {
      has_lines_ = true;
      const std::optional<TimeoutLine> timeout = parse_timeout(line);
      if (timeout && (rank || timeout->rank)) {
        // The exception repeats the line, and in a shared log has often lost its prefix.
        if (rank || !has_prefixes_) add_timeout(rank.value_or(timeout->rank.value_or(0)), *timeout);
        has_prefixes_ |= rank.has_value();
      } else {
        ++log_.lines_unparsed;
      }
    } else if (const std::optional<TimeoutLine> bare = parse_bare_timeout(line)) {
      has_lines_ = true;
      if (const auto own = rank ? rank : bare->rank) add_timeout(*own, *bare);
    } else if (const std::optional<StatusLine> status = parse_status(line)) {
      if (rank || status->group_id == 0) add_status(rank.value_or(status->rank), *status);
    } else if (rank && contains(line, "Stack trace of the failed collective:")) {
      if (const auto own = latest_.find(*rank); own != latest_.end()) stack_owner_ = own->second;
    }
  }

  void finish() {
    if (stack_owner_ && !frames_.empty()) {
      log_.alarms[*stack_owner_].stack = catalog_.intern(Stack{std::exchange(frames_, {})});
    }
    stack_owner_.reset();
  }

  bool has_lines() const { return has_lines_; }

 private:
  Alarm& alarm_of(std::int32_t rank, std::uint64_t number) {
    const auto [known, is_new] = by_number_.try_emplace({rank, number}, log_.alarms.size());
    if (is_new) log_.alarms.push_back({rank, number});
    latest_[rank] = known->second;
    log_.ranks_named = std::max(log_.ranks_named, rank + 1);
    return log_.alarms[known->second];
  }

  void add_timeout(std::int32_t rank, const TimeoutLine& line) {
    Alarm& alarm = alarm_of(rank, line.number);
    if (alarm.operation) return;
    const Function function = function_named(line.operation);
    Operation operation{function == Function::unknown ? short_text(line.operation)
                                                      : std::string(name_of(function))};
    operation.signature.function = function;
    std::uint64_t share = line.elements_in;
    std::uint64_t whole = line.elements_out;
    if (function == Function::reduce_scatter) std::swap(share, whole);
    if (function != Function::all_to_all && function != Function::scatter &&
        function != Function::unknown) {
      operation.signature.count = share;
    }
    const bool is_spread = function == Function::all_gather || function == Function::reduce_scatter;
    if (is_spread && share != 0 && whole % share == 0 && whole / share <= kRanksMax) {
      alarm.group_size = static_cast<std::int32_t>(whole / share);
    }
    alarm.operation = catalog_.intern(std::move(operation));
    alarm.timeout_us = line.timeout_ms * 1000;
  }

  void add_status(std::int32_t rank, const StatusLine& line) {
    Alarm& alarm =
        line.failed ? alarm_of(rank, *line.failed) : log_.alarms.emplace_back(Alarm{rank});
    log_.ranks_named = std::max(log_.ranks_named, rank + 1);
    if (alarm.group_id >= 0) return;
    alarm.group_id = line.group_id;
    alarm.group_name = short_text(line.group_name);
    alarm.description = short_text(line.description);
    alarm.enqueued = line.enqueued;
    alarm.completed = line.completed;
  }

  Log& log_;
  Catalog& catalog_;
  std::map<std::pair<std::int32_t, std::uint64_t>, std::size_t> by_number_;
  std::map<std::int32_t, std::size_t> latest_;  // by rank
  std::optional<std::size_t> stack_owner_;
  std::vector<Ref<Frame>> frames_;
  bool has_prefixes_ = false;
  bool has_lines_ = false;
};

}  // namespace

Log read_log(Stream& stream, Catalog& catalog) {
  Log log;
  NcclLines nccl(log, catalog);
  WatchdogLines watchdog(log, catalog);
  const auto take = [&](std::string_view line) {
    nccl.read(line);
    watchdog.read(line);
  };
  LineSplitter lines;
  std::string block(std::size_t{64} << 10U, '\0');
  try {
    for (std::uint64_t bytes = 0;;) {
      const std::size_t count = stream.read(block.data(), block.size());
      if (count == 0) break;
      lines.feed({block.data(), count}, take);
      bytes += count;
      if (bytes > kLogPreambleBytesMax && !nccl.has_lines() && log.ranks_named == 0) return {};
      if (bytes > kLogBytesMax) {
        throw FormatError(
            bytes, fmt::format("it is larger than the limit of {} GiB", kLogBytesMax >> 30U));
      }
      const auto bound = [&](std::size_t number, std::size_t limit, std::string_view what) {
        if (number <= limit) return;
        throw FormatError(bytes, fmt::format("it has more {} than the limit of {}", what, limit));
      };
      bound(nccl.processes(), kRanksMax, "processes");
      bound(nccl.communicators(), kLoggedFactsMax, "communicators");
      bound(log.alarms.size(), kLoggedFactsMax, "reports of the watchdog");
    }
    lines.finish(take);
  } catch (const FormatError& error) {
    log.damage = error.what();
    nccl.lose_all();
  }
  nccl.finish();
  watchdog.finish();
  log.is_a_log = nccl.has_lines() || !log.alarms.empty() || watchdog.has_lines();
  return log;
}

}  // namespace ranktape::imports
