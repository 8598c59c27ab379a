#include "properties/jobs/program.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "sim/random.hpp"

namespace ranktape::jobs {

Action make_call(Line line, int axis, Function function, std::uint64_t count, int peer) {
  const Reduction reduction = has_reduction(function) ? Reduction::sum : Reduction::unknown;
  return {.line = line,
          .axis = axis,
          .signature = function == Function::barrier
                           ? Signature{function}
                           : Signature{function, DataType::float32, reduction, peer, 0, count}};
}

Program::Program(const Blueprint& blueprint)
    : job(blueprint), ranks_(job.ranks()), roles_(job.ranks()) {
  std::iota(ranks_.begin(), ranks_.end(), 0);
  Random random(job.numbering);
  for (int left = job.ranks(); left > 1 && job.numbering != 0; --left) {
    std::swap(ranks_[left - 1], ranks_[random.below(left)]);
  }
  for (int role = 0; role < job.ranks(); ++role) roles_[ranks_[role]] = role;
  add_axis("default_pg", std::vector<int>(job.ranks()));
  job.is_unstructured ? add_random_axes() : add_mesh();
}

int Program::add_axis(std::string name, const std::vector<int>& colors) {
  Axis& axis = axes.emplace_back(Axis{std::move(name)});
  std::map<int, int> numbers;
  for (int role = 0; role < job.ranks(); ++role) {
    const int group = numbers.try_emplace(colors[role], numbers.size()).first->second;
    axis.groups.resize(numbers.size());
    axis.group_of.push_back(group);
    axis.place_of.push_back(static_cast<int>(axis.groups[group].size()));
    axis.groups[group].push_back(role);
  }
  return static_cast<int>(axes.size()) - 1;
}

void Program::add_mesh() {
  int stride = 1;
  const auto add = [&](const char* name, int size) {
    std::vector<int> colors(job.ranks());
    for (int role = 0; role < job.ranks(); ++role) {
      colors[role] = role - role / stride % size * stride;
    }
    stride *= size;
    return size > 1 ? add_axis(name, colors) : kNoAxis;
  };
  tensor_axis = add("tensor", job.tensor);
  expert_axis = add("experts", job.experts);
  const bool is_whole_job = job.data == job.ranks() && !job.has_data_group;
  data_axis = is_whole_job ? 0 : add("data", job.data);
  pipeline_axis = add("pipeline", job.pipeline);
}

void Program::add_random_axes() {
  constexpr std::uint64_t kUsualGroupSize = 3;
  Random random(hash_of(job.seed, 1));
  for (std::uint64_t left = 1 + random.below(2); left > 0; --left) {
    const std::uint64_t groups = 1 + random.below(1 + job.ranks() / kUsualGroupSize);
    std::vector<int> colors(job.ranks());
    for (int& color : colors) color = static_cast<int>(random.below(groups));
    add_axis("undefined", colors);
  }
}

int Program::stage_of(int role) const {
  return pipeline_axis == kNoAxis ? 0 : axes[pipeline_axis].place_of[role];
}

// Every other job has layers that all look alike, which makes a skipped call hard to place.
std::int64_t Program::width_of(int layer) const {
  constexpr std::int64_t kLeast = 8;
  return job.seed % 2 == 0 ? kLeast : kLeast * (1 + layer);
}

Actions Program::actions(int role, int phase) const {
  Actions made;
  if (phase == 0) {
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      made.push_back({.act = Act::join, .line = axis ? Line::new_group : Line::init, .axis = axis});
    }
    if (has_model()) add_wrapping(*this, role, made);
  } else if (phase <= job.steps) {
    (job.is_unstructured ? add_unstructured_step : add_training_step)(*this, role, made);
    if (phase % job.steps_per_sync == 0) made.push_back({Act::synchronize, Line::item});
  } else {
    made.assign(job.closing_calls, make_call(Line::closing_barrier, 0, Function::barrier, 0));
    made.push_back({Act::finish, Line::destroy});
  }
  for (int id = 0; id < std::ssize(made); ++id) made[id].id = id;
  return made;
}

}  // namespace ranktape::jobs
