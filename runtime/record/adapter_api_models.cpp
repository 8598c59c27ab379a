// The C API's functions for models and their training.
#include "runtime/record/adapter_api_numbers.hpp"
#include "runtime/record/adapter_api_support.hpp"

using namespace ranktape;
using namespace ranktape::adapter_api;

namespace {
TapeCounter model_counter;
}

uint32_t ranktape_model_wrapped(const char* wrapper, uint32_t group, ranktape_ref layout,
                                ranktape_ref stack) {
  return append_numbered(model_counter.next(), [&](std::uint32_t model) {
    return ModelWrapped{.model = model,
                        .wrapper = text_of(wrapper),
                        .group = group,
                        .layout = {layout},
                        .stack = {stack}};
  });
}

void ranktape_model_changed(uint32_t model, ranktape_ref layout, ranktape_ref stack) {
  append([&] { return ModelChanged{.model = model, .layout = {layout}, .stack = {stack}}; });
}

uint32_t ranktape_model_sharded(uint32_t model, const char* wrapper, uint32_t group,
                                ranktape_ref layout, ranktape_ref stack) {
  return append_numbered(model != 0 ? model : model_counter.next(), [&](std::uint32_t number) {
    return ModelSharded{number, text_of(wrapper), group, {layout}, {stack}};
  });
}

void ranktape_model_input(uint32_t model, const ranktape_ref* tensors, size_t tensor_count,
                          bool is_training, bool is_grad_enabled, ranktape_ref stack) {
  append([&] {
    return ModelInput{
        model, refs_of<Tensor>(tensors, tensor_count), is_training, is_grad_enabled, {stack}};
  });
}

void ranktape_model_input_unsynced(uint32_t model, const ranktape_ref* tensors, size_t tensor_count,
                                   bool is_training, bool is_grad_enabled, ranktape_ref stack) {
  append([&] {
    return ModelInput{model,       refs_of<Tensor>(tensors, tensor_count),
                      is_training, is_grad_enabled,
                      {stack},     false};
  });
}

void ranktape_input_scattered(uint32_t model, uint32_t input, int32_t dimension,
                              const ranktape_ref* pieces, size_t piece_count) {
  append([&] {
    return InputScattered{.model = model,
                          .input = input,
                          .dimension = dimension,
                          .pieces = refs_of<Tensor>(pieces, piece_count)};
  });
}

void ranktape_backward_begin(ranktape_ref stack) {
  append([&] { return BackwardBegin{{stack}}; });
}

void ranktape_backward_end(bool raised) {
  append([&] { return BackwardEnd{raised}; });
}

void ranktape_gradients_missing(uint32_t model, uint32_t group, ranktape_ref names,
                                bool is_left_out) {
  append([&] { return GradientsMissing{model, group, {names}, is_left_out}; });
}

void ranktape_optimizer_settings(uint32_t optimizer, const char* const* names,
                                 const char* const* values, size_t count, ranktape_ref stack) {
  append([&] {
    OptimizerSettings settings{.optimizer = optimizer, .stack = {stack}};
    for (std::size_t index = 0; names != nullptr && values != nullptr && index < count; ++index) {
      settings.changes.push_back({string_of(names[index]), string_of(values[index])});
    }
    return settings;
  });
}

void ranktape_optimizer_step(uint32_t optimizer, uint32_t model, ranktape_ref stack) {
  append([&] { return OptimizerStep{optimizer, model, {stack}}; });
}

void ranktape_weights_loaded(uint32_t model, ranktape_ref stack) {
  append([&] { return WeightsLoaded{model, {stack}}; });
}
