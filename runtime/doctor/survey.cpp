#include "runtime/doctor/survey.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "replay/gpu/child.hpp"
#include "replay/gpu/libraries.hpp"
#include "runtime/launch/installation.hpp"
#include "runtime/launch/scratch.hpp"

namespace ranktape::doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kPatience = 300s;  // PyTorch on a cold network disk
constexpr auto kBuildPatience = 1800s;

using Answers = std::map<std::string, std::string>;

// Runs each probe in a process of its own, since a broken driver or library may hang or crash.
// A probe appends lines "name value" to `answers()`. One that fails always has an "error".
class Prober {
 public:
  std::string answers() const { return scratch_.path() / "answers"; }
  std::string trace() const { return scratch_.path() / "trace"; }

  void answer(std::string_view name, std::string_view value) const {
    std::ofstream(answers(), std::ios::app) << name << ' ' << value << '\n';
  }

  Answers call(const std::function<void()>& probe, std::chrono::seconds patience) const {
    const fs::path log = scratch_.path() / "log";
    fs::remove(answers());
    gpu::Child child([&] {
      const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
      dup2(file, STDOUT_FILENO);
      dup2(file, STDERR_FILENO);
      probe();
    });
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!child.has_ended() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
    Answers found;
    std::ifstream lines(answers());
    for (std::string name, value; std::getline(lines, name, ' ') && std::getline(lines, value);) {
      found[name] = value;
    }
    if (!child.has_ended()) {
      found.emplace("error", fmt::format("no answer came in {} s", patience.count()));
    } else if (!child.has_succeeded()) {
      std::string said;
      std::getline(std::ifstream(log) >> std::ws, said);
      found.emplace("error", "its probe " + child.ending() + (said.empty() ? "" : ": " + said));
    }
    return found;
  }

  Answers run(std::vector<std::string> command, std::chrono::seconds patience) const {
    const auto replace_process = [&] {
      std::vector<char*> words;
      words.reserve(command.size() + 1);
      for (std::string& word : command) words.push_back(word.data());
      words.push_back(nullptr);
      execvp(words.front(), words.data());
      answer("error", fmt::format("cannot run {}: {}", command.front(), std::strerror(errno)));
    };
    return call(replace_process, patience);
  }

 private:
  Scratch scratch_;
};

std::string find_program(std::initializer_list<const char*> names) {
  const char* path = std::getenv("PATH");
  for (const char* name : names) {
    std::istringstream folders(path != nullptr ? path : "");
    for (std::string folder; std::getline(folders, folder, ':');) {
      const fs::path file = fs::path(folder) / name;
      if (access(file.c_str(), X_OK) == 0) return file;
    }
  }
  return "";
}

template <class Function>
Function* loaded(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

std::string cuda_release(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

void probe_driver(const Prober& prober) {
  if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    return prober.answer("error", "NVIDIA's driver is not installed");
  }
  const auto init = loaded<decltype(cuInit)>("cuInit");
  const auto get_version = loaded<decltype(cuDriverGetVersion)>("cuDriverGetVersion");
  const auto get_count = loaded<decltype(cuDeviceGetCount)>("cuDeviceGetCount");
  const auto get_device = loaded<decltype(cuDeviceGet)>("cuDeviceGet");
  const auto get_name = loaded<decltype(cuDeviceGetName)>("cuDeviceGetName");
  if (!init || !get_version || !get_count || !get_device || !get_name) {
    return prober.answer("error", "libcuda.so.1 is not a whole driver");
  }
  int version = 0;
  if (get_version(&version) == CUDA_SUCCESS) prober.answer("version", cuda_release(version));
  int count = 0;
  CUresult result = init(0);
  if (result == CUDA_SUCCESS) result = get_count(&count);
  if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && count == 0)) {
    return prober.answer("error", "the driver sees no GPU");
  }
  for (int ordinal = 0; result == CUDA_SUCCESS && ordinal < count; ++ordinal) {
    CUdevice device = 0;
    std::array<char, 256> name{};
    result = get_device(&device, ordinal);
    if (result == CUDA_SUCCESS) result = get_name(name.data(), name.size() - 1, device);
    if (result == CUDA_SUCCESS) prober.answer(std::to_string(ordinal), name.data());
  }
  if (result != CUDA_SUCCESS) {
    prober.answer("error", fmt::format("the driver fails with error {}", +result));
  }
}

void probe_libraries(const Prober& prober) {
  try {
    gpu::load_libraries();
  } catch (const std::exception& error) {
    prober.answer("error", error.what());
  }
  const auto get_version = loaded<decltype(cudaRuntimeGetVersion)>("cudaRuntimeGetVersion");
  if (int version = 0; get_version != nullptr && get_version(&version) == cudaSuccess) {
    prober.answer("runtime", cuda_release(version));
  }
  if (const int nccl = gpu::find_nccl_version()) prober.answer("nccl", gpu::nccl_release(nccl));
}

void survey_gpus(const Prober& prober, Survey& survey) {
  Answers driver = prober.call([&] { probe_driver(prober); }, gpu::kStartLimit);
  survey.driver_cuda = driver["version"];
  survey.gpu_problem = driver["error"];
  while (driver.contains(std::to_string(survey.gpus.size()))) {
    survey.gpus.push_back(driver[std::to_string(survey.gpus.size())]);
  }
  Answers libraries = prober.call([&] { probe_libraries(prober); }, gpu::kStartLimit);
  survey.runtime_cuda = libraries["runtime"];
  survey.nccl = libraries["nccl"];
  survey.gpu_replay_problem = libraries["error"];
}

// As the launcher reads a rank's stack.
void probe_ptrace(const Prober& prober) {
  const gpu::Child child([] { pause(); });
  char original = 0;
  char copy = 0;
  const iovec from{&original, 1};
  const iovec to{&copy, 1};
  if (process_vm_readv(child.pid(), &to, 1, &from, 1, 0) != 1) {
    prober.answer("error", std::strerror(errno));
  }
}

std::pair<int, int> numbers_of(std::string_view version) {
  std::pair<int, int> numbers;
  char dot = 0;
  std::istringstream(std::string(version)) >> numbers.first >> dot >> numbers.second;
  return numbers;
}

}  // namespace

bool is_at_least(std::string_view version, std::string_view least) {
  return numbers_of(version) >= numbers_of(least);
}

bool Survey::is_fit_for_adapter() const {
  return missing_parts.empty() && is_at_least(python, "3.10") && !torch.empty();
}

bool Survey::is_fit_for_sim() const { return is_fit_for_adapter() && !torch_cuda.empty(); }

Survey survey_machine(const std::string& python,
                      const std::function<void(std::string_view)>& tell) {
  const Installation installed = find_installation();
  const std::string script = installed.package / "_doctor/probe.py";
  const Prober prober;
  Survey survey{.command = installed.command};
  std::error_code error;
  for (const fs::path& part : {installed.libraries / "libranktape_record.so",
                               installed.libraries / "libranktape_virtual.so",
                               installed.libraries / "driver/libnvidia-ml.so.1",
                               installed.package / "_boot/sitecustomize.py", fs::path(script)}) {
    if (!fs::exists(part, error)) survey.missing_parts.push_back(part);
  }

  survey_gpus(prober, survey);
  survey.ptrace_problem = prober.call([&] { probe_ptrace(prober); }, kPatience)["error"];
  if (const fs::space_info space = fs::space("/dev/shm", error); !error) {
    survey.shared_memory_free = space.available;
  }
  const char* compiler = std::getenv("CXX");
  survey.compiler = compiler && *compiler ? compiler : find_program({"g++", "c++", "clang++"});

  const std::string chosen = python.empty() ? find_program({"python3", "python"}) : python;
  if (chosen.empty()) return survey;
  Answers found = prober.run({chosen, script, "survey", prober.answers()}, kPatience);
  survey.python = found["python"];
  survey.python_path = found["executable"].empty() ? chosen : found["executable"];
  survey.python_problem = found["error"];
  survey.torch = found["torch"];
  survey.torch_cuda = found["torch_cuda"];
  if (survey.is_fit_for_adapter()) {
    tell("building the adapter's C++ part, unless that is done");
    survey.native_problem =
        prober.run({chosen, script, "native", prober.answers()}, kBuildPatience)["error"];
  }
  if (survey.is_fit_for_sim()) {
    tell("trying PyTorch on a virtual GPU");
    survey.sim_problem = prober.run({survey.command, "sim", "--gpus", "1", "-o", prober.trace(),
                                     "--", chosen, script, "trial", prober.answers()},
                                    kPatience)["error"];
  }
  return survey;
}

}  // namespace ranktape::doctor
