#include "check/exception_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// What entered the wrapped model in the pass that failed.
struct Pass {
  const ModelInput* input = nullptr;
  std::vector<const InputScattered*> scatters;
  std::string wrapper;
};

Pass failed_pass(const Catalog& catalog, const History& history, std::uint32_t model) {
  Pass pass;
  for (EventIndex index = 0; index < history.exception; ++index) {
    const Event& event = history.at(index);
    if (const auto* wrapped = event.as<ModelWrapped>(); wrapped && wrapped->model == model) {
      pass.wrapper = catalog[wrapped->wrapper].value;
    } else if (const auto* input = event.as<ModelInput>(); input && input->model == model) {
      pass.input = input;
      pass.scatters.clear();
    } else if (const auto* scatter = event.as<InputScattered>();
               scatter && scatter->model == model) {
      pass.scatters.push_back(scatter);
    }
  }
  return pass;
}

std::optional<std::size_t> dimension_in(const Tensor& tensor, std::int32_t dimension) {
  const std::int64_t index = dimension < 0 ? std::ssize(tensor.shape) + dimension : dimension;
  if (index < 0 || index >= std::ssize(tensor.shape)) return std::nullopt;
  return index;
}

// The scatter that cut the very dimension which the layer needed whole.
const InputScattered* harmful_scatter(const Catalog& catalog, const Pass& pass,
                                      const FailedLayer& layer) {
  for (const InputScattered* scatter : pass.scatters) {
    if (pass.input == nullptr || scatter->input >= pass.input->tensors.size() ||
        scatter->pieces.size() < 2 || layer.inputs.empty()) {
      continue;
    }
    const Tensor& whole = catalog[pass.input->tensors[scatter->input]];
    const Tensor& got = catalog[layer.inputs.front()];
    const auto cut = dimension_in(whole, scatter->dimension);
    const bool got_a_piece =
        std::any_of(scatter->pieces.begin(), scatter->pieces.end(),
                    [&](Ref<Tensor> piece) { return catalog[piece].shape == got.shape; });
    if (cut && got_a_piece && cut == dimension_in(got, layer.expected_dimension) &&
        whole.shape[*cut] == layer.expected_size) {
      return scatter;
    }
  }
  return nullptr;
}

std::string describe_all(const Catalog& catalog, const std::vector<Ref<Tensor>>& tensors) {
  constexpr std::size_t kShownMax = 4;
  std::vector<std::string> words;
  for (std::size_t index = 0; index < std::min(tensors.size(), kShownMax); ++index) {
    words.push_back(describe(catalog[tensors[index]]));
  }
  if (tensors.size() > kShownMax)
    words.push_back(fmt::format("{} more", tensors.size() - kShownMax));
  return join_words(words);
}

std::string describe_layer(const Catalog& catalog, const FailedLayer& layer) {
  std::string text = layer.name.empty()
                         ? first_line(layer.description)
                         : fmt::format("layer {}, {},", layer.name, first_line(layer.description));
  text += layer.inputs.empty() ? " was running" : " got " + describe_all(catalog, layer.inputs);
  if (layer.inputs.empty() || layer.expected_size < 0) return text;
  const Tensor& got = catalog[layer.inputs.front()];
  const auto dimension = dimension_in(got, layer.expected_dimension);
  if (dimension && got.shape[*dimension] == layer.expected_size) return text;
  return fmt::format("{}, but expects size {} in {}", text, layer.expected_size,
                     layer.expected_dimension == -1
                         ? "the last dimension"
                         : fmt::format("dimension {}", layer.expected_dimension));
}

}  // namespace

void report_exception(const Evidence& evidence, const std::vector<const History*>& raisers,
                      Finding& finding) {
  const Catalog& catalog = evidence.catalog;
  const History& first = *raisers.front();
  const auto exception_of = [](const History& history) -> const Exception& {
    return *history.at(history.exception.value_or(0)).as<Exception>();
  };
  const Exception& raised = exception_of(first);
  const std::string& type = catalog[raised.type].value;
  const std::string error = fmt::format("{}: {}", type, first_line(catalog[raised.message].value));
  const FailedLayer& layer = catalog[raised.layer];
  const Pass pass = failed_pass(catalog, first, layer.model);
  const InputScattered* scatter = harmful_scatter(catalog, pass, layer);
  const bool is_everywhere = std::ssize(finding.culprits) == evidence.job.world_size;

  for (const History* history : raisers) {
    add_site(finding, evidence, *history, history->rank(), exception_of(*history).stack,
             "raises " + type, true);
  }
  if (pass.input != nullptr && !pass.input->tensors.empty()) {
    finding.notes.push_back(fmt::format("the input to {} was {}", pass.wrapper,
                                        describe_all(catalog, pass.input->tensors)));
    if (short_location(catalog, pass.input->stack) != short_location(catalog, raised.stack)) {
      add_site(finding, evidence, first, first.rank(), pass.input->stack, "the input enters here",
               false);
    }
  }
  for (const InputScattered* each : pass.scatters) {
    if (scatter != nullptr && each != scatter) continue;
    finding.notes.push_back(fmt::format("it was cut along dimension {} into {}", each->dimension,
                                        describe_all(catalog, each->pieces)));
  }
  if (raised.layer) finding.notes.push_back(describe_layer(catalog, layer));

  if (scatter != nullptr) {
    finding.code = "input-scattered";
    finding.message = fmt::format("{} scattered an unbatched input over {} GPUs", pass.wrapper,
                                  scatter->pieces.size());
    finding.context = error;
    finding.help = {
        {fmt::format("add a batch dimension, as in input.unsqueeze({}): that is the one "
                     "which {} divides among the GPUs",
                     scatter->dimension, pass.wrapper)}};
  } else if (is_everywhere && raisers.size() > 1) {
    finding.code = "same-error-on-all-ranks";
    finding.message = "every rank raised " + error;
  } else {
    finding.code = "rank-exception";
    finding.message = fmt::format("{} raised {}", name_ranks(finding.culprits), error);
  }
  if (is_everywhere || scatter != nullptr) {
    finding.notes.push_back(fmt::format("this is no divergence between ranks: {}",
                                        is_everywhere && raisers.size() > 1
                                            ? "they agree, and all fail alike"
                                            : "it happens within one process"));
  } else {
    finding.help = {
        {"mend this exception first; timeouts and lost connections on other ranks follow from it"}};
  }
}

}  // namespace ranktape
