// Lines up the lanes: each cell as far left as its lane's order and its ties allow.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "views/lanes.hpp"

namespace ranktape {
namespace {

// Cells that are tied, directly or not.
class Knots {
 public:
  Knots(std::size_t cells, const std::vector<Tie>& ties)
      : parents_(cells), sizes_(cells, 1), are_messages_(cells) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (const Tie& tie : ties) {
      const std::uint32_t one = of(tie.one);
      const std::uint32_t other = of(tie.other);
      if (one == other) continue;
      parents_[other] = one;
      sizes_[one] += sizes_[other];
      are_messages_[one] = tie.is_message;
    }
  }

  std::uint32_t of(std::uint32_t cell) {
    while (parents_[cell] != cell) cell = parents_[cell] = parents_[parents_[cell]];
    return cell;
  }
  std::uint32_t& size(std::uint32_t knot) { return sizes_[knot]; }
  bool is_message(std::uint32_t knot) const { return are_messages_[knot]; }

 private:
  std::vector<std::uint32_t> parents_;
  std::vector<std::uint32_t> sizes_;
  std::vector<bool> are_messages_;
};

class Sweep {
 public:
  Sweep(std::vector<Lane>& lanes, const std::vector<Tie>& ties)
      : lanes_(lanes), heads_(heads_of(lanes)), knots_(heads_.back().first_cell, ties) {}

  void run() {
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) movable_.push_back(lane);
    while (!movable_.empty() || !held_.empty()) {
      if (movable_.empty()) cut_loose();
      const std::size_t lane = movable_.back();
      movable_.pop_back();
      if (heads_[lane].next == lanes_[lane].cells.size()) continue;
      const std::uint32_t knot = knot_at(lane);
      arrivals_[knot].push_back(lane);
      held_.insert(hold_of(lane));
      if (arrivals_[knot].size() == knots_.size(knot)) release(knot);
    }
  }

 private:
  struct Head {
    std::uint32_t first_cell = 0;
    std::uint32_t next = 0;
    std::uint32_t free_column = 0;
  };
  using Hold = std::tuple<bool, std::uint32_t, std::size_t>;  // is a collective, column, lane

  static std::vector<Head> heads_of(const std::vector<Lane>& lanes) {
    std::vector<Head> heads(1);
    for (const Lane& lane : lanes) {
      heads.push_back({heads.back().first_cell + static_cast<std::uint32_t>(lane.cells.size())});
    }
    return heads;
  }

  std::uint32_t knot_at(std::size_t lane) {
    return knots_.of(heads_[lane].first_cell + heads_[lane].next);
  }

  Hold hold_of(std::size_t lane) {
    return {!knots_.is_message(knot_at(lane)), heads_[lane].free_column, lane};
  }

  void place(std::size_t lane, std::uint32_t column) {
    held_.erase(hold_of(lane));
    Head& head = heads_[lane];
    lanes_[lane].cells[head.next++].column = column;
    head.free_column = column + 1;
    movable_.push_back(lane);
  }

  void release(std::uint32_t knot) {
    const std::vector<std::size_t> arrived = std::move(arrivals_.extract(knot).mapped());
    std::uint32_t column = 0;
    for (const std::size_t lane : arrived) column = std::max(column, heads_[lane].free_column);
    for (const std::size_t lane : arrived) place(lane, column);
    knots_.size(knot) -= arrived.size();
  }

  // Lanes can reach tied cells in opposite orders: in a deadlock, or in any batch of messages. Then
  // a knot goes on without the rest of its cells, and a message's before a collective's.
  void cut_loose() { release(knot_at(std::get<2>(*held_.begin()))); }

  std::vector<Lane>& lanes_;
  std::vector<Head> heads_;  // one more than there are lanes
  Knots knots_;
  std::vector<std::size_t> movable_;
  std::set<Hold> held_;
  std::map<std::uint32_t, std::vector<std::size_t>> arrivals_;  // by knot, the lanes held at it
};

}  // namespace

void assign_columns(std::vector<Lane>& lanes, const std::vector<Tie>& ties) {
  Sweep(lanes, ties).run();
}

}  // namespace ranktape
