#include "runtime/doctor/advice.hpp"

#include <fmt/format.h>

#include <map>

#include "check/render.hpp"
#include "check/text_page.hpp"
#include "check/words.hpp"

namespace ranktape::doctor {
namespace {

using Found = std::optional<Obstacle>;

constexpr std::uint64_t kMebibyte = 1 << 20;
// Docker gives 64 MiB, and NCCL's guide to troubleshooting asks for 1 GiB, of which some may be
// used.
constexpr std::uint64_t kSharedMemoryLeast = 512 * kMebibyte;
constexpr const char* kOtherPython =
    "activate the job's environment, or name its Python with --python";

Found in_installation(const Survey& survey) {
  if (survey.missing_parts.empty()) return std::nullopt;
  return Obstacle{survey.missing_parts.front() + " is missing", "install ranktape again"};
}

Found in_adapter(const Survey& survey) {
  if (Found broken = in_installation(survey)) return broken;
  if (survey.python.empty()) {
    return Obstacle{survey.python_problem.empty() ? "no Python was found" : survey.python_problem,
                    kOtherPython};
  }
  if (!is_at_least(survey.python, "3.10")) {
    return Obstacle{"Python " + survey.python + " is too old", "use Python 3.10 or later"};
  }
  if (!survey.torch.empty()) return std::nullopt;
  return Obstacle{survey.python_problem.empty() ? "this Python has no PyTorch"
                                                : "PyTorch is damaged: " + survey.python_problem,
                  std::string("pip install torch, or ") + kOtherPython};
}

Found in_torch_build(const Survey& survey) {
  if (Found earlier = in_adapter(survey)) return earlier;
  if (!survey.torch_cuda.empty()) return std::nullopt;
  return Obstacle{"this PyTorch was built without CUDA",
                  "install its ordinary CUDA wheel, which needs no GPU: "
                  "pip install --force-reinstall torch"};
}

Found in_sim(const Survey& survey) {
  if (Found earlier = in_torch_build(survey)) return earlier;
  if (survey.sim_problem.empty()) return std::nullopt;
  return Obstacle{"an all_reduce on a virtual GPU failed: " + survey.sim_problem,
                  "install PyTorch 2.10 or later, for CUDA 12 or 13"};
}

Found in_native_adapter(const Survey& survey) {
  if (Found earlier = in_adapter(survey)) return earlier;
  if (survey.native_problem.empty()) return std::nullopt;
  return Obstacle{survey.native_problem, "until then, slower Python code writes the same tapes"};
}

Found in_gpus(const Survey& survey) {
  if (survey.gpu_problem.empty()) return std::nullopt;
  return Obstacle{survey.gpu_problem,
                  survey.driver_cuda.empty()
                      ? "ranktape sim needs no GPU; a container gets GPUs with --gpus all"
                      : "check nvidia-smi and CUDA_VISIBLE_DEVICES; ranktape sim needs no GPU"};
}

Found in_native_jobs(const Survey& survey) {
  if (Found earlier = in_installation(survey)) return earlier;
  if (Found earlier = in_gpus(survey)) return earlier;
  if (survey.shared_memory_free.value_or(0) >= kSharedMemoryLeast) return std::nullopt;
  return Obstacle{"/dev/shm may be too small for NCCL, with or without ranktape",
                  "give a container --shm-size 1g, or --ipc host"};
}

Found in_torch_jobs(const Survey& survey) {
  if (Found earlier = in_native_jobs(survey)) return earlier;
  if (Found earlier = in_torch_build(survey)) return earlier;
  // A driver runs every minor release of its own major one.
  const std::string major = survey.torch_cuda.substr(0, survey.torch_cuda.find('.'));
  if (is_at_least(survey.driver_cuda, major)) return std::nullopt;
  return Obstacle{fmt::format("PyTorch is built for CUDA {}, and the driver supports {}",
                              survey.torch_cuda, survey.driver_cuda),
                  "update the driver, or install a PyTorch for its CUDA"};
}

Found in_gpu_replay(const Survey& survey) {
  if (Found earlier = in_gpus(survey)) return earlier;
  if (survey.gpu_replay_problem.empty()) return std::nullopt;
  return Obstacle{survey.gpu_replay_problem,
                  "install PyTorch's CUDA wheel beside ranktape, since it brings CUDA and NCCL"};
}

Found in_stacks(const Survey& survey) {
  if (survey.ptrace_problem.empty()) return std::nullopt;
  return Obstacle{"a child's memory cannot be read: " + survey.ptrace_problem,
                  "set kernel.yama.ptrace_scope to 1; give a container --cap-add SYS_PTRACE"};
}

std::string or_none(const std::string& text) { return text.empty() ? "none" : text; }

// A job brings its own.
std::string describe_library(const std::string& version) {
  return version.empty() ? "none" : version + ", as replay --on gpu finds it";
}

std::string describe_gpus(const Survey& survey) {
  std::map<std::string, int> counts;
  for (const std::string& name : survey.gpus) ++counts[name];
  std::vector<std::string> kinds;
  kinds.reserve(counts.size());
  for (const auto& [name, count] : counts) kinds.push_back(fmt::format("{} x {}", count, name));
  return kinds.empty() ? "none" : join_words(kinds);
}

std::string describe_torch(const Survey& survey) {
  if (survey.torch.empty()) return "none";
  return survey.torch +
         (survey.torch_cuda.empty() ? ", built without CUDA" : ", for CUDA " + survey.torch_cuda);
}

std::string render_findings(const Survey& survey) {
  const std::optional<std::uint64_t> free = survey.shared_memory_free;
  return render_table(
      {{"ranktape", RANKTAPE_VERSION ", " + survey.command},
       {"GPUs", describe_gpus(survey)},
       {"driver", survey.driver_cuda.empty() ? "none" : "for CUDA " + survey.driver_cuda},
       {"CUDA", describe_library(survey.runtime_cuda)},
       {"NCCL", describe_library(survey.nccl)},
       {"Python", survey.python.empty() ? "none" : survey.python + ", " + survey.python_path},
       {"PyTorch", describe_torch(survey)},
       {"compiler", or_none(survey.compiler)},
       {"/dev/shm", free ? fmt::format("{} MiB free", *free / kMebibyte) : "none"},
       {"ptrace", survey.ptrace_problem.empty() ? "allowed" : "refused"}},
      "");
}

}  // namespace

std::vector<Prospect> judge(const Survey& survey) {
  return {{"check, show and replay traces", std::nullopt},
          {"sim with PyTorch", in_sim(survey)},
          {"record PyTorch on gloo", in_adapter(survey)},
          {"record PyTorch on GPUs", in_torch_jobs(survey)},
          {"record native programs on GPUs", in_native_jobs(survey)},
          {"replay --on gpu", in_gpu_replay(survey)},
          {"the adapter's fast path", in_native_adapter(survey)},
          {"stacks of stuck ranks", in_stacks(survey)}};
}

std::string render(const Survey& survey, bool has_colour) {
  const Detail whole{.text_width = 2000};
  TextPage page(has_colour, whole);
  // An obstacle is given once, with all that it is in the way of.
  std::vector<std::pair<Obstacle, std::vector<std::string>>> blocked;
  for (const auto& prospect : judge(survey)) {
    if (!prospect.obstacle) {
      page.paragraph("yes: ", kGreen, prospect.use);
      continue;
    }
    auto same = blocked.begin();
    while (same != blocked.end() && same->first.cause != prospect.obstacle->cause) ++same;
    if (same == blocked.end()) same = blocked.insert(same, {*prospect.obstacle, {}});
    same->second.push_back(prospect.use);
  }
  for (const auto& [obstacle, uses] : blocked) {
    page.gap();
    for (const std::string& use : uses) page.paragraph("no:  ", kYellow, use);
    page.paragraph("why: ", kBold, obstacle.cause);
    page.paragraph("fix: ", kBlue, obstacle.fix);
  }
  return render_findings(survey) + "\n" + page.text();
}

}  // namespace ranktape::doctor
