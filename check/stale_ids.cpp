#include "check/stale_ids.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "check/words.hpp"
#include "sim/playback.hpp"

namespace ranktape {
namespace {

std::set<std::uint64_t> nccl_keys_of(std::span<const Job> jobs) {
  std::set<std::uint64_t> keys;
  for (const Job& job : jobs) {
    for (const Worker& worker : job.workers) {
      for (const Event& event : worker.tape->events) {
        const auto* creation = event.as<CommCreate>();
        if (creation != nullptr && creation->backend == Backend::nccl) keys.insert(creation->key);
      }
    }
  }
  return keys;
}

// The first from the finding's beginning on, if it never returned.
const CommCreate* creation_awaited(const Tape& tape, const Finding& finding) {
  const auto beginning = finding.beginnings.find(tape.id);
  if (beginning == finding.beginnings.end()) return nullptr;
  for (EventIndex index = beginning->second; index < tape.events.size(); ++index) {
    if (const auto* creation = tape.events[index].as<CommCreate>()) {
      const Return* answer = return_of(tape, index);
      return answer == nullptr || answer->result != Result::success ? creation : nullptr;
    }
  }
  return nullptr;
}

}  // namespace

void explain_by_stale_id(std::span<const Job> jobs, Finding& finding) {
  if (jobs.size() < 2 || finding.code != "deadlock") return;
  const std::set<std::uint64_t> used = nccl_keys_of(jobs.first(jobs.size() - 1));
  Ranks stale;
  bool has_fresh_id = false;
  for (const Worker& worker : jobs.back().workers) {
    const CommCreate* creation = creation_awaited(*worker.tape, finding);
    if (creation == nullptr) continue;
    if (used.contains(creation->key)) {
      stale.push_back(worker.rank);
    } else {
      has_fresh_id = true;
    }
  }
  if (stale.empty() || !has_fresh_id) return;
  finding.notes = {fmt::format("{} joined with the NCCL id of an earlier job, and not the new one",
                               name_ranks(stale))};
  finding.help = {
      {"give each attempt a store of its own; for torchrun, set "
       "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"}};
}

}  // namespace ranktape
