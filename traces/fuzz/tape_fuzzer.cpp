// The tape readers. Checksums stop nearly every change to a segment, so an input that is not one is
// taken as a segment's records, or its columns, and gets valid checksums.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "traces/codec.hpp"
#include "traces/job.hpp"
#include "traces/long/long_trace.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"

using namespace ranktape;

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t size_max);

namespace {

std::filesystem::path file_of(std::string_view bytes) {
  static const int file = memfd_create("tape", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  return "/proc/self/fd/" + std::to_string(file);
}

std::string open_segment_of(std::string_view records) {
  segment::Header header;
  header.check = header.expected_check();
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  try {
    for (Decoder all(records); !all.at_end();) {
      const auto record = all.get<std::string_view>();
      const std::uint64_t frame = segment::frame_of(record);
      bytes.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(record);
      bytes.resize(segment::padded(bytes.size()));
    }
  } catch (const DecodeError&) {
  }
  return bytes.append(segment::kFrameBytes, '\0');
}

constexpr char kSealed = 'S';
constexpr char kAbridged = 'A';

std::array<std::string*, 6> texts_of(Columns& columns) {
  return {&columns.preface,     &columns.shapes, &columns.targets,
          &columns.cuda_events, &columns.times,  &columns.long_times};
}

std::string sealed_segment_of(std::string_view plain) {
  Columns columns;
  try {
    Decoder all(plain.substr(1));
    for (std::string* text : texts_of(columns)) all.get(*text);
    while (!all.at_end()) columns.sequence.push_back(all.get<std::uint8_t>());
  } catch (const DecodeError&) {
  }
  return pack_segment({.form = plain[0] == kSealed ? segment::Form::sealed : kAbridgedForm},
                      columns);
}

std::string columns_of(SegmentContents contents) {
  std::string plain(1, contents.header.form == kAbridgedForm ? kAbridged : kSealed);
  Encoder encoder(plain);
  for (const std::string* text : texts_of(contents.columns)) encoder.put(*text);
  for (const std::uint32_t number : contents.columns.sequence) encoder.put(number);
  return plain;
}

std::string records_of(const Columns& columns) {
  std::string records = columns.preface;
  ColumnCursor cursor(columns);
  for (const std::uint32_t number : columns.sequence) {
    const Shape& shape = cursor.shapes()[number];
    std::string record;
    shape.write(1, cursor.take_operand(shape), record);
    Encoder(records).put(record);
  }
  return records;
}

bool is_segment(std::string_view bytes) {
  return bytes.starts_with({segment::kMagic.data(), segment::kMagic.size()});
}

std::string segment_of(std::string_view bytes) {
  if (is_segment(bytes)) return std::string(bytes);
  const bool has_columns = bytes.starts_with(kSealed) || bytes.starts_with(kAbridged);
  return has_columns ? sealed_segment_of(bytes) : open_segment_of(bytes);
}

void read_every_other_epoch(const std::filesystem::path& file) {
  LongTrace trace(find_tapes_among({file}));
  std::vector<EpochSet> kept;
  for (const Attempt& attempt : trace.attempts()) {
    EpochSet& epochs = kept.emplace_back(attempt.epochs.size());
    for (std::size_t at = 1; at < epochs.size(); at += 2) epochs[at] = true;
  }
  trace.read(kept);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  try {
    const std::filesystem::path file = file_of(segment_of(bytes));
    split_into_jobs(read_tapes({file}));
    read_every_other_epoch(file);
  } catch (const InputError&) {
  }
  return 0;
}

// Half of the time, turns a segment into its records or its columns.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t size_max, unsigned seed) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    if (is_segment(bytes) && seed % 2 == 0) {
      const SegmentContents contents = read_segment(file_of(bytes));
      const std::string plain = seed % 4 == 0 ? records_of(contents.columns) : columns_of(contents);
      return plain.copy(reinterpret_cast<char*>(data), size_max);
    }
  } catch (const std::runtime_error&) {
  }
  return LLVMFuzzerMutate(data, size, size_max);
}
