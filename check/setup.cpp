// Faults in how ranks come together, and calls that the library turned down.
#include <fmt/format.h>

#include <map>
#include <set>
#include <tuple>

#include "check/blame.hpp"
#include "check/detectors.hpp"
#include "check/sites.hpp"
#include "traces/names.hpp"

namespace ranktape {
namespace {

void explain_sharing(Finding& finding) {
  finding.notes = {"NCCL needs a GPU of its own for each rank of a communicator"};
  finding.help = {
      {"give each process its GPU before anything uses CUDA, as in "
       "torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"]))"}};
}

// O1
void report_shared_gpu(const Evidence& evidence, std::uint32_t communicator, Diagnosis& diagnosis) {
  std::map<std::uint64_t, std::vector<Party>> by_gpu;
  const std::vector<Party> members = evidence.machine.members(communicator);
  const auto creation_of = [&](const Party& party) {
    return evidence.histories[party.process].at(party.call.event).as<CommCreate>();
  };
  for (const Party& party : members) {
    const Return* answer = return_of(evidence.histories[party.process].tape(), party.call.event);
    if (answer != nullptr && answer->result == Result::success) return;  // this NCCL allows it
    if (creation_of(party)->gpu != 0) by_gpu[creation_of(party)->gpu].push_back(party);
  }

  Candidate& candidate = diagnosis.add("duplicate-device");
  Finding& finding = candidate.finding;
  for (const Party& party : members) {
    candidate.begins_at(evidence.histories[party.process], party.call.event);
    const std::vector<Party>& sharers = by_gpu[creation_of(party)->gpu];
    if (sharers.size() < 2) continue;
    const CallView call = evidence.view(party.call);
    finding.culprits.push_back(call.rank);
    add_site(finding, evidence, call,
             fmt::format("joins a communicator from cuda:{}", creation_of(party)->device), true);
  }
  finding.culprits = sorted(std::move(finding.culprits));
  finding.message =
      fmt::format("{} share a GPU within one communicator", name_ranks(finding.culprits));
  explain_sharing(finding);
}

void find_shared_gpus(const Evidence& evidence, Diagnosis& diagnosis) {
  std::set<std::uint32_t> failed;
  for (const History& history : evidence.histories) {
    for (const Event& event : history.tape().events) {
      const auto* made = event.as<CommCreate>();
      const auto placement =
          made ? evidence.machine.placement(history.id, made->comm) : std::nullopt;
      if (placement && placement->result == Result::invalid_usage)
        failed.insert(placement->communicator);
    }
  }
  for (const std::uint32_t communicator : failed)
    report_shared_gpu(evidence, communicator, diagnosis);
}

// The GPU of the first tensor that the rank gave to a collective.
std::optional<std::pair<std::string, const Span*>> first_gpu(const Catalog& catalog,
                                                             const Group::Member& member,
                                                             const Group& group,
                                                             const Groups& groups) {
  for (const Span& span : member.history->spans) {
    const Operation& operation = catalog[span.operation];
    if (groups.find(member.history->id, operation.group) != &group || operation.inputs.empty())
      continue;
    const std::string& device = catalog[operation.inputs.front()].device;
    if (device.starts_with("cuda:")) return {{device, &span}};
  }
  return std::nullopt;
}

// PyTorch may pick each rank's GPU for the communicator by itself. A rank whose tensors are on
// another's GPU then fails before NCCL sees them.
void find_borrowed_gpus(const Evidence& evidence, const Group& group, Diagnosis& diagnosis) {
  struct User {
    const History* history;
    const Span* span;
  };
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<User>> by_gpu;
  for (const Group::Member& member : group.members) {
    const auto gpu =
        member.history ? first_gpu(evidence.catalog, member, group, evidence.groups) : std::nullopt;
    if (!gpu) continue;
    const Process& process = member.history->tape().process;
    std::string mask;
    for (const Setting& setting : process.environment) {
      if (setting.name == "CUDA_VISIBLE_DEVICES") mask = setting.value;
    }
    by_gpu[{process.host, mask, gpu->first}].push_back({member.history, gpu->second});
  }
  Candidate* candidate = nullptr;
  for (const auto& [gpu, users] : by_gpu) {
    const std::string& device = std::get<2>(gpu);
    const auto was_refused = [&](const User& user) {
      const History& history = *user.history;
      return user.span->raised && history.exception && &history.spans.back() == user.span &&
             evidence.catalog[history.at(*history.exception).as<Exception>()->message].value.find(
                 device) != std::string::npos;
    };
    if (users.size() < 2 || std::none_of(users.begin(), users.end(), was_refused)) continue;
    if (candidate == nullptr) candidate = &diagnosis.add("duplicate-device");
    Finding& finding = candidate->finding;
    Ranks ranks;
    for (const User& user : users) {
      ranks.push_back(user.history->rank());
      if (was_refused(user)) finding.culprits.push_back(ranks.back());
      candidate->begins_at(*user.history, user.span->begin);
      add_site(finding, evidence, evidence.view(*user.history, *user.span),
               "with a tensor on " + device, true);
    }
    if (finding.message.empty()) {
      finding.message = fmt::format("{} keep their tensors on the same GPU, {}",
                                    name_ranks(sorted(ranks)), device);
    }
  }
  if (candidate == nullptr) return;
  candidate->finding.culprits = sorted(std::move(candidate->finding.culprits));
  candidate->finding.is_settled = false;
  explain_sharing(candidate->finding);
}

struct Claim {
  std::int32_t rank;
  const Group* group;
  const Group::Member* member;
};

void add_join(const Evidence& evidence, const Claim& claim, Candidate& candidate) {
  const History& history = *claim.member->history;
  candidate.begins_at(history, claim.member->join);
  add_site(candidate.finding, evidence, evidence.bare_view({history.id, claim.member->join}),
           "creates the group", true);
}

void explain_naming(Finding& finding) {
  finding.notes = {
      "PyTorch names a group by counting the calls to new_group, so ranks that skip "
      "or reorder a call disagree about which group a name stands for"};
  finding.help = {
      {"call new_group for every group, in the same order, on every rank, even where "
       "the rank is no member"}};
}

void report_rival_groups(const Evidence& evidence, const std::vector<Claim>& claims,
                         Diagnosis& diagnosis) {
  const auto factions = factions_of(claims, [](const Claim& one, const Claim& other) {
    return one.group == other.group ||
           one.group->definition->members == other.group->definition->members;
  });
  if (factions.size() < 2) return;
  Candidate& candidate = diagnosis.add("group-mismatch");
  Finding& finding = candidate.finding;
  finding.message = fmt::format("{} gave different members to the same new process group",
                                name_factions(factions));
  finding.columns = {"ranks", "members"};
  for (const auto& faction : factions) {
    const std::string members = rank_list(sorted(faction.first().group->definition->members));
    finding.facts.push_back({{rank_list(faction.ranks), members},
                             fmt::format("{}: {} has members {}", name_ranks(faction.ranks),
                                         faction.first().group->label(), members)});
    for (const Claim& claim : faction.items) add_join(evidence, claim, candidate);
  }
  // Groups that share no member are each somebody's private list, and no majority is right.
  const std::vector<std::int32_t>& first = factions[0].first().group->definition->members;
  const std::vector<std::int32_t>& second = factions[1].first().group->definition->members;
  if (std::find_first_of(first.begin(), first.end(), second.begin(), second.end()) != first.end()) {
    std::set<std::int32_t> unheard;
    for (const auto& faction : factions) {
      const std::vector<std::int32_t>& members = faction.first().group->definition->members;
      unheard.insert(members.begin(), members.end());
    }
    for (const Claim& claim : claims) unheard.erase(claim.rank);
    finding.culprits = outvoted(factions, unheard.size());
  }
  explain_naming(finding);
}

// `claims` are to groups with the same members, in each rank's order. Members that give one of them
// different names never meet.
void report_miscounted_group(const Evidence& evidence, const std::vector<Claim>& claims,
                             Diagnosis& diagnosis) {
  std::map<std::int32_t, std::vector<Claim>> by_rank;
  for (const Claim& claim : claims) by_rank[claim.rank].push_back(claim);
  for (std::size_t repeat = 0;; ++repeat) {
    std::vector<Claim> paired;
    for (const auto& [rank, own] : by_rank) {
      if (repeat < own.size()) paired.push_back(own[repeat]);
    }
    if (paired.size() < 2) return;
    const auto factions = factions_of(
        paired, [](const Claim& one, const Claim& other) { return one.group == other.group; });
    if (factions.size() < 2) continue;

    Candidate& candidate = diagnosis.add("group-mismatch");
    Finding& finding = candidate.finding;
    const std::vector<std::int32_t>& members = paired.front().group->definition->members;
    finding.message =
        fmt::format("{} created their process group at different points in the order of groups",
                    name_factions(factions));
    finding.context = "the group of " + name_ranks(sorted(members));
    finding.culprits = outvoted(factions, members.size() - paired.size());
    finding.is_settled = members.size() == paired.size();
    finding.columns = {"ranks", "call to new_group"};
    for (const auto& faction : factions) {
      const std::string& name = faction.first().group->definition->name;
      finding.facts.push_back(
          {{rank_list(faction.ranks), "#" + name},
           fmt::format("{}: it is new group #{}", name_ranks(faction.ranks), name)});
      for (const Claim& claim : faction.items) add_join(evidence, claim, candidate);
    }
    return explain_naming(finding);
  }
}

void find_rival_groups(const Evidence& evidence, Diagnosis& diagnosis) {
  // Names start again with each new default group.
  std::map<const History*, std::vector<EventIndex>> beginnings;
  for (const Group& group : evidence.groups.all()) {
    if (group.definition->description != "default_pg") continue;
    for (const Group::Member& member : group.members)
      beginnings[member.history].push_back(member.join);
  }
  std::map<std::tuple<std::uint64_t, std::size_t, std::string>, std::vector<Claim>> claims;
  std::map<std::tuple<std::uint64_t, std::size_t, Ranks>, std::vector<Claim>> by_members;
  for (const Group& group : evidence.groups.all()) {
    if (!group.definition->is_named_by_order) continue;
    std::map<std::ptrdiff_t, std::vector<Claim>*> alike;  // by era, since a list is a costly key
    for (const Group::Member& member : group.members) {
      if (member.history == nullptr) continue;
      const std::vector<EventIndex>& own = beginnings[member.history];
      const auto era = std::count_if(
          own.begin(), own.end(), [&](EventIndex beginning) { return beginning <= member.join; });
      claims[{group.rendezvous, era, group.definition->name}].push_back(
          {member.history->rank(), &group, &member});
      if (!alike.contains(era)) {
        alike[era] = &by_members[{group.rendezvous, era, group.definition->members}];
      }
      alike[era]->push_back({member.history->rank(), &group, &member});
    }
  }
  for (const auto& [name, rivals] : claims) report_rival_groups(evidence, rivals, diagnosis);
  for (auto& [members, alike] : by_members) {
    std::stable_sort(alike.begin(), alike.end(), [](const Claim& one, const Claim& other) {
      return one.member->join < other.member->join;
    });
    report_miscounted_group(evidence, alike, diagnosis);
  }
}

}  // namespace

void find_setup_faults(const Evidence& evidence, Diagnosis& diagnosis) {
  find_rival_groups(evidence, diagnosis);
  find_shared_gpus(evidence, diagnosis);
  for (const Group& group : evidence.groups.all()) find_borrowed_gpus(evidence, group, diagnosis);
}

void find_refused_calls(const Evidence& evidence, Diagnosis& diagnosis) {
  Candidate* candidate = nullptr;
  Ranks ranks;
  for (const Origin origin : evidence.playback.refused) {
    const History& history = evidence.histories[origin.process];
    const Result result = return_of(history.tape(), origin.event)->result;
    // The user has seen an exception, whether they caught it or not.
    if (result == Result::raised || history.at(origin.event).as<Call>() == nullptr) continue;
    if (candidate == nullptr) candidate = &diagnosis.add("invalid-call");
    const CallView call = evidence.bare_view(origin);
    candidate->begins_at(history, origin.event);
    add_site(candidate->finding, evidence, call,
             fmt::format("{}: {}", describe(evidence.catalog, call), name_of(result)), true);
    ranks.push_back(call.rank);
  }
  if (candidate == nullptr) return;
  Finding& finding = candidate->finding;
  finding.severity = Severity::warning;
  finding.culprits = sorted(ranks);
  finding.message = fmt::format("NCCL refused {} on {}", count_of(ranks.size(), "call"),
                                name_ranks(finding.culprits));
  finding.notes = {"a refused call does nothing, and inside a group it discards the whole group"};
}

}  // namespace ranktape
