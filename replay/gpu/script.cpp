#include "replay/gpu/script.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "replay/gpu/unavailable.hpp"
#include "sim/calls.hpp"

namespace ranktape::gpu {
namespace {

constexpr int kNcclWithSplit = 21800;                            // C2
constexpr int kNcclWithShrink = 22700;                           // C3
constexpr int kNcclWithAllToAll = 22803;                         // M9
constexpr std::uint64_t kElementsMax = std::uint64_t{1} << 40U;  // beyond any GPU; sizes stay exact

template <class... Kinds>
bool is_one_of(const Event& event) {
  return (std::holds_alternative<Kinds>(event.body) || ...);
}

bool can_return(const Event& event) {
  return is_nccl_event(event) || is_one_of<WaitCall, StreamDestroy, EventRecord, EventDestroy,
                                           StreamWait, Synchronize, Copy, Work, Free>(event);
}

// Other failures, such as a lost peer, say nothing against the call.
bool is_refusal(const Event& call, Result result) {
  if (is_nccl_event(call))
    return result == Result::invalid_argument || result == Result::invalid_usage;
  return result == Result::cuda_error && !is_one_of<Synchronize>(call);
}

// The events that had no effect: those refused, and whole groups that failed (G7), were only
// simulated, or never ended.
std::vector<bool> find_void_events(const std::vector<Event>& events) {
  struct Thread {
    std::optional<std::size_t> latest;
    std::vector<std::size_t> group;
    std::uint32_t depth = 0;
  };
  std::map<ThreadId, Thread> threads;
  std::vector<bool> is_void(events.size());
  const auto discard_group = [&](const Thread& thread) {
    for (const std::size_t member : thread.group) is_void[member] = true;
  };
  for (std::size_t at = 0; at < events.size(); ++at) {
    const Event& event = events[at];
    Thread& thread = threads[event.thread];
    if (const auto* returned = event.as<Return>(); returned && thread.latest) {
      const Event& call = events[*thread.latest];
      if (!is_refusal(call, returned->result)) continue;
      if (is_one_of<GroupEnd>(call) && thread.depth == 0) discard_group(thread);
      if (!is_one_of<GroupEnd>(call)) is_void[*thread.latest] = true;
    }
    if (can_return(event)) thread.latest = at;
    if (!is_nccl_event(event)) continue;
    if (thread.depth == 0) thread.group.clear();
    thread.group.push_back(at);
    if (is_one_of<GroupStart>(event)) ++thread.depth;
    if (const auto* end = event.as<GroupEnd>()) {
      const bool is_unmatched = thread.depth == 0;  // G1
      if (is_unmatched || (--thread.depth == 0 && !end->launches)) discard_group(thread);
    }
  }
  for (const auto& [id, thread] : threads) {
    if (thread.depth > 0) discard_group(thread);
  }
  return is_void;
}

std::vector<Launch> find_launches(const std::vector<const Event*>& steps) {
  struct Group {
    std::uint32_t depth = 0;
    std::vector<std::size_t> calls;
  };
  std::map<ThreadId, Group> groups;
  std::vector<Launch> launches;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    Group& group = groups[steps[at]->thread];
    if (is_one_of<GroupStart>(*steps[at])) ++group.depth;
    if (is_one_of<GroupEnd>(*steps[at])) --group.depth;
    if (is_one_of<Call>(*steps[at])) group.calls.push_back(at);
    if (group.depth == 0 && !group.calls.empty()) {
      launches.push_back({std::exchange(group.calls, {}), at});
    }
  }
  return launches;
}

// What the scripts of one job share.
struct Ledger {
  // C5: with NCCL_COMM_ID every key is the same, so a rank's n-th use of a key joins the n-th id.
  std::map<std::pair<std::uint64_t, std::int32_t>, std::size_t> uses_of_key;
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> unique_ids;
  std::set<std::pair<std::size_t, std::uint64_t>> gpus_by_id;
  int nccl_version_min = kNcclWithSplit;
  std::uint64_t gloo_calls = 0;
  std::uint64_t void_calls = 0;
  std::uint64_t pre_mul_sums = 0;
  std::uint64_t aborts = 0;
  std::uint64_t doubled_gpus = 0;
  std::uint64_t incomplete_tapes = 0;

  void need_nccl(int version) { nccl_version_min = std::max(nccl_version_min, version); }
};

// Goes through one tape. Each `keeps` says whether the event becomes a step.
class Selector {
 public:
  Selector(const Worker& worker, Ledger& ledger)
      : script_{.worker = &worker},
        events_(worker.tape->events),
        is_void_(find_void_events(events_)),
        ledger_(ledger) {}

  Script select() && {
    survey();
    std::set<ThreadId> inside_step;
    for (std::size_t at = 0; at < events_.size(); ++at) {
      const Event& event = events_[at];
      if (const auto* call = event.as<Call>(); call && gloo_comms_.contains(call->comm)) {
        ++ledger_.gloo_calls;
        inside_step.erase(event.thread);
        continue;
      }
      bool is_kept = false;
      if (is_one_of<Return>(event)) {
        is_kept = inside_step.erase(event.thread) != 0;
      } else if (!is_one_of<QueryDone>(event) || issuing_threads_.contains(event.thread)) {
        is_kept = !is_void_[at] && std::visit([&](auto& body) { return keeps(body); }, event.body);
      }
      if (is_kept) script_.steps.push_back(&event);
      if (!is_kept && is_one_of<Call>(event)) ++ledger_.void_calls;
      if (can_return(event) && is_kept) inside_step.insert(event.thread);
      if (can_return(event) && !is_kept) inside_step.erase(event.thread);
    }
    script_.launches = find_launches(script_.steps);
    return std::move(script_);
  }

 private:
  void survey() {
    std::set<std::int32_t> devices;
    bool is_incomplete = !script_.worker->tape->loss.empty();
    for (std::size_t at = 0; at < events_.size(); ++at) {
      const Event& event = events_[at];
      is_incomplete |= is_one_of<Gap, Unmodelled>(event);
      // What a background poller learns orders nothing.
      if (is_one_of<Call, EventRecord, StreamWait, Copy, Work, Access>(event)) {
        issuing_threads_.insert(event.thread);
      }
      if (const auto* made = event.as<CommCreate>(); made && made->backend == Backend::gloo) {
        gloo_comms_.insert(made->comm);
      } else if (made && !is_void_[at]) {
        devices.insert(std::max(made->device, 0));
      }
    }
    ledger_.incomplete_tapes += is_incomplete ? 1 : 0;
    script_.devices.assign(devices.begin(), devices.end());
    std::ranges::stable_sort(script_.devices, {},
                             [&](std::int32_t device) { return script_.worker->rank_on(device); });
  }

  bool communicates(std::int64_t device) const {
    return std::ranges::count(script_.devices, device) != 0;
  }

  bool add(CommId comm, const Membership& membership) {
    if (comm == 0 || !script_.comms.emplace(comm, membership).second) return false;
    live_comms_.insert(comm);
    return true;
  }

  bool add_child(CommId comm, CommId parent) {
    return live_comms_.contains(parent) &&
           (comm == 0 || add(comm, {.device = script_.comms.at(parent).device}));
  }

  bool keeps(const CommCreate& made) {
    if (made.backend != Backend::nccl) return false;
    if (!add(made.comm, {std::max(made.device, 0), made.size, made.rank})) return false;
    const std::size_t use = ledger_.uses_of_key[{made.key, made.rank}]++;
    const auto [id, is_new] =
        ledger_.unique_ids.try_emplace({made.key, use}, ledger_.unique_ids.size());
    if (is_new) script_.unique_ids.push_back(id->second);
    script_.comms.at(made.comm).unique_id = id->second;
    script_.doubles_up |= !devices_by_id_.emplace(id->second, made.device).second;
    if (made.gpu != 0 && !ledger_.gpus_by_id.emplace(id->second, made.gpu).second) {
      ++ledger_.doubled_gpus;
    }
    return true;
  }

  bool keeps(const CommSplit& split) { return add_child(split.comm, split.parent); }

  bool keeps(const CommShrink& shrink) {
    if (shrink.comm == 0 || !add_child(shrink.comm, shrink.parent)) return false;
    ledger_.need_nccl(kNcclWithShrink);
    if (shrink.aborts_parent) note_abort(shrink.parent);
    return true;
  }

  // Nothing is reissued for it, but the machine needs it to pair the child's calls.
  bool keeps(const CommBound& bound) {
    const auto found = script_.comms.find(bound.comm);
    if (found == script_.comms.end()) return false;
    found->second.size = bound.size;
    found->second.rank = bound.rank;
    return true;
  }

  bool keeps(const CommEnd& end) {
    if (!live_comms_.contains(end.comm)) return false;
    if (end.ending == Ending::abort || end.ending == Ending::revoke) note_abort(end.comm);
    if (end.ending == Ending::abort || end.ending == Ending::destroy) live_comms_.erase(end.comm);
    return true;
  }

  void note_abort(CommId comm) {
    script_.comms.at(comm).is_aborted = true;
    ++ledger_.aborts;
  }

  bool keeps(const Call& call) {
    if (!live_comms_.contains(call.comm) || !live_streams_.contains(call.stream)) return false;
    const Membership& member = script_.comms.at(call.comm);
    const Signature& signature = call.signature;
    const Function function = signature.function;
    const bool is_scaled = has_reduction(function) && signature.reduction == Reduction::pre_mul_sum;
    const bool is_expressible =
        function != Function::unknown && function <= Function::recv &&
        to_nccl(signature.type) >= 0 && member.rank >= 0 && member.rank < member.size &&
        signature.count <= kElementsMax / static_cast<std::uint64_t>(member.size) &&
        (!has_root(function) || signature.peer != kNoPeer) &&
        (!has_reduction(function) || is_scaled || to_nccl(signature.reduction) >= 0);
    if (!is_expressible || is_failure(check_arguments(signature, Backend::nccl, member.size))) {
      return false;
    }
    if (function == Function::all_to_all || function == Function::gather ||
        function == Function::scatter) {
      ledger_.need_nccl(kNcclWithAllToAll);
    }
    ledger_.pre_mul_sums += is_scaled ? 1 : 0;
    return true;
  }

  static bool keeps(const GroupStart&) { return true; }
  static bool keeps(const GroupEnd&) { return true; }

  // A device that never communicates gets no GPU, so its streams and events are left out.
  bool keeps(const StreamCreate& made) {
    if (!communicates(made.device) || !script_.streams.emplace(made.stream, made).second) {
      return false;
    }
    live_streams_.insert(made.stream);
    return true;
  }
  bool keeps(const StreamDestroy& end) { return live_streams_.erase(end.stream) != 0; }

  bool keeps(const EventRecord& record) {
    if (!live_streams_.contains(record.stream)) return false;
    live_events_.insert(record.event);
    return true;
  }
  bool keeps(const EventDestroy& end) { return live_events_.erase(end.event) != 0; }
  bool keeps(const StreamWait& wait) const {
    return live_streams_.contains(wait.stream) && live_events_.contains(wait.event);
  }

  bool is_live(Target target, std::uint32_t id) const {
    if (target == Target::stream) return live_streams_.contains(id);
    return target == Target::event ? live_events_.contains(id) : communicates(id);
  }
  bool keeps(const Synchronize& wait) const { return is_live(wait.target, wait.id); }
  bool keeps(const QueryDone& query) const { return is_live(query.target, query.id); }
  bool keeps(const Copy& copy) const { return live_streams_.contains(copy.stream); }
  bool keeps(const Work& work) const { return live_streams_.contains(work.stream); }
  bool keeps(const Free& freed) const { return communicates(freed.device); }

  template <class Other>
  static bool keeps(const Other&) {
    return false;
  }

  Script script_;
  const std::vector<Event>& events_;
  std::vector<bool> is_void_;
  Ledger& ledger_;
  std::set<ThreadId> issuing_threads_;
  std::set<std::pair<std::size_t, std::int32_t>> devices_by_id_;
  std::set<CommId> gloo_comms_;
  std::set<CommId> live_comms_;
  std::set<StreamId> live_streams_;
  std::set<CudaEventId> live_events_;
};

std::vector<std::string> notes_from(const Ledger& ledger) {
  std::vector<std::string> notes;
  const auto note = [&](std::uint64_t count, const char* thing, const char* rest) {
    if (count == 0) return;
    notes.push_back(fmt::format("{} {}{} {}", count, thing, count == 1 ? "" : "s", rest));
  };
  note(ledger.gloo_calls, "gloo call", "skipped");
  note(ledger.void_calls, "call", "skipped that NCCL had refused or never launched");
  note(ledger.pre_mul_sums, "pre-multiplied sum", "scaled by 1, since a trace holds no scalar");
  note(ledger.aborts, "abort", "held back until the communicator's work had finished");
  note(ledger.doubled_gpus, "rank", "separated from another that was recorded on the same GPU");
  note(ledger.incomplete_tapes, "tape", "incomplete; calls that were not recorded are missing");
  return notes;
}

std::string describe_call(const Signature& signature) {
  std::string text = fmt::format("{} of {} {}", name_of(signature.function), signature.count,
                                 name_of(signature.type));
  if (has_reduction(signature.function)) text += fmt::format(" ({})", name_of(signature.reduction));
  if (has_root(signature.function)) text += fmt::format(" with root {}", signature.peer);
  if (signature.function == Function::send) text += fmt::format(" to {}", signature.peer);
  if (signature.function == Function::recv) text += fmt::format(" from {}", signature.peer);
  return text;
}

CommId comm_of(const Event& event) {
  return std::visit(
      [](const auto& body) -> CommId {
        if constexpr (requires { body.parent; }) {
          return body.parent;
        } else if constexpr (requires { body.comm; }) {
          return body.comm;
        } else {
          return 0;
        }
      },
      event.body);
}

}  // namespace

bool is_nccl_event(const Event& event) {
  return is_one_of<GroupStart, GroupEnd, Call, CommCreate, CommSplit, CommShrink, CommEnd>(event);
}

std::optional<std::size_t> Script::step_of(const Event& event) const {
  const auto found = std::ranges::lower_bound(steps, &event);
  if (found == steps.end() || *found != &event) return std::nullopt;
  return found - steps.begin();
}

std::int32_t Script::rank_at(std::size_t step) const {
  const auto found = comms.find(comm_of(*steps[step]));
  return found == comms.end() ? worker->rank : worker->rank_in(found->first, found->second.device);
}

std::string Script::describe(std::size_t step) const {
  const Event& event = *steps[step];
  const CommId comm = comm_of(event);
  const std::string name = fmt::format("the tape's communicator {}", comm);
  if (const auto* call = event.as<Call>()) {
    const auto ordinal = std::count_if(steps.begin(), steps.begin() + step + 1, [&](auto* each) {
      return is_one_of<Call>(*each) && comm_of(*each) == comm;
    });
    return fmt::format("{}, its call {} on {}", describe_call(call->signature), ordinal, name);
  }
  if (is_one_of<CommCreate>(event)) return "the creation of " + name;
  if (is_one_of<CommSplit>(event)) return "a split of " + name;
  if (is_one_of<CommShrink>(event)) return "a shrink of " + name;
  if (is_one_of<CommEnd>(event)) return "the end of " + name;
  if (is_one_of<GroupEnd>(event)) return "the end of a group";
  if (is_one_of<Free>(event)) return "cudaFree";
  if (is_one_of<Synchronize, QueryDone, Copy>(event)) return "a wait for the GPU";
  return "a call on a stream or event";
}

Scripts write_scripts(const Job& job) {
  Ledger ledger;
  Scripts scripts;
  for (const Worker& worker : job.workers) {
    Script script = Selector(worker, ledger).select();
    if (!script.comms.empty()) scripts.processes.push_back(std::move(script));
  }
  if (scripts.processes.empty()) {
    throw GpuReplayUnavailable("the trace holds no NCCL call to reissue; --on sim replays it");
  }
  if (const auto recorded = job.recorded_ranks().size(); std::cmp_less(recorded, job.world_size)) {
    throw GpuReplayUnavailable(
        fmt::format("the trace holds {} of the job's {} ranks, and NCCL needs all; add the other "
                    "tapes, or use --on sim",
                    recorded, job.world_size));
  }
  scripts.unique_id_count = ledger.unique_ids.size();
  scripts.nccl_version_min = ledger.nccl_version_min;
  scripts.is_complete = ledger.incomplete_tapes == 0;
  scripts.notes = notes_from(ledger);
  return scripts;
}

}  // namespace ranktape::gpu
