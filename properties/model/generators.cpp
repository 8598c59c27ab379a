#include "properties/model/generators.hpp"

#include <rapidcheck.h>

#include <algorithm>
#include <initializer_list>
#include <random>
#include <set>
#include <utility>
#include <vector>

namespace ranktape::properties {
namespace {

bool closes_its_groups(const Program& program) {
  int depth = 0;
  for (const Instruction& instruction : program) {
    if (instruction.op == Op::group_start) ++depth;
    if (instruction.op == Op::group_end && depth > 0) --depth;
  }
  return depth == 0;
}

// Makes a scenario from a seed. RapidCheck's own draws would take most of the property's time.
class Author {
 public:
  explicit Author(std::uint64_t seed) : random_(seed) {}

  Scenario write() {
    scenario_.rules = draw_rules();
    scenario_.programs.resize(2 + below(3));
    std::vector<int> candidates = scenario_.members(Comm::world);
    const std::size_t outsiders = one_in(3) ? below(candidates.size()) : 0;
    while (candidates.size() > outsiders) {
      const auto member = candidates.begin() + below(candidates.size());
      scenario_.subgroup.push_back(*member);
      candidates.erase(member);
    }
    const int phrases = 2 + below(must_be_small() ? 6 : 12);
    for (; phrase_ < phrases; ++phrase_) add_phrase(0);
    for (int slips = below(5); slips > 0; --slips) add_slip();
    return scenario_;
  }

 private:
  // The model tries every order in which kernels can take scarce slots.
  bool must_be_small() const { return scenario_.rules.kernel_slots != 0; }

  // ---- Draws ----

  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == count - 1; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  int draw_stream() { return one_in(2) ? below(kStreams.size()) : below(2); }
  std::uint64_t draw_count() { return one_of({1, 1, 2, 2, 1000, 0}); }
  DataType draw_type() { return one_of({DataType::float32, DataType::int32, DataType::float64}); }

  Function draw_collective() {
    return one_of({Function::all_reduce, Function::broadcast, Function::reduce,
                   Function::all_gather, Function::reduce_scatter});
  }

  Rules draw_rules() {
    Rules rules;
    if (one_in(4)) return rules;
    if (one_in(3)) rules.send_buffer_bytes = 8;
    rules.collectives_wait_for_all = !one_in(3);
    rules.peer_connect_blocks = !one_in(2);
    rules.collective_connect_blocks = one_in(4);
    if (one_in(4)) rules.queue_depth = 1 + below(2);
    if (one_in(5)) rules.kernel_slots = 1;
    rules.implicit_launch_order = one_in(5);
    rules.free_blocks = one_in(2);
    return rules;
  }

  // ---- Phrases ----

  void add_phrase(int depth) {
    const int kind = below(depth < 2 ? 20 : 17);
    if (kind < 5) return add_collective();
    if (kind < 8) return add_message();
    if (kind < 10) return add_ring();
    if (kind < 15) return add_local();
    if (kind < 17) return add_handover();
    add_for_all({.op = Op::group_start});
    for (int parts = 1 + below(3); parts > 0; --parts) add_phrase(depth + 1);
    add_for_all({.op = Op::group_end});
  }

  Instruction draw_call(Function function) {
    const Comm comm =
        one_of({Comm::world, Comm::world, Comm::subgroup, Comm::subgroup, Comm::gloo});
    Instruction call{.op = Op::call, .stream = draw_stream(), .comm = comm};
    call.signature = {.function = function, .type = draw_type(), .count = draw_count()};
    if (has_reduction(function)) call.signature.reduction = Reduction::sum;
    if (has_root(function)) call.signature.peer = below(scenario_.members(comm).size());
    if (comm == Comm::gloo && is_point_to_point(function)) call.signature.tag = below(2);
    return call;
  }

  void add(int rank, Instruction instruction) {
    instruction.phrase = phrase_;
    scenario_.programs[rank].push_back(instruction);
  }

  void add_for_all(const Instruction& instruction) {
    for (const int rank : scenario_.members(Comm::world)) add(rank, instruction);
  }

  // `member` and `peer` are ranks of the call's communicator.
  void add_call(Instruction call, int member, Function function, int peer) {
    call.signature.function = function;
    call.signature.peer = peer;
    add(scenario_.members(call.comm)[member], call);
  }

  void maybe_wait(const Instruction& call) {
    if (call.comm == Comm::gloo && !one_in(3)) add_for_all({.op = Op::wait_gloo});
  }

  void add_collective() {
    Instruction call = draw_call(draw_collective());
    for (const int rank : scenario_.members(call.comm)) {
      if (one_in(4)) call.stream = draw_stream();
      add(rank, call);
    }
    maybe_wait(call);
  }

  void add_message() {
    const Instruction call = draw_call(Function::send);
    const int size = static_cast<int>(scenario_.members(call.comm).size());
    const int sender = below(size);
    const bool is_to_self = size == 1 || (call.comm != Comm::gloo && one_in(8));  // M14
    const int receiver = is_to_self ? sender : (sender + 1 + below(size - 1)) % size;
    if (is_to_self) add_for_all({.op = Op::group_start});
    add_call(call, sender, Function::send, receiver);
    add_call(call, receiver, Function::recv, sender);
    if (is_to_self) add_for_all({.op = Op::group_end});
    maybe_wait(call);
  }

  // Everyone sends, then receives. Without a group that rests on buffering, up to M15's slots.
  void add_ring() {
    const Instruction call = draw_call(Function::send);
    const int size = static_cast<int>(scenario_.members(call.comm).size());
    const bool is_grouped = !one_in(scenario_.rules.send_buffer_bytes == 0 ? 8 : 2);
    const int messages = is_grouped || must_be_small() ? one_of({1, 1, 2}) : one_of({1, 8, 9});
    if (is_grouped) add_for_all({.op = Op::group_start});
    for (int member = 0; member < size; ++member) {
      for (int i = 0; i < messages; ++i)
        add_call(call, member, Function::send, (member + 1) % size);
      for (int i = 0; i < messages; ++i) {
        add_call(call, member, Function::recv, (member + size - 1) % size);
      }
    }
    if (is_grouped) add_for_all({.op = Op::group_end});
    maybe_wait(call);
  }

  void add_local() {
    const Op op = one_of({Op::compute, Op::compute, Op::compute, Op::sync_stream, Op::sync_stream,
                          Op::sync_event, Op::sync_device, Op::record_event, Op::wait_event,
                          Op::wait_gloo, Op::copy_to_host, Op::free});
    add_for_all(
        {.op = op, .stream = draw_stream(), .event = below(kEventCount), .calls_ago = below(2)});
  }

  void add_handover() {
    const int event = below(kEventCount);
    add_for_all({.op = Op::record_event, .stream = draw_stream(), .event = event});
    add_for_all({.op = Op::wait_event, .stream = draw_stream(), .event = event});
  }

  // ---- Slips ----

  void change_an_argument(Instruction& call, int size) {
    Signature& signature = call.signature;
    const bool is_message = is_point_to_point(signature.function);
    switch (below(6)) {
      case 0: signature.count = draw_count(); break;
      case 1: signature.type = draw_type(); break;
      case 2:  // the same bytes, if it can (M4)
        signature.count = signature.count * size_of(signature.type) / 4;
        signature.type = DataType::int32;
        break;
      case 3:
        if (has_reduction(signature.function)) signature.reduction = Reduction::max;
        if (is_message && call.is_gloo_call()) signature.tag = 1 - signature.tag;
        break;
      case 4:  // NCCL may also be given a rank that does not exist (M2)
        if (call.is_gloo_call() ? has_root(signature.function) : signature.peer != kNoPeer) {
          signature.peer = below(call.is_gloo_call() ? size : size + 1);
        }
        break;
      default:
        if (is_message) break;
        signature.function = draw_collective();
        signature.peer = has_root(signature.function) ? 0 : kNoPeer;
        signature.reduction =
            has_reduction(signature.function) ? Reduction::sum : Reduction::unknown;
    }
  }

  void add_slip() {
    Program& original = scenario_.programs[below(scenario_.programs.size())];
    if (original.empty()) return;
    Program program = original;
    const auto victim = program.begin() + below(program.size());
    const int kind = below(5);
    if (kind == 0) {
      program.erase(victim);
    } else if (kind < 3 && victim->op == Op::call) {
      change_an_argument(*victim, static_cast<int>(scenario_.members(victim->comm).size()));
    } else {  // it comes late
      const auto later = std::min<std::ptrdiff_t>(2 + below(6), program.end() - victim);
      std::rotate(victim, victim + 1, victim + later);
    }
    if (closes_its_groups(program)) original = program;
  }

  std::mt19937_64 random_;
  Scenario scenario_;
  int phrase_ = 0;
};

// ---- Shrinking ----

class Shrinks {
 public:
  explicit Shrinks(const Scenario& scenario) : scenario_(scenario) {
    drop_phrases();
    for (std::size_t rank = 0; rank < scenario.programs.size(); ++rank) drop_instructions(rank);
    reset(&Rules::send_buffer_bytes);
    reset(&Rules::collectives_wait_for_all);
    reset(&Rules::peer_connect_blocks);
    reset(&Rules::collective_connect_blocks);
    reset(&Rules::queue_depth);
    reset(&Rules::kernel_slots);
    reset(&Rules::implicit_launch_order);
    reset(&Rules::free_blocks);
  }

  rc::Seq<Scenario> take() { return rc::seq::fromContainer(std::move(shrinks_)); }

 private:
  void offer(Scenario scenario) {
    if (std::all_of(scenario.programs.begin(), scenario.programs.end(), closes_its_groups)) {
      shrinks_.push_back(std::move(scenario));
    }
  }

  void drop_phrases() {
    std::set<int> phrases;
    for (const Program& program : scenario_.programs) {
      for (const Instruction& instruction : program) phrases.insert(instruction.phrase);
    }
    for (const int phrase : phrases) {
      Scenario shorter = scenario_;
      for (Program& program : shorter.programs) {
        std::erase_if(program, [&](const Instruction& step) { return step.phrase == phrase; });
      }
      offer(std::move(shorter));
    }
  }

  // One at a time, or a group's two brackets.
  void drop_instructions(std::size_t rank) {
    const Program& program = scenario_.programs[rank];
    for (auto first = std::ssize(program) - 1; first >= 0; --first) {
      for (auto second = first; second < std::ssize(program); ++second) {
        const bool is_group =
            program[first].op == Op::group_start && program[second].op == Op::group_end;
        if (second != first && !is_group) continue;
        Scenario shorter = scenario_;
        Program& edited = shorter.programs[rank];
        edited.erase(edited.begin() + second);
        if (is_group) edited.erase(edited.begin() + first);
        offer(std::move(shorter));
      }
    }
  }

  template <class T>
  void reset(T Rules::*rule) {
    Scenario plainer = scenario_;
    plainer.rules.*rule = Rules{}.*rule;
    if (plainer.rules != scenario_.rules) offer(std::move(plainer));
  }

  const Scenario& scenario_;
  std::vector<Scenario> shrinks_;
};

}  // namespace

rc::Gen<Scenario> scenarios() {
  return rc::gen::shrink(
      rc::gen::map(seeds(), [](std::uint64_t seed) { return Author(seed).write(); }),
      [](const Scenario& scenario) { return Shrinks(scenario).take(); });
}

rc::Gen<std::uint64_t> seeds() {
  return rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()));
}

}  // namespace ranktape::properties
