// The tasks of one replay, which act in step. Task 0 leads, and holds a connection to each other.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "replay/gpu/launcher.hpp"
#include "traces/codec.hpp"

namespace ranktape::gpu {

// All tasks make the same calls in the same order. Each throws GpuReplayUnavailable if a task is
// lost. A crew of one opens no socket.
class Crew {
 public:
  // Returns once all have met. They must have the same `errand`: a hash of what they are to do.
  Crew(const Post& post, std::uint64_t errand);
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  std::uint32_t task() const { return post_.task; }
  bool leads() const { return post_.task == 0; }

  // The leader gets every task's value, in order. The others get none.
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> values;
    for (const std::string& bytes : gather_bytes(encode(own))) {
      values.push_back(Decoder(bytes).get<T>());
    }
    return values;
  }

  // All get the leader's value.
  template <class T>
  T share(const T& own) {
    return Decoder(share_bytes(encode(own))).template get<T>();
  }

  // Returns once all have called it.
  void meet() {
    gather(true);
    share(true);
  }

 private:
  class Line;

  template <class T>
  static std::string encode(const T& value) {
    std::string bytes;
    Encoder(bytes).put(value);
    return bytes;
  }

  void receive_tasks(std::uint64_t errand);
  void join_leader(std::uint64_t errand);
  std::vector<std::string> gather_bytes(std::string own);
  std::string share_bytes(std::string own);

  Post post_;
  std::vector<std::unique_ptr<Line>> lines_;  // to tasks 1 and up, or to the leader
};

}  // namespace ranktape::gpu
