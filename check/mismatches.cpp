// Finds the first calls that disagree, among the framework's operations and the library's calls.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/detectors.hpp"
#include "check/disagreement.hpp"
#include "check/imported.hpp"
#include "check/mismatch_report.hpp"
#include "check/numbers.hpp"
#include "check/words.hpp"
#include "sim/calls.hpp"

namespace ranktape {
namespace {

bool all_agree(const Evidence& evidence, const std::vector<CallView>& calls) {
  return std::all_of(calls.begin(), calls.end(), [&](const CallView& call) {
    return disagreement(evidence, calls.front(), call) == Aspect::none;
  });
}

// `places` holds each call's rank in the group.
bool find_split_mismatch(const Evidence& evidence, const PairedCalls& paired,
                         const std::vector<std::size_t>& places, Diagnosis& diagnosis) {
  const std::vector<CallView>& calls = paired.calls;
  if (calls.front().signature.function != Function::all_to_all) return false;
  std::vector<SplitMismatch> mismatches;
  for (std::size_t from = 0; from < calls.size() && mismatches.size() <= 2 * calls.size(); ++from) {
    for (std::size_t to = 0; to < calls.size(); ++to) {
      const std::vector<std::int64_t>& sent = calls[from].operation->send_counts;
      const std::vector<std::int64_t>& expected = calls[to].operation->receive_counts;
      if (places[to] >= sent.size() || places[from] >= expected.size()) continue;
      if (sent[places[to]] * size_of(calls[from].signature.type) !=
          expected[places[from]] * size_of(calls[to].signature.type)) {
        mismatches.push_back({&calls[from], sent[places[to]], &calls[to], expected[places[from]]});
      }
    }
  }
  if (!mismatches.empty()) report_split_mismatch(evidence, paired, mismatches, diagnosis);
  return !mismatches.empty();
}

// A collective that bypassed the framework on only some ranks shifts their spans, though NCCL is
// content. Then only the machine can pair the calls.
bool has_uneven_bypass(const Group& group) {
  std::set<std::uint64_t> counts;
  for (const Group::Member& member : group.members) {
    if (member.history != nullptr) counts.insert(member.history->bare_collective_count);
  }
  return counts.size() > 1;
}

void compare_collectives_of(const Evidence& evidence, const Group& group, Diagnosis& diagnosis) {
  // If NCCL is content, the operations that it never saw (M5) have done no harm.
  const bool skips_empty = evidence.standstill.empty() && !is_imported(evidence);
  std::vector<std::size_t> next(group.members.size());
  for (std::size_t position = 0;; ++position) {
    PairedCalls paired{.position = position, .group = &group};
    std::vector<std::size_t> places;
    std::size_t unknown = 0;  // calls that a dump counts, but does not describe
    for (std::size_t place = 0; place < group.members.size(); ++place) {
      const Group::Member& member = group.members[place];
      const auto is_unseen = [&](const Span& span) {
        return is_dropped(evidence.catalog[span.operation].signature,
                          span.is_on_host ? Backend::gloo : Backend::nccl);
      };
      std::size_t& at = next[place];
      while (skips_empty && at < member.collectives.size() && is_unseen(*member.collectives[at]))
        ++at;
      if (at != position) paired.group = nullptr;
      if (at == member.collectives.size()) {
        paired.unheard.push_back(group.global_rank(static_cast<std::int32_t>(place)));
        continue;
      }
      CallView call = evidence.view(*member.history, *member.collectives[at++]);
      if (call.signature == Signature{}) {
        paired.unheard.push_back(-1);
        ++unknown;
        continue;
      }
      paired.calls.push_back(std::move(call));
      places.push_back(place);
    }
    if (paired.calls.size() + unknown < 2) return;
    if (paired.calls.size() < 2) continue;
    const bool agree = all_agree(evidence, paired.calls);
    if (agree && paired.calls.front().signature.function != Function::all_to_all) continue;

    paired.place = fmt::format("{}, collective #{}", group.label(), number_at(group, position));
    // Without its group, the report cannot tell what the tapes leave out.
    if (paired.group == nullptr && !is_imported(evidence)) {
      paired.position = number_at(group, position) - 1;
    }
    if (!agree) return report_mismatch(evidence, paired, diagnosis);
    if (find_split_mismatch(evidence, paired, places, diagnosis)) return;
  }
}

// The machine knows which sends met which receives, whatever communicators and tags they took.
void compare_messages(const Evidence& evidence, Diagnosis& diagnosis) {
  std::map<std::pair<ProcessId, ProcessId>, std::uint64_t> counts;
  constexpr std::uint64_t kReported = ~std::uint64_t{0};
  for (const auto& [send, receive] : evidence.playback.messages) {
    PairedCalls paired{{evidence.view(send), evidence.view(receive)}};
    if (!is_point_to_point(paired.calls[0].signature.function) ||
        !is_point_to_point(paired.calls[1].signature.function) || send.process == receive.process) {
      continue;
    }
    std::uint64_t& count = counts[{send.process, receive.process}];
    if (count == kReported) continue;
    paired.position = count++;
    if (disagreement(evidence, paired.calls[0], paired.calls[1]) == Aspect::none) continue;
    const Group* group = paired.calls[0].group;
    paired.position += sends_omitted(evidence.catalog, *paired.calls[0].history, send.event);
    // An imported tape may leave out messages that match.
    const std::string message =
        is_imported(evidence) ? "a message" : fmt::format("message #{}", paired.position + 1);
    paired.place = fmt::format("{}{} between them", group ? group->label() + ", " : "", message);
    count = kReported;
    report_mismatch(evidence, paired, diagnosis);
  }
}

void report_machine_mismatch(const Evidence& evidence, const Meeting& meeting,
                             Diagnosis& diagnosis) {
  PairedCalls paired{.place = evidence.place_of(meeting), .position = meeting.position};
  std::vector<CallView> annotated;
  for (const Party& party : meeting.parties) {
    if (party.call) {
      paired.calls.push_back(evidence.bare_view(party.call));
      annotated.push_back(evidence.view(party.call));
    } else {
      paired.unheard.push_back(evidence.rank_of(party));
    }
  }
  // The framework's terms are better, where they describe the same calls.
  const bool is_same = std::equal(
      annotated.begin(), annotated.end(), paired.calls.begin(),
      [](const CallView& one, const CallView& other) { return one.signature == other.signature; });
  if (is_same) paired.calls = std::move(annotated);
  report_mismatch(evidence, paired, diagnosis);
}

}  // namespace

void find_call_mismatches(const Evidence& evidence, Diagnosis& diagnosis) {
  for (const Group& group : evidence.groups.all()) {
    if (!has_uneven_bypass(group)) compare_collectives_of(evidence, group, diagnosis);
    if (group.on_host) compare_collectives_of(evidence, *group.on_host, diagnosis);
  }
  compare_messages(evidence, diagnosis);
  for (const Meeting& meeting : evidence.standstill.mismatches) {
    if (is_imported(evidence) && meeting.kind != MeetingKind::message) continue;
    report_machine_mismatch(evidence, meeting, diagnosis);
  }
}

}  // namespace ranktape
