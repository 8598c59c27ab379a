// Generated traces on disk, for the properties that need files.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "traces/writer.hpp"

namespace ranktape::jobs {

struct Folder {
  std::string path = std::filesystem::temp_directory_path() / "ranktape-properties-XXXXXX";

  Folder() {
    if (mkdtemp(path.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
};

inline void write_in_small_segments(const Trace& trace, const std::string& folder,
                                    std::size_t segment_bytes = 2048) {
  for (const Tape& tape : trace.tapes) {
    TapeWriter writer(folder, tape.process, trace.catalog, segment_bytes, tape.id);
    for (const Event& event : tape.events) writer.append(event);
  }
}

}  // namespace ranktape::jobs
