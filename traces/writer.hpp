// Writes one process's tape.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "traces/mapped_segment.hpp"
#include "traces/trace.hpp"

namespace ranktape {

std::uint64_t now_us() noexcept;

// The calling process, as far as the system and the environment tell.
Process describe_this_process();

// Not thread-safe. Throws std::system_error when the folder does not take more.
class TapeWriter {
 public:
  static constexpr std::size_t kSegmentBytes = std::size_t{8} << 20U;

  // Events cite `catalog`, which must outlive the writer. Without an `id`, the tape gets a new one.
  TapeWriter(std::string folder, Process process, const Catalog& catalog,
             std::size_t segment_bytes = kSegmentBytes, std::uint64_t id = 0);

  // When this returns, the event survives the death of the process.
  EventIndex append(const Event& event);
  EventIndex append_call(ThreadId thread, std::uint64_t time_us, const Call& call);  // more quickly

  // Async-signal-safe, unless it interrupts `append`'s change of segment.
  void set_last_word(std::uint8_t code) noexcept;

  std::uint64_t id() const { return id_; }

 private:
  void make_room();
  void open_segment();
  template <class Body>
  void write_short(ThreadId thread, std::uint64_t time_us, const Body& body);
  void write_event(const Event& event, bool is_restated);
  void define(std::uint32_t id);
  void update_standing(const Event& event);

  std::string folder_;
  Process process_;
  const Catalog& catalog_;
  std::size_t segment_bytes_;
  std::uint64_t id_;

  std::unique_ptr<MappedSegment> segment_;
  std::uint32_t segment_count_ = 0;
  std::size_t opening_bytes_ = 0;
  EventIndex event_count_ = 0;
  std::uint64_t previous_us_ = 0;
  std::vector<bool> is_defined_;  // in this segment, by id
  // What each segment restates, by the kind of the event that made the object, and its number.
  std::map<std::pair<std::uint8_t, std::uint32_t>, Event> standing_;
  std::string record_;
};

}  // namespace ranktape
