// The one vocabulary: everything that a process can be seen to do.
//
// A call's event is written before the call is forwarded. If the call can block, or if it fails,
// a Return of the same thread follows. Threads, streams, CUDA events, communicators, groups and
// models are numbered densely within a process, and a number is never reused for another object.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "traces/definitions.hpp"
#include "traces/fields.hpp"
#include "traces/signature.hpp"

namespace ranktape {

using ThreadId = std::uint32_t;     // from 0
using StreamId = std::uint32_t;     // from 1; 0 is "none"
using CudaEventId = std::uint32_t;  // from 1
using CommId = std::uint32_t;       // from 1; 0 is a null or unknown handle
using EventIndex = std::uint64_t;   // an event's position on its tape, from 0

// ---- Any call ----

// Up to `timeout`, the value is ncclResult_t (M10). A failed CUDA call is `cuda_error`.
enum class Result : std::uint8_t {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
  remote_error,
  in_progress,
  timeout,
  raised = 64,  // the framework threw an exception
};

constexpr bool is_failure(Result result) {
  return result != Result::success && result != Result::in_progress;
}

// The thread's latest call came back.
struct Return {
  Result result = Result::success;
  RANKTAPE_RECORD(16, result)
};

// A Call finished, on the device or in gloo.
struct Complete {
  EventIndex call = 0;
  std::int32_t source = kNoPeer;  // who sent, for a receive from any source
  RANKTAPE_RECORD(17, call, source)
};

// ---- Communication ----

enum class Backend : std::uint8_t { nccl, gloo };

// Joins a communicator. It blocks unless it is inside a group or `is_blocking` is false.
struct CommCreate {
  CommId comm = 0;
  Backend backend = Backend::nccl;
  std::uint64_t key = 0;  // the same on every member: a hash of the unique id (C5)
  std::int32_t size = 0;
  std::int32_t rank = 0;
  std::int32_t device = -1;  // the process's ordinal; -1 for gloo
  std::uint64_t gpu = 0;     // a hash of host and bus id (O1); 0 if unknown or if sharing is legal
  bool is_blocking = true;
  Ref<Stack> stack;
  RANKTAPE_RECORD(18, comm, backend, key, size, rank, device, gpu, is_blocking, stack)
};

struct CommSplit {
  CommId comm = 0;  // the child; 0 with colour -1
  CommId parent = 0;
  std::int32_t color = 0;
  std::int32_t key = 0;
  bool is_blocking = true;
  Ref<Stack> stack;
  RANKTAPE_RECORD(19, comm, parent, color, key, is_blocking, stack)
};

struct CommShrink {
  CommId comm = 0;
  CommId parent = 0;
  std::vector<std::int32_t> excluded;
  bool aborts_parent = false;
  bool is_blocking = true;
  Ref<Stack> stack;
  RANKTAPE_RECORD(20, comm, parent, excluded, aborts_parent, is_blocking, stack)
};

// The place that a split gave this process. It precedes the child's first call, so that one tape
// can be read without the others.
struct CommBound {
  CommId comm = 0;
  std::int32_t size = 0;
  std::int32_t rank = 0;
  RANKTAPE_RECORD(21, comm, size, rank)
};

enum class Ending : std::uint8_t { finalize, destroy, abort, revoke };

// Blocks.
struct CommEnd {
  CommId comm = 0;
  Ending ending = Ending::destroy;
  RANKTAPE_RECORD(22, comm, ending)
};

struct GroupStart {
  RANKTAPE_RECORD(23)
};

struct GroupEnd {
  bool launches = true;  // false for ncclGroupSimulateEnd
  RANKTAPE_RECORD(24, launches)
};

// A collective, send or receive.
struct Call {
  CommId comm = 0;
  StreamId stream = 0;  // 0 on gloo
  Signature signature;
  std::uint64_t send_address = 0;
  std::uint64_t receive_address = 0;
  Ref<Stack> stack;  // the native caller; none inside a span, which has the better stack
  RANKTAPE_RECORD(25, comm, stream, signature, send_address, receive_address, stack)
};

// Blocks until a gloo call has finished (P9).
struct WaitCall {
  EventIndex call = 0;
  RANKTAPE_RECORD(26, call)
};

// ---- CUDA ----

enum class StreamKind : std::uint8_t {
  non_blocking,
  blocking,
  legacy,      // one per device
  per_thread,  // one per thread and device (S2)
};

// Precedes the stream's first use.
struct StreamCreate {
  StreamId stream = 0;
  std::int32_t device = 0;
  StreamKind kind = StreamKind::non_blocking;
  RANKTAPE_RECORD(32, stream, device, kind)
};

struct StreamDestroy {
  StreamId stream = 0;
  RANKTAPE_RECORD(33, stream)
};

struct EventRecord {
  CudaEventId event = 0;
  StreamId stream = 0;
  RANKTAPE_RECORD(34, event, stream)
};

struct EventDestroy {
  CudaEventId event = 0;
  RANKTAPE_RECORD(35, event)
};

struct StreamWait {
  StreamId stream = 0;
  CudaEventId event = 0;
  RANKTAPE_RECORD(36, stream, event)
};

enum class Target : std::uint8_t { stream, event, device };

// Blocks.
struct Synchronize {
  Target target = Target::stream;
  std::uint32_t id = 0;  // a stream, an event or a device ordinal
  RANKTAPE_RECORD(37, target, id)
};

// A query answered "finished". Other answers are not recorded.
struct QueryDone {
  Target target = Target::stream;
  std::uint32_t id = 0;
  RANKTAPE_RECORD(38, target, id)
};

enum class Memory : std::uint8_t { unknown, device, pinned, pageable };

// May block (S5, S6), unless it is asynchronous between device and pinned memory.
struct Copy {
  StreamId stream = 0;
  Memory from = Memory::unknown;
  Memory to = Memory::unknown;
  bool is_async = true;
  std::uint64_t bytes = 0;
  std::uint64_t from_address = 0;
  std::uint64_t to_address = 0;
  bool is_pitched = false;  // its rows lie apart, so `bytes` does not tell where it ends
  Ref<Stack> stack;
  RANKTAPE_RECORD(39, stream, from, to, is_async, bytes, from_address, to_address, is_pitched,
                  stack)
};

enum class WorkKind : std::uint8_t {
  kernel,  // one or more: launches that follow each other in a stream share an event
  memset,
  host_function,
  graph,
  free,  // cudaFreeAsync
};

// Other work that takes its turn in a stream.
struct Work {
  StreamId stream = 0;
  WorkKind kind = WorkKind::kernel;
  RANKTAPE_RECORD(40, stream, kind)
};

// cudaFree or cudaFreeHost of a real allocation. May block (G12).
struct Free {
  std::int32_t device = 0;
  std::uint64_t address = 0;
  Ref<Stack> stack;
  RANKTAPE_RECORD(41, device, address, stack)
};

struct Region {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  bool is_written = false;
  bool is_partial = false;  // only some of these bytes are touched, as by an index
  RANKTAPE_FIELDS(address, bytes, is_written, is_partial)
};

// Work in a stream, with the device memory that it touches. With stream 0 it is no work itself, and
// describes the thread's next Copy or Call of that memory.
struct Access {
  StreamId stream = 0;
  Ref<Text> name;  // "div"
  std::vector<Region> regions;
  std::vector<Region> allocations;  // those of its tensors that the tape has not shown before
  Ref<Stack> stack;
  RANKTAPE_RECORD(42, stream, name, regions, allocations, stack)
};

// ---- What only the framework knows ----

// The process's place in the job, known once it starts to join the default group. A later one
// numbers the groups that follow it, and reports keep to the first.
struct Identity {
  std::int32_t rank = 0;
  std::int32_t world_size = 0;
  // The same on all ranks that meet at one store, which tells apart jobs that run side by side.
  // 0 if not known.
  std::uint64_t rendezvous = 0;
  RANKTAPE_RECORD(48, rank, world_size, rendezvous)
};

// Written by members, before they wait for each other.
struct GroupJoin {
  std::uint32_t group = 0;  // from 1
  Ref<ProcessGroup> definition;
  Ref<Stack> stack;
  RANKTAPE_RECORD(49, group, definition, stack)
};

// The thread's events up to the next SpanEnd carry out this operation. Spans do not nest.
struct SpanBegin {
  Ref<Operation> operation;
  Ref<Stack> stack;
  RANKTAPE_RECORD(50, operation, stack)
};

struct SpanEnd {
  bool raised = false;
  RANKTAPE_RECORD(51, raised)
};

// Written before the wrapper communicates.
struct ModelWrapped {
  std::uint32_t model = 0;  // from 1
  Ref<Text> wrapper;        // "DistributedDataParallel", "DataParallel"
  std::uint32_t group = 0;  // 0 for a wrapper within one process
  Ref<Layout> layout;
  Ref<Stack> stack;
  RANKTAPE_RECORD(52, model, wrapper, group, layout, stack)
};

struct ModelChanged {
  std::uint32_t model = 0;
  Ref<Layout> layout;
  Ref<Stack> stack;  // the line that changed it; none if the change was only noticed later
  RANKTAPE_RECORD(53, model, layout, stack)
};

// A forward pass enters the wrapper.
struct ModelInput {
  std::uint32_t model = 0;
  std::vector<Ref<Tensor>> tensors;
  bool is_training = true;
  bool is_grad_enabled = true;
  Ref<Stack> stack;
  bool syncs_gradients = true;  // false under no_sync
  RANKTAPE_RECORD(54, model, tensors, is_training, is_grad_enabled, stack, syncs_gradients)
};

// The wrapper cut the latest input's tensor number `input` into one piece per device.
struct InputScattered {
  std::uint32_t model = 0;
  std::uint32_t input = 0;
  std::int32_t dimension = 0;
  std::vector<Ref<Tensor>> pieces;
  RANKTAPE_RECORD(55, model, input, dimension, pieces)
};

// An exception that nobody caught, and that ends the process.
struct Exception {
  Ref<Text> type;
  Ref<Text> message;
  Ref<Stack> stack;
  bool is_communication = false;  // a timeout or a lost peer: most likely another rank's doing
  bool is_interrupt = false;      // KeyboardInterrupt
  Ref<FailedLayer> layer;         // none if no layer was running
  RANKTAPE_RECORD(56, type, message, stack, is_communication, is_interrupt, layer)
};

// The thread's next span begins in an `except` or `finally` block, with this exception under way.
struct Unwinding {
  Ref<Text> type;
  Ref<Text> message;
  Ref<Stack> stack;
  RANKTAPE_RECORD(57, type, message, stack)
};

// The line that ends the process on purpose, as sys.exit does. It may yet be caught.
struct ExitCalled {
  Ref<Stack> stack;
  RANKTAPE_RECORD(58, stack)
};

// The part of a model that one group shards or replicates, with each tensor's whole shape. Models
// are numbered together with those of ModelWrapped.
struct ModelSharded {
  std::uint32_t model = 0;
  Ref<Text> wrapper;  // "fully_shard"
  std::uint32_t group = 0;
  Ref<Layout> layout;
  Ref<Stack> stack;
  RANKTAPE_RECORD(59, model, wrapper, group, layout, stack)
};

// The thread waits for keys in the framework's store, until its StoreAnswer.
struct StoreWait {
  std::vector<std::string> keys;
  bool is_jobs_own = false;  // only the job's ranks can end it: their store, no own timeout
  Ref<Stack> stack;
  RANKTAPE_RECORD(60, keys, is_jobs_own, stack)
};

struct StoreAnswer {
  bool raised = false;
  RANKTAPE_RECORD(61, raised)
};

struct StoreSet {
  std::string key;
  RANKTAPE_RECORD(62, key)
};

// ---- Training ----

// Any thread's spans up to the BackwardEnd are part of this backward pass.
struct BackwardBegin {
  Ref<Stack> stack;
  RANKTAPE_RECORD(96, stack)
};

struct BackwardEnd {
  bool raised = false;
  RANKTAPE_RECORD(97, raised)
};

// The latest backward pass gave these trained parameters no gradient.
struct GradientsMissing {
  std::uint32_t model = 0;
  std::uint32_t group = 0;
  Ref<Names> parameters;
  // True if the group's next collective reduces the others without them. False if the wrapper
  // waits for them; an event with no names then says that a later pass supplied them.
  bool is_left_out = false;
  RANKTAPE_RECORD(98, model, group, parameters, is_left_out)
};

// The settings that differ from what the tape last gave this optimizer.
struct OptimizerSettings {
  std::uint32_t optimizer = 0;  // from 1
  std::vector<Setting> changes;
  Ref<Stack> stack;  // the line that changed them; none if that was only noticed later
  RANKTAPE_RECORD(99, optimizer, changes, stack)
};

// An optimizer is about to update parameters of this model.
struct OptimizerStep {
  std::uint32_t optimizer = 0;
  std::uint32_t model = 0;
  Ref<Stack> stack;
  RANKTAPE_RECORD(100, optimizer, model, stack)
};

// Saved values were copied into the model.
struct WeightsLoaded {
  std::uint32_t model = 0;
  Ref<Stack> stack;
  RANKTAPE_RECORD(101, model, stack)
};

enum class Subject : std::uint8_t { parameters, gradients, optimizer_state };

// These tensors, of which each member of the group holds a replica, are fingerprinted as they are
// at this point of their stream. The answer is a later Fingerprints.
struct Sample {
  std::uint32_t model = 0;
  std::uint32_t group = 0;
  Subject subject = Subject::parameters;
  Ref<Names> tensors;
  bool is_final = false;  // the model, or the process, is ending
  RANKTAPE_RECORD(102, model, group, subject, tensors, is_final)
};

struct Fingerprints {
  EventIndex sample = 0;
  std::vector<std::uint64_t> values;  // one for each of its tensors
  RANKTAPE_RECORD(103, sample, values)
};

// ---- The process and the recording ----

// A library that this recording observes: "nccl", "cuda", "torch", "python".
struct Library {
  Ref<Text> name;
  Ref<Text> version;
  RANKTAPE_RECORD(64, name, version)
};

// A call that may communicate in a way that these events cannot express. The rest of the tape
// still holds, but the trace cannot be called clean.
struct Unmodelled {
  std::string what;  // "ncclPutSignal"
  RANKTAPE_RECORD(65, what)
};

// What follows on this tape is incomplete.
struct Gap {
  std::string reason;
  RANKTAPE_RECORD(66, reason)
};

struct Exit {
  std::int32_t status = 0;
  std::int32_t signal = 0;  // not 0 if a signal ended the process
  RANKTAPE_RECORD(67, status, signal)
};

// Something that this recording does not watch. Unlike a Gap, it hides no call.
struct Notice {
  std::string what;
  RANKTAPE_RECORD(68, what)
};

enum class Counted : std::uint8_t {
  events,
  calls,        // as reports count them: spans, and the calls outside them
  collectives,  // of the communicator `id`
  sends,        // on that communicator, with `peer` and `tag`
  receives,
  operations,       // the collective spans of the group `id`
  host_operations,  // those among them that gloo carried
  forward_passes,   // of the model `id`
  backward_passes,
  optimizer_steps,  // of the model `id`
  group_sends,      // the spans of the group `id`, with `peer` and `tag`
  group_receives,
};

struct Tally {
  Counted what = Counted::events;
  std::uint32_t id = 0;
  std::int32_t peer = 0;
  std::int32_t tag = 0;
  std::uint64_t count = 0;
  RANKTAPE_FIELDS(what, id, peer, tag, count)
};

// Stands for a stretch of the tape whose routine events are left out. Earlier work is over.
struct Omitted {
  std::vector<Tally> tallies;
  bool is_dropped = false;  // to bound the trace's size; else a reader only passed them by
  RANKTAPE_RECORD(69, tallies, is_dropped)
};

// ---- On the launcher's tape ----

struct ProcessGone {
  std::uint64_t tape = 0;
  RANKTAPE_RECORD(80, tape)
};

enum class StopReason : std::uint8_t { interrupted, fault, hang, simulator_limit };

// From here on, processes end because they were told to.
struct JobStop {
  StopReason reason = StopReason::interrupted;
  std::string detail;
  RANKTAPE_RECORD(81, reason, detail)
};

struct JobEnd {
  std::int32_t status = 0;
  std::int32_t signal = 0;
  RANKTAPE_RECORD(82, status, signal)
};

enum class Activity : std::uint8_t {
  unknown,
  running,
  sleeping,
  in_disk_wait,
  stopped,   // by a signal or a debugger
  crashing,  // it has had a fatal signal
};

// Where the launcher, looking from outside, saw a process whose tape had gone quiet.
struct Sighting {
  std::uint64_t tape = 0;
  EventIndex events = 0;  // that tape's length; the sighting is out of date once it has grown
  Activity activity = Activity::unknown;
  Ref<Stack> stack;       // its main thread's, or the crashing one's; none if it could not be read
  bool is_alone = false;  // it is known to have no other Python thread and no child process
  RANKTAPE_RECORD(83, tape, events, activity, stack, is_alone)
};

// An event of a later release. It keeps its position, so that event indexes stay right.
struct Unknown {
  RANKTAPE_RECORD(191)
};

using EventBody =
    std::variant<Unknown, Return, Complete, CommCreate, CommSplit, CommShrink, CommBound, CommEnd,
                 GroupStart, GroupEnd, Call, WaitCall, StreamCreate, StreamDestroy, EventRecord,
                 EventDestroy, StreamWait, Synchronize, QueryDone, Copy, Work, Free, Identity,
                 GroupJoin, SpanBegin, SpanEnd, ModelWrapped, ModelChanged, ModelInput,
                 InputScattered, Exception, Unwinding, Library, Unmodelled, Gap, Exit, ProcessGone,
                 JobStop, JobEnd, ExitCalled, ModelSharded, StoreWait, StoreAnswer, StoreSet,
                 BackwardBegin, BackwardEnd, GradientsMissing, OptimizerSettings, OptimizerStep,
                 WeightsLoaded, Sample, Fingerprints, Notice, Sighting, Access, Omitted>;

struct Event {
  ThreadId thread = 0;
  std::uint64_t time_us = 0;  // since the Unix epoch, by the writing host's clock
  EventBody body;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&body);
  }
};

}  // namespace ranktape
