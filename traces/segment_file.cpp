#include "traces/segment_file.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "traces/codec.hpp"
#include "traces/reader.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr int kCompressionLevel = 3;
constexpr int kMatchesOnlyLevel = -1;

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

// Returns the damage.
std::string read_open(std::string_view file, ColumnBuilder& builder) {
  std::size_t at = sizeof(segment::Header);
  for (;;) {
    if (file.size() < at + segment::kFrameBytes) break;
    const auto frame = load<std::uint64_t>(file.substr(at));
    if (frame == 0) return "";
    const std::string_view record =
        file.substr(at + segment::kFrameBytes, segment::length_in(frame));
    if (record.size() < segment::length_in(frame)) break;
    if (record.empty() || segment::frame_of(record) != frame) {
      return "is damaged at byte " + std::to_string(at);
    }
    builder.add(record);
    at += segment::kFrameBytes + segment::padded(record.size());
  }
  return "is cut short after byte " + std::to_string(std::min(at, file.size()));
}

std::string compress(std::string_view plain, int level = kCompressionLevel) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  const std::size_t size = ZSTD_compressCCtx(context.get(), packed.data(), packed.size(),
                                             plain.data(), plain.size(), level);
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  packed.resize(size);
  return packed;
}

// Many fingerprints make the shapes long. Huffman codes shorten those little, and undoing them
// would be a quarter of a check's time.
std::string compress_shapes(std::string_view shapes) {
  constexpr std::size_t kLongBytes = 16 << 10;
  std::string small = compress(shapes);
  if (small.size() < kLongBytes) return small;
  std::string quick = compress(shapes, kMatchesOnlyLevel);
  return quick.size() <= small.size() + small.size() / 8 ? quick : small;
}

std::string decompress(std::string_view packed, std::uint64_t size) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  if (size > segment::kBytesMax) throw DecodeError("a size is out of range");
  std::string plain(size, '\0');
  if (ZSTD_decompressDCtx(context.get(), plain.data(), size, packed.data(), packed.size()) != size)
    throw DecodeError("it does not decompress");
  return plain;
}

template <class Narrow>
std::string narrowed(const std::vector<std::uint32_t>& numbers) {
  const std::vector<Narrow> narrow(numbers.begin(), numbers.end());
  return {reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(Narrow)};
}

template <class Narrow>
std::vector<std::uint32_t> widened(std::string_view bytes) {
  std::vector<std::uint32_t> numbers(bytes.size() / sizeof(Narrow));
  // In blocks of a fixed length, which the compiler turns into vector instructions.
  std::array<Narrow, 32> block{};
  std::size_t at = 0;
  for (; at + block.size() <= numbers.size(); at += block.size()) {
    std::memcpy(block.data(), bytes.data() + at * sizeof(Narrow), sizeof block);
    std::copy(block.begin(), block.end(), numbers.data() + at);
  }
  for (; at < numbers.size(); ++at) numbers[at] = load<Narrow>(bytes.substr(at * sizeof(Narrow)));
  return numbers;
}

Columns unpack_columns(Decoder packed, Times times) {
  const auto next = [&] {
    const auto size = packed.get<std::uint64_t>();
    return decompress(packed.get<std::string_view>(), size);
  };
  const auto width = packed.get<std::uint8_t>();
  if (width != 1 && width != 2 && width != 4) throw DecodeError("a width is out of range");
  Columns columns{next(), next()};
  columns.sequence = width == 1   ? widened<std::uint8_t>(next())
                     : width == 2 ? widened<std::uint16_t>(next())
                                  : widened<std::uint32_t>(next());
  columns.targets = next();
  if (times == Times::unwanted) return columns;
  columns.cuda_events = next();
  columns.times = next();
  columns.long_times = next();
  return columns;
}

void read_body(std::string_view file, Times times, ColumnBuilder& builder,
               SegmentContents& contents) {
  if (contents.header.form == segment::Form::open) {
    contents.damage = read_open(file, builder);
    return;
  }
  file.remove_prefix(sizeof(segment::Header));
  const bool has_seal = file.size() >= sizeof(segment::Seal);
  const segment::Seal seal = has_seal ? load<segment::Seal>(file) : segment::Seal{};
  if (has_seal) file.remove_prefix(sizeof seal);
  if (!has_seal || hash_text(file, seal.plain_bytes) != seal.check) {
    contents.damage = "is cut short or damaged: its checksum does not match";
  } else if (contents.header.version > 1) {
    contents.columns = unpack_columns(Decoder(file), times);
  } else {
    const std::string records = decompress(file, seal.plain_bytes);
    for (Decoder all(records); !all.at_end();) builder.add(all.get<std::string_view>());
  }
}

}  // namespace

std::optional<segment::Header> read_segment_header(const fs::path& path) {
  return parse_header(read_file(path, sizeof(segment::Header)), path);
}

bool is_launcher_file(const fs::path& path) {
  return path.filename().string().starts_with("launcher-");
}

SegmentContents read_segment(const fs::path& path, Times times) {
  const std::string file = read_file(path, segment::kBytesMax);
  const auto header = parse_header(file, path);
  if (!header) throw InputError(path.string() + ": not a ranktape tape");
  SegmentContents contents{*header};
  ColumnBuilder builder;
  try {
    read_body(file, times, builder, contents);
  } catch (const DecodeError& error) {
    contents.damage = std::string("is malformed: ") + error.what();
  }
  if (header->form == segment::Form::open || header->version == 1) {
    contents.columns = builder.take();
  }
  return contents;
}

std::string pack_segment(segment::Header header, const Columns& columns) {
  const std::vector<std::uint32_t>& sequence = columns.sequence;
  const std::uint32_t highest = sequence.empty() ? 0 : *std::ranges::max_element(sequence);
  const std::uint8_t width = highest <= UINT8_MAX ? 1 : highest <= UINT16_MAX ? 2 : 4;
  const std::string numbers = width == 1   ? narrowed<std::uint8_t>(sequence)
                              : width == 2 ? narrowed<std::uint16_t>(sequence)
                                           : narrowed<std::uint32_t>(sequence);
  std::string packed;
  Encoder encoder(packed);
  encoder.put(width);
  std::uint64_t plain_bytes = 0;
  for (const std::string* column : {&columns.preface, &columns.shapes, &numbers, &columns.targets,
                                    &columns.cuda_events, &columns.times, &columns.long_times}) {
    encoder.put(column->size());
    encoder.put(column == &columns.shapes ? compress_shapes(*column) : compress(*column));
    plain_bytes += column->size();
  }

  header.version = segment::kVersion;
  header.check = header.expected_check();
  std::string file;
  append_raw(file, header);
  append_raw(file, segment::Seal{plain_bytes, hash_text(packed, plain_bytes)});
  return file + packed;
}

bool seal_segment(const fs::path& from, const fs::path& to) {
  SegmentContents contents = read_segment(from);
  if (!contents.damage.empty()) return false;
  if (contents.header.form == segment::Form::open) contents.header.form = segment::Form::sealed;
  replace_file(to, pack_segment(contents.header, contents.columns));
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
