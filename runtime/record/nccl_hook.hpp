// How a hook of NCCL is defined and exported.
#pragma once

#include <nccl.h>

#include "runtime/record/hook.hpp"
#include "runtime/record/own_calls.hpp"

namespace ranktape::hooks {

inline constexpr const char* kUnseenCommunicator =
    "a call on a communicator whose creation was not seen";

class NcclHook : public Hook {
 public:
  NcclHook(Symbol& symbol, const void* caller) noexcept
      : Hook(Api::nccl, caller), symbol_(symbol) {}

  const char* name() const { return symbol_.name; }

  // The CUDA runtime that the recorder's own calls should use. It may not be loaded (I4).
  const Provider& runtime() const { return Provider::runtime_of(caller()); }

  template <class... Arguments>
  ncclResult_t forward(Arguments... arguments) {
    auto* function = provider().find<ncclResult_t(Arguments...)>(symbol_);
    const ncclResult_t result = function != nullptr ? function(arguments...) : ncclSystemError;
    finish(from_nccl_result(result));
    return result;
  }

 private:
  Symbol& symbol_;
};

}  // namespace ranktape::hooks

// `observation` runs before the call is forwarded, and sees the parameters and `hook`.
#define RANKTAPE_NCCL_HOOK(name, parameters, arguments, observation)       \
  extern "C" [[gnu::visibility("default")]] ncclResult_t name parameters { \
    static constinit Symbol symbol{#name};                                 \
    NcclHook hook(symbol, __builtin_return_address(0));                    \
    if (hook.is_observing()) guarded([&] { observation; });                \
    return hook.forward arguments;                                         \
  }
