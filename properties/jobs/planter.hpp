// What the injectors share: a victim, a step, and ways to edit it.
#pragma once

#include <functional>
#include <optional>

#include "properties/jobs/faults.hpp"
#include "sim/random.hpp"

namespace ranktape::jobs {

class Planter {
 public:
  Planter(const Program& correct, std::uint64_t seed, int fault_number);

  const Program& program;
  Random random;
  const int number;
  const int role;
  int phase;
  Actions actions;           // the role's, in that phase of the correct job
  std::vector<int> victims;  // the role, and any that join it
  PlantedFault planted;

  void go_to(int other_phase);
  // One of the actions that pass.
  const Action* pick(const std::function<bool(const Action&)>& test);
  const Action& first(Act act) const;
  const std::vector<int>& peers(int axis) const { return program.axes[axis].peers_of(role); }

  // These edit the victims' action with the id of `at`, if another fault has not removed it.
  void change(const Action& at, const std::function<void(Action&)>& how);
  void remove(const Action& at);
  void insert_before(const Action& at, const Action& added);
  void edit(std::function<void(Actions&)> apply);

  // These complete the truth, and return true.
  bool blame(Line line, bool is_tie);
  // The vote is within the action's group.
  bool blame_at(const Action& action);
};

// Each returns false if its victim's step has no place for the fault.
bool change_collective(Planter& at);
bool change_message(Planter& at);
bool skip_call(Planter& at);
bool add_barrier(Planter& at);
bool cross_calls(Planter& at);
bool drop_wait(Planter& at);
bool misuse_nccl(Planter& at);
bool change_members(Planter& at);
bool share_gpu(Planter& at);

bool swap_parameters(Planter& at);
bool resize_parameter(Planter& at);
bool transpose_parameter(Planter& at);
bool move_model(Planter& at);
bool leave_layer_unused(Planter& at);
bool change_learning_rate(Planter& at);
bool scatter_unbatched_input(Planter& at);

bool leave_early(Planter& at);
bool raise_on_one(Planter& at);
bool raise_on_all(Planter& at);
bool exit_with_failure(Planter& at);
bool kill_rank(Planter& at);
bool stall_rank(Planter& at);
bool stall_simulator(Planter& at);

}  // namespace ranktape::jobs
