#include "runtime/launch/trace_folder.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "check/words.hpp"
#include "runtime/launch/process_tree.hpp"
#include "runtime/launch/sight/lookout.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"
#include "traces/warning.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultParent = "ranktape-traces";
constexpr std::chrono::milliseconds kAllQuiet{150};

// False if it was there already.
bool make_private_folder(fs::path folder) {
  if (!folder.has_filename()) folder = folder.parent_path();
  std::error_code error;
  if (folder.has_parent_path()) fs::create_directories(folder.parent_path(), error);
  if (mkdir(folder.c_str(), 0700) == 0) return true;
  const int cause = error ? error.value() : errno == EEXIST ? ENOTDIR : errno;
  if (fs::is_directory(folder, error)) return false;
  throw std::system_error(cause, std::generic_category(), "cannot make " + folder.string());
}

// The launchers of one job share a folder, so a launcher's tape alone is no sign of an earlier run.
bool holds_earlier_run(const fs::path& folder) {
  const std::string host = describe_this_process().host;
  bool has_launcher = false;
  const std::vector<fs::path> files = own_tapes(folder);
  for (const fs::path& file : files) {
    if (!is_launcher_file(file)) continue;
    has_launcher = true;
    if (has_ended(read_trace({file}).tapes.front(), host)) return true;
  }
  return !files.empty() && !has_launcher;
}

// A snapshot that stays behind would pass for the tape of a process that was killed, or is stuck.
void mark_as_incomplete(const fs::path& copy) {
  const std::uint64_t word = segment::LastWord{segment::LastWord::kGaveUp, now_us() / 1000}.pack();
  std::fstream(copy, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(offsetof(segment::Header, last_word))
      .write(reinterpret_cast<const char*>(&word), sizeof word);
}

}  // namespace

fs::path prepare_trace_folder(const fs::path& requested) {
  fs::path folder = requested;
  const char* slurm_job = std::getenv("SLURM_JOB_ID");
  const char* slurm_step = std::getenv("SLURM_STEP_ID");
  const char* slurm_tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (folder.empty() && slurm_job && slurm_step && slurm_tasks && std::string(slurm_tasks) != "1") {
    const char* restart = std::getenv("SLURM_RESTART_COUNT");
    folder = fs::path(kDefaultParent) /
             fmt::format("slurm-{}.{}-{}", slurm_job, slurm_step, restart ? restart : "0");
  }
  if (!folder.empty()) {
    if (!make_private_folder(folder) && holds_earlier_run(folder)) {
      throw InputError(folder.string() + " holds an earlier run's trace; choose another with -o");
    }
    return folder;
  }
  const std::string stamp = fmt::format("{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  for (int count = 1;; ++count) {
    folder = fs::path(kDefaultParent) / (count == 1 ? stamp : fmt::format("{}-{}", stamp, count));
    if (make_private_folder(folder)) return folder;
  }
}

std::vector<fs::path> own_tapes(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == segment::kExtension) files.push_back(entry.path());
  }
  return files;
}

bool shows_end(const Tape& tape) {
  const bool is_launcher = tape.process.role == Role::launcher;
  return std::any_of(tape.events.rbegin(), tape.events.rend(), [&](const Event& event) {
    return is_launcher ? event.as<JobEnd>() != nullptr : event.as<Exit>() != nullptr;
  });
}

bool has_ended(const Tape& tape, const std::string& this_host) {
  const Process& process = tape.process;
  return shows_end(tape) ||
         (process.host == this_host && !is_running(static_cast<pid_t>(process.pid)));
}

TraceFolder::TraceFolder(fs::path folder, fs::path spool, const Process& launcher, fs::path ticket)
    : folder_(std::move(folder)),
      spool_(std::move(spool)),
      ticket_(std::move(ticket)),
      host_(launcher.host),
      tape_(std::make_unique<TapeWriter>(spool_, launcher, catalog_)),
      id_(tape_->id()) {
  writers_[id_].pid = static_cast<pid_t>(launcher.pid);
  if (!std::ofstream(ticket_)) ticket_.clear();
}

TraceFolder::~TraceFolder() = default;

std::vector<pid_t> TraceFolder::running_writers() const {
  std::vector<pid_t> pids;
  for (const auto& [id, writer] : writers_) {
    if (id != id_ && !writer.is_gone) pids.push_back(writer.pid);
  }
  return pids;
}

std::vector<fs::path> TraceFolder::files() const {
  if (spool_ == folder_) return own_tapes(folder_);
  std::vector<fs::path> files = own_tapes(spool_);
  std::error_code error;
  if (!fs::is_directory(folder_, error)) return files;
  for (fs::path& copy : own_tapes(folder_)) {
    if (!fs::exists(spool_ / copy.filename(), error)) files.push_back(std::move(copy));
  }
  return files;
}

void TraceFolder::note(EventBody event) {
  try {
    if (tape_ && !has_given_up_) tape_->append({0, now_us(), std::move(event)});
  } catch (const std::exception& error) {
    // Later events would mislead: without its JobStop, a rank that we ended looks killed.
    has_given_up_ = true;
    tape_->set_last_word(segment::LastWord::kGaveUp);
    complain(error);
  }
}

void TraceFolder::watch_writers() {
  follow_tapes();
  for (auto& [id, writer] : writers_) {
    if (!writer.lookout) continue;
    if (!is_running(writer.pid)) {
      writer.is_gone = true;
      writer.lookout.reset();
      note(ProcessGone{id});
    } else if (!is_stopping_) {
      note_sighting(writer.lookout->look_if_due(Lookout::Clock::now()));
    }
  }
}

void TraceFolder::sight_before_stop() {
  if (std::exchange(is_stopping_, true)) return;
  follow_tapes();
  for (auto& [id, writer] : writers_) {
    if (writer.lookout) note_sighting(writer.lookout->look_if_quiet(Lookout::Clock::now()));
  }
}

void TraceFolder::follow_tapes() {
  find_segments();
  const Lookout::Clock::time_point now = Lookout::Clock::now();
  for (auto& [id, writer] : writers_) {
    if (!writer.lookout || writer.unsealed.empty()) continue;
    if (writer.lookout->follow(writer.unsealed.rbegin()->second, now)) grown_at_ = now;
    note_sighting(writer.lookout->look_if_crashing());
  }
  if (grown_at_ && now - *grown_at_ >= kAllQuiet) {
    grown_at_.reset();
    has_gone_quiet_ = true;
  }
}

void TraceFolder::note_sighting(const std::optional<Sighting>& sighting) {
  if (sighting) note(*sighting);
}

void TraceFolder::seal() {
  find_segments();
  bool is_done = true;
  for (auto& [id, writer] : writers_) {
    if (id != id_) is_done &= seal_tape(id, writer);
  }
  // Ours comes last, since it says that a process is gone, whose tape must then be whole.
  is_done &= seal_tape(id_, writers_[id_]);
  is_behind_ = !is_done && spool_ != folder_;
  if (limit_) keep_to_limit();
}

void TraceFolder::keep_to_limit() {
  std::uint64_t unsealed_bytes = 0;
  for (const auto& [id, writer] : writers_) {
    for (const auto& [number, file] : writer.unsealed) {
      std::error_code error;
      const std::uint64_t bytes = fs::file_size(folder_ / file.filename(), error);
      unsealed_bytes += error ? 0 : bytes;
    }
  }
  try {
    if (!limit_->enforce(unsealed_bytes) && !std::exchange(has_missed_limit_, true)) {
      warn(
          "the trace outgrows --max-size, which is too small for each rank's set-up and its "
          "latest calls; older calls are still dropped");
    }
  } catch (const std::exception& error) {
    complain(error);
  }
}

bool TraceFolder::seal_tape(std::uint64_t id, Writer& writer) {
  const bool is_spooled = spool_ != folder_;
  bool is_done = true;
  for (auto at = writer.unsealed.begin(); at != writer.unsealed.end();) {
    const fs::path& file = at->second;
    const fs::path copy = folder_ / file.filename();
    const bool is_finished = writer.is_gone || std::next(at) != writer.unsealed.end();
    try {
      // A sealed copy of an open segment is a snapshot of it, written in one piece.
      if ((is_finished || is_spooled) && !seal_segment(file, copy) && is_finished && is_spooled) {
        fs::copy_file(file, copy, fs::copy_options::overwrite_existing);
      }
      if (is_finished && is_spooled) fs::remove(file);
      if (is_finished && limit_ && id != id_) {
        limit_->add_sealed(id, copy, std::next(at) == writer.unsealed.end());
      }
      at = is_finished ? writer.unsealed.erase(at) : std::next(at);
    } catch (const std::exception& error) {
      if (is_spooled) mark_as_incomplete(copy);
      complain(error);
      is_done = false;
      ++at;
    }
  }
  return is_done;
}

bool TraceFolder::close() {
  watch_writers();
  tape_.reset();
  writers_[id_].is_gone = true;
  seal();
  std::error_code error;
  return spool_ == folder_ || fs::is_empty(spool_, error);
}

void TraceFolder::discard() {
  find_segments();
  tape_.reset();
  std::error_code ignored;
  for (const auto& [number, file] : writers_[id_].unsealed) fs::remove(file, ignored);
}

void TraceFolder::find_segments() {
  std::vector<fs::path> fresh;
  std::set<fs::path> present;  // so that the names of dropped segments do not pile up
  std::error_code error;
  for (fs::directory_iterator at(spool_, error), end; !error && at != end; at.increment(error)) {
    if (at->path().extension() != segment::kExtension) continue;
    if (auto known = seen_.extract(at->path())) {
      present.insert(std::move(known));
    } else if (present.insert(at->path()).second) {
      fresh.push_back(at->path());
    }
  }
  seen_ = std::move(present);
  for (const fs::path& file : fresh) {
    try {
      adopt(file);
    } catch (const InputError&) {
      continue;  // not ours to seal; checking the trace will say what is wrong with it
    }
  }
}

void TraceFolder::adopt(const fs::path& file) {
  const auto header = read_segment_header(file);
  if (!header || header->form != segment::Form::open) return;
  if (!writers_.contains(header->tape)) {
    const Process process = read_trace({file}).tapes.front().process;
    if (process.launcher != id_ || process.host != host_) return;
    Writer& writer = writers_[header->tape];
    writer.pid = static_cast<pid_t>(process.pid);
    writer.lookout = std::make_unique<Lookout>(header->tape, writer.pid, catalog_);
  }
  writers_[header->tape].unsealed[header->number] = file;
}

void TraceFolder::complain(const std::exception& error) {
  if (std::exchange(has_complained_, true) || !take_ticket(ticket_.c_str())) return;
  warn("the trace may be incomplete: " + printable(error.what()));
}

}  // namespace ranktape
