#include "check/sites.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "check/forks.hpp"
#include "check/words.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

struct Landmark {
  std::string_view function;
  Purpose purpose;
};

// PyTorch's functions that say why a call is made. The first to appear in a stack decides.
constexpr std::array kLandmarks{
    Landmark{"_sync_buffers", Purpose::buffer_sync},
    Landmark{"_verify_param_shape_across_processes", Purpose::parameter_check},
    Landmark{"_sync_module_states", Purpose::initial_broadcast},
    Landmark{"_engine_run_backward", Purpose::gradient_reduction},
};

std::string_view unqualified(std::string_view function) {
  return function.substr(function.rfind('.') + 1);
}

// The frames inside the user's innermost one.
std::vector<const Frame*> library_frames(const Catalog& catalog, Ref<Stack> stack) {
  std::vector<const Frame*> frames;
  for (const Ref<Frame> ref : catalog[stack].frames) {
    if (catalog[ref].is_user) break;
    frames.push_back(&catalog[ref]);
  }
  return frames;
}

std::pair<Purpose, const Frame*> find_landmark(const std::vector<const Frame*>& frames) {
  // DDP rebuilds its buckets from C++, straight from this function.
  if (!frames.empty() && unqualified(frames.front()->function) == "_pre_forward" &&
      frames.front()->file.ends_with("parallel/distributed.py")) {
    return {Purpose::bucket_rebuild, frames.front()};
  }
  for (const Frame* frame : frames) {
    for (const Landmark& landmark : kLandmarks) {
      // Python code inside backward, such as a hook, has purposes of its own.
      const bool applies =
          landmark.purpose != Purpose::gradient_reduction || frame == frames.front();
      if (applies && unqualified(frame->function) == landmark.function)
        return {landmark.purpose, frame};
    }
  }
  return {Purpose::none, nullptr};
}

std::string route_of(const Catalog& catalog, Ref<Stack> stack) {
  const std::vector<const Frame*> frames = library_frames(catalog, stack);
  const auto [purpose, landmark] = find_landmark(frames);
  if (landmark == nullptr || purpose == Purpose::gradient_reduction) return "";
  const Frame* entry = *std::find_if(frames.rbegin(), frames.rend(),
                                     [](const Frame* frame) { return !is_plumbing(*frame); });
  if (entry == landmark || !user_frame(catalog, stack).is_user) return landmark->function;
  return fmt::format("{} -> {}", entry->function, unqualified(landmark->function));
}

}  // namespace

Purpose purpose_of(const Catalog& catalog, Ref<Stack> stack) {
  return find_landmark(library_frames(catalog, stack)).first;
}

std::string_view name_of(Purpose purpose) {
  switch (purpose) {
    case Purpose::buffer_sync: return "DDP's buffer sync";
    case Purpose::bucket_rebuild: return "DDP's bookkeeping before a forward pass";
    case Purpose::parameter_check: return "DDP's parameter check";
    case Purpose::initial_broadcast: return "DDP's initial broadcast";
    case Purpose::gradient_reduction: return "part of the backward pass";
    default: return "";
  }
}

const Frame& user_frame(const Catalog& catalog, Ref<Stack> stack) {
  const std::vector<Ref<Frame>>& frames = catalog[stack].frames;
  const auto own = std::find_if(frames.begin(), frames.end(),
                                [&](Ref<Frame> frame) { return catalog[frame].is_user; });
  if (own != frames.end()) return catalog[*own];
  return catalog[frames.empty() ? Ref<Frame>{} : frames.front()];
}

std::uint64_t user_path(const Catalog& catalog, Ref<Stack> stack) {
  std::uint64_t path = 0;
  for (const Ref<Frame> ref : catalog[stack].frames) {
    const Frame& frame = catalog[ref];
    if (frame.is_user) path = hash_of(path, hash_text(frame.function), frame.line);
  }
  return path;
}

std::string short_location(const Catalog& catalog, Ref<Stack> stack) {
  const Frame& frame = user_frame(catalog, stack);
  return file_and_line(frame.file, frame.line);
}

void add_site(Finding& finding, const Evidence& evidence, const History& history, std::int32_t rank,
              Ref<Stack> stack, std::string label, bool is_primary) {
  const Frame& frame = user_frame(evidence.catalog, stack);
  if (frame.file.empty()) return;
  std::string file = shorten_path(frame.file, history.tape().process.directory);
  for (Site& site : finding.sites) {
    if (site.line == frame.line && site.file == file && site.label == label) {
      const auto place = std::lower_bound(site.ranks.begin(), site.ranks.end(), rank);
      if (place == site.ranks.end() || *place != rank) site.ranks.insert(place, rank);
      return;
    }
  }
  finding.sites.push_back({{rank},
                           std::move(file),
                           frame.line,
                           frame.source,
                           frame.column_begin,
                           frame.column_end,
                           std::move(label),
                           route_of(evidence.catalog, stack),
                           is_primary});
}

void add_site(Finding& finding, const Evidence& evidence, const CallView& call, std::string label,
              bool is_primary) {
  add_site(finding, evidence, *call.history, call.rank, call.stack, std::move(label), is_primary);
}

void add_last_call(Finding& finding, const Evidence& evidence, const History& history,
                   bool is_primary, std::uint64_t before_us) {
  const auto span =
      std::find_if(history.spans.rbegin(), history.spans.rend(),
                   [&](const Span& each) { return history.at(each.begin).time_us <= before_us; });
  if (span == history.spans.rend()) return;
  const CallView last = evidence.view(history, *span);
  add_site(finding, evidence, last, "last call: " + last.name, is_primary);
}

std::string outline(const Catalog& catalog, Ref<Stack> stack) {
  const auto name = [](const Frame& frame) {
    return fmt::format("{} ({})", frame.function, file_and_line(frame.file, frame.line));
  };
  const std::vector<const Frame*> frames = library_frames(catalog, stack);
  const Frame& own = user_frame(catalog, stack);
  if (frames.empty() || !own.is_user) return name(own);
  return fmt::format("{}{}, called from {}", name(*frames.front()),
                     frames.size() > 1 ? ", under " + frames.back()->function : "",
                     file_and_line(own.file, own.line));
}

std::string name_some(const Catalog& catalog, const std::vector<Ref<Text>>& names,
                      std::size_t shown_max) {
  std::vector<std::string> words;
  for (std::size_t index = 0; index < std::min(names.size(), shown_max); ++index) {
    words.push_back(catalog[names[index]].value);
  }
  if (names.size() > shown_max) words.push_back(fmt::format("{} more", names.size() - shown_max));
  return join_words(words);
}

std::string describe(const Catalog& catalog, const CallView& call) {
  const Signature& signature = call.signature;
  std::string text = call.name;
  if (has_reduction(signature.function) && signature.reduction != Reduction::unknown) {
    text += fmt::format(" ({})", name_of(signature.reduction));
  }
  if (signature.type != DataType::unknown) {
    text += signature.count == kUnknownCount
                ? fmt::format(" of {}", name_of(signature.type))
                : fmt::format(" of {} {}", signature.count, name_of(signature.type));
  }
  if (call.global_peer != kNoPeer) {
    const Function function = signature.function;
    const bool is_outward =
        function == Function::send || function == Function::reduce || function == Function::gather;
    text += fmt::format(" {} rank {}", is_outward ? "to" : "from", call.global_peer);
  }
  if (call.operation != nullptr && !call.operation->label.empty()) {
    text += ", for " + call.operation->label;
  }
  const std::string_view purpose = name_of(purpose_of(catalog, call.stack));
  return purpose.empty() ? text : fmt::format("{}, {}", text, purpose);
}

}  // namespace ranktape
