#include "runtime/virtual/rank/injection.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "runtime/virtual/rank/queries.hpp"
#include "traces/environment.hpp"
#include "traces/injection.hpp"

namespace ranktape::ordering {
namespace {

const std::optional<Injection>& planned_injection() {
  static const std::optional<Injection> injection = [] {
    const char* text = std::getenv(environment::kInject);
    return text != nullptr ? parse_injection(text) : std::nullopt;
  }();
  return injection;
}

// As reports number the ranks of a program without a framework.
std::int32_t rank_in_largest_communicator(Locked& context, const Communicator& current) {
  const Communicator* largest = &current;
  for (const auto& [handle, each] : context->communicators) {
    const bool is_ahead =
        each->size > largest->size || (each->size == largest->size && each->id < largest->id);
    if (each->device == current.device && is_ahead) largest = each.get();
  }
  return largest->rank;
}

bool is_due(Locked& context, const Communicator& communicator, const Injection& injection) {
  const char* launched_as = std::getenv("RANK");
  std::uint64_t made = 0;
  for (const auto& [device, calls] : context->calls) {
    if (launched_as != nullptr || device == communicator.device) made += calls.made;
  }
  if (made + 1 != injection.call) return false;
  return injection.rank == (launched_as != nullptr
                                ? std::strtol(launched_as, nullptr, 10)
                                : rank_in_largest_communicator(context, communicator));
}

// It fires once in a job, so that a restarted rank gets past the same call.
bool is_first_to_fire() {
  const char* mark = std::getenv(environment::kInjected);
  const int file = mark != nullptr ? open(mark, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600) : -1;
  if (file >= 0) close(file);
  return file >= 0;
}

void tell_recorder(const Injection& injection) {
  if (void* notice = dlsym(RTLD_DEFAULT, "ranktape_notice")) {
    reinterpret_cast<void (*)(const char*)>(notice)(
        notice_of(injection, InjectionStage::fired).what.c_str());
  }
}

void stall(std::optional<double> seconds) {
  while (!seconds) pause();
  std::this_thread::sleep_for(std::chrono::duration<double>(*seconds));
}

}  // namespace

bool meets_injected_fault(Locked& context, const Communicator& communicator) {
  const std::optional<Injection>& injection = planned_injection();
  if (!injection || !is_due(context, communicator, *injection) || !is_first_to_fire()) return false;
  context.while_unlocked([&] { tell_recorder(*injection); });
  switch (injection->kind) {
    case Injection::Kind::kill:
      drain(context, communicator.device);  // or timing would decide which earlier calls finish
      raise(SIGKILL);
      break;
    case Injection::Kind::stall: context.while_unlocked([&] { stall(injection->seconds); }); break;
    case Injection::Kind::fail: return true;
  }
  return false;
}

}  // namespace ranktape::ordering
