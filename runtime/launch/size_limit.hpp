// Keeps a running job's tapes within --max-size, by dropping their oldest segments.
#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <map>

namespace ranktape {

class SizeLimit {
 public:
  explicit SizeLimit(std::uint64_t bytes) : limit_(bytes) {}

  // Small enough that the open segments of a node's ranks take little of the limit.
  static std::uint64_t segment_bytes_for(std::uint64_t limit);

  // Each tape's segments come in order.
  void add_sealed(std::uint64_t tape, std::filesystem::path segment, bool is_last);
  // `other_bytes` are those of the open segments. Returns false if too little could be dropped.
  // Throws if it cannot read or write.
  bool enforce(std::uint64_t other_bytes);

 private:
  struct Segment {
    std::uint64_t tape = 0;
    std::filesystem::path path;
    std::uint64_t bytes = 0;
  };
  struct Tape {
    std::filesystem::path abridged;
    std::uint64_t abridged_bytes = 0;
    std::size_t sealed = 0;
    bool is_over = false;
    bool is_damaged = false;
  };

  bool drop(const Segment& segment);

  std::uint64_t limit_;
  std::uint64_t bytes_ = 0;
  std::list<Segment> segments_;  // as they were sealed, so all tapes keep the same stretch of time
  std::map<std::uint64_t, Tape> tapes_;
};

}  // namespace ranktape
