// What a generated rank does, in the terms of a training script.
#pragma once

#include <cstdint>
#include <vector>

#include "traces/signature.hpp"

namespace ranktape::jobs {

enum class Act : std::uint8_t {
  join,
  wrap,
  forward,
  backward_begin,
  backward_end,
  update,
  call,
  compute,  // on the buffer; if asynchronous, in a side stream
  wait,     // for the buffer's asynchronous call or computation, and then write to the buffer
  synchronize,
  finish,
  // Only faults do these.
  change_model,
  miss_gradients,
  change_rate,
  scatter_input,
  misuse_nccl,
  raise,
  exit,
  die,
  stall,
};

// How a fault bends an action.
enum class Twist : std::uint8_t {
  none,
  other_members,  // join
  shared_gpu,
  swapped_parameters,  // wrap
  resized_parameter,
  transposed_parameter,
  miscounted,    // an all_to_all
  unawaited,     // wait
  about_device,  // raise
  about_layout,
  failing_status,  // exit
  segfault,        // die
};

// Lines of the imagined train.py. An unstructured job's phrases follow `first_phrase`.
enum class Line : std::uint32_t {
  unknown = 0,
  init = 10,
  new_group,
  wrap,
  receive_activation = 20,
  forward,
  ring,
  tensor_reduce,
  dispatch,
  combine,
  send_activation,
  receive_gradient,
  backward,
  send_gradient,
  update,
  norm,
  loss,
  wait_for_metrics,
  item,
  closing_barrier = 40,
  destroy,
  // Lines that only faults reach.
  save = 50,
  change_rate,
  embed,
  misuse,
  load_batch,
  leave,
  debug_barrier,
  first_phrase = 100,
};

// PyTorch's function between the line and the call.
enum class Via : std::uint8_t {
  none,
  parameter_check,
  initial_broadcast,
  buffer_sync,
  unshard,
  autograd,
  post_backward,
};

struct Action {
  Act act = Act::call;
  Line line = Line::init;
  Via via = Via::none;
  int axis = 0;
  Signature signature;  // its peer is a role
  int buffer = 0;
  bool is_async = false;
  bool is_batched = false;  // with its batched neighbours, in one NCCL group
  bool ends_batch = false;
  bool syncs_gradients = true;
  Twist twist = Twist::none;
  int id = -1;  // its position in the correct job's phase; -1 if a fault added it

  bool is_collective() const { return act == Act::call && !is_point_to_point(signature.function); }
};

using Actions = std::vector<Action>;

}  // namespace ranktape::jobs
