#include "properties/jobs/planter.hpp"

#include <algorithm>
#include <utility>

#include "check/words.hpp"

namespace ranktape::jobs {
namespace {

Actions::iterator find_id(Actions& actions, int id) {
  return std::find_if(actions.begin(), actions.end(),
                      [&](const Action& each) { return each.id == id; });
}

}  // namespace

Planter::Planter(const Program& correct, std::uint64_t seed, int fault_number)
    : program(correct),
      random(seed),
      number(fault_number),
      role(static_cast<int>(random.below(program.job.ranks()))),
      phase(1 + static_cast<int>(random.below(program.job.steps))),
      actions(program.actions(role, phase)),
      victims{role} {}

void Planter::go_to(int other_phase) {
  phase = other_phase;
  actions = program.actions(role, phase);
}

const Action* Planter::pick(const std::function<bool(const Action&)>& test) {
  std::vector<const Action*> fitting;
  for (const Action& action : actions) {
    if (test(action)) fitting.push_back(&action);
  }
  return fitting.empty() ? nullptr : fitting[random.below(fitting.size())];
}

const Action& Planter::first(Act act) const {
  return *std::find_if(actions.begin(), actions.end(),
                       [&](const Action& each) { return each.act == act; });
}

void Planter::edit(std::function<void(Actions&)> apply) {
  std::sort(victims.begin(), victims.end());
  planted.edits.push_back({victims, phase, std::move(apply)});
}

void Planter::change(const Action& at, const std::function<void(Action&)>& how) {
  edit([id = at.id, how](Actions& own) {
    if (const auto found = find_id(own, id); found != own.end()) how(*found);
  });
}

void Planter::remove(const Action& at) {
  edit([id = at.id](Actions& own) {
    const auto found = find_id(own, id);
    if (found == own.end()) return;
    const int buffer = found->buffer;
    own.erase(found);
    std::erase_if(
        own, [&](const Action& each) { return each.act == Act::wait && each.buffer == buffer; });
  });
}

void Planter::insert_before(const Action& at, const Action& added) {
  edit([id = at.id, added](Actions& own) {
    own.insert(
        std::find_if(own.begin(), own.end(), [&](const Action& each) { return each.id >= id; }),
        added);
  });
}

bool Planter::blame(Line line, bool is_tie) {
  Truth& truth = planted.truth;
  for (const int victim : victims) truth.ranks.push_back(program.rank_of(victim));
  truth.ranks = sorted(std::move(truth.ranks));
  truth.is_tie = is_tie;
  truth.step = phase;
  truth.line = static_cast<std::uint32_t>(line);
  return true;
}

bool Planter::blame_at(const Action& action) {
  if (action.is_collective()) {
    std::uint64_t count = 1;
    for (int earlier = 0; earlier <= phase; ++earlier) {
      for (const Action& each : program.actions(role, earlier)) {
        if (earlier == phase && each.id == action.id) break;
        count += each.is_collective() && each.axis == action.axis ? 1 : 0;
      }
    }
    planted.truth.collective = count;
  }
  return blame(action.line, 2 * victims.size() >= peers(action.axis).size());
}

}  // namespace ranktape::jobs
