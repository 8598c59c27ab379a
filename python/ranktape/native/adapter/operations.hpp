// The kernel of adapter/operations.py. It asks Python for a plan only when the arguments are new.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "accesses.hpp"
#include "works.hpp"

namespace ranktape {

struct Plan {
  py::object python;  // keeps the signature alive
  py::object group = python.attr("group");
  py::object process_group = python.attr("process_group");  // a weak reference
  std::uint32_t operation = python.attr("operation").attr("ref").cast<std::uint32_t>();
  std::uint32_t gloo_comm = python.attr("gloo_comm").cast<std::uint32_t>();
  const void* signature = PyLong_AsVoidPtr(py::object(python.attr("signature_address")).ptr());
};

// What all kernels share.
struct Operations {
  py::object python;
  Stacks stacks{python};
  Works works{python};
  Answers<std::shared_ptr<const Plan>> plans{};
  py::set unwritten_models = python.attr("unwritten_models");
  std::optional<Accesses> accesses{};
};

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(Operations& shared, const c10::FunctionSchema& schema, const py::object& meaning,
         py::object make_plan)
      : shared_(shared),
        make_plan_(make_plan.release()),
        argument_count_(schema.arguments().size()),
        group_at_(schema.argumentIndexWithName("process_group").value()),
        reduction_at_(schema.argumentIndexWithName("reduce_op").value_or(-1)),
        is_point_to_point_(meaning.attr("is_point_to_point").cast<bool>()),
        blocks_inside_(meaning.attr("blocks_inside").cast<bool>()),
        has_any_source_(meaning.attr("function").cast<std::string>() == "recv" &&
                        !schema.argumentIndexWithName("src")) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);
    std::optional<std::uint64_t> gloo_call;
    if (is_in_span || keys.has(c10::DispatchKey::Meta) || !recorder::is_active() ||
        !Py_IsInitialized() || !begin(torch::jit::last(*stack, argument_count_), gloo_call)) {
      return op.redispatchBoxed(keys & kBelow, stack);
    }
    try {
      op.redispatchBoxed(keys & kBelow, stack);
    } catch (...) {
      if (gloo_call) recorder::call_return(true);
      end(true);
      throw;
    }
    if (gloo_call && blocks_inside_) {
      recorder::gloo_complete(*gloo_call, recorder::kNoPeer);
      recorder::call_return(false);
    } else if (gloo_call) {
      const Gil gil;
      guarded(shared_.python, [&] {
        shared_.works.follow(stack->back(), *gloo_call, !is_point_to_point_, has_any_source_);
      });
    }
    end(false);
  }

 private:
  using Arguments = c10::ArrayRef<c10::IValue>;

  // Returns whether it opened a span.
  bool begin(Arguments arguments, std::optional<std::uint64_t>& gloo_call) {
    const Gil gil;
    guarded(shared_.python, [&] { open_span(arguments, gloo_call); });
    return is_in_span;
  }

  // Python runs only before the span opens, so a signal handler's exception leaves nothing open.
  void open_span(Arguments arguments, std::optional<std::uint64_t>& gloo_call) {
    const std::shared_ptr<const Plan> plan = plan_for(arguments);
    if (!plan) return;
    if (!shared_.unwritten_models.empty()) shared_.python.attr("flush_models")();
    shared_.works.poll(Works::kPollsPerOperation);
    if (shared_.accesses) shared_.accesses->note_buffers(arguments);
    const std::uint32_t stack = shared_.stacks.current();
    if (is_handling_exception()) shared_.python.attr("note_unwinding")();
    if (!is_point_to_point_) {
      increment(plan->group, collective_count_);
      if (torch::autograd::get_current_graph_task_id() != -1) {
        increment(plan->group, reduction_count_);
      }
    }

    is_in_span = true;
    recorder::span_begin(plan->operation, stack);
    if (plan->gloo_comm != 0) {
      gloo_call = recorder::gloo_call(plan->gloo_comm, plan->signature);
      if (blocks_inside_) recorder::gloo_wait(*gloo_call);
    }
  }

  static void end(bool raised) {
    is_in_span = false;
    recorder::span_end(raised);
  }

  std::shared_ptr<const Plan> plan_for(Arguments arguments) {
    Scratch scratch;
    Key& key = scratch.key;
    add_address(this, key);
    add_address(unboxed(arguments[group_at_]), key);
    if (reduction_at_ >= 0) {
      const auto* reduction = static_cast<c10d::ReduceOp*>(unboxed(arguments[reduction_at_]));
      key.push_back(reduction == nullptr ? c10d::ReduceOp::UNUSED : reduction->op_);
    }
    for (const c10::IValue& argument : arguments) add_value(argument, key);

    // While Python has the group, no other group can have its address.
    const auto* known = shared_.plans.find(key);
    if (known && !checked(PyObject_CallNoArgs((*known)->process_group.ptr())).is_none()) {
      return *known;
    }
    py::list values;
    for (const c10::IValue& argument : arguments) values.append(torch::jit::toPyObject(argument));
    py::object made = make_plan_(values);
    if (made.is_none()) return nullptr;
    const auto plan = std::make_shared<const Plan>(Plan{std::move(made)});
    shared_.plans.keep(key, plan);
    return plan;
  }

  static void add_value(const c10::IValue& value, Key& key) {
    if (value.isTensor()) {
      add_form(value.toTensor(), key);
    } else if (value.isList()) {
      const Arguments items = value.toListRef();
      key.push_back(items.size());
      for (const c10::IValue& item : items) add_value(item, key);
    } else {
      key.push_back(value.isInt() ? value.toInt() : 0);
    }
  }

  static bool is_handling_exception() {
    std::array<PyObject*, 3> parts{};
    PyErr_GetExcInfo(&parts[0], &parts[1], &parts[2]);
    const bool is_handling = parts[1] != nullptr && parts[1] != Py_None;
    for (PyObject* part : parts) Py_XDECREF(part);
    return is_handling;
  }

  static void increment(py::handle object, py::handle name) {
    py::setattr(object, name, py::int_(PyLong_AsLongLong(py::getattr(object, name).ptr()) + 1));
  }

  static inline thread_local bool is_in_span = false;

  Operations& shared_;
  py::handle make_plan_;
  py::handle collective_count_ = interned("collective_count");
  py::handle reduction_count_ = interned("reduction_count");
  std::size_t argument_count_;
  int group_at_;
  int reduction_at_;
  bool is_point_to_point_;
  bool blocks_inside_;
  bool has_any_source_;
};

}  // namespace ranktape
