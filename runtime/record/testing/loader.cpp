// Links neither NCCL nor CUDA. Usage: loader local|global [PLUGIN...], loader lookup [LIBRARY],
// or loader handles LIBRARY...
#include <dlfcn.h>

#include <cstdio>
#include <span>
#include <string_view>
#include <vector>

namespace {

template <class Function>
Function* find(void* scope, const char* name) {
  return reinterpret_cast<Function*>(dlsym(scope, name));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const std::string_view mode = argv[1];
  std::vector<void*> handles;
  for (const char* path : std::span(argv, argc).subspan(2)) {
    handles.push_back(dlopen(path, RTLD_NOW | (mode == "global" ? RTLD_GLOBAL : RTLD_LOCAL)));
    if (handles.back() == nullptr) return std::fprintf(stderr, "%s\n", dlerror()), 2;
  }
  if (mode == "lookup") {
    for (const char* name : {"ncclGroupStart", "cudaDeviceSynchronize"}) {
      std::printf("= %d\n", find<int()>(RTLD_DEFAULT, name)());
    }
    return 0;
  }
  if (mode == "handles") {
    for (void* handle : handles) {
      find<int()>(handle, "ncclCommInitRank");
      std::printf("= %d\n", find<int()>(handle, "ncclGroupStart")());
    }
    return dlerror() == nullptr ? 0 : 3;
  }
  for (int round = 0; round < 2; ++round) {
    for (void* handle : handles) find<void()>(handle, "run_plugin")();
  }
}
