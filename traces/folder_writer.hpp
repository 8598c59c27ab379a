// Writes tapes that are in memory as a folder of sealed ones.
#pragma once

#include <filesystem>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

// Throws if it cannot write. Unless it is told to keep them, it leaves no tape behind.
class FolderWriter {
 public:
  // The tapes cite `catalog`, which may grow meanwhile.
  FolderWriter(std::filesystem::path folder, const Catalog& catalog);
  ~FolderWriter();
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;

  void add(const Tape& tape);
  void keep() { written_.clear(); }

 private:
  std::filesystem::path folder_;
  const Catalog& catalog_;
  std::filesystem::path scratch_;
  std::vector<std::filesystem::path> written_;
};

void write_trace(const Trace& trace, const std::filesystem::path& folder);

// Throws InputError unless `folder` is new or empty, and outside any trace at `source`.
void require_fresh_folder(const std::filesystem::path& folder,
                          const std::filesystem::path& source = {});

}  // namespace ranktape
