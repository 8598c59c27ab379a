#include "runtime/record/adapter_api.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "runtime/record/adapter_api_numbers.hpp"
#include "runtime/record/adapter_api_support.hpp"
#include "runtime/record/labels.hpp"
#include "runtime/record/span_stack.hpp"

namespace ranktape::adapter_api {
namespace {

static_assert(RANKTAPE_NO_PEER == kNoPeer && RANKTAPE_UNKNOWN_COUNT == kUnknownCount);

TapeCounter group_counter;

// The inverse of name_of.
template <class Enum>
Enum named(const char* name) {
  static const auto kNames = [] {
    std::array<std::string_view, 256> names;
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = name_of(static_cast<Enum>(i));
    return names;
  }();
  if (view_of(name).empty()) return Enum::unknown;
  const auto found = std::ranges::find(kNames, view_of(name));
  return found == kNames.end() ? Enum::unknown : static_cast<Enum>(found - kNames.begin());
}

Signature signature_of(const ranktape_signature* signature) {
  if (signature == nullptr) return {};
  return {.function = named<Function>(signature->function),
          .type = named<DataType>(signature->type),
          .reduction = named<Reduction>(signature->reduction),
          .peer = signature->peer,
          .tag = signature->tag,
          .count = signature->count};
}

}  // namespace
}  // namespace ranktape::adapter_api

using namespace ranktape;
using namespace ranktape::adapter_api;

bool ranktape_is_active(void) { return recorder::is_active(); }

bool ranktape_has_tape(void) { return recorder::has_tape(); }

void ranktape_stop(const char* reason) { recorder::stop(view_of(reason)); }

void ranktape_unmodelled(const char* what) {
  append([&] { return Unmodelled{string_of(what)}; });
}

void ranktape_notice(const char* what) {
  append([&] { return Notice{string_of(what)}; });
}

ranktape_ref ranktape_define_text(const char* text) {
  return define([&] { return Text{string_of(text)}; });
}

ranktape_ref ranktape_define_frame(const char* file, uint32_t line, const char* function,
                                   bool is_user, const char* source, uint32_t column_begin,
                                   uint32_t column_end) {
  return define([&] {
    return Frame{.file = string_of(file),
                 .line = line,
                 .function = string_of(function),
                 .is_user = is_user,
                 .source = string_of(source),
                 .column_begin = column_begin,
                 .column_end = column_end};
  });
}

ranktape_ref ranktape_define_stack(const ranktape_ref* frames, size_t frame_count) {
  return define([&] { return Stack{refs_of<Frame>(frames, frame_count)}; });
}

ranktape_ref ranktape_define_tensor(const char* type, const char* device, const int64_t* shape,
                                    size_t dimensions, const int64_t* strides,
                                    size_t stride_count) {
  return define([&] {
    return Tensor{.type = named<DataType>(type),
                  .device = string_of(device),
                  .shape = vector_of(shape, dimensions),
                  .strides = vector_of(strides, stride_count)};
  });
}

ranktape_ref ranktape_define_operation(const char* name, uint32_t group,
                                       const ranktape_signature* signature,
                                       const ranktape_ref* inputs, size_t input_count,
                                       const ranktape_ref* outputs, size_t output_count,
                                       const int64_t* send_counts, size_t send_ranks,
                                       const int64_t* receive_counts, size_t receive_ranks) {
  return define([&] {
    return Operation{.name = string_of(name),
                     .group = group,
                     .signature = signature_of(signature),
                     .inputs = refs_of<Tensor>(inputs, input_count),
                     .outputs = refs_of<Tensor>(outputs, output_count),
                     .send_counts = vector_of(send_counts, send_ranks),
                     .receive_counts = vector_of(receive_counts, receive_ranks)};
  });
}

ranktape_ref ranktape_define_names(const ranktape_ref* texts, size_t text_count) {
  return define([&] { return Names{refs_of<Text>(texts, text_count)}; });
}

ranktape_ref ranktape_define_layout(const ranktape_layout_entry* entries, size_t entry_count) {
  return ranktape_define_sharded_layout(entries, entry_count, nullptr);
}

ranktape_ref ranktape_define_sharded_layout(const ranktape_layout_entry* entries,
                                            size_t entry_count, const ranktape_ref* placements) {
  return define([&] {
    Layout layout;
    for (const ranktape_layout_entry& entry : span_of(entries, entry_count)) {
      layout.entries.push_back(
          {.name = {entry.name},
           .tensor = {entry.tensor},
           .is_buffer = (entry.flags & RANKTAPE_ENTRY_IS_BUFFER) != 0,
           .requires_grad = (entry.flags & RANKTAPE_ENTRY_REQUIRES_GRAD) != 0,
           .is_replicated = (entry.flags & RANKTAPE_ENTRY_IS_REPLICATED) != 0,
           .placement = {placements == nullptr ? 0 : placements[layout.entries.size()]}});
    }
    return layout;
  });
}

ranktape_ref ranktape_define_failed_layer(uint32_t model, const char* name, const char* description,
                                          const ranktape_ref* inputs, size_t input_count,
                                          int64_t expected_size, int32_t expected_dimension) {
  return define([&] {
    return FailedLayer{.model = model,
                       .name = string_of(name),
                       .description = string_of(description),
                       .inputs = refs_of<Tensor>(inputs, input_count),
                       .expected_size = expected_size,
                       .expected_dimension = expected_dimension};
  });
}

void ranktape_library(const char* name, const char* version) {
  append([&] { return Library{.name = text_of(name), .version = text_of(version)}; });
}

void ranktape_identity(int32_t rank, int32_t world_size, uint64_t rendezvous) {
  append([&] { return Identity{rank, world_size, rendezvous}; });
}

uint32_t ranktape_group_join(const char* name, const char* description, const char* backend,
                             const int32_t* members, size_t member_count, bool is_named_by_order,
                             ranktape_ref stack) {
  return append_numbered(group_counter.next(), [&](std::uint32_t group) {
    const auto definition =
        recorder::intern(ProcessGroup{.name = string_of(name),
                                      .description = string_of(description),
                                      .backend = string_of(backend),
                                      .members = vector_of(members, member_count),
                                      .is_named_by_order = is_named_by_order});
    return GroupJoin{.group = group, .definition = definition, .stack = {stack}};
  });
}

void ranktape_exception(const char* type, const char* message, ranktape_ref stack,
                        bool is_communication, bool is_interrupt, ranktape_ref failed_layer) {
  append([&] {
    return Exception{.type = text_of(type),
                     .message = text_of(message),
                     .stack = {stack},
                     .is_communication = is_communication,
                     .is_interrupt = is_interrupt,
                     .layer = {failed_layer}};
  });
}

void ranktape_exit_called(ranktape_ref stack) {
  append([&] { return ExitCalled{{stack}}; });
}

void ranktape_store_wait(const char* const* keys, size_t key_count, bool is_jobs_own,
                         ranktape_ref stack) {
  append([&] {
    StoreWait wait{.is_jobs_own = is_jobs_own, .stack = {stack}};
    for (const char* key : span_of(keys, key_count)) wait.keys.push_back(string_of(key));
    return wait;
  });
}

void ranktape_store_answer(bool raised) {
  append([&] { return StoreAnswer{raised}; });
}

void ranktape_store_set(const char* key) {
  append([&] { return StoreSet{string_of(key)}; });
}

void ranktape_unwinding(const char* type, const char* message, ranktape_ref stack) {
  append([&] { return Unwinding{text_of(type), text_of(message), {stack}}; });
}

void ranktape_label(const char* label, ranktape_ref origin) {
  if_active([&] {
    recorder::label_spans(view_of(label).empty() ? Ref<Text>{} : text_of(label), {origin});
  });
}

void ranktape_span_begin(ranktape_ref operation, ranktape_ref stack) {
  hooks::latest_span_stack = {stack};
  append([&] { return SpanBegin{.operation = {operation}, .stack = {stack}}; });
}

void ranktape_span_end(bool raised) {
  append([&] { return SpanEnd{raised}; });
}

uint32_t ranktape_gloo_create(uint64_t key, int32_t size, int32_t rank, ranktape_ref stack) {
  return append_numbered(next_comm_id(), [&](CommId comm) {
    return CommCreate{.comm = comm,
                      .backend = Backend::gloo,
                      .key = key,
                      .size = size,
                      .rank = rank,
                      .stack = {stack}};
  });
}

void ranktape_gloo_destroy(uint32_t comm, bool is_abort) {
  append(
      [&] { return CommEnd{.comm = comm, .ending = is_abort ? Ending::abort : Ending::destroy}; });
}

uint64_t ranktape_gloo_call(uint32_t comm, const ranktape_signature* signature) {
  return recorder::append(Call{.comm = comm, .signature = signature_of(signature)})
      .value_or(RANKTAPE_NO_CALL);
}

void ranktape_gloo_wait(uint64_t call) {
  if (call != RANKTAPE_NO_CALL) append([&] { return WaitCall{call}; });
}

void ranktape_gloo_complete(uint64_t call, int32_t source) {
  if (call != RANKTAPE_NO_CALL) append([&] { return Complete{.call = call, .source = source}; });
}

void ranktape_return(bool raised) {
  append([&] { return Return{raised ? Result::raised : Result::success}; });
}
