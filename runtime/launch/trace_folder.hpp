// Looks after a trace while its job runs: the launcher's own tape, sealing, and copying.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "traces/writer.hpp"

namespace ranktape {

// Makes the folder, or a new one under ./ranktape-traces if `requested` is empty. Throws
// InputError if it holds an earlier run's trace, and std::system_error if it cannot be made.
std::filesystem::path prepare_trace_folder(const std::filesystem::path& requested);

// Reads the tapes in the folder itself. Its subfolders may hold other runs.
Trace read_own_tapes(const std::filesystem::path& folder);

class TraceFolder {
 public:
  // Processes write to `spool`. If that is not `folder`, their tapes are copied from it.
  // Throws std::system_error if it cannot write.
  TraceFolder(std::filesystem::path folder, std::filesystem::path spool, const Process& launcher);

  const std::filesystem::path& path() const { return folder_; }
  const std::filesystem::path& spool() const { return spool_; }
  std::uint64_t launcher_id() const { return id_; }
  std::vector<pid_t> running_writers() const;

  // None of these throws. Trouble is reported once, on standard error.
  void note(EventBody event);
  void watch_writers();  // cheap: finds new tapes, and notes the processes that have gone
  void seal();           // seals what is finished, and copies the rest if there is a spool
  // Ends the launcher's tape. False if the spool holds something that the folder lacks.
  bool close();
  // Removes the launcher's tape, for a job that never started.
  void discard();

 private:
  struct Writer {
    pid_t pid = 0;
    bool is_gone = false;
    std::map<std::uint32_t, std::filesystem::path> unsealed;
  };

  void find_segments();
  void adopt(const std::filesystem::path& file);
  void complain(const std::exception& error);

  std::filesystem::path folder_;
  std::filesystem::path spool_;
  std::string host_;
  Catalog catalog_;
  std::unique_ptr<TapeWriter> tape_;
  std::uint64_t id_;
  std::set<std::filesystem::path> seen_;
  std::map<std::uint64_t, Writer> writers_;  // of this launch, on this host
  bool has_complained_ = false;
};

}  // namespace ranktape
