#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <tuple>

#include "check/diff.hpp"
#include "check/render.hpp"
#include "check/text_page.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kNoticesMax = 3;

void write_headline(const Finding& finding, TextPage& page) {
  const bool is_error = finding.severity == Severity::error;
  page.headline(fmt::format("{}[{}]: ", is_error ? "error" : "warning", finding.code),
                is_error ? kRed : kYellow, finding.message);
}

void write_finding(const Finding& finding, TextPage& page) {
  write_headline(finding, page);
  if (!finding.context.empty()) page.paragraph("  ", kBold, finding.context);
  page.gap();
  page.table(finding.columns, finding.facts);
  for (std::size_t index = 0; index < std::min(finding.sites.size(), page.detail.sites); ++index) {
    page.excerpt(finding.sites[index]);
  }
  if (finding.sites.size() > page.detail.sites) {
    page.paragraph("note: ", kBold,
                   fmt::format("--json lists {}",
                               count_of(finding.sites.size() - page.detail.sites, "more place")));
  }
  page.list("note: ", kBold, finding.notes, page.detail.notes);
  if (finding.schedule) {
    page.paragraph("note: ", kBold,
                   "timing decides this, and schedule " + *finding.schedule + " makes it happen");
  }
  page.gap();
  for (std::size_t index = 0; index < std::min(finding.help.size(), page.detail.help); ++index) {
    page.advice(finding.help[index]);
  }
  page.gap();
}

void write_findings(const std::vector<Finding>& findings, TextPage& page) {
  const std::size_t full = std::min(findings.size(), page.detail.findings);
  const std::size_t named = std::min(findings.size(), full + page.detail.headlines);
  for (std::size_t index = 0; index < full; ++index) write_finding(findings[index], page);
  for (std::size_t index = full; index < named; ++index) write_headline(findings[index], page);
  if (full < findings.size()) {
    page.paragraph("note: ", kBold,
                   fmt::format("--json has all {} findings in full", findings.size()));
  }
  page.gap();
}

void write_evidence(const Report& report, TextPage& page) {
  std::string kind;
  if (!report.findings.empty())
    kind = report.findings.front().schedule ? "possible; " : "observed; ";
  const std::string ranks =
      fmt::format("{} of {}", report.ranks_recorded, count_of(report.ranks, "rank"));
  page.paragraph("evidence: ", kBold,
                 report.source != "tapes"
                     ? fmt::format("{}{} of {}", kind, report.source, ranks)
                     : fmt::format("{}{} recorded{}, {}", kind, ranks,
                                   report.is_virtual ? " on virtual GPUs" : "",
                                   report.has_loss ? "some events lost" : "no events lost"));
  if (!report.replay) return;
  const Report::Replay& replay = *report.replay;
  const std::string where = replay.back_end == "gpu" ? "GPUs" : "virtual GPUs";
  page.paragraph("replayed: ", kBold,
                 fmt::format("{} on {}{}", count_of(replay.schedules, "schedule"),
                             replay.back_end == "sim" ? "the simulated machine" : where,
                             replay.digest ? fmt::format(", digest {:016x}", *replay.digest) : ""));
  if (!replay.outcome.empty()) page.paragraph("outcome:  ", kBold, replay.outcome);
  page.list("changed:  ", kBold, replay.changes, page.detail.notes);
  page.list("note:     ", kBold, replay.notes, page.detail.notes);
}

void write_commands(const Report& report, const std::string& trace, TextPage& page) {
  if (report.findings.empty()) return;
  const Finding& first = report.findings.front();
  if (!trace.empty()) page.command("calls:    ", "ranktape show " + trace);
  if (!trace.empty() && (!report.replay || first.schedule)) {
    page.command("replay:   ", "ranktape replay " + trace +
                                   (first.schedule ? " --schedule " + *first.schedule : ""));
  }
  page.command("explain:  ", "ranktape explain " + first.code);
}

void write_summary(const Report& report, TextPage& page) {
  const auto errors =
      std::count_if(report.findings.begin(), report.findings.end(),
                    [](const Finding& finding) { return finding.severity == Severity::error; });
  const std::size_t warnings = report.findings.size() - errors;
  const std::string also = warnings == 0 ? "" : ", " + count_of(warnings, "warning");
  const std::string calls = count_of(report.calls, "call");
  if (report.verdict == Verdict::faulty) {
    const Finding& first = report.findings.front();
    std::vector<std::string> places;
    for (const Site& site : first.sites) {
      const std::string place = file_and_line(site.file, site.line);
      if (places.size() < 2 && std::count(places.begin(), places.end(), place) == 0) {
        places.push_back(place);
      }
    }
    page.paragraph("summary:  ", kRed,
                   fmt::format("{}{}: {}{}{}", count_of(errors, "error"), also, first.code,
                               places.empty() ? "" : " at ", fmt::join(places, " and ")));
  } else if (report.verdict == Verdict::clean) {
    const std::string replicas =
        report.samples_compared == 0
            ? ""
            : "; replicas compared at " + count_of(report.samples_compared, "moment");
    page.paragraph("summary:  ", kGreen,
                   fmt::format("clean: no divergence in {}{}{}", calls, also, replicas));
  } else {
    page.paragraph("summary:  ", kYellow,
                   fmt::format("inconclusive: no error shown in {}{}", calls, also));
  }
}

void write_parting(const RunParting& parting, TextPage& page) {
  page.headline("parted: ", kRed, parting.message);
  if (!parting.context.empty()) page.paragraph("  ", kBold, parting.context);
  page.gap();
  const std::size_t cases = std::min(parting.cases.size(), page.detail.facts);
  for (std::size_t index = 0; index < cases; ++index) {
    const RunParting::Case& each = parting.cases[index];
    if (each.did[0].empty()) continue;
    page.paragraph("  ", kBold, name_ranks(each.ranks));
    for (std::size_t run = 0; run < kRunNames.size(); ++run) {
      page.paragraph(fmt::format("    {}: ", kRunNames[run]), kBold, each.did[run]);
    }
  }
  if (cases < parting.cases.size()) {
    page.paragraph("  ", kBold,
                   fmt::format("and {} more; --json lists them", parting.cases.size() - cases));
  }
  page.gap();
  std::set<std::tuple<char, std::string, std::uint32_t>> shown;  // a run's line is shown once
  for (const RunParting::Case& each : parting.cases) {
    for (const Site& site : each.sites) {
      if (shown.size() < page.detail.sites &&
          shown.emplace(site.label[0], site.file, site.line).second)
        page.excerpt(site);
    }
  }
  page.list("note: ", kBold, parting.notes, page.detail.notes);
  for (const std::string& help : parting.help) page.advice({help});
  page.gap();
}

void write_summary(const Diff& diff, TextPage& page) {
  std::vector<std::string> agreed{count_of(diff.agreed.calls, "call")};
  if (diff.agreed.steps > 0) agreed.push_back(count_of(diff.agreed.steps, "step"));
  if (diff.agreed.samples > 0)
    agreed.push_back(count_of(diff.agreed.samples, "sample") + " of values");
  if (diff.ranks_compared > 0) {
    page.paragraph(
        "agreed:   ", kBold,
        fmt::format("{} on {}{}", join_words(agreed), count_of(diff.ranks_compared, "rank"),
                    diff.partings.empty() ? "" : ", before they parted"));
  }
  if (diff.verdict() == Diff::Verdict::parted) {
    page.paragraph("summary:  ", kRed, "parted: " + diff.partings.front().message);
  } else if (diff.verdict() == Diff::Verdict::same) {
    page.paragraph("summary:  ", kGreen,
                   diff.agreed.samples > 0 ? "same: the runs' calls, values and ends agree"
                                           : "same: the runs' calls and ends agree");
  } else {
    page.paragraph("summary:  ", kYellow, "inconclusive: the runs agree as far as both are known");
  }
}

}  // namespace

bool wants_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(descriptor) != 0 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string render_text(const Report& report, const TextStyle& style) {
  return fit_to_screen(style.has_colour, [&](TextPage& page) {
    write_findings(report.findings, page);
    page.list("unknown:  ", kYellow, report.unknowns, page.detail.remarks);
    page.list("notice:   ", kBold, report.notices, std::min(page.detail.remarks, kNoticesMax));
    write_evidence(report, page);
    write_commands(report, style.trace, page);
    write_summary(report, page);
  });
}

std::string render_text(const Diff& diff, const std::array<std::string, 2>& paths,
                        bool has_colour) {
  return fit_to_screen(has_colour, [&](TextPage& page) {
    for (const RunParting& parting : diff.partings) write_parting(parting, page);
    page.list("unknown:  ", kYellow, diff.unknowns, page.detail.remarks);
    page.list("notice:   ", kBold, diff.notices, page.detail.remarks);
    page.command("A:        ", paths[0]);
    page.command("B:        ", paths[1]);
    write_summary(diff, page);
  });
}

std::string render_table(const std::vector<std::vector<std::string>>& rows,
                         const std::string& indent) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(printable(row[column])));
    }
  }
  std::string out;
  for (const auto& row : rows) {
    std::string line = indent;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line += cell + std::string(widths[column] - width_of(cell) + 2, ' ');
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

}  // namespace ranktape
