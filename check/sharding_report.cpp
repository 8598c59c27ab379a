#include "check/sharding_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/sites.hpp"

namespace ranktape {
namespace {

class Explanation {
 public:
  Explanation(const Evidence& evidence, const ShardingMismatch& mismatch, Finding& finding)
      : evidence_(evidence),
        catalog_(evidence.catalog),
        mismatch_(mismatch),
        finding_(finding),
        first_(mismatch.differences.front()),
        subject_(first_.one != nullptr ? *first_.one : *first_.other),
        one_(*mismatch.factions[0].first().layout),
        other_(*mismatch.factions[1].first().layout),
        wrapper_(catalog_[mismatch.factions[0].first().event->wrapper].value),
        noun_(subject_.entry->is_buffer ? "buffer" : "parameter"),
        is_fsdp_(!subject_.unit.empty()) {
    rows_.push_back({&mismatch.factions.front(), first_.one});
    for (std::size_t index = 1; index < mismatch.factions.size(); ++index) {
      rows_.push_back({&mismatch.factions[index], mismatch.differences[index - 1].other});
    }
    std::sort(rows_.begin(), rows_.end(), [](const Row& one, const Row& other) {
      return one.faction->ranks < other.faction->ranks;
    });
    std::vector<Faction<ShardingClaim>> in_order;
    in_order.reserve(rows_.size());
    for (const Row& row : rows_) in_order.push_back({row.faction->ranks});
    sides_ = name_factions(in_order);
  }

  void write() {
    const bool is_order = first_.flaw == ShardingFlaw::order || first_.flaw == ShardingFlaw::turn;
    finding_.code = is_order ? "parameter-order-mismatch" : "parameter-mismatch";
    finding_.context = fmt::format("{} on {}", wrapper_, mismatch_.group->label());
    write_facts();
    write_sites();
    switch (first_.flaw) {
      case ShardingFlaw::form: return explain_form();
      case ShardingFlaw::count: return explain_count();
      case ShardingFlaw::placement: return explain_placement();
      case ShardingFlaw::units: return explain_units();
      case ShardingFlaw::order: return explain_order();
      case ShardingFlaw::turn: return explain_turn();
    }
  }

 private:
  struct Row {
    const Faction<ShardingClaim>* faction;
    const ShardedTensor* tensor;
  };

  const std::string& name_of_tensor(const ShardedTensor& tensor) const {
    return catalog_[tensor.entry->name].value;
  }

  void write_facts() {
    const bool shows_unit = first_.flaw == ShardingFlaw::units;
    finding_.columns = {"ranks", noun_, "dtype", "whole shape", shows_unit ? "unit" : "placement"};
    for (const auto& [faction, tensor] : rows_) {
      const Ranks& ranks = faction->ranks;
      if (tensor == nullptr) {
        finding_.facts.push_back({{rank_list(ranks), "(none)"},
                                  fmt::format("{}: no such {}", name_ranks(ranks), noun_)});
        continue;
      }
      const bool is_frozen = !tensor->entry->requires_grad && !tensor->entry->is_buffer;
      const std::string name = name_of_tensor(*tensor) + (is_frozen ? " (frozen)" : "");
      const std::string type(name_of(tensor->whole->type));
      const std::string shape = bracketed(tensor->whole->shape);
      const std::string where(shows_unit ? tensor->unit : tensor->placement);
      const std::string_view link = shows_unit ? ", in unit " : ", placed as ";
      finding_.facts.push_back({{rank_list(ranks), name, type, shape, where},
                                fmt::format("{}: {} is {}{}{}{}", name_ranks(ranks), name, type,
                                            shape, where.empty() ? "" : link, where)});
    }
  }

  void write_sites() {
    const char* label = first_.flaw == ShardingFlaw::turn ? "they are first communicated here"
                                                          : "the model is sharded here";
    for (const Row& row : rows_) {
      for (const ShardingClaim& claim : row.faction->items) {
        add_site(finding_, evidence_, *claim.member->history, claim.rank, claim.event->stack, label,
                 true);
      }
    }
  }

  void note_consequence() {
    finding_.notes.emplace_back(
        is_fsdp_ ? "FSDP moves each unit as one flat buffer and never compares the ranks' models, "
                   "so the job may hang or get wrong data"
                 : "each rank plans a DTensor's collectives from its own idea of the whole, so "
                   "the job may hang or get wrong data");
  }

  void explain_form() {
    const ShardedTensor& other = *first_.other;
    finding_.message =
        subject_.entry->name == other.entry->name
            ? fmt::format("{} {} differs between {}", noun_, name_of_tensor(subject_), sides_)
            : fmt::format("{} have different {}s", sides_, noun_);
    if (subject_.whole->shape != other.whole->shape) {
      finding_.notes.emplace_back("shards may be uneven, but these are the whole tensor's shapes");
      note_consequence();
      finding_.help = {
          {"build the same model on every rank of the group; look for a size that "
           "depends on the rank or on its share of the data"}};
      if (wrapper_ == "DTensor") {
        finding_.help.push_back(
            {"for uneven shards, give DTensor.from_local the whole tensor's "
             "shape and stride"});
      }
    } else if (subject_.whole->type != other.whole->type) {
      note_consequence();
      finding_.help = {
          {"use one dtype on every rank, also on those that build the model on the "
           "meta device or load no checkpoint"}};
    } else {
      finding_.notes.emplace_back(
          "requires_grad differs: a rank reduces no gradient for a frozen parameter, while the "
          "others do");
      finding_.help = {{"freeze the same parameters on every rank"}};
    }
  }

  void explain_count() {
    const Ranks& ones = mismatch_.factions[0].ranks;
    const Ranks& others = mismatch_.factions[1].ranks;
    const Ranks& having = first_.one != nullptr ? ones : others;
    finding_.message =
        fmt::format("{} have different {}s: only {} {} {} here", sides_, noun_, name_ranks(having),
                    agree(having, "has", "have"), name_of_tensor(subject_));
    finding_.notes.push_back(
        fmt::format("{} {} {} on this group, and {} {} {}", name_ranks(ones),
                    agree(ones, "has", "have"), count_of(one_.tensors.size(), "tensor"),
                    name_ranks(others), agree(others, "has", "have"), other_.tensors.size()));
    note_consequence();
    finding_.help = {{fmt::format(
        "build the same model on every rank of the group, with the same tied weights and the same "
        "{}; keep what only some ranks need outside it",
        is_fsdp_ ? "units and ignored parameters" : "plan")}};
  }

  void explain_placement() {
    finding_.message =
        fmt::format("{} {} is placed differently on {}", noun_, name_of_tensor(subject_), sides_);
    finding_.notes.emplace_back(
        "the ranks disagree about which part each of them holds; where the parts are equal in "
        "size, they are silently put together wrongly");
    finding_.help = {{is_fsdp_
                          ? "give every rank the same sharding strategy, mesh and placements"
                          : "give every rank of the mesh the same plan and the same placements"}};
  }

  void explain_units() {
    finding_.message = fmt::format("{} divide the model into different FSDP units", sides_);
    finding_.notes.push_back(fmt::format(
        "each unit is gathered by a collective of its own, and the model has {} on {} against {} "
        "on {}",
        count_of(one_.units.size(), "unit"), name_ranks(mismatch_.factions[0].ranks),
        other_.units.size(), name_ranks(mismatch_.factions[1].ranks)));
    finding_.help = {{wrapper_ == "fully_shard"
                          ? "call fully_shard on the same modules on every rank"
                          : "wrap the same modules on every rank, with one auto_wrap_policy"}};
  }

  void note_silence(const std::vector<std::size_t>& ones, const std::vector<std::size_t>& others) {
    if (std::equal(ones.begin(), ones.end(), others.begin(), others.end(),
                   [&](std::size_t one, std::size_t other) {
                     return has_same_form(one_.tensors[one], other_.tensors[other]);
                   })) {
      finding_.notes.push_back(fmt::format(
          "the shapes are equal at every position, so nothing fails and {} silently mixes up "
          "different {}s",
          wrapper_, noun_));
    }
  }

  void explain_order() {
    finding_.message = fmt::format("{} have the same {}s in another order", sides_, noun_);
    finding_.notes.push_back(fmt::format(
        "same {0}s, other order: {1} pairs {0}s by position, not by name", noun_, wrapper_));
    note_silence(one_.units[subject_.unit_number], other_.units[first_.other->unit_number]);
    finding_.help = {{fmt::format(
        "{} in the same order on every rank: sort any set, directory listing or data-dependent "
        "key that the order comes from",
        wrapper_ == "parallelize_module" ? "write the plan" : "register modules")}};
  }

  void explain_turn() {
    finding_.message = fmt::format("{} communicate their {}s in another order", sides_, noun_);
    finding_.notes.push_back(
        fmt::format("collectives pair up by call order, not by name, so {} was paired with {}",
                    name_of_tensor(subject_), name_of_tensor(*first_.other)));
    note_silence(one_.units.front(), other_.units.front());
    finding_.help = {
        {"go through the modules in the same order on every rank, and skip none on some ranks "
         "only: sort any set or data-dependent key that the order comes from"}};
  }

  const Evidence& evidence_;
  const Catalog& catalog_;
  const ShardingMismatch& mismatch_;
  Finding& finding_;
  const ShardingDifference& first_;
  const ShardedTensor& subject_;
  const ShardedLayout& one_;
  const ShardedLayout& other_;
  const std::string& wrapper_;
  std::string noun_;
  bool is_fsdp_;
  std::vector<Row> rows_;
  std::string sides_;
};

}  // namespace

void explain_sharding(const Evidence& evidence, const ShardingMismatch& mismatch,
                      Finding& finding) {
  Explanation(evidence, mismatch, finding).write();
}

}  // namespace ranktape
