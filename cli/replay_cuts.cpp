#include "cli/replay_cuts.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "check/words.hpp"
#include "cli/numbers.hpp"
#include "replay/cut/excerpt.hpp"

namespace ranktape::cli {
namespace {

Ranks ranks_from(const std::string& text) {
  const std::optional<Ranks> ranks = parse_rank_list(text);
  if (ranks && !ranks->empty()) return *ranks;
  throw CLI::ValidationError("--ranks", "expected a list such as 0,4-7, not '" + text + "'");
}

std::uint64_t bytes_from(const std::string& text) {
  constexpr std::string_view kUnits = "KMG";
  const std::size_t unit = text.empty() ? kUnits.npos : kUnits.find(text.back());
  const std::size_t shift = unit == kUnits.npos ? 0 : 10 * (unit + 1);
  const std::string digits = text.substr(0, text.size() - (shift == 0 ? 0 : 1));
  if (!whole_number(1, ~std::uint64_t{0} >> shift)(digits).empty()) {
    throw CLI::ValidationError("--max-bytes",
                               "expected a size such as 4096, 64K, 16M or 1G, not '" + text + "'");
  }
  return std::stoull(digits) << shift;
}

}  // namespace

CutAction add_cut_options(CLI::App& command) {
  const auto cuts = std::make_shared<Cuts>();
  command
      .add_option_function<std::string>(
          "--ranks", [cuts](const std::string& text) { cuts->ranks = ranks_from(text); },
          "Run only these ranks, such as 0,4-7")
      ->type_name("LIST");
  command.add_option("--until", cuts->until, "Stop after collective or message #N")
      ->type_name("N")
      ->transform(whole_number(1));
  command
      .add_option_function<std::string>(
          "--max-bytes", [cuts](const std::string& text) { cuts->bytes_max = bytes_from(text); },
          "Cut each buffer to this size, such as 16M")
      ->type_name("B");
  return [cuts](ReplayRequest whole, bool is_strict) {
    if (cuts->empty()) return whole;
    if (!cuts->ranks.empty() && whole.schedule && whole.schedule->strategy == Strategy::hold) {
      throw std::invalid_argument(
          "--schedule: this string cites an event by its place in the whole trace, which --ranks "
          "changes; ranktape shrink gives a smaller trace with a string of its own");
    }
    const auto changes = std::make_shared<std::vector<std::string>>();
    ReplayRequest request = whole;
    request.load = [=] {
      Trace trace = whole.load();
      *changes = cut_trace(trace, *cuts);
      return trace;
    };
    request.print = [=](Report report) {
      // Read again, so that the whole trace takes no memory during the replay.
      if (!changes->empty() && !report.findings.empty()) {
        hold_against_whole(report, whole.load(), is_strict);
      }
      if (report.replay) report.replay->changes = *changes;
      return whole.print(std::move(report));
    };
    return request;
  };
}

}  // namespace ranktape::cli
