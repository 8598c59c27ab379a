#include "traces/signature.hpp"

#include <algorithm>
#include <array>

namespace ranktape {
namespace {

struct TypeFacts {
  DataType type;
  std::string_view name;
  std::uint64_t size;
};

constexpr std::array kTypes{
    TypeFacts{DataType::int8, "int8", 1},
    TypeFacts{DataType::uint8, "uint8", 1},
    TypeFacts{DataType::int32, "int32", 4},
    TypeFacts{DataType::uint32, "uint32", 4},
    TypeFacts{DataType::int64, "int64", 8},
    TypeFacts{DataType::uint64, "uint64", 8},
    TypeFacts{DataType::float16, "float16", 2},
    TypeFacts{DataType::float32, "float32", 4},
    TypeFacts{DataType::float64, "float64", 8},
    TypeFacts{DataType::bfloat16, "bfloat16", 2},
    TypeFacts{DataType::float8_e4m3, "float8_e4m3", 1},
    TypeFacts{DataType::float8_e5m2, "float8_e5m2", 1},
    TypeFacts{DataType::boolean, "bool", 1},
    TypeFacts{DataType::int16, "int16", 2},
    TypeFacts{DataType::uint16, "uint16", 2},
    TypeFacts{DataType::complex32, "complex32", 4},
    TypeFacts{DataType::complex64, "complex64", 8},
    TypeFacts{DataType::complex128, "complex128", 16},
    TypeFacts{DataType::invalid, "invalid", 0},
};

TypeFacts facts_of(DataType type) {
  const auto* found = std::find_if(kTypes.begin(), kTypes.end(),
                                   [&](const TypeFacts& facts) { return facts.type == type; });
  return found == kTypes.end() ? TypeFacts{type, "unknown", 0} : *found;
}

constexpr int kNcclTypes = static_cast<int>(DataType::float8_e5m2);
constexpr int kNcclReductions = static_cast<int>(Reduction::avg);

}  // namespace

std::uint64_t size_of(DataType type) { return facts_of(type).size; }

std::string_view name_of(DataType type) { return facts_of(type).name; }

std::string_view name_of(Function function) {
  static constexpr std::array<std::string_view, 12> kNames{
      "unknown",    "all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter",
      "all_to_all", "gather",     "scatter",   "send",   "recv",       "barrier"};
  const auto index = static_cast<std::size_t>(function);
  return kNames[index < kNames.size() ? index : 0];
}

std::string_view name_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return "sum";
    case Reduction::prod: return "prod";
    case Reduction::max: return "max";
    case Reduction::min: return "min";
    case Reduction::avg: return "avg";
    case Reduction::pre_mul_sum: return "premul_sum";
    case Reduction::bit_and: return "band";
    case Reduction::bit_or: return "bor";
    case Reduction::bit_xor: return "bxor";
    case Reduction::invalid: return "invalid";
    default: return "unknown";
  }
}

DataType from_nccl_type(int type) {
  return type >= 0 && type < kNcclTypes ? static_cast<DataType>(type + 1) : DataType::invalid;
}

Reduction from_nccl_reduction(int reduction) {
  return reduction >= 0 && reduction < kNcclReductions ? static_cast<Reduction>(reduction + 1)
                                                       : Reduction::invalid;
}

int to_nccl(DataType type) {
  const int number = static_cast<int>(type) - 1;
  return number < kNcclTypes ? number : -1;
}

int to_nccl(Reduction reduction) {
  const int number = static_cast<int>(reduction) - 1;
  return number < kNcclReductions ? number : -1;
}

}  // namespace ranktape
