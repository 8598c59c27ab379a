#include "traces/names.hpp"

#include <initializer_list>

namespace ranktape {
namespace {

template <class Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

std::string_view name_of(Result value) {
  if (value == Result::raised) return "raised";
  return pick(value, {"success", "cuda_error", "system_error", "internal_error", "invalid_argument",
                      "invalid_usage", "remote_error", "in_progress", "timeout"});
}

std::string_view name_of(Counted value) {
  return pick(value, {"events", "calls", "collectives", "sends", "receives", "operations",
                      "host_operations", "forward_passes", "backward_passes", "optimizer_steps",
                      "group_sends", "group_receives"});
}

std::string_view name_of(Backend value) { return pick(value, {"nccl", "gloo"}); }

std::string_view name_of(Ending value) {
  return pick(value, {"finalize", "destroy", "abort", "revoke"});
}

std::string_view name_of(StreamKind value) {
  return pick(value, {"non_blocking", "blocking", "legacy", "per_thread"});
}

std::string_view name_of(Target value) { return pick(value, {"stream", "event", "device"}); }

std::string_view name_of(Memory value) {
  return pick(value, {"unknown", "device", "pinned", "pageable"});
}

std::string_view name_of(WorkKind value) {
  return pick(value, {"kernel", "memset", "host_function", "graph", "free"});
}

std::string_view name_of(StopReason value) {
  return pick(value, {"interrupted", "fault", "hang", "simulator_limit"});
}

std::string_view name_of(Subject value) {
  return pick(value, {"parameters", "gradients", "optimizer_state"});
}

std::string_view name_of(Activity value) {
  return pick(value, {"unknown", "running", "sleeping", "in_disk_wait", "stopped", "crashing"});
}

}  // namespace ranktape
