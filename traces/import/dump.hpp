// One file of PyTorch's Flight Recorder.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "traces/import/model.hpp"

namespace ranktape::imports {

// Global ranks. Every member's dump repeats the list, so equal lists are shared.
using Members = std::shared_ptr<const std::vector<std::int32_t>>;

// A group's `pg_status`. What it counts depends on the backend and the release.
struct Status {
  std::int64_t enqueued = -1;
  std::int64_t completed = -1;
};

// A group that has entries in the dump.
struct DumpGroup {
  std::int64_t id = 0;  // local to the rank
  std::string name;
  std::string description;
  std::string backend;
  Members members;           // null if the dump does not say
  std::uint64_t issued = 0;  // collectives
  // What turns its Status into numbers of collectives, if its entries show that anything does.
  std::optional<std::int64_t> status_offset;
  bool has_messages = false;
  bool begins_unfinished = false;  // so the calls before its first entry may be too
  // Old releases number a batch of messages like a collective. A whole dump is corrected for that.
  bool numbers_batches = false;
};

struct Dump {
  std::vector<DumpGroup> groups;
  std::vector<Entry> entries;               // their groups are indexes into `groups`
  std::map<std::int64_t, Status> statuses;  // by the group's id
  std::vector<Members> memberships;         // of all groups that it lists
  std::uint64_t timeout_us = 0;             // of its oldest unfinished call
  bool is_whole = false;                    // it has an entry for every call since the start
  bool may_hide_calls = false;              // unfinished ones
  bool hides_messages = false;              // it makes some, and its backend records none
};

// The data is something else.
struct NotADump : std::exception {};

class DumpReader {
 public:
  explicit DumpReader(Catalog& catalog);
  ~DumpReader();
  DumpReader(const DumpReader&) = delete;
  DumpReader& operator=(const DumpReader&) = delete;

  // A pickle or JSON. Throws FormatError or NotADump.
  Dump read(std::string_view bytes);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Both go by a file's first bytes.
bool is_pickle(std::string_view head);
bool may_be_dump(std::string_view head);

}  // namespace ranktape::imports
