// Random programs that are correct by construction: all roles follow one series of phrases, each
// taking its own part, and every buffer is waited for before it is used.
#include <algorithm>

#include "properties/jobs/program.hpp"
#include "sim/random.hpp"

namespace ranktape::jobs {
namespace {

constexpr int kPhrasesPerLayer = 3;
constexpr std::uint64_t kBeyondSendBuffers = 1 << 20;
// Larger ones would make the tapes grow with the square of the ranks.
constexpr int kAllToAllRanksMax = 16;

class Phrases {
 public:
  Phrases(const Program& program, int role, Actions& actions)
      : program_(program), role_(role), actions_(actions) {}

  void add_all() {
    for (int phrase = 0; phrase < kPhrasesPerLayer * program_.job.layers; ++phrase) {
      line_ = static_cast<Line>(static_cast<int>(Line::first_phrase) + phrase);
      // Groups of one axis draw apart, so each may do something else.
      const std::uint64_t seed = hash_of(program_.job.seed, 2, phrase);
      axis_ = static_cast<int>(seed % program_.axes.size());
      Random random(hash_of(seed, program_.axes[axis_].group_of[role_]));
      add_phrase(random);
      if (Random own(hash_of(seed, role_, 1)); !pending_.empty() && own.below(2) == 0) {
        wait_for(own.below(pending_.size()));
      }
    }
    while (!pending_.empty()) wait_for(0);
  }

 private:
  void add_phrase(Random& random) {
    const std::vector<int>& peers = program_.axes[axis_].peers_of(role_);
    const int size = static_cast<int>(peers.size());
    const int place = program_.axes[axis_].place_of[role_];
    const auto count = random.among<std::uint64_t>({1, 4, 4, 1000, kBeyondSendBuffers});
    const bool is_async = random.below(3) == 0;
    const int first = static_cast<int>(random.below(size));
    const int offset = size > 1 ? 1 + static_cast<int>(random.below(size - 1)) : 0;
    const auto call = [&](Function function, int peer) {
      return make_call(line_, axis_, function, count, peers[peer % size]);
    };
    const std::uint64_t kind = random.below(8);
    if (kind == 0 && size > 1) {
      if (place == first) add(call(Function::send, first + offset), is_async);
      if (place == (first + offset) % size) add(call(Function::recv, first), is_async);
    } else if (kind == 1 && size > 1) {
      for (Action each :
           {call(Function::send, place + offset), call(Function::recv, place + size - offset)}) {
        each.is_batched = true;
        each.ends_batch = each.signature.function == Function::recv;
        add(each, false);
      }
    } else if (kind == 2) {
      add({.act = Act::compute, .line = line_}, program_.job.has_streams());
    } else {
      Function function =
          random.among({Function::all_reduce, Function::all_reduce, Function::broadcast,
                        Function::reduce, Function::all_gather, Function::reduce_scatter,
                        Function::all_to_all, Function::barrier});
      if (function == Function::all_to_all && size > kAllToAllRanksMax)
        function = Function::barrier;
      add(make_call(line_, axis_, function, count, has_root(function) ? peers[first] : kNoPeer),
          is_async);
    }
  }

  void add(Action action, bool is_async) {
    action.buffer = ++buffers_;
    action.is_async = is_async;
    actions_.push_back(action);
    if (is_async) pending_.push_back(action.buffer);
  }

  void wait_for(std::size_t index) {
    actions_.push_back({.act = Act::wait, .line = line_, .buffer = pending_[index]});
    pending_.erase(pending_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  const Program& program_;
  int role_;
  Actions& actions_;
  Line line_ = Line::first_phrase;
  int axis_ = 0;
  int buffers_ = 0;
  std::vector<int> pending_;
};

}  // namespace

void add_unstructured_step(const Program& program, int role, Actions& actions) {
  Phrases(program, role, actions).add_all();
}

}  // namespace ranktape::jobs
