#include "runtime/record/hook.hpp"

#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <string>

#include "runtime/record/lifetimes.hpp"
#include "runtime/record/own_calls.hpp"

namespace ranktape::hooks {
namespace {

constinit thread_local const Hook* innermost_hook = nullptr;
constinit thread_local bool is_hidden_thread = false;
constinit std::atomic<std::uint64_t> event_count{};

struct AlreadyWritten {
  std::array<std::atomic<bool>, kMaxProviders> libraries{};
  std::mutex mutex;
  std::set<std::string, std::less<>> unmodelled;
};

// A library that re-enters by a tail call leaves no return address to tell it by.
const Provider* provider_for(Api api, const void* caller, const Hook* outer) {
  if (outer != nullptr && api == Api::nccl && outer->provider().is_nccl()) {
    return &outer->provider();
  }
  return &Provider::serving(api, caller);
}

[[gnu::noinline]] void write_version(const Provider& provider) {
  const bool is_nccl = provider.is_nccl();
  std::string version = is_nccl ? OwnNccl(provider).version() : OwnCuda(provider).version();
  write_event(Library{recorder::intern(Text{is_nccl ? "nccl" : "cuda"}),
                      recorder::intern(Text{std::move(version)})});
}

}  // namespace

std::optional<EventIndex> write_event(EventBody&& body) {
  return recorder::append(std::move(body), &event_count);
}

std::uint64_t events_written() { return event_count.load(); }

void write_unmodelled(std::string_view what) {
  auto& written = per_process<AlreadyWritten>();
  const std::lock_guard lock(written.mutex);
  if (written.unmodelled.contains(what)) return;
  written.unmodelled.emplace(what);
  write_event(Unmodelled{std::string(what)});
}

void write_library(const Provider& provider) {
  if (!provider.is_loaded()) return;
  std::atomic<bool>& is_written = per_process<AlreadyWritten>().libraries[provider.index()];
  if (!is_written.load() && !is_written.exchange(true)) write_version(provider);
}

void hide_this_thread() { is_hidden_thread = true; }

Hook::Hook(Api api, const void* caller) noexcept
    : outer_(std::exchange(innermost_hook, this)),
      provider_(provider_for(api, caller, outer_)),
      caller_(caller),
      is_observing_(outer_ == nullptr && !is_hidden_thread && recorder::is_active() &&
                    !Provider::is_inside_nccl(caller)) {}

Hook::~Hook() { innermost_hook = outer_; }

std::optional<EventIndex> Hook::write(EventBody&& body) {
  write_library(*provider_);
  has_written_ = true;
  return write_event(std::move(body));
}

EventIndex Hook::write_call(const Call& call) {
  write_library(*provider_);
  has_written_ = true;
  return recorder::append_call(call, &event_count);
}

void Hook::note_return(Result result) noexcept {
  guarded([&] {
    if (has_written_ && (may_block_ || is_failure(result))) write_event(Return{result});
    if (on_return_) on_return_(result);
  });
}

}  // namespace ranktape::hooks
