#include "check/parting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

struct Side {
  const Ranks& ranks;
  const Group::Member& member;

  const Span* at(std::size_t position) const {
    return position < member.collectives.size() ? member.collectives[position] : nullptr;
  }

  // The forward passes that began between the group's previous collective and this one.
  std::size_t forwards_before(std::size_t position) const {
    const std::size_t until = at(position) ? at(position)->forwards : member.history->inputs.size();
    return until - (position == 0 ? 0 : at(position - 1)->forwards);
  }
};

const Group::Member* member_of(const Group& group, const Ranks& ranks) {
  for (const Group::Member& member : group.members) {
    if (member.history != nullptr && member.history->rank() == ranks.front()) return &member;
  }
  return nullptr;
}

// `model(batch)` becomes `model.module(batch)`, if the call is as plain as that.
Help advise_inner_module(const Frame& frame, const Ranks& ranks) {
  const std::string_view source = frame.source;
  const std::size_t begin = std::min<std::size_t>(frame.column_begin, source.size());
  const std::size_t open = source.find('(', begin);
  const std::string_view callee = source.substr(begin, open - begin);
  const bool is_plain = frame.column_end > open && !callee.empty() &&
                        std::all_of(callee.begin(), callee.end(), [](unsigned char c) {
                          return std::isalnum(c) != 0 || c == '_' || c == '.';
                        });
  Help help{fmt::format("to validate on {} alone, call {}.module, which communicates with nobody",
                        name_ranks(ranks), is_plain ? callee : "model")};
  if (is_plain) {
    help.line = frame.line;
    help.before = source;
    help.after = std::string(source).insert(open, ".module");
  }
  return help;
}

// P7: the first forward pass after training broadcasts buffers, even under eval() and no_grad().
bool explain_validation(const Evidence& evidence, const Side& side, const Side& rest,
                        std::size_t position, Finding& finding) {
  const auto evaluates = [&](const Side& who) {
    const Span* span = who.at(position);
    const ModelInput* input = span ? who.member.history->input_before(span->begin) : nullptr;
    return input != nullptr && (!input->is_training || !input->is_grad_enabled) &&
           purpose_of(evidence.catalog, span->stack) == Purpose::buffer_sync;
  };
  if (!evaluates(side) || evaluates(rest)) return false;
  finding.notes.push_back(fmt::format(
      "only {} evaluated the model here; DDP's forward broadcasts buffers even under eval() and "
      "no_grad()",
      name_ranks(side.ranks)));
  finding.help = {
      advise_inner_module(user_frame(evidence.catalog, side.at(position)->stack), side.ranks),
      {"otherwise, run validation on every rank"}};
  return true;
}

void explain_extra_forwards(const Evidence& evidence, const Side& ahead, const Side& behind,
                            std::size_t position, Finding& finding) {
  const History& history = *ahead.member.history;
  const std::size_t shared = behind.forwards_before(position);
  const std::size_t earlier = position == 0 ? 0 : ahead.at(position - 1)->forwards;
  const auto reduces = [&](const Span* span) {
    return span != nullptr &&
           purpose_of(evidence.catalog, span->stack) == Purpose::gradient_reduction;
  };
  if (reduces(behind.at(position))) {
    // Its peers reduced the gradients of a pass, and it went on to the next one.
    const std::size_t skipped = std::max<std::size_t>(earlier + shared, 1);
    for (const std::int32_t rank : ahead.ranks) {
      add_site(finding, evidence, history, rank,
               history.at(history.inputs[skipped - 1]).as<ModelInput>()->stack,
               fmt::format("forward pass #{}: no gradient reduction followed", skipped), true);
    }
    finding.notes.push_back(fmt::format(
        "{} began forward pass #{} without reducing the gradients of pass #{}, as {} did",
        name_ranks(ahead.ranks), skipped + 1, skipped, name_ranks(behind.ranks)));
    finding.help = {
        {"let all ranks skip a step together: all_reduce the reason, such as a loss "
         "that is not finite, before anyone skips backward"}};
  } else if (shared == 0 && history.at(history.inputs[earlier]).as<ModelInput>()->is_grad_enabled) {
    finding.notes.push_back(fmt::format("{} began forward pass #{}, which {} did not",
                                        name_ranks(ahead.ranks), earlier + 1,
                                        name_ranks(behind.ranks)));
    finding.help = {
        {"give every rank the same number of batches, as DistributedSampler does, or "
         "run the loop inside `with model.join():`"}};
  }
}

}  // namespace

void explain_parting(const Evidence& evidence, const Group& group, std::size_t position,
                     const Ranks& one, const Ranks& other, Finding& finding) {
  const Group::Member* first_member = member_of(group, one);
  const Group::Member* second_member = member_of(group, other);
  if (first_member == nullptr || second_member == nullptr ||
      std::min(first_member->collectives.size(), second_member->collectives.size()) < position) {
    return;
  }
  const Side first{one, *first_member};
  const Side second{other, *second_member};

  // Calls that look alike pair up silently. They were out of step for as long as they came from
  // different lines, or from different forward passes.
  const auto is_out_of_step = [&](std::size_t at) {
    return first.at(at)->forwards != second.at(at)->forwards ||
           user_path(evidence.catalog, first.at(at)->stack) !=
               user_path(evidence.catalog, second.at(at)->stack);
  };
  std::size_t parted = position;
  while (parted > 0 && is_out_of_step(parted - 1)) --parted;
  if (parted < position) {
    finding.notes.push_back(fmt::format(
        "the ranks were out of step from collective #{} on: those calls looked alike, so they "
        "were paired, but they came from different lines or forward passes",
        parted + 1));
    for (const Side* side : {&first, &second}) {
      for (const std::int32_t rank : side->ranks) {
        add_site(finding, evidence, *side->member.history, rank, side->at(parted)->stack,
                 fmt::format("collective #{}, where they parted", parted + 1), false);
      }
    }
  }

  if (explain_validation(evidence, first, second, parted, finding) ||
      explain_validation(evidence, second, first, parted, finding)) {
    return;
  }
  if (first.forwards_before(parted) > second.forwards_before(parted)) {
    explain_extra_forwards(evidence, first, second, parted, finding);
  } else if (second.forwards_before(parted) > first.forwards_before(parted)) {
    explain_extra_forwards(evidence, second, first, parted, finding);
  }
}

}  // namespace ranktape
