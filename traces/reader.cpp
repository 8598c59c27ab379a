#include "traces/reader.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "traces/long/long_trace.hpp"
#include "traces/progress_meter.hpp"
#include "traces/trace_builder.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

using Bookmarks = std::map<std::uint64_t, TraceBuilder::Bookmark>;

void read_on(TraceFiles files, Trace& trace, Bookmarks& bookmarks) {
  if (files.has_dropped_segments()) {
    bookmarks.clear();
    trace = LongTrace(std::move(files)).read_all();
    return;
  }
  trace.unreadable = std::move(files.unreadable);
  std::map<std::uint64_t, Tape> known;
  for (Tape& tape : std::exchange(trace.tapes, {})) {
    if (bookmarks.contains(tape.id)) known[tape.id] = std::move(tape);
  }
  TraceBuilder builder(trace);
  ProgressMeter meter("reading", files.tapes.size(), "tapes");
  for (const TapeFiles& each : files.tapes) {
    meter.advance();
    TraceBuilder::Bookmark& mark = bookmarks[each.id];
    if (!known.contains(each.id)) mark = {};
    Tape& tape = known.try_emplace(each.id, Tape{each.id}).first->second;
    builder.read(each, tape, mark);
    builder.add(std::move(tape), each, mark.knows_process);
  }
  builder.finish();
}

}  // namespace

std::vector<fs::path> files_in(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw InputError(path.string() + ": " + error.message());
  if (fs::is_regular_file(status)) return {path};
  if (!fs::is_directory(status)) throw InputError(path.string() + ": not a file or a folder");

  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator at(path, error), end; !error && at != end;
       at.increment(error)) {
    std::error_code vanished;
    if (at->is_regular_file(vanished) && at->path().extension() != segment::kPartialExtension) {
      files.push_back(at->path());
    }
  }
  if (error) throw InputError(path.string() + ": " + error.message());
  std::sort(files.begin(), files.end());
  return files;
}

Trace read_trace(const std::vector<fs::path>& paths) { return read_found(find_tapes(paths)); }

Trace read_tapes(const std::vector<fs::path>& files) { return read_found(find_tapes_among(files)); }

Trace read_found(TraceFiles files) {
  Trace trace;
  Bookmarks bookmarks;
  read_on(std::move(files), trace, bookmarks);
  return trace;
}

struct GrowingTrace::State {
  Trace trace;
  Bookmarks bookmarks;
};

GrowingTrace::GrowingTrace() : state_(std::make_unique<State>()) {}
GrowingTrace::~GrowingTrace() = default;

const Trace& GrowingTrace::read(const std::vector<fs::path>& files) {
  read_on(find_tapes_among(files), state_->trace, state_->bookmarks);
  return state_->trace;
}

}  // namespace ranktape
