// What a rank's process and the coordinator say to each other over a Unix stream socket.
//
// The coordinator first sends one byte that carries the arena's descriptor. After that, each
// message is its length in four bytes, its kind, and its fields in the tapes' encoding.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "traces/codec.hpp"
#include "traces/events.hpp"

namespace ranktape::protocol {

// The arena is a file in memory through which ranks pass their inputs. Each rank maps this much
// of it, and the coordinator makes it as long as the calls in flight need.
inline constexpr std::uint64_t kArenaBytes = std::uint64_t{1} << 38U;

using QuestionId = std::uint64_t;  // from 1; a request with 0 gets no Answer
using StepId = std::uint64_t;

// M12: what a pre-multiplied sum multiplies this rank's input by.
struct Scalar {
  std::string bytes;          // a host scalar
  std::uint64_t address = 0;  // or where a device scalar is
  RANKTAPE_FIELDS(bytes, address)
};

// ---- From a rank ----

// Answered with the machine's result, once the machine lets the call return.
struct Submit {
  QuestionId question = 0;
  std::string event;       // from encode_event
  std::uint64_t task = 0;  // the rank's name for what a Copy or a Work does
  Scalar scalar;
  std::string blocking_call;  // in hostile mode, the G12 call that a Free stands for
  RANKTAPE_RECORD(1, question, event, task, scalar, blocking_call)
};

// A wait that no GPU would make. One with a limit also ends when it alone holds its target up.
struct WaitEagerly {
  QuestionId question = 0;
  ThreadId thread = 0;
  Target target = Target::stream;
  std::uint32_t id = 0;
  std::uint32_t limit_ms = 0;   // 0: none
  bool may_look_ahead = false;  // it can go on with void values, if answered `in_progress`
  RANKTAPE_RECORD(2, question, thread, target, id, limit_ms, may_look_ahead)
};

// Answered at once.
struct Peek {
  QuestionId question = 0;
  Target target = Target::stream;
  std::uint32_t id = 0;
  bool demands = false;
  RANKTAPE_RECORD(3, question, target, id, demands)
};

// Asks for the size, rank and result that a communicator's creation gave.
struct Locate {
  QuestionId question = 0;
  CommId comm = 0;
  bool is_blocking = true;  // or else the answer is `in_progress` until every rank has called
  RANKTAPE_RECORD(4, question, comm, is_blocking)
};

// Asks for a key that the job has not had. It depends only on how often `asker` has asked.
struct NewKey {
  QuestionId question = 0;
  std::uint64_t asker = 0;
  RANKTAPE_RECORD(5, question, asker)
};

struct StepDone {
  StepId step = 0;
  std::uint64_t output_hash = 0;
  RANKTAPE_RECORD(6, step, output_hash)
};

// Asks for a task, which gives memory back, to be run once the process's work so far is over.
struct Reclaim {
  std::uint64_t task = 0;
  std::uint32_t device_count = 0;
  std::uint64_t bytes = 0;
  RANKTAPE_RECORD(7, task, device_count, bytes)
};

using Request = std::variant<Submit, WaitEagerly, Peek, Locate, NewKey, StepDone, Reclaim>;

// ---- From the coordinator ----

struct Answer {
  QuestionId question = 0;
  Result result = Result::success;  // `in_progress` or `timeout` for a target that is not reached
  // How many of the process's deferred events are known to be over, counting from its first.
  std::uint64_t settled = 0;
  std::int32_t size = 0;
  std::int32_t rank = 0;
  std::uint64_t key = 0;
  RANKTAPE_RECORD(1, question, result, settled, size, rank, key)
};

struct PlacedCall {
  Call call;
  std::int32_t size = 0;
  std::int32_t rank = 0;
  RANKTAPE_FIELDS(call, size, rank)
};

// Put the call's input into the arena.
struct Publish {
  StepId step = 0;
  PlacedCall placed;
  Scalar scalar;
  std::uint64_t offset = 0;
  RANKTAPE_RECORD(2, step, placed, scalar, offset)
};

// Compute the call's output.
struct Deliver {
  StepId step = 0;
  PlacedCall placed;
  std::vector<std::uint64_t> offsets;  // of its suppliers' inputs (M16), in rank order
  RANKTAPE_RECORD(3, step, placed, offsets)
};

struct RunTask {
  StepId step = 0;  // 0 for a Reclaim's, which gets no StepDone
  std::uint64_t task = 0;
  RANKTAPE_RECORD(4, step, task)
};

using Notice = std::variant<Answer, Publish, Deliver, RunTask>;

// Whether the event asks for work that happens later.
inline bool is_deferred(const EventBody& event) {
  return std::holds_alternative<Call>(event) || std::holds_alternative<Copy>(event) ||
         std::holds_alternative<Work>(event);
}

// ---- Framing ----

template <class... Messages>
void append_message(const std::variant<Messages...>& message, std::string& out) {
  const std::size_t at = out.size();
  std::uint32_t length = 0;
  out.append(sizeof length, '\0');
  std::visit(
      [&](const auto& record) {
        out.push_back(static_cast<char>(record.kKind));
        Encoder(out).put_fields(record);
      },
      message);
  length = static_cast<std::uint32_t>(out.size() - at - sizeof length);
  std::memcpy(&out[at], &length, sizeof length);
}

// Cuts received bytes into messages.
template <class Message>
class Inbox {
 public:
  void add(std::string_view bytes) {
    bytes_.erase(0, std::exchange(consumed_, 0));
    bytes_.append(bytes);
  }

  // Empty until a whole message has arrived. Throws DecodeError.
  std::optional<Message> next() {
    const std::string_view rest = std::string_view(bytes_).substr(consumed_);
    std::uint32_t length = 0;
    if (rest.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() - sizeof length < length) return std::nullopt;
    consumed_ += sizeof length + length;

    Decoder decoder(rest.substr(sizeof length, length));
    Message message;
    if (!decode_kind(decoder.get<std::uint8_t>(), decoder, message)) {
      throw DecodeError("a message of an unknown kind");
    }
    return message;
  }

 private:
  std::string bytes_;
  std::size_t consumed_ = 0;
};

}  // namespace ranktape::protocol
