#include "check/histories.hpp"

#include <map>

namespace ranktape {
namespace {

void read_launcher(const Tape& launcher, const std::map<std::uint64_t, History*>& by_tape) {
  const Event* stop = nullptr;
  bool has_ended = false;
  const auto history_of = [&](std::uint64_t tape) {
    const auto found = by_tape.find(tape);
    return found == by_tape.end() ? nullptr : found->second;
  };
  for (const Event& event : launcher.events) {
    if (const auto* gone = event.as<ProcessGone>()) {
      if (History* history = history_of(gone->tape)) {
        history->is_over = true;
        if (!history->end_us) history->end_us = event.time_us;
      }
    } else if (const auto* seen = event.as<Sighting>()) {
      if (History* history = history_of(seen->tape)) history->sightings.push_back(&event);
    }
    if (event.as<JobStop>() != nullptr && stop == nullptr) stop = &event;
    has_ended |= event.as<JobEnd>() != nullptr;
  }
  for (const auto& [tape, history] : by_tape) {
    history->is_over |= has_ended;
    if (stop == nullptr) continue;
    history->stop = stop->as<JobStop>();
    history->stop_us = stop->time_us;
  }
}

}  // namespace

std::deque<History> histories_of(const Job& job, const Catalog& catalog) {
  std::deque<History> histories;
  std::map<const Tape*, std::map<std::uint64_t, History*>> by_launcher;
  for (const Worker& worker : job.workers) {
    History& history = histories.emplace_back(histories.size(), worker, catalog);
    if (worker.launcher != nullptr) by_launcher[worker.launcher][worker.tape->id] = &history;
  }
  for (const auto& [launcher, by_tape] : by_launcher) read_launcher(*launcher, by_tape);
  return histories;
}

}  // namespace ranktape
