#include "traces/import/ring.hpp"

#include <algorithm>
#include <set>

namespace ranktape::imports {
namespace {

// From this format on, no release numbers a batch of messages like a collective.
constexpr int kFirstMinorWithOwnBatchNumbers = 7;
constexpr int kFirstMinorWithStatus = 3;

using Rows = std::span<const Row>;

bool continues(const Row& previous, const Row& row) {
  return !previous.closes_batch && row.entry.group == previous.entry.group &&
         row.entry.number == previous.entry.number &&
         row.message_number == previous.message_number &&
         (row.closes_batch || row.is_message == previous.is_message);
}

class Unwinder {
 public:
  Unwinder(Rows rows, int minor_version, Dump& dump, Catalog& catalog)
      : rows_(rows),
        minor_version_(minor_version),
        dump_(dump),
        catalog_(catalog),
        tracks_(dump.groups.size()) {}

  void run() {
    dump_.is_whole = !rows_.empty() || minor_version_ >= kFirstMinorWithStatus;
    dump_.entries.reserve(rows_.size());
    const bool may_be_filtered = std::none_of(rows_.begin(), rows_.end(), [](const Row& row) {
      return row.entry.state == State::finished;
    });
    for (std::size_t begin = 0, end = 1; begin < rows_.size(); begin = end++) {
      while (end < rows_.size() && continues(rows_[end - 1], rows_[end])) ++end;
      dump_.is_whole &= rows_[end - 1].record == static_cast<std::int64_t>(end - 1);
      const bool precedes_gap =
          end == rows_.size() || rows_[end].record - 1 > rows_[end - 1].record;
      add_run(rows_.subspan(begin, end - begin), may_be_filtered && precedes_gap);
    }
    forget_earlier_lives();
    read_statuses();
  }

 private:
  struct Track {
    const Row* last = nullptr;
    std::size_t first_entry = 0;  // since its numbers last began anew
    std::uint64_t batches = 0;    // that took a collective's number
  };

  Status status_of(GroupIndex group) const {
    const auto found = dump_.statuses.find(dump_.groups[group].id);
    return found == dump_.statuses.end() ? Status{} : found->second;
  }

  // Rows that share their numbers: one call, or a batch.
  void add_run(Rows run, bool precedes_gap) {
    const Row& first = run.front();
    const Row& last = run.back();
    DumpGroup& group = dump_.groups[first.entry.group];
    Track& track = tracks_[first.entry.group];
    const std::uint64_t before = track.last != nullptr ? track.last->entry.number : 0;
    const bool is_known = track.last != nullptr || dump_.is_whole;
    const bool is_closed = last.closes_batch;
    if (track.last == nullptr)
      dump_.is_whole &= first.entry.number <= 1 && first.message_number <= 1;
    track.last = &last;
    if (first.entry.number < before) begin_anew(track);

    State state = last.entry.state;
    if (!is_closed && precedes_gap && state != State::finished && first.may_be_batched) {
      // A dump of unfinished calls leaves out the entry that closed a finished batch. A lone
      // entry may be no batch, and the status counts now collectives and now messages.
      const auto own =
          first.is_message ? first.message_number : static_cast<std::int64_t>(first.entry.number);
      const Status status = status_of(first.entry.group);
      const bool is_idle = status.enqueued >= 0 && status.completed == status.enqueued;
      if (run.size() > 1 || is_idle || own <= status.completed) {
        state = State::finished;
        dump_.may_hide_calls |= run.size() == 1 && first.is_message;  // or it is a late isend
      }
    }
    if (before == 0) group.begins_unfinished = state != State::finished;
    if (state != State::finished && dump_.timeout_us == 0) dump_.timeout_us = last.timeout_us;

    const Rows calls = is_closed && run.size() > 1 ? run.first(run.size() - 1) : run;
    if (first.is_message) {
      group.has_messages = true;
      if (is_closed && is_known && first.entry.number > before &&
          minor_version_ < kFirstMinorWithOwnBatchNumbers) {
        group.numbers_batches = true;
        ++track.batches;
      }
      for (const Row& row : calls) {
        Entry& entry = dump_.entries.emplace_back(row.entry);
        entry.number = 0;
        if (is_closed || state == State::finished) entry.state = state;
      }
    } else if (first.entry.number > before) {
      Entry& entry = dump_.entries.emplace_back(first.entry);
      entry.number -= track.batches;
      entry.state = state;
      const bool is_complete = is_closed && (dump_.is_whole || &first != rows_.data());
      if (calls.size() > 1 || first.may_be_batched || (is_closed && !is_complete)) {
        entry.operation = merge(calls, is_complete);
      }
      dump_.hides_messages |= group.backend == "gloo" && !group.members &&
                              first.op_id > static_cast<std::int64_t>(first.entry.number);
    } else {
      dump_.may_hide_calls |= state != State::finished;
    }
    group.issued = first.entry.number - track.batches;
  }

  // A batch of collectives is one call to the other ranks.
  Ref<Operation> merge(Rows calls, bool is_complete) {
    Signature sum = catalog_[calls.front().entry.operation].signature;
    for (const Row& row : calls.subspan(1)) {
      const Signature& own = catalog_[row.entry.operation].signature;
      if (own.function != sum.function) sum.function = Function::unknown;
      is_complete &=
          own.type == sum.type && own.count != kUnknownCount && sum.count != kUnknownCount;
      sum.count += own.count;
    }
    return catalog_.intern(Operation{"coalesced", 0, is_complete ? sum : Signature{}});
  }

  void begin_anew(Track& track) {
    track.first_entry = dump_.entries.size();
    track.batches = 0;
    has_earlier_lives_ = true;
    dump_.is_whole = false;
  }

  void forget_earlier_lives() {
    if (!has_earlier_lives_) return;
    std::vector<Entry> kept;
    for (std::size_t index = 0; index < dump_.entries.size(); ++index) {
      const Entry& entry = dump_.entries[index];
      if (index >= tracks_[entry.group].first_entry) kept.push_back(entry);
    }
    dump_.entries = std::move(kept);
  }

  void read_statuses() {
    std::set<std::int64_t> shown;
    for (GroupIndex index = 0; index < tracks_.size(); ++index) {
      DumpGroup& group = dump_.groups[index];
      shown.insert(group.id);
      // Backends count collectives from 1, or all calls from 0 or 1.
      const std::int64_t enqueued = status_of(index).enqueued;
      const std::int64_t offset = static_cast<std::int64_t>(group.issued) - enqueued;
      if (enqueued >= 0 && (offset == 0 || offset == 1)) group.status_offset = offset;
    }
    for (const auto& [id, status] : dump_.statuses) {
      if (shown.contains(id) || status.enqueued < 0) continue;
      dump_.is_whole = false;
      dump_.may_hide_calls |= status.completed < status.enqueued;
    }
  }

  Rows rows_;
  int minor_version_;
  Dump& dump_;
  Catalog& catalog_;
  std::vector<Track> tracks_;  // by group
  bool has_earlier_lives_ = false;
};

}  // namespace

void unwind_ring(std::span<const Row> rows, int minor_version, Dump& dump, Catalog& catalog) {
  Unwinder(rows, minor_version, dump, catalog).run();
}

}  // namespace ranktape::imports
