// Knows a stack again by its code objects and instructions. adapter/stacks.py names a new one.
#pragma once

#include <optional>

#include "keys.hpp"

namespace ranktape {

class Stacks {
 public:
  explicit Stacks(const py::object& python)
      : name_stack_(python.attr("name_stack")),
        is_python_thread_(python.attr("is_python_thread")),
        backward_code_(python.attr("backward_code")),
        on_code_freed_(py::cpp_function([this](py::handle) { has_freed_code_ = true; })) {}

  // Call it on Python's main thread, whose state lasts as long as the process.
  void note_main_thread() {
    main_thread_ = PyThreadState_Get();
    is_python_thread = true;
  }

  std::uint32_t current() {
    if (!is_python_thread) is_python_thread = is_python_thread_().ptr() != Py_False;
    Scratch scratch;
    Key& key = scratch.key;
    add_frames(owned(PyThreadState_GetFrame(PyThreadState_Get())), key);
    if (!*is_python_thread) {
      py::object caller = backward_caller();
      if (!caller) return name();
      add_frames(std::move(caller), key);
    }
    if (std::exchange(has_freed_code_, false)) forget();
    if (const std::uint32_t* known = stacks_.find(key)) return *known;

    const std::uint64_t era = era_;
    watch_codes(key);
    const std::uint32_t stack = name();
    if (stack != 0 && era == era_) stacks_.keep(key, stack);
    return stack;
  }

 private:
  static PyFrameObject* as_frame(const py::object& frame) {
    return reinterpret_cast<PyFrameObject*>(frame.ptr());
  }

  static int instruction_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030b0000
    return PyFrame_GetLasti(frame);
#else
    return frame->f_lasti;
#endif
  }

  std::uint32_t name() const { return ref_of(name_stack_()); }

  static void add_frames(py::object frame, Key& key) {
    for (; frame; frame = owned(PyFrame_GetBack(as_frame(frame)))) {
      add_address(owned(PyFrame_GetCode(as_frame(frame))).ptr(), key);
      key.push_back(instruction_of(as_frame(frame)));
    }
  }

  // Null unless it is the main thread that has entered the autograd engine.
  py::object backward_caller() const {
    py::object frame = owned(main_thread_ ? PyThreadState_GetFrame(main_thread_) : nullptr);
    while (frame && !owned(PyFrame_GetCode(as_frame(frame))).is(backward_code_)) {
      frame = owned(PyFrame_GetBack(as_frame(frame)));
    }
    return frame;
  }

  // Another code object may get a freed one's address. To keep them alive instead would also keep
  // what torch.compile frees with them.
  void watch_codes(const Key& key) {
    for (std::size_t at = 0; at < key.size(); at += 2) {
      auto* code = reinterpret_cast<PyObject*>(key[at]);
      if (!watches_.contains(code)) {
        watches_.emplace(code, checked(PyWeakref_NewRef(code, on_code_freed_.ptr())));
      }
    }
  }

  void forget() {
    ++era_;
    stacks_.clear();
    watches_.clear();
  }

  static inline thread_local std::optional<bool> is_python_thread;

  py::object name_stack_;
  py::object is_python_thread_;
  py::object backward_code_;
  py::object on_code_freed_;
  PyThreadState* main_thread_ = nullptr;
  bool has_freed_code_ = false;
  std::uint64_t era_ = 0;  // another thread may forget the watches while Python names a stack
  Answers<std::uint32_t> stacks_;
  std::unordered_map<PyObject*, py::object> watches_;
};

}  // namespace ranktape
