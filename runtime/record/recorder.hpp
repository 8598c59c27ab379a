// The one tape of this process. The hooks and the adapter's C API both write through it.
//
// Nothing here throws or ends the job: on trouble, recording stops and says so once. Everything
// is thread-safe, and usable until the process ends.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "traces/definitions.hpp"
#include "traces/events.hpp"

namespace ranktape::recorder {

// Whether events go anywhere: the launcher asked for a trace, and recording has not stopped.
bool is_active() noexcept;

// Whether this process has written an event. Its tape is made for the first one, so that shells,
// launchers and data-loading workers leave none.
bool has_tape() noexcept;

// Adds the calling thread's number and the time. The event is on the tape when this returns.
// The process's Exit is written automatically.
// `count` grows with it, under the tape's lock, which spares the caller an atomic addition.
std::optional<EventIndex> append(EventBody&& body,
                                 std::atomic<std::uint64_t>* count = nullptr) noexcept;

// The same for a call, more quickly: an optional would come back through memory, and stall.
inline constexpr EventIndex kNotWritten = ~EventIndex{};
EventIndex append_call(const Call& call, std::atomic<std::uint64_t>* count) noexcept;

// Definitions cost no tape until an event cites them, and stay valid in a forked child.
// 0 when not recording.
std::uint32_t intern_any(Definition definition) noexcept;

template <class T>
Ref<T> intern(T value) noexcept {
  return {intern_any(Definition(std::move(value)))};
}

// Ends the recording, marks the tape as incomplete, and warns once on standard error.
void stop(std::string_view reason) noexcept;

// Whether the calling thread is between a SpanBegin and its SpanEnd.
bool is_in_span() noexcept;

// Grows in a forked child, which starts a tape of its own (I11). Tables of streams, communicators
// and the like belong to one value of this, and a child must abandon them without locking.
inline constinit std::atomic<std::uint32_t> forks{};
inline std::uint32_t fork_count() noexcept { return forks.load(); }

}  // namespace ranktape::recorder
