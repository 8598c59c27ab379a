#include "runtime/launch/sight/tape_tail.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace ranktape {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{64} << 10U;

}  // namespace

bool TapeTail::follow(const std::filesystem::path& segment) {
  const int file = open(segment.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  const EventIndex before = events_;
  segment::Header header;
  if (pread(file, &header, sizeof header, 0) == sizeof header &&
      header.form == segment::Form::open) {
    if (segment != segment_) {
      segment_ = segment;
      offset_ = sizeof header;
      events_ = header.first_event;
    }
    last_word_ = segment::LastWord::unpack(header.last_word);
    if (last_word_ && last_word_->code == segment::LastWord::kContinued) last_word_.reset();
    count_new_records(file);
  }
  close(file);
  return events_ != before;
}

void TapeTail::count_new_records(int file) {
  std::string chunk;
  for (std::size_t wanted = segment::kFrameBytes;;) {
    chunk.resize(wanted);
    if (pread(file, chunk.data(), wanted, static_cast<off_t>(offset_)) < 0) return;
    for (std::string_view rest = chunk;;) {
      std::uint64_t frame = 0;
      if (rest.size() < sizeof frame) {
        wanted = kChunkBytes;
        break;
      }
      std::memcpy(&frame, rest.data(), sizeof frame);
      const std::size_t length = segment::length_in(frame);
      const std::size_t bytes = sizeof frame + segment::padded(length);
      if (length == 0 || offset_ + bytes > segment::kBytesMax) return;
      if (rest.size() < bytes) {
        wanted = std::max(bytes, kChunkBytes);
        break;
      }
      // A read can overtake the writer. The record is whole by the next call.
      const std::string_view record = rest.substr(sizeof frame, length);
      if (segment::frame_of(record) != frame) return;
      // A kind from 128 on takes two bytes, of which the first is the kind itself.
      if (segment::is_event_kind(static_cast<std::uint8_t>(record.front()))) ++events_;
      offset_ += bytes;
      rest.remove_prefix(bytes);
    }
    chunk.clear();  // so that what lies past the file's end reads as an empty frame
  }
}

}  // namespace ranktape
