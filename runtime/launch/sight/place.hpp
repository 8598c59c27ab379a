// A frame as a process's memory gives it, and as a report shows it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/launch/sight/remote_process.hpp"
#include "traces/definitions.hpp"

namespace ranktape {

struct Place {
  std::string file;  // as the code names it
  std::string function;
  std::uint32_t line = 0;  // 0 if not known
  std::uint32_t column_begin = 0;
  std::uint32_t column_end = 0;  // 0 if not known; kLineEnd if the expression goes on below

  static constexpr std::uint32_t kLineEnd = UINT32_MAX;
};

// A descriptor to read from, or -1.
int open_regular_file(const std::string& path);

// Frames like those of python/ranktape/adapter/stacks.py, as far as the files' names tell.
std::vector<Frame> frames_by_name(const RemoteProcess& process, const std::vector<Place>& places);

// Adds what the files themselves tell. This waits as long as their file system does.
std::vector<Frame> with_sources(const RemoteProcess& process, std::vector<Frame> frames);

// For frames whose files could not be reached.
std::vector<Frame> without_sources(std::vector<Frame> frames);

}  // namespace ranktape
