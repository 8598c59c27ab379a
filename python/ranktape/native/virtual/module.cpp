// The common path of ops on virtual GPUs. What an op needs is decided in ranktape/virtual.
#include "kernel.hpp"

namespace ranktape {
namespace {

Shared* shared = nullptr;

void start(py::object runtime, py::object route_of, const std::string& stand_in_key) {
  shared = new Shared{Runtime(std::move(runtime)), std::move(route_of),
                      c10::parseDispatchKey(stand_in_key)};
}

void add_kernel(const std::string& name, const std::string& overload) {
  auto& dispatcher = c10::Dispatcher::singleton();
  const c10::OperatorHandle op = dispatcher.findSchemaOrThrow(name.c_str(), overload.c_str());
  auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*shared, op));
  // A registration ends with its handle.
  new auto(dispatcher.registerImpl(op.operator_name(), c10::DispatchKey::CUDA, std::move(kernel),
                                   std::nullopt, nullptr, "ranktape"));
}

void observe(const py::capsule& observer) {
  shared->observer = reinterpret_cast<Observer*>(observer.get_pointer());
}

}  // namespace

PYBIND11_MODULE(virtual, module) {
  module.def("start", start);
  module.def("add_kernel", add_kernel);
  module.def("observe", observe);
}

}  // namespace ranktape
