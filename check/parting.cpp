#include "check/parting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "check/alignment.hpp"
#include "check/blame.hpp"
#include "check/forks.hpp"
#include "check/imported.hpp"
#include "check/sites.hpp"
#include "check/skipped_passes.hpp"

namespace ranktape {
namespace {

struct Side {
  const Ranks& ranks;
  const Group::Member& member;

  const Span* at(std::size_t position) const {
    return position < member.collectives.size() ? member.collectives[position] : nullptr;
  }

  // The latest forward pass with gradients to begin between the previous collective and this one.
  const ModelInput* pass_before(std::size_t position) const {
    const History& history = *member.history;
    const EventIndex end = at(position) ? at(position)->begin : history.size();
    const ModelInput* input = history.input_before(end);
    const bool is_new = position == 0 || input != history.input_before(at(position - 1)->begin);
    return is_new && input != nullptr && input->is_grad_enabled ? input : nullptr;
  }

  // Up to and including `last`. The end of the rank's calls is a token too.
  std::vector<std::uint64_t> tokens(const Catalog& catalog, std::size_t last) const {
    Tokenizer token_of(catalog);
    std::vector<std::uint64_t> all(last + 1);
    for (std::size_t position = 0; position <= last && at(position); ++position) {
      const Operation& operation = catalog[at(position)->operation];
      all[position] = token_of(at(position)->stack, operation.name + operation.label);
    }
    return all;
  }
};

const Group::Member* member_of(const Group& group, const Ranks& ranks) {
  for (const Group::Member& member : group.members) {
    if (member.history != nullptr && member.history->rank() == ranks.front()) return &member;
  }
  return nullptr;
}

// The tape then says why a reduction is missing, and a guess from the calls would hide that.
bool holds_back_a_bucket(const Group::Member& member, std::size_t position) {
  const History& history = *member.history;
  const auto* missing = history.latest<GradientsMissing>(
      position < member.collectives.size() ? member.collectives[position]->begin : history.size());
  return missing != nullptr && missing->parameters && !missing->is_left_out;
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

constexpr const char* kSameBatches =
    "give every rank the same number of batches, as DistributedSampler does, and let all leave the "
    "loop together; or, with DDP, run it inside `with model.join():`";

bool mentions_saving(const Catalog& catalog, Ref<Stack> stack) {
  const std::vector<Ref<Frame>>& frames = catalog[stack].frames;
  return std::any_of(frames.begin(), frames.end(), [&](Ref<Frame> ref) {
    const Frame& frame = catalog[ref];
    return frame.function.find("state_dict") != std::string::npos ||
           frame.function.ends_with("full_tensor") ||
           frame.file.find("/distributed/checkpoint/") != std::string::npos;
  });
}

bool is_checkpointed(const Catalog& catalog, const Span* span) {
  return span != nullptr && std::ranges::any_of(catalog[span->stack].frames, [&](Ref<Frame> ref) {
           return catalog[ref].file.ends_with("torch/utils/checkpoint.py");
         });
}

// For a call that only `side` makes.
void advise_on_extra_call(const Evidence& evidence, const Side& side, std::size_t position,
                          Finding& finding) {
  const Span& span = *side.at(position);
  const Signature& signature = evidence.catalog[span.operation].signature;
  constexpr std::uint64_t kMetricElementsMax = 16;
  if (mentions_saving(evidence.catalog, span.stack)) {
    finding.help = {
        {"gathering or saving sharded state is a collective: call it on every rank, and "
         "keep only the use of the result under the test of the rank"}};
  } else if (signature.function == Function::barrier) {
    finding.help = {
        {"a barrier needs every rank of its group: move it out of the branch that only "
         "some ranks take, or remove it"}};
  } else if (signature.count <= kMetricElementsMax &&
             purpose_of(evidence.catalog, span.stack) == Purpose::none &&
             (has_reduction(signature.function) || signature.function == Function::all_gather)) {
    finding.help = {
        {"reduce a metric on every rank, and keep only its logging under the test of "
         "the rank"}};
  }
}

class Parting {
 public:
  Parting(const Evidence& evidence, const Side& first, const Side& second, std::size_t position,
          const Group& group, Candidate& candidate)
      : evidence_(evidence),
        sides_{&first, &second},
        tokens_{first.tokens(evidence.catalog, position),
                second.tokens(evidence.catalog, position)},
        position_(position),
        group_(group),
        candidate_(candidate),
        finding_(candidate.finding),
        slip_(find_slip(tokens_[0], tokens_[1])),
        parted_(slip_ ? slip_->latest : position) {
    // Calls that look alike pair up silently, for as long as they come from different lines.
    while (!slip_ && parted_ > 0 && are_apart(parted_ - 1)) --parted_;
  }

  void explain(bool are_all_ranks) {
    if (parted_ < position_) describe_parting();
    finding_.interval = {number_at(group_, slip_ ? slip_->earliest : parted_),
                         number_at(group_, position_)};
    const Side& first = *sides_[0];
    const Side& second = *sides_[1];
    if (explain_validation(evidence_, first, second, parted_, finding_) ||
        explain_validation(evidence_, second, first, parted_, finding_)) {
      return;
    }
    if (explain_usage_map(first, second) || explain_usage_map(second, first)) return;
    if (explain_recomputation(first, second) || explain_recomputation(second, first)) return;
    if (tokens_[0][parted_] == tokens_[1][parted_]) return compare_with_earlier_calls();
    if (!explain_left_loop(0) && !explain_left_loop(1)) describe_slip();
    if (are_all_ranks) consult_pattern();
  }

 private:
  bool are_apart(std::size_t position) const {
    const Catalog& catalog = evidence_.catalog;
    const Ref<Stack> first = sides_[0]->at(position)->stack;
    const Ref<Stack> second = sides_[1]->at(position)->stack;
    return user_path(catalog, first) != user_path(catalog, second) ||
           step_apart(catalog, first, second) != step_apart(catalog, second, first);
  }

  void add_sites(const Side& side, std::size_t position, const std::string& label) {
    const Span* rival = sides_[&side == sides_[0] ? 1 : 0]->at(position);
    CallView call = evidence_.view(*side.member.history, *side.at(position));
    for (const std::int32_t rank : side.ranks) {
      call.rank = rank;
      add_site_apart(finding_, evidence_, call, rival->stack, label, false);
    }
  }

  void describe_parting() {
    finding_.notes.push_back(fmt::format(
        "the ranks were out of step from collective #{} on: those calls looked alike, so they "
        "were paired, but they came from different lines",
        number_at(group_, parted_)));
    for (const Side* side : sides_) {
      add_sites(*side, parted_,
                fmt::format("collective #{}, where they parted", number_at(group_, parted_)));
      candidate_.begins_at(*side->member.history, side->at(parted_)->begin);
    }
  }

  std::string name_at(const Side& side, std::size_t position) const {
    const Span& span = *side.at(position);
    const std::string location = short_location(evidence_.catalog, span.stack);
    return evidence_.catalog[span.operation].name + (location.empty() ? "" : " at " + location);
  }

  // P8: with find_unused_parameters, each backward pass ends in an all_reduce of int32.
  bool explain_usage_map(const Side& side, const Side& rest) {
    const auto is_map = [&](const Span* span) {
      const Signature& signature =
          evidence_.catalog[span ? span->operation : Ref<Operation>{}].signature;
      return signature.function == Function::all_reduce && signature.type == DataType::int32 &&
             purpose_of(evidence_.catalog, span->stack) == Purpose::gradient_reduction;
    };
    const std::vector<const Span*>& others = rest.member.collectives;
    if (!is_map(side.at(position_)) || side.at(position_)->forwards != 1 ||
        std::any_of(others.begin(), others.end(), is_map))
      return false;
    finding_.notes.emplace_back(
        "DDP makes this all_reduce of int32 only with find_unused_parameters or static_graph");
    finding_.help = {{"construct DistributedDataParallel with the same options on every rank"}};
    return true;
  }

  // Both sides made the call of one line, and only one will make it again in its backward pass.
  bool explain_recomputation(const Side& side, const Side& rest) {
    const Catalog& catalog = evidence_.catalog;
    const Span* own = side.at(parted_);
    const Span* other = rest.at(parted_);
    if (other == nullptr || !is_checkpointed(catalog, own) || is_checkpointed(catalog, other) ||
        name_at(side, parted_) != name_at(rest, parted_)) {
      return false;
    }
    finding_.notes.push_back(fmt::format(
        "only {} ran the {} under activation checkpointing, which repeats it in the backward pass",
        name_ranks(side.ranks), name_at(side, parted_)));
    finding_.help = {{"checkpoint the same layers, in the same steps, on every rank"}};
    return true;
  }

  bool is_new(std::size_t side) const {
    const std::vector<std::uint64_t>& others = tokens_[1 - side];
    return std::count(others.begin(), others.end(), tokens_[side][parted_]) == 0;
  }

  // One side goes round the loop again, and the other does not. It may have left the loop, or make
  // a call of its own inside it, and no tape tells those apart.
  bool explain_left_loop(std::size_t side) {
    const Side& ahead = *sides_[side];
    const Side& behind = *sides_[1 - side];
    const Span* span = ahead.at(parted_);
    if (span == nullptr) return false;
    const bool begins_pass = ahead.pass_before(parted_) != nullptr &&
                             behind.pass_before(parted_) == nullptr &&
                             purpose_of(evidence_.catalog, span->stack) != Purpose::none;
    const bool repeats =
        slip_ && slip_->is_first_longer == (side == 0) && parted_ == position_ && is_new(1 - side);
    if (!begins_pass && !repeats) return false;
    finding_.notes.push_back(
        begins_pass ? fmt::format("{} began forward pass #{}, which {} had not",
                                  name_ranks(ahead.ranks), span->forwards, name_ranks(behind.ranks))
                    : fmt::format("{} began another round of a loop, with {}, which {} had not",
                                  name_ranks(ahead.ranks), name_at(ahead, parted_),
                                  name_ranks(behind.ranks)));
    if (behind.at(parted_) == nullptr || !is_new(1 - side) ||
        ahead.ranks.size() < behind.ranks.size()) {
      finding_.help = {{kSameBatches}};
      return true;
    }
    advise_on_extra_call(evidence_, behind, parted_, finding_);
    finding_.help.push_back({fmt::format("or, if that {} comes after the loop: {}",
                                         name_at(behind, parted_), kSameBatches)});
    return true;
  }

  void describe_slip() {
    for (std::size_t side = 0; side < 2; ++side) {
      const bool is_the_extra = slip_
                                    ? slip_->is_first_longer == (side == 0)
                                    : sides_[side]->ranks.size() <= sides_[1 - side]->ranks.size();
      if (is_new(side) && is_the_extra && sides_[side]->at(parted_)) {
        advise_on_extra_call(evidence_, *sides_[side], parted_, finding_);
      }
    }
    if (!slip_) return;
    const Side& longer = *sides_[slip_->is_first_longer ? 0 : 1];
    const Side& shorter = *sides_[slip_->is_first_longer ? 1 : 0];
    if (longer.at(parted_) == nullptr) return;
    const std::string what =
        slip_->length == 1
            ? "one more " + name_at(longer, parted_)
            : fmt::format("{} more calls, from {} on,", slip_->length, name_at(longer, parted_));
    std::string note = fmt::format("{} made {} than {}", name_ranks(longer.ranks), what,
                                   name_ranks(shorter.ranks));
    if (slip_->earliest < slip_->latest) {
      note += fmt::format("; such calls look alike, so the fault lies among collectives #{} to #{}",
                          number_at(group_, slip_->earliest),
                          number_at(group_, slip_->latest) + slip_->length - 1);
      candidate_.begins_at(*shorter.member.history, shorter.at(slip_->earliest)->begin);
      candidate_.begins_at(*longer.member.history, longer.at(slip_->earliest)->begin);
      finding_.help = {
          {"make the call on every rank, even on one that has nothing to add, as for a dropped "
           "layer or an expert with no tokens; and give loops one length"}};
    }
    finding_.notes.push_back(std::move(note));
  }

  // Ranks that repeat a cycle of calls show what should have come next.
  void consult_pattern() {
    const std::optional<std::size_t> period =
        find_cycle(Tokens(tokens_[0]).first(parted_), tokens_[0][parted_], tokens_[1][parted_]);
    if (!period) return;
    // A loop within one pass, as over a model's layers, may rightly end with any call.
    const std::uint32_t pass = sides_[0]->at(parted_ - 1)->forwards;
    if (pass > 0 && pass == sides_[0]->at(parted_ - 2 * *period)->forwards) return;
    const std::uint64_t expected = tokens_[0][parted_ - *period];
    for (std::size_t side = 0; side < 2; ++side) {
      if (expected != tokens_[side][parted_]) continue;
      const Ranks& strays = sides_[1 - side]->ranks;
      finding_.notes.push_back(
          fmt::format("in each earlier round, {} came next: {} left that pattern",
                      name_at(*sides_[side], parted_), name_ranks(strays)));
      advise_on_skipped_call(*sides_[side], *period);
      // Where the majority and the pattern point at different ranks, neither is proof.
      finding_.culprits =
          finding_.culprits.empty() || finding_.culprits == strays ? strays : Ranks{};
    }
  }

  // A call that has followed every single pass lies within the loop over batches, not after it.
  void advise_on_skipped_call(const Side& steady, std::size_t period) {
    const Span* call = steady.at(parted_);
    if (call == nullptr || call->forwards != steady.at(parted_ - period)->forwards + 1 ||
        finding_.help.size() != 1 || finding_.help.front().text != kSameBatches ||
        purpose_of(evidence_.catalog, call->stack) != Purpose::none) {
      return;
    }
    finding_.help = {
        {fmt::format("make the {} on every rank in every step, even on one that has nothing to add",
                     name_at(steady, parted_))}};
  }

  // One line with other arguments. A change may be right for all ranks, so this blames nobody.
  void compare_with_earlier_calls() {
    const auto signature_at = [&](std::size_t side, std::size_t position) {
      return evidence_.catalog[sides_[side]->at(position)->operation].signature;
    };
    if (!sides_[0]->at(position_) || !sides_[1]->at(position_)) return;
    for (std::size_t side = 0; side < 2; ++side) {
      std::size_t same = 0;
      bool is_steady = signature_at(0, position_) != signature_at(1, position_);
      for (std::size_t at = 0; at < position_ && is_steady; ++at) {
        if (tokens_[side][at] != tokens_[side][position_]) continue;
        ++same;
        is_steady = signature_at(side, at) == signature_at(side, position_);
      }
      if (!is_steady || same < 2) continue;
      const bool is_whole = sides_[side]->member.history->omissions.empty();
      finding_.notes.push_back(fmt::format(
          "the {} earlier calls from this line{} were all like that of {}", same,
          is_whole ? "" : ", in the steps that were read,", name_ranks(sides_[side]->ranks)));
    }
  }

  const Evidence& evidence_;
  std::array<const Side*, 2> sides_;
  std::array<std::vector<std::uint64_t>, 2> tokens_;
  std::size_t position_;
  const Group& group_;
  Candidate& candidate_;
  Finding& finding_;
  std::optional<Slip> slip_;
  std::size_t parted_;
};

}  // namespace

void explain_parting(const Evidence& evidence, const Group& group, std::size_t position,
                     const Ranks& one, const Ranks& other, Candidate& candidate) {
  const Group::Member* first = member_of(group, one);
  const Group::Member* second = member_of(group, other);
  if (first == nullptr || second == nullptr ||
      std::min(first->collectives.size(), second->collectives.size()) < position ||
      !has_full_past(*first, position) || !has_full_past(*second, position)) {
    return;
  }
  Finding& finding = candidate.finding;
  const Ranks outvoted = finding.culprits;
  finding.interval = {number_at(group, position), number_at(group, position)};
  if (holds_back_a_bucket(*first, position) || holds_back_a_bucket(*second, position)) return;
  if (!explain_by_passes(evidence, group, position, candidate)) {
    const Side first_side{one, *first};
    const Side second_side{other, *second};
    Parting(evidence, first_side, second_side, position, group, candidate)
        .explain(one.size() + other.size() == group.members.size());
  }
  explain_by_creation(evidence, group, finding);
  if (finding.culprits == outvoted || finding.culprits.empty()) return;
  for (Site& site : finding.sites) {
    site.is_primary =
        std::binary_search(finding.culprits.begin(), finding.culprits.end(), site.ranks.front());
  }
  std::stable_partition(finding.sites.begin(), finding.sites.end(),
                        [](const Site& site) { return site.is_primary; });
}

bool explain_by_creation(const Evidence& evidence, const Group& group, Finding& finding) {
  if (group.definition->description == "default_pg") return false;
  std::vector<CallView> joins;
  for (const Group::Member& member : group.members) {
    if (member.history != nullptr)
      joins.push_back(evidence.bare_view({member.history->id, member.join}));
  }
  const auto factions = factions_of(joins, [&](const CallView& one, const CallView& other) {
    return user_path(evidence.catalog, one.stack) == user_path(evidence.catalog, other.stack);
  });
  if (factions.size() < 2) return false;
  for (const CallView& join : joins)
    add_site(finding, evidence, join, "creates " + group.label(), false);
  finding.notes.push_back(fmt::format(
      "{} created this group from different lines; groups pair up by the order of the calls to "
      "new_group, so they may mean different groups",
      name_factions(factions)));
  return true;
}

}  // namespace ranktape
