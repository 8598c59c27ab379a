// A report, and the job that it is about, as one HTML page that needs nothing else.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

// How each such page begins.
inline constexpr std::string_view kPageOpening = "<!doctype html>\n<!-- ranktape report -->\n";

struct PageOptions {
  std::string title;  // what was read
  std::string trace;  // as a shell would need it, for the commands that the page suggests
  // What the page holds after folding, of all jobs. Past either, it keeps the columns around the
  // first divergence.
  std::size_t cells_max = 1'200'000;
  std::size_t kinds_max = 20'000;
};

std::string render_page(const Trace& trace, const Report& report, const PageOptions& options);

// What the page's script reads, as JSON. Every string in it is printable.
std::string render_page_data(const Trace& trace, const Report& report, const PageOptions& options);

// views/page/page.html with its style and script, as the build has put them together.
const char* page_template();

}  // namespace ranktape
