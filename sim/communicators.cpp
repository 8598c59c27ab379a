#include "sim/communicators.hpp"

#include <algorithm>
#include <unordered_set>

#include "traces/hash.hpp"

namespace ranktape::sim {
namespace {

// Far above any real job, and low enough that a false size cannot exhaust memory.
constexpr std::int32_t kRanksMax = 1 << 20;

std::uint64_t handle_of(ProcessId process, CommId comm) {
  return (std::uint64_t{process} << 32U) | comm;
}

bool is_place(std::int32_t size, std::int32_t rank) {
  return rank >= 0 && rank < size && size <= kRanksMax;
}

void place(Member& member, std::int32_t size, std::int32_t rank) {
  std::vector<Member*>& members = member.communicator->members;
  if (members.empty()) members.resize(size);
  if (member.rank >= 0 || member.communicator->size() != size || members[rank] != nullptr) return;
  member.rank = rank;
  members[rank] = &member;
}

// O1
bool shares_a_gpu(const Communicator& communicator) {
  std::unordered_set<std::uint64_t> gpus;
  return std::any_of(
      communicator.members.begin(), communicator.members.end(),
      [&](const Member* member) { return member->gpu != 0 && !gpus.insert(member->gpu).second; });
}

}  // namespace

bool Member::is_usable() const {
  return rank >= 0 && !has_ended && communicator->result == Result::success;
}

Member* Communicators::find(ProcessId process, CommId comm) const {
  const auto found = by_handle_.find(handle_of(process, comm));
  return found == by_handle_.end() ? nullptr : found->second;
}

Result Communicators::check(ProcessId process, const EventBody& creation) const {
  const auto usable = [&](CommId comm) {
    const Member* member = find(process, comm);
    return member != nullptr && member->is_usable() ? member : nullptr;
  };
  const bool is_valid = std::visit(
      Overloaded{
          [&](const CommCreate& event) { return is_place(event.size, event.rank); },
          [&](const CommSplit& event) { return usable(event.parent) != nullptr; },
          [&](const CommShrink& event) {
            const Member* parent = usable(event.parent);
            return parent != nullptr &&
                   std::all_of(event.excluded.begin(), event.excluded.end(), [&](int rank) {
                     return is_place(parent->communicator->size(), rank) && rank != parent->rank;
                   });
          },
          [](const auto&) { return false; },
      },
      creation);
  return is_valid ? Result::success : Result::invalid_argument;
}

Ticket Communicators::create(const Request& request, const EventBody& creation) {
  if (const auto* event = std::get_if<CommSplit>(&creation)) return split(request, *event);
  if (const auto* event = std::get_if<CommShrink>(&creation)) return shrink(request, *event);
  return join(request, std::get<CommCreate>(creation));
}

void Communicators::bind(ProcessId process, const CommBound& bound) {
  Member* member = find(process, bound.comm);
  if (member != nullptr && is_place(bound.size, bound.rank)) place(*member, bound.size, bound.rank);
}

// C5: a key that a rank uses again names the next communicator.
Ticket Communicators::join(const Request& request, const CommCreate& event) {
  std::vector<Communicator*>& namesakes = by_key_[hash_of(event.key, event.size, event.backend)];
  auto found = std::find_if(namesakes.begin(), namesakes.end(), [&](const Communicator* each) {
    return each->members[event.rank] == nullptr;
  });
  if (found == namesakes.end()) {
    found = namesakes.insert(found, &add_communicator(event.key, event.backend));
  }
  Communicator& communicator = **found;
  Member& member = add_member(request, event.comm, communicator);
  member.device = event.device;
  member.gpu = event.gpu;
  member.is_blocking = event.is_blocking;
  place(member, event.size, event.rank);

  const auto arrival =
      meetings_.gather(communicator.creation, 0, member, request.origin, request.gate);
  if (arrival.is_last && shares_a_gpu(communicator)) communicator.result = Result::invalid_usage;
  member.host_waits.push_back(member.created = arrival.done);
  return arrival.done;
}

// C2, C6: every rank of the parent takes part, and a child is named by its parent, the number of
// the split and its colour.
Ticket Communicators::split(const Request& request, const CommSplit& event) {
  Member& parent = *find(request.origin.process, event.parent);
  const std::uint32_t ordinal = parent.split_count++;
  const auto arrival =
      meetings_.gather(parent.communicator->splits, ordinal, parent, request.origin, request.gate);
  parent.host_waits.push_back(arrival.done);
  std::vector<SplitCall>& calls = splits_[arrival.meeting];
  if (event.color >= 0) {
    std::vector<Communicator*>& child =
        by_key_[hash_of(parent.communicator->index, ordinal, event.color, CommSplit::kKind)];
    if (child.empty()) {
      child.push_back(&add_communicator(hash_of(parent.communicator->key, ordinal, event.color),
                                        parent.communicator->backend));
    }
    Member& member = add_member(request, event.comm, *child.front());
    member.device = parent.device;
    member.is_blocking = event.is_blocking;
    member.host_waits.push_back(member.created = arrival.done);
    calls.push_back({&member, event.key, parent.rank});
  }
  if (arrival.is_last) finish_split(std::move(splits_.extract(arrival.meeting).mapped()));
  return arrival.done;
}

void Communicators::finish_split(std::vector<SplitCall> calls) {
  std::sort(calls.begin(), calls.end(), [](const SplitCall& one, const SplitCall& other) {
    return std::tie(one.key, one.parent_rank) < std::tie(other.key, other.parent_rank);
  });
  std::map<std::uint32_t, std::vector<Member*>> children;
  for (const SplitCall& call : calls)
    children[call.child->communicator->index].push_back(call.child);
  for (const auto& [index, members] : children) {
    const auto size = static_cast<std::int32_t>(members.size());
    for (std::int32_t rank = 0; rank < size; ++rank) place(*members[rank], size, rank);
  }
}

// C3, C6: only the survivors take part, so a shrink must not advance the count of splits.
Ticket Communicators::shrink(const Request& request, const CommShrink& event) {
  Member& parent = *find(request.origin.process, event.parent);
  std::vector<std::int32_t> excluded = event.excluded;
  std::sort(excluded.begin(), excluded.end());
  excluded.erase(std::unique(excluded.begin(), excluded.end()), excluded.end());
  std::uint64_t list = 0;
  for (const std::int32_t rank : excluded) list = hash_mix(list, rank);
  const auto below = std::lower_bound(excluded.begin(), excluded.end(), parent.rank);
  return join(request,
              {.comm = event.comm,
               .backend = parent.communicator->backend,
               .key = hash_of(parent.communicator->key, list, parent.shrink_counts[list]++),
               .size = parent.communicator->size() - static_cast<std::int32_t>(excluded.size()),
               .rank = parent.rank - static_cast<std::int32_t>(below - excluded.begin()),
               .device = parent.device,
               .is_blocking = event.is_blocking});
}

Member& Communicators::add_member(const Request& request, CommId comm, Communicator& communicator) {
  Member& member = members_.emplace_back();
  member.process = request.origin.process;
  member.comm = comm;
  member.communicator = &communicator;
  member.creation = request.origin;
  member.creator = request.thread;
  if (comm != 0) by_handle_[handle_of(member.process, comm)] = &member;
  return member;
}

Communicator& Communicators::add_communicator(std::uint64_t key, Backend backend) {
  const auto index = static_cast<std::uint32_t>(communicators_.size());
  return communicators_.emplace_back(Communicator{.index = index, .key = key, .backend = backend});
}

}  // namespace ranktape::sim
