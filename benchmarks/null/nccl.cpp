// An NCCL whose calls succeed at once, so that only the recorder takes time.
#include <nccl.h>

#include <array>
#include <cstddef>

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int /*size*/, ncclUniqueId /*id*/, int /*rank*/) {
  static std::array<char, 16> places;
  static std::size_t count = 0;
  *comm = reinterpret_cast<ncclComm_t>(&places.at(count++));
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t /*comm*/, int* device) {
  *device = 0;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* /*send*/, void* /*receive*/, size_t /*count*/,
                           ncclDataType_t /*type*/, ncclRedOp_t /*reduction*/, ncclComm_t /*comm*/,
                           cudaStream_t /*stream*/) {
  return ncclSuccess;
}

// The same function, by a name that the recorder leaves alone even in dlsym.
extern "C" [[gnu::alias("ncclAllReduce")]] decltype(ncclAllReduce) bare_all_reduce;
