// Values that a tape writes once and then refers to by number.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "traces/fields.hpp"
#include "traces/signature.hpp"

namespace ranktape {

struct Text {
  std::string value;
  RANKTAPE_RECORD(2, value)
};

struct Names {
  std::vector<Ref<Text>> names;
  RANKTAPE_RECORD(10, names)
};

struct Setting {
  std::string name;
  std::string value;
  RANKTAPE_FIELDS(name, value)
};

struct Frame {
  std::string file;        // an absolute path where there is one
  std::uint32_t line = 0;  // from 1; 0 when not known
  std::string function;    // qualified where possible: "DistributedDataParallel.forward"
  // Whether this is the user's own code, and not the standard library, an installed package or
  // generated code.
  bool is_user = false;
  std::string source;  // the text of the line, for the user's frames only
  // Byte offsets into `source` of the expression being run; both 0 when not known.
  std::uint32_t column_begin = 0;
  std::uint32_t column_end = 0;
  RANKTAPE_RECORD(3, file, line, function, is_user, source, column_begin, column_end)
};

struct Stack {
  std::vector<Ref<Frame>> frames;  // innermost first
  RANKTAPE_RECORD(4, frames)
};

// A tensor's form. A trace never holds its contents.
struct Tensor {
  DataType type = DataType::unknown;
  std::string device;  // "cpu", "cuda:1"
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // in elements; empty for a tensor that has none
  RANKTAPE_RECORD(5, type, device, shape, strides)
};

// One collective, send or receive as the framework sees it.
struct Operation {
  std::string name;         // as the user would call it: "all_gather_into_tensor", "barrier"
  std::uint32_t group = 0;  // as numbered by this process's GroupJoin
  Signature signature;      // the count is unknown where ranks may rightly differ
  std::vector<Ref<Tensor>> inputs;
  std::vector<Ref<Tensor>> outputs;
  // For all_to_all and for uneven lists: elements going to, and coming from, each rank.
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> receive_counts;
  std::string label;  // what a framework says that it carries, as "metric val_loss"; or empty
  RANKTAPE_RECORD(6, name, group, signature, inputs, outputs, send_counts, receive_counts, label)
};

struct LayoutEntry {
  Ref<Text> name;
  Ref<Tensor> tensor;
  bool is_buffer = false;
  bool requires_grad = false;
  bool is_replicated = false;  // the wrapper broadcasts or reduces it, so ranks must agree
  Ref<Text> placement;         // in a ModelSharded, how the group holds it: "Shard(0)", "Replicate"
  RANKTAPE_FIELDS(name, tensor, is_buffer, requires_grad, is_replicated, placement)
};

struct Layout {
  std::vector<LayoutEntry> entries;  // parameters in the model's order, then buffers
  RANKTAPE_RECORD(7, entries)
};

struct ProcessGroup {
  std::string name;         // the same on every member
  std::string description;  // "default_pg", or what the user called it
  std::string backend;
  std::vector<std::int32_t> members;  // global ranks, in the group's order
  // Its name counts the groups made so far, so every rank must give that name the same members.
  bool is_named_by_order = false;
  RANKTAPE_RECORD(8, name, description, backend, members, is_named_by_order)
};

// The innermost layer that was running when an exception was raised.
struct FailedLayer {
  std::uint32_t model = 0;  // the wrapped model that holds it, or 0
  std::string name;         // within that model
  std::string description;  // "Linear(in_features=20, out_features=6, bias=True)"
  std::vector<Ref<Tensor>> inputs;
  std::int64_t expected_size = -1;      // what the layer needs in one dimension; -1 if not known
  std::int32_t expected_dimension = 0;  // which one: 1 is the second, -1 the last
  RANKTAPE_RECORD(9, model, name, description, inputs, expected_size, expected_dimension)
};

using Definition =
    std::variant<Text, Frame, Stack, Tensor, Operation, Layout, ProcessGroup, FailedLayer, Names>;

}  // namespace ranktape
