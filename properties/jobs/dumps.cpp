#include "properties/jobs/dumps.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "traces/segment_file.hpp"

namespace ranktape::jobs {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t kTimeoutMs = 600'000;

const char* torch_name_of(DataType type) {
  return type == DataType::float16 ? "Half" : type == DataType::float64 ? "Double" : "Float";
}

class Ring {
 public:
  Ring(const Catalog& catalog, const Tape& tape) : catalog_(catalog), tape_(tape) {
    for (const Event& event : tape.events) {
      if (const auto* complete = event.as<Complete>()) finished_.insert(complete->call);
      if (const auto* exit = event.as<Exit>()) awaits_timeout_ = exit->signal == SIGABRT;
    }
    for (EventIndex index = 0; index < tape.events.size(); ++index) take(index);
    // PyTorch makes the entry before it calls NCCL, which may hold the host to connect (M17).
    is_finished_ = false;
    if (!batch_.empty()) add_batch();
  }

  std::string render(std::size_t size, bool is_only_active) {
    Json dump{{"version", "2.9"},
              {"nccl_version", "2.27.3"},
              {"pg_config", Json::object()},
              {"pg_status", Json::object()}};
    for (const auto& [number, group] : groups_) {
      const ProcessGroup& made = *group.definition;
      dump["pg_config"][made.name] = {{"name", made.name},
                                      {"desc", made.description},
                                      {"ranks", fmt::format("{}", made.members)}};
      if (group.calls == 0) continue;
      dump["pg_status"][std::to_string(number - 1)] = {
          {"last_enqueued_collective", std::to_string(group.enqueued)},
          {"last_started_collective", "-1"},
          {"last_completed_collective", std::to_string(group.completed)}};
    }
    const std::size_t kept = std::min(size, entries_.size());
    for (const Json& entry : std::span(entries_).last(kept)) {
      if (!is_only_active || entry["state"] != "completed") dump["entries"].push_back(entry);
    }
    return dump.dump();
  }

 private:
  struct Group {
    const ProcessGroup* definition = nullptr;
    std::int64_t collectives = 0;
    std::int64_t messages = 0;
    std::int64_t calls = 0;
    std::int64_t enqueued = -1;
    std::int64_t completed = -1;
  };

  void take(EventIndex index) {
    const Event& event = tape_.events[index];
    now_us_ = event.time_us;
    if (const auto* join = event.as<GroupJoin>()) {
      groups_[join->group].definition = &catalog_[join->definition];
    } else if (const auto* span = event.as<SpanBegin>()) {
      is_in_span_ = true;
      batch_.push_back(&catalog_[span->operation]);
    } else if (event.as<Call>() && is_in_span_) {
      is_finished_ &= finished_.contains(index);
    } else if (event.as<SpanEnd>()) {
      is_in_span_ = false;
      if (!is_in_batch_) add_batch();
    } else if (event.as<GroupStart>() && !is_in_span_) {
      is_in_batch_ = true;
    } else if (event.as<GroupEnd>() && !is_in_span_) {
      add_batch();
    }
  }

  void add_batch() {
    const Operation& first = *batch_.front();
    Group& group = groups_.at(first.group);
    const bool is_message = is_point_to_point(first.signature.function);
    group.enqueued = ++(is_message ? group.messages : group.collectives);
    if (is_finished_) group.completed = group.enqueued;
    ++group.calls;
    for (const Operation* operation : batch_) {
      describe(*operation, add_entry(first, is_finished_ && !is_in_batch_));
    }
    if (is_in_batch_) add_entry(first, is_finished_)["profiling_name"] = "nccl:coalesced";
    if (!is_finished_ && std::exchange(awaits_timeout_, false)) entries_.back()["retired"] = true;
    batch_.clear();
    is_finished_ = true;
    is_in_batch_ = false;
  }

  Json& add_entry(const Operation& operation, bool is_completed) {
    const Group& group = groups_.at(operation.group);
    const Json none = Json::array();
    return entries_.emplace_back(Json{
        {"record_id", entries_.size()},
        {"pg_id", operation.group - 1},
        {"process_group", Json::array({group.definition->name, group.definition->description})},
        {"thread_name", "python"},
        {"thread_id", "1"},
        {"collective_seq_id", group.collectives},
        {"p2p_seq_id", group.messages},
        {"op_id", group.calls},
        {"is_p2p", is_point_to_point(operation.signature.function)},
        {"input_sizes", none},
        {"input_dtypes", none},
        {"output_sizes", none},
        {"output_dtypes", none},
        {"time_created_ns", now_us_ * 1000},
        {"time_discovered_started_ns", 0},
        {"time_discovered_completed_ns", is_completed ? now_us_ * 1000 : 0},
        {"state", is_completed ? "completed" : "scheduled"},
        {"retired", is_completed},
        {"timeout_ms", kTimeoutMs}});
  }

  void describe(const Operation& operation, Json& entry) const {
    const Signature& signature = operation.signature;
    const std::vector<std::int32_t>& members = groups_.at(operation.group).definition->members;
    const auto place =
        std::find(members.begin(), members.end(), tape_.process.rank) - members.begin();
    std::string name = operation.name;
    std::uint64_t input = signature.count;
    std::uint64_t output = signature.count;
    switch (signature.function) {
      case Function::send: name = fmt::format("send {}->{}", place, signature.peer); break;
      case Function::recv: name = fmt::format("recv {}<-{}", place, signature.peer); break;
      case Function::all_gather:
        name = "_all_gather_base";
        output *= members.size();
        break;
      case Function::reduce_scatter:
        name = "_reduce_scatter_base";
        input *= members.size();
        break;
      case Function::barrier:
        name = "all_reduce_barrier";
        input = output = 1;
        break;
      case Function::all_to_all:
        input = output = 0;
        for (const std::int64_t count : operation.send_counts) input += count;
        for (const std::int64_t count : operation.receive_counts) output += count;
        break;
      default: break;
    }
    entry["profiling_name"] = "nccl:" + name;
    entry["input_sizes"].push_back(Json::array({input}));
    entry["output_sizes"].push_back(Json::array({output}));
    entry["input_dtypes"] = entry["output_dtypes"] = Json::array({torch_name_of(signature.type)});
  }

  const Catalog& catalog_;
  const Tape& tape_;
  std::set<EventIndex> finished_;
  std::map<std::uint32_t, Group> groups_;
  std::vector<Json> entries_;
  std::uint64_t now_us_ = 0;
  bool awaits_timeout_ = false;  // the watchdog gave up on the first call that does not finish

  std::vector<const Operation*> batch_;
  bool is_finished_ = true;
  bool is_in_span_ = false;
  bool is_in_batch_ = false;
};

// Until the watchdog or the launcher ended it.
bool was_stuck(const Tape& tape) {
  return std::any_of(tape.events.begin(), tape.events.end(), [](const Event& event) {
    const auto* exit = event.as<Exit>();
    const auto* raised = event.as<Exception>();
    return (exit != nullptr && (exit->signal == SIGABRT || exit->signal == SIGTERM)) ||
           (raised != nullptr && raised->is_communication);
  });
}

}  // namespace

void write_dumps(const Trace& trace, const std::filesystem::path& folder, std::size_t ring_size,
                 bool is_only_active) {
  const bool has_hung = std::any_of(trace.tapes.begin(), trace.tapes.end(), was_stuck);
  std::filesystem::create_directories(folder);
  for (const Tape& tape : trace.tapes) {
    if (tape.process.role != Role::worker || (has_hung && !was_stuck(tape))) continue;
    replace_file(folder / fmt::format("rank_{}.json", tape.process.rank),
                 Ring(trace.catalog, tape).render(ring_size, is_only_active));
  }
}

}  // namespace ranktape::jobs
