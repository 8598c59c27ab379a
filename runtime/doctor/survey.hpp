// What `ranktape doctor` finds on this machine. Where it can, it tries a thing instead of guessing.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ranktape::doctor {

// An empty version means that there is none, and an empty problem that the try succeeded.
struct Survey {
  std::string command;
  std::vector<std::string> missing_parts;

  std::vector<std::string> gpus;
  std::string gpu_problem;
  std::string driver_cuda;  // the newest CUDA that the driver supports
  std::string runtime_cuda;
  std::string nccl;
  std::string gpu_replay_problem;

  std::string python;
  std::string python_path;
  std::string python_problem;
  std::string torch;
  std::string torch_cuda;
  std::string sim_problem;     // tried only if is_fit_for_sim
  std::string native_problem;  // tried only if is_fit_for_adapter
  std::string compiler;

  std::optional<std::uint64_t> shared_memory_free;
  std::string ptrace_problem;

  bool is_fit_for_adapter() const;
  bool is_fit_for_sim() const;
};

// Compares the numbers before and after the first dot.
bool is_at_least(std::string_view version, std::string_view least);

// `python` is the job's, or empty for the one on PATH. `tell` hears of each step that takes long.
Survey survey_machine(const std::string& python, const std::function<void(std::string_view)>& tell);

}  // namespace ranktape::doctor
