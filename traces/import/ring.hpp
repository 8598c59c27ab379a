// From the entries of a Flight Recorder's ring to one entry for each call.
#pragma once

#include <cstdint>
#include <span>

#include "traces/import/dump.hpp"

namespace ranktape::imports {

// An entry as the dump has it.
struct Row {
  Entry entry;  // its number is `collective_seq_id`, also for a message
  std::int64_t record = 0;
  std::int64_t message_number = 0;
  std::int64_t op_id = 0;
  std::uint64_t timeout_us = 0;
  bool is_message = false;
  bool closes_batch = false;  // it has the state of the entries before it, which never get theirs
  bool may_be_batched = false;
};

// Fills in all of `dump` but its groups' identities and its statuses.
void unwind_ring(std::span<const Row> rows, int minor_version, Dump& dump, Catalog& catalog);

}  // namespace ranktape::imports
