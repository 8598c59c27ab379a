#include "properties/model/scenario.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <ostream>
#include <string>

namespace ranktape::properties {
namespace {

constexpr std::array kStreamNames = {"first", "second", "blocking", "per_thread", "legacy"};
constexpr std::array kCommNames = {"world", "subgroup", "gloo"};
static_assert(kStreamNames.size() == kStreams.size() && kCommNames.size() == kComms.size());

std::string describe_call(const Instruction& call) {
  const Signature& signature = call.signature;
  std::string text =
      fmt::format("{}.{} {} {}", kCommNames[static_cast<int>(call.comm)],
                  name_of(signature.function), signature.count, name_of(signature.type));
  if (has_reduction(signature.function)) text += fmt::format(" {}", name_of(signature.reduction));
  if (signature.peer != kNoPeer) text += fmt::format(" peer {}", signature.peer);
  if (signature.tag != 0) text += fmt::format(" tag {}", signature.tag);
  if (call.comm != Comm::gloo) text += fmt::format(" on {}", kStreamNames[call.stream]);
  return text;
}

std::string describe(const Instruction& instruction) {
  const char* stream = kStreamNames[instruction.stream];
  switch (instruction.op) {
    case Op::call: return describe_call(instruction);
    case Op::group_start: return "group_start";
    case Op::group_end: return "group_end";
    case Op::wait_gloo: return fmt::format("wait_gloo {} calls ago", instruction.calls_ago);
    case Op::compute: return fmt::format("compute on {}", stream);
    case Op::copy_to_host: return "copy_to_host";
    case Op::free: return "free";
    case Op::record_event: return fmt::format("record_event {} on {}", instruction.event, stream);
    case Op::wait_event: return fmt::format("wait_event {} on {}", instruction.event, stream);
    case Op::sync_stream: return fmt::format("sync_stream {}", stream);
    case Op::sync_event: return fmt::format("sync_event {}", instruction.event);
    case Op::sync_device: return "sync_device";
  }
  return "?";
}

}  // namespace

std::vector<int> Scenario::members(Comm comm) const {
  if (comm == Comm::subgroup) return subgroup;
  std::vector<int> ranks(programs.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

int awaited_line(const Program& program, int line) {
  int to_skip = program[line].calls_ago;
  for (int earlier = line - 1; earlier >= 0; --earlier) {
    if (program[earlier].is_gloo_call() && to_skip-- == 0) return earlier;
  }
  return -1;
}

std::ostream& operator<<(std::ostream& out, const Scenario& scenario) {
  const Rules& rules = scenario.rules;
  out << fmt::format(
      "send_buffer_bytes={} collectives_wait_for_all={} peer_connect_blocks={}\n"
      "collective_connect_blocks={} queue_depth={} kernel_slots={} implicit_launch_order={}\n"
      "free_blocks={} subgroup={}\n",
      rules.send_buffer_bytes, rules.collectives_wait_for_all, rules.peer_connect_blocks,
      rules.collective_connect_blocks, rules.queue_depth, rules.kernel_slots,
      rules.implicit_launch_order, rules.free_blocks, scenario.subgroup);
  for (std::size_t rank = 0; rank < scenario.programs.size(); ++rank) {
    out << "rank " << rank << "\n";
    const Program& program = scenario.programs[rank];
    for (std::size_t line = 0; line < program.size(); ++line) {
      out << fmt::format("  {}:{:<3} {}\n", rank, line, describe(program[line]));
    }
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Fate& fate) {
  out << (fate.finishes ? "finishes" : "is stuck") << ", having completed {";
  for (const Site& site : fate.completed) out << ' ' << site.rank << ':' << site.line;
  return out << " }";
}

}  // namespace ranktape::properties
