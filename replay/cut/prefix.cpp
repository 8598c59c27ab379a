#include "replay/cut/prefix.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "replay/cut/rounds.hpp"
#include "sim/playback.hpp"

namespace ranktape::cut {
namespace {

// Where the process could have exited instead: before a call, and inside none. The last is its end.
std::vector<EventIndex> find_exits(const Tape& tape) {
  std::vector<EventIndex> exits;
  std::set<ThreadId> in_span;
  std::map<ThreadId, std::size_t> group_depths;
  for (EventIndex at = 0; at < tape.events.size(); ++at) {
    const Event& event = tape.events[at];
    if (in_span.empty() && group_depths.empty() &&
        is_one_of<Call, SpanBegin, GroupStart, GroupJoin, CommCreate, CommSplit, CommShrink,
                  StoreWait>(event)) {
      exits.push_back(at);
    }
    if (is_one_of<SpanBegin>(event)) in_span.insert(event.thread);
    if (is_one_of<SpanEnd>(event)) in_span.erase(event.thread);
    if (is_one_of<GroupStart>(event)) ++group_depths[event.thread];
    if (is_one_of<GroupEnd>(event) && group_depths[event.thread]-- <= 1) {
      group_depths.erase(event.thread);
    }
  }
  exits.push_back(tape.events.size());
  return exits;
}

// What the tape says later of earlier work stays, so that finished calls do not look stuck.
Tape ended_at(const Tape& tape, EventIndex end) {
  if (end == tape.events.size()) return tape;
  Tape kept{tape.id, tape.process, {tape.events.begin(), tape.events.begin() + end}};
  kept.process.launcher = 0;  // what it saw came later
  for (EventIndex at = end; at < tape.events.size(); ++at) {
    const Event& event = tape.events[at];
    if ((event.as<Complete>() && event.as<Complete>()->call < end) ||
        (event.as<Fingerprints>() && event.as<Fingerprints>()->sample < end)) {
      kept.events.push_back(event);
    }
  }
  kept.events.push_back({0, tape.events[end].time_us, Exit{}});
  return kept;
}

class Stopper {
 public:
  Stopper(const Catalog& catalog, const Job& job)
      : job_(job),
        rounds_(find_rounds(catalog, job, Rosters(catalog, job))),
        is_kept_(rounds_.all.size()),
        followed_(job.workers.size()) {
    for (const Worker& worker : job.workers) {
      exits_.push_back(find_exits(*worker.tape));
      ends_.push_back(worker.tape->events.size());
    }
  }

  Tapes stop_after(std::uint64_t last) && {
    for (const Series& series : rounds_.series) {
      for (const auto& [process, calls] : series) {
        if (last >= calls.size()) continue;
        // A batch stays whole if it holds a call that is wanted.
        const EventIndex end = std::max(exit_before(process, calls[last]),
                                        last > 0 ? exit_after(process, calls[last - 1]) : 0);
        ends_[process] = std::min(ends_[process], end);
      }
    }
    Tapes tapes;
    do {
      add_partners();
      tapes.clear();
      for (ProcessId process = 0; process < ends_.size(); ++process) {
        tapes.push_back(ended_at(*job_.workers[process].tape, ends_[process]));
      }
    } while (restore_absent_ranks(tapes));
    return tapes;
  }

 private:
  EventIndex exit_before(ProcessId process, EventIndex event) const {
    const auto after = std::ranges::upper_bound(exits_[process], event);
    return after == exits_[process].begin() ? *after : after[-1];
  }

  EventIndex exit_after(ProcessId process, EventIndex event) const {
    const auto after = std::ranges::upper_bound(exits_[process], event);
    return after == exits_[process].end() ? exits_[process].back() : *after;
  }

  // Returns whether the event was not kept before.
  bool extend(ProcessId process, EventIndex event) {
    if (event < ends_[process]) return false;
    const EventIndex end = exit_after(process, event);
    return std::exchange(ends_[process], end) != end;
  }

  void add_partners() {
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for (ProcessId process = 0; process < ends_.size(); ++process) {
        for (EventIndex& at = followed_[process]; at < ends_[process]; ++at) {
          const std::uint32_t round = rounds_.by_event[process][at];
          if (round == Rounds::kNone || is_kept_[round]) continue;
          is_kept_[round] = true;
          for (const Origin partner : rounds_.all[round].events) {
            has_grown |= extend(partner.process, partner.event);
          }
        }
      }
    }
  }

  // Why a rank never made a call is told by how its tape ends. Returns whether any was restored.
  bool restore_absent_ranks(const Tapes& tapes) {
    Job stopped = job_;
    for (ProcessId process = 0; process < tapes.size(); ++process) {
      stopped.workers[process].tape = &tapes[process];
    }
    Machine machine;
    Scheduler scheduler;
    play(stopped, machine, scheduler);
    bool has_grown = false;
    for (const Absence& absence : machine.standstill().absences) {
      for (const Party& party : absence.meeting.parties) {
        for (ProcessId process = 0; !party.call && process < tapes.size(); ++process) {
          if (party.process == process || party.process == kNoProcess) {
            has_grown |= extend(process, exits_[process].back());
          }
        }
      }
    }
    return has_grown;
  }

  const Job& job_;
  Rounds rounds_;
  std::vector<bool> is_kept_;  // by round
  // By process.
  std::vector<std::vector<EventIndex>> exits_;
  std::vector<EventIndex> ends_;
  std::vector<EventIndex> followed_;  // the partners of earlier events are kept
};

}  // namespace

Tapes stopped_after(const Trace& trace, std::uint64_t last) {
  std::map<std::uint64_t, Tape> stopped;
  for (const Job& job : split_into_jobs(trace)) {
    for (Tape& tape : Stopper(trace.catalog, job).stop_after(last)) {
      stopped[tape.id] = std::move(tape);
    }
  }
  Tapes tapes;
  for (const Tape& tape : trace.tapes) {
    if (const auto found = stopped.find(tape.id); found != stopped.end()) {
      tapes.push_back(std::move(found->second));
    } else if (tape.process.role == Role::launcher) {
      tapes.push_back(tape);
    }
  }
  return tapes;
}

}  // namespace ranktape::cut
