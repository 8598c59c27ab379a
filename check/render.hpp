// A report as people and programs read it.
#pragma once

#include <string>
#include <vector>

#include "check/report.hpp"

namespace ranktape {

struct TextStyle {
  bool has_colour = false;
  std::string trace;  // as a shell would need it, for the commands that the report suggests
};

// Whether a report written to this descriptor may be coloured: a terminal, without NO_COLOR.
bool wants_colour(int descriptor);

std::string render_text(const Report& report, const TextStyle& style);
std::string render_json(const Report& report);

// Left-aligned columns, each line after `indent`. The cells are made printable.
std::string render_table(const std::vector<std::vector<std::string>>& rows,
                         const std::string& indent);

}  // namespace ranktape
