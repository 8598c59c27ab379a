#include "traces/mapped_segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

namespace ranktape {
namespace {

constexpr std::size_t kGrowthBytesMin = std::size_t{16} << 10U;
constexpr std::size_t kGrowthBytesMax = std::size_t{1} << 20U;
// The caller's lock cannot be released before the record has reached the cache.
constexpr std::size_t kPrefetchBytes = 256;

[[noreturn]] void fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

void store(char* at, std::uint64_t value) {
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at)).store(value, std::memory_order_release);
}

std::uint64_t inode_of(int file) {
  struct stat status {};
  return fstat(file, &status) == 0 ? status.st_ino : 0;
}

// Pages that a write brings in come several at once, and cost less than a fault for each. Larger
// pieces would come from memory that a virtual machine has yet to get from its host.
// If this fails, the faults do the work.
void bring_in(int file, std::size_t begin, std::size_t end) {
  static std::array<char, std::size_t{32} << 10U> zeros;  // if const, the binary would hold them
  for (std::size_t at = begin; at < end; at += zeros.size()) {
    const std::size_t bytes = std::min(end - at, zeros.size());
    if (pwrite(file, zeros.data(), bytes, static_cast<off_t>(at)) < 0) return;
  }
}

}  // namespace

MappedSegment::MappedSegment(std::string path, segment::Header header) : path_(std::move(path)) {
  file_ = open(partial_path().c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file_ < 0) fail(errno, "cannot create " + path_);
  inode_ = inode_of(file_);
  try {
    void* base = mmap(nullptr, segment::kBytesMax, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    if (base == MAP_FAILED) fail(errno, "cannot map " + path_);
    base_ = static_cast<char*>(base);
    reserve(sizeof header + segment::kFrameBytes);
  } catch (...) {
    close();
    throw;
  }
  header.check = header.expected_check();
  std::memcpy(base_, &header, sizeof header);
  size_ = sizeof header;
}

MappedSegment::~MappedSegment() { close(); }

void MappedSegment::append(std::string_view record) {
  const std::size_t end = size_ + segment::kFrameBytes + segment::padded(record.size());
  // An empty frame tells the end from a cut.
  if (end + segment::kFrameBytes > reserved_) reserve(end + segment::kFrameBytes);
  __builtin_prefetch(base_ + end + kPrefetchBytes, 1);
  std::memcpy(base_ + size_ + segment::kFrameBytes, record.data(), record.size());
  store(base_ + size_, segment::frame_of(record));
  size_ = end;
}

void MappedSegment::publish() {
  if (std::rename(partial_path().c_str(), path_.c_str()) != 0) fail(errno, "cannot name " + path_);
  is_published_ = true;
}

void MappedSegment::set_last_word(segment::LastWord word) noexcept {
  store(base_ + offsetof(segment::Header, last_word), word.pack());
}

std::string MappedSegment::partial_path() const {
  return path_ + std::string(segment::kPartialExtension);
}

void MappedSegment::reserve(std::size_t bytes) {
  // A job that closes every descriptor may since have given our number to a file of its own.
  if (inode_of(file_) != inode_) fail(EBADF, "the job closed " + path_);
  // Growing past the file-size limit raises SIGXFSZ, which would end the job.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const std::size_t ceiling = std::min<std::size_t>(limit.rlim_cur, segment::kBytesMax);
  if (bytes > ceiling) fail(EFBIG, "cannot grow " + path_);

  const std::size_t growth = std::clamp(reserved_, kGrowthBytesMin, kGrowthBytesMax);
  const std::size_t target = std::min(std::max(bytes, reserved_ + growth), ceiling);
  int error = EINTR;
  while (error == EINTR) {
    error = posix_fallocate(file_, static_cast<off_t>(reserved_),
                            static_cast<off_t>(target - reserved_));
  }
  if (error != 0) fail(error, "cannot grow " + path_);
  if (growth == kGrowthBytesMax) bring_in(file_, reserved_, target);
  reserved_ = target;
}

void MappedSegment::close() noexcept {
  if (base_ != nullptr) munmap(base_, segment::kBytesMax);
  if (inode_of(file_) == inode_) ::close(file_);
  if (!is_published_) unlink(partial_path().c_str());
}

}  // namespace ranktape
