#include "traces/segment_file.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "traces/codec.hpp"
#include "traces/reader.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr int kCompressionLevel = 3;

std::string read_file(const fs::path& path, std::size_t bytes_max) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw InputError(path.string() + ": " + std::strerror(errno));
  std::string bytes(std::clamp<off_t>(lseek(file, 0, SEEK_END), 0, static_cast<off_t>(bytes_max)),
                    '\0');
  std::size_t size = 0;
  ssize_t count = 1;
  while (size < bytes.size() && count > 0) {
    count = pread(file, bytes.data() + size, bytes.size() - size, static_cast<off_t>(size));
    if (count > 0) size += count;
  }
  const int error = errno;
  close(file);
  if (count < 0) throw InputError(path.string() + ": " + std::strerror(error));
  bytes.resize(size);
  return bytes;
}

template <class T>
T load(std::string_view bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

template <class T>
void append_raw(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::optional<segment::Header> parse_header(std::string_view bytes, const fs::path& path) {
  if (!bytes.starts_with({segment::kMagic.data(), segment::kMagic.size()})) return std::nullopt;
  if (bytes.size() < sizeof(segment::Header)) {
    throw InputError(path.string() + ": cut short within its header");
  }
  const auto header = load<segment::Header>(bytes);
  if (header.check != header.expected_check()) {
    throw InputError(path.string() + ": its header is damaged");
  }
  if (header.version > segment::kVersion) {
    throw InputError(path.string() + ": tape format " + std::to_string(header.version) +
                     " needs a later ranktape than " RANKTAPE_VERSION);
  }
  return header;
}

void read_open(std::string_view file, SegmentContents& contents) {
  std::size_t at = sizeof(segment::Header);
  for (;;) {
    if (file.size() < at + segment::kFrameBytes) break;
    const auto frame = load<std::uint64_t>(file.substr(at));
    if (frame == 0) return;
    const std::string_view record =
        file.substr(at + segment::kFrameBytes, segment::length_in(frame));
    if (record.size() < segment::length_in(frame)) break;
    if (record.empty() || segment::frame_of(record) != frame) {
      contents.damage = "is damaged at byte " + std::to_string(at);
      return;
    }
    Encoder(contents.records).put(record);
    at += segment::kFrameBytes + segment::padded(record.size());
  }
  contents.damage = "is cut short after byte " + std::to_string(std::min(at, file.size()));
}

void read_sealed(std::string_view file, SegmentContents& contents) {
  file.remove_prefix(sizeof(segment::Header));
  if (file.size() >= sizeof(segment::Seal)) {
    const auto seal = load<segment::Seal>(file);
    file.remove_prefix(sizeof seal);
    if (seal.plain_bytes <= segment::kBytesMax && hash_text(file, seal.plain_bytes) == seal.check) {
      std::string& plain = contents.records;
      plain.resize(seal.plain_bytes);
      if (ZSTD_decompress(plain.data(), plain.size(), file.data(), file.size()) == plain.size()) {
        return;
      }
      plain.clear();
    }
  }
  contents.damage = "is cut short or damaged: its checksum does not match";
}

}  // namespace

std::optional<segment::Header> read_segment_header(const fs::path& path) {
  return parse_header(read_file(path, sizeof(segment::Header)), path);
}

bool is_launcher_file(const fs::path& path) {
  return path.filename().string().starts_with("launcher-");
}

SegmentContents read_segment(const fs::path& path) {
  const std::string file = read_file(path, segment::kBytesMax);
  const auto header = parse_header(file, path);
  if (!header) throw InputError(path.string() + ": not a ranktape tape");
  SegmentContents contents{*header};
  if (header->form == segment::Form::sealed) {
    read_sealed(file, contents);
  } else {
    read_open(file, contents);
  }
  return contents;
}

bool seal_segment(const fs::path& from, const fs::path& to) {
  SegmentContents contents = read_segment(from);
  if (!contents.damage.empty()) return false;
  const std::string& plain = contents.records;
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  const std::size_t size =
      ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), kCompressionLevel);
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  packed.resize(size);

  contents.header.form = segment::Form::sealed;
  contents.header.check = contents.header.expected_check();
  std::string file;
  append_raw(file, contents.header);
  append_raw(file, segment::Seal{plain.size(), hash_text(packed, plain.size())});
  replace_file(to, file + packed);
  return true;
}

void replace_file(const fs::path& path, std::string_view bytes) {
  const std::string partial = path.string() + std::string(segment::kPartialExtension);
  const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  int error = file < 0 ? errno : 0;
  while (error == 0 && !bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count >= 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) error = errno;
  }
  if (file >= 0 && close(file) != 0 && error == 0) error = errno;
  if (error == 0 && rename(partial.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    unlink(partial.c_str());
    throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
  }
}

}  // namespace ranktape
