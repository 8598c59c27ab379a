// C7: captured work is remembered, and written as ordinary events at each launch of its graph.
//
// Each stream of a capture becomes a lane. A launch writes the first lane in its own stream, and
// the others in streams that only the tape knows, so branches stay as parallel as they were
// captured. Nothing is added to a capture, and CUDA is asked nothing that could spoil one.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "runtime/record/communicators.hpp"
#include "runtime/record/cuda_hook.hpp"

namespace ranktape::hooks::graphs {

// How far a graph is still what was captured.
enum class Edit : std::uint8_t {
  none,
  addition,  // all that was captured still happens, in its order
  change,
};

struct CapturedCall {
  std::size_t lane = 0;
  Call call;
  std::shared_ptr<Communicator> comm;
};

struct Recipe {
  struct Turn {
    std::size_t lane = 0;
    std::variant<Work, Copy> event;
  };
  struct Link {
    std::size_t lane = 0;
    bool is_wait = false;            // or else a record
    std::size_t mark = 0;            // a fork or a join within the graph
    cudaEvent_t external = nullptr;  // or one of the job's events
  };
  using Group = std::vector<CapturedCall>;

  std::vector<std::variant<Turn, Link, Group>> steps;
  std::vector<int> lane_devices;
  std::size_t marks = 0;
  bool has_order = false;  // it holds more than one Work can stand for
  Edit edit = Edit::none;
};

// ---- graph_capture.cpp ----

void begin_capture(CudaHook& hook, cudaStream_t stream);
// Once CUDA has ended it. Null if its beginning was not seen.
std::shared_ptr<const Recipe> take_capture(const Stream& stream);
void edit_capture(const Stream& stream, Edit edit);
bool is_any_capture_open();
bool has_captured_calls();

// For a stream that is capturing. The event's stream is filled in at each launch.
void capture_work(const Stream& stream, std::variant<Work, Copy> event);
void capture_record(const Stream& stream, cudaEvent_t event, unsigned flags);
void capture_call(Hook& hook, const Stream& stream, Call call, std::shared_ptr<Communicator> comm);

// For any stream.
void write_or_capture(CudaHook& hook, cudaStream_t stream, WorkKind kind);
// For any stream, since a wait is what makes one join a capture.
void capture_wait(CudaHook& hook, cudaStream_t stream, cudaEvent_t event, unsigned flags);
// G2: after the hook of any group's end has been observed.
void capture_group_end(bool launches);

}  // namespace ranktape::hooks::graphs
