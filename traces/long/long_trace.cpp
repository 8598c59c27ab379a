#include "traces/long/long_trace.hpp"

#include <algorithm>

#include "traces/in_parallel.hpp"
#include "traces/progress_meter.hpp"
#include "traces/trace_builder.hpp"

namespace ranktape {
namespace {

constexpr std::uint64_t kEnd = ~std::uint64_t{0};

std::vector<std::pair<std::uint64_t, std::uint64_t>> cuts_around(const Attempt& attempt,
                                                                 const EpochSet& kept) {
  const std::vector<Epoch>& epochs = attempt.epochs;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> pairs;
  for (std::size_t at = attempt.lacks_first_epoch ? 1 : 0; at < epochs.size(); ++at) {
    if (!kept[at]) continue;
    if (pairs.empty() || pairs.back().second != epochs[at].cut)
      pairs.emplace_back(epochs[at].cut, 0);
    pairs.back().second = at + 1 < epochs.size() ? epochs[at + 1].cut : kEnd;
  }
  return pairs;
}

// Completions are noted late, so those of a part's last calls lie beyond its end.
void complete_calls(Tape& tape) {
  std::vector<bool> is_open(tape.events.size());
  for (EventIndex index = 0; index < is_open.size(); ++index) {
    const auto* call = tape.events[index].as<Call>();
    const auto* complete = tape.events[index].as<Complete>();
    is_open[index] = call != nullptr && call->stream != 0;
    if (complete != nullptr && complete->call < index) is_open[complete->call] = false;
  }
  for (EventIndex index = 0; index < is_open.size(); ++index) {
    if (is_open[index]) tape.events.push_back({0, tape.events.back().time_us, Complete{index}});
  }
}

}  // namespace

struct LongTrace::Excerpt {
  const TapeFiles* files = nullptr;
  bool is_lined_up = false;
  Columns columns;
  Splices splices;
  std::string loss;
  std::optional<Event> last_word;
};

LongTrace::LongTrace(TraceFiles files, std::uint64_t events_min)
    : files_(std::move(files)), attempts_(find_epochs(files_, events_min)) {
  for (const Attempt& attempt : attempts_.all) {
    for (const Attempt::Member& member : attempt.members) {
      members_[member.files->id] = {&attempt, &member};
      checkpoints_[member.files->id] = nullptr;
    }
  }
}

Trace LongTrace::read(const std::vector<EpochSet>& kept) {
  Trace trace{.unreadable = files_.unreadable};
  TraceBuilder builder(trace);
  splices_.clear();
  for (const TapeFiles* files : attempts_.others) {
    Tape tape{files->id};
    TraceBuilder::Bookmark mark;
    builder.read(*files, tape, mark);
    builder.add(std::move(tape), *files, mark.knows_process);
  }
  const std::size_t others = trace.tapes.size();
  for (std::size_t at = 0; at < attempts_.all.size(); ++at) {
    EpochSet with_last = kept[at];
    with_last.back() = true;
    read_attempt(attempts_.all[at], with_last, false, builder);
  }
  for (std::size_t at = 0; at < others; ++at) {
    for (Event& event : trace.tapes[at].events) {
      auto* seen = std::get_if<Sighting>(&event.body);
      if (seen == nullptr || !splices_.contains(seen->tape)) continue;
      seen->events = splices_[seen->tape].length_at(seen->events);
    }
  }
  builder.finish();
  return trace;
}

Trace LongTrace::read_all() {
  if (!files_.has_dropped_segments()) return read_found(files_);
  std::vector<EpochSet> kept;
  kept.reserve(attempts_.all.size());
  for (const Attempt& attempt : attempts_.all) kept.emplace_back(attempt.epochs.size(), true);
  return read(kept);
}

Trace LongTrace::read_part(std::size_t attempt, const EpochSet& kept) {
  Trace trace;
  TraceBuilder builder(trace);
  splices_.clear();
  read_attempt(attempts_.all[attempt], kept, true, builder);
  builder.finish();
  return trace;
}

void LongTrace::read_attempt(const Attempt& attempt, const EpochSet& kept, bool is_part,
                             TraceBuilder& builder) {
  const auto cuts = cuts_around(attempt, kept);
  const std::vector<Attempt::Member>& members = attempt.members;
  ProgressMeter meter("reading", members.size(), "tapes");
  in_parallel(
      members.size(), threads_for_tapes(members.size()),
      [&](std::size_t at) {
        return cut_out(*members[at].files, members[at].cuts.stretches_between(cuts), is_part);
      },
      [&](const Excerpt& excerpt) {
        add(excerpt, is_part, builder);
        meter.advance();
        return true;
      });
}

LongTrace::Excerpt LongTrace::cut_out(const TapeFiles& files, std::vector<Stretch> stretches,
                                      bool is_part) {
  const EventIndex first = stretches.empty() ? 0 : stretches.front().begin;
  std::unique_ptr<Checkpoint>& checkpoint = checkpoints_.at(files.id);
  const bool resumes = checkpoint && checkpoint->place.first_event <= first;
  Abridger abridger = resumes ? checkpoint->abridger : Abridger();
  SegmentChain chain(files, resumes ? checkpoint->place : SegmentChain::Place{});
  const bool is_lined_up = !stretches.empty();
  if (is_part && is_lined_up) abridger.stop_at(stretches.back().end);
  abridger.keep(std::move(stretches));
  try {
    while (const Columns* columns = abridger.is_done() ? nullptr : chain.next()) {
      abridger.add(*columns, chain.is_abridged());
      if (is_part && is_lined_up && abridger.events_read() <= first) {
        checkpoint = std::make_unique<Checkpoint>(Checkpoint{chain.next_place(), abridger});
        checkpoint->abridger.stop_at(kEnd);
      }
    }
  } catch (const DecodeError& error) {
    chain.give_up(error);
  }
  return {&files,       is_lined_up,      abridger.finish(), abridger.splices(),
          chain.loss(), chain.last_word()};
}

void LongTrace::add(const Excerpt& excerpt, bool is_part, TraceBuilder& builder) {
  const TapeFiles& files = *excerpt.files;
  Tape tape{files.id};
  tape.events.reserve(excerpt.columns.sequence.size() + 1);
  if (!is_part) tape.loss = excerpt.loss;
  bool knows_process = false;
  try {
    knows_process = builder.decode(excerpt.columns, 0, tape);
    if (!is_part && excerpt.last_word) tape.events.push_back(*excerpt.last_word);
  } catch (const DecodeError& error) {
    knows_process = !tape.events.empty();
    tape.loss = files.first().filename().string() + " is malformed: " + error.what();
  }
  splices_[files.id] = excerpt.splices;
  if (is_part) complete_calls(tape);
  TraceBuilder::apply_gap(tape, 0);
  if (!excerpt.is_lined_up) {
    // An end that seems to follow at once would be blamed for what the others did meanwhile.
    std::erase_if(tape.events, [](const Event& event) { return !event.as<Identity>(); });
    tape.loss = "its beginning was dropped, and what is left does not line up with the others";
  }
  builder.add(std::move(tape), files, knows_process);
}

std::size_t LongTrace::epoch_of(std::uint64_t tape, EventIndex index) const {
  const auto [attempt, member] = members_.at(tape);
  const std::vector<Epoch>& epochs = attempt->epochs;
  const std::uint64_t cut = member->cuts.cut_before(splices_.at(tape).origin_of(index));
  return std::ranges::upper_bound(epochs, cut, {}, &Epoch::cut) - epochs.begin() - 1;
}

EventIndex LongTrace::index_in_all(std::uint64_t tape, EventIndex index) const {
  if (!members_.contains(tape)) return index;
  const auto [attempt, member] = members_.at(tape);
  const EventIndex origin = splices_.at(tape).origin_of(index);
  if (!attempt->lacks_first_epoch) return origin;
  Abridger abridger;
  abridger.keep(member->cuts.stretches_between(
      cuts_around(*attempt, EpochSet(attempt->epochs.size(), true))));
  abridger.stop_at(origin + 1);
  SegmentChain chain(*member->files, {});
  while (const Columns* columns = abridger.is_done() ? nullptr : chain.next()) {
    abridger.add(*columns, chain.is_abridged());
  }
  return abridger.splices().length_at(origin);
}

}  // namespace ranktape
