#include "properties/model/reference_world.hpp"

#include <algorithm>

namespace ranktape::model {
namespace {

using Kind = Move::Kind;

constexpr int kSendSlots = 8;    // M15
constexpr int kGlooWorkers = 2;  // P9

bool are_all_done(const World& world, const std::vector<int>& items) {
  return std::ranges::all_of(items, [&](int item) { return world.items[item] == Phase::done; });
}

}  // namespace

Interpreter::Interpreter(const Scenario& scenario)
    : scenario_(scenario),
      rules_(scenario.rules),
      pairing_(scenario),
      plan_(plan_of(scenario, pairing_)) {
  for (const Program& program : scenario.programs) {
    first_sites_.push_back(first_sites_.back() + program.size());
  }
}

World Interpreter::start() const {
  return {.next_actions = std::vector<int>(plan_.actions.size()),
          .items = std::vector<Phase>(plan_.items.size()),
          .sites = std::vector<Phase>(first_sites_.back())};
}

std::vector<Move> Interpreter::moves(const World& world) const {
  std::vector<Move> found;
  for (int host = 0; host < scenario_.rank_count(); ++host) {
    if (!can_act(world, host)) continue;
    found.push_back(
        {.kind = Kind::act, .site = {host, plan_.actions[host][world.next_actions[host]].line}});
  }
  const bool are_slots_contended = rules_.kernel_slots != 0 && !slots_go_in_order();
  for (int item = 0; item < std::ssize(plan_.items); ++item) {
    const Kernel& calls = plan_.items[item].calls;
    const auto has_ended = [&](Site call) { return phase_of(world, call) >= Phase::done; };
    if (world.items[item] == Phase::issued && can_run(world, item)) {
      found.push_back({.kind = Kind::run_item,
                       .item = item,
                       .is_contended = are_slots_contended && !calls.empty()});
    } else if (world.items[item] == Phase::running && std::ranges::all_of(calls, has_ended)) {
      found.push_back({.kind = Kind::end_kernel, .item = item});
    }
  }
  for (const auto& [call, match] : pairing_.matches()) {
    const Phase phase = phase_of(world, call);
    if (phase == Phase::issued && has_gloo_worker(world, call, match)) {
      found.push_back({.kind = Kind::start_call, .site = call});
    } else if (phase == Phase::running && can_complete(world, call, match)) {
      found.push_back({.kind = Kind::complete_call, .site = call});
    }
  }
  if (scenario_.keeps("P9 any source")) add_choices_of_source(world, found);
  if (!found.empty()) return found;
  for (int host = 0; host < scenario_.rank_count(); ++host) {
    if (const std::optional<Site> abort = overdue_abort(world, host)) {
      found.push_back({.kind = Kind::time_out, .site = *abort, .is_contended = true});
    }
  }
  return found;
}

void Interpreter::apply(const Move& move, World& world) const {
  const auto set = [&](Site site, Phase phase) { world.sites[index_of(site)] = phase; };
  switch (move.kind) {
    case Kind::act: {
      const Action& action = plan_.actions[move.site.host][world.next_actions[move.site.host]++];
      for (const Site call : action.issues) set(call, Phase::issued);
      if (action.enqueues) world.items[*action.enqueues] = Phase::issued;
      break;
    }
    case Kind::run_item: {
      const Item& item = plan_.items[move.item];
      world.items[move.item] = item.calls.empty() ? Phase::done : Phase::running;
      if (item.is_work && phase_of(world, item.site) != Phase::withdrawn)
        set(item.site, Phase::done);
      for (const Site call : item.calls) {
        if (phase_of(world, call) != Phase::withdrawn) set(call, Phase::running);
      }
      break;
    }
    case Kind::end_kernel: world.items[move.item] = Phase::done; break;
    case Kind::start_call: set(move.site, Phase::running); break;
    case Kind::choose_source:
      world.chosen[move.site] = move.source;
      world.chosen[move.source] = move.site;
      break;
    case Kind::complete_call: set(move.site, Phase::done); break;
    case Kind::time_out: {
      const Instruction& abort = scenario_.at(move.site);
      const bool ends_calls =
          abort.op == Op::abort ? scenario_.keeps("C4 abort") : scenario_.keeps("C3 abort");
      for (const Site site : scenario_.sites()) {
        if (!pairing_.matches().contains(site) && !pairing_.is_local_copy(site)) continue;
        const Instruction& call = scenario_.at(site);
        if (ends_calls && call.rank == abort.rank && call.comm == abort.comm &&
            phase_of(world, site) < Phase::done) {
          set(site, has_begun(world, site) ? Phase::cut_short : Phase::withdrawn);
        }
      }
      world.timeouts.insert(move.site);
      break;
    }
  }
}

Fate Interpreter::fate(const World& world) const {
  Fate fate;
  for (int host = 0; host < scenario_.rank_count(); ++host) {
    const int next = world.next_actions[host];
    if (next < std::ssize(plan_.actions[host])) {
      fate.blocked.insert({host, plan_.actions[host][next].line});
    }
  }
  fate.finishes = fate.blocked.empty() && std::ranges::all_of(world.items, [](Phase phase) {
                    return phase == Phase::done;
                  });
  for (const Site site : scenario_.sites()) {
    const Phase phase = phase_of(world, site);
    if (phase == Phase::done) fate.completed.insert(site);
    if (scenario_.at(site).is_creation() && phase == Phase::issued &&
        !are_issued(world, pairing_.communicators().parties(site))) {
      fate.finishes = false;
    }
  }
  for (const auto& [call, match] : pairing_.matches()) {
    if (phase_of(world, call) < Phase::done || !are_issued(world, match.partners)) {
      fate.finishes = false;
    }
  }
  return fate;
}

bool Interpreter::has_begun(const World& world, Site site) const {
  return phase_of(world, site) >= Phase::running && phase_of(world, site) != Phase::withdrawn;
}

bool Interpreter::ends(const Move& move, Site site) const {
  if (move.kind == Kind::complete_call) {
    // A send reads until its receive has ended.
    const bool receives = scenario_.at(move.site).signature.function == Function::recv;
    return move.site == site ||
           (receives && pairing_.matches().at(move.site).partners == std::vector{site});
  }
  return move.kind == Kind::run_item && plan_.items[move.item].is_work &&
         plan_.items[move.item].site == site;
}

bool Interpreter::are_issued(const World& world, const std::vector<Site>& calls) const {
  return std::ranges::all_of(calls,
                             [&](Site call) { return phase_of(world, call) != Phase::unborn; });
}

bool Interpreter::are_done(const World& world, const std::vector<Site>& calls) const {
  return std::ranges::all_of(calls,
                             [&](Site call) { return phase_of(world, call) == Phase::done; });
}

bool Interpreter::is_over(const World& world, const LibraryWait& wait) const {
  for (const Site timeout : world.timeouts) {
    const Instruction& abort = scenario_.at(timeout);
    for (const Site site : wait.users) {
      if (scenario_.at(site).rank == abort.rank && scenario_.at(site).comm == abort.comm &&
          scenario_.keeps("C4 connecting"))
        return true;
    }
  }
  return are_issued(world, wait.issues) && are_all_done(world, wait.items);
}

// ---- Hosts ----

bool Interpreter::can_act(const World& world, int host) const {
  if (world.next_actions[host] == std::ssize(plan_.actions[host])) return false;
  const Action& action = plan_.actions[host][world.next_actions[host]];
  return are_all_done(world, action.awaits_items) && is_over(world, action.awaits_library) &&
         (!action.awaits_completion || phase_of(world, *action.awaits_completion) == Phase::done) &&
         (!action.awaits_timeout || world.timeouts.contains({host, action.line}));
}

std::optional<Site> Interpreter::overdue_abort(const World& world, int host) const {
  if (world.next_actions[host] == std::ssize(plan_.actions[host])) return std::nullopt;
  const Program& program = scenario_.programs[host];
  Site site{host, plan_.actions[host][world.next_actions[host]].line};
  if (program[site.line].is_watched() && site.line + 1 < std::ssize(program) &&
      program[site.line + 1].op == Op::abort) {
    ++site.line;
  }
  if (!program[site.line].aborts() || world.timeouts.contains(site)) return std::nullopt;
  return site;
}

// ---- Streams ----

bool Interpreter::can_run(const World& world, int item) const {
  const Item& planned = plan_.items[item];
  if (scenario_.at(planned.site).never_ends) return false;
  return are_all_done(world, planned.follows) &&
         std::ranges::all_of(planned.waits,
                             [&](const LibraryWait& wait) { return is_over(world, wait); }) &&
         (planned.calls.empty() || has_slot(world, item));
}

// G10 promises no kernel a slot while another runs. Like the machine, this deals slots out in turn
// where they go in order, so a kernel can be behind a stuck one while another slot is free.
bool Interpreter::has_slot(const World& world, int item) const {
  if (rules_.kernel_slots == 0 || !scenario_.keeps("G10 slots")) return true;
  std::vector<Phase> rivals;
  for (int other = 0; other < (slots_go_in_order() ? item : std::ssize(plan_.items)); ++other) {
    if (!plan_.items[other].calls.empty() && plan_.items[other].rank == plan_.items[item].rank) {
      rivals.push_back(world.items[other]);
    }
  }
  if (!slots_go_in_order()) return std::ranges::count(rivals, Phase::running) < rules_.kernel_slots;
  return rivals.size() < rules_.kernel_slots ||
         rivals[rivals.size() - rules_.kernel_slots] == Phase::done;
}

// ---- Calls ----

// P9 does not say how gloo's workers share the collectives. Like the machine, this deals them out
// in turn. A common queue would let more of them past one that is stuck.
bool Interpreter::has_gloo_worker(const World& world, Site call, const Match& match) const {
  const Instruction& instruction = scenario_.at(call);
  if (!instruction.is_gloo_call()) return false;
  return is_point_to_point(instruction.signature.function) || match.earlier.size() < kGlooWorkers ||
         !scenario_.keeps("P9 workers") ||
         phase_of(world, match.earlier[match.earlier.size() - kGlooWorkers]) == Phase::done;
}

bool Interpreter::can_complete(const World& world, Site call, const Match& match) const {
  if (match.is_mismatched) return false;  // M3
  const Instruction& instruction = scenario_.at(call);
  const Signature& signature = instruction.signature;
  if (instruction.is_for_any_source()) {
    return world.chosen.contains(call) && has_begun(world, world.chosen.at(call));
  }
  // C4 leaves the others' fate open. Like the machine, this lets them use a call that had begun.
  const auto is_withdrawn = [&](Site other) { return phase_of(world, other) == Phase::withdrawn; };
  if (std::ranges::any_of(match.partners, is_withdrawn)) return false;
  if (is_point_to_point(signature.function) && instruction.is_nccl_call()) {
    if (!are_done(world, match.earlier) && scenario_.keeps("G4")) return false;
    if (fits_in_buffer(world, call, match)) return true;
  }
  if (has_root(signature.function) && !rules_.collectives_wait_for_all) {
    const Site root = match.partners[signature.peer];
    const bool is_from_root =
        signature.function == Function::broadcast || signature.function == Function::scatter;
    if (is_from_root && scenario_.keeps("M16 from root")) return has_begun(world, root);
    if (!is_from_root && root != call && scenario_.keeps("M16 to root")) return true;
  }
  return std::ranges::all_of(match.partners, [&](Site other) { return has_begun(world, other); });
}

// Of an NCCL call, even a withdrawn one.
bool Interpreter::has_had_its_turn(const World& world, Site call) const {
  for (int item = 0; item < std::ssize(plan_.items); ++item) {
    if (std::ranges::count(plan_.items[item].calls, call) != 0)
      return world.items[item] >= Phase::running;
  }
  return false;
}

// M15
bool Interpreter::fits_in_buffer(const World& world, Site call, const Match& match) const {
  const Signature& send = scenario_.at(call).signature;
  if (send.function != Function::send || rules_.send_buffer_bytes == 0 ||
      !scenario_.keeps("M15 buffer") ||
      (bytes_of(send) > rules_.send_buffer_bytes && scenario_.keeps("M15 size"))) {
    return false;
  }
  return !scenario_.keeps("M15 slots") ||
         std::ranges::count_if(match.earlier, [&](Site earlier) {
           return !has_had_its_turn(world, pairing_.matches().at(earlier).partners.front());
         }) < kSendSlots;
}

// P9 does not say which sender such a receive gets. Here, a rank's oldest can get any rank's
// oldest.
void Interpreter::add_choices_of_source(const World& world, std::vector<Move>& found) const {
  std::vector<Site> oldest;
  for (const auto& [call, match] : pairing_.matches()) {
    if (scenario_.at(call).is_for_any_source() && phase_of(world, call) != Phase::unborn &&
        !world.chosen.contains(call) &&
        (match.earlier.empty() || world.chosen.contains(match.earlier.back()))) {
      oldest.push_back(call);
    }
  }
  for (const Site receive : oldest) {
    for (const Site send : oldest) {
      if (scenario_.at(receive).signature.function == Function::recv &&
          scenario_.at(send).signature.peer == scenario_.at(receive).rank) {
        found.push_back(
            {.kind = Kind::choose_source, .site = receive, .source = send, .is_contended = true});
      }
    }
  }
}

}  // namespace ranktape::model
