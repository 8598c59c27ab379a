// The CUDA runtime's entry points for graphs that were captured. None can be built or edited.
#include <utility>

#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/graph.hpp"
#include "runtime/virtual/rank/pools.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {

struct Executable {
  std::shared_ptr<const Graph> graph;
  unsigned long long flags = 0;
  LaunchPlaces places;  // lane 0 is null
  CudaEvent end_of_launch{.is_timed = false};
};

namespace {

template <class Table, class Handle>
auto find(Table& table, Handle handle) {
  const auto found = table.find(handle);
  require(found != table.end());
  return found->second;
}

void clone(Locked& context, cudaGraph_t* handle, cudaGraph_t original) {
  require(handle != nullptr);
  auto graph = std::make_shared<Graph>(*find(context->graphs, original));
  *handle = reinterpret_cast<cudaGraph_t>(graph.get());
  context->graphs.emplace(*handle, std::move(graph));
}

void count_nodes(Locked& context, cudaGraph_t graph, const void* nodes, std::size_t* count) {
  require(count != nullptr);
  if (nodes != nullptr) throw CudaFailure{device::refuse("the nodes of a CUDA graph")};
  *count = find(context->graphs, graph)->nodes;
}

void instantiate(Locked& context, cudaGraphExec_t* handle, cudaGraph_t graph,
                 unsigned long long flags) {
  require(handle != nullptr);
  auto executable = std::make_shared<Executable>(Executable{find(context->graphs, graph), flags});
  const std::vector<int>& devices = executable->graph->lane_devices;
  LaunchPlaces& places = executable->places;
  places.lanes.emplace_back();
  while (places.lanes.size() < devices.size()) {
    places.lanes.push_back(
        context->make_stream(devices[places.lanes.size()], StreamKind::non_blocking));
  }
  while (places.marks.size() < executable->graph->marks) {
    places.marks.push_back(std::make_shared<CudaEvent>(CudaEvent{.is_timed = false}));
  }
  *handle = reinterpret_cast<cudaGraphExec_t>(executable.get());
  context->executables.emplace(*handle, std::move(executable));
}

// A real update compares the two graphs node by node. This one compares their outlines.
void update(Locked& context, cudaGraphExec_t handle, cudaGraph_t graph_handle,
            cudaGraphExecUpdateResultInfo* outcome) {
  require(outcome != nullptr);
  const auto executable = find(context->executables, handle);
  const auto graph = find(context->graphs, graph_handle);
  const Graph& old = *executable->graph;
  const bool fits = old.nodes == graph->nodes && old.marks == graph->marks &&
                    old.lane_devices == graph->lane_devices;
  *outcome = {fits ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged};
  require(fits, cudaErrorGraphExecUpdateFailure);
  executable->graph = graph;
}

void launch(Locked& context, cudaGraphExec_t handle, const std::shared_ptr<Stream>& stream) {
  const auto executable = find(context->executables, handle);
  require_uncaptured(*context, *stream);
  if (context->thread().group_depth > 0) {
    throw CudaFailure{device::refuse("cudaGraphLaunch inside an NCCL group",
                                     "launch the graph after ncclGroupEnd")};
  }
  LaunchPlaces places = executable->places;
  places.lanes.front() = stream;
  const auto graph = executable->graph;
  make_stream_wait(context, *stream, executable->end_of_launch);  // S7
  for (const auto& step : graph->steps) step(context, places);
  executable->end_of_launch.device = stream->device;
  record_event(context, executable->end_of_launch, *stream);
}

void destroy(Locked& context, cudaGraphExec_t handle) {
  const auto executable = find(context->executables, handle);
  context->executables.erase(handle);
  for (const auto& lane : executable->places.lanes) {
    if (lane && lane->id != 0) context->tell(StreamDestroy{lane->id});
  }
  const auto forget = [&](const CudaEvent& event) {
    if (event.id != 0) context->tell(EventDestroy{event.id});
  };
  for (const auto& mark : executable->places.marks) forget(*mark);
  forget(executable->end_of_launch);
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_ENTRY(cudaGraphClone, (cudaGraph_t* copy, cudaGraph_t graph),
    clone(context, copy, graph))
RANKTAPE_CUDA_ENTRY(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count),
    count_nodes(context, graph, nodes, count))
RANKTAPE_CUDA_ENTRY(cudaGraphDestroy, (cudaGraph_t graph),
    require(context->graphs.erase(graph) != 0);
    release_unused_blocks(context))

RANKTAPE_CUDA_ENTRY(cudaGraphInstantiate,
    (cudaGraphExec_t* handle, cudaGraph_t graph, unsigned long long flags),
    instantiate(context, handle, graph, flags))
RANKTAPE_CUDA_ENTRY(cudaGraphInstantiateWithFlags,
    (cudaGraphExec_t* handle, cudaGraph_t graph, unsigned long long flags),
    instantiate(context, handle, graph, flags))
RANKTAPE_CUDA_TWINS(cudaGraphInstantiateWithParams, _ptsz,
    (cudaGraphExec_t* handle, cudaGraph_t graph, cudaGraphInstantiateParams* parameters),
    require(parameters != nullptr);
    if ((parameters->flags & cudaGraphInstantiateFlagUpload) != 0) stream_of(context, parameters->uploadStream);
    instantiate(context, handle, graph, parameters->flags);
    parameters->errNode_out = nullptr;
    parameters->result_out = cudaGraphInstantiateSuccess)
RANKTAPE_CUDA_ENTRY(cudaGraphExecGetFlags, (cudaGraphExec_t handle, unsigned long long* flags),
    require(flags != nullptr);
    *flags = find(context->executables, handle)->flags)
RANKTAPE_CUDA_ENTRY(cudaGraphExecUpdate,
    (cudaGraphExec_t handle, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* outcome),
    update(context, handle, graph, outcome))
RANKTAPE_CUDA_ENTRY(cudaGraphExecDestroy, (cudaGraphExec_t handle),
    destroy(context, handle);
    release_unused_blocks(context))

// An upload only makes the first launch faster.
RANKTAPE_CUDA_TWINS(cudaGraphUpload, _ptsz, (cudaGraphExec_t handle, cudaStream_t stream),
    find(context->executables, handle);
    stream_of(context, stream))
RANKTAPE_CUDA_TWINS(cudaGraphLaunch, _ptsz, (cudaGraphExec_t handle, cudaStream_t stream),
    launch(context, handle, stream_of(context, stream)))
// clang-format on

}  // namespace ranktape::ordering
