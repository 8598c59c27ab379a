#include "runtime/virtual/rank/queries.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/virtual/device/device.hpp"
#include "traces/environment.hpp"
#include "traces/hash.hpp"

namespace ranktape::ordering {
namespace {

constexpr std::uint32_t kMostDeferrals = 32;
constexpr std::uint32_t kMostRefusals = 3;
constexpr std::uint32_t kQueryLimitMs = 1000;
constexpr std::uint32_t kDrainLimitMs = 3000;
constexpr std::uint32_t kOverdueLimitMs = 1;
constexpr std::chrono::milliseconds kOldAge{500};

std::uint64_t job_seed() {
  static const std::uint64_t seed = [] {
    const char* text = std::getenv(environment::kSeed);
    return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
  }();
  return seed;
}

Result wait_at_most(Locked& context, Target target, std::uint32_t id, std::uint32_t limit_ms) {
  const protocol::WaitEagerly wait{
      .thread = context->thread_id(), .target = target, .id = id, .limit_ms = limit_ms};
  return context.await(context->connection().ask(wait)).result;
}

bool peek(Locked& context, Target target, std::uint32_t id, bool demands) {
  const protocol::Peek question{.target = target, .id = id, .demands = demands};
  return context.await(context->connection().ask(question)).result == Result::success;
}

bool refuses(Locked& context, PollState& polls, int device) {
  const CallCounts& calls = context->calls[device];
  if (polls.epoch != context->epoch(device) || polls.call <= calls.answered) return false;
  const bool follows_call = std::exchange(polls.calls_when_asked, calls.made) != calls.made;
  std::uint32_t& left =
      follows_call && polls.deferrals_left > 0 ? polls.deferrals_left : polls.refusals_left;
  if (left == 0) return false;
  --left;
  return true;
}

// `calls` is how many its device had when the object took its place.
template <class Object>
bool query(Locked& context, Target target, Object& object, std::uint64_t calls, bool is_done) {
  PollState& polls = object.polls;
  if (!context->thread().issues_work) {
    return is_done ||
           peek(context, target, context->id_of(object), Clock::now() - polls.issued > kOldAge);
  }
  if (refuses(context, polls, object.device)) return false;
  if (!is_done) {
    const Result result = wait_at_most(context, target, context->id_of(object),
                                       polls.is_overdue ? kOverdueLimitMs : kQueryLimitMs);
    if (result == Result::timeout) polls.is_overdue = true;
    if (result != Result::success) return false;
  }
  std::uint64_t& answered = context->calls[object.device].answered;
  answered = std::max(answered, calls);
  return true;
}

}  // namespace

void seed_queries(Locked& context, Stream& stream, std::int32_t rank) {
  stream.polls.epoch = context->epoch(stream.device);
  stream.polls.call = ++context->calls[stream.device].made;
  stream.polls.deferrals_left = kMostDeferrals;
  stream.polls.refusals_left = hash_of(job_seed(), rank, stream.calls++) % (kMostRefusals + 1);
}

bool query_stream(Locked& context, Stream& stream) {
  return query(context, Target::stream, stream, context->calls[stream.device].made,
               context->is_clear(stream));
}

bool query_event(Locked& context, CudaEvent& event) {
  const std::uint64_t record = event.records;
  const bool is_done = query(context, Target::event, event, event.calls_when_recorded,
                             event.is_done || !Context::has_pending());
  if (is_done && event.records == record) event.is_done = true;
  return is_done;
}

bool peek_event(Locked& context, const CudaEvent& event) {
  return event.is_done || !Context::has_pending() || peek(context, Target::event, event.id, false);
}

void drain(Locked& context, int device) {
  if (!Context::has_pending()) return;
  const bool is_overdue = context->overdue_drain_at == context->submissions;
  if (wait_at_most(context, Target::device, device, is_overdue ? kOverdueLimitMs : kDrainLimitMs) ==
      Result::timeout) {
    context->overdue_drain_at = context->submissions;
  }
}

void drain_at_exit() {
  if (!Context::has_pending()) return;
  try {
    Locked context;
    for (int each = 0; each < device::visible_count(); ++each) drain(context, each);
  } catch (const Disconnected&) {
    return;  // there is no digest left to settle
  }
}

}  // namespace ranktape::ordering
