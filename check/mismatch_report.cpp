#include "check/mismatch_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/blame.hpp"
#include "check/disagreement.hpp"
#include "check/forks.hpp"
#include "check/imported.hpp"
#include "check/mismatch_causes.hpp"
#include "check/parting.hpp"
#include "check/sites.hpp"
#include "check/slips.hpp"

namespace ranktape {
namespace {

std::string cell_of(const Catalog& catalog, const CallView& call, std::string_view column) {
  const Signature& signature = call.signature;
  const Tensor* tensor = sole_tensor(catalog, call);
  if (column == "operation") return call.name;
  if (column == "for") return call.operation != nullptr ? call.operation->label : "";
  if (column == "called from") return short_location(catalog, call.stack);
  if (column == "shape") return tensor != nullptr ? bracketed(tensor->shape) : "";
  if (column == "strides") return tensor != nullptr ? bracketed(tensor->strides) : "";
  if (column == "elements")
    return signature.count == kUnknownCount ? "" : std::to_string(signature.count);
  if (column == "dtype")
    return signature.type == DataType::unknown ? "" : std::string(name_of(signature.type));
  if (column == "reduction") {
    const bool is_known =
        has_reduction(signature.function) && signature.reduction != Reduction::unknown;
    return is_known ? std::string(name_of(signature.reduction)) : "";
  }
  const bool applies =
      column == "root" ? has_root(signature.function) : is_point_to_point(signature.function);
  return applies && call.global_peer != kNoPeer ? std::to_string(call.global_peer) : "";
}

void add_facts(const Catalog& catalog, const CallFactions& factions, Aspect aspect,
               Finding& finding) {
  std::vector<std::string> columns{"operation", "root", "peer", "reduction", "elements", "dtype"};
  const bool shows_shape = std::any_of(factions.begin(), factions.end(), [&](const auto& faction) {
    const Tensor* tensor = sole_tensor(catalog, faction.first());
    return tensor != nullptr && tensor->shape.size() > 1;
  });
  if (shows_shape) columns.emplace_back("shape");
  if (aspect == Aspect::strides) columns.emplace_back("strides");
  columns.emplace_back("for");
  columns.emplace_back("called from");
  std::erase_if(columns, [&](const std::string& column) {
    return std::all_of(factions.begin(), factions.end(), [&](const auto& faction) {
      return cell_of(catalog, faction.first(), column).empty();
    });
  });

  finding.columns = {"ranks"};
  finding.columns.insert(finding.columns.end(), columns.begin(), columns.end());
  for (const auto& faction : factions) {
    const CallView& call = faction.first();
    Fact fact{{rank_list(faction.ranks)},
              fmt::format("{}: {}", name_ranks(faction.ranks), describe(catalog, call))};
    for (const std::string& column : columns) {
      const std::string cell = cell_of(catalog, call, column);
      fact.cells.push_back(cell.empty() ? "-" : cell);
      if ((column == "shape" || column == "strides") && !cell.empty()) {
        fact.sentence += fmt::format(", {} {}", column, cell);
      }
    }
    finding.facts.push_back(std::move(fact));
  }
}

std::string headline(const CallFactions& factions, Aspect aspect) {
  const CallView& one = factions[0].first();
  const CallView& other = factions[1].first();
  if (is_point_to_point(one.signature.function)) {
    return fmt::format("rank {}'s send does not fit rank {}'s receive", one.rank, other.rank);
  }
  if (aspect == Aspect::label) {
    return fmt::format("{} on {} was paired with {} on {}", one.operation->label,
                       name_ranks(factions[0].ranks), other.operation->label,
                       name_ranks(factions[1].ranks));
  }
  if (aspect == Aspect::function) {
    return fmt::format("{} entered {} while {} entered {}", name_ranks(factions[0].ranks), one.name,
                       name_ranks(factions[1].ranks), other.name);
  }
  return fmt::format("{} entered different {}s", name_factions(factions),
                     name_of(one.signature.function));
}

std::string_view consequence_of(Aspect aspect) {
  switch (aspect) {
    case Aspect::function: return "with different operations, the job may hang or get wrong data";
    case Aspect::count: return "with unequal sizes, the job may hang or get wrong data";
    case Aspect::root: return "with different roots, the job may hang or get wrong data";
    case Aspect::reduction: return "with different reductions, it finishes with wrong data";
    case Aspect::type: return "with different dtypes, the bytes are misread, if it finishes at all";
    case Aspect::label: return "values that mean different things are silently combined";
    default: return "memory is paired as it lies, so the elements are silently mixed up";
  }
}

std::string advice_for(const CallFactions& factions, Aspect aspect, bool is_one_line) {
  const Function function = factions[0].first().signature.function;
  if (is_point_to_point(function)) {
    return "receive in the order in which the peer sends, into tensors of the same shape and dtype";
  }
  if (!is_one_line || aspect == Aspect::function || aspect == Aspect::label) {
    return "make every rank of the group issue the same collectives in the same order; look for a "
           "branch on the rank, or on its data, before these lines";
  }
  if (aspect == Aspect::count && function == Function::all_gather) {
    return "pad the tensors to one length, or gather the lengths first and size each output by "
           "them";
  }
  if (aspect == Aspect::strides) return "call .contiguous() on the tensor first, on every rank";
  static constexpr std::array kNames{"", "", "dtype", "size", "root", "reduction", "shape"};
  return fmt::format("pass the same {} on every rank", kNames.at(static_cast<std::size_t>(aspect)));
}

bool is_barrier_against_scalar(const CallView& one, const CallView& other) {
  return one.signature.function == Function::barrier &&
         other.signature.function == Function::all_reduce && other.signature.count == 1 &&
         other.operation != nullptr && !other.history->span_around(other.index)->is_on_host;
}

Candidate& begin_report(const PairedCalls& paired, Diagnosis& diagnosis) {
  const bool is_message = is_point_to_point(paired.calls.front().signature.function);
  Candidate& candidate = diagnosis.add(is_message ? "message-mismatch" : "collective-mismatch");
  for (const CallView& call : paired.calls) candidate.begins_at(*call.history, call.index);
  Finding& finding = candidate.finding;
  finding.is_settled = paired.unheard.empty();
  finding.context = paired.place;
  const std::uint64_t number = paired.group != nullptr && !is_message
                                   ? number_at(*paired.group, paired.position)
                                   : paired.position + 1;
  if (!is_message) finding.interval = {number, number};
  if (paired.position > 0 && !counts_its_past(paired.calls.front(), paired.position)) {
    finding.context += "; the earlier ones in the evidence match";
  } else if (paired.position > 0) {
    finding.context += number == 2 ? "; the previous one matches"
                                   : fmt::format("; the previous {} match", number - 1);
  }
  Ranks unheard = sorted(paired.unheard);
  std::erase(unheard, -1);
  if (!unheard.empty()) {
    finding.notes.push_back(fmt::format("{} had not reached this call", name_ranks(unheard)));
  }
  return candidate;
}

}  // namespace

void report_mismatch(const Evidence& evidence, const PairedCalls& paired, Diagnosis& diagnosis) {
  const Catalog& catalog = evidence.catalog;
  const bool is_message = is_point_to_point(paired.calls.front().signature.function);
  const CallFactions factions =
      factions_of(paired.calls, [&](const CallView& one, const CallView& other) {
        return !is_message && disagreement(evidence, one, other) == Aspect::none;
      });
  if (factions.size() < 2) return;
  const Aspect aspect = disagreement(evidence, factions[0].first(), factions[1].first());

  Candidate& candidate = begin_report(paired, diagnosis);
  Finding& finding = candidate.finding;
  finding.message = headline(factions, aspect);
  finding.culprits = outvoted(factions, paired.unheard.size());
  add_facts(catalog, factions, aspect, finding);
  for (const auto& faction : factions) {
    const bool is_blamed =
        finding.culprits.empty() ||
        std::binary_search(finding.culprits.begin(), finding.culprits.end(), faction.ranks.front());
    const Ref<Stack> rival = factions[&faction == &factions.front() ? 1 : 0].first().stack;
    for (const CallView& call : faction.items) {
      add_site_apart(finding, evidence, call, rival, describe(catalog, call), is_blamed);
    }
  }
  std::stable_partition(finding.sites.begin(), finding.sites.end(),
                        [](const Site& site) { return site.is_primary; });
  finding.notes.push_back(fmt::format("{} pair up by call order, so these were paired; {}",
                                      is_message ? "messages" : "collectives",
                                      consequence_of(aspect)));

  if (is_barrier_against_scalar(factions[0].first(), factions[1].first()) ||
      is_barrier_against_scalar(factions[1].first(), factions[0].first())) {
    finding.notes.emplace_back(
        "to NCCL a barrier is an all_reduce of one float, so these can finish together, with no "
        "error and a wrong sum");
  }

  const bool is_one_line = user_path(catalog, factions[0].first().stack) ==
                           user_path(catalog, factions[1].first().stack);
  finding.help = {{advice_for(factions, aspect, is_one_line)}};
  if (paired.group != nullptr) {
    explain_parting(evidence, *paired.group, paired.position, factions[0].ranks, factions[1].ranks,
                    candidate);
  } else if (!is_message) {
    explain_by_slip(evidence, party_of(factions[0].first()), party_of(factions[1].first()),
                    finding);
  }
  explain_wrong_group(evidence, paired, factions, finding);
  explain_buffers(evidence, factions, finding);
  explain_metrics(factions, finding);
  if (finding.culprits.empty() && !is_message &&
      outvoted(factions, paired.unheard.size()).empty()) {
    finding.notes.emplace_back(kNoMajorityNote);
  }
}

void report_split_mismatch(const Evidence& evidence, const PairedCalls& paired,
                           const std::vector<SplitMismatch>& mismatches, Diagnosis& diagnosis) {
  Candidate& candidate = begin_report(paired, diagnosis);
  Finding& finding = candidate.finding;
  const CallView& sender = *mismatches.front().sender;
  const CallView& receiver = *mismatches.front().receiver;
  finding.message = fmt::format("in {}, rank {} sends {} to rank {}, which expects {}", sender.name,
                                sender.rank, count_of(mismatches.front().sent, "element"),
                                receiver.rank, mismatches.front().expected);
  // A rank that is part of every disagreement, with several peers, is the odd one.
  Ranks common = sorted({sender.rank, receiver.rank});
  for (const SplitMismatch& each : mismatches) {
    std::erase_if(common, [&](std::int32_t rank) {
      return rank != each.sender->rank && rank != each.receiver->rank;
    });
  }
  if (common.size() == 1) finding.culprits = common;
  const auto add = [&](const CallView& call, const std::string& label) {
    add_site(finding, evidence, call, label,
             finding.culprits.empty() || finding.culprits.front() == call.rank);
  };
  add(sender, "sends " + bracketed(sender.operation->send_counts));
  add(receiver, "expects " + bracketed(receiver.operation->receive_counts));
  std::stable_partition(finding.sites.begin(), finding.sites.end(),
                        [](const Site& site) { return site.is_primary; });
  finding.notes.emplace_back(
      "each rank's input split sizes must mirror its peers' output split sizes");
  finding.help = {{"exchange the split sizes first, with an all_to_all of the counts"}};

  const CallFactions lines =
      factions_of(paired.calls, [&](const CallView& one, const CallView& other) {
        return user_path(evidence.catalog, one.stack) == user_path(evidence.catalog, other.stack);
      });
  const auto is_across = [&](const SplitMismatch& each) {
    return user_path(evidence.catalog, each.sender->stack) !=
           user_path(evidence.catalog, each.receiver->stack);
  };
  if (lines.size() != 2 || paired.group == nullptr ||
      std::none_of(mismatches.begin(), mismatches.end(), is_across))
    return;
  if (finding.culprits.empty()) finding.culprits = outvoted(lines, paired.unheard.size());
  finding.notes.push_back(name_factions(lines) +
                          " are in calls from different lines, so one side has left one out");
  finding.help.insert(finding.help.begin(),
                      {"make every all_to_all on every rank, also in the backward pass, and also "
                       "on a rank whose expert has no tokens"});
  explain_parting(evidence, *paired.group, paired.position, lines[0].ranks, lines[1].ranks,
                  candidate);
}

}  // namespace ranktape
