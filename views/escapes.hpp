// Other people's text, in forms that stay text. All of it is made printable first.
#pragma once

#include <string>
#include <string_view>

namespace ranktape {

// As `printable`, but lines stay lines and a tab becomes spaces.
std::string printable_lines(std::string_view text);

// For an element or a quoted attribute, of XML or HTML.
std::string markup_text(std::string_view text);

// With its quotes.
std::string json_string(std::string_view text);

}  // namespace ranktape
