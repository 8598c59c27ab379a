// The memory that tensor ops touch on virtual GPUs, as adapter/accesses.py tells it.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <unordered_map>

#include "allocations.hpp"
#include "stacks.hpp"

namespace ranktape {

class Accesses {
 public:
  Accesses(const py::object& python, Stacks& stacks)
      : stacks_(stacks),
        study_op_(python.attr("study_op")),
        name_copy_(python.attr("name_copy")),
        current_stream_(python.attr("current_stream")),
        runs_max_(python.attr("runs_max").cast<std::int64_t>()) {}

  using Tensors = c10::ArrayRef<const at::Tensor*>;

  void note_op(py::handle op, py::handle device, py::handle read, py::handle written) {
    const py::object sides[] = {as_sequence(read), as_sequence(written)};
    c10::SmallVector<const at::Tensor*, 8> tensors[2];
    for (const bool writes : {false, true}) {
      for (PyObject* item : items_of(sides[writes])) tensors[writes].push_back(&tensor_of(item));
    }
    const py::object stream = checked(PyObject_CallOneArg(current_stream_.ptr(), device.ptr()));
    note_op(op.cast<std::string_view>(), device.cast<int>(), PyLong_AsVoidPtr(stream.ptr()),
            tensors[0], tensors[1]);
  }

  void note_op(std::string_view op, int device, void* stream, Tensors read, Tensors written) {
    const Meaning* meaning = meaning_of(op);
    if (meaning == nullptr) return;
    const Tensors picked = meaning->is_in_place ? written : read;
    const at::Tensor* indexed = meaning->is_indexing && !picked.empty() ? picked.front() : nullptr;
    Touches touches;
    for (const at::Tensor* tensor : read) add_touches(*tensor, false, tensor == indexed, touches);
    for (const at::Tensor* tensor : written) add_touches(*tensor, true, tensor == indexed, touches);
    if (touches.empty()) return;
    recorder::access(meaning->name, device, stream, touches.data(), touches.size(), stack_of_op());
  }

  void note_copy(py::handle target, py::handle source) {
    Touches touches;
    add_touches(tensor_of(source), false, false, touches);
    add_touches(tensor_of(target), true, false, touches);
    if (touches.empty()) return;
    const bool is_to_gpu = tensor_of(target).is_cuda();
    std::uint32_t& name = copy_names_[is_to_gpu];
    if (name == 0) name = ref_of(name_copy_(is_to_gpu));
    write_for_next_call(name, touches, stacks_.current());
  }

  // Before a collective, which may be the first to use them.
  void note_buffers(c10::ArrayRef<c10::IValue> arguments) {
    Touches touches;
    add_allocations(arguments, touches);
    if (!touches.empty()) write_for_next_call(0, touches, 0);
  }

 private:
  using Touches = c10::SmallVector<recorder::Touch, 16>;

  struct Meaning {
    std::uint32_t name;
    bool is_indexing;
    bool is_in_place;
  };

  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  struct Run {
    std::int64_t offset;
    std::int64_t length;
  };

  static py::object as_sequence(py::handle tensors) {
    return checked(PySequence_Fast(tensors.ptr(), "expected a list of tensors"));
  }

  static c10::ArrayRef<PyObject*> items_of(const py::object& sequence) {
    return {PySequence_Fast_ITEMS(sequence.ptr()),
            static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
  }

  static const at::Tensor& tensor_of(py::handle value) {
    if (!is_tensor(value)) throw std::invalid_argument("an operand is no tensor");
    return THPVariable_Unpack(value.ptr());
  }

  static void write_for_next_call(std::uint32_t name, const Touches& touches, std::uint32_t stack) {
    recorder::access(name, recorder::kOnHost, nullptr, touches.data(), touches.size(), stack);
  }

  // On the autograd engine's threads, all ops outside Python have the stack of the pass's caller.
  std::uint32_t stack_of_op() {
    static thread_local int pass = -1;
    static thread_local std::uint32_t stack = 0;
    if (PyEval_GetGlobals() != nullptr) return stacks_.current();
    const int current = torch::autograd::get_current_graph_task_id();
    if (current == -1 || current != pass) stack = stacks_.current();
    pass = current;
    return stack;
  }

  // Null if the recording has stopped.
  const Meaning* meaning_of(std::string_view name) {
    if (const auto known = meanings_.find(name); known != meanings_.end()) return &known->second;
    const py::object answer = study_op_(name);
    if (answer.is_none()) return nullptr;
    const py::tuple fields = answer;
    const Meaning meaning{ref_of(fields[0]), fields[1].cast<bool>(), fields[2].cast<bool>()};
    return &meanings_.emplace(name, meaning).first->second;
  }

  static bool has_device_memory(const at::Tensor& tensor) {
    return tensor.defined() && tensor.is_cuda() && tensor.layout() == at::kStrided &&
           tensor.numel() > 0;
  }

  void add_allocations(c10::ArrayRef<c10::IValue> values, Touches& touches) {
    for (const c10::IValue& value : values) {
      if (value.isList()) add_allocations(value.toListRef(), touches);
      if (value.isTensor() && has_device_memory(value.toTensor())) {
        add_allocation(value.toTensor().storage(), touches);
      }
    }
  }

  void add_allocation(const c10::Storage& storage, Touches& touches) {
    const auto start = reinterpret_cast<std::uint64_t>(storage.data());
    if (start != 0 && allocations_.note(storage)) {
      touches.push_back({start, storage.nbytes(), recorder::kIsAllocation});
    }
  }

  void add_touches(const at::Tensor& tensor, bool writes, bool is_partial, Touches& touches) {
    if (!has_device_memory(tensor)) return;
    add_allocation(tensor.storage(), touches);
    const auto address = reinterpret_cast<std::uint64_t>(tensor.const_data_ptr());
    const std::uint64_t flags = writes * recorder::kWrites | is_partial * recorder::kIsPartial;
    if (tensor.is_contiguous()) return touches.push_back({address, tensor.nbytes(), flags});
    auto runs = runs_of(tensor);
    if (is_partial) runs = {Run{0, runs.back().offset + runs.back().length}};
    const std::uint64_t size = tensor.element_size();
    for (const Run run : runs) {
      touches.push_back({address + run.offset * size, run.length * size, flags});
    }
  }

  c10::SmallVector<Run, 8> runs_of(const at::Tensor& tensor) const {
    c10::SmallVector<std::pair<std::int64_t, std::int64_t>, 8> dimensions;  // step and size
    for (std::int64_t at = 0; at < tensor.dim(); ++at) {
      if (tensor.size(at) > 1 && tensor.stride(at) > 0) {
        dimensions.emplace_back(tensor.stride(at), tensor.size(at));
      }
    }
    std::sort(dimensions.begin(), dimensions.end());
    std::int64_t length = 1;
    while (!dimensions.empty() && dimensions.front().first <= length) {
      length += dimensions.front().first * (dimensions.front().second - 1);
      dimensions.erase(dimensions.begin());
    }
    std::int64_t count = 1;
    for (const auto& [step, size] : dimensions) count *= size;
    const std::int64_t kept = std::min(count, runs_max_);
    c10::SmallVector<Run, 8> runs;
    for (std::int64_t place = 0; place < kept; ++place) {
      std::int64_t number = place * (count - 1) / std::max<std::int64_t>(kept - 1, 1);
      std::int64_t offset = 0;
      for (const auto& [step, size] : dimensions) {
        offset += number % size * step;
        number /= size;
      }
      runs.push_back({offset, length});
    }
    return runs;
  }

  Stacks& stacks_;
  py::object study_op_;
  py::object name_copy_;
  py::object current_stream_;
  std::int64_t runs_max_;
  std::array<std::uint32_t, 2> copy_names_{};  // by whether the target is a GPU
  std::unordered_map<std::string, Meaning, NameHash, std::equal_to<>> meanings_;
  Allocations allocations_;
};

}  // namespace ranktape
