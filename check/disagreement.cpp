#include "check/disagreement.hpp"

#include <algorithm>
#include <numeric>

#include "sim/calls.hpp"
#include "traces/main_tensors.hpp"

namespace ranktape {
namespace {

std::vector<std::int64_t> without_ones(std::vector<std::int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

// The dimensions that matter, from the slowest in memory to the fastest.
std::vector<std::size_t> memory_order(const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size()) return {};
  std::vector<std::size_t> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t dimension) { return tensor.shape[dimension] <= 1; });
  std::stable_sort(order.begin(), order.end(), [&](std::size_t one, std::size_t other) {
    return tensor.strides[one] > tensor.strides[other];
  });
  return order;
}

// Libraries move memory, so a flat or regrouped view of the same elements is common and right.
// The same dimensions in another order are not.
Aspect compare_tensors(const Tensor& one, const Tensor& other, Function function) {
  if (one.shape != other.shape) {
    const std::vector<std::int64_t> first = without_ones(one.shape);
    const std::vector<std::int64_t> second = without_ones(other.shape);
    const bool is_permuted = first != second && std::is_permutation(first.begin(), first.end(),
                                                                    second.begin(), second.end());
    return is_permuted ? Aspect::shape : Aspect::none;
  }
  // The others are given contiguous copies.
  const bool works_in_place = function == Function::all_reduce || function == Function::reduce ||
                              function == Function::broadcast || is_point_to_point(function);
  const bool are_known = !one.strides.empty() && !other.strides.empty();
  return works_in_place && are_known && memory_order(one) != memory_order(other) ? Aspect::strides
                                                                                 : Aspect::none;
}

bool is_raw_bytes(DataType type) { return type == DataType::uint8 || type == DataType::int8; }

// The machine needs both types to compare sizes. Tensors of unequal lengths disagree whatever the
// unknown type is, unless the other is a view of raw bytes.
bool lengths_differ(const Signature& one, const Signature& other, Backend backend) {
  const bool may_be_view =
      !has_reduction(one.function) && (is_raw_bytes(one.type) || is_raw_bytes(other.type));
  const bool may_fit = backend == Backend::gloo && is_point_to_point(one.function);
  return one.count != other.count && one.count != kUnknownCount && other.count != kUnknownCount &&
         (one.type == DataType::unknown) != (other.type == DataType::unknown) && !may_be_view &&
         !may_fit;
}

// Uneven lists name every rank's share, and all ranks must name the same shares.
bool shares_differ(const Operation& one, const Operation& other) {
  const auto differ = [](const auto& first, const auto& second) {
    return !first.empty() && !second.empty() && first != second;
  };
  const Function function = one.signature.function;
  return (function == Function::all_gather && differ(one.receive_counts, other.receive_counts)) ||
         (function == Function::reduce_scatter && differ(one.send_counts, other.send_counts));
}

// A barrier carries no value, and may precede the call that does.
bool labels_differ(const Operation& one, const Operation& other) {
  return !one.label.empty() && !other.label.empty() && one.label != other.label &&
         one.signature.function != Function::barrier;
}

}  // namespace

const Tensor* sole_tensor(const Catalog& catalog, const CallView& call) {
  if (call.operation == nullptr) return nullptr;
  const Function function = call.signature.function;
  const auto& tensors = main_tensors(*call.operation);
  return tensors.size() == 1 && function != Function::barrier ? &catalog[tensors.front()] : nullptr;
}

Aspect disagreement(const Evidence& evidence, const CallView& one, const CallView& other) {
  const bool is_annotated = one.operation != nullptr && other.operation != nullptr;
  if (is_annotated && one.operation == other.operation) return Aspect::none;
  const Span* span = one.history->span_around(one.index);
  const Backend backend = span != nullptr && span->is_on_host ? Backend::gloo : Backend::nccl;
  const Function function = one.signature.function;
  switch (is_point_to_point(function) ? compare_message(one.signature, other.signature, backend)
                                      : compare_collectives(one.signature, other.signature)) {
    case Difference::function: return Aspect::function;
    case Difference::type: return Aspect::type;
    case Difference::count: return Aspect::count;
    case Difference::root: return Aspect::root;
    case Difference::reduction: return Aspect::reduction;
    case Difference::type_only: {
      // M4 lets it pass. Between tensors it garbles values, unless one is a view of raw bytes.
      const bool is_view = is_raw_bytes(one.signature.type) || is_raw_bytes(other.signature.type);
      return evidence.options.is_strict || (is_annotated && !is_view) ? Aspect::type : Aspect::none;
    }
    case Difference::none: break;
  }
  if (is_annotated && labels_differ(*one.operation, *other.operation)) return Aspect::label;
  if (!is_annotated || function == Function::all_to_all) return Aspect::none;
  if (lengths_differ(one.signature, other.signature, backend) ||
      shares_differ(*one.operation, *other.operation)) {
    return Aspect::count;
  }
  const Tensor* first = sole_tensor(evidence.catalog, one);
  const Tensor* second = sole_tensor(evidence.catalog, other);
  const bool is_comparable =
      first != nullptr && second != nullptr && one.signature.count != kUnknownCount;
  return is_comparable ? compare_tensors(*first, *second, function) : Aspect::none;
}

}  // namespace ranktape
