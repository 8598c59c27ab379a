// Looks after a trace while its job runs: the launcher's own tape, sealing, and copying.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runtime/launch/size_limit.hpp"
#include "traces/writer.hpp"

namespace ranktape {

class Lookout;

// Makes the folder, or a new one under ./ranktape-traces if `requested` is empty. Throws
// InputError if it holds an earlier run's trace, and std::system_error if it cannot be made.
std::filesystem::path prepare_trace_folder(const std::filesystem::path& requested);

// The tapes in the folder itself. Its subfolders may hold other runs.
std::vector<std::filesystem::path> own_tapes(const std::filesystem::path& folder);

// Whether the tape holds its job's end, for a launcher's, or else its process's exit.
bool shows_end(const Tape& tape);
// The same, or its process was on this host and is gone.
bool has_ended(const Tape& tape, const std::string& this_host);

class TraceFolder {
 public:
  // Processes write to `spool`. If that is not `folder`, their tapes are copied from it.
  // It makes the `ticket` of traces/warning.hpp. Throws std::system_error if it cannot write.
  TraceFolder(std::filesystem::path folder, std::filesystem::path spool, const Process& launcher,
              std::filesystem::path ticket = {});
  ~TraceFolder();

  const std::filesystem::path& path() const { return folder_; }
  const std::filesystem::path& spool() const { return spool_; }
  const std::filesystem::path& ticket() const { return ticket_; }
  std::uint64_t launcher_id() const { return id_; }
  void limit_size(std::uint64_t bytes) { limit_.emplace(bytes); }
  std::vector<pid_t> running_writers() const;
  // The segments in the folder, and those that only the spool holds whole.
  std::vector<std::filesystem::path> files() const;
  // Whether the latest copying failed, so that the folder shows an earlier moment of the job.
  bool is_behind() const { return is_behind_; }

  // None of these throws. Trouble is reported once for the whole job, on standard error.
  void complain(const std::exception& error);
  void note(EventBody event);
  // Cheap: finds new tapes, sights the processes that are quiet or crashing, and notes those that
  // have gone.
  void watch_writers();
  // Takes a last sighting of each quiet process, before the job is told to stop.
  void sight_before_stop();
  // True once each time that watch_writers finds all tapes at rest after some have grown.
  bool has_gone_quiet() { return std::exchange(has_gone_quiet_, false); }
  void seal();  // seals what is finished, and copies the rest if there is a spool
  // Ends the launcher's tape. False if the spool holds something that the folder lacks.
  bool close();
  // Removes the launcher's tape, for a job that never started.
  void discard();

 private:
  struct Writer {
    pid_t pid = 0;
    bool is_gone = false;
    std::map<std::uint32_t, std::filesystem::path> unsealed;
    std::unique_ptr<Lookout> lookout;  // while a worker runs
  };

  void follow_tapes();
  void note_sighting(const std::optional<Sighting>& sighting);
  bool seal_tape(std::uint64_t id, Writer& writer);
  void keep_to_limit();
  void find_segments();
  void adopt(const std::filesystem::path& file);

  std::filesystem::path folder_;
  std::filesystem::path spool_;
  std::filesystem::path ticket_;
  std::string host_;
  Catalog catalog_;
  std::unique_ptr<TapeWriter> tape_;
  std::uint64_t id_;
  std::set<std::filesystem::path> seen_;
  std::map<std::uint64_t, Writer> writers_;  // of this launch, on this host
  std::optional<SizeLimit> limit_;
  bool has_missed_limit_ = false;
  bool has_complained_ = false;
  bool has_given_up_ = false;  // on its own tape
  bool is_behind_ = false;
  std::optional<std::chrono::steady_clock::time_point> grown_at_;  // unless quiet since
  bool has_gone_quiet_ = false;
  bool is_stopping_ = false;
};

}  // namespace ranktape
