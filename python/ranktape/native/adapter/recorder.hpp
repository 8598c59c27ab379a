// The hot part of runtime/record/adapter_api.h, from the preloaded recorder.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace ranktape::recorder {

inline constexpr std::int32_t kNoPeer = INT32_MIN;
inline constexpr std::int32_t kOnHost = -1;
inline constexpr std::uint64_t kWrites = 1;
inline constexpr std::uint64_t kIsPartial = 2;
inline constexpr std::uint64_t kIsAllocation = 4;

struct Touch {
  std::uint64_t address;
  std::uint64_t bytes;
  std::uint64_t flags;
};

template <class Function>
Function* bind(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

inline auto* const is_active = bind<bool()>("ranktape_is_active");
inline auto* const stop = bind<void(const char*)>("ranktape_stop");
inline auto* const span_begin = bind<void(std::uint32_t, std::uint32_t)>("ranktape_span_begin");
inline auto* const span_end = bind<void(bool)>("ranktape_span_end");
inline auto* const gloo_call =
    bind<std::uint64_t(std::uint32_t, const void*)>("ranktape_gloo_call");
inline auto* const gloo_wait = bind<void(std::uint64_t)>("ranktape_gloo_wait");
inline auto* const gloo_complete =
    bind<void(std::uint64_t, std::int32_t)>("ranktape_gloo_complete");
inline auto* const call_return = bind<void(bool)>("ranktape_return");
inline auto* const access =
    bind<void(std::uint32_t, std::int32_t, void*, const Touch*, std::size_t, std::uint32_t)>(
        "ranktape_access");

using ModelInput = void(std::uint32_t, const std::uint32_t*, std::size_t, bool, bool,
                        std::uint32_t);
inline auto* const model_input = bind<ModelInput>("ranktape_model_input");
inline auto* const model_input_unsynced = bind<ModelInput>("ranktape_model_input_unsynced");
inline auto* const backward_begin = bind<void(std::uint32_t)>("ranktape_backward_begin");
inline auto* const backward_end = bind<void(bool)>("ranktape_backward_end");
inline auto* const optimizer_step =
    bind<void(std::uint32_t, std::uint32_t, std::uint32_t)>("ranktape_optimizer_step");

}  // namespace ranktape::recorder
