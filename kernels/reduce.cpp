#include "kernels/reduce.hpp"

#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>

#include "kernels/minifloat.hpp"

namespace ranktape::kernels {
namespace {

template <class Visit>
void with_type(Element element, const Visit& visit) {
  switch (element) {
    case Element::int8: return visit(std::int8_t{});
    case Element::uint8: return visit(std::uint8_t{});
    case Element::int32: return visit(std::int32_t{});
    case Element::uint32: return visit(std::uint32_t{});
    case Element::int64: return visit(std::int64_t{});
    case Element::uint64: return visit(std::uint64_t{});
    case Element::float16: return visit(Float16{});
    case Element::float32: return visit(float{});
    case Element::float64: return visit(double{});
    case Element::bfloat16: return visit(Bfloat16{});
    case Element::float8_e4m3: return visit(Float8E4m3{});
    case Element::float8_e5m2: return visit(Float8E5m2{});
  }
}

// The type in which elements are compared.
template <class T>
using Value = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// The type in which they are added and multiplied: unsigned for integers, so that they wrap.
template <class T>
using Operand = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Value<T>>;

template <class T>
T load(const std::byte* buffer, std::size_t index) {
  T value;
  std::memcpy(&value, buffer + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* buffer, std::size_t index, T value) {
  std::memcpy(buffer + index * sizeof(T), &value, sizeof(T));
}

template <class T, class Wide, class Apply>
void fold(std::size_t count, std::span<const std::byte* const> inputs, std::byte* output,
          const Apply& apply) {
  std::memcpy(output, inputs.front(), count * sizeof(T));
  for (const std::byte* input : inputs.subspan(1)) {
    for (std::size_t i = 0; i < count; ++i) {
      store(output, i, T(apply(Wide(load<T>(output, i)), Wide(load<T>(input, i)))));
    }
  }
}

template <class T>
void divide(std::size_t count, std::size_t ranks, std::byte* output) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  for (std::size_t i = 0; i < count; ++i) {
    store(output, i, static_cast<T>(load<T>(output, i) / static_cast<Wide>(ranks)));
  }
}

}  // namespace

void prepare(const ReduceShape& shape, std::size_t ranks, const std::byte* scalar,
             const std::byte* input, std::byte* contribution) {
  with_type(shape.element, [&, count = shape.count]<class T>(T) {
    const auto scale = [=](T factor) {
      for (std::size_t i = 0; i < count; ++i) {
        store(contribution, i, T(Operand<T>(load<T>(input, i)) * Operand<T>(factor)));
      }
    };
    if (shape.op == Operator::pre_mul_sum) {
      scale(load<T>(scalar, 0));
    } else if (shape.op == Operator::avg && !std::is_integral_v<T>) {
      scale(T(static_cast<Value<T>>(1.0 / static_cast<double>(ranks))));
    } else {
      std::memcpy(contribution, input, count * sizeof(T));
    }
  });
}

void combine(const ReduceShape& shape, std::span<const std::byte* const> contributions,
             std::byte* output) {
  with_type(shape.element, [&, count = shape.count]<class T>(T) {
    using V = Value<T>;
    if (shape.op == Operator::max) {
      fold<T, V>(count, contributions, output,
                 [](V a, V b) { return a < b || std::isnan(a) ? b : a; });
    } else if (shape.op == Operator::min) {
      fold<T, V>(count, contributions, output,
                 [](V a, V b) { return b < a || std::isnan(a) ? b : a; });
    } else if (shape.op == Operator::prod) {
      fold<T, Operand<T>>(count, contributions, output, std::multiplies{});
    } else {
      fold<T, Operand<T>>(count, contributions, output, std::plus{});
    }
    if constexpr (std::is_integral_v<T>) {
      if (shape.op == Operator::avg) divide<T>(count, contributions.size(), output);  // M11
    }
  });
}

}  // namespace ranktape::kernels
