// Runs the ring on every group of generated jobs.
//
//   ring_test              passes
//   ring_test send-first   fails, with the smallest job that deadlocks
#include "ring.hpp"

#include <rapidcheck.h>

#include <string_view>
#include <utility>

#include "check/check.hpp"
#include "check/render.hpp"
#include "check/sketch.hpp"
#include "properties/jobs/generators.hpp"
#include "properties/jobs/program.hpp"
#include "sim/schedulers.hpp"

namespace {

namespace rt = ranktape;

void gather_among(rt::Sketch& sketch, const std::vector<int>& members, ring::Order order) {
  const auto communicator = sketch.connect(members);
  const int size = static_cast<int>(members.size());
  for (int member = 0; member < size; ++member) {
    for (const ring::Transfer& transfer : ring::all_gather(member, size, order)) {
      // Each chunk has a length of its own, so to expect the wrong chunk is a mismatch.
      sketch.call(members[member], communicator,
                  {.function = transfer.is_send ? rt::Function::send : rt::Function::recv,
                   .type = rt::DataType::float32,
                   .peer = transfer.peer,
                   .count = std::uint64_t{1024} + transfer.chunk});
    }
  }
}

// The groups are those of a mesh of data, tensor, pipeline and expert parallelism.
rt::Trace draw_trace(ring::Order order) {
  const rt::jobs::Program program((*rt::jobs::scenarios({.ranks_max = 16})).job);
  rt::Sketch sketch(program.job.ranks());
  for (const rt::jobs::Axis& axis : program.axes) {
    for (const std::vector<int>& group : axis.groups) gather_among(sketch, group, order);
  }
  return std::move(sketch).finish();
}

}  // namespace

int main(int count, char** arguments) {
  const bool is_broken = count > 1 && std::string_view(arguments[1]) == "send-first";
  const ring::Order order = is_broken ? ring::Order::send_first : ring::Order::alternating;

  const bool is_clean = rc::check("the checker finds nothing, even under strict rules", [order] {
    const rt::Report report = rt::check_trace(draw_trace(order), rt::CheckOptions::strict());
    if (report.verdict != rt::Verdict::clean) RC_FAIL(rt::render_text(report, {}));
  });

  const bool finishes = rc::check("the machine finishes under any seed's rules and order", [order] {
    const rt::Trace trace = draw_trace(order);
    const rt::Job job = rt::split_into_jobs(trace).front();
    const auto seed = *rc::gen::arbitrary<std::uint64_t>();
    const rt::Schedule schedule{seed, rt::rules_of_seed(seed)};
    rt::Machine machine(schedule.rules);
    rt::play(job, machine, *rt::make_scheduler(schedule, job));
    RC_ASSERT(machine.is_idle());
  });

  return is_clean && finishes ? 0 : 1;
}
