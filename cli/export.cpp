#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <memory>
#include <system_error>

#include "check/words.hpp"
#include "cli/command.hpp"
#include "replay/reproducer/reproducer.hpp"
#include "traces/import/open.hpp"
#include "traces/reader.hpp"

namespace ranktape::cli {
namespace {

void write_new_file(const std::string& path, const std::string& text) {
  if (path.empty()) throw InputError("the name of the file to write is empty");
  std::FILE* file = std::fopen(path.c_str(), "wxe");
  if (file == nullptr && errno == EEXIST) throw InputError(path + ": exists; choose another name");
  if (file == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  const bool is_written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (std::fclose(file) == 0 && is_written) return;
  const int cause = errno;
  std::remove(path.c_str());
  throw std::system_error(cause, std::generic_category(), "cannot write " + path);
}

}  // namespace

Action add_export(CLI::App& command) {
  struct Options {
    std::string path;
    std::optional<std::string> file;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "Example:\n  ranktape shrink trace -o small\n"
      "  ranktape export small --reproducer -o reproducer.cpp");
  command.add_option("PATH", options->path, "A trace's folder")->type_name("")->required();
  command.add_flag("--reproducer")
      ->description("As a C++ program that needs only CUDA and NCCL")
      ->required();
  command.add_option("-o,--output", options->file, "A new file [standard output]")
      ->type_name("FILE");
  return [options] {
    const Reproducer reproducer = write_reproducer(open_evidence({options->path}));
    if (options->file && *options->file != "-") {
      write_new_file(*options->file, reproducer.source);
    } else {
      std::cout << reproducer.source;
    }
    for (const std::string& note : reproducer.notes) {
      std::cerr << "ranktape: " << printable(note) << "\n";
    }
    return 0;
  };
}

}  // namespace ranktape::cli
