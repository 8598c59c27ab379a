#include "replay/reproducer/process.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <utility>

#include "check/histories.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"
#include "replay/cut/omissions.hpp"
#include "replay/cut/rosters.hpp"
#include "replay/reproducer/memory.hpp"

namespace ranktape::reproducer {
namespace {

using cut::is_one_of;

// By NCCL's numbers (M10), and by Function.
constexpr std::array kTypes{"ncclInt8",    "ncclUint8",    "ncclInt32",      "ncclUint32",
                            "ncclInt64",   "ncclUint64",   "ncclFloat16",    "ncclFloat32",
                            "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
constexpr std::array kReductions{"ncclSum", "ncclProd", "ncclMax", "ncclMin", "ncclAvg"};
constexpr std::array kFunctions{"",
                                "ncclAllReduce",
                                "ncclBroadcast",
                                "ncclReduce",
                                "ncclAllGather",
                                "ncclReduceScatter",
                                "ncclAlltoAll",
                                "ncclGather",
                                "ncclScatter",
                                "ncclSend",
                                "ncclRecv"};

class ProcessWriter {
 public:
  ProcessWriter(const Catalog& catalog, const gpu::Script& script, std::int32_t first_gpu,
                std::set<Helper>& helpers)
      : catalog_(catalog),
        script_(script),
        history_(0, *script.worker, catalog),
        buffers_(script),
        first_gpu_(first_gpu),
        helpers_(helpers) {
    for (const Event* step : script.steps) {
      if (!is_one_of<Return, StreamCreate, StreamDestroy, EventDestroy>(*step)) {
        threads_.try_emplace(step->thread, Thread{.number = threads_.size() + 1});
      }
    }
    // Without threads, the calls follow the set-up, which ends on the last device.
    if (threads_.size() == 1) threads_.begin()->second.device = script.devices.back();
  }

  std::string write(bool stalls) && {
    for (step_ = 0; step_ < script_.steps.size(); ++step_) {
      const Event& event = *script_.steps[step_];
      const auto thread = threads_.find(event.thread);
      if (thread == threads_.end()) continue;
      thread_ = &thread->second;
      std::visit([&](const auto& body) { write_step(body); }, event.body);
      flush(event);
    }
    return fmt::format("{}\n{}\n{}", set_up(), body_, ending(stalls));
  }

 private:
  struct Thread {
    std::size_t number = 0;
    std::int32_t device = -1;
    std::size_t group_depth = 0;
    std::set<CommId> launching;  // non-blocking communicators in the open group
    bool is_creating = false;
  };
  // What is made before the first call, on one device.
  struct Variable {
    std::int32_t device = 0;
    std::string declaration;
  };

  // ---- The function's parts ----

  std::string set_up() {
    std::string text;
    for (const std::size_t id : script_.unique_ids) text += fmt::format("  make_id({});\n", id);
    for (const std::int32_t device : script_.devices) {
      text += fmt::format("  CHECK(cudaSetDevice({}));\n", gpu_of(device));
      const auto allocate = [&](const std::string& name, std::uint64_t bytes) {
        helpers_.insert(Helper::device_memory);
        text += fmt::format("  char* {} = device_memory({});\n", name, bytes);
      };
      for (std::size_t number = 0; number < buffers_.all().size(); ++number) {
        const Buffers::Allocation& each = buffers_.all()[number];
        if (each.device == device) allocate(fmt::format("buffer{}", number + 1), each.bytes);
      }
      for (const StreamId stream : scratched_) {
        if (device_of(stream) == device) allocate(fmt::format("scratch{}", stream), 1);
      }
      for (const Variable& variable : variables_) {
        if (variable.device == device) text += "  " + variable.declaration + ";\n";
      }
    }
    for (const auto& [memory, bytes] : host_bytes_) {
      helpers_.insert(memory == Memory::pinned ? Helper::pinned_memory : Helper::pageable_memory);
      text += fmt::format("  void* {0} = {0}_memory({1});\n", host_name(memory), bytes);
    }
    for (const auto& [comm, member] : script_.comms) {
      text += fmt::format("  ncclComm_t comm{} = nullptr;\n", comm);
    }
    if (has_childless_split_) text += "  ncclComm_t no_comm = nullptr;\n";
    for (std::size_t number = 1; threads_.size() > 1 && number <= threads_.size(); ++number) {
      helpers_.insert(Helper::thread);
      text += fmt::format("  Thread thread{};\n", number);
    }
    return text;
  }

  std::string ending(bool stalls) const {
    std::string text;
    for (std::size_t number = 1; threads_.size() > 1 && number <= threads_.size(); ++number) {
      text += fmt::format("  thread{}.wait();\n", number);
    }
    if (stalls) return text + "  for (;;) pause();  // the job's rank got no further\n";
    for (const std::int32_t device : script_.devices) {
      if (script_.devices.size() > 1) {
        text += fmt::format("  CHECK(cudaSetDevice({}));\n", gpu_of(device));
      }
      text += "  CHECK(cudaDeviceSynchronize());\n";
    }
    const Exit exit = ending_of(catalog_, *script_.worker);
    if (exit.signal != 0) {
      text += fmt::format("  std::raise({});  // {}\n", exit.signal, signal_name(exit.signal));
    }
    return text + fmt::format("  std::exit({});\n", exit.status);
  }

  // Writes the step's statements, under the line of the job that made them.
  void flush(const Event& event) {
    if (statements_.empty()) return;
    std::string origin = origin_of(event);
    if (!origin.empty() && origin != origin_) body_ += comment(origin, "  ");
    origin_ = std::move(origin);
    for (const std::string& statement : std::exchange(statements_, {})) {
      body_ += threads_.size() == 1
                   ? fmt::format("  {}\n", statement)
                   : fmt::format("  thread{}.run([&] {{ {} }});\n", thread_->number, statement);
    }
  }

  std::string origin_of(const Event& event) const {
    const Span* span = history_.span_around(&event - history_.tape().events.data());
    Ref<Stack> stack = span != nullptr ? span->stack : Ref<Stack>{};
    std::visit(
        [&](const auto& body) {
          if constexpr (requires { body.stack; }) stack = stack ? stack : body.stack;
        },
        event.body);
    const Frame& frame = user_frame(catalog_, stack);
    if (frame.line == 0) return "";
    const std::string_view source = frame.source;
    const std::size_t begin = std::min(source.find_first_not_of(" \t"), source.size());
    return fmt::format("{}{}{}", file_and_line(frame.file, frame.line),
                       begin < source.size() ? ": " : "", first_line(source.substr(begin)));
  }

  // ---- Statements, and the variables that they name ----

  template <class... Arguments>
  void checked(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    statements_.push_back("CHECK(" + fmt::format(format, std::forward<Arguments>(arguments)...) +
                          ");");
  }

  std::int32_t gpu_of(std::int32_t device) const {
    return first_gpu_ + (std::ranges::find(script_.devices, device) - script_.devices.begin());
  }
  std::int32_t device_of(StreamId stream) const { return script_.streams.at(stream).device; }

  void select(std::int32_t device) {
    if (std::exchange(thread_->device, device) != device) {
      checked("cudaSetDevice({})", gpu_of(device));
    }
  }

  std::string stream(StreamId id) {
    const StreamCreate& made = script_.streams.at(id);
    select(made.device);
    if (made.kind == StreamKind::legacy) return "cudaStreamLegacy";
    if (made.kind == StreamKind::per_thread) return "cudaStreamPerThread";
    if (streams_.insert(id).second) {
      helpers_.insert(Helper::stream);
      variables_.push_back(
          {made.device, fmt::format("cudaStream_t stream{} = new_stream({})", id,
                                    made.kind == StreamKind::blocking ? "cudaStreamDefault"
                                                                      : "cudaStreamNonBlocking")});
    }
    return fmt::format("stream{}", id);
  }

  static const char* host_name(Memory memory) {
    return memory == Memory::pinned ? "pinned" : "pageable";
  }

  // C1: a non-blocking communicator takes no call until it has finished the last.
  std::string comm(CommId id) {
    select(script_.comms.at(id).device);
    if (busy_.contains(id) && thread_->group_depth == 0) wait_until_ready(id);
    return fmt::format("comm{}", id);
  }

  void wait_until_ready(CommId id) {
    busy_.erase(id);
    statements_.push_back(fmt::format("wait_until_ready(comm{});", id));
  }

  void note_creation(CommId id, bool is_blocking) {
    thread_->is_creating = true;
    if (is_blocking || id == 0) return;
    helpers_.insert(Helper::non_blocking);
    non_blocking_.insert(id);
    busy_.insert(id);
  }

  void finish_launch() {
    if (thread_->group_depth > 0) return;
    for (const CommId id : std::exchange(thread_->launching, {})) wait_until_ready(id);
  }

  // ---- Steps ----

  void write_step(const CommCreate& made) {
    const gpu::Membership& member = script_.comms.at(made.comm);
    select(member.device);
    note_creation(made.comm, made.is_blocking);
    checked("ncclCommInitRank{}(&comm{}, {}, id({}), /*rank=*/{}{})",
            made.is_blocking ? "" : "Config", made.comm, made.size, member.unique_id, made.rank,
            made.is_blocking ? "" : ", non_blocking()");
  }

  void write_step(const CommSplit& split) {
    has_childless_split_ |= split.comm == 0;
    checked("ncclCommSplit({}, /*color=*/{}, /*key=*/{}, &{}, nullptr)", comm(split.parent),
            split.color, split.key,
            split.comm == 0 ? "no_comm" : fmt::format("comm{}", split.comm));
    note_child(split.comm, split.parent);
  }

  void write_step(const CommShrink& shrink) {
    checked("ncclCommShrink({}, new int[{}]{{{}}}, {}, &comm{}, nullptr, NCCL_SHRINK_DEFAULT)",
            comm(shrink.parent), shrink.excluded.size(), fmt::join(shrink.excluded, ", "),
            shrink.excluded.size(), shrink.comm);
    note_child(shrink.comm, shrink.parent);
  }

  void note_child(CommId child, CommId parent) {
    const bool is_blocking = !non_blocking_.contains(parent);
    note_creation(child, is_blocking);
    note_creation(parent, is_blocking);
  }

  // An abort follows a hang, and would hide it.
  void write_step(const CommEnd& end) {
    if (end.ending == Ending::destroy) checked("ncclCommDestroy({})", comm(end.comm));
    if (end.ending == Ending::finalize) checked("ncclCommFinalize({})", comm(end.comm));
    if (end.ending == Ending::finalize && non_blocking_.contains(end.comm)) {
      busy_.insert(end.comm);
    } else {
      busy_.erase(end.comm);
    }
  }

  // Another thread may be about to use the communicator.
  void write_step(const Return& /*answer*/) {
    if (thread_->group_depth == 0 && std::exchange(thread_->is_creating, false) &&
        threads_.size() > 1) {
      body_ += fmt::format("  thread{}.wait();\n", thread_->number);
    }
  }

  void write_step(const GroupStart& /*start*/) {
    if (thread_->group_depth++ == 0) wait_for_comms_of_group();
    checked("ncclGroupStart()");
  }

  void wait_for_comms_of_group() {
    std::size_t depth = 0;
    for (std::size_t at = step_; at < script_.steps.size() && !busy_.empty(); ++at) {
      const Event& event = *script_.steps[at];
      if (event.thread != script_.steps[step_]->thread) continue;
      if (is_one_of<GroupStart>(event)) ++depth;
      if (is_one_of<GroupEnd>(event) && --depth == 0) return;
      const CommId id = event.as<Call>() ? event.as<Call>()->comm : cut::creation_of(event).parent;
      if (busy_.contains(id)) wait_until_ready(id);
    }
  }

  void write_step(const GroupEnd& /*end*/) {
    --thread_->group_depth;
    checked("ncclGroupEnd()");
    finish_launch();
  }

  void write_step(const Call& call) {
    const Signature& signature = call.signature;
    const Function function = signature.function;
    const std::string type = kTypes.at(to_nccl(signature.type));
    const std::string handle = comm(call.comm);
    std::vector<std::string> arguments;
    if (function != Function::recv) arguments.push_back(buffers_.at(step_, 0));
    if (function != Function::send) arguments.push_back(buffers_.at(step_, 1));
    arguments.insert(arguments.end(), {std::to_string(signature.count), type});
    if (has_reduction(function) && signature.reduction == Reduction::pre_mul_sum) {
      helpers_.insert(Helper::scaled_sum);
      arguments.push_back(fmt::format("scaled_sum({}, {})", type, handle));
    } else if (has_reduction(function)) {
      arguments.emplace_back(kReductions.at(to_nccl(signature.reduction)));
    }
    if (has_root(function) || is_point_to_point(function)) {
      arguments.push_back(
          fmt::format("/*{}=*/{}", has_root(function) ? "root" : "peer", signature.peer));
    }
    arguments.insert(arguments.end(), {handle, stream(call.stream)});
    checked("{}({})", kFunctions.at(static_cast<std::size_t>(function)),
            fmt::join(arguments, ", "));
    if (non_blocking_.contains(call.comm)) thread_->launching.insert(call.comm);
    finish_launch();
  }

  void write_step(const EventRecord& record) {
    if (events_.insert(record.event).second) {
      helpers_.insert(Helper::event);
      variables_.push_back({device_of(record.stream),
                            fmt::format("cudaEvent_t event{} = new_event()", record.event)});
    }
    checked("cudaEventRecord(event{}, {})", record.event, stream(record.stream));
  }

  void write_step(const StreamWait& wait) {
    checked("cudaStreamWaitEvent({}, event{}, 0)", stream(wait.stream), wait.event);
  }

  void write_step(const Synchronize& wait) { synchronize(wait.target, wait.id); }

  void synchronize(Target target, std::uint32_t id) {
    if (target == Target::stream) return checked("cudaStreamSynchronize({})", stream(id));
    if (target == Target::event) return checked("cudaEventSynchronize(event{})", id);
    select(static_cast<std::int32_t>(id));
    checked("cudaDeviceSynchronize()");
  }

  void write_step(const QueryDone& query) {
    if (query.target == Target::device) return synchronize(query.target, query.id);
    statements_.push_back(fmt::format("while ({} == cudaErrorNotReady) usleep(100);",
                                      query.target == Target::stream
                                          ? fmt::format("cudaStreamQuery({})", stream(query.id))
                                          : fmt::format("cudaEventQuery(event{})", query.id)));
  }

  void write_step(const Copy& copy) {
    if (copy.bytes == 0) return;
    const auto side = [&](Memory memory, std::size_t use) -> std::string {
      if (!is_on_host(memory)) return buffers_.at(step_, use);
      host_bytes_[memory] = std::max(host_bytes_[memory], copy.bytes);
      return host_name(memory);
    };
    const std::string on = stream(copy.stream);
    const std::string arguments = fmt::format("{}, {}, {}, cudaMemcpyDefault", side(copy.to, 1),
                                              side(copy.from, 0), copy.bytes);
    if (!copy.is_async && script_.streams.at(copy.stream).kind == StreamKind::legacy) {
      return checked("cudaMemcpy({})", arguments);
    }
    checked("cudaMemcpyAsync({}, {})", arguments, on);
    if (!copy.is_async && (is_on_host(copy.from) || is_on_host(copy.to))) {
      synchronize(Target::stream, copy.stream);
    }
  }

  void write_step(const Work& work) {
    scratched_.insert(work.stream);
    checked("cudaMemsetAsync(scratch{}, 0, 1, {})", work.stream, stream(work.stream));
  }

  void write_step(const Free& freed) {
    helpers_.insert(Helper::device_memory);
    variables_.push_back({freed.device, fmt::format("char* spare{} = device_memory(1)", ++frees_)});
    select(freed.device);
    checked("cudaFree(spare{})", frees_);
  }

  // Streams and events last as long as the process.
  template <class Other>
  static void write_step(const Other& /*event*/) {}

  const Catalog& catalog_;
  const gpu::Script& script_;
  History history_;
  Buffers buffers_;
  std::int32_t first_gpu_;
  std::set<Helper>& helpers_;

  std::map<ThreadId, Thread> threads_;
  std::vector<Variable> variables_;
  std::set<StreamId> streams_;
  std::set<CudaEventId> events_;
  std::set<StreamId> scratched_;  // each has a byte of its own for memsets
  std::map<Memory, std::uint64_t> host_bytes_;
  std::set<CommId> non_blocking_;
  std::set<CommId> busy_;
  std::size_t frees_ = 0;
  bool has_childless_split_ = false;

  std::size_t step_ = 0;
  Thread* thread_ = nullptr;
  std::vector<std::string> statements_;  // of this step
  std::string origin_;                   // of the step before
  std::string body_;
};

}  // namespace

std::string function_name(const gpu::Script& script) {
  const std::int32_t first = script.worker->rank;
  const std::int32_t last = script.worker->rank_on(script.devices.back());
  return last <= first ? fmt::format("rank_{}", first) : fmt::format("ranks_{}_to_{}", first, last);
}

std::string write_process(const Catalog& catalog, const gpu::Script& script, std::int32_t first_gpu,
                          bool stalls, std::set<Helper>& helpers) {
  return ProcessWriter(catalog, script, first_gpu, helpers).write(stalls);
}

Exit ending_of(const Catalog& catalog, const Worker& worker) {
  const Job alone{.workers = {worker}};
  const std::deque<History> histories = histories_of(alone, catalog);
  const History& history = histories.front();
  if (history.ended_after_stop() || history.gave_up_after(0) || history.signal == SIGTERM ||
      history.signal == SIGINT) {
    return {};
  }
  if (history.exit_status || !history.is_over) return {history.exit_status.value_or(0)};
  return {0, history.signal != 0 ? history.signal : SIGKILL};
}

}  // namespace ranktape::reproducer
