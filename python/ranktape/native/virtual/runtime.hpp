// The calls into the virtual CUDA runtime, as in virtual/runtime.py, which handles what is rare.
#pragma once

#include <dlfcn.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>

namespace ranktape {

namespace py = pybind11;

template <class Function>
Function* find_function(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) throw std::runtime_error(std::string("ranktape cannot find ") + name);
  return reinterpret_cast<Function*>(address);
}

class Runtime {
 public:
  explicit Runtime(py::object python) : python_(std::move(python)) {}

  void* current_stream(int device) const {
    void* stream = nullptr;
    get_stream_(device, &stream);
    return stream;
  }

  void wait_to_compute(int device) const {
    if (has_pending_() == 0) return;
    int status = 0;
    {
      // Some ops come with the GIL, and another thread may have to issue what they wait for.
      std::optional<py::gil_scoped_release> release;
      if (PyGILState_Check() != 0) release.emplace();
      status = wait_(device, current_stream(device));
    }
    if (status != 0) {
      const py::gil_scoped_acquire gil;
      python_.attr("note_wait")(status);
    }
  }

  void halt_if_looking_ahead() const {
    const py::gil_scoped_acquire gil;
    python_.attr("halt_if_looking_ahead")();
  }

 private:
  template <class Function>
  static Function* in_process(const char* name) {
    return find_function<Function>(RTLD_DEFAULT, name);
  }

  py::object python_;
  int (*has_pending_)() = in_process<int()>("ranktape_virtual_has_pending");
  int (*wait_)(int, void*) = in_process<int(int, void*)>("ranktape_virtual_wait_or_look_ahead");
  // PyTorch's C interface spares the build CUDA's headers.
  std::int32_t (*get_stream_)(std::int32_t, void**) =
      find_function<std::int32_t(std::int32_t, void**)>(dlopen("libtorch_cuda.so",
                                                               RTLD_LAZY | RTLD_NOLOAD),
                                                        "aoti_torch_get_current_cuda_stream");
};

}  // namespace ranktape
