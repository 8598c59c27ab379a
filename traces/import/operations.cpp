#include "traces/import/operations.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "traces/import/cursor.hpp"

namespace ranktape::imports {
namespace {

std::string letters_of(std::string_view text) {
  std::string letters;
  for (const char letter : text) {
    if (is_letter(letter)) letters += static_cast<char>(letter | ' ');
  }
  return letters;
}

// As the user would call it.
std::string public_name(std::string_view operation) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kNames{{
      {"_all_gather_base", "all_gather_into_tensor"},
      {"_reduce_scatter_base", "reduce_scatter_tensor"},
      {"all_reduce_barrier", "barrier"},
      {"allreduce_coalesced", "all_reduce_coalesced"},
      {"_broadcast_oop", "broadcast"},
      {"_reduce_oop", "reduce"},
  }};
  for (const auto& [own, name] : kNames) {
    if (own == operation) return std::string(name);
  }
  return operation.empty() ? "call" : std::string(operation);
}

std::uint64_t elements_of(const Tensor& tensor) {
  constexpr std::uint64_t kElementsMax = std::uint64_t{1} << 48U;
  std::uint64_t count = 1;
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return kUnknownCount;
  }
  return count > kElementsMax ? kUnknownCount : count;
}

// Empty if they are all equal.
std::vector<std::int64_t> uneven_shares(const std::vector<Tensor>& tensors) {
  std::vector<std::int64_t> shares;
  shares.reserve(tensors.size());
  for (const Tensor& tensor : tensors) shares.push_back(elements_of(tensor));
  if (std::adjacent_find(shares.begin(), shares.end(), std::not_equal_to()) == shares.end()) {
    shares.clear();
  }
  return shares;
}

// The side that every rank has, with one rank's share in it.
bool counts_outputs(Function function, const ProfilingName& name, std::size_t inputs) {
  // ProcessGroupNCCL records the two sides of a scatter the other way round.
  if (function == Function::scatter) return name.backend == "gloo" || inputs != 1;
  return function == Function::reduce_scatter || inputs == 0;
}

}  // namespace

ProfilingName parse_profiling_name(std::string_view text) {
  ProfilingName name;
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    name.backend = text.substr(0, colon);
    text.remove_prefix(colon + 1);
  }
  name.operation = text.substr(0, text.find(' '));
  Cursor cursor(text.substr(name.operation.size()));
  std::int32_t own = 0;
  std::int32_t peer = 0;
  cursor.expect(" ").number(own);
  if ((cursor.accept("->") || cursor.accept("<-")) && cursor.number(peer)) name.peer = peer;
  return name;
}

Function function_named(std::string_view operation) {
  // The first that fits decides.
  constexpr std::array<std::pair<std::string_view, Function>, 12> kBeginnings{{
      {"allreducebarrier", Function::barrier},
      {"barrier", Function::barrier},
      {"allreduce", Function::all_reduce},
      {"allgather", Function::all_gather},
      {"alltoall", Function::all_to_all},
      {"reducescatter", Function::reduce_scatter},
      {"reduce", Function::reduce},
      {"broadcast", Function::broadcast},
      {"gather", Function::gather},
      {"scatter", Function::scatter},
      {"send", Function::send},
      {"recv", Function::recv},
  }};
  const std::string letters = letters_of(operation);
  for (const auto& [beginning, function] : kBeginnings) {
    if (letters.starts_with(beginning)) return function;
  }
  return Function::unknown;
}

DataType type_named(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, DataType>, 18> kTypes{{
      {"Float", DataType::float32},
      {"BFloat16", DataType::bfloat16},
      {"Half", DataType::float16},
      {"Double", DataType::float64},
      {"Long", DataType::int64},
      {"Int", DataType::int32},
      {"Short", DataType::int16},
      {"Char", DataType::int8},
      {"Byte", DataType::uint8},
      {"Bool", DataType::boolean},
      {"UInt16", DataType::uint16},
      {"UInt32", DataType::uint32},
      {"UInt64", DataType::uint64},
      {"Float8_e4m3fn", DataType::float8_e4m3},
      {"Float8_e5m2", DataType::float8_e5m2},
      {"ComplexHalf", DataType::complex32},
      {"ComplexFloat", DataType::complex64},
      {"ComplexDouble", DataType::complex128},
  }};
  for (const auto& [own, type] : kTypes) {
    if (own == name) return type;
  }
  return DataType::unknown;
}

Operation describe_call(const ProfilingName& name, const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& outputs, Catalog& catalog) {
  const Function function = function_named(name.operation);
  Operation operation{public_name(name.operation), 0, {.function = function}};
  Signature& signature = operation.signature;
  if (is_point_to_point(function)) signature.peer = name.peer;
  const std::vector<Tensor>& counted =
      counts_outputs(function, name, inputs.size()) ? outputs : inputs;
  if (counted.empty() || function == Function::barrier || function == Function::unknown) {
    return operation;
  }
  const auto is_like_first = [&](const Tensor& each) { return each.type == counted.front().type; };
  if (std::all_of(counted.begin(), counted.end(), is_like_first)) {
    signature.type = counted.front().type;
  }
  if (function == Function::all_to_all || name.operation.ends_with("_v")) return operation;

  if (counted.size() == 1 && function == Function::all_gather) {
    operation.receive_counts = uneven_shares(outputs);
  } else if (counted.size() == 1 && function == Function::reduce_scatter) {
    operation.send_counts = uneven_shares(inputs);
  }
  if (!operation.receive_counts.empty() || !operation.send_counts.empty()) return operation;

  signature.count = 0;
  for (const Tensor& tensor : counted) {
    const std::uint64_t elements = elements_of(tensor);
    if (elements == kUnknownCount) {
      signature.count = kUnknownCount;
      return operation;
    }
    signature.count += elements;
  }
  if (counted.size() == 1) operation.inputs = {catalog.intern(counted.front())};
  return operation;
}

}  // namespace ranktape::imports
