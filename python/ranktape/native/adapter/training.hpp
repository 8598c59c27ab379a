// Twins of the Python functions that each training step runs. A step's arithmetic empties the
// caches, so what counts is how little code and data these touch. Whatever is not plain is left to
// the originals.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>

#include "stacks.hpp"

namespace ranktape {

class Training {
 public:
  Training(const py::object& python, Stacks& stacks)
      : stacks_(stacks),
        list_tensors_(python.attr("list_tensors")),
        define_tensor_(python.attr("define_tensor")),
        locate_(python.attr("locate")) {}

  // The first argument is the function, and the others are its own.
  static PyObject* call_if_active(PyObject*, PyObject* const* arguments, Py_ssize_t count,
                                  PyObject* keywords) {
    using Overrides = at::impl::PythonTorchFunctionTLS;
    if (!recorder::is_active()) Py_RETURN_NONE;
    const auto before = Overrides::get_disabled_state();
    Overrides::set_disabled_state(at::impl::ALL_DISABLED);
    PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, keywords);
    Overrides::set_disabled_state(before);
    return result;
  }

  py::object list_tensors(py::handle value) const {
    py::list tensors;
    return add_tensors(value, 0, tensors) ? tensors : list_tensors_(value);
  }

  void write_input(std::uint32_t model, py::handle tensors, bool is_training, bool syncs) {
    c10::SmallVector<std::uint32_t, 8> refs;
    for (const py::handle tensor : py::reinterpret_borrow<py::list>(tensors)) {
      refs.push_back(define_tensor(tensor));
    }
    (syncs ? recorder::model_input : recorder::model_input_unsynced)(
        model, refs.data(), refs.size(), is_training, c10::GradMode::is_enabled(),
        stacks_.current());
  }

  static std::int64_t sum_versions(py::handle groups) {
    static const py::handle params = interned("params");
    static const py::handle version = interned("_version");
    std::int64_t sum = 0;
    for (const py::handle group : groups) {
      for (const py::handle each : py::object(group[params])) {
        sum += THPVariable_CheckExact(each.ptr()) ? THPVariable_Unpack(each.ptr())._version()
                                                  : each.attr(version).cast<std::int64_t>();
      }
    }
    return sum;
  }

  py::object locate(py::handle value) const {
    if (!THPVariable_CheckExact(value.ptr())) return locate_(value);
    const at::Tensor& tensor = THPVariable_Unpack(value.ptr());
    const bool is_plain = (tensor.is_cpu() || tensor.is_cuda()) &&
                          tensor.layout() == at::kStrided && !tensor.is_nested() &&
                          !tensor.is_quantized() &&
                          !tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage() &&
                          tensor.is_contiguous() && tensor.numel() > 0;
    if (!is_plain || tensor.storage().data() == nullptr ||
        tensor.storage_offset() * tensor.itemsize() + tensor.nbytes() > tensor.storage().nbytes()) {
      return locate_(value);
    }
    return py::make_tuple(int{tensor.get_device()},
                          reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()),
                          tensor.nbytes());
  }

 private:
  static constexpr int kDepthMax = 4;

  // Returns whether all was plain. No Python runs in here.
  static bool add_tensors(py::handle value, int depth, py::list& tensors) {
    PyObject* object = value.ptr();
    if (is_tensor(value)) {
      tensors.append(value);
      return true;
    }
    if (depth == kDepthMax) return false;
    if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
      for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(object); ++at) {
        if (!add_tensors(PySequence_Fast_GET_ITEM(object, at), depth + 1, tensors)) return false;
      }
      return true;
    }
    if (PyDict_CheckExact(object)) {
      PyObject* item = nullptr;
      for (Py_ssize_t at = 0; PyDict_Next(object, &at, nullptr, &item);) {
        if (!add_tensors(item, depth + 1, tensors)) return false;
      }
      return true;
    }
    return value.is_none() || PyBool_Check(object) || PyLong_CheckExact(object) ||
           PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
  }

  std::uint32_t define_tensor(py::handle tensor) {
    if (!is_tensor(tensor)) return ref_of(define_tensor_(tensor));
    Scratch scratch;
    add_form(THPVariable_Unpack(tensor.ptr()), scratch.key);
    if (const std::uint32_t* known = forms_.find(scratch.key)) return *known;
    const std::uint32_t ref = ref_of(define_tensor_(tensor));
    forms_.keep(scratch.key, ref);
    return ref;
  }

  Stacks& stacks_;
  py::object list_tensors_;
  py::object define_tensor_;
  py::object locate_;
  Answers<std::uint32_t> forms_;
};

}  // namespace ranktape
