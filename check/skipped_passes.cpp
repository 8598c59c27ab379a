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
  // For each optimizer step: how many collectives came before it, and how many passes.
  std::vector<std::pair<std::size_t, std::size_t>> steps;
  bool has_moved_on = false;  // it has ended, or is in some call that reduces no gradients
};

// Whether the model's own layers make the call, as experts and tensor parallelism do.
bool is_below(const Catalog& catalog, Ref<Stack> call, const ModelInput& pass) {
  const Frame& caller = user_frame(catalog, pass.stack);
  const std::vector<Ref<Frame>>& frames = catalog[call].frames;
  return user_path(catalog, call) != user_path(catalog, pass.stack) &&
         std::any_of(frames.begin(), frames.end(), [&](Ref<Frame> frame) {
           return catalog[frame].line == caller.line && catalog[frame].file == caller.file;
         });
}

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
      passes.push_back({number + history.omitted_before(index, Counted::forward_passes), index,
                        input, user_path(evidence.catalog, input->stack),
                        input->syncs_gradients ? Fate::no_backward : Fate::unsynced});
    } else if (history.at(index).as<OptimizerStep>() != nullptr) {
      trainer.steps.emplace_back(member.position_at(index), passes.size());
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
  const Purpose purpose = has_arrived
                              ? purpose_of(evidence.catalog, member.collectives[position]->stack)
                              : Purpose::none;
  // One that raised, as on a timeout in its forward pass, never chose to leave the pass out.
  const bool has_left = history.exit_status && !history.exception;
  trainer.has_moved_on = has_arrived ? purpose != Purpose::gradient_reduction : has_left;
  // A rank that is inside its latest pass, or has yet to arrive, may still reduce it.
  const bool is_inside =
      purpose == Purpose::buffer_sync || purpose == Purpose::bucket_rebuild ||
      (has_arrived && !passes.empty() &&
       is_below(evidence.catalog, member.collectives[position]->stack, *passes.back().input));
  if (!passes.empty() && passes.back().fate != Fate::reduced &&
      (is_inside || (!has_arrived && !has_left))) {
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

// Ranks that step together after different numbers of micro-batches mean their windows to differ.
void drop_uneven_windows(std::vector<Trainer>& trainers) {
  const auto& first = trainers.front().steps;
  const bool are_uneven =
      std::any_of(trainers.begin(), trainers.end(), [&](const Trainer& trainer) {
        const auto [own, other] =
            std::mismatch(trainer.steps.begin(), trainer.steps.end(), first.begin(), first.end());
        return own != trainer.steps.end() && other != first.end() && own->first == other->first;
      });
  for (Trainer& trainer : trainers) {
    std::erase_if(trainer.passes,
                  [&](const Pass& pass) { return are_uneven && pass.fate == Fate::unsynced; });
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
  drop_uneven_windows(trainers);
  drop_private_passes(trainers);
  std::vector<Lapse> lapses = find_lapses(trainers);
  // A lapse can be harmless. It explains this only if the ranks that have run out of reductions
  // are all ranks that left one out.
  const auto has_lapsed = [&](const Trainer& trainer) {
    return std::any_of(lapses.begin(), lapses.end(),
                       [&](const Lapse& lapse) { return lapse.trainer == &trainer; });
  };
  if (std::none_of(trainers.begin(), trainers.end(),
                   [](const Trainer& each) { return each.has_moved_on; }) ||
      std::any_of(trainers.begin(), trainers.end(),
                  [&](const Trainer& each) { return each.has_moved_on && !has_lapsed(each); })) {
    return false;
  }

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
    // Either side may be the one that is off, so the vote stands.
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
