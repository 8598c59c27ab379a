// User objects, which keep something of the program's alive for as long as a graph needs it.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/graph.hpp"
#include "runtime/virtual/system.hpp"

namespace ranktape::ordering {
namespace {

struct UserObject {
  UserObject(void* own, cudaHostFn_t destructor) : data(own), destroy(destructor) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  // As in CUDA, on another thread: whoever lets go last may hold locks that it needs.
  ~UserObject() {
    start_quiet_thread("ranktape-object", [own = data, run = destroy] { run(own); }).detach();
  }

  void* data;
  cudaHostFn_t destroy;
  std::uint64_t references = 0;      // the program's
  std::shared_ptr<UserObject> self;  // while it has any
};

struct UserObjects {
  std::unordered_map<cudaUserObject_t, std::weak_ptr<UserObject>> by_handle;
};

std::shared_ptr<UserObject> object_of(cudaUserObject_t handle) {
  const device::Guarded<UserObjects> objects;
  const auto found = objects->by_handle.find(handle);
  auto object = found != objects->by_handle.end() ? found->second.lock() : nullptr;
  require(object != nullptr);
  return object;
}

void add_references(const std::shared_ptr<UserObject>& object, std::int64_t count) {
  require(count != 0 && static_cast<std::int64_t>(object->references) + count >= 0);
  object->references += count;
  object->self = object->references != 0 ? object : nullptr;
}

void create(cudaUserObject_t* handle, void* data, cudaHostFn_t destroy, unsigned count) {
  require(handle != nullptr && destroy != nullptr && count != 0);
  const auto object = std::make_shared<UserObject>(data, destroy);
  add_references(object, count);
  *handle = reinterpret_cast<cudaUserObject_t>(object.get());
  const device::Guarded<UserObjects> objects;
  std::erase_if(objects->by_handle, [](const auto& entry) { return entry.second.expired(); });
  objects->by_handle[*handle] = object;
}

Graph& graph_of(Locked& context, cudaGraph_t handle) {
  for (const Capture& capture : context->captures) {
    if (reinterpret_cast<cudaGraph_t>(capture.graph.get()) == handle) return *capture.graph;
  }
  const auto found = context->graphs.find(handle);
  require(found != context->graphs.end());
  return *found->second;
}

void retain(Graph& graph, cudaUserObject_t handle, unsigned count, unsigned flags) {
  const auto object = object_of(handle);
  require(count != 0);
  if (flags == cudaGraphUserObjectMove) add_references(object, -std::int64_t{count});
  graph.user_objects[object] += count;
}

void release(Graph& graph, cudaUserObject_t handle, unsigned count) {
  const auto held = graph.user_objects.find(object_of(handle));
  require(held != graph.user_objects.end() && count != 0 && count <= held->second);
  held->second -= count;
  if (held->second == 0) graph.user_objects.erase(held);
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_ENTRY(cudaUserObjectCreate,
    (cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned count, unsigned),
    create(object, data, destroy, count))
RANKTAPE_CUDA_ENTRY(cudaUserObjectRetain, (cudaUserObject_t object, unsigned count),
    add_references(object_of(object), count))
RANKTAPE_CUDA_ENTRY(cudaUserObjectRelease, (cudaUserObject_t object, unsigned count),
    add_references(object_of(object), -std::int64_t{count}))
RANKTAPE_CUDA_ENTRY(cudaGraphRetainUserObject,
    (cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags),
    retain(graph_of(context, graph), object, count, flags))
RANKTAPE_CUDA_ENTRY(cudaGraphReleaseUserObject,
    (cudaGraph_t graph, cudaUserObject_t object, unsigned count),
    release(graph_of(context, graph), object, count))
// clang-format on

}  // namespace ranktape::ordering
