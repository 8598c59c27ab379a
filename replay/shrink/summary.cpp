#include "replay/shrink/summary.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "check/text_page.hpp"
#include "check/words.hpp"
#include "replay/cut/excerpt.hpp"

namespace ranktape {
namespace {

std::vector<std::string> changes_of(const Shrunk& shrunk) {
  std::vector<std::string> changes;
  if (std::string numbers = describe_renumbering(shrunk.origins); !numbers.empty()) {
    changes.push_back(std::move(numbers));
  }
  if (shrunk.has_passed_messages_on) {
    changes.emplace_back("messages to a rank that was left out go to the next one that was kept");
  }
  if (shrunk.has_moved_roots) {
    changes.emplace_back("where a root was left out, the first rank of its group took over");
  }
  return changes;
}

}  // namespace

std::string summarize(const Shrunk& shrunk, const TextStyle& style) {
  const Finding& finding = shrunk.after.findings.front();
  return fit_to_screen(style.has_colour, [&](TextPage& page) {
    const bool is_error = finding.severity == Severity::error;
    page.headline(fmt::format("{}[{}]: ", is_error ? "error" : "warning", finding.code),
                  is_error ? kRed : kYellow, finding.message);
    page.gap();
    page.paragraph(
        "kept:     ", kBold,
        fmt::format("{} of {}, {} of {}, {} of {}", name_ranks(shrunk.origins), shrunk.before.ranks,
                    shrunk.after.calls, count_of(shrunk.before.calls, "call"), shrunk.events_after,
                    count_of(shrunk.events_before, "event")));
    page.list("changed:  ", kBold, changes_of(shrunk), page.detail.notes);
    if (!shrunk.is_finished) {
      page.paragraph("note:     ", kBold,
                     "the search reached its limit; shrinking the result may cut more");
    }
    page.command("report:   ",
                 "ranktape check " + style.trace + (shrunk.is_strict ? " --strict" : ""));
    page.command("calls:    ", "ranktape show " + style.trace);
  });
}

std::string summarize_as_json(const Shrunk& shrunk) {
  const auto size = [](const Report& report, std::uint64_t events) {
    return nlohmann::ordered_json{
        {"ranks", report.ranks}, {"calls", report.calls}, {"events", events}};
  };
  const nlohmann::ordered_json json{{"schema", 1},
                                    {"code", shrunk.after.findings.front().code},
                                    {"before", size(shrunk.before, shrunk.events_before)},
                                    {"after", size(shrunk.after, shrunk.events_after)},
                                    {"ranks_kept", shrunk.origins},
                                    {"changes", changes_of(shrunk)},
                                    {"finished", shrunk.is_finished}};
  return json.dump(2) + "\n";
}

}  // namespace ranktape
