#include "views/wait_graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "check/imported.hpp"
#include "check/sites.hpp"
#include "check/standings.hpp"
#include "check/timeline.hpp"
#include "check/waits.hpp"
#include "check/words.hpp"
#include "views/beginnings.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kUnfoldedMax = 8;
constexpr std::size_t kNodesMax = 24;
constexpr std::int32_t kUnknownRank = -1;

// A rank that runs ahead of its GPU is in many calls. Of the most telling sort, its first counts.
enum class Sort : std::uint8_t { on_cycle, in_store, other };

struct Meet {
  std::string place;
  Ranks awaited;  // empty where all came, and disagree
};

struct Hold {
  Sort sort = Sort::other;
  CallView call;
  const Meet* meet = nullptr;
};

bool lacks_tapes(const Evidence& evidence) {
  return std::ssize(evidence.histories) < evidence.job.world_size;
}

class Holds {
 public:
  Holds(const Evidence& evidence, const Ranks& culprits) : evidence_(evidence) {
    for (const Meeting& meeting : evidence.standstill.mismatches) add_mismatch(meeting);
    if (is_imported(evidence)) {
      for (OpenCall& call : find_standings(evidence).calls) {
        call.absent.insert(call.absent.end(), call.unheard.begin(), call.unheard.end());
        if (!call.absent.empty()) add(call.waiters, {call.place, call.absent}, Sort::other);
      }
      return;
    }
    for (const Deadlock& deadlock : evidence.standstill.deadlocks) {
      for (const Link& link : deadlock.links) add_link(link);
    }
    std::set<std::int32_t> unplaced;  // the machine holds them where they may never have waited
    for (const Wait& wait : collect_waits(evidence)) {
      Meet meet{wait.place};
      for (const Wait::Missing& missing : wait.missing) {
        // A rank seems to be absent from every call that its tape lacks, though it may have come.
        const bool is_unheard =
            missing.rank == kUnknownRank ? lacks_tapes(evidence) : !missing.is_fully_recorded();
        if (!is_unheard || std::ranges::binary_search(culprits, missing.rank))
          meet.awaited.push_back(missing.rank);
      }
      if (meet.awaited.empty()) {
        for (const CallView& call : wait.waiters) unplaced.insert(call.rank);
      } else {
        add(wait.waiters, std::move(meet), wait.is_in_store ? Sort::in_store : Sort::other);
      }
    }
    for (Meet& meet : meets_) {
      std::erase_if(meet.awaited, [&](std::int32_t rank) {
        return unplaced.contains(rank) && !by_rank.contains(rank) &&
               !std::ranges::binary_search(culprits, rank);
      });
    }
  }

  std::map<std::int32_t, Hold> by_rank;

 private:
  void add(const std::vector<CallView>& waiters, Meet meet, Sort sort) {
    meet.awaited = sorted(std::move(meet.awaited));
    meets_.push_back(std::move(meet));
    for (const CallView& call : waiters) hold({sort, call, &meets_.back()});
  }

  void hold(const Hold& hold) {
    Hold& own = by_rank.try_emplace(hold.call.rank, hold).first->second;
    if (std::pair(hold.sort, hold.call.index) < std::pair(own.sort, own.call.index)) own = hold;
  }

  void add_mismatch(const Meeting& meeting) {
    std::vector<CallView> calls;
    for (const Party& party : meeting.parties) {
      if (party.call) calls.push_back(evidence_.view(party.call));
    }
    add(calls, {evidence_.place_of(meeting) + ", where the calls disagree"}, Sort::other);
  }

  void add_link(const Link& link) {
    if (!link.waiter.call) return;
    Meet meet{evidence_.place_of(link.meeting), {evidence_.rank_of(link.awaited)}};
    std::vector<CallView> others;
    for (const Party& party : link.meeting.parties) {
      if (party.call == link.waiter.call) continue;
      if (party.call && party.has_started) {
        others.push_back(evidence_.view(party.call));
      } else if (party.process != kNoProcess || !lacks_tapes(evidence_)) {
        meet.awaited.push_back(evidence_.rank_of(party));
      }
    }
    add(others, std::move(meet), Sort::other);
    hold({Sort::on_cycle, evidence_.view(link.waiter.call), &meets_.back()});
  }

  const Evidence& evidence_;
  std::deque<Meet> meets_;
};

class Drawing {
 public:
  Drawing(const Evidence& evidence, const Report& report)
      : evidence_(evidence), culprits_(culprits_in(evidence, report)), holds_(evidence, culprits_) {
    for (const Finding* finding : findings_in(evidence, report)) {
      // A rank that failed or stalled may have calls in flight, but they are not what holds it.
      if (finding->code.starts_with("rank-")) {
        for (const std::int32_t rank : finding->culprits) holds_.by_rank.erase(rank);
      }
      for (const History& history : evidence.histories) {
        if (finding->code != "deadlock" || !beginning_on(history, *finding)) continue;
        deadlocked_.insert(history.rank());
        for (const auto& [comm, rank] : history.worker->ranks_by_comm) deadlocked_.insert(rank);
      }
    }
    measure_depths();
  }

  WaitGraph run() const {
    std::map<Key, Ranks> folds;
    for (const Fold fold : {Fold::by_place, Fold::by_depth, Fold::by_call}) {
      folds.clear();
      for (const auto& [rank, depth] : depths_) folds[key_of(rank, fold)].push_back(rank);
      if (folds.size() <= (fold == Fold::by_place ? kUnfoldedMax : kNodesMax)) break;
    }
    std::vector<Ranks> sets;
    sets.reserve(folds.size());
    for (auto& [key, ranks] : folds) sets.push_back(std::move(ranks));
    std::stable_sort(sets.begin(), sets.end(), [&](const Ranks& one, const Ranks& other) {
      return distance_of(one) < distance_of(other);
    });
    WaitGraph graph;
    for (const Ranks& ranks : sets) {
      if (graph.nodes.size() < kNodesMax) {
        graph.nodes.push_back(node_of(ranks));
      } else {
        graph.left_out.insert(graph.left_out.end(), ranks.begin(), ranks.end());
      }
    }
    graph.left_out = sorted(std::move(graph.left_out));
    sets.resize(graph.nodes.size());
    graph.edges = edges_between(sets);
    return graph.edges.empty() ? WaitGraph{} : graph;
  }

 private:
  enum class Fold : std::uint8_t { by_place, by_depth, by_call };
  using Key = std::tuple<std::size_t, bool, std::string, std::string, std::string, Ranks>;

  const Hold* hold_of(std::int32_t rank) const {
    const auto found = holds_.by_rank.find(rank);
    return found == holds_.by_rank.end() ? nullptr : &found->second;
  }

  bool is_culprit(std::int32_t rank) const {
    return std::binary_search(culprits_.begin(), culprits_.end(), rank);
  }

  // How many waits lie between a rank and a cause: a rank that waits for nobody, or a cycle.
  void measure_depths() {
    std::map<const Meet*, Ranks> waiters;
    for (const auto& [rank, hold] : holds_.by_rank) waiters[hold.meet].push_back(rank);
    std::map<std::int32_t, std::vector<const Meet*>> awaited_in;
    std::deque<std::int32_t> queue;
    const auto reach = [&](std::int32_t rank, std::size_t depth) {
      if (depths_.try_emplace(rank, depth).second) queue.push_back(rank);
    };
    for (const auto& [meet, ranks] : waiters) {
      for (const std::int32_t rank : meet->awaited) {
        awaited_in[rank].push_back(meet);
        const Hold* own = hold_of(rank);
        if (own == nullptr || own->meet->awaited.empty() || deadlocked_.contains(rank))
          reach(rank, 0);
      }
    }
    for (; !queue.empty(); queue.pop_front()) {
      for (const Meet* meet : awaited_in[queue.front()]) {
        for (const std::int32_t rank : std::exchange(waiters[meet], {})) {
          reach(rank, depths_[queue.front()] + 1);
        }
      }
    }
    for (const auto& [rank, hold] : holds_.by_rank) {
      if (!hold.meet->awaited.empty()) depths_.try_emplace(rank, 0);
    }
  }

  std::pair<bool, std::size_t> distance_of(const Ranks& ranks) const {
    std::size_t depth = depths_.at(ranks.front());
    for (const std::int32_t rank : ranks) depth = std::min(depth, depths_.at(rank));
    return {!is_culprit(ranks.front()), depth};
  }

  WaitGraph::Node node_of(std::int32_t rank) const {
    const Catalog& catalog = evidence_.catalog;
    if (const Hold* hold = hold_of(rank)) {
      return {{rank},
              is_culprit(rank),
              !hold->meet->awaited.empty(),
              "in " + hold->call.name,
              hold->meet->place,
              short_location(catalog, hold->call.stack),
              {hold->call.history->id, hold->call.index}};
    }
    if (rank == kUnknownRank) return {.state = "never joined"};
    const History* history = evidence_.history_of(rank);
    if (history == nullptr) return {{rank}, is_culprit(rank), false, "nothing recorded"};
    return {{rank},
            is_culprit(rank),
            false,
            ending_of(catalog, *history),
            "in no call that waits",
            short_location(catalog, last_stack(*history))};
  }

  WaitGraph::Node node_of(const Ranks& ranks) const {
    WaitGraph::Node node = node_of(ranks.front());
    std::set<std::string> places;
    for (const std::int32_t rank : ranks) places.insert(node_of(rank).place);
    if (places.size() > 1) node.place = fmt::format("{} different calls", places.size());
    if (!node.ranks.empty()) node.ranks = ranks;
    return node;
  }

  Key key_of(std::int32_t rank, Fold fold) const {
    const WaitGraph::Node node = node_of(rank);
    Key key{0, node.is_culprit, node.state, node.location, "", {}};
    if (fold == Fold::by_depth) std::get<0>(key) = depths_.at(rank);
    if (fold == Fold::by_place) {
      std::get<4>(key) = node.place;
      // Messages of different pairs can have one place.
      const Hold* hold = hold_of(rank);
      if (hold != nullptr && hold->meet->awaited.size() == 1)
        std::get<5>(key) = hold->meet->awaited;
    }
    return key;
  }

  std::vector<WaitGraph::Edge> edges_between(const std::vector<Ranks>& sets) const {
    std::map<std::int32_t, std::size_t> homes;
    for (std::size_t node = 0; node < sets.size(); ++node) {
      for (const std::int32_t rank : sets[node]) homes[rank] = node;
    }
    std::map<std::pair<std::size_t, std::size_t>, WaitGraph::Edge> by_ends;
    std::set<std::tuple<std::size_t, const Meet*, bool>> seen;
    for (const auto& [rank, from] : homes) {
      const Hold* hold = hold_of(rank);
      const bool is_deadlocked = deadlocked_.contains(rank);
      if (hold == nullptr || !seen.emplace(from, hold->meet, is_deadlocked).second) continue;
      for (const std::int32_t awaited : hold->meet->awaited) {
        const auto home = homes.find(awaited);
        if (home == homes.end()) continue;
        WaitGraph::Edge& edge =
            by_ends.try_emplace({from, home->second}, WaitGraph::Edge{from, home->second})
                .first->second;
        if (awaited != kUnknownRank) edge.awaited.push_back(awaited);
        edge.is_deadlocked |= is_deadlocked && deadlocked_.contains(awaited);
      }
    }
    std::vector<WaitGraph::Edge> edges;
    for (auto& [ends, edge] : by_ends) {
      edge.awaited = sorted(std::move(edge.awaited));
      edges.push_back(std::move(edge));
    }
    return edges;
  }

  const Evidence& evidence_;
  Ranks culprits_;
  Holds holds_;
  std::set<std::int32_t> deadlocked_;
  std::map<std::int32_t, std::size_t> depths_;  // of the ranks that wait or are waited for
};

}  // namespace

WaitGraph wait_graph_of(const Evidence& evidence, const Report& report) {
  for (const Finding* finding : findings_in(evidence, report)) {
    if (!finding->schedule && finding->severity == Severity::error) break;
    if (!finding->schedule || finding->code != "deadlock") continue;
    const CheckOptions options{.schedule = parse_schedule(*finding->schedule)};
    WaitGraph graph = Drawing(Evidence(evidence.catalog, evidence.job, options), report).run();
    graph.schedule = *finding->schedule;
    return graph;
  }
  return Drawing(evidence, report).run();
}

}  // namespace ranktape
