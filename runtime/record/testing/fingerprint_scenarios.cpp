// Runs on the mock driver, runtime and NCCL, and only under the recorder. A sample is known by its
// model, and one of the host's memory gives the values that a device's must match.
#include <dlfcn.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>
#include <vector>

#include "runtime/record/adapter_api.h"
#include "runtime/record/testing/mock.hpp"
#include "runtime/record/testing/mock_driver.hpp"
#include "runtime/record/testing/scenario.hpp"

#define API(name) \
  reinterpret_cast<decltype(&ranktape_##name)>(dlsym(RTLD_DEFAULT, "ranktape_" #name))

namespace {

using ranktape::scenario::print;
using Regions = std::vector<ranktape_region>;

void* const kStream = reinterpret_cast<void*>(0x10);
void* const kOtherStream = reinterpret_cast<void*>(0x11);

std::array<unsigned char, 300'000> memory;

// The first spans several blocks, and the others have every alignment.
Regions regions(std::size_t count = 3) {
  Regions made{{memory.data(), memory.size()}};
  while (made.size() < count) made.push_back({&memory[made.size()], made.size() % 41});
  return made;
}

void sample(std::uint32_t model, int device, void* stream = kStream,
            const Regions& tensors = regions()) {
  const ranktape_sample sample{.model = model, .device = device, .stream = stream};
  API(fingerprint)(&sample, tensors.data(), tensors.size());
  if (!mock_is_thread_as_it_was()) std::abort();
}

void make_comm(int device) {
  ncclComm_t comm = nullptr;
  cudaSetDevice(device);
  ncclCommInitRank(&comm, 2, {}, 0);
  std::printf("communicator on %d\n", device);
  if (!mock_is_thread_as_it_was()) std::abort();
}

void start_job() {
  API(enable_fingerprints)();
  make_comm(1);
}

SCENARIO(enabled_only) { print(API(enable_fingerprints)()); }

SCENARIO(on_host) {
  const ranktape_ref name = API(define_text)("weight");
  const ranktape_sample sample{.model = 2,
                               .group = 3,
                               .subject = RANKTAPE_SUBJECT_GRADIENTS,
                               .names = API(define_names)(&name, 1),
                               .is_final = true,
                               .device = RANKTAPE_ON_HOST};
  const ranktape_region region{"ranktape!", 9};
  API(fingerprint)(&sample, &region, 1);
  API(fingerprint)(nullptr, &region, 1);
  const ranktape_region freed{nullptr, 9};
  API(fingerprint)(&sample, &freed, 1);
  raise(SIGKILL);
}

SCENARIO(in_stream_order) {
  start_job();
  make_comm(1);
  cudaFree(reinterpret_cast<void*>(ranktape::mock::kRefused));
  mock_hold_stream(kStream, true);
  sample(1, 1, kStream, regions(600));
  print(mock_launches());
  print(cudaGetLastError());
  std::reverse(memory.begin(), memory.end());  // as earlier work in the stream would
  sample(2, RANKTAPE_ON_HOST, nullptr, regions(600));
  mock_hold_stream(kStream, false);
}

SCENARIO(one_sample) {
  start_job();
  sample(1, 1);
  sample(2, RANKTAPE_ON_HOST);
}

std::string tapes() {
  std::ostringstream bytes;
  for (const auto& file : std::filesystem::directory_iterator(std::getenv("RANKTAPE_TRACE"))) {
    bytes << std::ifstream(file.path()).rdbuf();
  }
  return bytes.str();
}

SCENARIO(killed_later) {
  mock_hold_stream(kStream, true);
  one_sample();
  const std::string before = tapes();
  mock_hold_stream(kStream, false);
  // No event follows from this thread, so a tape that changes has had the answer.
  while (tapes() == before) usleep(1000);
  API(define_text)("");  // waits for the writer to finish the event
  raise(SIGKILL);
}

SCENARIO(ends_at_once) {
  one_sample();
  _exit(0);
}

SCENARIO(never_runs) {
  mock_hold_stream(kStream, true);
  one_sample();
}

SCENARIO(several_devices) {
  API(enable_fingerprints)();
  const std::array devices{2, 3};
  std::array<ncclComm_t, 2> comms{};
  ncclCommInitAll(comms.data(), 2, devices.data());
  sample(1, 3);
  sample(2, 2, kOtherStream);
  sample(3, 0);
  sample(4, RANKTAPE_ON_HOST);
}

SCENARIO(enabled_late) {
  make_comm(1);
  start_job();
  sample(1, 1);
  sample(2, 1);
  sample(3, RANKTAPE_ON_HOST);
}

SCENARIO(no_sample) { start_job(); }

SCENARIO(without_nccl) {
  API(enable_fingerprints)();
  for (std::uint32_t model = 1; model <= 4; model += 3) {
    mock_capture_stream(kStream, true);
    sample(model, 2);
    sample(model + 1, 2, nullptr);
    mock_capture_stream(kStream, false);
    std::puts("captured");
    sample(model + 2, 2);
  }
  sample(7, RANKTAPE_ON_HOST);
}

// Three of these fill the buffer.
SCENARIO(buffer_full) {
  start_job();
  const Regions many = regions(20'000);
  const Regions others(many.size(), {memory.data(), 0});
  mock_hold_stream(kStream, true);
  mock_hold_stream(kOtherStream, true);
  sample(1, 1, kStream, others);
  sample(2, 1, kOtherStream, others);
  sample(3, 1, kStream, others);
  sample(4, 1, kStream, others);
  mock_hold_stream(kOtherStream, false);
  mock_await_stream(kOtherStream);
  sample(5, 1, kOtherStream, many);
  mock_await_stream(kOtherStream);
  sample(6, 1, kOtherStream, others);
  mock_hold_stream(kStream, false);
  mock_await_stream(kStream);
  sample(7, RANKTAPE_ON_HOST, nullptr, many);
  sample(8, RANKTAPE_ON_HOST, nullptr, others);
  sample(9, 1, kStream, Regions(1 << 16));
}

SCENARIO(two_threads) {
  start_job();
  const auto take_many = [](void* stream) {
    for (std::uint32_t model = 1; model <= 10; ++model) sample(model, 1, stream);
  };
  std::thread other(take_many, kOtherStream);
  take_many(kStream);
  other.join();
  mock_await_stream(kStream);
  mock_await_stream(kOtherStream);
  sample(11, RANKTAPE_ON_HOST);
}

SCENARIO(reset) {
  one_sample();
  mock_await_stream(kStream);
  cudaDeviceReset();
  sample(3, 1);
}

SCENARIO(forked) {
  API(enable_fingerprints)();
  if (fork() == 0) {
    make_comm(1);
    mock_hold_stream(kStream, true);
    sample(1, 1);
    if (fork() == 0) std::exit(0);  // as a data loader's worker, with the sample pending
    wait(nullptr);
    sample(2, RANKTAPE_ON_HOST);
    mock_hold_stream(kStream, false);
    return;
  }
  wait(nullptr);
}

SCENARIO(failing) {
  start_job();
  for (std::uint32_t model = 1; model <= 3; ++model) sample(model, 1);
  sample(4, RANKTAPE_ON_HOST);
}

}  // namespace

int main(int argc, char** argv) {
  std::iota(memory.begin(), memory.end(), 0);
  return ranktape::scenario::run(argc, argv);
}
