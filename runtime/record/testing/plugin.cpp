// An extension module, built once for each pair of libraries. It has no debug information.
#include <cstdio>

extern "C" {

int cudaDeviceSynchronize();
int ncclGroupStart();
int ncclGroupEnd();
int ncclSend(const void*, std::size_t, int, int, void*, void*);

[[gnu::visibility("default")]] void run_plugin() {
  cudaDeviceSynchronize();
  ncclGroupStart();
  std::printf("= %d\n", ncclGroupEnd());
#ifdef SENDS_ON_NULL
  std::printf("= %d\n", ncclSend(nullptr, 1, 0, 0, nullptr, nullptr));
#endif
}
}
