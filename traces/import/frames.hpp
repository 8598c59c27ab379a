// A stack frame of which only the names are known.
#pragma once

#include <string>
#include <string_view>

#include "traces/definitions.hpp"
#include "traces/import/cursor.hpp"
#include "traces/import/limits.hpp"

namespace ranktape::imports {

inline std::string short_text(std::string_view text) {
  return std::string(text.substr(0, kNameBytesMax));
}

inline Frame frame_at(std::string_view file, std::uint32_t line, std::string_view function) {
  Frame frame{short_text(file), line, short_text(function)};
  const bool is_library =
      contains(frame.file, "-packages/") || contains(frame.file, "/lib/python3") ||
      contains(frame.file, "/lib/ranktape/") || contains("/" + frame.file, "/torch/");
  frame.is_user = frame.file.ends_with(".py") && !is_library;
  return frame;
}

}  // namespace ranktape::imports
