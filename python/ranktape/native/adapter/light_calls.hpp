// Functions that Python calls without pybind11's dispatcher, which is slow from cold caches.
#pragma once

#include <tuple>
#include <type_traits>

#include "python.hpp"

namespace ranktape {

// For where Python calls C++. `action` returns a new reference.
template <class Action>
PyObject* answer_python(const Action& action) {
  try {
    return action();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <class Function>
void add_function(py::module_& module, const char* name, Function* function, int flags) {
  const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
  auto* definition = new PyMethodDef{name, entry, flags, ""};
  module.attr(name) = checked(PyCFunction_New(definition, nullptr));
}

template <class Result, class... Parameters>
PyObject* call_with(Result (*function)(Parameters...), PyObject* const* arguments,
                    Py_ssize_t count) {
  if (count != sizeof...(Parameters)) throw std::invalid_argument("wrong number of arguments");
  const std::tuple<Parameters...> values{py::handle(*arguments++).cast<Parameters>()...};
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, values);
    Py_RETURN_NONE;
  } else if constexpr (std::is_same_v<Result, py::object>) {
    return std::apply(function, values).release().ptr();
  } else {
    return py::cast(std::apply(function, values)).release().ptr();
  }
}

// `Lambda` captures nothing, and its arguments are positional.
template <class Lambda>
void add_light(py::module_& module, const char* name, Lambda /*lambda*/) {
  const auto entry = [](PyObject*, PyObject* const* arguments, Py_ssize_t count) {
    return answer_python([&] { return call_with(+Lambda(), arguments, count); });
  };
  add_function(module, name, +entry, METH_FASTCALL);
}

}  // namespace ranktape
