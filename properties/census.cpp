// Checks the scenarios of consecutive seeds on all cores, and prints what became of their faults.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <chrono>
#include <iostream>
#include <mutex>
#include <thread>

#include "check/check.hpp"
#include "check/render.hpp"
#include "check/words.hpp"
#include "properties/jobs/recording.hpp"
#include "properties/jobs/scenarios.hpp"
#include "properties/listing.hpp"
#include "properties/tally.hpp"

namespace ranktape::jobs {
namespace {

struct Options {
  std::uint64_t first = 1;
  std::uint64_t count = ~std::uint64_t{0};
  double seconds = 0;
  unsigned threads = std::max(std::thread::hardware_concurrency(), 1U);
  int ranks_max = kRanksMax;
  std::optional<std::uint64_t> shown;
  std::optional<std::uint64_t> listed;
  std::string fault;
};

struct Trial {
  Generated generated;
  Report report;
  Grade result;

  explicit Trial(const Scenario& scenario)
      : generated(generate(scenario)),
        report(check_trace(generated.trace)),
        result(grade(report, generated.truths, !scenario.damage.empty())) {}
};

// Shrinks it while the same kind of thing stays wrong.
int show(Scenario scenario) {
  const auto kind_of = [](const Scenario& each) {
    return Trial(each).result.complaint().substr(0, std::string("innocent").size());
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
  return kind.empty() ? 0 : 1;
}

int run(const Options& options) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(options.seconds);
  std::atomic<std::uint64_t> next = 0;
  std::mutex mutex;
  Tally tally;
  const auto work = [&] {
    while (options.seconds == 0 || Clock::now() < deadline) {
      const std::uint64_t number = next++;
      if (number >= options.count) return;
      const Scenario scenario = draw_scenario(options.first + number, options.ranks_max);
      const Trial trial(scenario);
      const std::lock_guard lock(mutex);
      tally.add(scenario, trial.generated.truths, trial.result);
      if (const std::string complaint = trial.result.complaint(); !complaint.empty()) {
        std::cerr << "seed " << options.first + number << ": " << complaint << ": " << scenario
                  << "\n";
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() < options.threads) threads.emplace_back(work);
  }
  std::cout << tally.render();
  return tally.wrong() == 0 ? 0 : 1;
}

}  // namespace
}  // namespace ranktape::jobs

int main(int count, char** arguments) try {
  using namespace ranktape::jobs;
  Options options;
  CLI::App app("Checks generated scenarios, and prints the seed of each that goes wrong.");
  app.add_option("--first", options.first, "The first seed [1]");
  app.add_option("--count", options.count, "How many scenarios");
  app.add_option("--seconds", options.seconds, "For how long")->check(CLI::NonNegativeNumber);
  app.add_option("--threads", options.threads, "[all cores]")->check(CLI::PositiveNumber);
  app.add_option("--ranks-max", options.ranks_max)->check(CLI::Range(2, kRanksMax));
  app.add_option("--show", options.shown, "Shrink this seed's scenario, and print its report");
  app.add_option("--list", options.listed, "Print a small job for tests/programs/listed_job.py");
  app.add_option("--fault", options.fault, "The fault of that job");
  CLI11_PARSE(app, count, arguments);
  if (options.listed) {
    const auto kind =
        options.fault.empty() ? std::nullopt : std::optional(fault_named(options.fault));
    std::cout << draw_listing(*options.listed, kind) << "\n";
    return 0;
  }
  return options.shown ? show(draw_scenario(*options.shown, options.ranks_max)) : run(options);
} catch (const std::exception& error) {
  std::cerr << "census: " << error.what() << "\n";
  return 2;
}
