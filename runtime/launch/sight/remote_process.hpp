// Reads a process of the job from outside. Nothing here stops, signals or changes it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "traces/events.hpp"

namespace ranktape {

using Address = std::uint64_t;

// Access was refused, or the memory is not what it should be, as when it changes while it is read.
struct Unreadable : std::exception {};

inline void expect_readable(bool is_plausible) {
  if (!is_plausible) throw Unreadable();
}

struct Mapping {
  Address begin = 0;
  Address end = 0;
  std::uint64_t offset = 0;
  std::string path;

  std::string_view name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
};

class RemoteProcess {
 public:
  explicit RemoteProcess(pid_t pid) : pid_(pid) {}

  pid_t pid() const { return pid_; }
  std::string proc_path(std::string_view name) const;
  std::string proc_text(std::string_view name) const;  // empty if it cannot be read
  std::string proc_link(std::string_view name) const;

  // What to put before its paths, since it may see other mounts than we do.
  std::string root() const;

  // These never wait for the process.
  bool descends_from(pid_t ancestor) const;
  Activity activity() const;  // of its main thread
  bool is_known_childless() const;

  // The rest can wait as long as the process does, if it is stuck in a page fault.
  const std::vector<Mapping>& mappings();

  // Where the first of the loaded files whose name begins so has this exported symbol; else 0.
  Address find_symbol(std::string_view file_prefix, std::string_view symbol);

  // These throw Unreadable.
  void read_into(void* to, Address from, std::size_t bytes) const;
  std::string read_bytes(Address from, std::uint64_t bytes) const;
  template <class T = Address>
  T read(Address from) const {
    T value{};
    read_into(&value, from, sizeof value);
    return value;
  }

 private:
  Address find_symbol_at(Address base, std::string_view symbol) const;

  pid_t pid_;
  std::vector<Mapping> mappings_;
};

}  // namespace ranktape
