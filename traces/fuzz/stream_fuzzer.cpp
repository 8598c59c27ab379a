// Our handling of gzip's members and zstd's frames.
#include <cstdint>

#include "traces/import/limits.hpp"
#include "traces/import/stream.hpp"

using namespace ranktape::imports;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string buffer;
  try {
    read_all(*decompress(open_bytes({reinterpret_cast<const char*>(data), size})), buffer,
             std::size_t{1} << 20U);
  } catch (const FormatError&) {
  }
  return 0;
}
