#include "replay/gpu/launcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

#include "replay/gpu/unavailable.hpp"

namespace ranktape::gpu {
namespace {

constexpr std::uint32_t kPortMax = 65535;
constexpr std::uint32_t kTasksMax = 1U << 20U;

struct Launcher {
  const char* task;
  const char* tasks;
};

// The inner ones come first, since each may run under those after it. A batch script has
// SLURM_PROCID and SLURM_NTASKS too, but is no step.
constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::uint32_t> number_in(std::string_view text, std::uint32_t least,
                                       std::uint32_t most) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && number >= least && number <= most ? std::optional(number) : std::nullopt;
}

std::uint32_t number_set(const char* name, std::uint32_t least, std::uint32_t most) {
  if (const auto number = number_in(setting(name), least, most)) return *number;
  throw GpuReplayUnavailable(fmt::format("{} is '{}', and not a whole number from {} to {}", name,
                                         setting(name), least, most));
}

void take_address(std::string_view text, Post& post) {
  const std::size_t colon = std::min(text.rfind(':'), text.size());
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto port = number_in(text.substr(std::min(colon + 1, text.size())), 1, kPortMax);
  if (host.empty() || !port) {
    throw GpuReplayUnavailable(fmt::format("--rendezvous: expected HOST:PORT, not '{}'", text));
  }
  post.host = host;
  post.port = *port;
}

// Returns the first launcher that has started this process, or null.
const Launcher* take_task(std::span<const Launcher> launchers, Post& post) {
  const auto launcher = std::ranges::find_if(launchers, [](const Launcher& each) {
    return !setting(each.task).empty() && !setting(each.tasks).empty();
  });
  if (launcher == launchers.end()) return nullptr;
  post.tasks = number_set(launcher->tasks, 1, kTasksMax);
  post.task = number_set(launcher->task, 0, post.tasks - 1);
  return &*launcher;
}

}  // namespace

Post find_batch_task() {
  Post post;
  take_task(std::span(kLaunchers).subspan(1), post);
  return post;
}

Post find_post(const std::string& rendezvous) {
  Post post;
  if (!rendezvous.empty()) take_address(rendezvous, post);
  const Launcher* launcher = take_task(kLaunchers, post);
  if (launcher == nullptr || post.tasks == 1 || !post.host.empty()) return post;

  post.host = setting("MASTER_ADDR");
  if (post.host.empty() || setting("MASTER_PORT").empty()) {
    throw GpuReplayUnavailable(
        fmt::format("a launcher has started {} tasks; give them --rendezvous HOST:PORT, where HOST "
                    "runs task 0, or unset {} to replay alone",
                    post.tasks, launcher->tasks));
  }
  post.port = number_set("MASTER_PORT", 1, kPortMax - 1) + 1;  // torchrun's store has that one
  return post;
}

}  // namespace ranktape::gpu
