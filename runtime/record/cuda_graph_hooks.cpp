// The calls that take a graph from its capture to its launches, and those that edit it on the way.
#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "runtime/record/graph_launch.hpp"
#include "runtime/record/lifetimes.hpp"
#include "runtime/record/thread_work.hpp"

namespace ranktape::hooks::graphs {
namespace {

struct Graph {
  std::shared_ptr<const Recipe> recipe;  // null if it was not captured in our sight
  Edit edit = Edit::none;
};

struct Handles {
  std::mutex mutex;
  std::unordered_map<const void*, Graph> graphs;
  std::unordered_map<const void*, std::shared_ptr<Executable>> executables;
};

Handles& handles() { return per_process<Handles>(); }

Graph graph_of(cudaGraph_t handle) {
  const std::lock_guard lock(handles().mutex);
  const auto found = handles().graphs.find(handle);
  return found == handles().graphs.end() ? Graph{} : found->second;
}

void set_graph(cudaGraph_t handle, Graph graph) {
  const std::lock_guard lock(handles().mutex);
  handles().graphs.erase(handle);
  if (graph.recipe) handles().graphs.emplace(handle, std::move(graph));
}

std::shared_ptr<Executable> executable_of(cudaGraphExec_t handle) {
  const std::lock_guard lock(handles().mutex);
  const auto found = handles().executables.find(handle);
  return found == handles().executables.end() ? nullptr : found->second;
}

void set_executable(Hook& hook, cudaGraphExec_t handle, const Graph& graph) {
  if (const auto earlier = executable_of(handle)) earlier->write_destruction(hook);
  const std::lock_guard lock(handles().mutex);
  handles().executables.erase(handle);
  if (!graph.recipe) return;
  const auto& made = handles().executables[handle] = std::make_shared<Executable>(graph.recipe);
  made->edit = std::max(made->edit, graph.edit);
}

void observe_end(CudaHook& hook, cudaStream_t handle, const cudaGraph_t* graph) {
  hook.on_return([&hook, stream = hook.stream(handle), graph](Result result) {
    if (result != Result::success && is_capturing(hook.provider(), *stream)) return;
    auto recipe = take_capture(*stream);
    if (result == Result::success && graph != nullptr) set_graph(*graph, {std::move(recipe)});
  });
}

void observe_clone(CudaHook& hook, const cudaGraph_t* copy, cudaGraph_t original) {
  hook.on_return([copy, original](Result result) {
    if (result == Result::success) set_graph(*copy, graph_of(original));
  });
}

void observe_instantiate(CudaHook& hook, const cudaGraphExec_t* executable, cudaGraph_t graph) {
  hook.on_return([&hook, executable, graph](Result result) {
    if (result == Result::success) set_executable(hook, *executable, graph_of(graph));
  });
}

void observe_update(CudaHook& hook, cudaGraphExec_t handle, cudaGraph_t source) {
  hook.on_return([&hook, handle, source](Result result) {
    if (result != Result::success) return;
    const Graph graph = graph_of(source);
    const auto executable = executable_of(handle);
    if (!executable || !graph.recipe || !executable->update(graph.recipe)) {
      return set_executable(hook, handle, graph);
    }
    executable->edit = std::max(executable->edit, graph.edit);
  });
}

void observe_launch(CudaHook& hook, cudaGraphExec_t handle, cudaStream_t stream_handle) {
  const auto stream = hook.stream(stream_handle);
  const StreamId id = hook.enqueue(stream);
  if (id == 0) return edit_capture(*stream, Edit::addition);
  const auto executable = executable_of(handle);
  // A graph that was built or edited by hand can hold a captured one as a child.
  if ((!executable || executable->edit != Edit::none) && has_captured_calls()) {
    write_unmodelled("a CUDA graph that was built or edited by hand, and may hold NCCL calls");
  }
  const bool has_order = executable && executable->recipe().has_order;
  if (thread_work().is_in_group()) {
    hook.write(Work{id, WorkKind::kernel});  // a graph's Work there would speak for the group
    if (has_order) write_unmodelled("cudaGraphLaunch inside an NCCL group");
    return;
  }
  hook.write(Work{id, WorkKind::graph});
  if (!has_order || executable->edit == Edit::change) return;
  executable->write_launch(hook, stream);
}

// A call names the graph or the executable by one of its first two arguments, or else only a node,
// which may be any graph's.
void observe_edit(Edit edit, bool names_only_a_node, const void* first, const void* second) {
  const std::lock_guard lock(handles().mutex);
  for (auto& [handle, graph] : handles().graphs) {
    if (names_only_a_node || handle == first || handle == second) {
      graph.edit = std::max(graph.edit, edit);
    }
  }
  const auto found = handles().executables.find(first);
  if (found != handles().executables.end()) {
    found->second->edit = std::max(found->second->edit, edit);
  }
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamBeginCapture, _ptsz,
    (cudaStream_t stream, cudaStreamCaptureMode mode), (stream, mode),
    begin_capture(hook, stream))
RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamEndCapture, _ptsz,
    (cudaStream_t stream, cudaGraph_t* graph), (stream, graph),
    observe_end(hook, stream, graph))
RANKTAPE_CUDA_HOOK(cudaGraphClone, (cudaGraph_t* copy, cudaGraph_t graph), (copy, graph),
    observe_clone(hook, copy, graph))
RANKTAPE_CUDA_HOOK(cudaGraphDestroy, (cudaGraph_t graph), (graph),
    set_graph(graph, {}))

RANKTAPE_CUDA_HOOK(cudaGraphInstantiate,
    (cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long flags), (made, graph, flags),
    observe_instantiate(hook, made, graph))
RANKTAPE_CUDA_HOOK(cudaGraphInstantiateWithFlags,
    (cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long flags), (made, graph, flags),
    observe_instantiate(hook, made, graph))
RANKTAPE_CUDA_TWIN_HOOKS(cudaGraphInstantiateWithParams, _ptsz,
    (cudaGraphExec_t* made, cudaGraph_t graph, cudaGraphInstantiateParams* parameters),
    (made, graph, parameters),
    observe_instantiate(hook, made, graph))
RANKTAPE_CUDA_HOOK(cudaGraphExecUpdate,
    (cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* outcome),
    (executable, graph, outcome),
    observe_update(hook, executable, graph))
RANKTAPE_CUDA_HOOK(cudaGraphExecDestroy, (cudaGraphExec_t executable), (executable),
    set_executable(hook, executable, {}))
RANKTAPE_CUDA_TWIN_HOOKS(cudaGraphLaunch, _ptsz, (cudaGraphExec_t executable, cudaStream_t stream),
    (executable, stream),
    observe_launch(hook, executable, stream))

// The signatures of these differ between CUDA's versions (I1). None has more than nine parameters,
// and each is passed as a word, so forwarding nine words serves them all.
#define WORDS (void* a, void* b, void* c, void* d, void* e, void* f, void* g, void* h, void* i)
#define WORD_NAMES (a, b, c, d, e, f, g, h, i)
#define EDIT_RUN(run, observation)                                                          \
  [[gnu::noinline]] static cudaError_t run(const CudaEntry& entry, void* a, void* b, void* c, \
                                           void* d, void* e, void* f, void* g, void* h, void* i) { \
    CudaHook hook(entry);                                                                   \
    if (hook.is_observing()) guarded([&] { observation; });                                 \
    return hook.forward WORD_NAMES;                                                         \
  }
EDIT_RUN(adds, observe_edit(Edit::addition, false, a, b))
EDIT_RUN(adds_at_node, observe_edit(Edit::addition, true, a, b))
EDIT_RUN(changes, observe_edit(Edit::change, false, a, b))
EDIT_RUN(changes_node, observe_edit(Edit::change, true, a, b))
EDIT_RUN(changes_capture, edit_capture(*hook.stream(static_cast<cudaStream_t>(a)), Edit::change))
#define EDIT(name, run) RANKTAPE_EXPORT_CUDA(name, run, false, WORDS, WORD_NAMES)
#define TWIN_EDITS(name, run) EDIT(name, run) RANKTAPE_EXPORT_CUDA(name##_ptsz, run, true, WORDS, WORD_NAMES)

EDIT(cudaGraphAddChildGraphNode, adds)
EDIT(cudaGraphAddDependencies, adds)
EDIT(cudaGraphAddDependencies_v2, adds)
EDIT(cudaGraphAddEmptyNode, adds)
EDIT(cudaGraphAddEventRecordNode, adds)
EDIT(cudaGraphAddEventWaitNode, adds)
EDIT(cudaGraphAddHostNode, adds)
EDIT(cudaGraphAddKernelNode, adds)
EDIT(cudaGraphAddMemcpyNode, adds)
EDIT(cudaGraphAddMemcpyNode1D, adds)
EDIT(cudaGraphAddMemsetNode, adds)
EDIT(cudaGraphAddNode, adds)
EDIT(cudaGraphAddNode_v2, adds)
EDIT(cudaGraphConditionalHandleCreate, adds)
// A copy's new addresses move no call.
EDIT(cudaGraphExecMemcpyNodeSetParams, adds)
EDIT(cudaGraphExecMemcpyNodeSetParams1D, adds)
EDIT(cudaGraphMemcpyNodeSetParams, adds_at_node)
EDIT(cudaGraphMemcpyNodeSetParams1D, adds_at_node)

EDIT(cudaGraphExecChildGraphNodeSetParams, changes)
EDIT(cudaGraphExecEventRecordNodeSetEvent, changes)
EDIT(cudaGraphExecEventWaitNodeSetEvent, changes)
EDIT(cudaGraphExecNodeSetParams, changes)
EDIT(cudaGraphNodeSetEnabled, changes)
EDIT(cudaGraphRemoveDependencies, changes)
EDIT(cudaGraphRemoveDependencies_v2, changes)
EDIT(cudaGraphDestroyNode, changes_node)
EDIT(cudaGraphEventRecordNodeSetEvent, changes_node)
EDIT(cudaGraphEventWaitNodeSetEvent, changes_node)
EDIT(cudaGraphNodeSetParams, changes_node)
TWIN_EDITS(cudaStreamUpdateCaptureDependencies, changes_capture)
TWIN_EDITS(cudaStreamUpdateCaptureDependencies_v2, changes_capture)
// clang-format on

}  // namespace ranktape::hooks::graphs
