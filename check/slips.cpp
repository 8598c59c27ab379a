#include "check/slips.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/alignment.hpp"
#include "check/numbers.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

// A framework's group, or else a communicator.
using Channel = std::pair<const Group*, std::uint32_t>;

// One rank's collectives on one channel.
struct Series {
  std::vector<EventIndex> calls;
  std::vector<std::uint64_t> tokens;
};

class Past {
 public:
  Past(const Evidence& evidence, const Party& party)
      : evidence_(evidence),
        history_(evidence.histories[party.process]),
        rank_(evidence.rank_of(party)),
        tokenizer_(evidence.catalog) {
    const EventIndex end = party.call ? party.call.event + 1 : history_.size();
    history_.spans.empty() ? add_bare_calls(end) : add_spans(end);
  }

  std::vector<Channel> channels;  // in the order of first use
  std::map<Channel, Series> series;

  CallView view(EventIndex index) const { return evidence_.view({history_.id, index}); }

 private:
  void add_spans(EventIndex end) {
    for (const Span& span : history_.spans) {
      if (span.begin >= end) break;
      const Operation& operation = evidence_.catalog[span.operation];
      const Group* group = evidence_.groups.find(history_.id, operation.group, span.is_on_host);
      if (group == nullptr || span.raised || is_point_to_point(operation.signature.function))
        continue;
      add({group, 0}, span.begin, tokenizer_(span.stack, operation.name));
    }
  }

  void add_bare_calls(EventIndex end) {
    for (EventIndex index = 0; index < end; ++index) {
      const auto* call = history_.at(index).as<Call>();
      if (call == nullptr || is_point_to_point(call->signature.function)) continue;
      const auto placement = evidence_.machine.placement(history_.id, call->comm);
      if (!placement || evidence_.rank_of({.process = history_.id, .comm = call->comm}) != rank_)
        continue;
      add({nullptr, placement->communicator}, index,
          tokenizer_(call->stack, name_of(call->signature.function)));
    }
  }

  void add(Channel channel, EventIndex index, std::uint64_t token) {
    Series& own = series[channel];
    if (own.calls.empty()) channels.push_back(channel);
    own.calls.push_back(index);
    own.tokens.push_back(token);
  }

  const Evidence& evidence_;
  const History& history_;
  std::int32_t rank_;
  Tokenizer tokenizer_;
};

// From 0. `is_suspect` says that the fault surfaced on this channel, so calls from different lines
// just before it count, even if too few follow to show that they are shifted.
std::optional<std::size_t> find_parting(Series one, Series other, bool is_suspect) {
  const std::size_t paired = std::min(one.tokens.size(), other.tokens.size());
  // The end of the shorter series is a token too.
  const std::size_t size = paired + (one.tokens.size() != other.tokens.size() ? 1 : 0);
  one.tokens.resize(size);
  other.tokens.resize(size);
  std::size_t parted = paired;
  if (const std::optional<Slip> slip = find_slip(one.tokens, other.tokens)) {
    parted = slip->latest;
  } else {
    while (is_suspect && parted > 0 && one.tokens[parted - 1] != other.tokens[parted - 1]) --parted;
  }
  return parted < paired ? std::optional(parted) : std::nullopt;
}

}  // namespace

Party party_of(const CallView& call) {
  const auto* bare = call.history->at(call.index).as<Call>();
  return {.process = call.history->id,
          .comm = bare != nullptr ? bare->comm : 0,
          .call = {call.history->id, call.index}};
}

bool explain_by_slip(const Evidence& evidence, const Party& one, const Party& other,
                     Finding& finding) {
  if (one.process == kNoProcess || other.process == kNoProcess || !one.call) return false;
  const Past first(evidence, one);
  const Past second(evidence, other);
  const EventIndex surfaced = evidence.view(one.call).index;
  for (const Channel& channel : first.channels) {
    const Series& own = first.series.at(channel);
    const auto found = second.series.find(channel);
    if (found == second.series.end()) continue;
    const bool is_suspect = own.calls.back() == surfaced;
    const std::optional<std::size_t> parted = find_parting(own, found->second, is_suspect);
    if (!parted || own.calls[*parted] == surfaced) continue;

    const std::uint64_t number =
        *parted + 1 +
        collectives_omitted(evidence.histories[one.process], channel.first, own.calls[*parted]);
    const std::string label = fmt::format("collective #{}, where they parted", number);
    const std::array calls{first.view(own.calls[*parted]),
                           second.view(found->second.calls[*parted])};
    for (const CallView& call : calls) add_site(finding, evidence, call, label, false);
    finding.notes.push_back(fmt::format(
        "on {}, ranks {} and {} were out of step from collective #{} on: those calls looked alike, "
        "so they were paired, but they came from different lines",
        channel.first != nullptr ? channel.first->label()
                                 : fmt::format("communicator {}", channel.second),
        std::min(calls[0].rank, calls[1].rank), std::max(calls[0].rank, calls[1].rank), number));
    if (is_suspect && finding.interval) finding.interval->first = number;
    return true;
  }
  return false;
}

}  // namespace ranktape
