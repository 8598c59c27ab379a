#include "sim/calls.hpp"

namespace ranktape {
namespace {

template <class T>
bool conflict(T one, T other, T unknown) {
  return one != unknown && other != unknown && one != other;
}

// M4: NCCL carries these as bytes, whatever the datatype.
bool moves_bytes(Function function) { return !has_reduction(function); }

Difference compare_data(const Signature& one, const Signature& other) {
  const bool counts_differ = conflict(one.count, other.count, kUnknownCount);
  if (!conflict(one.type, other.type, DataType::unknown)) {
    return counts_differ && one.type == other.type ? Difference::count : Difference::none;
  }
  const bool bytes_agree = one.count == kUnknownCount || other.count == kUnknownCount ||
                           one.count * size_of(one.type) == other.count * size_of(other.type);
  return moves_bytes(one.function) && bytes_agree ? Difference::type_only : Difference::type;
}

}  // namespace

Result check_arguments(const Signature& signature, Backend backend, std::int32_t size) {
  const Function function = signature.function;
  const bool needs_peer = has_root(function) || is_point_to_point(function);
  const bool may_lack_peer =
      has_root(function) || (backend == Backend::gloo && function == Function::recv);
  const bool peer_is_valid =
      signature.peer == kNoPeer ? may_lack_peer : signature.peer >= 0 && signature.peer < size;
  const bool is_valid = (!needs_peer || peer_is_valid) && signature.type != DataType::invalid &&
                        (!has_reduction(function) || signature.reduction != Reduction::invalid);
  return is_valid ? Result::success : Result::invalid_argument;
}

bool is_dropped(const Signature& signature, Backend backend) {
  return backend == Backend::nccl && signature.count == 0 && !is_point_to_point(signature.function);
}

BufferSizes buffer_sizes(const Signature& signature, std::int32_t size, std::int32_t rank) {
  const std::uint64_t one = signature.count == kUnknownCount ? 0 : signature.count;
  const std::uint64_t all = one * static_cast<std::uint64_t>(size);
  const bool is_root = rank == signature.peer;
  switch (signature.function) {
    case Function::all_reduce: return {one, one};
    case Function::broadcast: return {is_root ? one : 0, one};
    case Function::reduce: return {one, is_root ? one : 0};
    case Function::all_gather: return {one, all};
    case Function::reduce_scatter: return {all, one};
    case Function::gather: return {one, is_root ? all : 0};
    case Function::scatter: return {is_root ? all : 0, one};
    case Function::all_to_all: return {all, all};
    case Function::send: return {one, 0};
    case Function::recv: return {0, one};
    default: return {};
  }
}

Suppliers suppliers_of(const Signature& signature, std::int32_t rank) {
  switch (signature.function) {
    case Function::broadcast:
    case Function::scatter: return signature.peer == kNoPeer ? Suppliers::none : Suppliers::root;
    case Function::reduce:
    case Function::gather: return rank == signature.peer ? Suppliers::all : Suppliers::none;
    case Function::send:
    case Function::unknown: return Suppliers::none;
    default: return Suppliers::all;
  }
}

Difference compare_collectives(const Signature& one, const Signature& other) {
  if (conflict(one.function, other.function, Function::unknown)) return Difference::function;
  const Difference data = compare_data(one, other);
  if (is_fatal(data)) return data;
  if (has_root(one.function) && conflict(one.peer, other.peer, kNoPeer)) return Difference::root;
  if (has_reduction(one.function) && conflict(one.reduction, other.reduction, Reduction::unknown)) {
    return Difference::reduction;
  }
  return data;
}

Difference compare_message(const Signature& send, const Signature& receive, Backend backend) {
  const Difference data = compare_data(send, receive);
  const bool fits = backend == Backend::gloo && is_fatal(data) &&
                    send.count * size_of(send.type) <= receive.count * size_of(receive.type);
  if (!fits) return data;
  return data == Difference::type ? Difference::type_only : Difference::none;
}

}  // namespace ranktape
