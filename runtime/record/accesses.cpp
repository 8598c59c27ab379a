// The C API's function for the memory that a framework's own work touches.
#include "runtime/record/adapter_api_support.hpp"
#include "runtime/record/lifetimes.hpp"
#include "runtime/record/streams.hpp"

using namespace ranktape;

namespace {

// The search goes through the loader, and takes longer than a small op.
const hooks::Provider& runtime_of(const void* caller) {
  static constinit thread_local const void* latest_caller = nullptr;
  static constinit thread_local const hooks::Provider* runtime = nullptr;
  if (runtime == nullptr || caller != latest_caller || !runtime->is_loaded()) {
    runtime = &hooks::Provider::runtime_of(caller);
    latest_caller = caller;
  }
  return *runtime;
}

// One op after another goes to the same stream.
struct LatestStream {
  void* handle = nullptr;
  int device = 0;
  std::shared_ptr<hooks::Stream> stream;
};

const std::shared_ptr<hooks::Stream>& stream_of(const hooks::Provider& runtime, void* handle,
                                                int device) {
  auto& latest = hooks::per_thread<LatestStream>();
  // A stream without a number may be a stand-in, which no table holds.
  if (!latest.stream || latest.handle != handle || latest.device != device ||
      latest.stream->id.load() == 0 || latest.stream->is_destroyed.load()) {
    latest = {handle, device,
              hooks::streams().find(runtime, static_cast<cudaStream_t>(handle), device)};
  }
  return latest.stream;
}

}  // namespace

void ranktape_access(ranktape_ref name, int32_t device, void* stream, const ranktape_touch* touches,
                     size_t count, ranktape_ref stack) {
  const void* caller = __builtin_return_address(0);
  adapter_api::if_active([&] {
    Access access{.name = {name}, .stack = {stack}};
    access.regions.reserve(count);
    for (const ranktape_touch& touch : adapter_api::span_of(touches, count)) {
      const bool is_allocation = (touch.flags & RANKTAPE_TOUCH_IS_ALLOCATION) != 0;
      (is_allocation ? access.allocations : access.regions)
          .push_back({touch.address, touch.bytes, (touch.flags & RANKTAPE_TOUCH_WRITES) != 0,
                      (touch.flags & RANKTAPE_TOUCH_IS_PARTIAL) != 0});
    }
    hooks::Issue issue;
    if (device != RANKTAPE_ON_HOST) {
      const hooks::Provider& runtime = runtime_of(caller);
      const auto& own = stream_of(runtime, stream, device);
      if (hooks::is_capturing(runtime, *own)) return;
      issue = hooks::streams().issue(own);
      access.stream = hooks::streams().number(runtime, *own);
    }
    hooks::write_event(std::move(access));
  });
}
