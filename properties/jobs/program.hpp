// A correct job's groups, and what each of its roles does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "properties/jobs/action.hpp"
#include "properties/jobs/blueprint.hpp"

namespace ranktape::jobs {

// A division of all roles into groups. Axis 0 is the default group.
struct Axis {
  std::string name;
  std::vector<std::vector<int>> groups;
  std::vector<int> group_of;  // by role
  std::vector<int> place_of;  // by role, within its group

  const std::vector<int>& peers_of(int role) const { return groups[group_of[role]]; }
};

inline constexpr int kNoAxis = -1;

// Phase 0 sets up, each step is a phase, and the last one closes. Every phase's actions are made on
// demand, so memory does not grow with the steps.
class Program {
 public:
  explicit Program(const Blueprint& blueprint);

  const Blueprint job;
  std::vector<Axis> axes;
  int data_axis = kNoAxis;
  int expert_axis = kNoAxis;
  int tensor_axis = kNoAxis;
  int pipeline_axis = kNoAxis;

  int phases() const { return job.steps + 2; }
  Actions actions(int role, int phase) const;

  int rank_of(int role) const { return ranks_[role]; }
  int role_of(int rank) const { return roles_[rank]; }
  int stage_of(int role) const;
  bool has_model() const { return data_axis != kNoAxis; }
  // Of each of a layer's two dimensions.
  std::int64_t width_of(int layer) const;

 private:
  int add_axis(std::string name, const std::vector<int>& colors);
  void add_mesh();
  void add_random_axes();

  std::vector<int> ranks_;
  std::vector<int> roles_;
};

// The role's part in the job's set-up and steps.
void add_wrapping(const Program& program, int role, Actions& actions);
void add_training_step(const Program& program, int role, Actions& actions);
void add_unstructured_step(const Program& program, int role, Actions& actions);

// Of float32, and a sum if it reduces.
Action make_call(Line line, int axis, Function function, std::uint64_t count, int peer = kNoPeer);

}  // namespace ranktape::jobs
