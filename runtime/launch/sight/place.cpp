#include "runtime/launch/sight/place.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr off_t kSourceBytesMax = off_t{16} << 20U;
constexpr std::size_t kLineBytesMax = 4096;

// Where job_environment puts ranktape's Python package, directly or through a link.
bool is_own(std::string_view file) {
  return file.find("/" RANKTAPE_PARTS_DIR "/python/ranktape/") != std::string_view::npos ||
         file.find("/parts/python/ranktape/") != std::string_view::npos;
}

bool is_named_as_installed(const fs::path& file) {
  const char* generated = std::getenv("TORCHINDUCTOR_CACHE_DIR");
  if (generated != nullptr && *generated != '\0' &&
      file.string().starts_with((fs::path(generated) / "").string())) {
    return true;
  }
  std::string above;
  for (const fs::path& part : file.parent_path()) {
    const std::string name = part.string();
    const bool is_standard = (above == "lib" || above == "lib64") && name.starts_with("python3.");
    if (is_standard || name == "site-packages" || name == "dist-packages" ||
        name.starts_with("torchinductor_")) {
      return true;
    }
    above = name;
  }
  return false;
}

// An environment's scripts, and a PyTorch that runs from its checkout.
bool lies_among_installed(const std::string& root, const fs::path& file) {
  const auto holds = [&](const fs::path& folder, const char* name) {
    return access((root + (folder / name).string()).c_str(), F_OK) == 0;
  };
  fs::path folder = file.parent_path();
  if (folder.filename() == "bin" && holds(folder, "python3")) return true;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "torch" && holds(folder, "torch_version.py")) return true;
  }
  return false;
}

std::string read_regular_file(const std::string& path) {
  const int file = open_regular_file(path);
  if (file < 0) return "";
  std::string text;
  if (const off_t size = lseek(file, 0, SEEK_END); size > 0 && size <= kSourceBytesMax) {
    text.resize(size);
    text.resize(std::max<ssize_t>(pread(file, text.data(), size, 0), 0));
  }
  close(file);
  return text;
}

std::string line_of(std::string_view text, std::uint32_t number) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  for (std::uint32_t line = 1; line <= number; ++line) {
    const std::size_t end = text.find_first_of("\r\n");
    if (line == number) return std::string(text.substr(0, std::min(end, kLineBytesMax)));
    if (end == std::string_view::npos) break;
    text.remove_prefix(end + (text.substr(end, 2) == "\r\n" ? 2 : 1));
  }
  return "";
}

void fit_columns(Frame& frame) {
  frame.column_end = std::min<std::size_t>(frame.column_end, frame.source.size());
  if (frame.column_begin >= frame.column_end) frame.column_begin = frame.column_end = 0;
}

}  // namespace

// O_PATH names the file without opening it, which a pipe or a device would notice.
int open_regular_file(const std::string& path) {
  const int handle = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (handle < 0) return -1;
  struct stat status {};
  const bool is_regular = fstat(handle, &status) == 0 && S_ISREG(status.st_mode);
  const std::string again = "/proc/self/fd/" + std::to_string(handle);
  const int file = is_regular ? open(again.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  close(handle);
  return file;
}

std::vector<Frame> frames_by_name(const RemoteProcess& process, const std::vector<Place>& places) {
  const fs::path directory = process.proc_link("cwd");
  std::vector<Frame> frames;
  for (const Place& place : places) {
    const bool is_file = !place.file.empty() && !place.file.starts_with('<');
    const fs::path file =
        is_file ? (directory / place.file).lexically_normal() : fs::path(place.file);
    if (is_own(file.string())) continue;
    frames.push_back({.file = file,
                      .line = place.line,
                      .function = place.function,
                      .is_user = is_file && !is_named_as_installed(file),
                      .column_begin = place.column_begin,
                      .column_end = place.column_end});
  }
  return frames;
}

std::vector<Frame> with_sources(const RemoteProcess& process, std::vector<Frame> frames) {
  const std::string root = process.root();
  std::map<std::string, std::string> texts;
  for (Frame& frame : frames) {
    frame.is_user = frame.is_user && !lies_among_installed(root, frame.file);
    if (frame.is_user) {
      const auto [text, is_new] = texts.try_emplace(frame.file);
      if (is_new) text->second = read_regular_file(root + frame.file);
      frame.source = line_of(text->second, frame.line);
    }
    fit_columns(frame);
  }
  return frames;
}

std::vector<Frame> without_sources(std::vector<Frame> frames) {
  for (Frame& frame : frames) fit_columns(frame);
  return frames;
}

}  // namespace ranktape
