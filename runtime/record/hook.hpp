// One intercepted call: observe it, forward it, and note how it came back.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/record/provider.hpp"
#include "runtime/record/recorder.hpp"

namespace ranktape::hooks {

// Runs some of the recorder's own work. If that throws, the recording ends and the job goes on.
template <class Step>
void guarded(const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    recorder::stop(error.what());
  }
}

// Every event that a call causes goes through here.
std::optional<EventIndex> write_event(EventBody&& body);
std::uint64_t events_written();

// These write their event once per process.
void write_unmodelled(std::string_view what);
void write_library(const Provider& provider);

// From now on, hooks on the calling thread only forward.
void hide_this_thread();

class Hook {
 public:
  Hook(Api api, const void* caller) noexcept;
  ~Hook();
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;

  const Provider& provider() const { return *provider_; }
  const void* caller() const { return caller_; }

  bool is_outermost() const { return outer_ == nullptr; }

  // False when nothing is being recorded, and for calls that a library makes itself (I5).
  bool is_observing() const { return is_observing_; }

  // Writes the event that stands for this call. A Return follows if the call fails or may block.
  std::optional<EventIndex> write(EventBody&& body);
  EventIndex write_call(const Call& call);  // may be recorder::kNotWritten
  void may_block() { may_block_ = true; }

  // Runs after the call, and after its Return.
  void on_return(std::function<void(Result)> step) { on_return_ = std::move(step); }

  void finish(Result result) noexcept {
    if (may_block_ || is_failure(result) || on_return_) note_return(result);
  }

 private:
  void note_return(Result result) noexcept;

  const Hook* outer_;
  const Provider* provider_;
  const void* caller_;
  bool is_observing_;
  bool has_written_ = false;
  bool may_block_ = false;
  std::function<void(Result)> on_return_;
};

}  // namespace ranktape::hooks
