// An index of one process's tape: its spans, its forward passes, and how it ended.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "sim/types.hpp"
#include "traces/job.hpp"

namespace ranktape {

struct Span {
  EventIndex begin = 0;
  std::optional<EventIndex> end;
  ThreadId thread = 0;
  Ref<Operation> operation;
  Ref<Stack> stack;
  std::uint32_t forwards = 0;            // how many forward passes had begun
  const Unwinding* unwinding = nullptr;  // the exception that was under way
  bool raised = false;
  bool reached_library = false;  // it holds an accepted call, or a communicator's creation
  bool is_on_host = false;       // gloo carries it
};

struct History {
  History(ProcessId process, const Worker& recorded, const Catalog& catalog);

  ProcessId id;
  const Worker* worker;
  std::vector<Span> spans;
  // Batched messages reach NCCL after their spans have ended. By event, the index of its span.
  std::map<EventIndex, std::size_t> late_calls;
  std::vector<EventIndex> inputs;           // of ModelInput events
  std::vector<bool> is_complete;            // by event
  std::uint64_t call_count = 0;             // spans, and the calls outside them
  std::uint64_t bare_collective_count = 0;  // those that bypassed the framework

  std::vector<EventIndex> training;   // of the events about models, their passes and their steps
  std::vector<EventIndex> omissions;  // of Omitted events
  std::vector<const Notice*> notices;
  std::vector<const StoreSet*> store_sets;
  // The StoreWait that the thread which joined the job is in, or that ended the rank.
  std::optional<EventIndex> store_wait;
  std::vector<const Event*> sightings;  // on the launcher's tape

  std::optional<EventIndex> exit_call;  // the ExitCalled that ended it
  std::optional<EventIndex> exception;
  std::optional<std::int32_t> exit_status;
  std::int32_t signal = 0;
  // When it left by an exit or a signal, or else when its launcher saw it gone.
  std::optional<std::uint64_t> end_us;
  bool is_over = false;
  const JobStop* stop = nullptr;  // its launcher's, if that stopped the job or was interrupted
  std::uint64_t stop_us = 0;

  std::int32_t rank() const { return worker->rank; }
  const Tape& tape() const { return *worker->tape; }
  const Event& at(EventIndex index) const { return tape().events[index]; }
  EventIndex size() const { return tape().events.size(); }

  const Span* span_around(EventIndex index) const;
  // The latest forward pass to begin before `index`.
  const ModelInput* input_before(EventIndex index) const;
  // The latest such event of its training before `index`.
  template <class T>
  const T* latest(EventIndex index) const {
    auto after = std::lower_bound(training.begin(), training.end(), index);
    while (after != training.begin()) {
      if (const T* event = at(*--after).template as<T>()) return event;
    }
    return nullptr;
  }
  // How many of these, with that id or with any, the tape leaves out before `index`.
  std::uint64_t omitted_before(EventIndex index, Counted what,
                               std::optional<std::uint32_t> of = std::nullopt) const;
  // Of the first event after that time, or the tape's size.
  EventIndex index_at(std::uint64_t time_us) const;
  // How the launcher saw it during the quiet spell that holds this time. Null if it did not.
  const Sighting* sighting_at(std::uint64_t time_us) const;
  // When it first timed out, lost a peer or aborted, after the event at `index`.
  std::optional<std::uint64_t> gave_up_after(EventIndex index) const;
  bool ended_after_stop() const { return stop != nullptr && (!end_us || *end_us >= stop_us); }
};

}  // namespace ranktape
