#include "traces/folder_writer.hpp"

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "traces/progress_meter.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"
#include "traces/writer.hpp"

namespace ranktape {

namespace fs = std::filesystem;

FolderWriter::FolderWriter(fs::path folder, const Catalog& catalog)
    : folder_(std::move(folder)), catalog_(catalog) {
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  std::string scratch = folder_ / "unsealed-XXXXXX";
  if (!error && mkdtemp(scratch.data()) == nullptr) error.assign(errno, std::generic_category());
  if (error) throw std::system_error(error, "cannot write to " + folder_.string());
  scratch_ = scratch;
}

FolderWriter::~FolderWriter() {
  std::error_code ignored;
  for (const fs::path& file : written_) fs::remove(file, ignored);
  fs::remove_all(scratch_, ignored);
}

void FolderWriter::add(const Tape& tape) {
  {
    TapeWriter writer(scratch_, tape.process, catalog_, TapeWriter::kSegmentBytes, tape.id);
    for (const Event& event : tape.events) writer.append(event);
    if (!tape.loss.empty()) {
      writer.append({0, tape.events.empty() ? 0 : tape.events.back().time_us, Gap{tape.loss}});
    }
  }
  for (const fs::path& file : files_in(scratch_)) {
    if (!seal_segment(file, written_.emplace_back(folder_ / file.filename()))) {
      throw std::runtime_error(file.string() + " was damaged while it was written");
    }
    fs::remove(file);
  }
}

void write_trace(const Trace& trace, const fs::path& folder) {
  FolderWriter writer(folder, trace.catalog);
  ProgressMeter meter("writing", trace.tapes.size(), "tapes");
  for (const Tape& tape : trace.tapes) {
    writer.add(tape);
    meter.advance();
  }
  writer.keep();
}

void require_fresh_folder(const fs::path& folder, const fs::path& source) {
  if (folder.empty()) throw InputError("the name of the folder to write is empty");
  std::error_code error;
  if (fs::exists(fs::symlink_status(folder, error)) &&
      !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    throw InputError(folder.string() + ": exists, and is not an empty folder; choose another name");
  }
  const fs::path inner = fs::weakly_canonical(fs::absolute(folder), error);
  const fs::path outer = fs::canonical(source, error);
  if (!error && fs::is_directory(outer, error) &&
      std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end()) {
    throw InputError(folder.string() + ": lies inside " + source.string() +
                     ", and would be read as part of that trace; choose a folder outside it");
  }
}

}  // namespace ranktape
