// What PyTorch's adapter tells of a model and its training.
#include <utility>

#include "properties/jobs/script.hpp"
#include "traces/hash.hpp"

namespace ranktape::jobs {
namespace {

constexpr std::uint32_t kModel = 1;
constexpr std::uint32_t kEncoder = 2;
constexpr std::uint32_t kOptimizer = 1;
constexpr std::int64_t kBatch = 4;

}  // namespace

void Script::annotate(const Action& action) {
  const Ref<Stack> stack = words_.stack(action.line);
  const int stage = program_.stage_of(role_);
  switch (action.act) {
    case Act::wrap: return wrap(action);
    case Act::scatter_input: return scatter_input(action);
    case Act::forward:
      add(ModelInput{kModel,
                     {words_.tensor(DataType::float32, device_, {kBatch, program_.width_of(0)})},
                     true,
                     true,
                     stack,
                     action.syncs_gradients});
      return;
    case Act::backward_begin: add(BackwardBegin{stack}); return;
    case Act::backward_end: add(BackwardEnd{}); return;
    case Act::update:
      sample(false);
      add(OptimizerStep{kOptimizer, kModel, stack});
      weights_ = hash_of(weights_, has_own_rate_ ? role_ : -1);
      return;
    case Act::change_rate:
      add(OptimizerSettings{kOptimizer, {{"lr", "0.0" + std::to_string(role_ + 1)}}, stack});
      has_own_rate_ = true;
      return;
    case Act::change_model:
      add(ModelChanged{kModel, words_.layout(stage, job_.has_streams() ? "cpu" : "cuda:0"), stack});
      return;
    case Act::miss_gradients:
      add(GradientsMissing{kModel, static_cast<std::uint32_t>(action.axis + 1),
                           words_.parameters(stage, 1)});
      return;
    default: return;
  }
}

void Script::wrap(const Action& action) {
  const auto group = static_cast<std::uint32_t>(action.axis + 1);
  const Ref<Layout> layout = words_.layout(program_.stage_of(role_), device_, action.twist);
  const Ref<Stack> stack = words_.stack(action.line);
  if (job_.is_sharded) {
    add(ModelSharded{kModel, words_.catalog.text("fully_shard"), group, layout, stack});
  } else {
    add(ModelWrapped{kModel, words_.catalog.text("DistributedDataParallel"), group, layout, stack});
  }
  add(OptimizerSettings{kOptimizer, {{"lr", "0.1"}}, stack});
  // The initial broadcast gives weights in another order to other names.
  weights_ = hash_of(program_.axes[action.axis].group_of[role_], action.twist);
}

void Script::sample(bool is_final) {
  if (job_.is_sharded) return;
  const Ref<Names> names = words_.parameters(program_.stage_of(role_));
  const auto group = static_cast<std::uint32_t>(program_.data_axis + 1);
  Fingerprints answer{add(Sample{kModel, group, Subject::parameters, names, is_final})};
  for (std::size_t at = 0; at < words_.catalog[names].names.size(); ++at) {
    answer.values.push_back(hash_of(weights_, at));
  }
  unanswered_.push_back(std::move(answer));
}

// DataParallel cuts a vector of features in two.
void Script::scatter_input(const Action& action) {
  constexpr std::int64_t kFeatures = 20;
  Catalog& catalog = words_.catalog;
  const Ref<Stack> stack = words_.stack(action.line);
  const std::uint32_t model = program_.has_model() ? kEncoder : kModel;
  const Ref<Tensor> piece = words_.tensor(DataType::float32, device_, {kFeatures / 2});
  add(ModelWrapped{model, catalog.text("DataParallel"), 0, words_.layout(0, device_), stack});
  add(ModelInput{
      model, {words_.tensor(DataType::float32, device_, {kFeatures})}, true, true, stack});
  add(InputScattered{model, 0, 0, {piece, piece}});
  raise("mat1 and mat2 shapes cannot be multiplied", action.line,
        catalog.intern(FailedLayer{model, "project", "Linear", {piece}, kFeatures, -1}));
}

}  // namespace ranktape::jobs
