#include "traces/member_runs.hpp"

#include <algorithm>
#include <vector>

namespace ranktape {
namespace {

constexpr std::size_t kMembersMin = 32;
constexpr std::size_t kMembersMax = std::size_t{1} << 20U;  // bounds what a few bytes can claim

struct Run {
  std::int32_t first = 0;
  std::int32_t stride = 0;
  std::uint32_t count = 0;
  RANKTAPE_FIELDS(first, stride, count)
};

// These five fields stay in front, whatever a ProcessGroup gains.
struct Packed {
  ProcessGroup group;
  std::vector<Run> runs;
  RANKTAPE_FIELDS(group.name, group.description, group.backend, group.members,
                  group.is_named_by_order, runs)
};
static_assert(std::tuple_size_v<decltype(ProcessGroup().fields())> == 5, "add it after the runs");

Packed unpack(std::string_view fields) {
  Packed packed;
  Decoder(fields).get_fields(packed);
  std::size_t size = 0;
  for (const Run& run : packed.runs) {
    size += run.count;
    const std::int64_t last = run.first + std::int64_t{run.stride} * (run.count - std::int64_t{1});
    if (size > kMembersMax || run.stride <= 0 || !std::in_range<std::int32_t>(last)) {
      throw DecodeError("a group's members are out of range");
    }
  }
  return packed;
}

}  // namespace

std::optional<std::string> with_member_runs(std::string_view fields) {
  if (fields.size() < kMembersMin) return std::nullopt;
  Packed packed = unpack(fields);
  const std::vector<std::int32_t> members = std::exchange(packed.group.members, {});
  if (members.size() < kMembersMin || members.size() > kMembersMax) return std::nullopt;
  std::int64_t previous = 0;
  for (const std::int32_t member : members) {
    const std::int64_t stride = member - std::exchange(previous, member);
    Run* run = packed.runs.empty() ? nullptr : &packed.runs.back();
    if (run != nullptr && stride > 0 && stride <= INT32_MAX &&
        (run->count == 1 || run->stride == stride)) {
      *run = {run->first, static_cast<std::int32_t>(stride), run->count + 1};
    } else {
      packed.runs.push_back({member, 1, 1});
    }
  }
  std::string shorter;
  Encoder(shorter).put_fields(packed);
  return shorter.size() < fields.size() ? std::optional(shorter) : std::nullopt;
}

ProcessGroup decode_group(std::string_view fields) {
  Packed packed = unpack(fields);
  for (const Run& run : packed.runs) {
    for (std::int64_t at = 0; at < run.count; ++at) {
      packed.group.members.push_back(static_cast<std::int32_t>(run.first + at * run.stride));
    }
  }
  return std::move(packed.group);
}

std::optional<GroupPlace> place_in_group(std::string_view fields, std::int32_t global_rank) {
  const Packed packed = unpack(fields);
  const std::vector<std::int32_t>& listed = packed.group.members;
  const auto found = std::ranges::find(listed, global_rank);
  std::int64_t place = found != listed.end() ? found - listed.begin() : -1;
  std::int64_t size = std::ssize(listed);
  for (const Run& run : packed.runs) {
    const std::int64_t offset = std::int64_t{global_rank} - run.first;
    if (place < 0 && offset >= 0 && offset % run.stride == 0 && offset / run.stride < run.count) {
      place = size + offset / run.stride;
    }
    size += run.count;
  }
  if (place < 0) return std::nullopt;
  return GroupPlace{static_cast<std::int32_t>(size), static_cast<std::int32_t>(place)};
}

}  // namespace ranktape
