#include "properties/census.hpp"

#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <iostream>
#include <mutex>
#include <thread>

#include "check/check.hpp"
#include "check/render.hpp"
#include "check/words.hpp"
#include "properties/jobs/recording.hpp"
#include "properties/tally.hpp"

namespace ranktape::jobs {
namespace {

struct Trial {
  Generated generated;
  Report report;
  Grade result;

  explicit Trial(const Scenario& scenario)
      : generated(generate(scenario)),
        report(check_trace(generated.trace)),
        result(grade(report, generated.truths, !scenario.damage.empty())) {}
};

}  // namespace

bool show_shrunk(Scenario scenario) {
  const auto kind_of = [](const Scenario& each) {
    const std::string complaint = Trial(each).result.complaint();
    return complaint.substr(0, complaint.find(' '));
  };
  const std::string kind = kind_of(scenario);
  for (bool has_shrunk = !kind.empty(); has_shrunk;) {
    const std::vector<Scenario> simpler = simplifications_of(scenario);
    const auto next = std::find_if(simpler.begin(), simpler.end(),
                                   [&](const Scenario& each) { return kind_of(each) == kind; });
    has_shrunk = next != simpler.end();
    if (has_shrunk) scenario = *next;
  }
  const Trial trial(scenario);
  std::cout << scenario << "\n";
  for (const Truth& truth : trial.generated.truths) {
    fmt::print("truth: {} on {}, step {}, line {}{}\n", name_of(truth.kind),
               name_ranks(truth.ranks), truth.step, truth.line,
               truth.collective ? fmt::format(", collective #{}", *truth.collective) : "");
  }
  fmt::print("{}\n\n{}", kind.empty() ? "nothing is wrong" : trial.result.complaint(),
             render_text(trial.report, {}));
  return kind.empty();
}

bool take_census(const Census& census) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(census.seconds);
  std::atomic<std::uint64_t> next = 0;
  std::mutex mutex;
  Tally tally;
  const auto work = [&] {
    while (census.seconds == 0 || Clock::now() < deadline) {
      const std::uint64_t number = next++;
      if (number >= census.count) return;
      const Scenario scenario = draw_scenario(census.first + number, census.ranks_max);
      const Trial trial(scenario);
      const std::lock_guard lock(mutex);
      tally.add(scenario, trial.generated.truths, trial.result);
      if (const std::string complaint = trial.result.complaint(); !complaint.empty()) {
        std::cerr << "seed " << census.first + number << ": " << complaint << ": " << scenario
                  << "\n";
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() < census.threads) threads.emplace_back(work);
  }
  std::cout << tally.render();
  return tally.wrong() == 0;
}

}  // namespace ranktape::jobs
