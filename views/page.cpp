#include "views/page.hpp"

#include <utility>

#include "check/render.hpp"
#include "views/escapes.hpp"

namespace ranktape {
namespace {

// Nothing without a "<" can end the element that holds it.
std::string script_text(std::string_view json) {
  std::string safe;
  safe.reserve(json.size());
  for (const char letter : json) {
    if (letter == '<') {
      safe += "\\u003c";
    } else {
      safe += letter;
    }
  }
  return safe;
}

}  // namespace

std::string render_page(const Trace& trace, const Report& report, const PageOptions& options) {
  const std::string headline = report.findings.empty() ? "" : report.findings.front().code + " in ";
  // In the template's order, so that nothing which was filled in is searched.
  const std::pair<std::string_view, std::string> fillings[]{
      {"{{title}}", markup_text(headline + options.title)},
      {"{{text}}", markup_text(render_text(report, {.trace = options.trace}))},
      {"{{data}}", script_text(render_page_data(trace, report, options))}};
  std::string page;
  std::string_view rest = page_template();
  for (const auto& [mark, text] : fillings) {
    const std::size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace ranktape
