// The arguments of a call that ranks must agree on, independent of the library that carries it.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "traces/fields.hpp"

namespace ranktape {

// In every enumeration here, zero means "not known" and never disagrees with anything.
enum class Function : std::uint8_t {
  unknown,
  all_reduce,
  broadcast,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  send,
  recv,
  barrier,
};

// From int8 to float8_e5m2, the value is ncclDataType_t plus one (M10).
enum class DataType : std::uint8_t {
  unknown,
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
  boolean = 64,
  int16,
  uint16,
  complex32,
  complex64,
  complex128,
  invalid = 255,  // a number that the library does not define
};

// From sum to avg, the value is ncclRedOp_t plus one (M10).
enum class Reduction : std::uint8_t {
  unknown,
  sum,
  prod,
  max,
  min,
  avg,
  pre_mul_sum = 64,  // without its handle or scalar, which may differ between ranks (M12)
  bit_and,
  bit_or,
  bit_xor,
  invalid = 255,
};

inline constexpr std::uint64_t kUnknownCount = std::numeric_limits<std::uint64_t>::max();

// For a function without a root, an unknown root, or gloo's receive from any source.
inline constexpr std::int32_t kNoPeer = std::numeric_limits<std::int32_t>::min();

struct Signature {
  Function function = Function::unknown;
  DataType type = DataType::unknown;
  Reduction reduction = Reduction::unknown;
  std::int32_t peer = kNoPeer;          // the root or the partner, as a rank of the communicator
  std::int32_t tag = 0;                 // gloo's sends and receives only
  std::uint64_t count = kUnknownCount;  // elements, counted as NCCL does (the c of M8)

  RANKTAPE_FIELDS(function, type, reduction, peer, tag, count)
  bool operator==(const Signature&) const = default;
};

constexpr bool is_point_to_point(Function function) {
  return function == Function::send || function == Function::recv;
}

constexpr bool has_root(Function function) {
  return function == Function::broadcast || function == Function::reduce ||
         function == Function::gather || function == Function::scatter;
}

constexpr bool has_reduction(Function function) {
  return function == Function::all_reduce || function == Function::reduce ||
         function == Function::reduce_scatter;
}

// Bytes in one element, or 0 when the type is not known.
std::uint64_t size_of(DataType type);

std::string_view name_of(Function function);
std::string_view name_of(DataType type);
std::string_view name_of(Reduction reduction);

// Conversions from and to NCCL's numbers. `from_nccl_reduction` knows the built-in ones only.
DataType from_nccl_type(int type);
Reduction from_nccl_reduction(int reduction);
int to_nccl(DataType type);        // -1 when NCCL has no such type
int to_nccl(Reduction reduction);  // -1 when it is not built in

}  // namespace ranktape
