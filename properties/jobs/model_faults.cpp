// Injectors of faults in models and their training.
#include <algorithm>

#include "properties/jobs/planter.hpp"

namespace ranktape::jobs {
namespace {

bool twist_layout(Planter& at, Twist twist) {
  at.go_to(0);
  const Action& wrap = at.first(Act::wrap);
  at.change(wrap, [twist](Action& own) { own.twist = twist; });
  // P6: DDP's own check refuses other shapes and strides, and never looks at names.
  if (!at.program.job.is_sharded && twist != Twist::swapped_parameters) {
    at.insert_before(at.actions.back(),
                     {.act = Act::raise, .line = Line::wrap, .twist = Twist::about_layout});
  }
  return at.blame_at(wrap);
}

}  // namespace

bool swap_parameters(Planter& at) { return twist_layout(at, Twist::swapped_parameters); }
bool resize_parameter(Planter& at) { return twist_layout(at, Twist::resized_parameter); }
bool transpose_parameter(Planter& at) { return twist_layout(at, Twist::transposed_parameter); }

bool move_model(Planter& at) {
  const Action& forward = at.first(Act::forward);
  at.insert_before(forward, {Act::change_model, Line::save});
  at.insert_before(at.actions[forward.id + 1],
                   {.act = Act::raise, .line = Line::forward, .twist = Twist::about_device});
  return at.blame(Line::save, false);
}

// DDP never reduces the last bucket, and refuses the next forward pass.
bool leave_layer_unused(Planter& at) {
  const auto last = [&](const auto& test) -> const Action& {
    return *std::find_if(at.actions.rbegin(), at.actions.rend(), test);
  };
  at.remove(last([](const Action& each) { return each.is_async && each.via == Via::autograd; }));
  at.insert_before(last([](const Action& each) { return each.act == Act::backward_end; }),
                   {.act = Act::miss_gradients, .axis = at.program.data_axis});
  at.blame(Line::forward, false);
  if (at.phase < at.program.job.steps) {
    at.go_to(at.phase + 1);
    at.insert_before(at.actions[at.first(Act::forward).id + 1], {Act::raise, Line::forward});
  }
  return true;
}

bool change_learning_rate(Planter& at) {
  const Action& update = at.first(Act::update);
  at.insert_before(update, {Act::change_rate, Line::change_rate});
  return at.blame(Line::change_rate, at.peers(update.axis).size() == 2);
}

bool scatter_unbatched_input(Planter& at) {
  if (at.actions.empty()) return false;
  at.insert_before(at.actions.front(), {Act::scatter_input, Line::embed});
  return at.blame(Line::embed, false);
}

}  // namespace ranktape::jobs
