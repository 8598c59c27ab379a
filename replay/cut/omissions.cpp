#include "replay/cut/omissions.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_set>

#include "traces/reader.hpp"

namespace ranktape::cut {
namespace {

template <class T, class... Kinds>
constexpr bool kIsAnyOf = (std::is_same_v<std::remove_const_t<T>, Kinds> || ...);

// Calls `visit` with the event's stream, if it has that field. The same for its CUDA event.
template <class Body, class Visit>
void with_stream(Body& body, const Visit& visit) {
  if constexpr (requires { body.stream; }) visit(body.stream);
  if constexpr (kIsAnyOf<Body, Synchronize, QueryDone>) {
    if (body.target == Target::stream) visit(body.id);
  }
}

template <class Body, class Visit>
void with_cuda_event(Body& body, const Visit& visit) {
  if constexpr (kIsAnyOf<Body, EventRecord, EventDestroy, StreamWait>) visit(body.event);
  if constexpr (kIsAnyOf<Body, Synchronize, QueryDone>) {
    if (body.target == Target::event) visit(body.id);
  }
}

// Spreads omissions along one tape.
class Sweep {
 public:
  Sweep(const std::vector<Event>& events, std::vector<bool>& goes) : events_(events), goes_(goes) {
    for (at_ = 0; at_ < events.size(); ++at_) {
      Thread& thread = threads_[events[at_].thread];
      std::visit([&](const auto& body) { step(body, thread); }, events[at_].body);
    }
  }

 private:
  struct OpenGroup {
    EventIndex start = 0;
    bool has_kept = false;
    bool has_lost = false;
  };
  struct Thread {
    bool call_goes = false;
    bool span_goes = false;
    std::optional<EventIndex> unwinding;
    std::optional<EventIndex> description;  // an Access that waits for its Copy or Call
    std::vector<OpenGroup> groups;
  };

  template <class Body>
  void step(const Body& body, Thread& thread) {
    const bool goes = goes_[at_] || lacks_its_object(body) || follows(body, thread);
    goes_[at_] = goes;
    note_objects(body, goes);
    if constexpr (kIsAnyOf<Body, Call, CommCreate, CommSplit, CommShrink, CommEnd, GroupEnd>) {
      if (!thread.groups.empty()) {
        (goes ? thread.groups.back().has_lost : thread.groups.back().has_kept) = true;
      }
    }
    if constexpr (kIsAnyOf<Body, Call, CommCreate, CommSplit, CommShrink, CommEnd, GroupStart,
                           GroupEnd, WaitCall, StreamDestroy, EventRecord, EventDestroy, StreamWait,
                           Synchronize, Copy, Work, Free>) {
      thread.call_goes = goes;
    }
    if constexpr (kIsAnyOf<Body, GroupStart>) thread.groups.push_back({at_});
    if constexpr (kIsAnyOf<Body, Unwinding>) thread.unwinding = at_;
    if constexpr (kIsAnyOf<Body, SpanBegin>) {
      thread.span_goes = goes;
      settle(thread.unwinding, goes);
    }
    if constexpr (kIsAnyOf<Body, Access>) {
      if (body.stream == 0) thread.description = at_;
    }
    if constexpr (kIsAnyOf<Body, Call, Copy>) settle(thread.description, goes);
  }

  void settle(std::optional<EventIndex>& prelude, bool goes) {
    if (prelude && goes) goes_[*prelude] = true;
    prelude.reset();
  }

  template <class Body>
  bool follows(const Body& body, Thread& thread) {
    if constexpr (kIsAnyOf<Body, Return>) return thread.call_goes;
    if constexpr (kIsAnyOf<Body, SpanEnd>) return thread.span_goes;
    if constexpr (kIsAnyOf<Body, Complete, WaitCall>) return body.call < at_ && goes_[body.call];
    if constexpr (kIsAnyOf<Body, Fingerprints>) return body.sample < at_ && goes_[body.sample];
    if constexpr (kIsAnyOf<Body, GroupEnd>) {
      if (thread.groups.empty()) return false;
      const OpenGroup group = thread.groups.back();
      thread.groups.pop_back();
      if (group.has_lost && !group.has_kept) goes_[group.start] = true;
      return goes_[group.start];
    }
    return false;
  }

  template <class Body>
  bool lacks_its_object(const Body& body) const {
    bool lacks = false;
    with_stream(body, [&](StreamId stream) { lacks |= lost_streams_.contains(stream); });
    if constexpr (!kIsAnyOf<Body, EventRecord>) {
      with_cuda_event(body, [&](CudaEventId event) {
        const auto found = is_recorded_.find(event);
        lacks |= found != is_recorded_.end() && !found->second;
      });
    }
    if constexpr (requires { body.comm; }) lacks |= lost_comms_.contains(body.comm);
    if constexpr (requires { body.parent; }) lacks |= lost_comms_.contains(body.parent);
    if constexpr (requires { body.model; } && !kIsAnyOf<Body, ModelWrapped, ModelSharded>) {
      const auto found = is_wrapped_.find(body.model);
      lacks |= found != is_wrapped_.end() && !found->second;
    }
    return lacks;
  }

  template <class Body>
  void note_objects(const Body& body, bool goes) {
    if constexpr (kIsAnyOf<Body, CommCreate, CommSplit, CommShrink>) {
      if (goes && body.comm != 0) lost_comms_.insert(body.comm);
    }
    if constexpr (kIsAnyOf<Body, StreamCreate>) {
      if (goes && body.stream != 0) lost_streams_.insert(body.stream);
    }
    if constexpr (kIsAnyOf<Body, EventRecord>) is_recorded_[body.event] |= !goes;
    if constexpr (kIsAnyOf<Body, EventDestroy>) is_recorded_.erase(body.event);
    if constexpr (kIsAnyOf<Body, ModelWrapped, ModelSharded>) is_wrapped_[body.model] |= !goes;
  }

  const std::vector<Event>& events_;
  std::vector<bool>& goes_;
  EventIndex at_ = 0;
  std::map<ThreadId, Thread> threads_;
  std::set<CommId> lost_comms_;
  std::set<StreamId> lost_streams_;
  std::map<CudaEventId, bool> is_recorded_;
  std::map<std::uint32_t, bool> is_wrapped_;
};

// For each index up to the tape's length, how many earlier events stay.
using Indexes = std::vector<EventIndex>;

EventIndex moved(const Indexes& indexes, EventIndex old) {
  return old < indexes.size() ? indexes[old] : indexes.back() + (old - indexes.size() + 1);
}

Indexes copy_kept(const Tape& from, const std::vector<bool>& goes, Tape& to) {
  Indexes indexes(goes.size() + 1);
  for (std::size_t at = 0; at < goes.size(); ++at) indexes[at + 1] = indexes[at] + !goes[at];
  to.events.reserve(indexes.back());
  for (std::size_t at = 0; at < goes.size(); ++at) {
    if (goes[at]) continue;
    std::visit(Overloaded{[&](Complete& body) { body.call = moved(indexes, body.call); },
                          [&](WaitCall& body) { body.call = moved(indexes, body.call); },
                          [&](Fingerprints& body) { body.sample = moved(indexes, body.sample); },
                          [](auto&) {}},
               to.events.emplace_back(from.events[at]).body);
  }
  return indexes;
}

void follow_workers(Tape& launcher, const std::map<std::uint64_t, Indexes>& by_tape) {
  std::erase_if(launcher.events, [&](const Event& event) {
    const auto* gone = event.as<ProcessGone>();
    const auto* seen = event.as<Sighting>();
    return (gone && !by_tape.contains(gone->tape)) || (seen && !by_tape.contains(seen->tape));
  });
  for (Event& event : launcher.events) {
    if (auto* seen = std::get_if<Sighting>(&event.body)) {
      seen->events = moved(by_tape.at(seen->tape), seen->events);
    }
  }
}

// Numbers in the order of first use. Those below `first` mean "none", and stay.
class Numbering {
 public:
  explicit Numbering(std::uint32_t first) : first_(first) {}

  void operator()(std::uint32_t& number) {
    if (number < first_) return;
    number = numbers_.try_emplace(number, first_ + numbers_.size()).first->second;
  }

 private:
  std::uint32_t first_;
  std::map<std::uint32_t, std::uint32_t> numbers_;
};

void close_gaps(Tape& tape) {
  Numbering threads(0);
  Numbering comms(1);
  Numbering streams(1);
  Numbering cuda_events(1);
  for (Event& event : tape.events) {
    threads(event.thread);
    std::visit(
        [&](auto& body) {
          if constexpr (requires { body.parent; }) comms(body.parent);
          if constexpr (requires { body.comm; }) comms(body.comm);
          with_stream(body, [&](StreamId& stream) { streams(stream); });
          with_cuda_event(body, [&](CudaEventId& number) { cuda_events(number); });
        },
        event.body);
  }
}

}  // namespace

void require_recorded(const Trace& trace) {
  if (trace.source.kind == "tapes") return;
  throw InputError(trace.source.kind +
                   " hold no streams, waits or buffers; this needs a trace from ranktape record "
                   "or ranktape sim");
}

Omissions no_omissions(const Tapes& tapes) {
  Omissions omissions;
  omissions.reserve(tapes.size());
  for (const Tape& tape : tapes) omissions.emplace_back(tape.events.size());
  return omissions;
}

Tapes without(const Tapes& tapes, const Omissions& omissions) {
  Tapes kept;
  std::map<std::uint64_t, Indexes> by_tape;
  for (std::size_t number = 0; number < tapes.size(); ++number) {
    const Tape& tape = tapes[number];
    std::vector<bool> goes = omissions[number];
    const Sweep sweep(tape.events, goes);
    by_tape[tape.id] =
        copy_kept(tape, goes, kept.emplace_back(Tape{tape.id, tape.process, {}, tape.loss}));
  }
  for (Tape& tape : kept) {
    if (tape.process.role == Role::launcher) follow_workers(tape, by_tape);
  }
  return kept;
}

Tapes tidied(const Tapes& tapes) {
  Omissions omissions = no_omissions(tapes);
  for (std::size_t number = 0; number < tapes.size(); ++number) {
    const std::vector<Event>& events = tapes[number].events;
    std::unordered_set<StreamId> used;
    for (std::size_t at = events.size(); at-- > 0;) {
      if (const auto* made = events[at].as<StreamCreate>()) {
        omissions[number][at] = !used.contains(made->stream);
      } else if (!is_one_of<StreamDestroy>(events[at])) {
        std::visit([&](const auto& body) { with_stream(body, [&](auto id) { used.insert(id); }); },
                   events[at].body);
      }
    }
  }
  Tapes kept = without(tapes, omissions);
  for (Tape& tape : kept) close_gaps(tape);
  return kept;
}

}  // namespace ranktape::cut
