#include "replay/gpu/predictions.hpp"

#include <algorithm>
#include <limits>

#include "replay/gpu/buffers.hpp"
#include "replay/gpu/contention.hpp"
#include "sim/calls.hpp"
#include "sim/playback.hpp"
#include "traces/hash.hpp"

namespace ranktape::gpu {
namespace {

constexpr Rules kFewestWaits{.send_buffer_bytes = std::numeric_limits<std::uint64_t>::max(),
                             .collectives_wait_for_all = false,
                             .peer_connect_blocks = false};

// What NCCL will see of the script. An event's index is its step.
Tape nccl_tape_of(const Script& script) {
  Tape tape;
  tape.events.reserve(script.steps.size());
  for (const Event* step : script.steps) {
    const bool is_seen = is_nccl_event(*step) || step->as<CommBound>() != nullptr;
    Event& event = tape.events.emplace_back(is_seen ? *step : Event{step->thread});
    if (auto* made = std::get_if<CommCreate>(&event.body)) {
      made->key = script.comms.at(made->comm).unique_id + 1;
      made->gpu = 0;
    }
  }
  return tape;
}

class Pairing : public Observer {
 public:
  Pairing(const Scripts& scripts, Predictions& predictions)
      : scripts_(scripts), predictions_(predictions) {
    for (const Script& script : scripts.processes) {
      contention_.push_back(find_contention(script));
      predictions.processes.emplace_back(script.steps.size());
      std::vector<std::uint64_t>& ordinals = ordinals_.emplace_back(script.steps.size());
      std::uint64_t calls = 0;
      for (const Launch& launch : script.launches) {
        for (const std::size_t step : launch.calls) ordinals[step] = calls++;
      }
    }
  }

  bool has_overrun = false;  // M14: nobody checks the size of a send to oneself

 private:
  const Signature& signature_of(Origin call) const {
    return scripts_.processes[call.process].call_at(call.event).signature;
  }

  void on_retired(std::span<const Origin> calls) override {
    const Origin first = calls.front();
    if (is_point_to_point(signature_of(first).function)) {
      has_overrun |=
          is_fatal(compare_message(signature_of(first), signature_of(calls.back()), Backend::nccl));
    }
    const std::size_t input = contention_[first.process].input_of[first.event];
    const Prediction prediction{hash_of(first.process, ordinals_[first.process][input]),
                                std::ranges::none_of(calls, [&](Origin call) -> bool {
                                  return contention_[call.process].is_contended[call.event];
                                })};
    for (const Origin call : calls) predictions_.processes[call.process][call.event] = prediction;
  }

  const Scripts& scripts_;
  Predictions& predictions_;
  std::vector<Contention> contention_;
  std::vector<std::vector<std::uint64_t>> ordinals_;
};

kernels::Values values_of(const Signature& signature, std::int32_t ranks, std::uint64_t key) {
  const auto element = static_cast<kernels::Element>(to_nccl(signature.type));
  if (!has_reduction(signature.function)) return kernels::moved_values(element, key);
  const auto op = signature.reduction == Reduction::pre_mul_sum
                      ? kernels::Operator::pre_mul_sum
                      : static_cast<kernels::Operator>(to_nccl(signature.reduction));
  return kernels::reduced_values(element, op, ranks, key);
}

}  // namespace

Predictions predict(const Scripts& scripts) {
  std::vector<Tape> tapes;
  tapes.reserve(scripts.processes.size());
  Job job;
  for (const Script& script : scripts.processes) {
    job.workers.push_back({.tape = &tapes.emplace_back(nccl_tape_of(script))});
  }
  Predictions predictions;
  Pairing pairing(scripts, predictions);
  Machine machine(kFewestWaits, Release::at_once, &pairing);
  Scheduler cheapest;
  const Playback playback = play(job, machine, cheapest);
  predictions.can_finish =
      machine.is_idle() && playback.misunderstood.empty() && !pairing.has_overrun;

  for (std::size_t process = 0; process < scripts.processes.size(); ++process) {
    const Script& script = scripts.processes[process];
    for (const Launch& launch : script.launches) {
      for (const std::size_t step : launch.calls) {
        bool& is_certain = predictions.processes[process][step].is_certain;
        is_certain &= predictions.can_finish;
        if (buffers_of(script, step).receive.bytes == 0) continue;
        ++(is_certain ? predictions.certain_outputs : predictions.uncertain_outputs);
      }
    }
  }
  return predictions;
}

kernels::Fill fill_for(const Script& script, std::size_t step, const Prediction& prediction,
                       std::uint64_t seed) {
  const Call& call = script.call_at(step);
  const Membership& member = script.comms.at(call.comm);
  return {.values = values_of(call.signature, member.size, hash_of(seed, prediction.key)),
          // A message's key already says whose it is.
          .rank = is_point_to_point(call.signature.function)
                      ? 0
                      : static_cast<std::uint32_t>(member.rank),
          .count = buffer_sizes(call.signature, member.size, member.rank).send};
}

kernels::Verify verify_for(const Script& script, std::size_t step, const Prediction& prediction,
                           std::uint64_t seed) {
  const Call& call = script.call_at(step);
  const Signature& signature = call.signature;
  const Membership& member = script.comms.at(call.comm);
  const std::int32_t supplier =
      suppliers_of(signature, member.rank) == Suppliers::root ? signature.peer : 0;
  // M8: an input that is longer than the count has a part for each rank.
  const bool takes_a_part = buffer_sizes(signature, member.size, supplier).send > signature.count;
  return {.values = values_of(signature, member.size, hash_of(seed, prediction.key)),
          .first_rank = static_cast<std::uint32_t>(supplier),
          .block = signature.count,
          .offset = takes_a_part ? member.rank * signature.count : 0,
          .count =
              prediction.is_certain ? buffer_sizes(signature, member.size, member.rank).receive : 0,
          .salt = hash_of(prediction.key, member.rank),
          .label = static_cast<std::uint32_t>(step)};
}

}  // namespace ranktape::gpu
