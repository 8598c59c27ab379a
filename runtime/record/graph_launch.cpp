#include "runtime/record/graph_launch.hpp"

#include <algorithm>
#include <utility>

#include "runtime/record/completion.hpp"

namespace ranktape::hooks::graphs {
namespace {

// Writes the steps of one launch.
class LaunchWriter {
 public:
  LaunchWriter(CudaHook& hook, std::shared_ptr<Stream> stream, std::vector<Stream>& branches)
      : hook_(hook), stream_(std::move(stream)), branches_(branches) {}

  void write(const Recipe::Turn& turn) {
    std::visit(
        [&](auto event) {
          event.stream = lane(turn.lane).id.load();
          hook_.write(event);
        },
        turn.event);
  }

  // The Work tells the machine that NCCL connected for these calls when they were captured (M17).
  void write(const Recipe::Group& group) {
    const StreamId first = lane(group.front().lane).id.load();
    hook_.write(GroupStart{});
    hook_.write(Work{first, WorkKind::graph});
    for (const CapturedCall& each : group) {
      Call call = each.call;
      call.stream = lane(each.lane).id.load();
      if (const auto index = hook_.write(call)) launch_of(each.comm).calls.push_back(*index);
    }
    hook_.write(GroupEnd{});
  }

  void record(cudaEvent_t event, std::size_t number) {
    pending_->records.push_back(streams().write_record(hook_, event, lane(number)));
  }

  void wait(std::size_t number, cudaEvent_t handle) {
    const auto event = streams().find(handle);
    if (event) hook_.write(StreamWait{lane(number).id.load(), event->id.load()});
  }

  // No event can be put inside the graph, so its calls are complete when all of it is.
  void watch_on_return() {
    hook_.on_return([pending = pending_](Result result) {
      if (is_failure(result)) return write_unmodelled("a CUDA graph whose launch failed");
      for (Launch& launch : pending->launches) completion::watch(std::move(launch));
    });
  }

 private:
  struct Pending {
    std::vector<Issue> records;
    std::vector<Launch> launches;
  };

  Stream& lane(std::size_t number) {
    Stream& stream = number == 0 ? *stream_ : branches_[number - 1];
    streams().number(hook_.provider(), stream);
    return stream;
  }

  Launch& launch_of(const std::shared_ptr<Communicator>& comm) {
    std::vector<Launch>& launches = pending_->launches;
    const auto found = std::ranges::find(launches, comm, &Launch::comm);
    if (found != launches.end()) return *found;
    return launches.emplace_back(Launch{comm, stream_, comm->aborts.load()});
  }

  CudaHook& hook_;
  std::shared_ptr<Stream> stream_;
  std::vector<Stream>& branches_;
  std::shared_ptr<Pending> pending_ = std::make_shared<Pending>();
};

}  // namespace

Executable::Executable(std::shared_ptr<const Recipe> recipe)
    : edit(recipe->edit),
      recipe_(std::move(recipe)),
      branches_(recipe_->lane_devices.size() - 1),
      marks_(recipe_->marks + 1) {
  for (std::size_t i = 0; i < branches_.size(); ++i) {
    branches_[i].device = recipe_->lane_devices[i + 1];
  }
}

bool Executable::update(std::shared_ptr<const Recipe> recipe) {
  if (recipe->marks != recipe_->marks || recipe->lane_devices != recipe_->lane_devices)
    return false;
  edit = recipe->edit;
  recipe_ = std::move(recipe);
  return true;
}

void Executable::write_launch(CudaHook& hook, const std::shared_ptr<Stream>& stream) {
  LaunchWriter writer(hook, stream, branches_);
  // S7: its launches follow each other, in whichever streams.
  if (std::exchange(latest_stream_, stream->id.load()) != stream->id.load()) {
    writer.wait(0, end_of_launch());
  }
  const auto link = [&](const Recipe::Link& step) {
    cudaEvent_t event = step.external != nullptr ? step.external : mark(step.mark);
    step.is_wait ? writer.wait(step.lane, event) : writer.record(event, step.lane);
  };
  for (const auto& step : recipe_->steps) {
    std::visit(Overloaded{link, [&](const Recipe::Turn& turn) { writer.write(turn); },
                          [&](const Recipe::Group& group) { writer.write(group); }},
               step);
  }
  writer.record(end_of_launch(), 0);
  writer.watch_on_return();
}

void Executable::write_destruction(Hook& hook) {
  for (std::size_t number = 0; number < marks_.size(); ++number) {
    streams().destroy(hook, mark(number));
  }
  for (const Stream& branch : branches_) {
    if (const StreamId id = branch.id.load()) hook.write(StreamDestroy{id});
  }
}

}  // namespace ranktape::hooks::graphs
