// The tape reader. Checksums stop nearly every change to a segment, so an input that is not one is
// taken as a segment's records, and gets valid checksums.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "traces/codec.hpp"
#include "traces/job.hpp"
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

std::string segment_of(std::string_view records) {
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

bool is_segment(std::string_view bytes) {
  return bytes.starts_with({segment::kMagic.data(), segment::kMagic.size()});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  try {
    split_into_jobs(read_tapes({file_of(is_segment(bytes) ? bytes : segment_of(bytes))}));
  } catch (const InputError&) {
  }
  return 0;
}

// Half of the time, turns a segment into its records.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t size_max, unsigned seed) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    if (is_segment(bytes) && seed % 2 == 0) {
      return read_segment(file_of(bytes)).records.copy(reinterpret_cast<char*>(data), size_max);
    }
  } catch (const InputError&) {
  }
  return LLVMFuzzerMutate(data, size, size_max);
}
