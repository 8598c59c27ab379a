#include "properties/jobs/script.hpp"

#include <utility>

#include "traces/hash.hpp"

namespace ranktape::jobs {

Script::Script(const Program& program, std::span<const Edit> edits, Vocabulary& words, int role)
    : program_(program),
      job_(program.job),
      edits_(edits),
      words_(words),
      role_(role),
      rank_(program.rank_of(role)),
      device_(job_.has_streams() ? "cuda:" + std::to_string(rank_ % kGpusPerHost) : "cpu") {}

std::span<const EventBody> Script::next_phase() {
  first_ += events_.size();
  events_.clear();
  event_count_ = 1;  // the first is for forks, and the others come from a pool
  for (const Action& action : edited_actions(program_, edits_, role_, phase_)) {
    if (departure_ == Departure::none) perform(action);
  }
  ++phase_;
  return events_;
}

void Script::perform(const Action& action) {
  switch (action.act) {
    case Act::join: return join(action);
    case Act::call: return call(action);
    case Act::compute: return compute(action);
    case Act::wait: return wait(action);
    case Act::synchronize: return synchronize();
    case Act::finish: return finish();
    case Act::misuse_nccl:
      add(Call{1,
               kMainStream,
               {Function::send, DataType::float32, Reduction::unknown, job_.ranks(), 0, 1},
               0,
               0,
               words_.stack(action.line)});
      add(Return{Result::invalid_argument});
      return;
    case Act::raise:
    case Act::exit:
    case Act::die:
    case Act::stall: return leave(action);
    default:
      if (job_.has_framework()) annotate(action);
  }
}

void Script::join(const Action& action) {
  const int axis = action.axis;
  const CommId comm = axis + 1;
  const Roster& roster = words_.roster(axis, role_, action.twist == Twist::other_members);
  rosters_.push_back(&roster);
  const auto size = static_cast<std::int32_t>(roster.ranks.size());
  const std::int32_t device = job_.has_streams() ? rank_ % kGpusPerHost : -1;
  const Ref<Stack> stack = words_.stack(action.line);
  if (job_.has_framework()) {
    if (axis == 0) add(Identity{rank_, job_.ranks(), 1});
    add(GroupJoin{comm, roster.definition, stack});
  }
  if (axis > 0 && job_.splits_communicators && job_.has_streams()) {
    add_blocking(CommSplit{comm, 1, program_.axes[axis].group_of[role_], rank_, true, stack});
    add(CommBound{comm, size, roster.place_of(rank_)});
  } else {
    const std::uint64_t gpu = action.twist == Twist::shared_gpu ? 1 : hash_of(rank_);
    add_blocking(CommCreate{comm, job_.has_streams() ? Backend::nccl : Backend::gloo, roster.key,
                            size, roster.place_of(rank_), device, job_.has_streams() ? gpu : 0,
                            true, stack});
  }
  if (!job_.has_streams()) return;
  if (axis == 0) {
    add(StreamCreate{kMainStream, device, StreamKind::legacy});
    add(StreamCreate{kSideStream, device});
  }
  add(StreamCreate{stream_of_axis(axis), device});
}

void Script::synchronize() {
  if (job_.has_streams()) {
    add_blocking(Synchronize{Target::device, static_cast<std::uint32_t>(rank_ % kGpusPerHost)});
    for (const EventIndex done : std::exchange(unconfirmed_, {})) add(Complete{done});
  }
  for (Fingerprints& answer : std::exchange(unanswered_, {})) add(std::move(answer));
}

void Script::finish() {
  if (job_.has_framework() && program_.has_model()) sample(true);
  synchronize();
  for (CommId comm = rosters_.size(); comm > 0; --comm) add_blocking(CommEnd{comm});
  add(Exit{});
  departure_ = Departure::finished;
}

void Script::leave(const Action& action) {
  if (action.act == Act::raise) {
    raise(action.twist == Twist::about_device   ? "Expected all tensors to be on the same device"
          : action.twist == Twist::about_layout ? "params[0] appears not to match"
                                                : "the step failed",
          action.line);
  } else if (action.act == Act::exit) {
    const bool has_failed = action.twist == Twist::failing_status;
    if (job_.has_framework()) add(ExitCalled{words_.stack(action.line)});
    add(Exit{has_failed ? 3 : 0});
    departure_ = has_failed ? Departure::failed : Departure::finished;
  } else if (action.act == Act::die) {
    departure_ = action.twist == Twist::segfault ? Departure::crashed : Departure::killed;
  } else {
    departure_ = Departure::stalled;
  }
}

void Script::raise(const std::string& message, Line line, Ref<FailedLayer> layer) {
  Catalog& catalog = words_.catalog;
  add(Exception{catalog.text("RuntimeError"), catalog.text(message), words_.stack(line), false,
                false, layer});
  add(Exit{1});
  departure_ = Departure::failed;
}

EventIndex Script::add(EventBody event) {
  events_.push_back(std::move(event));
  return first_ + events_.size() - 1;
}

void Script::add_blocking(EventBody event) {
  add(std::move(event));
  add(Return{});
}

}  // namespace ranktape::jobs
