#include "traces/import/lowering.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "traces/hash.hpp"
#include "traces/import/alignment.hpp"

namespace ranktape::imports {
namespace {

// The evidence shows no order but that within a group, and within a direction between two ranks.
// So each of those gets a communicator, a stream and a thread of its own.
class TapeMaker {
 public:
  TapeMaker(const JobRecord& job, const RankRecord& rank, Catalog& catalog, Tape& tape)
      : job_(job), rank_(rank), catalog_(catalog), tape_(tape) {}

  void join(GroupIndex group, Ref<ProcessGroup> definition, std::int32_t place) {
    add(GroupJoin{group + 1, definition});
    const auto size = static_cast<std::int32_t>(job_.groups[group].members.size());
    places_[group] = place;
    communicator(group, hash_of(group), size, place);
  }

  void add(EventBody body, ThreadId thread = 0) {
    tape_.events.push_back({thread, now_us_, std::move(body)});
  }

  void add_entry(const Entry& entry) {
    if (entry.time_us != 0) now_us_ = entry.time_us;
    Ref<Operation>& operation = operations_[{entry.operation, entry.group}];
    if (!operation) {
      Operation placed = catalog_[entry.operation];
      placed.group = entry.group + 1;
      operation = catalog_.intern(std::move(placed));
    }
    Call call{.signature = catalog_[operation].signature};
    call.comm =
        entry.number != 0 ? comms_.at(hash_of(entry.group)) : channel(entry, call.signature);
    call.stream = backend_of(entry.group) == Backend::gloo ? 0 : call.comm;

    const ThreadId thread = call.comm;
    add(SpanBegin{operation, entry.stack}, thread);
    const EventIndex index = tape_.events.size();
    add(call, thread);
    if (entry.state == State::timed_out) add(Return{Result::timeout}, thread);
    add(SpanEnd{}, thread);
    if (entry.state == State::finished && rank_.facts.shows_completions) add(Complete{index});
  }

 private:
  Backend backend_of(GroupIndex group) const {
    return job_.groups[group].backend == "gloo" ? Backend::gloo : Backend::nccl;
  }

  CommId communicator(GroupIndex group, std::uint64_t key, std::int32_t size, std::int32_t place) {
    const auto [known, is_new] = comms_.try_emplace(key, comms_.size() + 1);
    const CommId comm = known->second;
    if (!is_new) return comm;
    const Backend backend = backend_of(group);
    const bool has_gpu = backend == Backend::nccl;
    add(CommCreate{comm, backend, key, size, place, has_gpu ? 0 : -1}, comm);
    add(Return{}, comm);
    if (has_gpu) add(StreamCreate{comm}, comm);
    return comm;
  }

  // The sender is rank 0 of a channel, and the receiver rank 1.
  CommId channel(const Entry& entry, Signature& signature) {
    const bool is_send = signature.function == Function::send;
    const std::int32_t own = places_.at(entry.group);
    const std::uint64_t key = is_send ? hash_of(entry.group, own, signature.peer)
                                      : hash_of(entry.group, signature.peer, own);
    signature.peer = is_send ? 1 : 0;
    return communicator(entry.group, key, 2, 1 - signature.peer);
  }

  const JobRecord& job_;
  const RankRecord& rank_;
  Catalog& catalog_;
  Tape& tape_;
  std::uint64_t now_us_ = 0;
  std::map<GroupIndex, std::int32_t> places_;
  std::map<std::uint64_t, CommId> comms_;  // by key
  std::map<std::pair<Ref<Operation>, GroupIndex>, Ref<Operation>> operations_;
};

struct Membership {
  GroupIndex group = 0;
  Ref<ProcessGroup> definition;
  std::int32_t place = 0;
};

// By rank, of the groups in which any call was kept.
std::map<std::int32_t, std::vector<Membership>> memberships_of(const JobRecord& job,
                                                               Catalog& catalog) {
  std::set<GroupIndex> used;
  std::map<std::int32_t, std::vector<Membership>> memberships;
  for (const RankRecord& rank : job.ranks) {
    memberships[rank.process.rank];
    for (const Entry& entry : rank.entries) used.insert(entry.group);
  }
  for (const GroupIndex group : used) {
    const Ref<ProcessGroup> definition = catalog.intern(job.groups[group]);
    std::int32_t place = 0;
    for (const std::int32_t member : job.groups[group].members) {
      const auto own = memberships.find(member);
      if (own != memberships.end()) own->second.push_back({group, definition, place});
      ++place;
    }
  }
  return memberships;
}

void add_tapes(const JobRecord& job, const std::string& name, Trace& trace) {
  const auto memberships = memberships_of(job, trace.catalog);
  for (const RankRecord& rank : job.ranks) {
    Tape& tape = trace.tapes.emplace_back(Tape{trace.tapes.size() + 1, rank.process});
    tape.process.job = name;
    tape.process.world_size = job.world_size;
    tape.loss = rank.loss;
    Imported facts = rank.facts;
    TapeMaker maker(job, rank, trace.catalog, tape);
    maker.add(Identity{rank.process.rank, job.world_size});
    for (const Membership& each : memberships.at(rank.process.rank)) {
      if (rank.progress.contains(each.group)) maker.join(each.group, each.definition, each.place);
    }
    for (const Entry& entry : rank.entries) {
      maker.add_entry(entry);
      facts.numbers.push_back(entry.number);
      facts.has_timed_out |= entry.state == State::timed_out;
    }
    if (rank.has_left) maker.add(Exit{});
    tape.imported = std::move(facts);
  }
}

}  // namespace

void lower(std::vector<JobRecord> jobs, Trace& trace) {
  std::uint64_t left_out = 0;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    JobRecord& job = jobs[index];
    for (const RankRecord& rank : job.ranks) trace.source.calls += rank.entries.size();
    left_out += align(job, trace.catalog);
    add_tapes(job, std::to_string(index + 1), trace);
  }
  if (left_out == 0) return;
  trace.source.notices.push_back(
      fmt::format("{} more calls were compared, but are neither shown nor replayed", left_out));
}

}  // namespace ranktape::imports
