#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "check/render.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kColumns = 80;
// The JSON has them all.
constexpr std::size_t kFindingsMax = 5;
constexpr std::size_t kFactsMax = 6;
constexpr std::size_t kSitesMax = 4;
constexpr std::size_t kUnknownsMax = 5;

constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kYellow = "1;33";
constexpr std::string_view kBlue = "1;34";
constexpr std::string_view kBold = "1";

std::string source_text(std::string_view source) {
  std::string spaced;
  for (const char c : source) spaced += c == '\t' ? std::string(4, ' ') : std::string(1, c);
  return printable(spaced);
}

// Ranges and lists such as "[4, 8]" stay on one line.
std::vector<std::string> split_words(std::string_view text) {
  constexpr std::size_t kUnbrokenMax = 40;
  std::vector<std::string> words(1);
  int depth = 0;
  for (const char c : text) {
    depth = std::max(0, depth + (c == '[' ? 1 : 0) - (c == ']' ? 1 : 0));
    if (c == ' ' && (depth == 0 || words.back().size() > kUnbrokenMax)) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

class TextWriter {
 public:
  explicit TextWriter(const TextStyle& style) : style_(style) {}

  std::string write(const Report& report) {
    const std::size_t shown = std::min(report.findings.size(), kFindingsMax);
    for (std::size_t index = 0; index < shown; ++index) write(report.findings[index]);
    for (std::size_t index = 0; index < std::min(report.unknowns.size(), kUnknownsMax); ++index) {
      paragraph("unknown:  ", kYellow, report.unknowns[index]);
    }
    if (report.unknowns.size() > kUnknownsMax) {
      paragraph("unknown:  ", kYellow,
                fmt::format("{} more; --json lists them", report.unknowns.size() - kUnknownsMax));
    }
    write_evidence(report);
    write_summary(report);
    return std::move(out_);
  }

 private:
  std::string paint(std::string_view colour, std::string_view text) const {
    return style_.has_colour ? fmt::format("\x1b[{}m{}\x1b[0m", colour, text) : std::string(text);
  }

  void paragraph(std::string_view lead, std::string_view colour, std::string_view text) {
    paragraph(lead, colour, text, lead.size());
  }

  void paragraph(std::string_view lead, std::string_view colour, std::string_view text,
                 std::size_t indent) {
    out_ += paint(colour, lead);
    std::size_t column = lead.size();
    bool is_first = true;
    for (const std::string& word : split_words(printable(text))) {
      if (!is_first && column + 1 + width_of(word) > kColumns) {
        out_ += "\n" + std::string(column = indent, ' ');
      } else if (!is_first) {
        out_ += ' ';
        ++column;
      }
      out_ += word;
      column += width_of(word);
      is_first = false;
    }
    out_ += '\n';
  }

  void write(const Finding& finding) {
    const bool is_error = finding.severity == Severity::error;
    paragraph(fmt::format("{}[{}]: ", is_error ? "error" : "warning", finding.code),
              is_error ? kRed : kYellow, finding.message, 2);
    if (!finding.context.empty()) paragraph("  ", kBold, finding.context);
    out_ += '\n';
    write_facts(finding);
    for (std::size_t index = 0; index < std::min(finding.sites.size(), kSitesMax); ++index) {
      write(finding.sites[index]);
    }
    for (const std::string& note : finding.notes) paragraph("note: ", kBold, note);
    if (finding.schedule) {
      paragraph("note: ", kBold,
                "this run escaped, but schedule " + *finding.schedule + " does not");
    }
    if (!finding.notes.empty() || finding.schedule) out_ += '\n';
    for (const Help& help : finding.help) write(help);
    if (!finding.help.empty()) out_ += '\n';
  }

  void write_facts(const Finding& finding) {
    if (finding.facts.empty()) return;
    std::vector<std::vector<std::string>> rows{finding.columns};
    for (const Fact& fact : finding.facts) {
      if (rows.size() <= kFactsMax) rows.push_back(fact.cells);
    }
    out_ += render_table(rows, "  ");
    if (finding.facts.size() > kFactsMax) {
      out_ += fmt::format("  and {} more\n", finding.facts.size() - kFactsMax);
    }
    out_ += '\n';
  }

  void write(const Site& site) {
    const std::string number = std::to_string(site.line);
    const std::string margin(number.size(), ' ');
    out_ += fmt::format("{}{} {}{} ({})\n", margin, paint(kBlue, "-->"), printable(site.file),
                        site.line == 0 ? "" : ":" + number, name_ranks(site.ranks));
    const std::string bar = paint(kBlue, margin + " |");
    if (!site.source.empty()) {
      const std::string_view source = site.source;
      const std::size_t indent = std::min(source.find_first_not_of(" \t"), source.size());
      const bool has_columns = indent <= site.column_begin && site.column_begin < site.column_end &&
                               site.column_begin < source.size();
      const std::size_t begin = has_columns ? site.column_begin : indent;
      const std::size_t end = has_columns ? site.column_end : source.size();
      const std::size_t offset = width_of(source_text(source.substr(indent, begin - indent)));
      const std::size_t length = width_of(source_text(source.substr(begin, end - begin)));
      const std::string label = printable(site.label);
      const std::string_view colour = site.is_primary ? kRed : kBlue;
      out_ += fmt::format("{}\n{} {}\n{} {}{}", bar, paint(kBlue, number + " |"),
                          source_text(source.substr(indent)), bar, std::string(offset, ' '),
                          paint(colour, std::string(length, site.is_primary ? '^' : '-')));
      if (margin.size() + 4 + offset + length + width_of(label) > kColumns) out_ += "\n" + bar;
      out_ += (label.empty() ? "" : " " + paint(colour, label)) + "\n";
    } else if (!site.label.empty()) {
      paragraph(margin + " = ", kBlue, site.label);
    }
    if (!site.via.empty()) paragraph(margin + " = via: ", kBlue, site.via);
    out_ += '\n';
  }

  void write(const Help& help) {
    paragraph("help: ", kGreen, help.text);
    if (help.after.empty()) return;
    const auto code = [](std::string_view source) {
      return source_text(source.substr(std::min(source.find_first_not_of(" \t"), source.size())));
    };
    out_ += fmt::format("{} {}\n{} {}\n", paint(kRed, fmt::format("{} -", help.line)),
                        code(help.before), paint(kGreen, fmt::format("{} +", help.line)),
                        code(help.after));
  }

  void write_evidence(const Report& report) {
    std::string kind;
    if (!report.findings.empty())
      kind = report.findings.front().schedule ? "possible; " : "observed; ";
    paragraph(
        "evidence: ", kBold,
        fmt::format("{}{} of {} recorded{}, {}", kind, report.ranks_recorded,
                    count_of(report.ranks, "rank"), report.is_virtual ? " on virtual GPUs" : "",
                    report.has_loss ? "some events lost" : "no events lost"));
    if (report.replay) {
      const Report::Replay& replay = *report.replay;
      const std::string where = replay.back_end == "gpu" ? "GPUs" : "virtual GPUs";
      paragraph("replayed: ", kBold,
                fmt::format("{} on {}{}", count_of(replay.schedules, "schedule"),
                            replay.back_end == "sim" ? "the simulated machine" : where,
                            replay.digest ? fmt::format(", digest {:016x}", *replay.digest) : ""));
      for (const std::string& note : replay.notes) paragraph("note:     ", kBold, note);
    }
    if (report.findings.empty() || style_.trace.empty()) return;
    const std::string trace = printable(style_.trace);
    const std::optional<std::string>& schedule = report.findings.front().schedule;
    out_ += paint(kBold, "calls:    ") + "ranktape show " + trace + "\n";
    if (!report.replay || schedule) {
      out_ += paint(kBold, "replay:   ") + "ranktape replay " + trace +
              (schedule ? " --schedule " + *schedule : "") + "\n";
    }
  }

  void write_summary(const Report& report) {
    const auto errors =
        std::count_if(report.findings.begin(), report.findings.end(),
                      [](const Finding& finding) { return finding.severity == Severity::error; });
    const std::size_t warnings = report.findings.size() - errors;
    const std::string also = warnings == 0 ? "" : ", " + count_of(warnings, "warning");
    if (report.verdict == Verdict::faulty) {
      const Finding& first = report.findings.front();
      std::vector<std::string> places;
      for (const Site& site : first.sites) {
        const std::string place = file_and_line(site.file, site.line);
        if (places.size() < 2 && std::count(places.begin(), places.end(), place) == 0) {
          places.push_back(place);
        }
      }
      paragraph("summary:  ", kRed,
                fmt::format("{}{}: {}{}{}", count_of(errors, "error"), also, first.code,
                            places.empty() ? "" : " at ", fmt::join(places, " and ")));
    } else if (report.verdict == Verdict::clean) {
      paragraph("summary:  ", kGreen,
                fmt::format("clean: no divergence in {}{}", count_of(report.calls, "call"), also));
    } else {
      paragraph("summary:  ", kYellow,
                fmt::format("inconclusive: no error shown in {}{}", count_of(report.calls, "call"),
                            also));
    }
  }

  const TextStyle& style_;
  std::string out_;
};

}  // namespace

bool wants_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(descriptor) != 0 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string render_text(const Report& report, const TextStyle& style) {
  return TextWriter(style).write(report);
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
