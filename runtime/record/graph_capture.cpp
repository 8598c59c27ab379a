// What is being captured now.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "runtime/record/graphs.hpp"
#include "runtime/record/lifetimes.hpp"
#include "runtime/record/span_stack.hpp"
#include "runtime/record/thread_work.hpp"

namespace ranktape::hooks::graphs {
namespace {

struct Place {
  std::shared_ptr<Recipe> recipe;
  std::size_t lane = 0;
  std::shared_ptr<Stream> stream;  // keeps its address from being reused
};

struct Mark {
  std::shared_ptr<Recipe> recipe;  // null if its stream joined out of our sight
  std::size_t number = 0;
};

struct Captures {
  std::atomic<bool> is_any_open{};
  std::atomic<bool> has_calls{};
  std::mutex mutex;  // guards the rest, and the recipes that it points to
  std::unordered_map<const Stream*, Place> places;
  std::unordered_map<cudaEvent_t, Mark> marks;

  Place* find(const Stream& stream) {
    const auto found = places.find(&stream);
    return found == places.end() ? nullptr : &found->second;
  }

  Place& add_lane(std::shared_ptr<Recipe> recipe, const std::shared_ptr<Stream>& stream) {
    recipe->lane_devices.push_back(stream->device);
    const std::size_t lane = recipe->lane_devices.size() - 1;
    is_any_open = true;
    return places[stream.get()] = {std::move(recipe), lane, stream};
  }
};

Captures& captures() { return per_process<Captures>(); }

// The calls of a thread's open group. One thread that drives several GPUs fills several graphs.
struct OpenGroup {
  std::map<std::shared_ptr<Recipe>, Recipe::Group> calls;
  bool has_failed = false;
};

bool continues_kernels(const Recipe& recipe, const Recipe::Turn& turn) {
  const auto is_kernel = [&](const Recipe::Turn* each) {
    const Work* work = each != nullptr ? std::get_if<Work>(&each->event) : nullptr;
    return work != nullptr && work->kind == WorkKind::kernel && each->lane == turn.lane;
  };
  return !recipe.steps.empty() && is_kernel(&turn) &&
         is_kernel(std::get_if<Recipe::Turn>(&recipe.steps.back()));
}

}  // namespace

void begin_capture(CudaHook& hook, cudaStream_t handle) {
  hook.on_return([stream = hook.stream(handle)](Result result) {
    if (result != Result::success) return;
    const std::lock_guard lock(captures().mutex);
    captures().add_lane(std::make_shared<Recipe>(), stream);
  });
}

std::shared_ptr<const Recipe> take_capture(const Stream& stream) {
  Captures& open = captures();
  const std::lock_guard lock(open.mutex);
  const Place* place = open.find(stream);
  if (place == nullptr) return nullptr;
  std::shared_ptr<Recipe> recipe = place->recipe;
  std::erase_if(open.places, [&](const auto& entry) { return entry.second.recipe == recipe; });
  std::erase_if(open.marks, [&](const auto& entry) {
    return entry.second.recipe == recipe || open.places.empty();
  });
  open.is_any_open = !open.places.empty();
  return recipe;
}

void edit_capture(const Stream& stream, Edit edit) {
  const std::lock_guard lock(captures().mutex);
  if (const Place* place = captures().find(stream)) {
    place->recipe->edit = std::max(place->recipe->edit, edit);
  }
}

bool is_any_capture_open() { return captures().is_any_open; }

bool has_captured_calls() { return captures().has_calls; }

void capture_work(const Stream& stream, std::variant<Work, Copy> event) {
  const std::lock_guard lock(captures().mutex);
  const Place* place = captures().find(stream);
  if (place == nullptr) return;
  const Recipe::Turn turn{place->lane, event};
  const Work* work = std::get_if<Work>(&event);
  place->recipe->has_order |=
      work == nullptr || work->kind == WorkKind::host_function || work->kind == WorkKind::free;
  if (!continues_kernels(*place->recipe, turn)) place->recipe->steps.emplace_back(turn);
}

void write_or_capture(CudaHook& hook, cudaStream_t handle, WorkKind kind) {
  const auto stream = hook.stream(handle);
  if (const StreamId id = hook.enqueue(stream)) {
    hook.write(Work{id, kind});
  } else {
    capture_work(*stream, Work{0, kind});
  }
}

void capture_record(const Stream& stream, cudaEvent_t event, unsigned flags) {
  Captures& open = captures();
  const std::lock_guard lock(open.mutex);
  const Place* place = open.find(stream);
  if (place == nullptr) {
    open.marks[event] = {};
  } else if (flags == cudaEventRecordExternal) {
    open.marks.erase(event);
    place->recipe->has_order = true;
    place->recipe->steps.emplace_back(Recipe::Link{.lane = place->lane, .external = event});
  } else {
    const Mark& mark = open.marks[event] = {place->recipe, place->recipe->marks++};
    place->recipe->steps.emplace_back(Recipe::Link{.lane = place->lane, .mark = mark.number});
  }
}

void capture_wait(CudaHook& hook, cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  Captures& open = captures();
  const bool is_external = flags == cudaEventWaitExternal;
  if (!open.is_any_open || (!is_external && streams().find(event))) return;
  const auto stream = hook.stream(handle);
  const std::lock_guard lock(open.mutex);
  const Place* place = open.find(*stream);
  const auto mark = open.marks.find(event);
  if (is_external) {
    if (place == nullptr) return;
    place->recipe->has_order = true;
    place->recipe->steps.emplace_back(Recipe::Link{place->lane, true, 0, event});
  } else if (mark != open.marks.end()) {
    const auto& [recipe, number] = mark->second;
    if (place == nullptr && recipe && stream->kind != StreamKind::legacy) {
      place = &open.add_lane(recipe, stream);
    }
    if (place == nullptr) return;
    if (place->recipe == recipe) {
      recipe->steps.emplace_back(Recipe::Link{place->lane, true, number});
    } else {
      place->recipe->edit = std::max(place->recipe->edit, Edit::addition);
    }
  }
}

void capture_call(Hook& hook, const Stream& stream, Call call, std::shared_ptr<Communicator> comm) {
  captures().has_calls = true;
  std::unique_lock lock(captures().mutex);
  const Place* found = captures().find(stream);
  const Place place = found != nullptr ? *found : Place{};
  lock.unlock();
  if (!place.recipe) return write_unmodelled("NCCL calls in a capture that was not seen to begin");

  if (recorder::is_in_span()) call.stack = latest_span_stack;
  hook.on_return([place, call, comm = std::move(comm)](Result result) {
    // A failure takes its whole group with it (G7), of which other graphs may hold a part.
    if (is_failure(result) || !comm) {
      per_thread<OpenGroup>().has_failed = thread_work().is_in_group();
      return write_unmodelled("an NCCL call that failed in a capture");
    }
    per_thread<OpenGroup>().calls[place.recipe].push_back({place.lane, call, comm});
    capture_group_end(true);
  });
}

void capture_group_end(bool launches) {
  if (!has_captured_calls() || thread_work().is_in_group()) return;
  OpenGroup ended = std::exchange(per_thread<OpenGroup>(), {});
  if (!launches || ended.has_failed) return;
  const std::lock_guard lock(captures().mutex);
  for (auto& [recipe, group] : ended.calls) {
    recipe->has_order = true;
    recipe->steps.emplace_back(std::move(group));
  }
}

}  // namespace ranktape::hooks::graphs
