// Spells out all that a model's layout depends on, so that adapter/models.py reads a model only
// after something has changed.
#pragma once

#include "keys.hpp"

namespace ranktape {

class Survey {
 public:
  // None for a model that is not made of plain dictionaries, such as a scripted one.
  static py::object of(py::handle root) {
    Scratch scratch;
    add_address(root.ptr(), scratch.key);
    if (!Survey(scratch.key).add_module(root, 0)) return py::none();
    return py::bytes(reinterpret_cast<const char*>(scratch.key.data()),
                     scratch.key.size() * sizeof(std::uint64_t));
  }

 private:
  static constexpr int kDepthMax = 100;  // ends the walk through a module that holds itself

  explicit Survey(Key& key) : key_(key) {}

  bool add_module(py::handle module, int depth) {
    static const std::array names{interned("_parameters"), interned("_buffers"),
                                  interned("_modules")};
    const auto tensor = [this](py::handle value) { return add_tensor(value); };
    const auto child = [&](py::handle value) { return add_module(value, depth + 1); };
    if (module.is_none()) return true;
    return depth < kDepthMax && add_members(py::getattr(module, names[0]), tensor) &&
           add_members(py::getattr(module, names[1]), tensor) &&
           add_members(py::getattr(module, names[2]), child);
  }

  template <class Add>
  bool add_members(py::object members, const Add& add) {
    if (PyODict_CheckExact(members.ptr())) {  // its order is not that of the dictionary in it
      members = py::dict(checked(PyMapping_Items(members.ptr())));
    }
    if (!PyDict_CheckExact(members.ptr())) return false;
    key_.push_back(PyDict_GET_SIZE(members.ptr()));
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(members.ptr(), &at, &name, &value);) {
      key_.push_back(py::hash(name));
      add_address(value, key_);
      if (!add(py::reinterpret_borrow<py::object>(value))) return false;
    }
    return true;
  }

  bool add_tensor(py::handle value) {
    if (!is_tensor(value)) return value.is_none();
    const at::Tensor& tensor = THPVariable_Unpack(value.ptr());
    add_form(tensor, key_);
    key_.push_back(tensor.requires_grad());
    return true;
  }

  Key& key_;
};

}  // namespace ranktape
