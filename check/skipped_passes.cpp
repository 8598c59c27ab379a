#include "check/skipped_passes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/blame.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

enum class Fate : std::uint8_t {
  open,
  reduced,
  unsynced,
  no_backward,
  unreached,  // a backward pass ran, and reduced nothing
};

// A forward pass with gradients on.
struct Pass {
  std::size_t number = 0;  // among all of the rank's forward passes, from 1
  EventIndex index = 0;
  const ModelInput* input = nullptr;
  std::uint64_t site = 0;
  Fate fate = Fate::open;
};

struct Trainer {
  std::int32_t rank = 0;
  const History* history = nullptr;
  std::vector<Pass> passes;
};

Trainer trainer_of(const Evidence& evidence, const Group::Member& member, std::size_t position) {
  const History& history = *member.history;
  Trainer trainer{history.rank(), &history};
  const bool has_arrived = position < member.collectives.size();
  const EventIndex end = has_arrived ? member.collectives[position]->begin : history.size();
  std::vector<Pass>& passes = trainer.passes;
  std::size_t number = 0;
  for (const EventIndex index : history.training) {
    if (index > end) break;
    if (const auto* input = history.at(index).as<ModelInput>()) {
      ++number;
      if (!input->is_grad_enabled) continue;
      passes.push_back({number, index, input, user_path(evidence.catalog, input->stack),
                        input->syncs_gradients ? Fate::no_backward : Fate::unsynced});
    } else if (history.at(index).as<BackwardBegin>() && !passes.empty() &&
               passes.back().fate == Fate::no_backward) {
      passes.back().fate = Fate::unreached;
    }
  }
  for (std::size_t at = 0; at <= position && at < member.collectives.size(); ++at) {
    const Span& span = *member.collectives[at];
    const auto next = std::partition_point(
        passes.begin(), passes.end(), [&](const Pass& pass) { return pass.index < span.begin; });
    if (next != passes.begin() &&
        purpose_of(evidence.catalog, span.stack) == Purpose::gradient_reduction) {
      std::prev(next)->fate = Fate::reduced;
    }
  }
  // A rank that is inside its latest pass, or has yet to arrive, may still reduce it.
  const bool is_inside = has_arrived && !passes.empty() && [&] {
    const Ref<Stack> stack = member.collectives[position]->stack;
    const Purpose purpose = purpose_of(evidence.catalog, stack);
    return purpose == Purpose::buffer_sync || purpose == Purpose::bucket_rebuild;
  }();
  if (!passes.empty() && passes.back().fate != Fate::reduced &&
      (is_inside || (!has_arrived && !history.exit_status))) {
    passes.back().fate = Fate::open;
  }
  return trainer;
}

// A pass from a line that no other rank runs, as for a model summary, is no step of the loop.
void drop_private_passes(std::vector<Trainer>& trainers) {
  std::map<std::uint64_t, std::set<std::int32_t>> users;
  for (const Trainer& trainer : trainers) {
    for (const Pass& pass : trainer.passes) users[pass.site].insert(trainer.rank);
  }
  for (Trainer& trainer : trainers) {
    std::erase_if(trainer.passes, [&](const Pass& pass) { return users[pass.site].size() < 2; });
  }
}

struct Lapse {
  const Trainer* trainer;
  const Pass* pass;
};

// Each rank's first pass that it did not reduce, though another rank reduced its own.
std::vector<Lapse> find_lapses(const std::vector<Trainer>& trainers) {
  std::vector<bool> is_reduced;
  for (const Trainer& trainer : trainers) {
    is_reduced.resize(std::max(is_reduced.size(), trainer.passes.size()));
    for (std::size_t at = 0; at < trainer.passes.size(); ++at) {
      if (trainer.passes[at].fate == Fate::reduced) is_reduced[at] = true;
    }
  }
  std::vector<Lapse> lapses;
  for (const Trainer& trainer : trainers) {
    for (std::size_t at = 0; at < trainer.passes.size(); ++at) {
      const Pass& pass = trainer.passes[at];
      if (!is_reduced[at] || pass.fate == Fate::reduced || pass.fate == Fate::open) continue;
      lapses.push_back({&trainer, &pass});
      break;
    }
  }
  std::stable_sort(lapses.begin(), lapses.end(), [](const Lapse& one, const Lapse& other) {
    return one.pass->number < other.pass->number;
  });
  return lapses;
}

bool involves_training(const Evidence& evidence, const Group& group, std::size_t position) {
  return std::any_of(group.members.begin(), group.members.end(), [&](const Group::Member& member) {
    if (position >= member.collectives.size()) return false;
    const Purpose purpose = purpose_of(evidence.catalog, member.collectives[position]->stack);
    return purpose == Purpose::gradient_reduction || purpose == Purpose::buffer_sync ||
           purpose == Purpose::bucket_rebuild;
  });
}

}  // namespace

bool explain_by_passes(const Evidence& evidence, const Group& group, std::size_t position,
                       Candidate& candidate) {
  if (!involves_training(evidence, group, position)) return false;
  std::vector<Trainer> trainers;
  for (const Group::Member& member : group.members) {
    if (member.history != nullptr) trainers.push_back(trainer_of(evidence, member, position));
  }
  drop_private_passes(trainers);
  std::vector<Lapse> lapses = find_lapses(trainers);
  if (lapses.empty()) return false;

  const Pass& first = *lapses.front().pass;
  const bool is_window = first.fate == Fate::unsynced;
  // Once two ranks' windows differ, each later syncs a pass that the other does not.
  std::erase_if(lapses, [&](const Lapse& lapse) {
    return is_window ? lapse.pass->number != first.number : lapse.pass->fate == Fate::unsynced;
  });
  Finding& finding = candidate.finding;
  Finding cause;
  Ranks earliest;
  for (const auto& [trainer, pass] : lapses) {
    cause.culprits.push_back(trainer->rank);
    if (pass->number == first.number) earliest.push_back(trainer->rank);
    candidate.begins_at(*trainer->history, pass->index);
    add_site(cause, evidence, *trainer->history, trainer->rank, pass->input->stack,
             is_window ? "this forward pass ran under no_sync"
                       : "no gradient reduction followed this forward pass",
             true);
  }
  finding.sites.insert(finding.sites.begin(), cause.sites.begin(), cause.sites.end());
  const std::string who = name_ranks(sorted(earliest));
  if (is_window) {
    finding.notes.push_back(fmt::format(
        "{} ran forward pass #{} under no_sync, while other ranks reduced its gradients", who,
        first.number));
    finding.help = {
        {"enter no_sync for the same micro-batches on every rank; look for a window "
         "that depends on the rank's own data, or on its number of batches"}};
    // Either side may be the one that is off, so this is for a majority to say.
    const std::size_t count = cause.culprits.size();
    if (2 * count < group.members.size()) finding.culprits = sorted(cause.culprits);
    return true;
  }
  finding.notes.push_back(fmt::format(
      "{} went on from forward pass #{} without reducing its gradients, while other ranks "
      "reduced theirs; from there on, the ranks were a step apart",
      who, first.number));
  if (earliest.size() < cause.culprits.size()) {
    std::erase_if(cause.culprits, [&](std::int32_t rank) {
      return std::count(earliest.begin(), earliest.end(), rank) > 0;
    });
    finding.notes.push_back(
        fmt::format("{} did the same later", name_ranks(sorted(cause.culprits))));
    cause.culprits.insert(cause.culprits.end(), earliest.begin(), earliest.end());
  }
  finding.culprits = sorted(std::move(cause.culprits));
  finding.help = {
      {first.fate == Fate::unreached
           ? "its backward pass reached none of the model's parameters: in place of a constant "
             "loss, use 0 * output.sum()"
           : "let all ranks skip a step together: all_reduce the reason, such as a loss that is "
             "not finite, before anyone skips backward"}};
  return true;
}

}  // namespace ranktape
