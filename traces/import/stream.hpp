// A file's bytes, with gzip or zstd taken off.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace ranktape::imports {

class Stream {
 public:
  virtual ~Stream() = default;

  // At least one byte, unless the stream has ended. Throws FormatError.
  virtual std::size_t read(char* into, std::size_t size) = 0;
  // Stops short only at the end.
  std::size_t fill(char* into, std::size_t size);
};

std::unique_ptr<Stream> open_file(const std::filesystem::path& path);
// The bytes must outlive the stream.
std::unique_ptr<Stream> open_bytes(std::string_view bytes);

// Tells compression by content. What a cut-off file holds is delivered before the error.
std::unique_ptr<Stream> decompress(std::unique_ptr<Stream> raw);

// Puts back bytes that have been read.
std::unique_ptr<Stream> prepend(std::string head, std::unique_ptr<Stream> rest);

// The rest of the stream, inside `buffer`, which may be used again. Throws past `bytes_max`.
std::string_view read_all(Stream& stream, std::string& buffer, std::size_t bytes_max);

}  // namespace ranktape::imports
