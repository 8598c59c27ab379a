// Follows gloo's calls to their end, as adapter/works.py does.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python.hpp"

namespace ranktape {

class Works {
 public:
  static constexpr std::size_t kPollsPerOperation = 16;

  explicit Works(const py::object& python)
      : work_type_(python.attr("work_type")),
        original_wait_(work_type_.attr("wait")),
        raise_from_wait_(python.attr("raise_from_wait")),
        forget_call_(calls_.attr("pop")) {}

  void follow(const c10::IValue& boxed, std::uint64_t number, bool can_poll, bool has_any_source) {
    auto* work = boxed.isObject() ? static_cast<c10d::Work*>(unboxed(boxed)) : nullptr;
    if (work == nullptr) return;
    held_.push_back({boxed, work, {number, has_any_source}, can_poll});
  }

  void poll(std::size_t count) {
    for (count = std::min(count, held_.size()); count > 0 && !held_.empty(); --count) {
      Held held = std::move(held_.front());
      held_.pop_front();
      if (must_hold_after_poll(held)) {
        held_.push_back(std::move(held));
      } else if (c10::raw::intrusive_ptr::use_count(held.work) > 1) {  // the job may still wait
        remember(work_type_.attr("unbox")(torch::jit::toPyObject(held.boxed)), held.call);
      }
    }
  }

  // In place of Work.wait. The first of the arguments is the work.
  PyObject* wait(PyObject* arguments, PyObject* keywords) {
    // Whoever sets a timeout may expect it to pass, so such a wait holds the rank only for now.
    const bool has_timeout = has_true_argument(arguments, keywords);
    const py::object call = has_timeout ? py::object() : claim(arguments);
    if (call) recorder::gloo_wait(call_in(call).number);
    PyObject* result = PyObject_Call(original_wait_.ptr(), arguments, keywords);
    if (result == nullptr) {
      if (call) recorder::call_return(true);
      return raise_again();
    }
    py::object answer = owned(result);
    const py::object finished = has_timeout && result == Py_True ? claim(arguments) : call;
    if (finished) {
      if (has_timeout) recorder::gloo_wait(call_in(finished).number);
      if (result == Py_True) complete(*work_in(arguments), call_in(finished));
      recorder::call_return(false);
    }
    return answer.release().ptr();
  }

  // Their destructors would need gloo's threads (I11).
  void forget_parent() {
    new std::deque<Held>(std::exchange(held_, {}));
    calls_.clear();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Call {
    std::uint64_t number;
    bool has_any_source;
    bool is_complete = false;
  };

  // A work that Python has not waited for, and whose outcome may still be learnt.
  struct Held {
    c10::IValue boxed;
    c10d::Work* work;
    Call call;
    bool can_poll;
    std::thread::id thread = std::this_thread::get_id();
    Clock::time_point issued_at = Clock::now();
  };

  static Call& call_in(const py::object& capsule) {
    return *static_cast<Call*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  }

  static void complete(const c10d::Work& work, Call& call) {
    if (std::exchange(call.is_complete, true)) return;
    recorder::gloo_complete(call.number,
                            call.has_any_source ? work.sourceRank() : recorder::kNoPeer);
  }

  static bool must_hold_after_poll(Held& held) {
    if (held.can_poll) {
      c10::intrusive_ptr<c10::ivalue::Future> future;
      try {
        future = held.work->getFuture();
      } catch (const std::exception&) {  // it has none
      }
      if (future && !future->completed()) return true;
      if (future && !future->hasError()) complete(*held.work, held.call);
      held.can_poll = false;
    }
    return held.thread != std::this_thread::get_id() &&
           Clock::now() - held.issued_at < std::chrono::seconds(1);
  }

  py::object remember(py::handle work, const Call& call) {
    py::object capsule = checked(PyCapsule_New(new Call(call), nullptr, [](PyObject* self) {
      delete static_cast<Call*>(PyCapsule_GetPointer(self, nullptr));
    }));
    calls_[checked(PyWeakref_NewRef(work.ptr(), forget_call_.ptr()))] = capsule;
    return capsule;
  }

  // Null for all but a Work itself: gloo makes no others.
  c10d::Work* work_in(PyObject* arguments) const {
    PyObject* self = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    if (!py::type::handle_of(self).is(work_type_)) return nullptr;
    const auto* instance = reinterpret_cast<py::detail::instance*>(self);
    if (!instance->simple_layout) return nullptr;
    return static_cast<c10d::Work*>(instance->simple_value_holder[0]);
  }

  // The call behind the work, if it is gloo's. From now on, only the job keeps the work alive.
  py::object claim(PyObject* arguments) {
    const c10d::Work* work = work_in(arguments);
    if (work == nullptr) return {};
    PyObject* self = PyTuple_GET_ITEM(arguments, 0);
    const auto found = std::ranges::find(held_, work, &Held::work);
    if (found != held_.end()) {
      const Held held = std::move(*found);
      held_.erase(found);
      return remember(self, held.call);
    }
    if (calls_.empty()) return {};
    const py::object reference = checked(PyWeakref_NewRef(self, nullptr));
    return py::reinterpret_borrow<py::object>(PyDict_GetItem(calls_.ptr(), reference.ptr()));
  }

  static bool has_true_argument(PyObject* arguments, PyObject* keywords) {
    const auto is_true = [](py::handle value) {
      return bool(py::bool_(py::reinterpret_borrow<py::object>(value)));
    };
    for (Py_ssize_t at = 1; at < PyTuple_GET_SIZE(arguments); ++at) {
      if (is_true(PyTuple_GET_ITEM(arguments, at))) return true;
    }
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, nullptr, &value);) {
      if (is_true(value)) return true;
    }
    return false;
  }

  // Through a frame, by which the exception is later known for that of a wait.
  PyObject* raise_again() const {
    const py::error_already_set error;
    return PyObject_CallOneArg(raise_from_wait_.ptr(), with_traceback(error).ptr());
  }

  py::object work_type_;
  py::object original_wait_;
  py::object raise_from_wait_;
  py::dict calls_;  // by a weak reference to the job's object
  py::object forget_call_;
  std::deque<Held> held_;
};

}  // namespace ranktape
