#include "traces/tape_files.hpp"

#include <algorithm>

#include "traces/reader.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

class Finder {
 public:
  // Tapes are told by their content. The name only decides whether a stranger is worth a mention.
  bool add_file(const fs::path& file, bool is_expected) {
    try {
      if (const auto header = read_segment_header(file)) {
        TapeFiles& tape = tapes_.try_emplace(header->tape, TapeFiles{header->tape}).first->second;
        if (header->form != kAbridgedForm) {
          tape.segments.emplace(header->number, file);
        } else if (!tape.abridged || tape.abridged->first < header->number) {
          tape.abridged = {header->number, file};
        }
        return true;
      }
      if (is_expected) {
        unreadable_.push_back(
            file.string() + (fs::is_empty(file) ? ": the file is empty" : ": not a ranktape tape"));
      }
    } catch (const std::runtime_error& error) {
      if (is_expected) unreadable_.emplace_back(error.what());
    }
    return false;
  }

  void add_path(const fs::path& path) {
    const std::vector<fs::path> files = files_in(path);
    const bool is_folder = files.size() != 1 || files.front() != path;
    const std::size_t unreadable_before = unreadable_.size();
    bool has_segment = false;
    for (const fs::path& file : files) {
      has_segment |= add_file(file, !is_folder || file.extension() == segment::kExtension);
    }
    if (has_segment) return;
    if (unreadable_.size() > unreadable_before) throw InputError(unreadable_[unreadable_before]);
    throw InputError(path.string() +
                     (files.empty() ? ": the folder is empty" : ": holds no tapes"));
  }

  TraceFiles take() {
    TraceFiles found{{}, std::move(unreadable_)};
    for (auto& [id, tape] : tapes_) found.tapes.push_back(std::move(tape));
    std::stable_partition(found.tapes.begin(), found.tapes.end(),
                          [](const TapeFiles& tape) { return is_launcher_file(tape.first()); });
    return found;
  }

 private:
  std::map<std::uint64_t, TapeFiles> tapes_;
  std::vector<std::string> unreadable_;
};

std::uint64_t events_in(const SegmentContents& contents) {
  const Columns& columns = contents.columns;
  if (contents.header.form != kAbridgedForm) return columns.sequence.size();
  const ColumnCursor cursor(columns);
  std::uint64_t count = 0;
  for (const std::uint32_t number : columns.sequence) {
    const Shape& shape = cursor.shapes()[number];
    count += shape.kind == Omitted::kKind ? events_in(*shape.decode().as<Omitted>()) : 1;
  }
  return count;
}

}  // namespace

std::uint64_t events_in(const Omitted& omitted) {
  std::uint64_t count = 0;
  for (const Tally& tally : omitted.tallies)
    count += tally.what == Counted::events ? tally.count : 0;
  return count;
}

bool TraceFiles::has_dropped_segments() const {
  return std::ranges::any_of(tapes,
                             [](const TapeFiles& tape) { return tape.abridged.has_value(); });
}

TraceFiles find_tapes(const std::vector<fs::path>& paths) {
  Finder finder;
  for (const fs::path& path : paths) finder.add_path(path);
  return finder.take();
}

TraceFiles find_tapes_among(const std::vector<fs::path>& files) {
  Finder finder;
  for (const fs::path& file : files) finder.add_file(file, true);
  return finder.take();
}

const Columns* SegmentChain::next() {
  if (is_over_) return nullptr;
  is_over_ = true;
  try {
    read_next();
    return path_.empty() ? nullptr : &contents_.columns;
  } catch (const InputError& error) {
    loss_ = error.what();
  } catch (const DecodeError& error) {
    give_up(error);
  }
  return nullptr;
}

void SegmentChain::give_up(const DecodeError& error) {
  is_over_ = true;
  last_word_.reset();
  loss_ = path_.filename().string() + " is malformed: " + error.what();
}

void SegmentChain::read_next() {
  place_ = next_;
  path_.clear();
  const auto& segments = files_.segments;
  std::uint32_t number = 0;
  if (files_.abridged && place_.segment <= files_.abridged->first) {
    std::tie(number, path_) = *files_.abridged;
    contents_ = read_segment(path_, times_);
    follows_ = place_.segment == 0 && contents_.header.form == kAbridgedForm;
  } else {
    const auto first = segments.lower_bound(place_.segment);
    if (first == segments.end()) return;
    number = first->first;
    const auto length_of = [](const Columns& columns) {
      return std::pair(columns.sequence.size(), columns.preface.size());
    };
    for (auto [at, end] = segments.equal_range(number); at != end; ++at) {
      SegmentContents copy = read_segment(at->second, times_);
      if (at != first && length_of(copy.columns) <= length_of(contents_.columns)) continue;
      contents_ = std::move(copy);
      path_ = at->second;
    }
    follows_ = number == place_.segment;
  }
  follows_ &= contents_.header.first_event == place_.first_event;
  next_ = {number + 1, place_.first_event + events_in(contents_)};

  const bool has_successor = segments.upper_bound(number) != segments.end();
  if (!follows_) {
    loss_ = "the part before " + path_.filename().string() + " is missing";
    contents_.columns.sequence.clear();
  } else if (!contents_.damage.empty()) {
    loss_ = path_.filename().string() + " " + contents_.damage;
  } else if (contents_.header.last_word != 0) {
    take_last_word(has_successor);
  }
  is_over_ = !loss_.empty() || !has_successor;
}

void SegmentChain::take_last_word(bool has_successor) {
  const auto word = segment::LastWord::unpack(contents_.header.last_word);
  if (!word) {
    loss_ = "its header is damaged";
  } else if (word->code == segment::LastWord::kGaveUp) {
    loss_ = "the recorder had to stop; the job's standard error says why";
  } else if (word->code != segment::LastWord::kContinued) {
    last_word_ = Event{0, word->time_ms * 1000, Exit{.signal = word->code}};
  } else if (!has_successor) {
    loss_ = "the part after " + path_.filename().string() + " is missing";
  }
}

}  // namespace ranktape
