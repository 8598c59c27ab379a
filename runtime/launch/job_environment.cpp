#include "runtime/launch/job_environment.hpp"

#include <unistd.h>

#include <map>
#include <stdexcept>

#include "runtime/launch/installation.hpp"
#include "traces/environment.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

// LD_PRELOAD has no way to quote a space or a colon, nor PYTHONPATH a colon.
fs::path plainly_named(const fs::path& folder, const fs::path& link) {
  if (folder.string().find_first_of(" :") == std::string::npos) return folder;
  fs::create_directory_symlink(folder, link);
  return link;
}

void add_ranktape(const JobSettings& settings, std::map<std::string, std::string>& variables) {
  const Installation installed = find_installation();
  const fs::path libraries = plainly_named(installed.libraries, settings.scratch / "parts");
  const auto prepend = [&](const char* name, const fs::path& part) {
    if (!fs::exists(part)) {
      throw std::runtime_error(part.string() + " is missing; install ranktape again");
    }
    std::string& value = variables[name];
    value = part.string() + (value.empty() ? "" : ":") + value;
  };
  prepend("PYTHONPATH", plainly_named(installed.package, settings.scratch / "package") / "_boot");
  if (settings.gpus > 0) {
    prepend("LD_PRELOAD", libraries / "libranktape_virtual.so");
    variables[environment::kGpus] = std::to_string(settings.gpus);
    variables[environment::kSeed] = std::to_string(settings.seed);
    variables[environment::kCoordinator] = settings.coordinator;
    variables["RANKTAPE_OBSTACLE"] = settings.scratch / kObstacleFile;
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
    // In front: it forwards to the next library.
    prepend("LD_PRELOAD", libraries / "libranktape_record.so");
    variables[environment::kTrace] = settings.trace;
    variables[environment::kTicket] = settings.ticket;
    variables[environment::kSegmentBytes] = std::to_string(settings.segment_bytes);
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
