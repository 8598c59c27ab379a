#include "runtime/launch/job_environment.hpp"

#include <unistd.h>

#include <map>
#include <stdexcept>

#include "traces/environment.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

fs::path parts_folder(const fs::path& scratch) {
  fs::path parts = fs::canonical("/proc/self/exe").parent_path().parent_path() / RANKTAPE_PARTS_DIR;
  // LD_PRELOAD has no way to quote these.
  if (parts.string().find_first_of(" :") == std::string::npos) return parts;
  fs::create_directory_symlink(parts, scratch / "parts");
  return scratch / "parts";
}

void add_ranktape(const JobSettings& settings, std::map<std::string, std::string>& variables) {
  const fs::path parts = parts_folder(settings.scratch);
  const auto prepend = [&](const char* name, const char* part) {
    if (!fs::exists(parts / part)) {
      throw std::runtime_error((parts / part).string() + " is missing; install ranktape again");
    }
    std::string& value = variables[name];
    value = (parts / part).string() + (value.empty() ? "" : ":") + value;
  };
  prepend("PYTHONPATH", "python/ranktape/_boot");
  if (settings.gpus > 0) {
    prepend("LD_PRELOAD", "libranktape_virtual.so");
    variables[environment::kGpus] = std::to_string(settings.gpus);
    variables[environment::kSeed] = std::to_string(settings.seed);
    variables[environment::kCoordinator] = settings.coordinator;
    variables[environment::kSchedule] = settings.schedule;
    for (const auto& [name, is_set] : {std::pair(environment::kHostile, settings.is_hostile),
                                       std::pair(environment::kNoRaces, !settings.finds_races)}) {
      variables.erase(name);
      if (is_set) variables.emplace(name, "1");
    }
    variables.erase(environment::kInject);
    if (!settings.injection.empty()) {
      variables[environment::kInject] = settings.injection;
      variables[environment::kInjected] = settings.injection_mark;
    }
    variables.erase("CUDA_VISIBLE_DEVICES");  // it chose among this machine's GPUs, not ours
  }
  if (!settings.trace.empty()) {
    prepend("LD_PRELOAD", "libranktape_record.so");  // in front: it forwards to the next library
    variables[environment::kTrace] = settings.trace;
    variables[environment::kTicket] = settings.ticket;
    variables[environment::kLauncher] = std::to_string(settings.launcher);
    if (!settings.takes_fingerprints)
      variables.insert_or_assign(environment::kNoFingerprints, std::string("1"));
  }
}

}  // namespace

std::vector<std::string> job_environment(const JobSettings& settings) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  if (settings.gpus > 0 || !settings.trace.empty()) add_ranktape(settings, variables);

  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.emplace_back(name).append("=").append(value);
  return entries;
}

}  // namespace ranktape
