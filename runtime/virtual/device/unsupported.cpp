// Entry points that PyTorch imports and virtual GPUs do not model. Left to the real runtime, they
// would blame the driver's version; here each fails with its name.
#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/device/export.hpp"

// No argument is read, so one definition serves every version's signature. The assembler name keeps
// it from clashing with the header's declaration.
#define REFUSE(name)                                              \
  RANKTAPE_DEVICE_API cudaError_t refuse_##name() __asm__(#name); \
  cudaError_t refuse_##name() { return ranktape::device::refuse(#name); }

// Graphs hold kernels.
REFUSE(cudaDeviceGetGraphMemAttribute)
REFUSE(cudaDeviceSetGraphMemAttribute)
REFUSE(cudaGraphAddNode)
REFUSE(cudaGraphConditionalHandleCreate)
REFUSE(cudaGraphDebugDotPrint)
REFUSE(cudaGraphDestroy)
REFUSE(cudaGraphExecDestroy)
REFUSE(cudaGraphGetNodes)
REFUSE(cudaGraphInstantiate)
REFUSE(cudaGraphInstantiateWithFlags)
REFUSE(cudaGraphLaunch)
REFUSE(cudaGraphNodeGetDependencies)
REFUSE(cudaGraphRetainUserObject)
REFUSE(cudaUserObjectCreate)
REFUSE(cudaUserObjectRelease)

// Device code and its variables.
REFUSE(cudaGetSymbolAddress)
REFUSE(cudaLibraryGetGlobal)
REFUSE(cudaLibraryGetKernel)
REFUSE(cudaLibraryGetKernelCount)
REFUSE(cudaLibraryGetManaged)
REFUSE(cudaLibraryGetUnifiedFunction)
REFUSE(cudaLibraryLoadData)
REFUSE(cudaLibraryLoadFromFile)
REFUSE(cudaLibraryUnload)

// Device memory is private to its process.
REFUSE(cudaIpcCloseMemHandle)
REFUSE(cudaIpcGetEventHandle)
REFUSE(cudaIpcGetMemHandle)
REFUSE(cudaIpcOpenEventHandle)
REFUSE(cudaIpcOpenMemHandle)

// The stream-ordered allocator.
REFUSE(cudaDeviceGetDefaultMemPool)
REFUSE(cudaFreeAsync)
REFUSE(cudaMallocAsync)
REFUSE(cudaMemPoolGetAttribute)
REFUSE(cudaMemPoolSetAccess)
REFUSE(cudaMemPoolSetAttribute)
REFUSE(cudaMemPoolTrimTo)
