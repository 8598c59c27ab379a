#include "check/history.hpp"

#include <algorithm>
#include <csignal>
#include <map>
#include <utility>

#include "sim/playback.hpp"

namespace ranktape {
namespace {

constexpr std::uint64_t kTimeoutUsMin = 1'000'000;

// Whether the job itself did something, and not the recorder or a watchdog on its behalf.
bool is_progress(const Event& event) {
  return !(event.as<Complete>() || event.as<Fingerprints>() || event.as<Notice>() ||
           event.as<QueryDone>() || event.as<EventDestroy>());
}

template <class T, class... Kinds>
constexpr bool kIsAnyOf = (std::is_same_v<T, Kinds> || ...);

// What the framework told, beside its spans.
void read_annotations(History& history) {
  std::optional<ThreadId> main_thread;
  bool has_timed_out = false;
  for (EventIndex index = 0; index < history.size(); ++index) {
    const Event& event = history.at(index);
    const auto went_on = [&] {
      history.exit_call.reset();
      if (event.thread == main_thread) history.store_wait.reset();
    };
    std::visit(
        [&]<class T>(const T& body) {
          if constexpr (kIsAnyOf<T, ModelWrapped, ModelSharded, ModelInput, BackwardBegin,
                                 BackwardEnd, GradientsMissing, OptimizerSettings, OptimizerStep,
                                 Sample, Fingerprints>) {
            history.training.push_back(index);
          }
          if constexpr (std::is_same_v<T, Identity>) {
            main_thread = event.thread;
          } else if constexpr (std::is_same_v<T, Notice>) {
            history.notices.push_back(&body);
          } else if constexpr (std::is_same_v<T, StoreSet>) {
            history.store_sets.push_back(&body);
          } else if constexpr (std::is_same_v<T, StoreWait>) {
            if (event.thread != main_thread) return;
            history.store_wait = index;
            has_timed_out = false;
          } else if constexpr (std::is_same_v<T, StoreAnswer>) {
            if (event.thread != main_thread) return;
            has_timed_out = body.raised;
            if (!body.raised) history.store_wait.reset();
          } else if constexpr (std::is_same_v<T, ExitCalled>) {
            history.exit_call = index;
          } else if constexpr (std::is_same_v<T, ModelInput>) {
            went_on();
          } else if constexpr (std::is_same_v<T, SpanBegin>) {
            if (history.span_around(index)->unwinding == nullptr) went_on();
          }
        },
        event.body);
  }
  const bool was_fatal =
      history.exception && history.at(*history.exception).as<Exception>()->is_communication;
  if (has_timed_out && !was_fatal) history.store_wait.reset();
}

}  // namespace

History::History(ProcessId process, const Worker& recorded, const Catalog& catalog)
    : id(process), worker(&recorded), is_complete(size()) {
  std::uint64_t forwards_omitted = 0;
  std::map<ThreadId, std::size_t> open_spans;
  std::map<ThreadId, const Unwinding*> unwinding;
  std::map<ThreadId, std::vector<std::size_t>> batches;  // spans whose message is yet to be sent
  const auto adopt = [&](const Call& call, EventIndex index) {
    std::vector<std::size_t>& batch = batches[at(index).thread];
    const auto owner = std::find_if(batch.begin(), batch.end(), [&](std::size_t each) {
      const Signature& wanted = catalog[spans[each].operation].signature;
      return wanted.function == call.signature.function && wanted.peer == call.signature.peer;
    });
    if (owner == batch.end()) return false;
    late_calls[index] = *owner;
    batch.erase(owner);
    return true;
  };
  for (EventIndex index = 0; index < size(); ++index) {
    const Event& event = at(index);
    const auto open = open_spans.find(event.thread);
    Span* span = open == open_spans.end() ? nullptr : &spans[open->second];
    std::visit(
        Overloaded{
            [&](const SpanBegin& begin) {
              open_spans[event.thread] = spans.size();
              spans.push_back({index, std::nullopt, event.thread, begin.operation, begin.stack,
                               static_cast<std::uint32_t>(inputs.size() + forwards_omitted),
                               std::exchange(unwinding[event.thread], nullptr)});
              ++call_count;
            },
            [&](const SpanEnd& end) {
              if (span == nullptr) return;
              span->end = index;
              span->raised = end.raised;
              if (span->reached_library) {
                batches.erase(event.thread);
              } else if (!end.raised &&
                         is_point_to_point(catalog[span->operation].signature.function)) {
                batches[event.thread].push_back(open->second);
              }
              open_spans.erase(open);
            },
            [&](const Call& call) {
              if (span == nullptr) {
                if (adopt(call, index)) return;
                ++call_count;
                if (!is_point_to_point(call.signature.function)) ++bare_collective_count;
              } else if (!was_refused(tape(), index)) {
                span->reached_library = true;
                span->is_on_host = call.stream == 0;
              }
            },
            [&](const CommCreate&) {
              if (span != nullptr) span->reached_library = true;
            },
            [&](const Complete& complete) {
              if (complete.call < index) is_complete[complete.call] = true;
            },
            [&](const Unwinding& under_way) { unwinding[event.thread] = &under_way; },
            [&](const ModelInput&) { inputs.push_back(index); },
            [&](const Omitted&) {
              omissions.push_back(index);
              forwards_omitted = omitted_before(index + 1, Counted::forward_passes);
            },
            [&](const Exception&) { exception = exception.value_or(index); },
            [&](const Exit& exit) {
              // A crash in an exit handler comes after the job's own work, and is not about
              // it.
              if (is_over) return;
              is_over = true;
              end_us = event.time_us;
              signal = exit.signal;
              if (signal == 0) exit_status = exit.status;
            },
            [](const auto&) {},
        },
        event.body);
  }
  read_annotations(*this);
}

const Span* History::span_around(EventIndex index) const {
  if (index >= size()) return nullptr;
  if (const auto late = late_calls.find(index); late != late_calls.end())
    return &spans[late->second];
  auto after = std::upper_bound(spans.begin(), spans.end(), index,
                                [](EventIndex at, const Span& span) { return at < span.begin; });
  while (after != spans.begin()) {
    const Span& span = *--after;
    if (span.thread == at(index).thread) return span.end.value_or(index) >= index ? &span : nullptr;
  }
  return nullptr;
}

const ModelInput* History::input_before(EventIndex index) const {
  const auto after = std::lower_bound(inputs.begin(), inputs.end(), index);
  return after == inputs.begin() ? nullptr : at(*std::prev(after)).as<ModelInput>();
}

std::uint64_t History::omitted_before(EventIndex index, Counted what,
                                      std::optional<std::uint32_t> of) const {
  std::uint64_t count = 0;
  for (const EventIndex omission : omissions) {
    if (omission >= index) break;
    for (const Tally& tally : at(omission).as<Omitted>()->tallies) {
      if (tally.what == what && tally.id == of.value_or(tally.id)) count += tally.count;
    }
  }
  return count;
}

EventIndex History::index_at(std::uint64_t time_us) const {
  EventIndex index = size();
  while (index > 0 && at(index - 1).time_us > time_us) --index;
  return index;
}

const Sighting* History::sighting_at(std::uint64_t time_us) const {
  EventIndex first = index_at(time_us);
  EventIndex last = first;
  while (first > 0 && !is_progress(at(first - 1))) --first;
  while (last < size() && !is_progress(at(last))) ++last;
  const Sighting* found = nullptr;
  for (const Event* event : sightings) {
    const auto* seen = event->as<Sighting>();
    const bool is_within = first <= seen->events && seen->events <= last;
    if (is_within && (found == nullptr || event->time_us <= time_us)) found = seen;
  }
  return found;
}

std::optional<std::uint64_t> History::gave_up_after(EventIndex index) const {
  const auto is_giving_up = Overloaded{
      [](const Return& answer) {
        return is_failure(answer.result) && answer.result != Result::invalid_argument &&
               answer.result != Result::invalid_usage;
      },
      [&](const StoreAnswer& answer) { return answer.raised && index == store_wait; },
      [](const CommEnd& end) { return end.ending == Ending::abort; },
      [](const Exception& raised) { return raised.is_communication; },
      [](const Exit& exit) { return exit.signal == SIGABRT; },  // PyTorch's watchdog
      [](const auto&) { return false; },
  };
  for (EventIndex next = index + 1; next < size(); ++next) {
    if (stop != nullptr && at(next).time_us >= stop_us) break;
    if (std::visit(is_giving_up, at(next).body)) return at(next).time_us;
    // DDP waits for gloo in C++, and the job may catch the timeout and exit by itself.
    const auto* backward = at(next).as<BackwardEnd>();
    if (backward != nullptr && backward->raised && !exception &&
        at(next).time_us >= at(index).time_us + kTimeoutUsMin) {
      return at(next).time_us;
    }
    if (next == exception) break;  // what follows is its own undoing
  }
  return std::nullopt;
}

}  // namespace ranktape
