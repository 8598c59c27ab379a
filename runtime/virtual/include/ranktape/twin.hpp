// Gives a CUDA kernel a host twin, which `ranktape sim` runs in its place. docs/native.md has more.
//
//   __global__ void scale(float* data, float factor);
//
//   RANKTAPE_TWIN(scale, [](const ranktape::Launch& launch, float* data, float factor) {
//     launch.for_each_thread([&](dim3 block, dim3 thread) {
//       data[block.x * launch.block.x + thread.x] *= factor;
//     });
//   });
//
// It needs C++17 and no library of ranktape's, and does nothing on a real GPU.
#pragma once

#include <dlfcn.h>
#include <vector_types.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

namespace ranktape {

struct Launch {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  int device;
  void* (*host_view)(const void*);

  // Under `sim --hostile`, the host cannot use a device pointer as it is. Arguments that are
  // pointers arrive converted; this converts one that lies in a structure or in device memory.
  template <class T>
  T* on_host(T* pointer) const {
    return static_cast<T*>(host_view(pointer));
  }

  // Calls `body(blockIdx, threadIdx)` for one thread after another.
  template <class Body>
  void for_each_thread(Body&& body) const {
    for_each(grid, [&](dim3 place) { for_each(block, [&](dim3 thread) { body(place, thread); }); });
  }

 private:
  template <class Body>
  static void for_each(dim3 extent, Body&& body) {
    for (unsigned z = 0; z < extent.z; ++z) {
      for (unsigned y = 0; y < extent.y; ++y) {
        for (unsigned x = 0; x < extent.x; ++x) body(dim3(x, y, z));
      }
    }
  }
};

namespace twin_detail {

// What programs and the virtual GPUs agree on, with Launch. A change needs a new entry point.
struct Registration {
  const void* kernel;
  std::size_t parameter_count;
  const std::size_t* parameter_bytes;
  void* twin;
  void (*run)(void* twin, const Launch* launch, const void* const* arguments);
};
inline constexpr const char* kEntryPoint = "ranktape_virtual_add_twin";

// A launch copies its arguments byte by byte, as on a GPU.
template <class T>
class Argument {
 public:
  explicit Argument(const void* bytes) { std::memcpy(bytes_.data(), bytes, sizeof(T)); }

  decltype(auto) get(const Launch& launch) {
    T& value = *reinterpret_cast<T*>(bytes_.data());
    if constexpr (std::is_pointer_v<T> && std::is_convertible_v<T, const void*>) {
      return launch.on_host(value);
    } else {
      return (value);
    }
  }

 private:
  alignas(T) std::array<unsigned char, sizeof(T)> bytes_;
};

template <class... Parameters, class Twin, std::size_t... kIndexes>
void call(Twin& twin, const Launch& launch, [[maybe_unused]] const void* const* arguments,
          std::index_sequence<kIndexes...> /*indexes*/) {
  twin(launch, Argument<Parameters>(arguments[kIndexes]).get(launch)...);
}

template <class Twin, class... Parameters>
void run(void* twin, const Launch* launch, const void* const* arguments) {
  call<Parameters...>(*static_cast<Twin*>(twin), *launch, arguments,
                      std::index_sequence_for<Parameters...>());
}

}  // namespace twin_detail

// `twin(launch, arguments...)` does the work of the whole grid, in the stream's order. It must not
// call CUDA or NCCL, throw, or wait for other work. Returns whether the GPUs are virtual.
template <class... Parameters, class Twin>
bool add_twin(void (*kernel)(Parameters...), Twin twin) {
  static_assert(std::is_invocable_v<Twin&, const Launch&, Parameters&...>,
                "a twin takes a ranktape::Launch, and then its kernel's parameters");
  void* const entry_point = dlsym(RTLD_DEFAULT, twin_detail::kEntryPoint);
  if (entry_point == nullptr) {
    dlerror();
    return false;
  }
  const std::array<std::size_t, sizeof...(Parameters)> sizes{sizeof(Parameters)...};
  // Never freed, since static destructors may still launch the kernel.
  const twin_detail::Registration registration{reinterpret_cast<const void*>(kernel), sizes.size(),
                                               sizes.data(), new Twin(std::move(twin)),
                                               twin_detail::run<Twin, Parameters...>};
  reinterpret_cast<void (*)(const twin_detail::Registration*)>(entry_point)(&registration);
  return true;
}

}  // namespace ranktape

#define RANKTAPE_TWIN_JOIN(prefix, number) prefix##number
#define RANKTAPE_TWIN_NAME(number) RANKTAPE_TWIN_JOIN(ranktape_twin_, number)

// add_twin, as a declaration beside the kernel.
#define RANKTAPE_TWIN(...)                                             \
  [[maybe_unused]] static const bool RANKTAPE_TWIN_NAME(__COUNTER__) = \
      ::ranktape::add_twin(__VA_ARGS__)
