// The events that one rank would write if none of its calls ever got stuck.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "properties/jobs/faults.hpp"
#include "properties/jobs/vocabulary.hpp"
#include "traces/events.hpp"

namespace ranktape::jobs {

inline constexpr int kGpusPerHost = 8;

enum class Departure : std::uint8_t { none, finished, failed, killed, crashed, stalled };

class Script {
 public:
  Script(const Program& program, std::span<const Edit> edits, Vocabulary& words, int role);

  // The next phase's events, which last until the next call. There may be none.
  std::span<const EventBody> next_phase();
  // Of the first of them.
  EventIndex first_index() const { return first_; }
  // How the rank leaves after them; `none` while phases are left.
  Departure departure() const { return departure_; }

 private:
  struct Pending {
    EventIndex call = 0;
    CudaEventId event = 0;
  };

  // script.cpp
  void perform(const Action& action);
  void join(const Action& action);
  void synchronize();
  void finish();
  void leave(const Action& action);
  void raise(const std::string& message, Line line, Ref<FailedLayer> layer = {});
  EventIndex add(EventBody event);
  void add_blocking(EventBody event);

  // script_calls.cpp
  void call(const Action& action);
  void compute(const Action& action);
  void wait(const Action& action);
  void begin_span(const Action& action, const Signature& signature);
  EventIndex issue(const Action& action, Signature signature, StreamId stream);
  void exchange_shares(const Action& action, StreamId stream);
  std::int64_t share(const Action& action, int from, int to) const;
  void wait_on_host(EventIndex call);
  void fork(StreamId stream);
  void mark_end(const Action& action, StreamId stream);
  void touch(const Action& action, StreamId stream, const char* name);

  // script_model.cpp
  void annotate(const Action& action);
  void wrap(const Action& action);
  void sample(bool is_final);
  void scatter_input(const Action& action);

  const Program& program_;
  const Blueprint& job_;
  std::span<const Edit> edits_;
  Vocabulary& words_;
  int role_;
  std::int32_t rank_;
  std::string device_;

  int phase_ = 0;
  EventIndex first_ = 0;
  std::vector<EventBody> events_;
  Departure departure_ = Departure::none;

  std::vector<const Roster*> rosters_;  // by axis
  std::map<int, Pending> pending_;      // by buffer
  std::vector<EventIndex> batch_;
  std::vector<EventIndex> unconfirmed_;   // calls with no Complete yet
  std::vector<Fingerprints> unanswered_;  // likewise
  CudaEventId event_count_ = 0;
  std::uint64_t weights_ = 0;  // a hash of the replica's history
  bool has_own_rate_ = false;
};

inline constexpr StreamId kMainStream = 1;
inline constexpr StreamId kSideStream = 2;
constexpr StreamId stream_of_axis(int axis) { return kSideStream + 1 + axis; }

}  // namespace ranktape::jobs
