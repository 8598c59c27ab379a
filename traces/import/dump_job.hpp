// Puts the dumps of a job's ranks together.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "traces/import/dump.hpp"

namespace ranktape::imports {

struct DumpFile {
  std::string path;
  std::int32_t rank = 0;
  std::uint64_t written_us = 0;
  Dump dump;
  bool is_unreadable = false;
};

// Adds to `source` what these dumps cannot show. Throws FormatError, which names the files.
JobRecord assemble_dumps(std::vector<DumpFile> files, Source& source);

}  // namespace ranktape::imports
