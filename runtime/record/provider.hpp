// Finds the function that a call would have reached without the recorder.
//
// Nothing here takes a lock of its own, so all of it survives a fork. It does take the loader's,
// so no mutex of the recorder may be held around it, nor around any call into NCCL or CUDA.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ranktape::hooks {

// What a caller was linked against. The CUDA runtime's symbols carry its soname as a version (I1).
enum class Api : std::uint8_t { nccl, cuda_unversioned, cuda_12, cuda_13 };

inline constexpr std::size_t kMaxProviders = 16;

// A function's name, and its address in each provider once that is known.
struct Symbol {
  const char* name = nullptr;
  std::array<std::atomic<void*>, kMaxProviders> addresses{};
};

// One loaded copy of NCCL or of the CUDA runtime. It stays loaded from then on.
class Provider {
 public:
  // The copy that the code at `caller` is bound to; one that is not loaded if there is none.
  static const Provider& serving(Api api, const void* caller) noexcept;

  // A CUDA runtime for a caller that names no version: its own, if it is linked against one.
  static const Provider& runtime_of(const void* caller) noexcept;

  // Whether the address lies in an NCCL that has been called.
  static bool is_inside_nccl(const void* address) noexcept;

  // Null if there is no such function.
  template <class Function>
  Function* find(Symbol& symbol) const noexcept {
    void* known = symbol.addresses[index()].load();
    return reinterpret_cast<Function*>(known != nullptr ? known : look_up(symbol));
  }

  bool is_loaded() const noexcept { return handle_.load() != nullptr; }
  bool is_nccl() const noexcept { return is_nccl_.load(); }
  std::size_t index() const noexcept { return index_.load(); }  // below kMaxProviders

 private:
  static const Provider& search(Api api, const void* caller) noexcept;
  static const Provider* adopt(Api api, void* landmark) noexcept;
  void* look_up(Symbol& symbol) const noexcept;

  std::atomic<std::size_t> index_{};
  std::atomic<void*> landmark_{};
  std::atomic<void*> handle_{};
  std::atomic<bool> is_nccl_{};
  std::atomic<std::uintptr_t> nccl_begin_{};
  std::atomic<std::uintptr_t> nccl_end_{};
};

}  // namespace ranktape::hooks
