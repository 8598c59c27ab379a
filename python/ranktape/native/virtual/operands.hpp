// Moves an op's operands to the host and its results back, as virtual/operands.py does.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <cstring>
#include <memory_resource>
#include <unordered_map>

namespace ranktape {

class Operands {
 public:
  struct Operand {
    const at::Tensor* tensor;  // the caller's stack keeps it alive
    at::Tensor twin;
    bool is_written;
  };

  explicit Operands(bool takes_host_scalars) : takes_host_scalars_(takes_host_scalars) {}

  c10::Device device() const { return {c10::kCUDA, device_}; }
  bool has_half() const { return has_half_; }
  c10::ArrayRef<Operand> on_device() const { return operands_; }
  c10::ArrayRef<at::Tensor> results() const { return results_; }

  // Whether all so far is dense, and where the op may have it. If not, Python must take the call.
  bool are_plain() const { return are_plain_ && device_ >= 0; }

  c10::IValue lower(const c10::IValue& value, bool is_written) {
    if (value.isTensor()) return lower(value.toTensor(), is_written);
    if (value.isDevice()) are_plain_ = false;
    return map_list(value, [&](const at::Tensor& tensor) { return lower(tensor, is_written); });
  }

  // Gives written tensors the shapes and the values that the kernel left in their twins.
  void write_back() const {
    for (const auto& [tensor, twin, is_written] : operands_) {
      if (!is_written) continue;
      if (twin.sizes() != tensor->sizes() || twin.strides() != tensor->strides()) {
        const c10::SymInt span(static_cast<std::int64_t>(bytes_of(twin) / twin.itemsize()));
        at::_ops::resize_::redispatch(kCuda, *tensor, span, std::nullopt);
        tensor->unsafeGetTensorImpl()->set_sizes_and_strides(twin.sizes(), twin.strides());
      }
      if (twin.const_data_ptr() != tensor->const_data_ptr()) copy_memory(*tensor, twin);
      if (twin.is_conj()) tensor->_set_conj(true);
    }
  }

  c10::IValue lift(const c10::IValue& value) {
    if (value.isTensor()) return lift(value.toTensor());
    return map_list(value, [&](const at::Tensor& tensor) { return lift(tensor); });
  }

 private:
  using Key = c10::DispatchKey;
  static constexpr c10::DispatchKeySet kCpu{Key::CPU};
  static constexpr c10::DispatchKeySet kCuda{Key::CUDA};
  static constexpr c10::DispatchKeySet kPlainCpu{Key::CPU, Key::AutogradCPU, Key::AutocastCPU,
                                                 Key::ADInplaceOrView};
  static constexpr c10::DispatchKeySet kPlainCuda{Key::CUDA, Key::AutogradCUDA, Key::AutocastCUDA,
                                                  Key::ADInplaceOrView};

  // From the tensor's first element, or from `offset` elements before it, to its last.
  static std::size_t bytes_of(const at::Tensor& tensor, std::int64_t offset = 0) {
    if (tensor.numel() == 0) return 0;
    if (tensor.is_contiguous()) return (offset + tensor.numel()) * tensor.itemsize();
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                            offset);
  }

  static void copy_memory(const at::Tensor& target, const at::Tensor& source) {
    if (source.numel() == 0) return;
    std::memmove(target.mutable_data_ptr(), source.const_data_ptr(), bytes_of(source));
  }

  static at::Tensor shaped_like(const at::Tensor& model, c10::Storage storage,
                                c10::DispatchKeySet keys, std::int64_t offset) {
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), offset);
    return tensor;
  }

  static c10::Storage allocate(std::size_t bytes, c10::Allocator* allocator) {
    return {c10::Storage::use_byte_size_t(), bytes, allocator->allocate(bytes), allocator,
            /*resizable=*/true};
  }

  // Anything but a list with tensors stays as it is.
  template <class Function>
  static c10::IValue map_list(const c10::IValue& value, const Function& function) {
    if (!value.isList()) return value;
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    if (std::ranges::none_of(items, &c10::IValue::isTensor)) return value;
    c10::impl::GenericList mapped(value.toList().elementType());
    mapped.reserve(items.size());
    for (const c10::IValue& item : items) {
      mapped.push_back(item.isTensor() ? c10::IValue(function(item.toTensor())) : item);
    }
    return mapped;
  }

  at::Tensor lower(const at::Tensor& tensor, bool is_written) {
    if (!tensor.defined()) return tensor;
    if (tensor.is_cpu()) {
      const bool is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
      are_plain_ &= !is_written && (is_number || (takes_host_scalars_ && tensor.dim() == 0));
      return tensor;
    }
    are_plain_ &= kPlainCuda.has_all(tensor.key_set()) && tensor.is_cuda() &&
                  (device_ < 0 || device_ == tensor.get_device()) &&
                  bytes_of(tensor, tensor.storage_offset()) <= tensor.storage().nbytes();
    if (!are_plain_) return tensor;
    device_ = tensor.get_device();
    const at::ScalarType type = tensor.scalar_type();
    has_half_ |= type == at::kHalf || type == at::kBFloat16 || type == at::kComplexHalf;

    // Aliasing survives lowering, since kernels check for it and take short cuts on it.
    const std::size_t place = place_of(tensor.unsafeGetTensorImpl());
    if (place == operands_.size()) {
      at::Tensor twin = is_written && tensor.numel() == 0
                            ? shaped_like(tensor, allocate(0, c10::GetCPUAllocator()), kCpu, 0)
                            : shaped_like(tensor, borrow(tensor), kCpu, tensor.storage_offset());
      operands_.push_back({&tensor, std::move(twin), false});
    }
    Operand& operand = operands_[place];
    operand.is_written |= is_written;
    return operand.twin;
  }

  // Of the first operand that has this tensor or storage, which may be the next to be added.
  std::size_t place_of(const void* part) {
    return places_.try_emplace(part, operands_.size()).first->second;
  }

  c10::Storage borrow(const at::Tensor& tensor) {
    c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
    const std::size_t place = place_of(storage);
    if (place < operands_.size()) return operands_[place].twin.storage();
    return {c10::Storage::use_byte_size_t(), storage->nbytes(),
            c10::DataPtr(storage->mutable_data(), c10::kCPU)};
  }

  // New results go into PyTorch's caching allocator, as they would on a GPU.
  at::Tensor lift(const at::Tensor& result) {
    if (!result.defined()) return result;
    if (result.use_count() > 1) {
      for (const Operand& operand : operands_) {
        if (operand.twin.is_same(result)) return *operand.tensor;
      }
    }
    are_plain_ &= kPlainCpu.has_all(result.key_set());
    if (!are_plain_) return result;
    const c10::DeviceGuard guard(device());
    c10::Allocator* allocator = at::detail::getCUDAHooks().getCUDADeviceAllocator();
    at::Tensor lifted = shaped_like(result, allocate(bytes_of(result), allocator), kCuda, 0);
    copy_memory(lifted, result);
    results_.push_back(lifted);
    return lifted;
  }

  bool takes_host_scalars_;
  bool are_plain_ = true;
  bool has_half_ = false;
  c10::DeviceIndex device_ = -1;
  c10::SmallVector<Operand, 8> operands_;
  c10::SmallVector<at::Tensor, 4> results_;
  std::byte buffer_[1024];
  std::pmr::monotonic_buffer_resource memory_{buffer_, sizeof buffer_};
  std::pmr::unordered_map<const void*, std::size_t> places_{&memory_};
};

}  // namespace ranktape
