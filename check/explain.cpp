#include "check/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "check/render.hpp"
#include "check/spelling.hpp"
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
    std::vector<std::string> codes;
    for (const CodePage& each : kPages) codes.emplace_back(each.code);
    const std::vector<std::string> near = names_like(code, codes);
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
