#include "properties/jobs/recording.hpp"

#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include "sim/random.hpp"

namespace ranktape::jobs {
namespace {

constexpr std::uint64_t kSecondUs = 1'000'000;
constexpr std::uint64_t kStartUs = 1'700'000'000 * kSecondUs;
constexpr std::uint64_t kEventUs = 20;
constexpr std::uint64_t kNoticeUs = kSecondUs / 10;  // until a launcher reacts
constexpr std::uint64_t kTimeoutUs = 600 * kSecondUs;
constexpr std::int32_t kLauncher = -1;  // in place of a rank

std::uint32_t pid_of(std::int32_t rank) { return 1000 + rank; }

bool has_failed(const Progress& progress) {
  return progress.was_refused || progress.departure == Departure::failed ||
         progress.departure == Departure::killed || progress.departure == Departure::crashed;
}

bool lingers(const Progress& progress) {
  return !progress.was_refused &&
         (progress.departure == Departure::none || progress.departure == Departure::stalled);
}

void spoil(const Damage& damage, Trace& trace) {
  const auto is_worker = [](const Tape& tape) { return tape.process.role == Role::worker; };
  if (damage.kind == DamageKind::lost_launcher) {
    std::erase_if(trace.tapes, std::not_fn(is_worker));
    return;
  }
  const auto workers = std::count_if(trace.tapes.begin(), trace.tapes.end(), is_worker);
  if (workers < 2) return;
  Random random(damage.seed);
  const auto tape = trace.tapes.end() - 1 - static_cast<std::ptrdiff_t>(random.below(workers));
  if (damage.kind == DamageKind::lost_tape) {
    trace.tapes.erase(tape);
  } else if (damage.kind == DamageKind::cut_tail && !tape->events.empty()) {
    tape->events.resize(random.below(tape->events.size()));
    tape->loss = "it is cut short";
  } else {
    tape->events.clear();  // as the reader leaves it
    tape->loss = "its first segment is missing";
  }
}

}  // namespace

Recording::Recording(const Scenario& scenario, Catalog& catalog)
    : program_(scenario.job), words_(program_, catalog) {
  bool goes_unnoticed = true;
  for (const Fault& fault : scenario.faults) {
    std::optional<PlantedFault> planted = plant(program_, fault, static_cast<int>(truths_.size()));
    if (!planted) continue;
    truths_.push_back(planted->truth);
    edits_.insert(edits_.end(), planted->edits.begin(), planted->edits.end());
    goes_unnoticed &= planted->may_go_unnoticed;
  }
  progress_ = goes_unnoticed ? std::vector<Progress>(program_.job.ranks())
                             : rehearse(program_, edits_, words_);
  choose_finale();
}

void Recording::choose_finale() {
  for (Progress& progress : progress_) {
    if (progress.events == Progress{}.events) continue;
    quiet_us_ = std::max(quiet_us_, time_of(program_.job.ranks(), progress.events));
  }
  const bool has_failure = std::any_of(progress_.begin(), progress_.end(), has_failed);
  const bool is_limit = std::any_of(truths_.begin(), truths_.end(), [](const Truth& truth) {
    return truth.kind == FaultKind::simulator_limit;
  });
  // Some launchers end a job at its first failure, and others leave the ranks to time out.
  Random random(hash_of(program_.job.seed, 3));
  if (has_failure && (random.below(3) != 0 || !program_.job.has_framework())) {
    finale_ = Finale::teardown;
  } else if (is_limit) {
    finale_ = Finale::simulator_limit;
  } else {
    const bool has_timeouts = program_.job.has_framework() && random.below(3) != 0;
    finale_ = has_timeouts ? Finale::timeouts : Finale::hang_limit;
  }
}

std::uint64_t Recording::time_of(std::int32_t rank, EventIndex index) const {
  const int role = rank < program_.job.ranks() ? program_.role_of(rank) : rank;
  return kStartUs + index * kEventUs + role;
}

bool Recording::times_out(std::int32_t rank) const {
  return finale_ == Finale::timeouts && progress_[rank].departure == Departure::none;
}

// Of a rank that lingers.
std::uint64_t Recording::end_of(std::int32_t rank) const {
  if (finale_ == Finale::teardown) return quiet_us_ + kNoticeUs;
  if (!times_out(rank)) return quiet_us_ + kTimeoutUs + 2 * kNoticeUs;
  return quiet_us_ + kTimeoutUs + hash_of(program_.job.seed, program_.role_of(rank)) % kNoticeUs;
}

std::uint64_t Recording::tape_id_of(std::int32_t rank) const {
  return hash_of(program_.job.seed, 4, rank) | 1U;
}

Tape Recording::label_of(std::int32_t rank) const {
  return {tape_id_of(rank),
          {.recorder_version = RANKTAPE_VERSION,
           .launcher = tape_id_of(kLauncher),
           .job = "generated",
           .host = "node" + std::to_string(rank / kGpusPerHost),
           .pid = pid_of(rank),
           .start_us = kStartUs - kSecondUs + pid_of(rank),
           .rank = rank,
           .world_size = program_.job.ranks()}};
}

std::vector<Event> Recording::events_of(std::int32_t rank) {
  const Progress& progress = progress_[rank];
  Script script(program_, edits_, words_, program_.role_of(rank));
  std::vector<Event> events;
  while (script.departure() == Departure::none && events.size() < progress.events) {
    for (const EventBody& body : script.next_phase()) {
      if (events.size() < progress.events)
        events.push_back({0, time_of(rank, events.size()), body});
    }
  }
  if (lingers(progress) || progress.was_refused || progress.departure == Departure::crashed) {
    add_ending(rank, events);
  }
  return events;
}

void Recording::add_ending(std::int32_t rank, std::vector<Event>& events) {
  const Progress& progress = progress_[rank];
  const Blueprint& job = program_.job;
  std::uint64_t now_us = time_of(rank, events.size());
  const auto add = [&](EventBody body) { events.push_back({0, now_us, std::move(body)}); };
  const auto fail = [&](Result result, const char* message) {
    add(Return{result});
    if (job.has_framework()) {
      add(Exception{
          words_.catalog.text("DistBackendError"), words_.catalog.text(message), {}, true});
    }
    add(Exit{1});
  };
  if (progress.departure == Departure::crashed) return add(Exit{0, SIGSEGV});
  if (progress.was_refused) return fail(Result::invalid_usage, "Duplicate GPU detected");

  // The recorder's poller sees what else has finished.
  std::set<EventIndex> finished;
  for (EventIndex index = 0; index < events.size() && job.has_streams(); ++index) {
    const auto* call = events[index].as<Call>();
    const bool is_accepted = call != nullptr && call->signature.peer < job.ranks();
    if (is_accepted && !progress.unfinished.contains(index)) finished.insert(index);
    if (const auto* complete = events[index].as<Complete>()) finished.erase(complete->call);
  }
  for (const EventIndex call : finished) events.push_back({1, now_us, Complete{call}});

  now_us = end_of(rank);
  if (!times_out(rank)) return add(Exit{0, SIGTERM});
  // PyTorch's watchdog aborts the process.
  if (job.has_streams() && !progress.unfinished.empty()) return add(Exit{0, SIGABRT});
  fail(Result::raised, "Timed out");
}

Tape Recording::launcher() {
  Tape tape{tape_id_of(kLauncher),
            {.role = Role::launcher,
             .recorder_version = RANKTAPE_VERSION,
             .host = "node0",
             .pid = pid_of(kLauncher),
             .start_us = kStartUs - kSecondUs}};
  std::vector<Event>& events = tape.events;
  if (quiet_us_ == 0) return tape;  // the job went through, and its ranks' exits say so
  const bool is_stuck = std::any_of(progress_.begin(), progress_.end(), lingers);
  for (std::int32_t rank = 0; rank < program_.job.ranks(); ++rank) {
    const Progress& progress = progress_[rank];
    const std::uint64_t left_us = time_of(rank, progress.events);
    const Departure departure = progress.departure;
    if (departure == Departure::stalled || departure == Departure::killed ||
        departure == Departure::crashed) {
      const Activity activity =
          departure == Departure::crashed ? Activity::crashing : Activity::sleeping;
      events.push_back(
          {0, left_us,
           Sighting{tape_id_of(rank), progress.events, activity, words_.stack(Line::load_batch)}});
    }
    events.push_back({0, (lingers(progress) ? end_of(rank) : left_us) + kEventUs,
                      ProcessGone{tape_id_of(rank)}});
  }
  if (is_stuck && finale_ == Finale::hang_limit) {
    events.push_back({0, quiet_us_ + kTimeoutUs, JobStop{StopReason::hang}});
  } else if (is_stuck && finale_ == Finale::simulator_limit) {
    events.push_back({0, quiet_us_ + kTimeoutUs,
                      JobStop{StopReason::simulator_limit, "a rank waited to compute"}});
  }
  std::stable_sort(events.begin(), events.end(), [](const Event& one, const Event& other) {
    return one.time_us < other.time_us;
  });
  const bool has_failure = is_stuck || std::any_of(progress_.begin(), progress_.end(), has_failed);
  events.push_back({0, events.back().time_us, JobEnd{has_failure ? 1 : 0}});
  return tape;
}

Generated generate(const Scenario& scenario) {
  Generated made;
  Recording recording(scenario, made.trace.catalog);
  made.truths = recording.truths();
  made.trace.tapes.push_back(recording.launcher());
  for (std::int32_t rank = 0; rank < scenario.job.ranks(); ++rank) {
    made.trace.tapes.emplace_back(recording.label_of(rank)).events = recording.events_of(rank);
  }
  for (const Damage& damage : scenario.damage) spoil(damage, made.trace);
  return made;
}

}  // namespace ranktape::jobs
