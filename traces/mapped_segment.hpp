// An open segment, mapped for writing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "traces/segment.hpp"

namespace ranktape {

// Space is reserved before it is touched, so a full disk is a std::system_error and not a signal.
class MappedSegment {
 public:
  // The file gets its name at `publish`, once it can be read.
  MappedSegment(std::string path, segment::Header header);
  ~MappedSegment();
  MappedSegment(const MappedSegment&) = delete;
  MappedSegment& operator=(const MappedSegment&) = delete;

  void append(std::string_view record);
  void publish();
  std::size_t size() const { return size_; }

  // Async-signal-safe.
  void set_last_word(segment::LastWord word) noexcept;

 private:
  std::string partial_path() const;
  void reserve(std::size_t bytes);
  void close() noexcept;

  std::string path_;
  bool is_published_ = false;
  int file_ = -1;
  std::uint64_t inode_ = 0;
  char* base_ = nullptr;
  std::size_t size_ = 0;
  std::size_t reserved_ = 0;
};

}  // namespace ranktape
