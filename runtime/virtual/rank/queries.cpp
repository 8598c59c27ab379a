#include "runtime/virtual/rank/queries.hpp"

#include <cstdlib>

#include "runtime/virtual/device/device.hpp"
#include "traces/environment.hpp"
#include "traces/hash.hpp"

namespace ranktape::ordering {
namespace {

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

template <class Object>
bool query(Locked& context, Target target, Object& object, bool is_done) {
  PollState& polls = object.polls;
  if (!context->thread().issues_work) {
    return is_done ||
           peek(context, target, context->id_of(object), Clock::now() - polls.issued > kOldAge);
  }
  if (polls.epoch == context->epoch(object.device) && polls.refusals_left > 0) {
    --polls.refusals_left;
    return false;
  }
  if (!is_done) {
    const Result result = wait_at_most(context, target, context->id_of(object),
                                       polls.is_overdue ? kOverdueLimitMs : kQueryLimitMs);
    if (result == Result::timeout) polls.is_overdue = true;
    if (result != Result::success) return false;
  }
  ++context->epoch(object.device);
  return true;
}

}  // namespace

void seed_queries(Locked& context, Stream& stream, std::int32_t rank) {
  stream.polls.epoch = context->epoch(stream.device);
  stream.polls.refusals_left = hash_of(job_seed(), rank, stream.calls++) % (kMostRefusals + 1);
}

bool query_stream(Locked& context, Stream& stream) {
  return query(context, Target::stream, stream, context->is_clear(stream));
}

bool query_event(Locked& context, CudaEvent& event) {
  const std::uint64_t record = event.records;
  const bool is_done =
      query(context, Target::event, event, event.is_done || !Context::has_pending());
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
