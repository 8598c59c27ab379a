#include "check/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "check/render.hpp"
#include "check/text_page.hpp"

namespace ranktape {
namespace {

// Markdown that reads as plain text: "# CODE", an empty line, a line of summary, then the rest.
struct CodePage {
  std::string_view code;
  std::string_view text;
};

constexpr CodePage kPages[] = {
#include "code_pages.inc"
};

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
    lines.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  return lines;
}

std::size_t edits_between(std::string_view one, std::string_view other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == other[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

// The nearest spelling, or else the codes that contain it.
std::vector<std::string_view> suggestions_for(std::string_view typed) {
  std::string word;
  for (const unsigned char c : typed) word += c == '_' ? '-' : static_cast<char>(std::tolower(c));
  std::vector<std::string_view> containing;
  const CodePage* nearest = kPages;
  for (const CodePage& page : kPages) {
    if (page.code.find(word) != std::string::npos || word.find(page.code) != std::string::npos) {
      containing.push_back(page.code);
    }
    if (edits_between(word, page.code) < edits_between(word, nearest->code)) nearest = &page;
  }
  constexpr std::size_t kLettersPerEdit = 3;
  if (containing.empty() && edits_between(word, nearest->code) * kLettersPerEdit <= word.size()) {
    return {nearest->code};
  }
  return containing;
}

}  // namespace

std::string list_codes() {
  std::vector<std::vector<std::string>> rows;
  for (const CodePage& page : kPages) {
    rows.push_back({std::string(page.code), std::string(lines_of(page.text).at(2))});
  }
  return render_table(rows, "");
}

std::string explain_code(std::string_view code, bool has_colour) {
  const auto* page = std::find_if(std::begin(kPages), std::end(kPages),
                                  [&](const CodePage& each) { return each.code == code; });
  if (page == std::end(kPages)) {
    const std::vector<std::string_view> near = suggestions_for(code);
    throw std::invalid_argument(
        fmt::format("no finding has the code '{}'; {}", code,
                    near.empty() ? "`ranktape explain` lists the codes"
                                 : fmt::format("did you mean {}?", fmt::join(near, " or "))));
  }
  std::string text;
  bool follows_heading = false;
  for (std::string_view line : lines_of(page->text)) {
    const bool is_heading = line.starts_with('#');
    if (is_heading) line.remove_prefix(line.find(' ') + 1);
    if (is_heading && has_colour) {
      text += fmt::format("\x1b[{}m{}\x1b[0m\n", kBold, line);
    } else if (is_heading || line.empty()) {
      if (!follows_heading) text += fmt::format("{}\n", line);
    } else {
      text += fmt::format("  {}\n", line);
    }
    follows_heading = is_heading;
  }
  return text;
}

}  // namespace ranktape
