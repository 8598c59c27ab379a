// A private local folder that lasts as long as one launch.
#pragma once

#include <filesystem>

namespace ranktape {

class Scratch {
 public:
  // Throws std::system_error if no temporary folder can be written.
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Short enough to hold a socket, and free of the characters that split LD_PRELOAD.
  const std::filesystem::path& path() const { return path_; }
  // Leaves the folder in place, because it holds the only copy of something.
  void keep() { is_kept_ = true; }

 private:
  std::filesystem::path path_;
  bool is_kept_ = false;
};

// Whether the folder is on a file system that other machines share, where mapping a file is unsafe.
bool is_on_network(const std::filesystem::path& folder);

}  // namespace ranktape
