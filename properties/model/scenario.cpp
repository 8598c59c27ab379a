#include "properties/model/scenario.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>
#include <string>

namespace ranktape::model {
namespace {

constexpr std::array kStreamNames = {"first", "second", "blocking", "per_thread", "legacy"};
constexpr std::array kHandleNames = {"world", "subgroup", "gloo", "a", "b", "c"};
constexpr std::array kMemoryNames = {"unknown", "device", "pinned", "pageable"};
constexpr std::array kHostingNames = {"two_processes", "two_threads", "one_thread"};
static_assert(kStreamNames.size() == kStreams.size() && kHandleNames.size() == kHandleCount);

std::string describe_call(const Instruction& call) {
  const Signature& signature = call.signature;
  std::string text =
      fmt::format("{}.{} {} {}", kHandleNames[call.comm], name_of(signature.function),
                  signature.count, name_of(signature.type));
  if (has_reduction(signature.function)) text += fmt::format(" {}", name_of(signature.reduction));
  if (signature.peer != kNoPeer) text += fmt::format(" peer {}", signature.peer);
  if (signature.tag != 0) text += fmt::format(" tag {}", signature.tag);
  if (call.comm != kGloo) text += fmt::format(" on {}", kStreamNames[call.stream]);
  return text;
}

std::string describe(const Instruction& instruction) {
  const char* stream = kStreamNames[instruction.stream];
  const char* comm = kHandleNames[instruction.comm];
  const char* child = kHandleNames[instruction.child];
  switch (instruction.op) {
    case Op::call: return describe_call(instruction);
    case Op::group_start: return "group_start";
    case Op::group_end: return "group_end";
    case Op::wait_gloo: return fmt::format("wait_gloo {} calls ago", instruction.calls_ago);
    case Op::create:
      return fmt::format("{} = create{}", child, instruction.borrows_gpu ? " on GPU 0" : "");
    case Op::split:
      return fmt::format("{} = {}.split color {} key {}", child, comm, instruction.color,
                         instruction.key);
    case Op::shrink:
      return fmt::format("{} = {}.shrink without {}{}", child, comm, instruction.excluded,
                         instruction.aborts_parent ? ", aborting" : "");
    case Op::finalize: return fmt::format("{}.finalize", comm);
    case Op::destroy: return fmt::format("{}.destroy", comm);
    case Op::abort: return fmt::format("{}.abort", comm);
    case Op::compute:
      return fmt::format("compute{} on {}", instruction.never_ends ? " for ever" : "", stream);
    case Op::copy:
      return fmt::format("copy{} {} to {} on {}", instruction.is_async ? "_async" : "",
                         kMemoryNames[static_cast<int>(instruction.from)],
                         kMemoryNames[static_cast<int>(instruction.to)], stream);
    case Op::free: return "free";
    case Op::record_event: return fmt::format("record_event {} on {}", instruction.event, stream);
    case Op::wait_event: return fmt::format("wait_event {} on {}", instruction.event, stream);
    case Op::sync_stream: return fmt::format("sync_stream {}", stream);
    case Op::sync_event: return fmt::format("sync_event {}", instruction.event);
    case Op::sync_device: return "sync_device";
    case Op::query_stream: return fmt::format("query_stream {}", stream);
    case Op::query_event: return fmt::format("query_event {}", instruction.event);
    case Op::destroy_stream: return fmt::format("destroy_stream {}", stream);
    case Op::destroy_event: return fmt::format("destroy_event {}", instruction.event);
  }
  return "?";
}

}  // namespace

std::vector<Site> Scenario::sites() const {
  std::vector<Site> all;
  for (int host = 0; host < rank_count(); ++host) {
    for (int line = 0; line < std::ssize(programs[host]); ++line) all.push_back({host, line});
  }
  return all;
}

bool Scenario::has(const std::function<bool(const Instruction&)>& is_wanted) const {
  return std::ranges::any_of(
      programs, [&](const Program& program) { return std::ranges::any_of(program, is_wanted); });
}

int awaited_line(const Program& program, int line) {
  int to_skip = program[line].calls_ago;
  for (int earlier = line - 1; earlier >= 0; --earlier) {
    if (program[earlier].is_gloo_call() && to_skip-- == 0) return earlier;
  }
  return -1;
}

int stream_at(const Program& program, int line) {
  const Instruction& user = program[line];
  return user.stream + kStreamCount * std::count_if(program.begin(), program.begin() + line,
                                                    [&](const Instruction& each) {
                                                      return each.op == Op::destroy_stream &&
                                                             each.rank == user.rank &&
                                                             each.stream == user.stream;
                                                    });
}

int event_at(const Program& program, int line) {
  const Instruction& user = program[line];
  return user.event + kHostEventCount * std::count_if(program.begin(), program.begin() + line,
                                                      [&](const Instruction& each) {
                                                        return each.op == Op::destroy_event &&
                                                               each.event == user.event;
                                                      });
}

std::ostream& operator<<(std::ostream& out, const Site& site) {
  return out << site.host << ':' << site.line;
}

std::ostream& operator<<(std::ostream& out, const Scenario& scenario) {
  const Rules& rules = scenario.rules;
  out << fmt::format(
      "send_buffer_bytes={} collectives_wait_for_all={} peer_connect_blocks={}\n"
      "collective_connect_blocks={} queue_depth={} kernel_slots={} slots_go_in_order={}\n"
      "collectives_keep_order={} implicit_launch_order={} free_blocks={}\n"
      "ranks={} hosting={} subgroup={}\n",
      rules.send_buffer_bytes, rules.collectives_wait_for_all, rules.peer_connect_blocks,
      rules.collective_connect_blocks, rules.queue_depth, rules.kernel_slots,
      rules.slots_go_in_order, rules.collectives_keep_order, rules.implicit_launch_order,
      rules.free_blocks, scenario.rank_count(), kHostingNames[static_cast<int>(scenario.hosting)],
      scenario.subgroup);
  for (const Site site : scenario.sites()) {
    const Instruction& instruction = scenario.at(site);
    out << "  " << site << '\t' << describe(instruction);
    if (instruction.is_creation() && !instruction.is_blocking) out << ", non-blocking";
    if (instruction.input != 0) out << ", from buffer " << instruction.input;
    if (instruction.output != 0) out << ", to buffer " << instruction.output;
    if (instruction.offset != 0) out << " at " << instruction.offset;
    if (instruction.rank != site.host) out << ", as rank " << instruction.rank;
    out << (instruction.is_on_helper ? ", on the helper\n" : "\n");
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Fate& fate) {
  out << (fate.finishes ? "finishes" : "is stuck") << ", having completed {";
  for (const Site& site : fate.completed) out << ' ' << site;
  out << " }, with hosts blocked at {";
  for (const Site& site : fate.blocked) out << ' ' << site;
  return out << " }";
}

std::ostream& operator<<(std::ostream& out, const Answers& answers) {
  out << "refuses {";
  for (const Site& site : answers.refusals) out << ' ' << site;
  out << " }, and places {";
  for (const auto& [site, place] : answers.places) {
    out << ' ' << site << " as " << place.second << '/' << place.first;
  }
  return out << " }";
}

}  // namespace ranktape::model
