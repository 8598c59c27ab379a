#include "check/standings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "check/imported.hpp"
#include "check/words.hpp"
#include "sim/calls.hpp"

namespace ranktape {
namespace {

// An imported span holds one call, which comes first.
bool has_finished(const CallView& call) { return call.history->is_complete[call.index + 1]; }

bool needs_all(const Signature& signature) {
  return suppliers_of(signature, 0) == Suppliers::all && !has_root(signature.function) &&
         signature.count != 0;
}

bool is_routine(const CallView& call) {
  const std::vector<Span>& spans = call.history->spans;
  const Span& own = *call.history->span_around(call.index);
  return std::any_of(spans.data(), &own,
                     [&](const Span& earlier) { return earlier.operation == own.operation; });
}

class Surveyor {
 public:
  explicit Surveyor(const Evidence& evidence)
      : evidence_(evidence),
        shows_completions_(facts_of(evidence.histories.front()).shows_completions) {
    standings_.ranks.resize(evidence.histories.size());
  }

  Standings run() && {
    for (const Group& group : evidence_.groups.all()) {
      for (std::size_t position = 0; survey(group, position);) ++position;
    }
    survey_messages();
    // The open calls of a rank that does not see its calls end may all be over.
    for (OpenCall& open : found_) {
      std::erase_if(open.waiters, [&](const CallView& call) {
        return standing_of(*call.history).unseen_end.has_value();
      });
      if (!open.waiters.empty()) add(std::move(open));
    }
    standings_.unanswered = sorted(std::move(standings_.unanswered));
    return std::move(standings_);
  }

 private:
  Standing& standing_of(const History& history) { return standings_.ranks[history.id]; }

  // False past the group's last call.
  bool survey(const Group& group, std::size_t position) {
    OpenCall open;
    std::vector<CallView> finishers;
    std::optional<Signature> signature;
    for (std::size_t place = 0; place < group.members.size(); ++place) {
      const Group::Member& member = group.members[place];
      if (position >= member.collectives.size()) {
        (member.history != nullptr ? open.absent : open.unheard)
            .push_back(group.definition->members[place]);
        continue;
      }
      CallView call = evidence_.view(*member.history, *member.collectives[position]);
      if (call.signature.function != Function::unknown) signature = call.signature;
      (has_finished(call) ? finishers : open.waiters).push_back(std::move(call));
    }
    if (open.waiters.empty() && finishers.empty()) return false;
    if (!shows_completions_ && open.absent.empty()) return true;

    open.needs_all = signature && needs_all(*signature);
    const bool is_past = !finishers.empty() && (open.needs_all || !signature);
    if (is_past) {
      for (const std::int32_t rank : open.absent) {
        standing_of(*evidence_.history_of(rank)).is_outdated = true;
      }
    }
    if (open.waiters.empty()) {
      if (!is_past && !open.absent.empty()) standings_.unanswered.push_back(finishers.front().rank);
      return true;
    }
    if (is_past && open.absent.empty()) {
      for (const CallView& call : open.waiters) note_lag(call);
      return true;
    }
    open.place = fmt::format("{}, collective #{}", group.label(), number_at(group, position));
    found_.push_back(std::move(open));
    return true;
  }

  void note_lag(const CallView& call) {
    Standing& standing = standing_of(*call.history);
    standing.lags = true;
    const auto [earlier, is_first] = lags_.try_emplace({call.history, call.group}, call);
    // Gloo runs calls side by side, and an all_to_all may have nothing for some ranks.
    const bool proves_order = needs_all(call.signature) &&
                              call.signature.function != Function::all_to_all &&
                              !call.history->span_around(call.index)->is_on_host;
    const CallView& first = earlier->second;
    if (!is_first && proves_order && !first.name.empty() &&
        (!standing.unseen_end || first.index < standing.unseen_end->index)) {
      standing.unseen_end = first;
    }
  }

  void survey_messages() {
    using Ends = std::array<std::vector<CallView>, 2>;
    // By the group's place among all, and by sender and receiver.
    std::map<std::tuple<std::uint32_t, std::int32_t, std::int32_t>, Ends> channels;
    for (const History& history : evidence_.histories) {
      for (const Span& span : history.spans) {
        const Operation& operation = evidence_.catalog[span.operation];
        if (!is_point_to_point(operation.signature.function)) continue;
        CallView call = evidence_.view(history, span);
        const bool is_send = call.signature.function == Function::send;
        const std::int32_t peer = call.global_peer;
        channels[{operation.group, is_send ? call.rank : peer, is_send ? peer : call.rank}]
                [is_send ? 0 : 1]
                    .push_back(std::move(call));
      }
    }
    for (const auto& [key, ends] : channels) {
      const std::size_t paired = std::min(ends[0].size(), ends[1].size());
      for (std::size_t at = 0; at < paired && shows_completions_; ++at) {
        survey_message(ends[0][at], ends[1][at]);
      }
      for (const std::vector<CallView>& calls : ends) {
        if (calls.size() > paired) survey_unpaired(std::span(calls).subspan(paired));
      }
    }
  }

  static OpenCall open_message(std::vector<CallView> waiters) {
    const Group* group = waiters.front().group;
    return {.waiters = std::move(waiters),
            .place = group != nullptr ? group->label() : "",
            .is_message = true};
  }

  void survey_message(const CallView& send, const CallView& receive) {
    if (has_finished(receive)) {
      standing_of(*send.history).lags |= !has_finished(send);
    } else if (has_finished(send)) {
      found_.push_back(open_message({receive}));
    } else {
      found_.push_back(open_message({send, receive}));
    }
  }

  void survey_unpaired(std::span<const CallView> calls) {
    const History* peer = evidence_.history_of(calls.front().global_peer);
    const bool is_send = calls.front().signature.function == Function::send;
    if (has_finished(calls.front()) && is_send) standings_.unanswered.push_back(calls.front().rank);
    if (has_finished(calls.front()) && !is_send && peer != nullptr) {
      standing_of(*peer).is_outdated = true;
    }
    const auto first = std::find_if_not(calls.begin(), calls.end(), has_finished);
    if (first == calls.end()) return;
    OpenCall open = open_message({*first});
    // Where a ring has wrapped, the importer leaves out sizes, and the peer may have done its part.
    const bool is_counted = peer != nullptr && first->signature.count != kUnknownCount;
    (is_counted ? open.absent : open.unheard).push_back(first->global_peer);
    found_.push_back(std::move(open));
  }

  void add(OpenCall open) {
    std::stable_partition(open.waiters.begin(), open.waiters.end(),
                          [](const CallView& call) { return !call.name.empty(); });
    for (CallView& call : open.waiters) {
      Standing& standing = standing_of(*call.history);
      standing.is_order_lost |= call.name.empty() && is_of_dump(*call.history);
      if (call.name.empty()) call.name = "a collective";
      if (standing.oldest && standing.oldest_index < call.index) continue;
      standing.oldest = standings_.calls.size();
      standing.oldest_index = call.index;
    }
    open.is_routine = is_routine(open.waiters.front());
    open.absent = sorted(std::move(open.absent));
    open.unheard = sorted(std::move(open.unheard));
    standings_.calls.push_back(std::move(open));
  }

  const Evidence& evidence_;
  bool shows_completions_;
  Standings standings_;
  std::vector<OpenCall> found_;
  std::map<std::pair<const History*, const Group*>, CallView> lags_;  // the first of each
};

}  // namespace

Standings find_standings(const Evidence& evidence) { return Surveyor(evidence).run(); }

}  // namespace ranktape
