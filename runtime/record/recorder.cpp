#include "runtime/record/recorder.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iterator>
#include <string>
#include <system_error>

#include "runtime/record/labels.hpp"
#include "runtime/record/light_mutex.hpp"
#include "runtime/record/recorder_exit.hpp"
#include "runtime/record/tick_clock.hpp"
#include "traces/environment.hpp"
#include "traces/warning.hpp"
#include "traces/writer.hpp"

namespace ranktape::recorder {
namespace {

struct ThreadState {
  std::uint32_t numbered_in = 0;  // one more than the fork count at which `id` was given
  ThreadId id = 0;
  bool is_in_span = false;
  bool holds_lock = false;
  Ref<Text> label;
  Ref<Stack> origin;
};
thread_local ThreadState this_thread;

struct State {
  std::string folder;
  std::string ticket;
  std::atomic<bool> is_active = false;
  std::atomic<TapeWriter*> writer = nullptr;

  LightMutex mutex;  // guards the rest, and the writer's use
  Catalog catalog;
  TickClock<> clock;
  ThreadId thread_count = 0;
};

// Read by exit hooks, which run in every process and must not be the first to make the state.
std::atomic<pid_t> tape_owner = 0;

inline State& state();

class Lock {
 public:
  Lock() {
    this_thread.holds_lock = true;
    state().mutex.lock();
  }
  ~Lock() {
    state().mutex.unlock();
    this_thread.holds_lock = false;
    errno = errno_;  // the job may be about to read it
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  int errno_ = errno;
};

// I11: the child must leave its parent's tape alone, so it abandons the writer.
void restart_in_child() {
  State& self = state();
  self.writer = nullptr;
  self.thread_count = 0;
  ++forks;
  this_thread.is_in_span = false;
  self.mutex.unlock();
}

// Never destroyed: other libraries call CUDA and NCCL from their own destructors.
[[gnu::always_inline]] inline State& state() {
  static State* const instance = []() __attribute__((noinline)) {
    auto* made = new State;
    const char* folder = std::getenv(environment::kTrace);
    if (folder != nullptr && *folder != '\0') {
      made->folder = folder;
      if (const char* ticket = std::getenv(environment::kTicket)) made->ticket = ticket;
      made->is_active = true;
      pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                     restart_in_child);
    }
    return made;
  }
  ();
  return *instance;
}

// What the folder does to one process, it is likely to do to all. Only the first says so.
void stop_locked(std::string_view reason, bool is_folders_doing = false) noexcept {
  if (!state().is_active.exchange(false)) return;
  if (TapeWriter* writer = state().writer) writer->set_last_word(segment::LastWord::kGaveUp);
  if (is_folders_doing && !take_ticket(state().ticket.c_str())) return;
  std::array<char, 4096> text{};
  std::snprintf(text.data(), text.size(), "process %d is no longer recorded, and goes on: %.*s",
                getpid(), static_cast<int>(reason.size()), reason.data());
  warn(text.data());
}

std::size_t segment_bytes() {
  const char* text = std::getenv(environment::kSegmentBytes);
  const std::size_t bytes = text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
  return bytes != 0 ? std::min(bytes, TapeWriter::kSegmentBytes) : TapeWriter::kSegmentBytes;
}

[[gnu::noinline]] TapeWriter& begin_tape_locked() {
  State& self = state();
  self.writer = new TapeWriter(self.folder, describe_this_process(), self.catalog, segment_bytes());
  tape_owner = getpid();
  watch_for_exit();
  return *self.writer;
}

TapeWriter& writer_locked() {
  TapeWriter* writer = state().writer;
  return writer != nullptr ? *writer : begin_tape_locked();
}

ThreadId thread_id_locked() {
  State& self = state();
  if (this_thread.numbered_in != fork_count() + 1) {
    this_thread.numbered_in = fork_count() + 1;
    this_thread.id = self.thread_count++;
  }
  return this_thread.id;
}

void label_locked(SpanBegin& span) {
  Catalog& catalog = state().catalog;
  if (this_thread.label) {
    Operation operation = catalog[span.operation];
    operation.label = catalog[this_thread.label].value;
    span.operation = catalog.intern(std::move(operation));
  }
  if (catalog.holds(this_thread.origin)) {
    std::vector<Ref<Frame>> frames = catalog[span.stack].frames;
    const auto is_users = [&](Ref<Frame> frame) { return catalog[frame].is_user; };
    frames.erase(std::ranges::find_if(frames, is_users), frames.end());
    std::ranges::copy(catalog[this_thread.origin].frames, std::back_inserter(frames));
    span.stack = catalog.intern(Stack{std::move(frames)});
  }
}

// `write(writer, thread, time_us)` runs under the lock.
template <class Write>
EventIndex append_by(std::atomic<std::uint64_t>* count, const Write& write) {
  State& self = state();
  if (!self.is_active || this_thread.holds_lock) return kNotWritten;
  const Lock lock;
  if (count != nullptr) count->store(count->load() + 1, std::memory_order_release);
  try {
    if (!self.is_active) return kNotWritten;
    TapeWriter& writer = writer_locked();  // first, so that no event is older than its tape
    return write(writer, thread_id_locked(), self.clock.now_us());
  } catch (const std::system_error& error) {
    stop_locked(error.what(), true);
  } catch (const std::exception& error) {
    stop_locked(error.what());
  }
  return kNotWritten;
}

// A child of vfork shares our memory, but not our tape.
bool owns_live_tape() { return tape_owner == getpid() && has_tape() && is_active(); }

}  // namespace

bool is_active() noexcept { return state().is_active; }

bool has_tape() noexcept { return state().writer != nullptr; }

void label_spans(Ref<Text> label, Ref<Stack> origin) noexcept {
  this_thread.label = label;
  this_thread.origin = origin;
}

bool is_in_span() noexcept { return this_thread.is_in_span; }

std::optional<EventIndex> append(EventBody&& body, std::atomic<std::uint64_t>* count) noexcept {
  if (std::holds_alternative<SpanBegin>(body)) this_thread.is_in_span = true;
  if (std::holds_alternative<SpanEnd>(body)) this_thread.is_in_span = false;
  const EventIndex index =
      append_by(count, [&](TapeWriter& writer, ThreadId thread, std::uint64_t time_us) {
        if (auto* span = std::get_if<SpanBegin>(&body)) label_locked(*span);
        return writer.append({thread, time_us, std::move(body)});
      });
  return index != kNotWritten ? std::optional(index) : std::nullopt;
}

EventIndex append_call(const Call& call, std::atomic<std::uint64_t>* count) noexcept {
  return append_by(count, [&](TapeWriter& writer, ThreadId thread, std::uint64_t time_us) {
    return writer.append_call(thread, time_us, call);
  });
}

std::uint32_t intern_any(Definition definition) noexcept {
  if (!is_active() || this_thread.holds_lock) return 0;
  const Lock lock;
  try {
    return state().catalog.intern_any(std::move(definition));
  } catch (const std::exception& error) {
    stop_locked(error.what());
    return 0;
  }
}

void stop(std::string_view reason) noexcept {
  if (!is_active() || this_thread.holds_lock) return;
  const Lock lock;
  stop_locked(reason);
}

void note_exit(int status) noexcept {
  if (owns_live_tape()) append(Exit{.status = status & 0xff});
}

void note_signal(int signal, void (*while_tape_rests)()) noexcept {
  if (!owns_live_tape() || this_thread.holds_lock) return;
  // The holder may never let go, if it waits for something that the crashed thread held.
  constexpr int kTries = 100;
  for (int tries = 0; tries < kTries; ++tries) {
    if (state().mutex.try_lock()) {
      state().writer.load()->set_last_word(static_cast<std::uint8_t>(signal));
      while_tape_rests();
      state().mutex.unlock();
      return;
    }
    usleep(1000);
  }
}

}  // namespace ranktape::recorder
