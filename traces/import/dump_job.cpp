#include "traces/import/dump_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

// A status counts for a group only if it lies this close to what the other members show.
constexpr std::uint64_t kStatusDistanceMax = 64;

std::uint64_t last_call_us(const Dump& dump) {
  return dump.entries.empty() ? 0 : dump.entries.back().time_us;
}

std::size_t finished_calls(const Dump& dump) {
  return std::count_if(dump.entries.begin(), dump.entries.end(),
                       [](const Entry& entry) { return entry.state == State::finished; });
}

bool is_of_gloo(const Dump& dump) {
  return !dump.groups.empty() && dump.groups[0].backend == "gloo";
}

// A host can run so far ahead that its ring loses unfinished calls. Empty if the status cannot say
// whether it has. Gloo's can lag.
std::optional<std::uint64_t> finished_in(const Dump& dump, const DumpGroup& group) {
  if (dump.is_whole || !group.begins_unfinished || group.issued == 0 || group.backend == "gloo") {
    return group.issued;
  }
  const auto status = dump.statuses.find(group.id);
  if (group.has_messages || !group.status_offset || status == dump.statuses.end()) return {};
  const std::int64_t completed = status->second.completed;
  if (completed < 0) return 0;
  return std::min(group.issued, static_cast<std::uint64_t>(completed) + *group.status_offset);
}

// A process's later dump has the earlier one's last call too, unless its ring has gone round.
bool supersedes(const Dump& later, const Dump& earlier) {
  return earlier.entries.empty() ||
         std::any_of(later.entries.begin(), later.entries.end(), [&](const Entry& entry) {
           return entry.time_us == last_call_us(earlier) &&
                  entry.operation == earlier.entries.back().operation;
         });
}

// Leaves each rank at most one dump of gloo's ring and one of the other backend's.
void settle_rivals(std::vector<DumpFile>& files, Source& source) {
  const auto merit = [](const DumpFile& file) {
    const Dump& dump = file.dump;
    const bool has_stacks = !dump.entries.empty() && dump.entries.back().stack;
    return std::tuple(!file.is_unreadable, last_call_us(dump), finished_calls(dump), has_stacks);
  };
  std::stable_sort(files.begin(), files.end(), [&](const DumpFile& one, const DumpFile& other) {
    return one.rank != other.rank ? one.rank < other.rank : merit(other) < merit(one);
  });
  std::vector<DumpFile> kept;
  std::string first_pair;
  std::size_t passed_over = 0;
  for (DumpFile& file : files) {
    auto rival = kept.rbegin();
    while (rival != kept.rend() && rival->rank == file.rank && !file.dump.entries.empty() &&
           is_of_gloo(rival->dump) != is_of_gloo(file.dump)) {
      ++rival;
    }
    if (rival == kept.rend() || rival->rank != file.rank) {
      kept.push_back(std::move(file));
      continue;
    }
    const std::string pair =
        fmt::format("{} and {} both claim rank {}", rival->path, file.path, file.rank);
    if (!supersedes(rival->dump, file.dump)) {
      throw FormatError(pair + ", and hold different calls; give the dumps of one run only");
    }
    if (passed_over++ == 0) first_pair = pair;
  }
  files = std::move(kept);
  if (passed_over == 0) return;
  source.notices.push_back(fmt::format(
      "{}; the first was used, since it has the second's last call{}", first_pair,
      passed_over == 1 ? "" : fmt::format(", and {} more were passed over so", passed_over - 1)));
}

class Assembler {
 public:
  Assembler(std::vector<DumpFile>& files, Source& source) : files_(files), source_(source) {}

  JobRecord run() {
    for (const DumpFile& file : files_) survey(file);
    for (DumpFile& file : files_) add(file);
    for (GroupIndex group = 0; group < job_.groups.size(); ++group) settle_members(group);
    find_wandering_ids();
    for (GroupIndex group = 0; group < job_.groups.size(); ++group) settle_progress(group);
    for (GroupIndex group = 0; group < job_.groups.size(); ++group) settle_doubts(group);
    drop_unaligned();
    for (RankRecord& rank : job_.ranks) rank.facts.may_hide_calls |= hides_messages_;
    if (hides_messages_) {
      source_.unknowns.emplace_back("the job sends or receives on gloo, which these dumps omit");
    }
    if (sorted_members_.empty()) {
      source_.notices.push_back(fmt::format(
          "the dumps do not list the job's ranks, so it is taken to have {}", job_.world_size));
    }
    if (!is_whole_) {
      source_.unknowns.emplace_back(
          "the dumps do not hold every call: a ring has wrapped, or "
          "only unfinished calls were dumped");
    }
    return std::move(job_);
  }

 private:
  // What the members that have entries in a group say of it.
  struct Witnesses {
    std::set<std::int64_t> ids;
    std::set<std::optional<std::int64_t>> status_offsets;
    std::uint64_t issued_max = 0;
    std::uint64_t number_min = ~std::uint64_t{0};
    std::uint64_t unfinished_min = ~std::uint64_t{0};
    std::vector<std::int32_t> ranks;
    std::vector<std::size_t> doubtful;  // places in the job of those that may have lost open calls
    bool has_messages = false;
    bool numbers_batches = false;
    bool is_whole = true;
  };

  void survey(const DumpFile& file) {
    job_.world_size = std::max(job_.world_size, file.rank + 1);
    for (const Members& members : file.dump.memberships) {
      const auto [known, is_new] = sorted_members_.try_emplace(members.get());
      std::vector<std::int32_t>& sorted = known->second;
      if (is_new) {
        sorted = *members;
        std::sort(sorted.begin(), sorted.end());
        job_.world_size = std::max(job_.world_size, sorted.back() + 1);
        if (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
          throw FormatError(file.path + ": one of its groups lists a rank twice");
        }
      }
    }
    const auto holds_rank = [&](const Members& members) {
      const std::vector<std::int32_t>& sorted = sorted_members_.at(members.get());
      return std::binary_search(sorted.begin(), sorted.end(), file.rank);
    };
    std::set<std::pair<std::string_view, bool>> names;
    for (const DumpGroup& group : file.dump.groups) {
      if (!names.emplace(group.name, group.backend == "gloo").second)
        reused_names_.insert(group.name);
      if (group.members && !holds_rank(group.members)) refuse_name(file, "group " + group.name);
    }
    // Gloo's one list belongs to no group of the entries.
    const std::vector<Members>& lists = file.dump.memberships;
    if (!lists.empty() && std::none_of(lists.begin(), lists.end(), holds_rank)) {
      refuse_name(file, "job");
    }
  }

  [[noreturn]] static void refuse_name(const DumpFile& file, std::string_view of) {
    throw FormatError(fmt::format(
        "{}: its name says rank {}, which is no member of its {}; a dump's name must end in its "
        "global rank",
        file.path, file.rank, of));
  }

  // Split groups can share a name, and names start again after destroy_process_group.
  GroupIndex index_of(const DumpGroup& group) {
    const std::int64_t life = reused_names_.contains(group.name) ? group.id : 0;
    const auto [known, is_new] = indexes_.try_emplace(
        {group.name, group.members.get(), group.backend == "gloo", life}, job_.groups.size());
    if (!is_new) return known->second;
    job_.groups.push_back({group.name, group.description, group.backend});
    witnesses_.emplace_back();
    if (group.members) set_members(job_.groups.back(), *group.members);
    return known->second;
  }

  void set_members(ProcessGroup& group, std::vector<std::int32_t> members) {
    if ((seats_ += members.size()) > kCallsKeptMax) {
      throw FormatError(fmt::format("{}: the groups have more members than the limit of {}",
                                    files_.front().path, kCallsKeptMax));
    }
    group.members = std::move(members);
  }

  void add(DumpFile& file) {
    Dump& dump = file.dump;
    const bool is_second = !job_.ranks.empty() && job_.ranks.back().process.rank == file.rank;
    if (!is_second) job_.ranks.push_back({.process = {.rank = file.rank}, .is_whole = true});
    RankRecord& rank = job_.ranks.back();
    dumps_[file.rank] = is_second ? nullptr : &dump;
    if (file.is_unreadable) rank.loss = "its dump cannot be read";
    rank.is_whole &= dump.is_whole;
    rank.facts.may_hide_calls |= dump.may_hide_calls;
    rank.facts.written_us = std::max(rank.facts.written_us, file.written_us);
    rank.facts.timeout_us = std::max(rank.facts.timeout_us, dump.timeout_us);
    hides_messages_ |= dump.hides_messages;
    is_whole_ &= dump.is_whole || file.is_unreadable;

    std::vector<GroupIndex> indexes;
    for (const DumpGroup& group : dump.groups) {
      const GroupIndex index = indexes.emplace_back(index_of(group));
      const std::optional<std::uint64_t> finished = finished_in(dump, group);
      rank.progress[index] = {group.issued, finished.value_or(group.issued)};
      Witnesses& all = witnesses_[index];
      if (!finished) all.doubtful.push_back(job_.ranks.size() - 1);
      all.ids.insert(group.id);
      all.status_offsets.insert(group.status_offset);
      all.issued_max = std::max(all.issued_max, group.issued);
      all.ranks.push_back(file.rank);
      all.has_messages |= group.has_messages;
      all.numbers_batches |= group.numbers_batches;
      all.is_whole &= dump.is_whole;
    }
    for (Entry& entry : dump.entries) {
      entry.group = indexes[entry.group];
      if (entry.number == 0) continue;
      Witnesses& all = witnesses_[entry.group];
      all.number_min = std::min(all.number_min, entry.number);
      if (entry.state != State::finished) {
        all.unfinished_min = std::min(all.unfinished_min, entry.number);
      }
    }
    std::vector<Entry> merged;
    if (is_second) {
      std::merge(rank.entries.begin(), rank.entries.end(), dump.entries.begin(), dump.entries.end(),
                 std::back_inserter(merged),
                 [](const Entry& one, const Entry& other) { return one.time_us < other.time_us; });
    }
    rank.entries = std::move(is_second ? merged : dump.entries);
  }

  // Gloo's table of groups is of no use before PyTorch's Flight Recorder hook.
  void settle_members(GroupIndex index) {
    ProcessGroup& group = job_.groups[index];
    if (!group.members.empty()) return;
    std::vector<std::int32_t> members = witnesses_[index].ranks;
    if (group.description == "default_pg") {
      members.resize(job_.world_size);
      std::iota(members.begin(), members.end(), 0);
    }
    set_members(group, std::move(members));
    // The peers of its messages are places in a list that is only a guess.
    if (group.description != "default_pg" && witnesses_[index].has_messages)
      unplaced_.insert(index);
  }

  // Ranks that create their groups in one order give one id to groups of one kind.
  void find_wandering_ids() {
    std::map<std::int64_t, const ProcessGroup*> firsts;
    for (GroupIndex index = 0; index < job_.groups.size(); ++index) {
      const ProcessGroup& own = job_.groups[index];
      for (const std::int64_t id : witnesses_[index].ids) {
        const ProcessGroup& first = *firsts.try_emplace(id, &own).first->second;
        if (witnesses_[index].ids.size() > 1 || own.description != first.description ||
            own.members.size() != first.members.size()) {
          wandering_ids_.insert(id);
        }
      }
    }
  }

  // For the members that have no entry in the group.
  void settle_progress(GroupIndex index) {
    const Witnesses& all = witnesses_[index];
    const ProcessGroup& group = job_.groups[index];
    for (const std::int32_t member : group.members) {
      const auto rank =
          std::partition_point(job_.ranks.begin(), job_.ranks.end(),
                               [&](const RankRecord& each) { return each.process.rank < member; });
      if (rank == job_.ranks.end() || rank->process.rank != member ||
          rank->progress.contains(index)) {
        continue;
      }
      const Dump* dump = dumps_.at(member);
      const bool is_of_other_ring = dump != nullptr && !dump->groups.empty() &&
                                    is_of_gloo(*dump) != (group.backend == "gloo");
      if (is_of_other_ring) {
        rank->facts.may_hide_calls = true;
      } else if (rank->is_whole) {
        rank->progress[index] = {};
      } else if (const auto progress = dump ? progress_by_status(*dump, all) : std::nullopt) {
        rank->progress[index] = *progress;
      }
    }
  }

  // A lost call that a peer waits in is taken to be open, which blames nobody.
  void settle_doubts(GroupIndex index) {
    const Witnesses& all = witnesses_[index];
    for (const std::size_t place : all.doubtful) {
      std::uint64_t& finished = job_.ranks[place].progress.at(index).finished;
      finished = std::min(finished, all.unfinished_min - 1);
    }
  }

  // Statuses go by an id that is local to the rank, though members mostly share it.
  std::optional<Progress> progress_by_status(const Dump& dump, const Witnesses& all) const {
    const std::int64_t id = *all.ids.begin();
    if (wandering_ids_.contains(id) || all.status_offsets.size() != 1 || all.has_messages)
      return {};
    const std::optional<std::int64_t> offset = *all.status_offsets.begin();
    const auto status = dump.statuses.find(id);
    if (!offset || status == dump.statuses.end() || status->second.enqueued < 0 ||
        std::any_of(dump.groups.begin(), dump.groups.end(),
                    [&](const DumpGroup& other) { return other.id == id; })) {
      return {};
    }
    const auto number_of = [&](std::int64_t count) {
      return count < 0 ? 0 : static_cast<std::uint64_t>(count) + *offset;
    };
    const std::uint64_t issued = number_of(status->second.enqueued);
    if (issued > all.issued_max + kStatusDistanceMax ||
        issued + kStatusDistanceMax < all.number_min) {
      return {};
    }
    return Progress{issued, std::min(issued, number_of(status->second.completed))};
  }

  void drop_unaligned() {
    std::set<GroupIndex> shifted;
    for (GroupIndex index = 0; index < witnesses_.size(); ++index) {
      if (witnesses_[index].numbers_batches && !witnesses_[index].is_whole) shifted.insert(index);
    }
    if (shifted.empty() && unplaced_.empty()) return;
    source_.unknowns.emplace_back(
        "some calls could not be paired: the dumps lack their group's members, or number batches "
        "of messages among its collectives");
    for (RankRecord& rank : job_.ranks) {
      std::erase_if(rank.entries, [&](const Entry& entry) {
        const bool goes = (entry.number == 0 ? unplaced_ : shifted).contains(entry.group);
        rank.facts.may_hide_calls |= goes && entry.state != State::finished;
        return goes;
      });
      for (auto& [group, progress] : rank.progress) {
        if (shifted.contains(group)) progress = {};
      }
    }
  }

  std::vector<DumpFile>& files_;
  Source& source_;
  JobRecord job_;
  std::vector<Witnesses> witnesses_;  // by group
  std::map<std::tuple<std::string, const void*, bool, std::int64_t>, GroupIndex> indexes_;
  std::map<const void*, std::vector<std::int32_t>> sorted_members_;
  std::map<std::int32_t, const Dump*> dumps_;  // by rank; null where it has two
  std::set<std::string> reused_names_;
  std::set<std::int64_t> wandering_ids_;
  std::set<GroupIndex> unplaced_;
  std::size_t seats_ = 0;
  bool hides_messages_ = false;
  bool is_whole_ = true;
};

}  // namespace

JobRecord assemble_dumps(std::vector<DumpFile> files, Source& source) {
  source.kind = "dumps";
  source.notices.emplace_back(
      "dumps show no reduction, root, stride or split size, no parameter or value, and no wait "
      "outside their own backend; `ranktape record` does");
  settle_rivals(files, source);
  return Assembler(files, source).run();
}

}  // namespace ranktape::imports
