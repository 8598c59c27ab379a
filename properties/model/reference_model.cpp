#include "properties/model/reference_model.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "properties/model/reference_pairing.hpp"

namespace ranktape::properties {
namespace {

constexpr int kNoLine = -1;
constexpr int kSendSlots = 8;    // M15
constexpr int kGlooWorkers = 2;  // P9

// Something that takes its turn in streams.
struct Item {
  int line = kNoLine;
  std::set<int> streams;
  int awaited = kNoLine;  // of an event wait: the record that it is bound to
  Kernel calls;           // of an NCCL kernel
  bool is_running = false;

  auto operator<=>(const Item&) const = default;
};

struct Rank {
  int line = 0;                // the host's next instruction
  int launched = 0;            // how many of that instruction's kernels are in the queue
  int blocked_on = kNoLine;    // the host waits for this item
  std::map<int, int> records;  // each event's latest record
  std::vector<Item> queue;     // what all streams still hold, in issue order

  bool holds(int item_line) const {
    return std::any_of(queue.begin(), queue.end(),
                       [&](const Item& item) { return item.line == item_line; });
  }
  auto operator<=>(const Rank&) const = default;
};

struct World {
  std::vector<Rank> ranks;
  std::set<Site> issued;  // the host has reached the call's outermost group end
  std::set<Site> started;
  std::set<Site> completed;

  auto operator<=>(const World&) const = default;
};

// S1, S2
bool are_ordered(int one, int other) {
  const bool are_blocking =
      kStreams[one] != StreamKind::non_blocking && kStreams[other] != StreamKind::non_blocking;
  return one == other || (are_blocking && (one == kLegacyStream || other == kLegacyStream));
}

class Interpreter {
 public:
  explicit Interpreter(const Scenario& scenario)
      : scenario_(scenario), rules_(scenario.rules), pairing_(scenario) {}

  std::set<Fate> explore() {
    std::set<Fate> fates;
    std::set<World> seen;
    std::vector<World> pending{{.ranks = std::vector<Rank>(scenario_.programs.size())}};
    while (!pending.empty()) {
      world_ = pending.back();
      pending.pop_back();
      settle();
      if (!seen.insert(world_).second) continue;
      const std::vector<World> next = ways_to_fill_a_slot();
      if (next.empty()) fates.insert({.finishes = has_finished(), .completed = world_.completed});
      pending.insert(pending.end(), next.begin(), next.end());
    }
    return fates;
  }

 private:
  int rank_count() const { return static_cast<int>(world_.ranks.size()); }

  // Takes every step but the filling of a scarce slot. None of these steps prevents another, so
  // their order does not matter.
  void settle() {
    for (World before; before != world_;) {
      before = world_;
      for (int rank = 0; rank < rank_count(); ++rank) {
        while (step_host(rank)) continue;
        while (step_streams(rank)) continue;
        step_calls(rank);
      }
    }
  }

  // G10
  std::vector<World> ways_to_fill_a_slot() const {
    std::vector<World> worlds;
    for (int rank = 0; rank < rank_count(); ++rank) {
      const std::vector<Item>& queue = world_.ranks[rank].queue;
      const auto running = std::count_if(queue.begin(), queue.end(),
                                         [](const Item& item) { return item.is_running; });
      for (std::size_t index = 0; index < queue.size(); ++index) {
        if (running < rules_.kernel_slots && !queue[index].is_running && has_turn(rank, index)) {
          worlds.push_back(world_);
          worlds.back().ranks[rank].queue[index].is_running = true;
        }
      }
    }
    return worlds;
  }

  bool has_finished() const {
    for (int rank = 0; rank < rank_count(); ++rank) {
      const Rank& state = world_.ranks[rank];
      if (state.line < std::ssize(scenario_.programs[rank]) || !state.queue.empty()) return false;
    }
    return std::all_of(world_.issued.begin(), world_.issued.end(), [&](Site call) {
      return world_.completed.contains(call) &&
             have_partners_in(world_.completed, call, pairing_.partner_ranks(call));
    });
  }

  bool all_completed(const std::vector<Site>& calls) const {
    return std::all_of(calls.begin(), calls.end(),
                       [&](Site call) { return world_.completed.contains(call); });
  }

  // Whether each of `ranks` has its matching call in `calls`.
  bool have_partners_in(const std::set<Site>& calls, Site call,
                        const std::vector<int>& ranks) const {
    return std::all_of(ranks.begin(), ranks.end(), [&](int rank) {
      const std::optional<Site> partner = pairing_.partner(call, rank);
      return partner && calls.contains(*partner);
    });
  }

  // ---- Hosts ----

  bool step_host(int rank) {
    Rank& state = world_.ranks[rank];
    if (state.line == std::ssize(scenario_.programs[rank]) || state.holds(state.blocked_on)) {
      return false;
    }
    if (!try_instruction({rank, state.line})) return false;
    ++state.line;
    return true;
  }

  // False if the host cannot get past it yet.
  bool try_instruction(Site site) {
    Rank& state = world_.ranks[site.rank];
    const Instruction& instruction = pairing_.at(site);
    const Item item{.line = site.line, .streams = {instruction.stream}};
    const int record =
        state.records.contains(instruction.event) ? state.records.at(instruction.event) : kNoLine;
    switch (instruction.op) {
      case Op::call:
        if (instruction.is_gloo_call()) world_.issued.insert(site);
        if (pairing_.is_local_copy(site)) state.queue.push_back(item);
        return try_launches(site);
      case Op::group_start: return true;
      case Op::group_end: return try_launches(site);  // G2
      case Op::wait_gloo: {
        const int call = awaited_line(scenario_.programs[site.rank], site.line);
        return call < 0 || world_.completed.contains({site.rank, call});
      }
      case Op::compute: state.queue.push_back(item); return true;
      case Op::copy_to_host:  // S5
        state.queue.push_back({.line = site.line, .streams = {kLegacyStream}});
        state.blocked_on = site.line;
        return true;
      case Op::free: return !rules_.free_blocks || state.queue.empty();  // G12
      case Op::record_event:
        state.queue.push_back(item);
        state.records[instruction.event] = site.line;
        return true;
      case Op::wait_event:  // S3
        if (record != kNoLine) {
          state.queue.push_back({.line = site.line, .streams = item.streams, .awaited = record});
        }
        return true;
      case Op::sync_stream:
        state.queue.push_back(item);
        state.blocked_on = site.line;
        return true;
      case Op::sync_event: return !state.holds(record);
      case Op::sync_device: return state.queue.empty();
    }
    return false;
  }

  bool try_launches(Site site) {
    const std::vector<Kernel> kernels = pairing_.kernels_at(site);
    bool is_ready = true;
    for (const Kernel& kernel : kernels) {
      for (const int line : kernel) world_.issued.insert({site.rank, line});
    }
    for (const Kernel& kernel : kernels) {
      for (const int line : kernel) is_ready = is_ready && is_connected({site.rank, line});
    }
    if (!is_ready) return false;

    Rank& state = world_.ranks[site.rank];
    for (; state.launched < std::ssize(kernels); ++state.launched) {
      Item item{.line = site.line, .calls = kernels[state.launched]};
      for (const int line : item.calls) item.streams.insert(pairing_.at({site.rank, line}).stream);
      const auto unfinished =
          std::count_if(state.queue.begin(), state.queue.end(),
                        [&](const Item& other) { return share_comm(site.rank, item, other); });
      if (rules_.queue_depth != 0 && unfinished >= rules_.queue_depth) return false;  // M18
      state.queue.push_back(item);
    }
    state.launched = 0;
    return true;
  }

  // M17
  bool is_connected(Site call) const {
    const bool blocks = is_point_to_point(pairing_.at(call).signature.function)
                            ? rules_.peer_connect_blocks
                            : rules_.collective_connect_blocks;
    return !blocks || !pairing_.predecessors(call).empty() ||
           have_partners_in(world_.issued, call, pairing_.partner_ranks(call));
  }

  // ---- Streams ----

  bool share_comm(int rank, const Item& one, const Item& other) const {
    return !one.calls.empty() && !other.calls.empty() &&
           pairing_.at({rank, one.calls[0]}).comm == pairing_.at({rank, other.calls[0]}).comm;
  }

  bool has_turn(int rank, std::size_t index) const {
    const std::vector<Item>& queue = world_.ranks[rank].queue;
    const Item& item = queue[index];
    for (std::size_t before = 0; before < index; ++before) {
      const Item& earlier = queue[before];
      if (earlier.line == item.awaited) return false;
      if (share_comm(rank, earlier, item)) return false;  // G9
      if (rules_.implicit_launch_order && !earlier.calls.empty() && !item.calls.empty()) {
        return false;  // G11
      }
      for (const int one : earlier.streams) {
        for (const int other : item.streams) {
          if (are_ordered(one, other)) return false;  // G5
        }
      }
    }
    return true;
  }

  // True if an item left the queue.
  bool step_streams(int rank) {
    std::vector<Item>& queue = world_.ranks[rank].queue;
    for (std::size_t index = 0; index < queue.size(); ++index) {
      Item& item = queue[index];
      if (!has_turn(rank, index)) continue;
      if (item.calls.empty()) {
        const Op op = pairing_.at({rank, item.line}).op;
        if (op == Op::compute || op == Op::copy_to_host || op == Op::call) {
          world_.completed.insert({rank, item.line});
        }
      } else {
        if (rules_.kernel_slots == 0) item.is_running = true;
        if (!item.is_running) continue;
        std::vector<Site> calls;
        calls.reserve(item.calls.size());
        for (const int line : item.calls) calls.push_back({rank, line});
        world_.started.insert(calls.begin(), calls.end());
        if (!all_completed(calls)) continue;
      }
      queue.erase(queue.begin() + static_cast<std::ptrdiff_t>(index));
      return true;
    }
    return false;
  }

  // ---- Calls ----

  void step_calls(int rank) {
    for (const Site call : world_.issued) {
      if (call.rank != rank || world_.completed.contains(call)) continue;
      if (pairing_.at(call).is_gloo_call() && has_gloo_worker(call)) world_.started.insert(call);
      if (world_.started.contains(call) && can_complete(call)) world_.completed.insert(call);
    }
  }

  // P9 does not say how gloo's workers share the collectives. Like the machine, this deals them out
  // in turn. A common queue would let more of them past one that is stuck.
  bool has_gloo_worker(Site call) const {
    if (is_point_to_point(pairing_.at(call).signature.function)) return true;
    const std::vector<Site> earlier = pairing_.predecessors(call);
    return earlier.size() < kGlooWorkers ||
           world_.completed.contains(earlier[earlier.size() - kGlooWorkers]);
  }

  bool can_complete(Site call) const {
    if (pairing_.is_mismatched(call)) return false;
    if (is_point_to_point(pairing_.at(call).signature.function) &&
        !pairing_.at(call).is_gloo_call()) {
      if (!all_completed(pairing_.predecessors(call))) return false;  // G4
      if (fits_in_buffer(call)) return true;
    }
    return have_partners_in(world_.started, call, awaited_ranks(call));
  }

  // M15
  bool fits_in_buffer(Site call) const {
    const Instruction& send = pairing_.at(call);
    if (send.signature.function != Function::send) return false;
    if (rules_.send_buffer_bytes == 0 || bytes_of(send.signature) > rules_.send_buffer_bytes) {
      return false;
    }
    int unreceived = 0;
    for (const Site earlier : pairing_.predecessors(call)) {
      if (!have_partners_in(world_.completed, earlier, {pairing_.peer_rank(call)})) ++unreceived;
    }
    return unreceived < kSendSlots;
  }

  // M16
  std::vector<int> awaited_ranks(Site call) const {
    const Function function = pairing_.at(call).signature.function;
    if (!rules_.collectives_wait_for_all) {
      if (function == Function::broadcast) return {pairing_.peer_rank(call)};
      if (function == Function::reduce && pairing_.peer_rank(call) != call.rank) return {};
    }
    return pairing_.partner_ranks(call);
  }

  const Scenario& scenario_;
  const Rules& rules_;
  Pairing pairing_;
  World world_;
};

}  // namespace

std::set<Fate> reference_fates(const Scenario& scenario) { return Interpreter(scenario).explore(); }

}  // namespace ranktape::properties
