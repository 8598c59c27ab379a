#include "views/escapes.hpp"

#include "check/words.hpp"

namespace ranktape {

std::string printable_lines(std::string_view text) {
  std::string safe;
  for (std::size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;) {
    safe += printable(text.substr(0, end));
    safe += text[end] == '\n' ? "\n" : "    ";
    text.remove_prefix(end + 1);
  }
  return safe + printable(text);
}

std::string markup_text(std::string_view text) {
  std::string safe;
  for (const char letter : printable_lines(text)) {
    switch (letter) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += letter;
    }
  }
  return safe;
}

std::string json_string(std::string_view text) {
  std::string safe = "\"";
  for (const char letter : printable_lines(text)) {
    switch (letter) {
      case '\n': safe += "\\n"; break;
      case '\\': safe += "\\\\"; break;
      case '"': safe += "\\\""; break;
      default: safe += letter;
    }
  }
  return safe + '"';
}

}  // namespace ranktape
