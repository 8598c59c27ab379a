#include "properties/model/generators.hpp"

#include <rapidcheck.h>

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "properties/model/well_formed.hpp"

namespace ranktape::model {
namespace {

class Shrinks {
 public:
  explicit Shrinks(const Scenario& scenario) : scenario_(scenario) {
    drop_phrases();
    for (std::size_t rank = 0; rank < scenario.programs.size(); ++rank) drop_instructions(rank);
    use_fewer_threads();
    reset(&Rules::send_buffer_bytes);
    reset(&Rules::collectives_wait_for_all);
    reset(&Rules::peer_connect_blocks);
    reset(&Rules::collective_connect_blocks);
    reset(&Rules::queue_depth);
    reset(&Rules::kernel_slots);
    reset(&Rules::slots_go_in_order);
    reset(&Rules::collectives_keep_order);
    reset(&Rules::implicit_launch_order);
    reset(&Rules::free_blocks);
  }

  rc::Seq<Scenario> take() {
    return rc::seq::mapMaybe(rc::seq::fromContainer(std::move(shrinks_)),
                             [](Scenario shrunk) -> rc::Maybe<Scenario> {
                               if (std::optional<Scenario> tidy = well_formed(std::move(shrunk)))
                                 return std::move(*tidy);
                               return rc::Nothing;
                             });
  }

 private:
  void offer(Scenario scenario) { shrinks_.push_back(std::move(scenario)); }

  void drop_phrases() {
    std::set<int> phrases;
    for (const Program& program : scenario_.programs) {
      for (const Instruction& instruction : program) phrases.insert(instruction.phrase);
    }
    for (const int phrase : phrases) {
      Scenario shorter = scenario_;
      for (Program& program : shorter.programs) {
        std::erase_if(program, [&](const Instruction& step) { return step.phrase == phrase; });
      }
      offer(std::move(shorter));
    }
  }

  // One at a time, or a group's two brackets.
  void drop_instructions(std::size_t rank) {
    const Program& program = scenario_.programs[rank];
    for (auto first = std::ssize(program) - 1; first >= 0; --first) {
      for (auto second = first; second < std::ssize(program); ++second) {
        const bool is_group =
            program[first].op == Op::group_start && program[second].op == Op::group_end;
        if (second != first && !is_group) continue;
        Scenario shorter = scenario_;
        Program& edited = shorter.programs[rank];
        edited.erase(edited.begin() + second);
        if (is_group) edited.erase(edited.begin() + first);
        offer(std::move(shorter));
      }
    }
  }

  void use_fewer_threads() {
    Scenario plainer = scenario_;
    bool differs = plainer.hosting == Hosting::two_threads;
    if (differs) plainer.hosting = Hosting::two_processes;
    for (Program& program : plainer.programs) {
      for (Instruction& instruction : program)
        differs |= std::exchange(instruction.is_on_helper, false);
    }
    if (differs) offer(std::move(plainer));
  }

  template <class T>
  void reset(T Rules::*rule) {
    Scenario plainer = scenario_;
    plainer.rules.*rule = Rules{}.*rule;
    if (plainer.rules != scenario_.rules) offer(std::move(plainer));
  }

  const Scenario& scenario_;
  std::vector<Scenario> shrinks_;
};

}  // namespace

rc::Shrinkable<Scenario> shrinkable(Scenario scenario) {
  return rc::shrinkable::shrinkRecur(std::move(scenario),
                                     [](const Scenario& larger) { return Shrinks(larger).take(); });
}

rc::Gen<Scenario> scenarios(Shape shape) {
  return [shape](rc::Random random, int /*size*/) {
    return shrinkable(write_scenario(shape, random.next()));
  };
}

rc::Gen<std::uint64_t> seeds() {
  return [](rc::Random random, int /*size*/) {
    return rc::shrinkable::just<std::uint64_t>(random.next());
  };
}

}  // namespace ranktape::model
