#include "traces/reader.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "traces/codec.hpp"
#include "traces/segment_file.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

using SegmentPaths = std::multimap<std::uint32_t, fs::path>;  // by number; copies may repeat one

struct Found {
  std::map<std::uint64_t, SegmentPaths> tapes;
  std::vector<std::string> unreadable;
};

// How far a tape has been read.
struct Bookmark {
  std::uint32_t segment = 0;
  EventIndex first_event = 0;  // of that segment
  std::size_t bytes = 0;       // of its records
  EventIndex events = 0;       // without the one that stands for a last word
  std::uint64_t previous_us = 0;
  std::unordered_map<std::uint32_t, std::uint32_t> ids;
  bool knows_process = false;

  void begin_next_segment(EventIndex count) {
    ++segment;
    first_event = events = count;
    bytes = previous_us = 0;
  }
};
using Bookmarks = std::map<std::uint64_t, Bookmark>;

// Decodes one tape's segments into a trace, whose catalog numbers definitions its own way. Each
// reading goes on from where the last one ended.
class TapeDecoder {
 public:
  TapeDecoder(Tape& tape, Catalog& catalog, Bookmark& bookmark)
      : tape_(tape), catalog_(catalog), mark_(bookmark) {}

  void read(const SegmentPaths& paths) {
    // Damage may have been a copy in progress.
    if (!std::exchange(tape_.loss, "").empty()) mark_ = {};
    tape_.events.resize(mark_.events);
    for (auto at = paths.lower_bound(mark_.segment); at != paths.end() && tape_.loss.empty();) {
      const auto [path, contents] = longest_copy(paths, at->first);
      const bool follows = at->first == mark_.segment &&
                           contents.header.first_event == mark_.first_event &&
                           contents.records.size() >= mark_.bytes;
      std::string damage = contents.damage;
      try {
        decode(std::string_view(contents.records).substr(follows ? mark_.bytes : 0), follows);
      } catch (const DecodeError& error) {
        damage = std::string("is malformed: ") + error.what();
      }
      mark_.bytes = contents.records.size();
      mark_.events = tape_.events.size();
      at = paths.upper_bound(at->first);
      if (!follows) {
        tape_.loss = "the part before " + path.filename().string() + " is missing";
      } else if (!damage.empty()) {
        tape_.loss = path.filename().string() + " " + damage;
      } else if (contents.header.last_word != 0) {
        take_last_word(contents.header.last_word, path, at != paths.end());
      }
      if (at != paths.end()) mark_.begin_next_segment(tape_.events.size());
    }
    if (has_gap_) apply_gap();
  }

 private:
  static std::pair<fs::path, SegmentContents> longest_copy(const SegmentPaths& paths,
                                                           std::uint32_t number) {
    std::pair<fs::path, SegmentContents> best;
    for (auto [at, end] = paths.equal_range(number); at != end; ++at) {
      SegmentContents contents = read_segment(at->second);
      if (best.first.empty() || contents.records.size() > best.second.records.size()) {
        best = {at->second, std::move(contents)};
      }
    }
    return best;
  }

  // A segment that does not follow its predecessor only tells whose tape this is.
  void decode(std::string_view records, bool follows) {
    for (Decoder all(records); !all.at_end();) {
      const auto record = all.get<std::string_view>();
      Decoder decoder(record);
      const auto kind = decoder.get<std::uint8_t>();
      if (segment::is_event_kind(kind)) {
        if (!follows) return;
        Event& event = tape_.events.emplace_back(decode_event(record, mark_.previous_us));
        mark_.previous_us = event.time_us;
        has_gap_ |= event.as<Gap>() != nullptr;
        renumber(event.body);
      } else if (kind == Process::kKind) {
        decoder.get_fields(tape_.process);
        mark_.knows_process = true;
      } else if (kind == segment::kRestatedKind) {
        const Event event = decode_event(decoder.rest(), 0);
        if (const auto* identity = event.as<Identity>(); identity != nullptr && !follows) {
          tape_.process.rank = identity->rank;
          tape_.process.world_size = identity->world_size;
        }
      } else if (kind < segment::kRestatedKind) {
        const auto id = decoder.get<std::uint32_t>();
        if (Definition definition; decode_kind(kind, decoder, definition)) {
          renumber(definition);
          mark_.ids[id] = catalog_.intern_any(std::move(definition));
        }
      }
    }
  }

  // A reference to a kind of definition that this release does not know becomes "none".
  template <class Variant>
  void renumber(Variant& record) {
    const auto renumber_ref = [&](auto& ref) {
      const auto found = mark_.ids.find(ref.id);
      ref.id = found == mark_.ids.end() ? 0 : found->second;
      if (!catalog_.holds(ref)) ref.id = 0;
    };
    std::visit([&](auto& value) { for_each_ref(value, renumber_ref); }, record);
  }

  void take_last_word(std::uint64_t bits, const fs::path& path, bool has_successor) {
    const auto word = segment::LastWord::unpack(bits);
    if (!word) {
      tape_.loss = "its header is damaged";
    } else if (word->code == segment::LastWord::kGaveUp) {
      tape_.loss = "the recorder had to stop; the job's standard error says why";
    } else if (word->code == segment::LastWord::kContinued) {
      if (!has_successor) tape_.loss = "the part after " + path.filename().string() + " is missing";
    } else {
      tape_.events.push_back({0, word->time_ms * 1000, Exit{.signal = word->code}});
    }
  }

  void apply_gap() {
    const auto gap = std::find_if(tape_.events.begin(), tape_.events.end(),
                                  [](const Event& event) { return event.as<Gap>() != nullptr; });
    if (gap == tape_.events.end()) return;
    tape_.loss = "recording ended early: " + gap->as<Gap>()->reason;
    tape_.events.erase(gap, tape_.events.end());
  }

  Tape& tape_;
  Catalog& catalog_;
  Bookmark& mark_;
  bool has_gap_ = false;
};

// Tapes are told by their content. The name only decides whether a stranger is worth a mention.
bool find_segment(const fs::path& file, bool is_expected, Found& found) {
  try {
    if (const auto header = read_segment_header(file)) {
      found.tapes[header->tape].emplace(header->number, file);
      return true;
    }
    if (is_expected) {
      found.unreadable.push_back(
          file.string() + (fs::is_empty(file) ? ": the file is empty" : ": not a ranktape tape"));
    }
  } catch (const std::runtime_error& error) {
    if (is_expected) found.unreadable.emplace_back(error.what());
  }
  return false;
}

void find_segments(const fs::path& path, Found& found) {
  const std::vector<fs::path> files = files_in(path);
  const bool is_folder = files != std::vector{path};
  const std::size_t unreadable_before = found.unreadable.size();
  bool has_segment = false;
  for (const fs::path& file : files) {
    has_segment |= find_segment(file, !is_folder || file.extension() == segment::kExtension, found);
  }
  if (has_segment) return;
  if (found.unreadable.size() > unreadable_before)
    throw InputError(found.unreadable[unreadable_before]);
  throw InputError(path.string() + (files.empty() ? ": the folder is empty" : ": holds no tapes"));
}

void decode_tapes(Found found, Trace& trace, Bookmarks& bookmarks) {
  trace.unreadable = std::move(found.unreadable);
  std::map<std::uint64_t, Tape> known;
  for (Tape& tape : std::exchange(trace.tapes, {})) known[tape.id] = std::move(tape);
  // While a job runs, a launcher that is read later could know of an end that a tape, read
  // earlier, does not yet show. That would look like a kill.
  std::vector<std::pair<std::uint64_t, SegmentPaths>> in_order(found.tapes.begin(),
                                                               found.tapes.end());
  std::stable_partition(in_order.begin(), in_order.end(), [](const auto& entry) {
    return is_launcher_file(entry.second.begin()->second);
  });
  for (const auto& [id, segments] : in_order) {
    if (!known.contains(id)) bookmarks[id] = {};
    Tape& tape = known.try_emplace(id, Tape{id}).first->second;
    // The ranks of a job have tapes of about one length, and growing one copies it.
    if (tape.events.empty() && !trace.tapes.empty()) {
      const std::size_t length = trace.tapes.back().events.size();
      tape.events.reserve(length + length / 16);
    }
    try {
      TapeDecoder(tape, trace.catalog, bookmarks[id]).read(segments);
    } catch (const InputError& error) {
      tape.loss = error.what();
    }
    if (bookmarks[id].knows_process) {
      trace.tapes.push_back(std::move(tape));
    } else {
      trace.unreadable.push_back(tape.loss.empty() ? segments.begin()->second.string() +
                                                         ": it does not say who wrote it"
                                                   : tape.loss);
    }
  }
  if (trace.tapes.empty() && !trace.unreadable.empty()) throw InputError(trace.unreadable.front());
  std::sort(trace.tapes.begin(), trace.tapes.end(), [](const Tape& one, const Tape& other) {
    return std::tie(one.process.start_us, one.id) < std::tie(other.process.start_us, other.id);
  });
}

Trace decode_tapes(Found found) {
  Trace trace;
  Bookmarks bookmarks;
  decode_tapes(std::move(found), trace, bookmarks);
  return trace;
}

Found find_segments(const std::vector<fs::path>& files) {
  Found found;
  for (const fs::path& file : files) find_segment(file, true, found);
  return found;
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

Trace read_trace(const std::vector<fs::path>& paths) {
  Found found;
  for (const fs::path& path : paths) find_segments(path, found);
  return decode_tapes(std::move(found));
}

Trace read_tapes(const std::vector<fs::path>& files) { return decode_tapes(find_segments(files)); }

struct GrowingTrace::State {
  Trace trace;
  Bookmarks bookmarks;
};

GrowingTrace::GrowingTrace() : state_(std::make_unique<State>()) {}
GrowingTrace::~GrowingTrace() = default;

const Trace& GrowingTrace::read(const std::vector<fs::path>& files) {
  decode_tapes(find_segments(files), state_->trace, state_->bookmarks);
  return state_->trace;
}

}  // namespace ranktape
