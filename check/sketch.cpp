#include "check/sketch.hpp"

#include <fmt/format.h>

#include <set>
#include <stdexcept>
#include <utility>

namespace ranktape {

Sketch::Sketch(std::int32_t ranks) {
  if (ranks < 1) throw std::invalid_argument(fmt::format("a job cannot have {} ranks", ranks));
  ranks_.resize(ranks);
  for (std::int32_t rank = 0; rank < ranks; ++rank) {
    trace_.tapes.push_back({.id = std::uint64_t{1} + rank});
    append(rank, Identity{rank, ranks});
  }
}

Sketch::Communicator Sketch::connect(const std::vector<std::int32_t>& members, Here here) {
  std::set<const Rank*> distinct;
  for (const std::int32_t rank : members) {
    if (!distinct.insert(&state_of(rank)).second) {
      throw std::invalid_argument(fmt::format("rank {} is a member twice", rank));
    }
  }
  const Communicator communicator = ++communicators_;
  const auto size = static_cast<std::int32_t>(members.size());
  for (std::int32_t place = 0; place < size; ++place) {
    auto& handles = state_of(members[place]).handles;
    const auto handle = static_cast<CommId>(handles.size() + 1);
    handles.emplace(communicator, handle);
    append(members[place], CommCreate{.comm = handle,
                                      .key = communicator,
                                      .size = size,
                                      .rank = place,
                                      .device = 0,
                                      .stack = stack_of(here)});
  }
  return communicator;
}

void Sketch::call(std::int32_t rank, Communicator communicator, const Signature& signature,
                  Here here) {
  call(rank, communicator, signature, Placement{}, here);
}

void Sketch::call(std::int32_t rank, Communicator communicator, const Signature& signature,
                  const Placement& placement, Here here) {
  const auto& handles = state_of(rank).handles;
  const auto handle = handles.find(communicator);
  if (handle == handles.end()) {
    throw std::invalid_argument(fmt::format("rank {} is no member of that communicator", rank));
  }
  add(rank, Call{handle->second, placement.stream, signature, placement.input, placement.output,
                 stack_of(here)});
}

void Sketch::add(std::int32_t rank, EventBody event) {
  state_of(rank);
  std::visit(
      [&]<class Body>(const Body& body) {
        if constexpr (std::is_same_v<Body, StreamCreate>) {
          throw std::invalid_argument("a sketch makes its streams itself, on first use");
        } else if constexpr (std::is_same_v<Body, Synchronize>) {
          if (body.target == Target::stream) make_streams_up_to(rank, body.id);
        } else if constexpr (requires { body.stream; }) {
          make_streams_up_to(rank, body.stream);
        }
      },
      event);
  append(rank, std::move(event));
}

Trace Sketch::finish() && {
  for (std::int32_t rank = 0; rank < std::ssize(ranks_); ++rank) {
    append(rank, Synchronize{Target::device, 0});
    append(rank, Exit{});
  }
  return std::move(trace_);
}

Sketch::Rank& Sketch::state_of(std::int32_t rank) {
  if (rank < 0 || rank >= std::ssize(ranks_)) {
    throw std::invalid_argument(fmt::format("there is no rank {} among {}", rank, ranks_.size()));
  }
  return ranks_[rank];
}

void Sketch::make_streams_up_to(std::int32_t rank, StreamId stream) {
  if (stream == 0) throw std::invalid_argument("streams count from 1");
  for (StreamId& made = ranks_[rank].streams; made < stream;) append(rank, StreamCreate{++made});
}

void Sketch::append(std::int32_t rank, EventBody event) {
  trace_.tapes[rank].events.push_back({0, ++now_us_, std::move(event)});
}

Ref<Stack> Sketch::stack_of(Here here) {
  Catalog& catalog = trace_.catalog;
  return catalog.intern(Stack{{catalog.intern(Frame{here.file, here.line, "", true})}});
}

}  // namespace ranktape
