#include <CLI/CLI.hpp>
#include <iostream>
#include <optional>

#include "properties/census.hpp"
#include "properties/jobs/faults.hpp"
#include "properties/listing.hpp"

int main(int count, char** arguments) try {
  using namespace ranktape::jobs;
  Census census;
  std::optional<std::uint64_t> shown;
  std::optional<std::uint64_t> listed;
  std::string fault;
  CLI::App app("Checks generated scenarios, and prints the seed of each that goes wrong.");
  app.add_option("--first", census.first, "The first seed [1]");
  app.add_option("--count", census.count, "How many scenarios");
  app.add_option("--seconds", census.seconds, "For how long")->check(CLI::NonNegativeNumber);
  app.add_option("--threads", census.threads, "[all cores]")->check(CLI::PositiveNumber);
  app.add_option("--ranks-max", census.ranks_max)->check(CLI::Range(2, kRanksMax));
  app.add_option("--show", shown, "Shrink this seed's scenario, and print its report");
  app.add_option("--list", listed, "Print a small job for tests/programs/listed_job.py");
  app.add_option("--fault", fault, "The fault of that job");
  CLI11_PARSE(app, count, arguments);
  if (listed) {
    const auto kind = fault.empty() ? std::nullopt : std::optional(fault_named(fault));
    std::cout << draw_listing(*listed, kind) << "\n";
    return 0;
  }
  const bool is_right =
      shown ? show_shrunk(draw_scenario(*shown, census.ranks_max)) : take_census(census);
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "census: " << error.what() << "\n";
  return 2;
}
