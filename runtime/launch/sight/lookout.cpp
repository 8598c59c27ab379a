#include "runtime/launch/sight/lookout.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "runtime/launch/sight/native_stack.hpp"
#include "runtime/launch/sight/python_stack.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

using namespace std::chrono_literals;

constexpr auto kQuiet = 700ms;
constexpr auto kQuietAtStop = 100ms;
constexpr auto kLookIntervalMax = 5s;
// A process that is busy elsewhere looks different each time, and must not fill the tape.
constexpr int kPromptSightingsMax = 8;
constexpr auto kLateLookInterval = 60s;
constexpr auto kPatience = 1s;

bool is_crash(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
         signal == SIGABRT;
}

// See runtime/record/recorder_exit.cpp.
Address recorders_variable(RemoteProcess& process, std::string_view name) {
  const Address address = process.find_symbol("libranktape_record", name);
  return address != 0 ? process.read(address) : 0;
}

}  // namespace

bool Lookout::follow(const std::filesystem::path& segment, Clock::time_point now) {
  if (!tail_.follow(segment)) return false;
  quiet_since_ = now;
  look_due_ = now + kQuiet;
  written_count_ = 0;
  return true;
}

std::optional<Sighting> Lookout::look_if_crashing() {
  const auto word = tail_.last_word();
  if (!word || !is_crash(word->code) || std::exchange(has_seen_crash_, true)) return std::nullopt;
  const auto view = look(/*is_crashing=*/true);
  return view ? std::optional(sighting_of(*view)) : std::nullopt;
}

std::optional<Sighting> Lookout::look_if_due(Clock::time_point now) {
  if (now < look_due_ || tail_.last_word()) return std::nullopt;
  look_due_ = now + std::min<Clock::duration>(now - quiet_since_, kLookIntervalMax);
  const auto view = look(/*is_crashing=*/false);
  if (!view || follow(tail_.segment(), now) || tail_.last_word()) return std::nullopt;

  const Sighting sighting = sighting_of(*view);
  const std::uint64_t hash = hash_of(sighting.activity, sighting.stack.id, sighting.is_alone);
  if (std::exchange(written_hash_, hash) == hash && written_count_ > 0) return std::nullopt;
  if (++written_count_ >= kPromptSightingsMax) look_due_ = now + kLateLookInterval;
  return sighting;
}

std::optional<Sighting> Lookout::look_if_quiet(Clock::time_point now) {
  if (now - quiet_since_ < kQuietAtStop || tail_.last_word()) return std::nullopt;
  const auto view = look(/*is_crashing=*/false);
  if (!view || follow(tail_.segment(), now) || tail_.last_word()) return std::nullopt;
  return sighting_of(*view);
}

Lookout::View Lookout::view_of(pid_t pid, const std::string& segment_name, bool is_crashing) {
  RemoteProcess process(pid);
  View view{.activity = process.activity()};
  // In a namespace of its own, the writer knows itself by an id that is another's here.
  const std::vector<Mapping>& mappings = process.mappings();
  view.is_tapes_writer =
      mappings.empty() || std::any_of(mappings.begin(), mappings.end(), [&](const Mapping& each) {
        return each.name() == segment_name;
      });
  if (!view.is_tapes_writer) return view;
  try {
    if (const auto layout = find_python(process)) {
      const bool was_childless = process.is_known_childless();
      const Address thread =
          is_crashing ? recorders_variable(process, "ranktape_crashing_thread") : 0;
      const PythonStack stack = read_python_stack(process, *layout, thread);
      view.frames = frames_by_name(process, stack.places);
      view.is_alone = stack.has_one_thread && was_childless && process.is_known_childless();
    } else if (is_crashing) {
      view.native =
          copy_interrupted_thread(process, recorders_variable(process, "ranktape_crash_context"));
    } else {
      view.native = copy_waiting_thread(process);
    }
  } catch (const Unreadable&) {
    return view;
  }
  return view;
}

std::optional<Lookout::View> Lookout::look(bool is_crashing) {
  const RemoteProcess process(pid_);
  if (!process.descends_from(getpid())) return std::nullopt;
  View view = reading_memory_
                  .run(kPatience, [pid = pid_, name = tail_.segment().filename().string(),
                                   is_crashing] { return view_of(pid, name, is_crashing); })
                  .value_or(View{.activity = process.activity()});
  if (is_crashing) view.activity = Activity::crashing;
  if (!view.is_tapes_writer || view.activity == Activity::unknown) return std::nullopt;
  const auto read_files = [process, view] {
    return with_sources(process, view.native ? unwind(process, *view.native) : view.frames);
  };
  view.frames = reading_files_.run(kPatience, read_files).value_or(without_sources(view.frames));
  return view;
}

Sighting Lookout::sighting_of(const View& view) {
  Stack stack;
  for (const Frame& frame : view.frames) stack.frames.push_back(catalog_.intern(frame));
  return {.tape = tape_,
          .events = tail_.events(),
          .activity = view.activity,
          .stack = stack.frames.empty() ? Ref<Stack>{} : catalog_.intern(std::move(stack)),
          .is_alone = view.is_alone};
}

}  // namespace ranktape
