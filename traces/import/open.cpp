#include "traces/import/open.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "traces/import/cursor.hpp"
#include "traces/import/dump_job.hpp"
#include "traces/import/file_names.hpp"
#include "traces/import/limits.hpp"
#include "traces/import/log_jobs.hpp"
#include "traces/import/lowering.hpp"
#include "traces/reader.hpp"
#include "traces/segment.hpp"

namespace ranktape {
namespace {

using namespace imports;
namespace fs = std::filesystem;

constexpr std::size_t kHeadBytes = std::size_t{16} << 10U;

bool is_binary(std::string_view head) {
  const auto is_control = [](char letter) {
    return (letter >= 1 && letter <= 6) || (letter >= 14 && letter <= 26);
  };
  return 100 * static_cast<std::size_t>(std::count_if(head.begin(), head.end(), is_control)) >
         head.size() + 400;
}

std::string head_of(Stream& stream, std::size_t bytes) {
  std::string head(bytes, '\0');
  head.resize(stream.read(head.data(), head.size()));
  // A compressed file can be cut short within its head.
  while (head.size() < bytes / 4) {
    const std::size_t size = head.size();
    head.resize(bytes);
    head.resize(size + stream.read(head.data() + size, bytes - size));
    if (head.size() == size) break;
  }
  return head;
}

bool is_tape(const fs::path& file) {
  if (file.extension() == segment::kExtension) return true;
  try {
    return head_of(*open_file(file), segment::kMagic.size()) ==
           std::string_view(segment::kMagic.data(), segment::kMagic.size());
  } catch (const FormatError&) {
    return false;
  }
}

class Importer {
 public:
  Trace run(const std::vector<fs::path>& paths, const std::vector<fs::path>& files) {
    for (const fs::path& file : files) read_as_dump(file);
    const bool has_calls = std::any_of(dumps_.begin(), dumps_.end(), [](const DumpFile& file) {
      return !file.dump.entries.empty();
    });
    if (!has_calls) {
      for (const fs::path& file : texts_) read_as_log(file);
    }
    if (dumps_.empty() && logs_.empty()) refuse(paths, files);
    try {
      lower(logs_.empty() ? jobs_of_dumps() : jobs_of_logs(), trace_);
    } catch (const FormatError& error) {
      const bool names_file = std::any_of(files.begin(), files.end(), [&](const fs::path& file) {
        return std::string_view(error.what()).starts_with(file.native());
      });
      throw InputError(names_file ? error.what() : paths.front().string() + ": " + error.what());
    }
    return std::move(trace_);
  }

 private:
  // A file that may be a damaged dump, or none of our business.
  struct Reject {
    fs::path file;
    std::string cause;
    bool is_meant = false;  // its content shows that it is a dump or a log

    std::string message() const { return file.string() + ": " + cause; }
  };

  void read_as_dump(const fs::path& file) {
    bool is_meant = false;
    try {
      std::unique_ptr<Stream> stream = decompress(open_file(file));
      const std::string head = head_of(*stream, kHeadBytes);
      if (!may_be_dump(head)) return pass_over(file, head);
      is_meant = contains(head, "pg_") || contains(head, "dump_error");
      Dump dump = reader_.read(read_all(*prepend(head, std::move(stream)), buffer_, kDumpBytesMax));
      const std::optional<std::int32_t> rank = rank_of(file);
      is_meant = true;
      if (!rank) throw FormatError("a dump does not hold its rank, so its name must end in that");
      struct stat status {};
      stat(file.c_str(), &status);
      const std::uint64_t written_us =
          status.st_mtim.tv_sec * std::uint64_t{1'000'000} + status.st_mtim.tv_nsec / 1000;
      dumps_.push_back(
          {file.string(), *rank, std::max<std::uint64_t>(written_us, 1), std::move(dump)});
    } catch (const NotADump&) {
      texts_.push_back(file);
    } catch (const FormatError& error) {
      rejects_.push_back({file, error.what(), is_meant});
      if (!is_meant) texts_.push_back(file);
    }
  }

  // Its head is enough to say what is wrong with it, should it turn out to be meant as a dump.
  void pass_over(const fs::path& file, std::string_view head) {
    Reject reject{file, head.empty() ? "the file is empty" : ""};
    try {
      reader_.read(head);
    } catch (const NotADump&) {
    } catch (const FormatError& error) {
      const bool is_cut_here = head.size() == kHeadBytes && contains(error.what(), "cut short");
      if (!is_cut_here) reject.cause = error.what();
    }
    rejects_.push_back(std::move(reject));
    if (!is_pickle(head) && !is_binary(head)) texts_.push_back(file);
  }

  void read_as_log(const fs::path& file) {
    try {
      Log log = read_log(*decompress(open_file(file)), trace_.catalog);
      ranks_named_ = std::max(ranks_named_, log.ranks_named);
      if (!log.is_a_log) return;
      log.path = file.string();
      if (!log.damage.empty()) trace_.unreadable.push_back(log.path + ": " + log.damage);
      logs_.push_back(std::move(log));
    } catch (const FormatError& error) {
      rejects_.push_back({file, error.what()});
    }
  }

  [[noreturn]] void refuse(const std::vector<fs::path>& paths, const std::vector<fs::path>& files) {
    const bool is_one_file = paths == files && files.size() == 1;
    std::stable_partition(rejects_.begin(), rejects_.end(),
                          [](const Reject& each) { return each.is_meant; });
    for (const Reject& reject : rejects_) {
      if (!reject.cause.empty() && (reject.is_meant || is_one_file || rank_of(reject.file))) {
        throw InputError(reject.message());
      }
    }
    const char* cause = files.empty() ? "the folder is empty"
                                      : "holds no tapes, Flight Recorder dumps or NCCL logs";
    if (!files.empty() && paths.front() == files.front()) {
      cause = "not a ranktape tape, a Flight Recorder dump or an NCCL log";
    }
    throw InputError(paths.front().string() + ": " + cause);
  }

  std::vector<JobRecord> jobs_of_dumps() {
    std::set<std::string> prefixes;
    std::set<std::int32_t> ranks;
    for (const DumpFile& file : dumps_) {
      prefixes.insert(prefix_of(file.path));
      ranks.insert(file.rank);
    }
    std::size_t strays = 0;
    for (const Reject& reject : rejects_) {
      const std::optional<std::int32_t> rank = rank_of(reject.file);
      const bool is_sibling = rank && prefixes.contains(prefix_of(reject.file)) &&
                              !ranks.contains(*rank) && !reject.cause.empty();
      if (!reject.is_meant && !is_sibling) {
        ++strays;
        continue;
      }
      trace_.unreadable.push_back(reject.message());
      if (rank && ranks.insert(*rank).second) {
        dumps_.push_back({.path = reject.file.string(), .rank = *rank, .is_unreadable = true});
      }
    }
    std::vector<JobRecord> jobs;
    jobs.push_back(assemble_dumps(std::move(dumps_), trace_.source));
    if (strays > 0) {
      trace_.source.notices.push_back(
          fmt::format("other files beside the dumps, not read: {}", strays));
    }
    return jobs;
  }

  std::vector<JobRecord> jobs_of_logs() {
    for (const Reject& reject : rejects_) {
      if (reject.is_meant) trace_.unreadable.push_back(reject.message());
    }
    logs_.front().ranks_named = ranks_named_;  // a stalled rank's own file holds no alarm
    return assemble_logs(std::move(logs_), trace_.catalog, trace_.source);
  }

  Trace trace_;
  DumpReader reader_{trace_.catalog};
  std::string buffer_;
  std::vector<DumpFile> dumps_;
  std::vector<Log> logs_;
  std::vector<fs::path> texts_;
  std::vector<Reject> rejects_;
  std::int32_t ranks_named_ = 0;
};

}  // namespace

bool holds_tapes(const std::vector<fs::path>& paths) {
  return std::ranges::any_of(
      paths, [](const fs::path& path) { return std::ranges::any_of(files_in(path), is_tape); });
}

Trace open_evidence(const std::vector<fs::path>& paths) {
  if (holds_tapes(paths)) return read_trace(paths);
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const fs::path& path : paths) {
    for (fs::path& file : files_in(path)) {
      std::error_code vanished;
      if (seen.insert(fs::canonical(file, vanished)).second) files.push_back(std::move(file));
    }
  }
  return Importer().run(paths, files);
}

}  // namespace ranktape
