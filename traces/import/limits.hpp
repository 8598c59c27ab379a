// Dumps and logs come from anywhere. These bounds lie far above anything real.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace ranktape::imports {

// Sizes are after decompression.
inline constexpr std::size_t kDumpBytesMax = std::size_t{512} << 20U;
inline constexpr std::uint64_t kLogBytesMax = std::uint64_t{16} << 30U;
// Text that has not mentioned NCCL within this many bytes is no log of it.
inline constexpr std::uint64_t kLogPreambleBytesMax = std::uint64_t{256} << 20U;
inline constexpr std::size_t kLineBytesMax = std::size_t{1} << 20U;
// In one log: the communicators of all processes, and likewise the watchdog's reports.
inline constexpr std::size_t kLoggedFactsMax = std::size_t{4} << 20U;
inline constexpr std::size_t kDepthMax = 64;
inline constexpr std::size_t kValuesMax = std::size_t{32} << 20U;  // in one dump
inline constexpr std::size_t kMemoSlotsMax = std::size_t{16} << 20U;
// A pickle can name one value many times. This many values may be visited for each of its bytes.
inline constexpr std::size_t kVisitsPerByteMax = 16;
inline constexpr std::int32_t kRanksMax = 1 << 20;
inline constexpr std::size_t kEntriesMax = std::size_t{1} << 20U;  // in one dump
inline constexpr std::size_t kGroupsMax = std::size_t{1} << 16U;   // of one rank
// Of all members of all groups, after the calls that say nothing new are left out.
inline constexpr std::size_t kCallsKeptMax = std::size_t{4} << 20U;
// Longer names of operations, groups, functions and files are cut.
inline constexpr std::size_t kNameBytesMax = 512;

// Why a file cannot be read. Whoever opened the file adds its name.
struct FormatError : std::runtime_error {
  using std::runtime_error::runtime_error;
  FormatError(std::uint64_t offset, const std::string& cause)
      : std::runtime_error("at byte " + std::to_string(offset) + ": " + cause) {}
};

}  // namespace ranktape::imports
