#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/properties.hpp"

static_assert(CUDART_VERSION / 1000 == 12, "this file needs the headers of CUDA 12");

RANKTAPE_DEVICE_API cudaError_t cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int device) {
  return ranktape::device::fill_properties(properties, device);
}
