// Stands in front of virtual/kernel.py, and leaves to it every call that is not plain.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "operands.hpp"
#include "runtime.hpp"

namespace ranktape {

// With the op's name, its device and stream, and the tensors that it reads and that it writes.
using Observer = void(std::string_view, int, void*, c10::ArrayRef<const at::Tensor*>,
                      c10::ArrayRef<const at::Tensor*>);

// Never destroyed, since Python is gone by then.
struct Shared {
  Runtime runtime;
  py::object route_of;            // from an op's name
  c10::DispatchKey stand_in_key;  // where stand-ins are registered, to be called with host tensors
  Observer* observer = nullptr;
};

// As `Route` in virtual/kernel.py.
enum class Route { unknown, python, cpu_kernel, stand_in, stand_in_for_halves };

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(Shared& shared, const c10::OperatorHandle& op)
      : shared_(shared),
        python_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
        is_pointwise_(op.hasTag(at::Tag::pointwise) && op.operator_name().name != "aten::copy_"),
        is_foreach_(op.operator_name().name.starts_with("aten::_foreach_")) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (route(op) == Route::python || !run(op, *stack)) python_.callBoxed(op, keys, stack);
  }

 private:
  Route route(const c10::OperatorHandle& op) {
    if (route_ == Route::unknown) {
      const py::gil_scoped_acquire gil;
      route_ = Route{shared_.route_of(c10::toString(op.operator_name())).cast<int>()};
    }
    return route_;
  }

  // False if nothing has been done, and the stack is as it was.
  bool run(const c10::OperatorHandle& op, c10::Stack& stack) {
    const std::vector<c10::Argument>& arguments = op.schema().arguments();
    const std::size_t first = stack.size() - arguments.size();
    Operands operands(is_pointwise_);
    c10::Stack host;
    host.reserve(arguments.size());
    for (std::size_t at = 0; at < arguments.size(); ++at) {
      const c10::AliasInfo* alias = arguments[at].alias_info();
      host.push_back(operands.lower(stack[first + at], alias != nullptr && alias->isWrite()));
    }
    if (!operands.are_plain()) return false;

    const int device = operands.device().index();
    shared_.runtime.wait_to_compute(device);
    if (!compute(op, operands, host)) return false;
    operands.write_back();
    for (c10::IValue& result : host) result = operands.lift(result);
    if (!operands.are_plain()) return false;  // only ops that write nothing have such results
    if (is_foreach_) count_writes(operands);
    if (shared_.observer != nullptr) tell(op, operands);
    stack.resize(first);
    std::move(host.begin(), host.end(), std::back_inserter(stack));
    return true;
  }

  bool compute(const c10::OperatorHandle& op, const Operands& operands, c10::Stack& host) const {
    try {
      if (route_ == Route::stand_in ||
          (route_ == Route::stand_in_for_halves && operands.has_half())) {
        const c10::DeviceGuard guard(operands.device());
        op.callBoxedForDispatchKey(shared_.stand_in_key, host);
      } else {
        const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
        op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &host);
      }
      return true;
    } catch (const std::exception& error) {
      // These come before the kernel writes, and Python has a way round them.
      for (const char* refusal : {"not resizable", "not implemented for '"}) {
        if (std::strstr(error.what(), refusal) != nullptr) return false;
      }
      shared_.runtime.halt_if_looking_ahead();
      throw;
    }
  }

  void tell(const c10::OperatorHandle& op, const Operands& operands) const {
    c10::SmallVector<const at::Tensor*, 8> read, written;
    for (const Operands::Operand& operand : operands.on_device()) {
      (operand.is_written ? written : read).push_back(operand.tensor);
    }
    for (const at::Tensor& result : operands.results()) written.push_back(&result);
    const int device = operands.device().index();
    shared_.observer(op.operator_name().name, device, shared_.runtime.current_stream(device), read,
                     written);
  }

  // The CUDA kernels of foreach ops do for themselves what autograd does for other ops.
  static void count_writes(const Operands& operands) {
    for (const Operands::Operand& operand : operands.on_device()) {
      if (operand.is_written) operand.tensor->unsafeGetTensorImpl()->bump_version();
    }
  }

  Shared& shared_;
  c10::SafeKernelFunction python_;
  bool is_pointwise_;
  bool is_foreach_;
  std::atomic<Route> route_ = Route::unknown;  // a job uses few ops, so each is studied when called
};

}  // namespace ranktape
