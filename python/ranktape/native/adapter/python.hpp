// What the other files need of Python. The GIL guards all of their tables, which are never
// destroyed, since Python is gone by then. Any call into Python may let other threads at them.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/autograd/python_variable.h>

#include "recorder.hpp"

#ifdef Py_GIL_DISABLED
#error "the piece's tables need a Python with a GIL"
#endif

// Their headers are slow to compile. If a signature changes, the library fails its trial load.
namespace torch::jit {
TORCH_API py::object toPyObject(c10::IValue value);
}
namespace torch::autograd {
TORCH_API int get_current_graph_task_id();
}

namespace ranktape {

// Lighter than pybind11's.
class Gil {
 public:
  Gil() = default;
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

inline py::object owned(void* reference) {
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(reference));
}

inline py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return owned(result);
}

inline py::handle interned(const char* text) {
  return checked(PyUnicode_InternFromString(text)).release();
}

inline bool is_tensor(py::handle value) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass));
}

// A guarded function of Python's answers None once the recording has stopped.
inline std::uint32_t ref_of(const py::object& answer) {
  return answer.is_none() ? 0 : answer.cast<std::uint32_t>();
}

inline const py::object& with_traceback(const py::error_already_set& error) {
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  return error.value();
}

inline void stop_for(const std::exception& error) {
  recorder::stop((std::string("the PyTorch adapter failed in C++: ") + error.what()).c_str());
}

// As `guarded` in adapter/hooks.py: an error ends the recording, unless it is the job's own.
template <class Action>
void guarded(const py::object& python, const Action& action) {
  try {
    if (recorder::is_active()) action();
  } catch (const py::error_already_set& error) {
    if (python.attr("is_jobs_error")(with_traceback(error)).ptr() == Py_True) throw;
    stop_for(error);
  } catch (const std::exception& error) {
    stop_for(error);
  }
}

// The C++ object in an operator's argument or result, such as a process group. It may be null.
inline torch::CustomClassHolder* unboxed(const c10::IValue& value) {
  return value.toObjectRef().getSlot(0).toCapsule().get();
}

}  // namespace ranktape
