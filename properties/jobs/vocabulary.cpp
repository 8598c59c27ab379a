#include "properties/jobs/vocabulary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "traces/hash.hpp"

namespace ranktape::jobs {
namespace {

const char* source_of(Line line) {
  switch (line) {
    case Line::init: return "dist.init_process_group()";
    case Line::new_group: return "group = dist.new_group(members)";
    case Line::wrap: return "model = wrap(build_model())";
    case Line::receive_activation: return "hidden = receive_from(previous_stage)";
    case Line::forward: return "output = model(batch)";
    case Line::ring: return "keys = pass_round(keys)";
    case Line::tensor_reduce: return "dist.all_reduce(hidden, group=tensor_group)";
    case Line::dispatch: return "tokens = dispatch(hidden)";
    case Line::combine: return "hidden = combine(tokens)";
    case Line::send_activation: return "send_to(next_stage, output)";
    case Line::receive_gradient: return "gradient = receive_from(next_stage)";
    case Line::backward: return "loss.backward()";
    case Line::send_gradient: return "send_to(previous_stage, hidden.grad)";
    case Line::update: return "optimizer.step()";
    case Line::norm: return "reduce_metric(norms, data_group)";
    case Line::loss: return "reduce_metric(loss)";
    case Line::wait_for_metrics: return "average_metrics()";
    case Line::item: return "log(loss.item())";
    case Line::closing_barrier: return "dist.barrier()";
    case Line::destroy: return "dist.destroy_process_group()";
    case Line::save: return "torch.save(model.cpu().state_dict(), path)";
    case Line::change_rate: return "scheduler.step(local_loss)";
    case Line::embed: return "features = encoder(sample)";
    case Line::misuse: return "send_to(world_size, message)";
    case Line::load_batch: return "batch = next(batches)";
    case Line::leave: return "sys.exit(status)";
    case Line::debug_barrier: return "dist.barrier(group)";
    default: return "";
  }
}

Frame library_frame(Via via) {
  constexpr std::array<std::pair<const char*, const char*>, 7> kFrames{{
      {},
      {"torch/distributed/utils.py", "_verify_param_shape_across_processes"},
      {"torch/distributed/utils.py", "_sync_module_states"},
      {"torch/nn/parallel/distributed.py", "DistributedDataParallel._sync_buffers"},
      {"torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py", "FSDPParamGroup.unshard"},
      {"torch/autograd/graph.py", "_engine_run_backward"},
      {"torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py", "FSDPParamGroup.post_backward"},
  }};
  const auto& [file, function] = kFrames.at(static_cast<std::size_t>(via));
  return {file, 1, function};
}

std::string name_parameter(int stage, int layer, bool is_bias) {
  return fmt::format("stages.{}.layers.{}.{}", stage, layer, is_bias ? "bias" : "weight");
}

}  // namespace

std::int32_t Roster::place_of(std::int32_t rank) const {
  return static_cast<std::int32_t>(std::lower_bound(ranks.begin(), ranks.end(), rank) -
                                   ranks.begin());
}

Ref<Stack> Vocabulary::stack(Line line, Via via) {
  const auto [entry, is_new] = stacks_.try_emplace({line, via});
  if (!is_new) return entry->second;
  const bool is_python = program_.job.has_framework();
  Stack made;
  if (via != Via::none && is_python) made.frames.push_back(catalog.intern(library_frame(via)));
  const auto add = [&](Line at, const char* function) {
    made.frames.push_back(
        catalog.intern(Frame{is_python ? "train.py" : "train.cpp", static_cast<std::uint32_t>(at),
                             function, true, is_python ? source_of(at) : ""}));
  };
  const bool is_in_model = line >= Line::ring && line <= Line::combine;
  if (is_in_model) add(line, "forward");
  add(is_in_model ? Line::forward : line, "main");
  return entry->second = catalog.intern(std::move(made));
}

const Roster& Vocabulary::roster(int axis, int role, bool is_mistaken) {
  const Axis& division = program_.axes[axis];
  const int group = division.group_of[role];
  const auto [entry, is_new] = rosters_.try_emplace({axis, group, is_mistaken ? role : -1});
  Roster& made = entry->second;
  if (!is_new) return made;

  std::vector<int> roles = division.groups[group];
  if (is_mistaken) roles.erase(roles.back() == role ? roles.begin() : roles.end() - 1);
  for (const int member : roles) made.ranks.push_back(program_.rank_of(member));
  std::sort(made.ranks.begin(), made.ranks.end());
  // PyTorch counts the calls to new_group.
  std::size_t number = group;
  for (int earlier = 0; earlier < axis; ++earlier) number += program_.axes[earlier].groups.size();
  made.key = hash_of(number, is_mistaken ? role : -1);
  made.definition =
      catalog.intern(ProcessGroup{std::to_string(number), division.name,
                                  program_.job.has_streams() ? "nccl" : "gloo", made.ranks, true});
  return made;
}

Ref<Tensor> Vocabulary::tensor(DataType type, const std::string& device,
                               std::vector<std::int64_t> shape) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t at = shape.size(); at-- > 1;) strides[at - 1] = strides[at] * shape[at];
  return catalog.intern(Tensor{type, device, std::move(shape), std::move(strides)});
}

Ref<Layout> Vocabulary::layout(int stage, const std::string& device, Twist twist) {
  const Blueprint& job = program_.job;
  const Ref<Text> placement = job.is_sharded ? catalog.text("Shard(0)") : Ref<Text>{};
  Layout made;
  for (int layer = 0; layer < job.layers; ++layer) {
    const std::int64_t width = program_.width_of(layer);
    const bool is_twisted = layer + 1 == job.layers;
    Tensor weight{DataType::float32, device, {width, width}, {width, 1}};
    if (is_twisted && twist == Twist::resized_parameter) ++weight.shape.front();
    if (is_twisted && twist == Twist::transposed_parameter) weight.strides = {1, width};
    made.entries.push_back({catalog.text(name_parameter(stage, layer, false)),
                            catalog.intern(std::move(weight)), false, true, true, placement});
    made.entries.push_back({catalog.text(name_parameter(stage, layer, true)),
                            tensor(DataType::float32, device, {width}), false, true, true,
                            placement});
  }
  if (twist == Twist::swapped_parameters) {
    std::swap(made.entries.front(), made.entries[job.layers == 1 ? 1 : made.entries.size() - 2]);
  }
  if (job.has_buffers && !job.is_sharded) {
    made.entries.push_back(
        {catalog.text("running_mean"), tensor(DataType::float32, device, {1}), true, false, true});
  }
  return catalog.intern(std::move(made));
}

Ref<Names> Vocabulary::parameters(int stage, int layers) {
  const auto [entry, is_new] = parameters_.try_emplace({stage, layers});
  if (!is_new) return entry->second;
  Names made;
  for (int layer = 0; layer < (layers < 0 ? program_.job.layers : layers); ++layer) {
    for (const bool is_bias : {false, true}) {
      made.names.push_back(catalog.text(name_parameter(stage, layer, is_bias)));
    }
  }
  return entry->second = catalog.intern(std::move(made));
}

}  // namespace ranktape::jobs
