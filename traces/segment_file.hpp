// Reads a segment file of either form, and seals one.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "traces/columns.hpp"
#include "traces/segment.hpp"

namespace ranktape {

// Nothing if the file is no segment. Throws InputError if it cannot be read, if its header is
// damaged, or if it is of a later format.
std::optional<segment::Header> read_segment_header(const std::filesystem::path& path);

// A sealed segment that stands for the first so many of its tape, and has their number less one.
inline constexpr auto kAbridgedForm = static_cast<segment::Form>(2);

// By its name alone, to spare reading the other tapes.
bool is_launcher_file(const std::filesystem::path& path);

struct SegmentContents {
  segment::Header header;
  Columns columns;     // of the good records
  std::string damage;  // what ended them early; empty if nothing did
};

enum class Times : std::uint8_t { wanted, unwanted };  // nor CUDA events' numbers, then

// Throws as read_segment_header does, and also for a file that is no segment.
SegmentContents read_segment(const std::filesystem::path& path, Times times = Times::wanted);

// The bytes of a file, in the header's form: sealed or abridged.
std::string pack_segment(segment::Header header, const Columns& columns);

// Writes the sealed form of `from`, whose writer has finished with it, to `to`, which may be the
// same path. Readers see either form, whole. Returns false, having changed nothing, if the segment
// is damaged: its remains are worth keeping as they are. Throws if it cannot write.
bool seal_segment(const std::filesystem::path& from, const std::filesystem::path& to);

// Replaces `path` with a private file of these bytes, in one step. Throws if it cannot.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace ranktape
