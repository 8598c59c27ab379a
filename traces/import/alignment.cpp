#include "traces/import/alignment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "traces/hash.hpp"
#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

// About how many settled calls a job keeps, and how many each group and channel keeps at least.
constexpr std::size_t kSettledCallsKept = 16'384;
constexpr std::size_t kContextMin = 8;
// Likewise of calls that disagree, each in a new way.
constexpr std::size_t kDisagreeingCallsKept = 131'072;
// How many calls are kept from one that is notable on.
constexpr std::size_t kSequelKept = 8;

// Equal for operations that the checker cannot find to disagree.
class Likeness {
 public:
  explicit Likeness(const Catalog& catalog) : catalog_(catalog), keys_(catalog.size() + 1) {}

  std::uint64_t of(Ref<Operation> ref) {
    std::uint64_t& key = keys_[ref.id];
    if (key != 0) return key;
    const Operation& operation = catalog_[ref];
    const Signature& own = operation.signature;
    key = is_point_to_point(own.function) ? 0 : hash_of(own.function, own.reduction, own.peer);
    key = hash_of(key, own.type, own.count);
    for (const Ref<Tensor> tensor : operation.inputs) key = hash_mix(key, tensor.id);
    for (const std::int64_t count : operation.send_counts) key = hash_mix(key, count);
    for (const std::int64_t count : operation.receive_counts) key = hash_mix(key, count);
    return key;
  }

 private:
  const Catalog& catalog_;
  std::vector<std::uint64_t> keys_;
};

// One collective of a group, over all members.
struct Position {
  std::uint64_t likeness = 0;
  std::uint64_t likenesses = 0;  // summed over the members
  std::uint32_t entries = 0;
  bool has_disagreement = false;
  bool is_notable = false;  // a member's waiting begins here, or it is the first that one lacks
};

struct Series {
  std::unordered_map<std::uint64_t, Position> positions;  // by number
  std::set<std::uint64_t> ends;                           // the members' last numbers
  std::vector<std::uint64_t> kept;                        // ascending
};

struct Channel {
  struct End {
    RankRecord* rank = nullptr;
    std::vector<std::size_t> entries;
  };
  std::int32_t sender_rank = 0;
  std::int32_t receiver_rank = 0;
  End sender;
  End receiver;
};

class Aligner {
 public:
  Aligner(JobRecord& job, Catalog& catalog)
      : job_(job), catalog_(catalog), likeness_(catalog), series_(job.groups.size()) {}

  std::uint64_t run() {
    std::size_t parties = 1;
    for (RankRecord& rank : job_.ranks) survey(rank);
    for (const ProcessGroup& group : job_.groups) parties += group.members.size();
    context_ = std::max(kContextMin, kSettledCallsKept / (parties + 2 * channels_.size()));
    disagreements_max_ = std::max(context_, kDisagreeingCallsKept / parties);
    std::size_t calls = 0;
    for (GroupIndex group = 0; group < series_.size(); ++group) {
      choose_collectives(series_[group]);
      calls += (series_[group].kept.size() + 1) * job_.groups[group].members.size();
    }
    for (auto& [key, channel] : channels_) calls += choose_messages(channel);
    if (calls > kCallsKeptMax) {
      throw FormatError(
          fmt::format("the ranks differ in more calls than the limit of {}", kCallsKeptMax));
    }
    for (RankRecord& rank : job_.ranks) rewrite(rank);
    return left_out_;
  }

 private:
  void survey(RankRecord& rank) {
    for (const auto& [group, progress] : rank.progress) {
      series_[group].ends.insert(progress.issued);
      if (progress.finished < progress.issued) {
        series_[group].positions[progress.finished + 1].is_notable = true;
      }
    }
    std::set<GroupIndex> waiting;
    for (std::size_t index = 0; index < rank.entries.size(); ++index) {
      const Entry& entry = rank.entries[index];
      if (entry.number == 0) {
        survey_message(rank, index);
        continue;
      }
      Position& position = series_[entry.group].positions[entry.number];
      position.is_notable |= entry.state != State::finished && waiting.insert(entry.group).second;
      if (!entry.operation) continue;
      const std::uint64_t likeness = likeness_.of(entry.operation);
      if (position.entries++ == 0) position.likeness = likeness;
      position.likenesses += likeness;
      position.has_disagreement |= likeness != position.likeness;
    }
  }

  void survey_message(RankRecord& rank, std::size_t index) {
    Entry& entry = rank.entries[index];
    const Signature& signature = catalog_[entry.operation].signature;
    const std::vector<std::int32_t>& members = job_.groups[entry.group].members;
    if (!is_point_to_point(signature.function) || signature.peer < 0 ||
        signature.peer >= std::ssize(members)) {
      rank.facts.may_hide_calls |= entry.state != State::finished;
      entry.operation = {};
      return;
    }
    const std::int32_t own = rank.process.rank;
    const std::int32_t peer = members[signature.peer];
    if (peer == own) {  // a copy, which waits for nobody
      entry.operation = {};
      return;
    }
    const bool is_send = signature.function == Function::send;
    const Channel fresh{is_send ? own : peer, is_send ? peer : own};
    Channel& channel =
        channels_.try_emplace({entry.group, fresh.sender_rank, fresh.receiver_rank}, fresh)
            .first->second;
    Channel::End& end = is_send ? channel.sender : channel.receiver;
    end.rank = &rank;
    end.entries.push_back(index);
  }

  void choose_collectives(Series& series) {
    for (const std::uint64_t end : series.ends) {
      if (end < *series.ends.rbegin()) series.positions[end + 1].is_notable = true;
    }
    std::vector<std::pair<std::uint64_t, Position>> all(series.positions.begin(),
                                                        series.positions.end());
    series.positions = {};
    std::sort(all.begin(), all.end(),
              [](const auto& one, const auto& other) { return one.first < other.first; });
    std::size_t sequel = 0;
    std::set<std::uint64_t> disagreements;
    for (auto& [number, position] : all) {
      if (position.is_notable) sequel = kSequelKept;
      // Ranks that are out of step disagree from then on, and a harmless view recurs in each step.
      const bool is_new = position.has_disagreement && disagreements.size() < disagreements_max_ &&
                          disagreements.insert(position.likenesses).second;
      position.is_notable = sequel > 0 || is_new;
      sequel -= sequel > 0 ? 1 : 0;
    }
    std::size_t context = context_;
    std::reverse(all.begin(), all.end());
    for (const auto& [number, position] : all) {
      if (position.is_notable) {
        context = context_;
      } else if (context == 0) {
        left_out_ += position.entries;
        continue;
      } else {
        --context;
      }
      series.kept.push_back(number);
    }
    std::reverse(series.kept.begin(), series.kept.end());
  }

  // A message that is left out loses its operation. Returns at least how many are kept.
  std::size_t choose_messages(Channel& channel) {
    const auto& [sender, sends] = channel.sender;
    const auto& [receiver, receives] = channel.receiver;
    if (!is_whole(channel.sender_rank) || !is_whole(channel.receiver_rank)) {
      return keep_unfinished(channel.sender) + keep_unfinished(channel.receiver);
    }
    std::size_t kept = sends.size() + receives.size();
    std::size_t context = context_;
    for (std::size_t at = std::min(sends.size(), receives.size()); at-- > 0;) {
      Entry& send = sender->entries[sends[at]];
      Entry& receive = receiver->entries[receives[at]];
      if (send.state != State::finished || receive.state != State::finished ||
          likeness_.of(send.operation) != likeness_.of(receive.operation)) {
        continue;
      }
      if (context > 0) {
        --context;
      } else {
        send.operation = receive.operation = {};
        left_out_ += 2;
        kept -= 2;
      }
    }
    return kept;
  }

  bool is_whole(std::int32_t rank) const {
    const auto found =
        std::partition_point(job_.ranks.begin(), job_.ranks.end(),
                             [&](const RankRecord& each) { return each.process.rank < rank; });
    return found != job_.ranks.end() && found->process.rank == rank && found->is_whole;
  }

  // Messages have no number that both ends share. Without their beginning, the oldest unfinished
  // ones most likely belong together, which is too weak a reason to compare their sizes.
  std::size_t keep_unfinished(const Channel::End& end) {
    std::size_t kept = 0;
    for (const std::size_t index : end.entries) {
      Entry& entry = end.rank->entries[index];
      const Operation& known = catalog_[entry.operation];
      const Signature bare{.function = known.signature.function, .peer = known.signature.peer};
      entry.operation = entry.state == State::finished
                            ? Ref<Operation>{}
                            : catalog_.intern(Operation{known.name, 0, bare});
      kept += entry.operation ? 1 : 0;
    }
    return kept;
  }

  void rewrite(RankRecord& rank) {
    std::vector<Entry> kept;
    std::vector<Entry> earliest;  // calls of groups in which the rank has no entry that is kept
    std::unordered_map<GroupIndex, std::size_t> next;
    const auto fill_up_to = [&](GroupIndex group, std::uint64_t last, std::vector<Entry>& into) {
      const std::vector<std::uint64_t>& numbers = series_[group].kept;
      const std::uint64_t finished = rank.progress.at(group).finished;
      for (std::size_t& at = next[group]; at < numbers.size() && numbers[at] <= last; ++at) {
        const State state = numbers[at] <= finished ? State::finished : State::unfinished;
        into.push_back({.number = numbers[at], .group = group, .state = state});
      }
    };
    for (const Entry& entry : rank.entries) {
      const std::vector<std::uint64_t>& numbers = series_[entry.group].kept;
      if (entry.number != 0) {
        if (numbers.empty() || entry.number < numbers.front() ||
            !std::binary_search(numbers.begin(), numbers.end(), entry.number)) {
          continue;
        }
        fill_up_to(entry.group, entry.number - 1, kept);
        ++next[entry.group];
      } else if (!entry.operation) {
        continue;
      }
      kept.push_back(entry);
    }
    for (const auto& [group, progress] : rank.progress) {
      fill_up_to(group, progress.issued, next[group] == 0 ? earliest : kept);
    }
    earliest.insert(earliest.end(), kept.begin(), kept.end());
    rank.entries = std::move(earliest);
  }

  JobRecord& job_;
  Catalog& catalog_;
  Likeness likeness_;
  std::vector<Series> series_;  // by group
  std::map<std::tuple<GroupIndex, std::int32_t, std::int32_t>, Channel> channels_;
  std::size_t context_ = 0;
  std::size_t disagreements_max_ = 0;  // in one group
  std::uint64_t left_out_ = 0;
};

}  // namespace

std::uint64_t align(JobRecord& job, Catalog& catalog) { return Aligner(job, catalog).run(); }

}  // namespace ranktape::imports
