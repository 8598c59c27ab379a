#include "views/lanes.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "check/timeline.hpp"
#include "check/words.hpp"
#include "traces/hash.hpp"
#include "views/beginnings.hpp"
#include "views/numbering.hpp"
#include "views/pairing.hpp"
#include "views/steps.hpp"

namespace ranktape {
namespace {

using Sort = CellKind::Sort;

// One rank's cells, before they are folded.
struct Row {
  std::vector<Cell> cells;
  std::vector<std::uint32_t> matches;  // by cell
  Numbering<std::int32_t> groups;
  // Global rank, group, and function, so that a peer which is also a root unfolds no lane.
  Numbering<std::tuple<std::int32_t, std::int32_t, Function>> peers;
  Numbering<std::string> devices;
};

struct Landmark {
  std::string name;  // empty for an event that gets no cell
  std::string detail;
  bool is_routine = false;  // too frequent for a cell, unless a finding begins there
  Sort sort = Sort::event;
};

Landmark landmark_of(const Catalog& catalog, const EventBody& body) {
  return std::visit(
      Overloaded{
          [&](const ModelWrapped& made) {
            return Landmark{"wrap model", catalog[made.wrapper].value};
          },
          [&](const ModelSharded& made) {
            return Landmark{"shard model", catalog[made.wrapper].value, true};
          },
          [](const ModelChanged&) { return Landmark{"model changed"}; },
          [](const WeightsLoaded&) { return Landmark{"load weights"}; },
          [](const OptimizerStep&) {
            return Landmark{"optimizer step", "", false, Sort::step};
          },
          [](const Omitted& gap) {
            return Landmark{name_omission(gap), gap.is_dropped ? "by --max-size" : "see --whole",
                            false, Sort::gap};
          },
          [](const ModelInput&) {
            return Landmark{"forward pass", "", true};
          },
          [](const BackwardBegin&) {
            return Landmark{"backward pass", "", true};
          },
          [](const GradientsMissing&) {
            return Landmark{"no gradients", "", true};
          },
          [](const Sample&) {
            return Landmark{"fingerprints", "replicas differ", true};
          },
          [&](const GroupJoin& join) {
            return Landmark{"join group", name_ranks(sorted(catalog[join.definition].members)),
                            true};
          },
          [](const CommCreate&) {
            return Landmark{"join", "a communicator", true};
          },
          [](const CommSplit&) {
            return Landmark{"split", "a communicator", true};
          },
          [](const StoreWait& wait) {
            return Landmark{"wait in store", join_words(wait.keys), true};
          },
          [&](const Access& work) {
            return Landmark{"GPU work", catalog[work.name].value, true};
          },
          [](const Copy& copy) {
            return Landmark{"copy", count_of(copy.bytes, "byte"), true};
          },
          [](const auto&) { return Landmark{}; },
      },
      body);
}

Ref<Stack> stack_of(const EventBody& body) {
  return std::visit(
      [](const auto& event) {
        if constexpr (requires { event.stack; }) return event.stack;
        return Ref<Stack>{};
      },
      body);
}

class Folder {
 public:
  Folder(const Evidence& evidence, const Report& report)
      : evidence_(evidence),
        catalog_(evidence.catalog),
        report_(report),
        pairing_(evidence),
        culprits_(culprits_in(evidence, report)),
        has_findings_(!findings_in(evidence, report).empty()),
        first_cells_(pairing_.matches().size(), Pairing::kUnmatched) {}

  Lanes run() && {
    for (const History& history : evidence_.histories) {
      for (auto& [rank, row] : rows_of(history)) fold(history, rank, std::move(row));
    }
    assign_columns(made_.lanes, ties_);
    for (Lane& lane : made_.lanes) {
      lane.ranks = sorted(std::move(lane.ranks));
      made_.columns = std::max(made_.columns, lane.cells.back().column + 1);
    }
    put_findings_first();
    add_missing_ranks();
    made_.kinds = kinds_.values();
    return std::move(made_);
  }

 private:
  Ref<Operation> form_of(const CallView& call) {
    if (call.operation == nullptr) return intern_form({call.name, 0, call.signature});
    Ref<Operation>& form = forms_[call.operation];
    if (!form) form = intern_form(*call.operation);
    return form;
  }

  Ref<Operation> intern_form(Operation operation) {
    operation.group = 0;
    if (is_point_to_point(operation.signature.function)) operation.signature.peer = kNoPeer;
    for (auto* tensors : {&operation.inputs, &operation.outputs}) {
      for (Ref<Tensor>& ref : *tensors) {
        Tensor tensor = catalog_[ref];
        tensor.device.clear();
        ref = made_.forms.intern(std::move(tensor));
      }
    }
    return made_.forms.intern(std::move(operation));
  }

  std::int32_t group_of(const CallView& call) {
    const auto [found, is_new] =
        groups_.try_emplace({call.group, call.group != nullptr ? "" : group_label(evidence_, call)},
                            made_.groups.size());
    if (is_new) {
      made_.groups.push_back({group_label(evidence_, call)});
      if (call.group != nullptr)
        made_.groups.back().members = sorted(call.group->definition->members);
    }
    return found->second;
  }

  void add_call(const History& history, const CallView& call, std::int32_t finding, Row& row) {
    const Pairing::Place& place = pairing_.place_of({history.id, call.index});
    CellKind kind{Sort::call, form_of(call), call.stack, row.groups(group_of(call))};
    if (call.global_peer != kNoPeer) {
      kind.peer = row.peers({call.global_peer, kind.group, call.signature.function});
    }
    if (call.operation != nullptr) {
      const auto& tensors =
          call.operation->inputs.empty() ? call.operation->outputs : call.operation->inputs;
      if (!tensors.empty()) kind.device = row.devices(catalog_[tensors.front()].device);
      kind.raised = history.span_around(call.index)->raised;
    }
    kind.finding = finding;
    kind.disagrees = has_findings_ && place.match != Pairing::kUnmatched &&
                     pairing_.matches()[place.match].disagrees;
    add(row, kind, place.number, history.at(call.index).time_us, place.match);
    // Routing to experts gives each rank splits of its own.
    const bool is_uneven = call.operation != nullptr && !(call.operation->send_counts.empty() &&
                                                          call.operation->receive_counts.empty());
    if (is_uneven && finding < 0 && !kind.disagrees) {
      kind.form = intern_form(
          {.name = call.name, .signature = call.signature, .label = call.operation->label});
      row.cells.back().likeness = kinds_(kind);
    }
  }

  void add(Row& row, const CellKind& kind, std::uint64_t number, std::uint64_t time_us,
           std::uint32_t match = Pairing::kUnmatched) {
    const std::uint32_t index = kinds_(kind);
    row.cells.push_back({index, index, 0, number, time_us});
    row.matches.push_back(match);
  }

  // By event, the first finding that begins there.
  std::map<EventIndex, std::int32_t> marks_on(const History& history) const {
    std::map<EventIndex, std::int32_t> marks;
    for (std::int32_t number = 0; number < std::ssize(report_.findings); ++number) {
      const std::optional<EventIndex> index = beginning_on(history, report_.findings[number]);
      if (!index) continue;
      const Span* span = history.span_around(*index);
      marks.try_emplace(span != nullptr ? span->begin : *index, number);
    }
    return marks;
  }

  std::map<std::int32_t, Row> rows_of(const History& history) {
    std::map<std::int32_t, Row> rows{{history.rank(), {}}};
    for (const auto& [comm, rank] : history.worker->ranks_by_comm) rows.try_emplace(rank);
    std::map<EventIndex, std::int32_t> marks = marks_on(history);
    // A mark on an event that has no cell goes to the next that has one.
    const auto take_mark = [&](EventIndex index) {
      const bool is_due = !marks.empty() && marks.begin()->first <= index;
      return is_due ? marks.extract(marks.begin()).mapped() : -1;
    };
    StepCounter steps(history);
    for (EventIndex index = 0; index < history.size(); ++index) {
      if (is_call(history, index)) {
        const CallView call = evidence_.view({history.id, index});
        const auto own = rows.find(call.rank);
        add_call(history, call, take_mark(index), (own != rows.end() ? own : rows.begin())->second);
        continue;
      }
      const Event& event = history.at(index);
      Landmark landmark = landmark_of(catalog_, event.body);
      const bool stands_out = marks.contains(index) || index == history.store_wait;
      if (landmark.name.empty() || (landmark.is_routine && !stands_out)) continue;
      add(rows[history.rank()],
          {.sort = landmark.sort,
           .form = intern_form({.name = landmark.name, .label = landmark.detail}),
           .stack = stack_of(event.body),
           .finding = take_mark(index)},
          landmark.sort == Sort::step ? steps.number(index) : 0, event.time_us);
    }
    const CellKind end{.sort = Sort::end,
                       .form = intern_form({ending_of(catalog_, history)}),
                       .stack = last_stack(history),
                       .finding = take_mark(~EventIndex{0})};
    for (auto& [rank, row] : rows) add(row, end, 0, history.end_us.value_or(0));
    return rows;
  }

  bool is_culprit(std::int32_t rank) const {
    return std::binary_search(culprits_.begin(), culprits_.end(), rank);
  }

  // Ranks that use two groups in opposite roles look alike, slot by slot, and are not.
  bool agrees_on_groups(std::size_t lane, const Row& row) const {
    const std::vector<std::int32_t>& groups = row.groups.values();
    for (std::size_t slot = 0; slot < groups.size(); ++slot) {
      const auto known = group_slots_.find({lane, groups[slot]});
      if (known != group_slots_.end() && known->second != slot) return false;
    }
    return true;
  }

  std::size_t lane_for(Row& row, bool is_blamed) {
    std::uint64_t hash = 0;
    for (const Cell& cell : row.cells) hash = hash_of(hash, cell.likeness, cell.number);
    std::vector<std::size_t>& candidates = by_hash_[hash];
    for (const std::size_t index : candidates) {
      const Lane& lane = made_.lanes[index];
      if (lane.is_culprit == is_blamed && agrees_on_groups(index, row) &&
          std::equal(lane.cells.begin(), lane.cells.end(), row.cells.begin(), row.cells.end(),
                     [](const Cell& one, const Cell& other) {
                       return one.likeness == other.likeness && one.number == other.number;
                     })) {
        return index;
      }
    }
    lane_starts_.push_back(lane_starts_.back() + row.cells.size());
    made_.lanes.push_back({.is_culprit = is_blamed, .cells = std::move(row.cells)});
    return candidates.emplace_back(made_.lanes.size() - 1);
  }

  void fold(const History& history, std::int32_t rank, Row row) {
    const std::size_t index = lane_for(row, is_culprit(rank));
    Lane& lane = made_.lanes[index];
    lane.ranks.push_back(rank);
    LaneMember& member = lane.members.emplace_back(
        LaneMember{rank, &history, row.groups.values(), {}, row.devices.values()});
    for (std::size_t slot = 0; slot < member.groups.size(); ++slot) {
      group_slots_[{index, member.groups[slot]}] = slot;
    }
    for (const auto& peer : row.peers.values()) member.peers.push_back(std::get<0>(peer));
    for (std::uint32_t at = 0; at < row.matches.size(); ++at) {
      const std::uint32_t match = row.matches[at];
      if (match == Pairing::kUnmatched) continue;
      const std::uint32_t cell = lane_starts_[index] + at;
      std::uint32_t& first = first_cells_[match];
      if (first == Pairing::kUnmatched) first = cell;
      if (first != cell) ties_.push_back({first, cell, pairing_.matches()[match].is_message});
    }
  }

  // The lane's earliest cell of the report's earliest finding; null if none begins in it.
  const Cell* mark_in(const Lane& lane) const {
    const Cell* best = nullptr;
    for (const Cell& cell : lane.cells) {
      const std::int32_t finding = kinds_.values()[cell.kind].finding;
      if (finding >= 0 && (best == nullptr || finding < kinds_.values()[best->kind].finding))
        best = &cell;
    }
    return best;
  }

  void put_findings_first() {
    std::vector<Lane>& lanes = made_.lanes;
    std::stable_partition(lanes.begin(), lanes.end(),
                          [&](const Lane& lane) { return mark_in(lane); });
    std::stable_partition(lanes.begin(), lanes.end(),
                          [](const Lane& lane) { return lane.is_culprit; });
    made_.focus_column = lanes.front().cells.back().column;
    std::int32_t earliest = std::numeric_limits<std::int32_t>::max();
    for (std::size_t index = 0; index < lanes.size(); ++index) {
      const Cell* mark = mark_in(lanes[index]);
      if (mark == nullptr || kinds_.values()[mark->kind].finding >= earliest) continue;
      earliest = kinds_.values()[mark->kind].finding;
      made_.focus_lane = index;
      made_.focus_column = mark->column;
    }
  }

  void add_missing_ranks() {
    const CellKind end{Sort::end, intern_form({"nothing recorded"})};
    for (const bool is_blamed : {true, false}) {
      Lane lane{.is_culprit = is_blamed};
      for (std::int32_t rank = 0; rank < evidence_.job.world_size; ++rank) {
        if (evidence_.history_of(rank) == nullptr && is_culprit(rank) == is_blamed)
          lane.ranks.push_back(rank);
      }
      if (lane.ranks.empty()) continue;
      lane.cells.push_back(
          {.kind = static_cast<std::uint32_t>(kinds_(end)), .column = made_.focus_column});
      made_.lanes.insert(is_blamed ? made_.lanes.begin() : made_.lanes.end(), std::move(lane));
      made_.focus_lane += is_blamed ? 1 : 0;
    }
  }

  const Evidence& evidence_;
  const Catalog& catalog_;
  const Report& report_;
  Pairing pairing_;
  Ranks culprits_;
  bool has_findings_;
  Lanes made_;
  Numbering<CellKind> kinds_;
  std::unordered_map<const Operation*, Ref<Operation>> forms_;
  std::map<std::pair<const Group*, std::string>, std::int32_t> groups_;
  std::map<std::pair<std::size_t, std::int32_t>, std::size_t> group_slots_;  // by lane and group
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> by_hash_;
  std::vector<std::uint32_t> lane_starts_{0};  // in the numbering of ties
  std::vector<std::uint32_t> first_cells_;     // by match
  std::vector<Tie> ties_;
};

}  // namespace

Lanes lanes_of(const Evidence& evidence, const Report& report) {
  return Folder(evidence, report).run();
}

std::optional<std::uint32_t> column_of(const Lanes& lanes, const Evidence& evidence, Origin call) {
  if (!call || !is_call(evidence.histories[call.process], call.event)) return std::nullopt;
  const History& history = evidence.histories[call.process];
  const std::int32_t rank = evidence.view(call).rank;
  std::size_t earlier = 0;
  for (EventIndex index = 0; index < call.event; ++index) {
    if (is_call(history, index) && evidence.view({history.id, index}).rank == rank) ++earlier;
  }
  for (const Lane& lane : lanes.lanes) {
    if (!std::binary_search(lane.ranks.begin(), lane.ranks.end(), rank)) continue;
    for (const Cell& cell : lane.cells) {
      if (lanes.kinds[cell.kind].sort == Sort::call && earlier-- == 0) return cell.column;
    }
  }
  return std::nullopt;
}

}  // namespace ranktape
