// The adapter's hot path. What things mean is decided in ranktape/adapter; this keeps the answers.
#include "light_calls.hpp"
#include "operations.hpp"
#include "survey.hpp"
#include "training.hpp"

namespace ranktape {
namespace {

Operations* shared = nullptr;
Training* training = nullptr;

// Returns what is to replace Work.wait. As a C function, pybind11 does not take it for an override.
py::object start(py::object python) {
  shared = new Operations{std::move(python)};
  training = new Training(shared->python, shared->stacks);
  constexpr PyCFunctionWithKeywords kWait = [](PyObject*, PyObject* arguments, PyObject* keywords) {
    return answer_python([&] { return shared->works.wait(arguments, keywords); });
  };
  static PyMethodDef wait{"wait", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(kWait)),
                          METH_VARARGS | METH_KEYWORDS, "Waits until the work has completed."};
  return checked(PyInstanceMethod_New(checked(PyCFunction_New(&wait, nullptr)).ptr()));
}

void add_kernel(const std::string& name, const std::string& overload, const py::object& meaning,
                py::object make_plan) {
  auto& dispatcher = c10::Dispatcher::singleton();
  const c10::OperatorHandle op = dispatcher.findSchemaOrThrow(name.c_str(), overload.c_str());
  auto kernel = std::make_unique<Kernel>(*shared, op.schema(), meaning, std::move(make_plan));
  new auto(dispatcher.registerImpl(op.operator_name(), c10::DispatchKey::BackendSelect,
                                   c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)),
                                   std::nullopt, nullptr, "ranktape"));
}

void note_op(py::handle op, py::handle device, py::handle read, py::handle written) {
  guarded(shared->python, [&] { shared->accesses->note_op(op, device, read, written); });
}

void note_copy(py::handle target, py::handle source) {
  guarded(shared->python, [&] { shared->accesses->note_copy(target, source); });
}

// The `Observer` of native/virtual/kernel.hpp.
void note_op_from_cpp(std::string_view op, int device, void* stream, Accesses::Tensors read,
                      Accesses::Tensors written) {
  const Gil gil;
  guarded(shared->python, [&] { shared->accesses->note_op(op, device, stream, read, written); });
}

// Returns the observers for virtual/kernel.py.
py::tuple follow_accesses(const py::object& python) {
  shared->accesses.emplace(python, shared->stacks);
  return py::make_tuple(py::cpp_function(note_op), py::cpp_function(note_copy),
                        py::capsule(reinterpret_cast<void*>(note_op_from_cpp)));
}

// What adapter/hot_setup.py puts in place of the Python functions of the same names.
void add_twins(py::module_& module) {
  using Number = std::uint32_t;
  add_function(module, "call_if_active", Training::call_if_active, METH_FASTCALL | METH_KEYWORDS);
  add_light(module, "current_stack", [] { return shared->stacks.current(); });
  add_light(module, "poll_some", [] { shared->works.poll(Works::kPollsPerOperation); });
  add_light(module, "is_in_backward",
            [] { return torch::autograd::get_current_graph_task_id() != -1; });
  add_light(module, "list_tensors", [](py::handle value) { return training->list_tensors(value); });
  add_light(module, "write_input", [](Number model, py::handle tensors, bool trains, bool syncs) {
    training->write_input(model, tensors, trains, syncs);
  });
  add_light(module, "sum_versions",
            [](py::handle groups) { return Training::sum_versions(groups); });
  add_light(module, "locate", [](py::handle value) { return training->locate(value); });
  add_light(module, "backward_begin", [](Number stack) { recorder::backward_begin(stack); });
  add_light(module, "backward_end", [](bool raised) { recorder::backward_end(raised); });
  add_light(module, "optimizer_step", [](Number optimizer, Number model, Number stack) {
    recorder::optimizer_step(optimizer, model, stack);
  });
}

}  // namespace

PYBIND11_MODULE(adapter, module) {
  module.def("start", start);
  module.def("add_kernel", add_kernel);
  module.def("follow_accesses", follow_accesses);
  add_light(module, "survey", [](py::handle root) { return Survey::of(root); });
  module.def("note_main_thread", [] { shared->stacks.note_main_thread(); });
  module.def("forget_plans", [] { shared->plans.clear(); });
  module.def("forget_works", [] { shared->works.forget_parent(); });
  module.def("poll_all", [] { shared->works.poll(SIZE_MAX); });
  add_twins(module);
}

}  // namespace ranktape
