#include "check/text_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "check/render.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kColumns = 80;
constexpr std::size_t kScreenRows = 60;

// Later findings give way first, since the first one is the root cause.
constexpr std::array kDetails{
    Detail{5, 5, 6, 4, 12, 4, 5, 800}, Detail{2, 5, 6, 4, 12, 4, 5, 800},
    Detail{1, 4, 6, 4, 12, 4, 3, 800}, Detail{1, 3, 6, 3, 8, 4, 2, 400},
    Detail{1, 3, 4, 2, 6, 3, 2, 400},  Detail{1, 2, 4, 2, 4, 2, 1, 210},
    Detail{1, 2, 3, 2, 3, 2, 1, 130},  Detail{1, 1, 2, 1, 2, 1, 1, 130},
};

std::string source_text(std::string_view source) {
  std::string spaced;
  for (const char c : source) spaced += c == '\t' ? std::string(4, ' ') : std::string(1, c);
  return printable(spaced);
}

std::size_t indent_of(std::string_view source) {
  return std::min(source.find_first_not_of(" \t"), source.size());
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

// A terminal folds the lines that are too long for it.
std::size_t rows_of(std::string_view text) {
  std::size_t rows = 0;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
    rows += std::max<std::size_t>(1, (width_of(text.substr(0, end)) + kColumns - 1) / kColumns);
    text.remove_prefix(end + 1);
  }
  return rows;
}

}  // namespace

std::string shortened(std::string_view text, std::size_t width) {
  constexpr std::string_view kCut = "...";
  std::string safe = printable(text);
  if (width_of(safe) <= width) return safe;
  std::size_t end = 0;
  for (std::size_t kept = 0; kept + kCut.size() < width; ++kept) {
    ++end;
    while (width_of(std::string_view(safe).substr(end, 1)) == 0) ++end;  // within a character
  }
  return safe.replace(end, std::string::npos, kCut.substr(0, width));
}

std::string TextPage::paint(std::string_view colour, std::string_view text) const {
  return has_colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", colour, text) : std::string(text);
}

void TextPage::wrap(std::string_view lead, std::string_view colour, std::string_view text,
                    std::size_t indent) {
  text_ += paint(colour, lead);
  std::size_t column = lead.size();
  bool is_first = true;
  for (const std::string& word : split_words(shortened(text, detail.text_width))) {
    if (!is_first && column + 1 + width_of(word) > kColumns) {
      text_ += "\n" + std::string(column = indent, ' ');
    } else if (!is_first) {
      text_ += ' ';
      ++column;
    }
    text_ += word;
    column += width_of(word);
    is_first = false;
  }
  text_ += '\n';
}

void TextPage::paragraph(std::string_view lead, std::string_view colour, std::string_view text) {
  wrap(lead, colour, text, lead.size());
}

void TextPage::headline(std::string_view lead, std::string_view colour, std::string_view text) {
  wrap(lead, colour, text, 2);
}

void TextPage::command(std::string_view lead, std::string_view text) {
  text_ += paint(kBold, lead) + printable(text) + "\n";
}

void TextPage::list(std::string_view lead, std::string_view colour,
                    const std::vector<std::string>& texts, std::size_t most) {
  for (std::size_t index = 0; index < std::min(texts.size(), most); ++index) {
    paragraph(lead, colour, texts[index]);
  }
  if (texts.size() > most) {
    paragraph(lead, colour, fmt::format("{} more; --json lists them", texts.size() - most));
  }
}

void TextPage::table(const std::vector<std::string>& columns, const std::vector<Fact>& facts) {
  if (facts.empty()) return;
  std::vector<std::vector<std::string>> rows{columns};
  for (std::size_t index = 0; index < std::min(facts.size(), detail.facts); ++index) {
    for (std::string& cell : rows.emplace_back(facts[index].cells)) {
      cell = shortened(cell, detail.text_width / 3);
    }
  }
  text_ += render_table(rows, "  ");
  if (facts.size() > detail.facts) {
    text_ += fmt::format("  and {} more\n", facts.size() - detail.facts);
  }
  gap();
}

void TextPage::underline(const Site& site, const std::string& margin) {
  const std::string_view source = site.source;
  const std::size_t indent = indent_of(source);
  const bool has_columns = indent <= site.column_begin && site.column_begin < site.column_end &&
                           site.column_begin < source.size();
  const std::size_t begin = has_columns ? site.column_begin : indent;
  const std::size_t end = has_columns ? site.column_end : source.size();
  const std::string code = shortened(source_text(source.substr(indent)), detail.text_width);
  const std::size_t offset =
      std::min(width_of(source_text(source.substr(indent, begin - indent))), detail.text_width - 1);
  const std::size_t length = std::min(width_of(source_text(source.substr(begin, end - begin))),
                                      detail.text_width - offset);
  const std::string label = shortened(site.label, detail.text_width);
  const std::string_view colour = site.is_primary ? kRed : kBlue;
  const std::string bar = paint(kBlue, margin + " |");
  text_ += fmt::format("{}\n{} {}\n{} {}{}", bar, paint(kBlue, fmt::format("{} |", site.line)),
                       code, bar, std::string(offset, ' '),
                       paint(colour, std::string(length, site.is_primary ? '^' : '-')));
  if (margin.size() + 4 + offset + length + width_of(label) > kColumns) text_ += "\n" + bar;
  text_ += (label.empty() ? "" : " " + paint(colour, label)) + "\n";
}

void TextPage::excerpt(const Site& site) {
  const std::string number = std::to_string(site.line);
  const std::string margin(number.size(), ' ');
  text_ += fmt::format("{}{} {}{} ({})\n", margin, paint(kBlue, "-->"),
                       shortened(site.file, detail.text_width), site.line == 0 ? "" : ":" + number,
                       name_ranks(site.ranks));
  if (!site.source.empty()) {
    underline(site, margin);
  } else if (!site.label.empty()) {
    paragraph(margin + " = ", kBlue, site.label);
  }
  if (!site.step.empty()) paragraph(margin + " = step: ", kBlue, site.step);
  if (!site.via.empty()) paragraph(margin + " = via: ", kBlue, site.via);
  gap();
}

void TextPage::advice(const Help& help) {
  paragraph("help: ", kGreen, help.text);
  if (help.after.empty()) return;
  const auto code = [&](std::string_view source) {
    return shortened(source_text(source.substr(indent_of(source))), detail.text_width);
  };
  text_ +=
      fmt::format("{} {}\n{} {}\n", paint(kRed, fmt::format("{} -", help.line)), code(help.before),
                  paint(kGreen, fmt::format("{} +", help.line)), code(help.after));
}

void TextPage::gap() {
  if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
}

std::string fit_to_screen(bool has_colour, const std::function<void(TextPage&)>& write) {
  const auto* detail = std::find_if(kDetails.begin(), kDetails.end() - 1, [&](const Detail& each) {
    TextPage trial(false, each);
    write(trial);
    return rows_of(trial.text()) <= kScreenRows;
  });
  TextPage page(has_colour, *detail);
  write(page);
  return page.text();
}

}  // namespace ranktape
