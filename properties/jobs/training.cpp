// A training step on a mesh: DDP or FSDP, experts, tensor parallelism and a 1F1B pipeline.
#include <algorithm>
#include <utility>

#include "properties/jobs/program.hpp"

namespace ranktape::jobs {
namespace {

constexpr std::uint64_t kActivationElements = 256;
constexpr std::uint64_t kBufferElements = 33;

class Step {
 public:
  Step(const Program& program, int role, Actions& actions)
      : program_(program), job_(program.job), role_(role), actions_(actions) {}

  void wrap() {
    actions_.push_back({.act = Act::wrap, .line = Line::wrap, .axis = program_.data_axis});
    if (job_.is_sharded) return;
    std::uint64_t elements = 0;
    for (int layer = 0; layer < job_.layers; ++layer) elements += elements_of(layer);
    add(on_data(Line::wrap, Function::all_gather, 1, Via::parameter_check));  // P6
    add(on_data(Line::wrap, Function::broadcast, elements, Via::initial_broadcast));
  }

  // Each stage warms up with as many forward passes as there are stages after it.
  void train() {
    const int count = job_.microbatches;
    const int warm_up = std::min(job_.pipeline - 1 - program_.stage_of(role_), count);
    for (int batch = 0; batch < warm_up; ++batch) {
      exchange({message(Line::receive_activation, Function::recv, -1)});
      forward(batch);
      exchange({message(Line::send_activation, Function::send, 1)});
    }
    if (warm_up < count) exchange({message(Line::receive_activation, Function::recv, -1)});
    for (int batch = warm_up; batch < count; ++batch) {
      forward(batch);
      exchange({message(Line::send_activation, Function::send, 1),
                message(Line::receive_gradient, Function::recv, 1)});
      backward(batch - warm_up);
      Actions calls{message(Line::send_gradient, Function::send, -1)};
      if (batch + 1 < count) calls.push_back(message(Line::receive_activation, Function::recv, -1));
      exchange(std::move(calls));
    }
    for (int batch = count - warm_up; batch < count; ++batch) {
      exchange({message(Line::receive_gradient, Function::recv, 1)});
      backward(batch);
      exchange({message(Line::send_gradient, Function::send, -1)});
    }
    note(Act::update, Line::update);
    reduce_metrics();
  }

 private:
  void forward(int batch) {
    note(Act::forward, Line::forward, job_.is_sharded || batch + 1 == job_.microbatches);
    if (is_ddp() && job_.has_buffers && batch == 0) {  // P7
      add(on_data(Line::forward, Function::broadcast, kBufferElements, Via::buffer_sync));
    }
    int gathered = unshard(Line::forward, 0);
    for (int layer = 0; layer < job_.layers; ++layer) {
      wait(Line::forward, std::exchange(gathered, unshard(Line::forward, layer + 1)));
      if (job_.has_ring && program_.has_model()) pass_round_the_ring();
      run_layer(false);
    }
  }

  void backward(int batch) {
    note(Act::backward_begin, Line::backward);
    std::vector<int> reductions;
    int gathered = unshard(Line::backward, job_.layers - 1);
    for (int layer = job_.layers - 1; layer >= 0; --layer) {
      wait(Line::backward, std::exchange(gathered, unshard(Line::backward, layer - 1)));
      run_layer(true);
      if (is_ddp() && batch + 1 == job_.microbatches) {
        reductions.push_back(start(
            on_data(Line::backward, Function::all_reduce, elements_of(layer), Via::autograd)));
      } else if (is_fsdp()) {
        reductions.push_back(start(on_data(Line::backward, Function::reduce_scatter,
                                           elements_of(layer), Via::post_backward)));
      }
    }
    for (const int buffer : reductions) wait(Line::backward, buffer);
    note(Act::backward_end, Line::backward);
  }

  void run_layer(bool is_backward) {
    const auto add_on = [&](int axis, Line line, Function function) {
      Action call =
          make_call(is_backward ? Line::backward : line, axis, function, kActivationElements);
      if (is_backward) call.via = Via::autograd;
      if (axis != kNoAxis) add(call);
    };
    add_on(program_.tensor_axis, Line::tensor_reduce, Function::all_reduce);
    add_on(program_.expert_axis, Line::dispatch, Function::all_to_all);
    add_on(program_.expert_axis, Line::combine, Function::all_to_all);
  }

  void pass_round_the_ring() {
    const Axis& axis = program_.axes[program_.data_axis];
    const auto call = [&](Function function, int offset) {
      const int peer = axis.peers_of(role_)[(axis.place_of[role_] + offset) % job_.data];
      return make_call(Line::ring, program_.data_axis, function, kActivationElements, peer);
    };
    exchange({call(Function::send, 1), call(Function::recv, job_.data - 1)});
  }

  void reduce_metrics() {
    Actions calls{make_call(Line::loss, 0, Function::all_reduce, 1)};
    if (program_.data_axis > 0) {
      calls.insert(calls.begin(), on_data(Line::norm, Function::all_reduce, 2, Via::none));
    }
    std::vector<int> buffers;
    for (const Action& call : calls) {
      job_.overlaps_metrics ? buffers.push_back(start(call)) : add(call);
    }
    for (const int buffer : buffers) wait(Line::wait_for_metrics, buffer);
  }

  // FSDP prefetches: it gathers a layer before it waits for the one in hand.
  int unshard(Line line, int layer) {
    if (!is_fsdp() || layer < 0 || layer == job_.layers) return 0;
    return start(on_data(line, Function::all_gather, elements_of(layer), Via::unshard));
  }

  // Without a peer, if there is no such stage.
  Action message(Line line, Function function, int offset) const {
    const int stage = program_.stage_of(role_) + offset;
    if (stage < 0 || stage >= job_.pipeline) return {};
    return make_call(line, program_.pipeline_axis, function, kActivationElements,
                     program_.axes[program_.pipeline_axis].peers_of(role_)[stage]);
  }

  void exchange(Actions calls) {
    std::erase_if(calls, [](const Action& call) { return call.signature.peer == kNoPeer; });
    for (Action& call : calls) {
      call.is_batched = calls.size() > 1;
      call.ends_batch = call.is_batched && &call == &calls.back();
      add(call);
    }
  }

  Action on_data(Line line, Function function, std::uint64_t count, Via via) const {
    const int root = program_.axes[program_.data_axis].peers_of(role_).front();
    Action call =
        make_call(line, program_.data_axis, function, count, has_root(function) ? root : kNoPeer);
    call.via = via;
    return call;
  }

  void add(Action call) {
    call.buffer = ++buffers_;
    actions_.push_back(call);
  }
  int start(Action call) {
    call.is_async = true;
    add(call);
    return buffers_;
  }
  void wait(Line line, int buffer) {
    if (buffer != 0) actions_.push_back({.act = Act::wait, .line = line, .buffer = buffer});
  }
  void note(Act act, Line line, bool syncs_gradients = true) {
    if (!program_.has_model()) return;
    actions_.push_back(
        {.act = act, .line = line, .axis = program_.data_axis, .syncs_gradients = syncs_gradients});
  }

  bool is_ddp() const { return program_.has_model() && !job_.is_sharded; }
  bool is_fsdp() const { return program_.has_model() && job_.is_sharded; }
  std::uint64_t elements_of(int layer) const {
    return program_.width_of(layer) * (program_.width_of(layer) + 1);
  }

  const Program& program_;
  const Blueprint& job_;
  int role_;
  Actions& actions_;
  int buffers_ = 0;
};

}  // namespace

void add_wrapping(const Program& program, int role, Actions& actions) {
  Step(program, role, actions).wrap();
}

void add_training_step(const Program& program, int role, Actions& actions) {
  Step(program, role, actions).train();
}

}  // namespace ranktape::jobs
