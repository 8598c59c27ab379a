#include "properties/model/recording.hpp"

#include <algorithm>
#include <utility>

namespace ranktape::model {
namespace {

constexpr ThreadId kSecondThread = 1;
constexpr ThreadId kWatchdogThread = 2;
constexpr std::uint64_t kBufferBytes = 1U << 20U;

std::uint64_t shared_address(int device, int buffer) {
  return static_cast<std::uint64_t>(1 + device) << 32U | buffer * kBufferBytes;
}

std::uint64_t private_address(Site site, int part) {
  return static_cast<std::uint64_t>(8 + site.host) << 32U | (2 * site.line + part) * kBufferBytes;
}

}  // namespace

Recording::Recording(const Scenario& scenario)
    : scenario_(scenario), pairing_(scenario), entries_(scenario.programs.size()) {
  for (ProcessId process = 0; process <= process_of(scenario.rank_count() - 1); ++process) {
    trace_.tapes.push_back({.id = process + 1});
  }
  std::vector<std::vector<Draft>> drafts;
  std::size_t longest = 0;
  for (int host = 0; host < scenario.rank_count(); ++host) {
    longest = std::max(longest, drafts.emplace_back(drafts_of(host)).size());
  }
  // Two threads of a process are in their n-th calls together.
  for (std::size_t turn = 0; turn < longest; ++turn) {
    for (int host = 0; host < scenario.rank_count(); ++host) {
      if (turn < drafts[host].size()) append_call(host, std::move(drafts[host][turn]));
    }
    for (int host = 0; host < scenario.rank_count(); ++host) {
      if (turn < drafts[host].size()) append_return(host);
    }
  }
  job_.world_size = scenario.rank_count();
  for (int rank = 0; rank < scenario.rank_count(); ++rank) {
    if (device_of(rank) == 0)
      job_.workers.push_back({.tape = &trace_.tapes[process_of(rank)], .rank = rank});
  }
}

void Recording::finish() {
  for (const auto& [origin, site] : sites_) {
    if (pairing_.matches().contains(site) || pairing_.is_local_copy(site))
      append(site.host, 0, Complete{origin.event});
  }
  for (Tape& tape : trace_.tapes) tape.events.push_back({.body = Exit{}});
}

ProcessId Recording::process_of(int rank) const {
  return scenario_.hosting == Hosting::two_processes ? rank : std::max(rank - 1, 0);
}

int Recording::device_of(int rank) const {
  return scenario_.hosting != Hosting::two_processes && rank == 1 ? 1 : 0;
}

StreamId Recording::stream_id(int rank, int stream) const {
  return 1 + 2 * stream + device_of(rank);
}

CommId Recording::comm_of(int rank, Handle handle) const {
  return 1 + device_of(rank) * kHandleCount + handle;
}

std::vector<Recording::Draft> Recording::drafts_of(int host) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < scenario_.rank_count(); ++rank) {
    if (scenario_.host_of(rank) == host) ranks.push_back(rank);
  }
  if (ranks.empty()) return {};

  const ThreadId thread = device_of(host) == 0 ? 0 : kSecondThread;
  std::vector<Draft> drafts;
  const auto set_up = [&](EventBody body) { drafts.push_back({{}, thread, std::move(body)}); };
  const auto create_stream = [&](int rank, int stream) {
    set_up(StreamCreate{stream_id(rank, stream), device_of(rank), kStreams[stream % kStreamCount]});
  };
  for (const int rank : ranks) {
    for (int stream = 0; stream < kStreamCount; ++stream) create_stream(rank, stream);
  }
  for (const Handle handle : {kWorld, kSubgroup}) {
    set_up(GroupStart{});
    for (const int rank : ranks) {
      const bool is_member = pairing_.communicators().seat(rank, handle).communicator >= 0;
      set_up(is_member ? creation_of(rank, handle) : Notice{"not a member"});
    }
    set_up(GroupEnd{});
  }
  if (scenario_.hosting == Hosting::two_threads) {
    // The machine tells threads apart from their first calls on. This one launches nothing.
    set_up(GroupStart{});
    set_up(
        Call{.comm = comm_of(host, kWorld),
             .stream = stream_id(host, 0),
             .signature = {.function = Function::all_gather, .type = DataType::int8, .count = 1}});
    set_up(GroupEnd{.launches = false});
  }
  if (scenario_.hosting == Hosting::two_processes) set_up(creation_of(host, kGloo));

  const Program& program = scenario_.programs[host];
  for (int line = 0; line < std::ssize(program); ++line) {
    if (program[line].op == Op::destroy_stream)
      create_stream(program[line].rank, stream_at(program, line) + kStreamCount);
  }

  for (int line = 0; line < std::ssize(program); ++line) {
    const Site site{host, line};
    const Instruction& instruction = scenario_.at(site);
    const ThreadId own = instruction.is_on_helper ? kSecondThread : thread;
    drafts.push_back({site, instruction.op == Op::abort ? kWatchdogThread : own, event_of(site)});
  }
  return drafts;
}

EventBody Recording::creation_of(int rank, Handle handle) const {
  const Communicators& communicators = pairing_.communicators();
  const Seat& seat = communicators.seat(rank, handle);
  return CommCreate{.comm = comm_of(rank, handle),
                    .backend = handle == kGloo ? Backend::gloo : Backend::nccl,
                    .key = static_cast<std::uint64_t>(handle) + 1,
                    .size = static_cast<std::int32_t>(communicators.members(seat).size()),
                    .rank = communicators.place_of(rank, seat),
                    .device = handle == kGloo ? -1 : device_of(rank)};
}

EventBody Recording::event_of(Site site) const {
  const Instruction& instruction = scenario_.at(site);
  const int device = device_of(instruction.rank);
  const Program& program = scenario_.programs[site.host];
  const StreamId stream = stream_id(instruction.rank, stream_at(program, site.line));
  const CudaEventId event = 1 + 2 * event_at(program, site.line) + device_of(site.host);
  const CommId comm = comm_of(instruction.rank, instruction.comm);
  const CommId child = comm_of(instruction.rank, instruction.child);
  const auto address = [&](int part) {
    const int buffer = part == 0 ? instruction.input : instruction.output;
    return instruction.offset +
           (buffer == 0 ? private_address(site, part) : shared_address(device, buffer));
  };
  switch (instruction.op) {
    case Op::call:
      return Call{.comm = comm,
                  .stream = instruction.is_gloo_call() ? 0 : stream,
                  .signature = instruction.signature,
                  .send_address = address(0),
                  .receive_address = address(1)};
    case Op::group_start: return GroupStart{};
    case Op::group_end: return GroupEnd{};
    case Op::wait_gloo: return Notice{"no wait"};  // until the call has its index
    case Op::create:
      return CommCreate{.comm = child,
                        .key = static_cast<std::uint64_t>(instruction.child) + 1,
                        .size = scenario_.rank_count(),
                        .rank = instruction.rank,
                        .device = device,
                        .gpu = instruction.borrows_gpu ? 1U : 1U + instruction.rank,
                        .is_blocking = instruction.is_blocking};
    case Op::split:
      return CommSplit{.comm = instruction.color == -1 ? 0 : child,
                       .parent = comm,
                       .color = instruction.color,
                       .key = instruction.key,
                       .is_blocking = instruction.is_blocking};
    case Op::shrink:
      return CommShrink{.comm = child,
                        .parent = comm,
                        .excluded = {instruction.excluded},
                        .aborts_parent = instruction.aborts_parent,
                        .is_blocking = instruction.is_blocking};
    case Op::finalize: return CommEnd{comm, Ending::finalize};
    case Op::destroy: return CommEnd{comm, Ending::destroy};
    case Op::abort: return CommEnd{comm, Ending::abort};
    case Op::compute:
      if (instruction.input == 0 && instruction.output == 0) return Work{.stream = stream};
      return Access{.stream = stream, .regions = {{address(0), 4}, {address(1), 4, true}}};
    case Op::copy:
      return Copy{.stream = stream,
                  .from = instruction.from,
                  .to = instruction.to,
                  .is_async = instruction.is_async,
                  .bytes = 4,
                  .from_address = address(0),
                  .to_address = address(1)};
    case Op::free: return Free{.device = device, .address = address(0)};
    case Op::record_event: return EventRecord{.event = event, .stream = stream};
    case Op::wait_event: return StreamWait{.stream = stream, .event = event};
    case Op::sync_stream: return Synchronize{Target::stream, stream};
    case Op::sync_event: return Synchronize{Target::event, event};
    case Op::sync_device: return Synchronize{Target::device, static_cast<std::uint32_t>(device)};
    case Op::query_stream: return QueryDone{Target::stream, stream};
    case Op::query_event: return QueryDone{Target::event, event};
    case Op::destroy_stream: return StreamDestroy{stream};
    case Op::destroy_event: return EventDestroy{event};
  }
  return Unknown{};
}

Origin Recording::append(int host, ThreadId thread, EventBody body) {
  std::vector<Event>& events = trace_.tapes[process_of(host)].events;
  events.push_back({.thread = thread, .body = std::move(body)});
  return {process_of(host), events.size() - 1};
}

void Recording::append_call(int host, Draft draft) {
  std::vector<Entry>& entries = entries_[host];
  Origin early_bound;
  if (draft.site) {
    const Instruction& instruction = scenario_.at(*draft.site);
    const Communicators& communicators = pairing_.communicators();
    if (instruction.op == Op::wait_gloo) {
      const int line = awaited_line(scenario_.programs[host], draft.site->line);
      if (line >= 0) draft.body = WaitCall{(entries.end() - (draft.site->line - line))->call.event};
    }
    if (instruction.uses_comm()) {
      const Seat& seat = communicators.seat(instruction);
      const CommId comm = comm_of(instruction.rank, instruction.comm);
      if (seat.creation && scenario_.at(*seat.creation).op == Op::split &&
          bound_.emplace(process_of(host), comm).second) {
        const Origin bound =
            append(host, draft.thread,
                   CommBound{.comm = comm,
                             .size = static_cast<std::int32_t>(communicators.members(seat).size()),
                             .rank = communicators.place_of(instruction.rank, seat)});
        if (!seat.is_blocking) early_bound = bound;
      }
    }
  }
  const Origin call = append(host, draft.thread, std::move(draft.body));
  entries.push_back({.site = draft.site, .early_bound = early_bound, .call = call});
  if (draft.site) sites_[call] = *draft.site;
}

void Recording::append_return(int host) {
  Entry& entry = entries_[host].back();
  const bool is_refused =
      entry.site &&
      (pairing_.refusals().contains(*entry.site) ||
       (scenario_.at(*entry.site).is_nccl_call() && !pairing_.has_valid_arguments(*entry.site)));
  entry.end = append(host, at(entry.call).thread,
                     Return{is_refused ? Result::invalid_usage : Result::success});
}

}  // namespace ranktape::model
