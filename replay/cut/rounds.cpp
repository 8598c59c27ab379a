#include "replay/cut/rounds.hpp"

#include <algorithm>
#include <deque>
#include <string>
#include <tuple>
#include <utility>

#include "check/groups.hpp"
#include "replay/cut/omissions.hpp"
#include "sim/calls.hpp"
#include "sim/playback.hpp"

namespace ranktape::cut {
namespace {

using Node = std::uint32_t;

// Each meeting is a node, and a span that takes part in several unites them.
class Matcher {
 public:
  Matcher(const Catalog& catalog, const Job& job, const Rosters& rosters)
      : catalog_(catalog), rosters_(rosters) {
    for (const Worker& worker : job.workers) {
      histories_.emplace_back(histories_.size(), worker, catalog);
      rounds_.by_event.emplace_back(worker.tape->events.size(), Rounds::kNone);
    }
  }

  Rounds run() && {
    for (const History& history : histories_) match_calls(history);
    std::ranges::sort(paired_spans_);
    const Groups groups(catalog_, histories_);
    for (const Group& group : groups.all()) {
      match_spans(group);
      if (group.on_host) match_spans(*group.on_host);
    }
    for (auto& [key, line] : lines_) {
      if (!line.series.empty()) rounds_.series.push_back(std::move(line.series));
    }
    collect();
    return std::move(rounds_);
  }

 private:
  enum class Kind : std::uint8_t { collective, message, creation, split };
  // The kind, the communicator, and for messages the sender, the receiver and the tag.
  using Key = std::tuple<Kind, std::uint32_t, std::int32_t, std::int32_t, std::int32_t>;
  struct Line {
    std::vector<Node> meetings;
    std::map<std::pair<CommId, Function>, std::size_t> counts;  // on the tape that is being read
    Series series;
  };

  Node add_node() {
    parents_.push_back(parents_.size());
    return parents_.back();
  }

  Node root_of(Node node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }

  void attach(ProcessId process, EventIndex event, Node node) {
    Node& own = rounds_.by_event[process][event];
    if (own == Rounds::kNone) own = node;
    const Node root = root_of(node);
    parents_[root_of(own)] = root;
  }

  Node next_meeting(Line& line, CommId comm, Function side = Function::unknown) {
    const std::size_t position = line.counts[{comm, side}]++;
    if (position == line.meetings.size()) line.meetings.push_back(add_node());
    return line.meetings[position];
  }

  Line& open(Line& line) {
    if (line.counts.empty()) touched_.push_back(&line);
    return line;
  }

  void match_calls(const History& history) {
    struct OpenGroup {
      std::size_t depth = 0;
      std::vector<EventIndex> calls;
    };
    std::map<ThreadId, OpenGroup> groups;
    sources_.clear();
    for (const Event& event : history.tape().events) {
      const auto* complete = event.as<Complete>();
      if (complete && complete->source != kNoPeer) sources_[complete->call] = complete->source;
    }
    for (EventIndex at = 0; at < history.size(); ++at) {
      const Event& event = history.at(at);
      if (is_one_of<CommCreate, CommSplit, CommShrink>(event)) match_creation(history, at);
      if (const auto* join = event.as<GroupJoin>()) {
        attach(history.id, at, next_meeting(open(joins_[catalog_[join->definition].name]), 0));
      }
      if (!is_one_of<Call, GroupStart, GroupEnd>(event)) continue;
      OpenGroup& group = groups[event.thread];
      const auto* end = event.as<GroupEnd>();
      if (event.as<GroupStart>() != nullptr) ++group.depth;
      if (event.as<Call>() != nullptr) group.calls.push_back(at);
      if (end != nullptr && group.depth > 0) --group.depth;
      if (group.depth > 0) continue;
      const bool is_launched =
          end == nullptr || (end->launches && !was_refused(history.tape(), at));
      for (const EventIndex call : group.calls) match_call(history, call, is_launched);
      group.calls.clear();
    }
    for (const auto& [thread, group] : groups) {
      for (const EventIndex call : group.calls) match_call(history, call, false);
    }
    for (Line* line : std::exchange(touched_, {})) line->counts.clear();
  }

  void match_creation(const History& history, EventIndex at) {
    const Creation creation = creation_of(history.at(at));
    const bool is_split = history.at(at).as<CommSplit>() != nullptr;
    const CommId comm = is_split ? creation.parent : creation.comm;
    const Placement* placement = rosters_.placement(history.id, comm);
    const Kind kind = is_split ? Kind::split : Kind::creation;
    attach(history.id, at,
           placement != nullptr
               ? next_meeting(open(lines_[{kind, placement->communicator, 0, 0, 0}]), comm)
               : add_node());
  }

  void match_call(const History& history, EventIndex at, bool is_launched) {
    const Call& call = *history.at(at).as<Call>();
    const Placement* placement = rosters_.placement(history.id, call.comm);
    const Span* span = history.span_around(at);
    Node node = 0;
    if (!is_launched || placement == nullptr || was_refused(history.tape(), at) ||
        is_dropped(call.signature, placement->backend)) {
      node = add_node();
    } else if (is_point_to_point(call.signature.function)) {
      node = match_message(history, at, *placement, span);
    } else {
      Line& line = open(lines_[{Kind::collective, placement->communicator, 0, 0, 0}]);
      node = next_meeting(line, call.comm);
      if (span == nullptr) count(line, history.id, call.comm, Function::unknown, at);
      if (span != nullptr) paired_spans_.push_back(span);
    }
    attach(history.id, at, node);
    if (span != nullptr) attach(history.id, span->begin, node);
  }

  // A process that drives several of a line's ranks is counted by whichever is furthest.
  static void count(Line& line, ProcessId process, CommId comm, Function side, EventIndex at) {
    std::vector<EventIndex>& own = line.series[process];
    if (own.size() < line.counts[{comm, side}]) own.push_back(at);
  }

  Node match_message(const History& history, EventIndex at, const Placement& placement,
                     const Span* span) {
    const Call& call = *history.at(at).as<Call>();
    const Function function = call.signature.function;
    const auto source = sources_.find(at);
    std::int32_t from = source == sources_.end() ? call.signature.peer : source->second;
    std::int32_t to = placement.rank;
    if (function == Function::send) std::swap(from, to);
    Line& line =
        open(lines_[{Kind::message, placement.communicator, from, to, call.signature.tag}]);
    const Node node = next_meeting(line, call.comm, function);
    if (span == nullptr || is_point_to_point(catalog_[span->operation].signature.function)) {
      count(line, history.id, call.comm, function, span != nullptr ? span->begin : at);
    }
    return node;
  }

  // The library's pairing counts where it has one: spans can be out of step with it (M5).
  void match_spans(const Group& group) {
    Series series;
    std::size_t length = 0;
    for (const Group::Member& member : group.members) {
      for (const Span* span : member.collectives) series[member.history->id].push_back(span->begin);
      length = std::max(length, member.collectives.size());
    }
    for (std::size_t position = 0; position < length; ++position) {
      const auto is_paired = [&](const Group::Member& member) {
        return position >= member.collectives.size() ||
               std::ranges::binary_search(paired_spans_, member.collectives[position]);
      };
      if (std::all_of(group.members.begin(), group.members.end(), is_paired)) continue;
      const Node node = add_node();
      for (const auto& [process, calls] : series) {
        if (position < calls.size()) attach(process, calls[position], node);
      }
    }
    if (!series.empty()) rounds_.series.push_back(std::move(series));
  }

  void collect() {
    for (const History& history : histories_) {
      std::vector<Node>& nodes = rounds_.by_event[history.id];
      for (const Span& span : history.spans) {
        if (nodes[span.begin] == Rounds::kNone) nodes[span.begin] = add_node();
        if (span.end) nodes[*span.end] = nodes[span.begin];
      }
    }
    std::vector<std::uint32_t> indexes(parents_.size(), Rounds::kNone);
    for (const History& history : histories_) {
      for (EventIndex at = 0; at < history.size(); ++at) {
        std::uint32_t& own = rounds_.by_event[history.id][at];
        if (own == Rounds::kNone) continue;
        std::uint32_t& index = indexes[root_of(own)];
        if (index == Rounds::kNone) {
          index = rounds_.all.size();
          rounds_.all.push_back(
              {{}, is_one_of<CommCreate, CommSplit, CommShrink, GroupJoin>(history.at(at))});
        }
        own = index;
        rounds_.all[index].events.push_back({history.id, at});
      }
    }
  }

  const Catalog& catalog_;
  const Rosters& rosters_;
  std::deque<History> histories_;
  Rounds rounds_;  // until `collect`, by_event holds nodes
  std::vector<Node> parents_;
  std::map<Key, Line> lines_;
  std::map<std::string, Line> joins_;  // by the group's name
  std::vector<Line*> touched_;
  std::map<EventIndex, std::int32_t> sources_;  // of this tape's receives from any source
  std::vector<const Span*> paired_spans_;       // those that hold one of the library's collectives
};

}  // namespace

Rounds find_rounds(const Catalog& catalog, const Job& job, const Rosters& rosters) {
  return Matcher(catalog, job, rosters).run();
}

}  // namespace ranktape::cut
