// What each kind of event means to a reader that goes through a long tape without keeping it.
#pragma once

#include <cstdint>

#include "traces/events.hpp"

namespace ranktape {

enum class Habit : std::uint8_t {
  // Makes, changes or ends something that later events depend on, or is rare. It is never left out.
  lasting,
  routine,     // what a step does
  incidental,  // differs between steps that do the same: times, answers and values
};

constexpr Habit habit_of(std::uint8_t kind) {
  switch (kind) {
    case Return::kKind:
    case GroupStart::kKind:
    case GroupEnd::kKind:
    case Call::kKind:
    case WaitCall::kKind:
    case EventRecord::kKind:
    case StreamWait::kKind:
    case Synchronize::kKind:
    case Copy::kKind:
    case Work::kKind:
    case Free::kKind:
    case Access::kKind:
    case SpanBegin::kKind:
    case SpanEnd::kKind:
    case ModelInput::kKind:
    case InputScattered::kKind:
    case Unwinding::kKind:
    case BackwardBegin::kKind:
    case BackwardEnd::kKind:
    case GradientsMissing::kKind:
    case OptimizerStep::kKind:
    case WeightsLoaded::kKind: return Habit::routine;
    case Complete::kKind:
    case EventDestroy::kKind:
    case QueryDone::kKind:
    case StoreWait::kKind:
    case StoreAnswer::kKind:
    case StoreSet::kKind:
    case OptimizerSettings::kKind:
    case Sample::kKind:
    case Fingerprints::kKind: return Habit::incidental;
    default: return Habit::lasting;
  }
}

// What the call counts as on its communicator. NCCL pairs no empty call, so those count 0.
constexpr Tally tally_of(const Call& call) {
  const Signature& signature = call.signature;
  const bool is_message = is_point_to_point(signature.function);
  const std::uint64_t count = is_message || call.stream == 0 || signature.count != 0 ? 1 : 0;
  if (!is_message) return {Counted::collectives, call.comm, 0, 0, count};
  return {signature.function == Function::send ? Counted::sends : Counted::receives, call.comm,
          signature.peer, signature.tag, count};
}

}  // namespace ranktape
