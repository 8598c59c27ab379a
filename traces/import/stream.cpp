#include "traces/import/stream.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "traces/import/limits.hpp"

namespace ranktape::imports {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{64} << 10U;
constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::string_view kZstdMagic = "\x28\xb5\x2f\xfd";
constexpr std::string_view kZstdSkippableMagic = "\x50\x2a\x4d\x18";  // as pzstd begins

class FileStream : public Stream {
 public:
  explicit FileStream(const std::filesystem::path& path)
      : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file_ < 0) throw FormatError(std::strerror(errno));
  }
  ~FileStream() override { close(file_); }
  FileStream(const FileStream&) = delete;
  FileStream& operator=(const FileStream&) = delete;

  std::size_t read(char* into, std::size_t size) override {
    for (;;) {
      if (const ssize_t count = ::read(file_, into, size); count >= 0) return count;
      if (errno != EINTR) throw FormatError(std::strerror(errno));
    }
  }

 private:
  int file_;
};

class ByteStream : public Stream {
 public:
  explicit ByteStream(std::string_view bytes) : bytes_(bytes) {}

  std::size_t read(char* into, std::size_t size) override {
    const std::size_t count = bytes_.copy(into, size);
    bytes_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view bytes_;
};

class JoinedStream : public Stream {
 public:
  JoinedStream(std::string head, std::unique_ptr<Stream> rest)
      : head_(std::move(head)), first_(head_), rest_(std::move(rest)) {}

  std::size_t read(char* into, std::size_t size) override {
    const std::size_t count = first_.read(into, size);
    return count > 0 ? count : rest_->read(into, size);
  }

 private:
  std::string head_;
  ByteStream first_;
  std::unique_ptr<Stream> rest_;
};

// Members or frames may follow each other, as `cat a.gz b.gz` leaves them.
class Decompressor : public Stream {
 public:
  explicit Decompressor(std::unique_ptr<Stream> raw) : raw_(std::move(raw)) {}
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  std::size_t read(char* into, std::size_t size) final {
    for (;;) {
      if (input_.empty()) {
        input_ = {block_.data(), raw_->read(block_.data(), block_.size())};
        bytes_read_ += input_.size();
      }
      const bool has_ended = input_.empty();
      if (has_ended && is_between_frames_) return 0;
      if (const std::size_t count = step(into, std::min(size, kBlockBytes))) return count;
      if (has_ended && !is_between_frames_) fail("the compressed data is cut short");
    }
  }

 protected:
  // Takes from `input_`, and says how many bytes it wrote.
  virtual std::size_t step(char* into, std::size_t size) = 0;

  [[noreturn]] void fail(const std::string& cause) const {
    throw FormatError(bytes_read_ - input_.size(), cause);
  }

  std::string_view input_;
  bool is_between_frames_ = false;

 private:
  std::unique_ptr<Stream> raw_;
  std::string block_ = std::string(kBlockBytes, '\0');
  std::uint64_t bytes_read_ = 0;
};

class GzipStream : public Decompressor {
 public:
  explicit GzipStream(std::unique_ptr<Stream> raw) : Decompressor(std::move(raw)) {
    constexpr int kGzipWindow = MAX_WBITS + 16;
    if (inflateInit2(&state_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&state_); }

 private:
  std::size_t step(char* into, std::size_t size) override {
    if (is_between_frames_) inflateReset(&state_);
    state_.next_in = reinterpret_cast<const Bytef*>(input_.data());
    state_.avail_in = input_.size();
    state_.next_out = reinterpret_cast<Bytef*>(into);
    state_.avail_out = size;
    const int status = inflate(&state_, Z_NO_FLUSH);
    input_.remove_prefix(input_.size() - state_.avail_in);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      fail(std::string("gzip: ") + (state_.msg != nullptr ? state_.msg : zError(status)));
    }
    is_between_frames_ = status == Z_STREAM_END;
    return size - state_.avail_out;
  }

  z_stream state_{};
};

class ZstdStream : public Decompressor {
 public:
  explicit ZstdStream(std::unique_ptr<Stream> raw) : Decompressor(std::move(raw)) {
    if (state_ == nullptr) throw std::bad_alloc();
  }
  ~ZstdStream() override { ZSTD_freeDCtx(state_); }

 private:
  std::size_t step(char* into, std::size_t size) override {
    ZSTD_inBuffer in{input_.data(), input_.size(), 0};
    ZSTD_outBuffer out{into, size, 0};
    const std::size_t status = ZSTD_decompressStream(state_, &out, &in);
    input_.remove_prefix(in.pos);
    if (ZSTD_isError(status) != 0) fail(std::string("zstd: ") + ZSTD_getErrorName(status));
    is_between_frames_ = status == 0;
    return out.pos;
  }

  ZSTD_DCtx* state_ = ZSTD_createDCtx();
};

}  // namespace

std::size_t Stream::fill(char* into, std::size_t size) {
  std::size_t filled = 0;
  for (std::size_t count = 1; count > 0 && filled < size; filled += count) {
    count = read(into + filled, size - filled);
  }
  return filled;
}

std::unique_ptr<Stream> open_file(const std::filesystem::path& path) {
  return std::make_unique<FileStream>(path);
}

std::unique_ptr<Stream> open_bytes(std::string_view bytes) {
  return std::make_unique<ByteStream>(bytes);
}

std::unique_ptr<Stream> prepend(std::string head, std::unique_ptr<Stream> rest) {
  return std::make_unique<JoinedStream>(std::move(head), std::move(rest));
}

std::unique_ptr<Stream> decompress(std::unique_ptr<Stream> raw) {
  std::string magic(kZstdMagic.size(), '\0');
  magic.resize(raw->fill(magic.data(), magic.size()));
  std::unique_ptr<Stream> whole = prepend(magic, std::move(raw));
  if (magic.starts_with(kGzipMagic)) return std::make_unique<GzipStream>(std::move(whole));
  if (magic == kZstdMagic || magic == kZstdSkippableMagic) {
    return std::make_unique<ZstdStream>(std::move(whole));
  }
  return whole;
}

std::string_view read_all(Stream& stream, std::string& buffer, std::size_t bytes_max) {
  for (std::size_t size = 0;;) {
    if (size == buffer.size()) buffer.resize(std::min(2 * size + kBlockBytes, bytes_max + 1));
    const std::size_t count = stream.read(buffer.data() + size, buffer.size() - size);
    if (count == 0) return {buffer.data(), size};
    if ((size += count) > bytes_max) {
      throw FormatError(
          bytes_max, "it is larger than the limit of " + std::to_string(bytes_max >> 20U) + " MiB");
    }
  }
}

}  // namespace ranktape::imports
