// How PyTorch, or a native program, carries out calls and waits.
#include <algorithm>
#include <array>
#include <utility>

#include "properties/jobs/script.hpp"
#include "traces/hash.hpp"

namespace ranktape::jobs {
namespace {

constexpr CudaEventId kForkEvent = 1;
// A buffer has its output, and above that its input unless the call works in place.
constexpr unsigned kBufferBits = 40;
constexpr std::uint64_t kInputOffset = std::uint64_t{1} << (kBufferBits - 1);
constexpr std::uint64_t kShareBytesMax = 64;

std::uint64_t address_of(const Action& action) {
  return static_cast<std::uint64_t>(action.buffer + 1) << kBufferBits;
}

}  // namespace

void Script::call(const Action& action) {
  Signature signature = action.signature;
  if (signature.peer != kNoPeer) {
    const Roster& roster = *rosters_[action.axis];
    const std::int32_t peer = program_.rank_of(signature.peer);
    if (!std::binary_search(roster.ranks.begin(), roster.ranks.end(), peer))
      return raise("the peer is not part of the group", action.line);
    signature.peer = roster.place_of(peer);
  }
  const bool has_shares = signature.function == Function::all_to_all && job_.has_framework();
  if (action.twist == Twist::miscounted) signature.count += 1 + role_;
  if (has_shares) signature.count = kUnknownCount;

  if (!job_.has_streams()) {
    begin_span(action, signature);
    const EventIndex index = issue(action, signature, 0);
    add(SpanEnd{});
    if (action.is_async) {
      pending_[action.buffer] = {index};
      return;
    }
    batch_.push_back(index);
    if (action.is_batched && !action.ends_batch) return;
    for (const EventIndex each : std::exchange(batch_, {})) wait_on_host(each);
    return;
  }

  if (action.is_batched && batch_.empty()) add(GroupStart{});
  if (job_.has_framework()) begin_span(action, signature);
  const StreamId stream = action.is_async ? stream_of_axis(action.axis) : kMainStream;
  if (action.is_async) fork(stream);
  if (has_shares) {
    exchange_shares(action, stream);
  } else {
    if (signature.function == Function::barrier) {  // P3
      signature = make_call(action.line, action.axis, Function::all_reduce, 1).signature;
    }
    const EventIndex index = issue(action, signature, stream);
    if (action.is_batched) batch_.push_back(index);
  }
  if (action.is_async) mark_end(action, stream);
  if (job_.has_framework()) add(SpanEnd{});
  if (action.ends_batch) {
    add_blocking(GroupEnd{});
    batch_.clear();
  }
}

void Script::begin_span(const Action& action, const Signature& signature) {
  Operation operation{std::string(name_of(signature.function)),
                      static_cast<std::uint32_t>(action.axis + 1), signature};
  if (signature.function == Function::all_to_all) {
    for (const std::int32_t rank : rosters_[action.axis]->ranks) {
      operation.send_counts.push_back(share(action, role_, program_.role_of(rank)));
      operation.receive_counts.push_back(share(action, program_.role_of(rank), role_));
    }
  } else if (signature.function != Function::barrier) {
    operation.inputs = {
        words_.tensor(signature.type, device_, {static_cast<std::int64_t>(signature.count)})};
  }
  add(SpanBegin{words_.catalog.intern(std::move(operation)),
                words_.stack(action.line, action.via)});
}

EventIndex Script::issue(const Action& action, Signature signature, StreamId stream) {
  const Function function = signature.function;
  const bool is_in_place = function != Function::all_gather && function != Function::all_to_all &&
                           function != Function::reduce_scatter;
  const std::uint64_t address = stream == 0 ? 0 : address_of(action);
  return unconfirmed_.emplace_back(
      add(Call{static_cast<CommId>(action.axis + 1), stream, signature,
               is_in_place || stream == 0 ? address : address + kInputOffset, address,
               job_.has_framework() ? Ref<Stack>{} : words_.stack(action.line)}));
}

// M9
void Script::exchange_shares(const Action& action, StreamId stream) {
  add(GroupStart{});
  std::int32_t place = 0;
  for (const std::int32_t rank : rosters_[action.axis]->ranks) {
    const int peer = program_.role_of(rank);
    const std::uint64_t address = address_of(action) + place * kShareBytesMax;
    for (const bool is_send : {true, false}) {
      const std::uint64_t count = is_send ? share(action, role_, peer) : share(action, peer, role_);
      const Signature signature{is_send ? Function::send : Function::recv,
                                action.signature.type,
                                Reduction::unknown,
                                place,
                                0,
                                count};
      unconfirmed_.push_back(add(Call{static_cast<CommId>(action.axis + 1), stream, signature,
                                      address + kInputOffset, address}));
    }
    ++place;
  }
  add_blocking(GroupEnd{});
}

// As this rank believes. The routing of tokens changes with every step.
std::int64_t Script::share(const Action& action, int from, int to) const {
  constexpr std::uint64_t kTokensMax = 4;
  const bool is_miscounted = action.twist == Twist::miscounted && from == role_ && to != role_;
  return static_cast<std::int64_t>(1 + hash_of(from, to, phase_, action.line) % kTokensMax +
                                   (is_miscounted ? 1 : 0));
}

void Script::compute(const Action& action) {
  if (!job_.has_streams()) return;
  fork(kSideStream);
  touch(action, kSideStream, "mul_");
  mark_end(action, kSideStream);
}

void Script::wait(const Action& action) {
  const auto pending = pending_.extract(action.buffer);
  if (!job_.has_streams()) return wait_on_host(pending.mapped().call);
  if (action.twist != Twist::unawaited) add(StreamWait{kMainStream, pending.mapped().event});
  touch(action, kMainStream, "div_");
}

void Script::wait_on_host(EventIndex call) {
  add_blocking(WaitCall{call});
  add(Complete{call});
  std::erase(unconfirmed_, call);
}

// P1: the stream first waits for the caller's.
void Script::fork(StreamId stream) {
  add(EventRecord{kForkEvent, kMainStream});
  add(StreamWait{stream, kForkEvent});
}

void Script::mark_end(const Action& action, StreamId stream) {
  pending_[action.buffer] = {.event = ++event_count_};
  add(EventRecord{event_count_, stream});
}

// A native program's kernels do not say what they touch, but its copies do.
void Script::touch(const Action& action, StreamId stream, const char* name) {
  constexpr std::uint64_t kBytes = 4;
  const Ref<Stack> stack = words_.stack(action.line);
  if (job_.has_framework()) {
    add(Access{stream, words_.catalog.text(name), {{address_of(action), kBytes, true}}, {}, stack});
  } else {
    add(Copy{stream, Memory::pinned, Memory::device, true, kBytes, 1, address_of(action), false,
             stack});
  }
}

}  // namespace ranktape::jobs
