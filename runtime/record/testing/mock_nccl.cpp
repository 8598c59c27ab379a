// MOCK_VERSION tells the copies apart. A communicator's handle is a small number.
#include <array>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "runtime/record/testing/mock.hpp"

// Like the real library, this one brings no CUDA runtime with it.
#pragma weak mock_hold_device

namespace {

using Handle = std::uintptr_t;

constexpr int kInvalidArgument = 4;
constexpr int kInProgress = 7;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Config {
  std::array<char, 16> header;
  int blocking;
};

struct MockComm {
  int size = 0;
  int rank = 0;
  bool is_blocking = true;
  int state = 0;
};

// Never destroyed, since threads may call while the process exits.
auto& comms = *new std::map<Handle, MockComm>;
bool reuses_handle = false;
int depth = 0;
int group_result = 0;
std::vector<std::function<void()>> at_group_end;
std::vector<std::function<void()>> in_background;

void run_all(std::vector<std::function<void()>>& steps) {
  for (const auto& step : std::exchange(steps, {})) step();
}

Handle add(MockComm comm) {
  const Handle handle = comms.size() + 0xc0 - (std::exchange(reuses_handle, false) ? 1 : 0);
  comms[handle] = comm;
  return handle;
}

int enqueue(Handle handle, unsigned first_argument = 0) {
  MockComm& comm = comms.at(handle);
  int result = comm.is_blocking ? 0 : kInProgress;
  if (first_argument == ranktape::mock::kRefused || comm.state != 0) result = kInvalidArgument;
  if (depth == 0) return result == kInProgress ? comm.state = result : result;
  if (group_result != kInvalidArgument) group_result = result;
  if (result == kInProgress) at_group_end.emplace_back([&comm] { comm.state = kInProgress; });
  return result == kInProgress ? 0 : result;
}

int init(Handle* output, int size, int rank, const Config* config) {
  const bool is_blocking = config == nullptr || config->blocking != 0;
  *output = add({size, rank, is_blocking});
  return enqueue(*output);
}

// C2: the handle comes at the end of the group, or when the background work is done.
int make_child(Handle parent, Handle* output, int size, int rank) {
  const bool is_blocking = comms.at(parent).is_blocking;
  *output = 0;
  auto& steps = is_blocking ? at_group_end : in_background;
  if (size > 0) steps.emplace_back([=] { *output = add({size, rank, is_blocking}); });
  if (depth == 0) run_all(at_group_end);
  return enqueue(parent);
}

int end_group() {
  if (--depth > 0) return 0;
  run_all(at_group_end);
  return std::exchange(group_result, 0);
}

int ask(Handle handle, int MockComm::*field, int* answer) {
  MockComm& comm = comms.at(handle);
  if (comm.state != 0) return comm.state = kInvalidArgument;  // as NCCL does to early questions
  return *answer = comm.*field, 0;
}

}  // namespace

extern "C" {

void mock_reuse_latest_handle() { reuses_handle = true; }

void mock_finish_in_progress(int result) {
  run_all(in_background);
  for (auto& [handle, comm] : comms) {
    if (comm.state == kInProgress) comm.state = result;
  }
}

int ncclGetVersion(int* version) { return *version = MOCK_VERSION, 0; }
int ncclGroupStart() { return ++depth, std::printf("nccl %d\n", MOCK_VERSION), 0; }
int ncclGroupEnd() { return end_group(); }
int ncclGroupSimulateEnd() { return end_group(); }

int ncclCommInitRank(Handle* output, int size, UniqueId /*id*/, int rank) {
  return init(output, size, rank, nullptr);
}
int ncclCommInitRankConfig(Handle* output, int size, UniqueId /*id*/, int rank, Config* config) {
  return init(output, size, rank, config);
}
int ncclCommInitRankScalable(Handle* output, int size, int rank, int, UniqueId*, Config* config) {
  return init(output, size, rank, config);
}

// It goes through the exported names, as the real one does for some (I5).
int ncclCommInitAll(Handle* outputs, int size) {
  ncclGroupStart();
  for (int rank = 0; rank < size; ++rank) ncclCommInitRank(outputs + rank, size, {}, rank);
  return ncclGroupEnd();
}

int ncclCommSplit(Handle parent, int color, int key, Handle* output) {
  return make_child(parent, output, color < 0 ? 0 : 2, key);
}
int ncclCommShrink(Handle parent, int* /*excluded*/, int count, Handle* output) {
  return make_child(parent, output, comms.at(parent).size - count, 0);
}
int ncclCommGrow(Handle /*parent*/, int size, UniqueId* /*id*/, int rank, Handle* output) {
  return init(output, size, rank, nullptr);
}

int ncclCommGetAsyncError(Handle comm, int* state) { return *state = comms.at(comm).state, 0; }
int ncclCommCount(Handle comm, int* size) { return ask(comm, &MockComm::size, size); }
int ncclCommUserRank(Handle comm, int* rank) { return ask(comm, &MockComm::rank, rank); }
int ncclCommCuDevice(Handle /*comm*/, int* device) { return *device = 3, 0; }
int ncclRedOpCreatePreMulSum(int* reduction) { return *reduction = 0x7777, 0; }

// C4: the streams go on.
int ncclCommAbort() { return mock_hold_device(false), 0; }

}  // extern "C"

#define MOCK_COLLECTIVE(name, count, comm)     \
  RANKTAPE_MOCK(name, count, enqueue(comm, a)) \
  RANKTAPE_MOCK(name##Config, count + 1, enqueue(comm, a))

MOCK_COLLECTIVE(ncclAllReduce, 7, f)
MOCK_COLLECTIVE(ncclBroadcast, 7, f)
MOCK_COLLECTIVE(ncclReduce, 8, g)
MOCK_COLLECTIVE(ncclAllGather, 6, e)
MOCK_COLLECTIVE(ncclReduceScatter, 7, f)
MOCK_COLLECTIVE(ncclAlltoAll, 6, e)
MOCK_COLLECTIVE(ncclGather, 7, f)
MOCK_COLLECTIVE(ncclScatter, 7, f)
RANKTAPE_MOCK(ncclBcast, 6, enqueue(e, a))
RANKTAPE_MOCK(ncclSend, 6, enqueue(e, a))
RANKTAPE_MOCK(ncclRecv, 6, enqueue(e, a))
RANKTAPE_MOCK(ncclRedOpDestroy, 2, 0)
RANKTAPE_MOCK(ncclCommFinalize, 1, 0)
RANKTAPE_MOCK(ncclCommDestroy, 1, 0)
RANKTAPE_MOCK(ncclCommRevoke, 2, 0)
RANKTAPE_MOCK(ncclPutSignal, 11, 0)
RANKTAPE_MOCK(ncclSignal, 6, 0)
RANKTAPE_MOCK(ncclWaitSignal, 4, 0)
RANKTAPE_MOCK(ncclDevCommCreate, 3, 0)
