#include "properties/model/author.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "properties/model/reference_communicators.hpp"
#include "properties/model/well_formed.hpp"

namespace ranktape::model {
namespace {

// The job's ranks, in a communicator's order.
using Team = std::vector<int>;

// A scenario that does a little of everything rarely turns on any one rule. So most dwell on a few.
enum class Theme : std::uint8_t {
  everything,
  streams,
  arguments,
  messages,
  gloo,
  communicators,
  threads,
  contention
};

// RapidCheck's own draws would take most of a property's time.
class Author {
 public:
  Author(Shape shape, std::uint64_t seed) : shape_(shape), random_(seed) {}

  Scenario write() {
    draw_setting();
    for (int rank = 0; rank < scenario_.rank_count() && theme_ == Theme::streams && may_be_live();
         ++rank)
      add_stall();
    const int phrases = 2 + below(shape_ == Shape::tiny                           ? 2
                                  : must_be_small() || theme_ == Theme::arguments ? 4
                                                                                  : 9);
    for (; phrase_ < phrases; ++phrase_) add_whole_phrase();
    if (hosting_ == Hosting::one_thread) join_first_two_ranks();
    if (hosting_ == Hosting::two_threads) scenario_.hosting = hosting_;
    for (int slips = below(4) + (theme_ == Theme::arguments ? 1 : 0); slips > 0; --slips)
      add_slip();
    return scenario_;
  }

 private:
  // Both models try every order in which kernels can take scarce slots.
  bool must_be_small() const {
    return shape_ == Shape::tiny ||
           (scenario_.rules.kernel_slots != 0 && !scenario_.rules.slots_go_in_order);
  }
  bool has_buffers() const { return shape_ == Shape::with_buffers; }
  bool may_be_live() const { return shape_ == Shape::any || shape_ == Shape::tiny; }

  // ---- Draws ----

  // The engine's output is the same in every standard library; the distributions' is not.
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == count - 1; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  int draw_stream() { return one_in(6) ? below(kStreams.size()) : favourite_streams_[below(2)]; }
  std::uint64_t draw_count() { return one_of({1, 1, 2, 2, 1000, 0}); }
  DataType draw_type() {
    if (!may_be_live()) return DataType::float32;  // `check` reports what M4 tolerates
    return one_of({DataType::float32, DataType::int32, DataType::float64});
  }
  int draw_buffer() { return one_in(3) ? 1 + below(3) : 0; }
  Memory draw_memory() {
    return one_of({Memory::device, Memory::device, Memory::pinned, Memory::pageable});
  }

  Function draw_collective() {
    // M9: `check` does not judge a cycle between these and messages.
    if (shape_ != Shape::replayable && one_in(4))
      return one_of({Function::all_to_all, Function::gather, Function::scatter});
    return one_of({Function::all_reduce, Function::broadcast, Function::reduce,
                   Function::all_gather, Function::reduce_scatter});
  }

  Handle draw_nccl_handle() {
    if (next_handle_ > kFirstNewHandle && one_in(2)) {
      return kFirstNewHandle + below(next_handle_ - kFirstNewHandle);
    }
    return one_of({kWorld, kSubgroup});
  }

  Rules draw_rules() {
    Rules rules;
    if (one_in(8)) return rules;
    if (theme_ == Theme::messages ? !one_in(4) : one_in(4)) rules.send_buffer_bytes = 8;
    rules.collectives_wait_for_all = one_in(2);
    rules.peer_connect_blocks = one_in(theme_ == Theme::messages ? 5 : 2);
    rules.collective_connect_blocks = one_in(4);
    if (one_in(4)) rules.queue_depth = 1 + below(2);
    if (one_in(theme_ == Theme::contention ? 2 : 6)) rules.kernel_slots = one_of({1, 1, 2});
    rules.slots_go_in_order = one_in(shape_ == Shape::tiny ? 4 : 2);
    rules.collectives_keep_order = one_in(theme_ == Theme::contention ? 2 : 6);
    rules.implicit_launch_order = one_in(6);
    rules.free_blocks = one_in(2);
    return rules;
  }

  void draw_setting() {
    theme_ = one_of({Theme::everything, Theme::everything, Theme::streams, Theme::streams,
                     Theme::arguments, Theme::arguments, Theme::messages, Theme::gloo,
                     Theme::communicators, Theme::threads, Theme::contention, Theme::contention});
    if (shape_ == Shape::replayable && one_in(2))
      theme_ = one_of({Theme::contention, Theme::messages});
    if (theme_ != Theme::contention)
      favourite_streams_ = {below(kLegacyStream), one_of({0, 1, kLegacyStream})};
    scenario_.rules = has_buffers() ? kFewestWaits : draw_rules();
    scenario_.programs.resize(2 + below(must_be_small() ? 2 : 3));
    if (theme_ != Theme::gloo && one_in(theme_ == Theme::threads ? 2 : 6))
      hosting_ = one_of({Hosting::two_threads, Hosting::one_thread});
    // The search for races lets what one thread has learnt order the work of all.
    if (has_buffers() && hosting_ == Hosting::two_threads) hosting_ = Hosting::two_processes;
    has_helper_ = hosting_ != Hosting::two_threads && (theme_ == Theme::threads || one_in(10));
    std::vector<int> candidates = teams_of(kWorld).front();
    const std::size_t outsiders =
        one_in(theme_ == Theme::streams ? 2 : 3) ? below(candidates.size()) : 0;
    while (candidates.size() > outsiders) {
      const auto member = candidates.begin() + below(candidates.size());
      scenario_.subgroup.push_back(*member);
      candidates.erase(member);
    }
  }

  // ---- Phrases ----

  void add(int rank, Instruction instruction) {
    instruction.rank = rank;
    instruction.phrase = phrase_;
    instruction.is_on_helper = is_on_helper_;
    scenario_.programs[rank].push_back(instruction);
  }

  void add_for_all(const Instruction& instruction) {
    for (int rank = 0; rank < scenario_.rank_count(); ++rank) add(rank, instruction);
  }

  // After a split, one handle stands for several communicators.
  std::vector<Team> teams_of(Handle handle) const {
    const Communicators communicators(scenario_);
    std::vector<Team> teams;
    for (int rank = 0; rank < scenario_.rank_count(); ++rank) {
      const Seat& seat = communicators.seat(rank, handle);
      if (seat.communicator >= 0 && communicators.members(seat).front() == rank) {
        teams.push_back(communicators.members(seat));
      }
    }
    return teams;
  }

  // A phrase that leaves the rules' ground is dropped.
  void add_whole_phrase() {
    const Scenario before = scenario_;
    is_on_helper_ = has_helper_ && phrase_ > 1 && one_in(2);
    const int rarity = theme_ == Theme::communicators ? 3 : theme_ == Theme::everything ? 8 : 40;
    if (next_handle_ < kHandleCount && one_in(rarity)) {
      add_creation();
    } else if (phrase_ > 1 && one_in(rarity)) {
      add_ending();
    } else {
      add_phrase(0);
    }
    if (has_buffers()) add_for_all(draw_local(Op::compute));
    scenario_ = well_formed(scenario_).value_or(before);
  }

  void add_phrase(int depth) {
    if (depth < 2 && theme_ != Theme::gloo && one_in(6)) return add_group(depth);
    const bool is_mixed = theme_ == Theme::everything || theme_ == Theme::threads || has_buffers();
    if (theme_ == Theme::streams ? !one_in(4) : one_in(is_mixed ? 3 : 8)) {
      return one_in(3) ? add_handover() : add_local();
    }
    add_communication();
  }

  void add_group(int depth) {
    const bool was_on_helper = is_on_helper_;
    add_for_all({.op = Op::group_start});
    for (int parts = 1 + below(3); parts > 0; --parts) {
      if (has_helper_ && phrase_ > 1 && one_in(2)) is_on_helper_ = !was_on_helper;  // G1
      add_phrase(depth + 1);
      is_on_helper_ = was_on_helper;
    }
    if (may_be_live() && one_in(theme_ == Theme::streams ? 2 : 20)) add_stall();  // G2
    add_for_all({.op = Op::group_end});
  }

  void add_communication() {
    const int kind =
        theme_ == Theme::messages ? 5 + below(5) : below(theme_ == Theme::contention ? 6 : 9);
    const bool is_gloo =
        hosting_ == Hosting::two_processes && (theme_ == Theme::gloo || one_in(12));
    Instruction call{
        .op = Op::call, .stream = draw_stream(), .comm = is_gloo ? kGloo : draw_nccl_handle()};
    call.signature = {.type = draw_type(), .count = draw_count()};
    for (const Team& team : teams_of(call.comm)) {
      if (kind < 5) {
        for (int count = is_gloo ? 1 + below(3) : 1; count > 0; --count) add_collective(call, team);
      } else if (is_gloo && may_be_live() && one_in(4)) {
        add_fan_in(call, team);
      } else {
        if (is_gloo) call.signature.tag = below(2);
        kind < 8 ? add_message(call, team) : add_ring(call, team);
      }
    }
    if (is_gloo && one_in(3)) add_for_all({.op = Op::wait_gloo});
  }

  void add_call(Instruction call, int rank, Function function, int peer) {
    call.signature.function = function;
    call.signature.peer = peer;
    if (has_buffers() && call.comm != kGloo) {
      call.input = draw_buffer();
      call.output = draw_buffer();
      if (call.input == call.output && function != Function::all_reduce) call.input = 0;  // M8
    }
    add(rank, call);
  }

  void add_collective(Instruction call, const Team& team) {
    const Function function = draw_collective();
    if (has_reduction(function)) call.signature.reduction = Reduction::sum;
    const int root = has_root(function) ? below(team.size()) : kNoPeer;
    for (const int rank : team) {
      if (one_in(4)) call.stream = draw_stream();
      add_call(call, rank, function, root);
    }
  }

  void add_message(const Instruction& call, const Team& team) {
    const int size = static_cast<int>(team.size());
    const int sender = below(size);
    const bool is_to_self = size == 1 || (call.comm != kGloo && one_in(4));  // M14
    const int receiver = is_to_self ? sender : (sender + 1 + below(size - 1)) % size;
    if (is_to_self) add(team[sender], {.op = Op::group_start});
    add_call(call, team[sender], Function::send, receiver);
    add_call(call, team[receiver], Function::recv, sender);
    if (is_to_self) add(team[sender], {.op = Op::group_end});
  }

  // Everyone sends, then receives. Without a group that rests on buffering, up to M15's slots.
  void add_ring(const Instruction& call, const Team& team) {
    const int size = static_cast<int>(team.size());
    const bool is_grouped = !one_in(scenario_.rules.send_buffer_bytes == 0 ? 8 : 2);
    const int messages = is_grouped || must_be_small() ? one_of({1, 1, 2}) : one_of({1, 8, 9});
    for (int place = 0; place < size; ++place) {
      const int rank = team[place];
      if (is_grouped) add(rank, {.op = Op::group_start});
      for (int i = 0; i < messages; ++i) add_call(call, rank, Function::send, (place + 1) % size);
      for (int i = 0; i < messages; ++i) {
        Instruction receive = call;
        if (is_grouped && one_in(4)) receive.stream = draw_stream();  // G5
        add_call(receive, rank, Function::recv, (place + size - 1) % size);
      }
      if (is_grouped) add(rank, {.op = Op::group_end});
    }
  }

  // All others send to one rank, which receives from any source.
  void add_fan_in(Instruction call, const Team& team) {
    call.signature = {.type = DataType::float32, .tag = kAnySourceTag, .count = 1};
    const int receiver = below(team.size());
    for (const int rank : team) {
      if (rank == receiver) continue;
      add_call(call, rank, Function::send, receiver);
      add_call(call, receiver, Function::recv, kNoPeer);
    }
  }

  Instruction draw_local(Op op) {
    Instruction local{
        .op = op, .stream = draw_stream(), .event = below(kEventCount), .calls_ago = below(2)};
    local.never_ends = op == Op::compute && may_be_live() && theme_ == Theme::streams && one_in(4);
    if (op == Op::copy) {
      local.from = draw_memory();
      local.to = draw_memory();
      local.is_async = one_in(2);
      if (!local.is_async) local.stream = one_of({kLegacyStream, kLegacyStream - 1});  // S2, S5
    }
    if (op == Op::destroy_stream) local.stream = below(kLegacyStream - 1);
    if ((op == Op::compute || op == Op::copy) && has_buffers()) {
      if (local.from == Memory::device) local.input = draw_buffer();
      if (local.to == Memory::device) local.output = draw_buffer();
      local.offset = one_of({0, 0, 4, 8, 16});
    }
    return local;
  }

  void add_stall() {
    add(below(scenario_.rank_count()),
        {.op = Op::compute, .stream = draw_stream(), .never_ends = true});
  }

  void add_local() {
    for (int rank = 0; rank < scenario_.rank_count(); ++rank) {
      const Instruction local = draw_local(draw_local_op());
      add(rank, local);
      if (local.op == Op::destroy_stream) add(rank, {.op = Op::compute, .stream = local.stream});
    }
  }

  Op draw_local_op() {
    Op op = one_of({Op::compute, Op::compute, Op::compute, Op::sync_stream, Op::copy, Op::copy,
                    Op::sync_event, Op::sync_device, Op::record_event, Op::wait_event,
                    Op::wait_gloo, Op::copy, Op::copy, Op::free, Op::query_stream, Op::query_event,
                    Op::destroy_stream, Op::destroy_event});
    // A query holds only its own thread (S4), and the model's two threads move as one.
    if ((has_helper_ || shape_ == Shape::replayable) &&
        (op == Op::query_stream || op == Op::query_event))
      op = Op::compute;
    if (has_buffers() && op == Op::free) op = Op::compute;
    return op;
  }

  void add_handover() {
    const int event = below(kEventCount);
    for (int rank = 0; rank < scenario_.rank_count(); ++rank) {
      const int waiter = draw_stream();
      add(rank, {.op = Op::record_event, .stream = draw_stream(), .event = event});
      add(rank,
          {.op = one_in(4) ? Op::sync_event : Op::wait_event, .stream = waiter, .event = event});
      if (one_in(2)) add(rank, {.op = Op::compute, .stream = waiter});
    }
  }

  // What an abort is for.
  void add_unanswered_call(Handle comm) {
    const Instruction call{.op = Op::call,
                           .stream = draw_stream(),
                           .comm = comm,
                           .signature = {.type = DataType::int32, .count = 1}};
    const int rank = below(scenario_.rank_count());
    one_in(2) ? add_call(call, rank, Function::all_gather, kNoPeer)
              : add_call(call, rank, Function::recv, 0);
    if (one_in(2)) add(rank, {.op = Op::compute, .stream = call.stream});
  }

  void add_creation() {
    Instruction creation{.op = one_of({Op::create, Op::create, Op::split, Op::split, Op::shrink}),
                         .comm = draw_nccl_handle()};
    creation.child = next_handle_++;
    creation.is_blocking = one_in(2);
    creation.aborts_parent =
        creation.op == Op::shrink && hosting_ != Hosting::one_thread && may_be_live() && one_in(2);
    if (creation.aborts_parent) add_unanswered_call(creation.comm);
    const bool is_grouped = !creation.aborts_parent && one_in(5);
    if (is_grouped) add_for_all({.op = Op::group_start});
    for (const Team& team : teams_of(creation.op == Op::create ? kWorld : creation.comm)) {
      creation.excluded = below(team.size());
      for (const int rank : team) {
        creation.color = one_of({0, 0, 0, 0, 1, -1});
        creation.key = below(3);
        creation.borrows_gpu = creation.op == Op::create && may_be_live() && one_in(30);
        if (creation.op != Op::shrink || rank != team[creation.excluded]) add(rank, creation);
      }
    }
    if (is_grouped && one_in(4)) add_communication();  // G8
    if (is_grouped && next_handle_ < kHandleCount && one_in(2)) add_creation();
    if (is_grouped) add_for_all({.op = Op::group_end});
  }

  void add_ending() {
    const Handle comm = draw_nccl_handle();
    if (may_be_live() && one_in(2)) {
      if (one_in(3)) add_unanswered_call(comm);
      if (one_in(2)) add_for_all(draw_local(one_of({Op::sync_stream, Op::sync_device})));
      return add_for_all({.op = Op::abort, .comm = comm});
    }
    for (int count = one_of({0, 1, 1, 2}); count > 0; --count) {
      add_for_all({.op = Op::finalize, .comm = comm});
    }
    add_for_all({.op = Op::destroy, .comm = comm});
  }

  // G8: the one thread groups what its two ranks do together.
  void join_first_two_ranks() {
    Scenario shared = scenario_;
    shared.hosting = Hosting::one_thread;
    std::map<int, Program> phrases;
    for (const int rank : {0, 1}) {
      for (Instruction instruction : std::exchange(shared.programs[rank], {})) {
        const bool crosses = instruction.op == Op::wait_event && one_in(3);  // S3
        if ((rank == 1) != crosses) instruction.event += kEventCount;
        phrases[instruction.phrase].push_back(instruction);
      }
    }
    Program& joined = shared.programs[0];
    for (const auto& [phrase, instructions] : phrases) {
      const bool is_grouped = std::ranges::any_of(instructions, [](const Instruction& each) {
        return each.op == Op::call || each.is_creation();
      });
      Instruction bracket{
          .op = Op::group_start, .is_on_helper = instructions[0].is_on_helper, .phrase = phrase};
      if (is_grouped) joined.push_back(bracket);
      joined.insert(joined.end(), instructions.begin(), instructions.end());
      bracket.op = Op::group_end;
      if (is_grouped) joined.push_back(bracket);
    }
    scenario_ = well_formed(shared).value_or(scenario_);
  }

  // ---- Slips ----

  void change_an_argument(Instruction& call) {
    Signature& signature = call.signature;
    const bool is_message = is_point_to_point(signature.function);
    switch (is_message ? one_of({0, 0, 0, 1, 2, 3, 4, 5})
                       : one_of({0, 1, 2, 2, 3, 3, 4, 4, 5, 6})) {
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
          signature.peer = below(scenario_.rank_count() + (call.is_gloo_call() ? 0 : 1));
        }
        break;
      case 5:
        if (call.is_gloo_call()) break;
        if (has_reduction(signature.function) && one_in(2)) {
          signature.reduction = Reduction::invalid;
        } else {
          signature.type = DataType::invalid;
        }
        break;
      default:
        signature.function = draw_collective();
        signature.peer = has_root(signature.function) ? 0 : kNoPeer;
        signature.reduction =
            has_reduction(signature.function) ? Reduction::sum : Reduction::unknown;
    }
  }

  void add_slip() {
    Scenario slipped = scenario_;
    Program& program = slipped.programs[below(slipped.programs.size())];
    if (program.empty()) return;
    auto victim = program.begin() + below(program.size());
    if (victim->op != Op::call) victim = program.begin() + below(program.size());
    const bool wants_argument =
        theme_ == Theme::arguments || one_in(theme_ == Theme::contention ? 8 : 2);
    if (wants_argument && victim->op == Op::call && !victim->is_for_any_source() && may_be_live()) {
      change_an_argument(*victim);
    } else if (one_in(may_be_live() ? 3 : 12)) {
      program.erase(victim);
    } else {  // it comes late
      const auto later = std::min<std::ptrdiff_t>(2 + below(6), program.end() - victim);
      std::rotate(victim, victim + 1, victim + later);
    }
    if (std::optional<Scenario> tidy = well_formed(std::move(slipped)))
      scenario_ = std::move(*tidy);
  }

  Shape shape_;
  std::mt19937_64 random_;
  Scenario scenario_;
  Theme theme_ = Theme::everything;
  std::array<int, 2> favourite_streams_{0, 1};
  Hosting hosting_ = Hosting::two_processes;
  bool has_helper_ = false;
  bool is_on_helper_ = false;
  Handle next_handle_ = kFirstNewHandle;
  int phrase_ = 0;
};

}  // namespace

Scenario write_scenario(Shape shape, std::uint64_t seed) { return Author(shape, seed).write(); }

}  // namespace ranktape::model
