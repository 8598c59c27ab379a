#include "cli/output_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <system_error>

#include "traces/reader.hpp"
#include "traces/segment.hpp"

namespace ranktape::cli {
namespace {

namespace fs = std::filesystem;

// Such as /dev/null, or a shell's >(...).
bool is_pipe_or_terminal(const fs::path& path) {
  std::error_code absent;
  return fs::is_character_file(path, absent) || fs::is_fifo(path, absent);
}

// Such as /dev/stdout. If a shell sent that to a file, replacing the file would lose what it holds.
std::ostream* own_stream_at(const std::string& path) {
  std::error_code other;
  if (path == "-" || fs::equivalent(path, "/dev/stdout", other)) return &std::cout;
  return fs::equivalent(path, "/dev/stderr", other) ? &std::cerr : nullptr;
}

[[noreturn]] void fail(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

void fill_file(const fs::path& file, const std::string& name,
               const std::function<void(std::ostream&)>& fill) {
  std::ofstream out(file, std::ios::binary);
  if (!out) fail(name);
  fill(out);
  out.close();
  if (!out) fail(name);
}

}  // namespace

OutputFile::OutputFile(std::string path, std::string_view own_opening)
    : path_(std::move(path)), own_opening_(own_opening) {
  if (path_.empty()) throw InputError("the name of the file to write is empty");
  if (own_stream_at(path_) != nullptr || is_pipe_or_terminal(path_)) return;
  require_free();
  if (path_.ends_with(segment::kExtension)) {
    throw InputError(path_ + ": would be taken for a tape; choose another name");
  }
  if (access((fs::absolute(path_).parent_path() / "").c_str(), W_OK) != 0) fail(path_);
}

void OutputFile::require_free() const {
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(path_, absent))) return;
  if (own_opening_.empty()) throw InputError(path_ + ": exists; choose another name");
  std::string head(own_opening_.size(), '\0');
  const bool is_replaceable =
      fs::is_regular_file(path_, absent) &&
      (fs::is_empty(path_, absent) ||
       (std::ifstream(path_).read(head.data(), std::ssize(head)) && head == own_opening_));
  if (!is_replaceable) {
    throw InputError(path_ +
                     ": exists, and is no earlier output of this kind; choose another name");
  }
}

void OutputFile::write(const std::function<void(std::ostream&)>& fill) const {
  if (std::ostream* stream = own_stream_at(path_)) return fill(*stream);
  if (is_pipe_or_terminal(path_)) return fill_file(path_, path_, fill);
  // Readers of traces pass over such a name. It is random, since hosts may share the folder.
  const fs::path target = fs::weakly_canonical(fs::absolute(path_));
  const fs::path partial =
      target.parent_path() / (".ranktape-" + std::to_string(std::random_device()()) +
                              std::string(segment::kPartialExtension));
  try {
    fill_file(partial, path_, fill);
    require_free();
    if (std::rename(partial.c_str(), target.c_str()) != 0) fail(path_);
  } catch (...) {
    std::remove(partial.c_str());
    throw;
  }
}

}  // namespace ranktape::cli
