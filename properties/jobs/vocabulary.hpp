// The definitions that a generated job's tapes cite: stacks, groups, tensors and layouts.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "properties/jobs/program.hpp"
#include "traces/catalog.hpp"

namespace ranktape::jobs {

// A group as the ranks know it.
struct Roster {
  std::vector<std::int32_t> ranks;  // ascending
  Ref<ProcessGroup> definition;
  std::uint64_t key = 0;

  std::int32_t place_of(std::int32_t rank) const;
};

class Vocabulary {
 public:
  Vocabulary(const Program& program, Catalog& shared) : catalog(shared), program_(program) {}

  Catalog& catalog;

  Ref<Stack> stack(Line line, Via via = Via::none);
  // With `is_mistaken`, as a role lists it that forgets one of the others.
  const Roster& roster(int axis, int role, bool is_mistaken = false);
  Ref<Tensor> tensor(DataType type, const std::string& device, std::vector<std::int64_t> shape);
  Ref<Layout> layout(int stage, const std::string& device, Twist twist = Twist::none);
  // Those of the first `layers` layers, or of all.
  Ref<Names> parameters(int stage, int layers = -1);

 private:
  const Program& program_;
  std::map<std::pair<Line, Via>, Ref<Stack>> stacks_;
  std::map<std::tuple<int, int, int>, Roster> rosters_;
  std::map<std::pair<int, int>, Ref<Names>> parameters_;
};

}  // namespace ranktape::jobs
