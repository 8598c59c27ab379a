#include "replay/reproducer/helpers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/words.hpp"

namespace ranktape::reproducer {
namespace {

constexpr std::string_view kChecks = R"(
#define CHECK(call) check(call, __LINE__)

void check(cudaError_t result, int line) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "line %d: %s\n", line, cudaGetErrorString(result));
  std::exit(1);
}

void check(ncclResult_t result, int line) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  std::fprintf(stderr, "line %d: %s\n", line, ncclGetErrorString(result));
  std::exit(1);
}

// In memory that all processes share.
struct SharedId {
  ncclUniqueId id;
  std::atomic<bool> is_made;
};
SharedId* shared_ids;

void make_id(int number) {
  CHECK(ncclGetUniqueId(&shared_ids[number].id));
  shared_ids[number].is_made = true;
}

ncclUniqueId id(int number) {
  while (!shared_ids[number].is_made) usleep(1000);
  return shared_ids[number].id;
}
)";

constexpr std::string_view kDeviceMemory = R"(
char* device_memory(size_t bytes) {
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, bytes));
  return static_cast<char*>(memory);
}
)";

constexpr std::string_view kPinnedMemory = R"(
void* pinned_memory(size_t bytes) {
  void* memory = nullptr;
  CHECK(cudaMallocHost(&memory, bytes));
  return memory;
}
)";

constexpr std::string_view kPageableMemory = R"(
void* pageable_memory(size_t bytes) {
  void* memory = std::calloc(bytes, 1);
  CHECK(memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation);
  return memory;
}
)";

constexpr std::string_view kStream = R"(
cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}
)";

constexpr std::string_view kEvent = R"(
cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return event;
}
)";

constexpr std::string_view kNonBlocking = R"(
ncclConfig_t* non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return new ncclConfig_t(config);
}

void wait_until_ready(ncclComm_t volatile& comm) {
  for (ncclResult_t state = ncclInProgress; state == ncclInProgress; CHECK(state)) {
    if (comm != nullptr) CHECK(ncclCommGetAsyncError(comm, &state));
  }
}
)";

constexpr std::string_view kScaledSum = R"(
ncclRedOp_t scaled_sum(ncclDataType_t type, ncclComm_t comm) {
  ncclRedOp_t op;
  unsigned long long zero = 0;
  CHECK(ncclRedOpCreatePreMulSum(&op, &zero, type, ncclScalarHostImmediate, comm));
  return op;
}
)";

constexpr std::string_view kThread = R"(
// One of the job's threads. They take turns, but one that blocks does not hold up the others.
class Thread {
 public:
  void run(std::function<void()> call) {
    const bool was_idle = unfinished_++ == 0;
    {
      std::lock_guard<std::mutex> lock(mutex_);
      calls_.push_back(call);
    }
    for (int ms = 0; was_idle && unfinished_ > 0 && ms < 1000; ++ms) usleep(1000);
  }

  void wait() {
    while (unfinished_ > 0) usleep(1000);
  }

 private:
  std::function<void()> next() {
    for (;; usleep(100)) {
      std::lock_guard<std::mutex> lock(mutex_);
      if (calls_.empty()) continue;
      std::function<void()> call = calls_.front();
      calls_.pop_front();
      return call;
    }
  }

  std::mutex mutex_;
  std::deque<std::function<void()>> calls_;
  std::atomic<int> unfinished_{0};
  std::thread thread_{[this] {
    for (;; --unfinished_) next()();
  }};
};
)";

std::string_view code_of(Helper helper) {
  switch (helper) {
    case Helper::device_memory: return kDeviceMemory;
    case Helper::pinned_memory: return kPinnedMemory;
    case Helper::pageable_memory: return kPageableMemory;
    case Helper::stream: return kStream;
    case Helper::event: return kEvent;
    case Helper::non_blocking: return kNonBlocking;
    case Helper::scaled_sum: return kScaledSum;
    case Helper::thread: return kThread;
  }
  return "";
}

}  // namespace

std::string write_preamble(const std::set<Helper>& helpers) {
  std::string text =
      "#include <cuda_runtime_api.h>\n#include <nccl.h>\n#include <sys/mman.h>\n"
      "#include <sys/wait.h>\n#include <unistd.h>\n\n"
      "#include <atomic>\n#include <csignal>\n#include <cstdio>\n#include <cstdlib>\n";
  if (helpers.contains(Helper::thread)) {
    text += "#include <deque>\n#include <functional>\n#include <mutex>\n#include <thread>\n";
  }
  text += kChecks;
  for (const Helper helper : helpers) text += code_of(helper);
  return text;
}

std::string comment(std::string_view text, std::string_view indent) {
  constexpr std::size_t kWidth = 96;
  const std::string safe = printable(text);
  std::string lines;
  for (std::string_view rest = safe; !rest.empty();) {
    std::size_t end =
        rest.size() <= kWidth - indent.size() ? rest.npos : rest.rfind(' ', kWidth - indent.size());
    if (end == 0) end = rest.find(' ', 1);
    std::string_view line = rest.substr(0, end);
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    line = line.substr(0, line.find_last_not_of(' ') + 1);
    // A backslash at the end, or its trigraph, would make the next line part of the comment.
    const bool would_continue = line.ends_with('\\') || line.ends_with("?\?/");
    lines += fmt::format("{}// {}{}\n", indent, line, would_continue ? " ." : "");
  }
  return lines;
}

}  // namespace ranktape::reproducer
