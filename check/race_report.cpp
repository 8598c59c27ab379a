#include "check/race_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// The parts of PyTorch that run streams of their own. The rest only does what its caller asks.
constexpr std::array<std::string_view, 7> kTorchParts{"torch/distributed/fsdp",
                                                      "torch/distributed/_composable",
                                                      "torch/distributed/pipelining",
                                                      "torch/distributed/checkpoint",
                                                      "torch/distributed/optim",
                                                      "torch/distributed/algorithms",
                                                      "torch/nn/parallel"};

// "torch/nn/modules/linear.py" for a file of an installed package, and else nothing.
std::string_view installed_path(std::string_view file) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const auto at = file.rfind(folder); at != std::string_view::npos) {
      return file.substr(at + folder.size());
    }
  }
  return {};
}

// Whose decision the access was: "deepspeed", "torch.distributed.fsdp", or nothing for the user's.
std::string owner_of(const Catalog& catalog, Ref<Stack> stack) {
  for (const Ref<Frame> ref : catalog[stack].frames) {
    if (catalog[ref].is_user) break;
    std::string_view path = installed_path(catalog[ref].file);
    if (path.starts_with("torch/")) {
      const auto* part =
          std::find_if(kTorchParts.begin(), kTorchParts.end(),
                       [&](std::string_view each) { return path.starts_with(each); });
      path = part == kTorchParts.end() ? "" : *part;
    } else {
      path = path.substr(0, path.find('/'));
    }
    if (path.empty()) continue;
    std::string owner(path);
    std::replace(owner.begin(), owner.end(), '/', '.');
    return owner;
  }
  return "";
}

std::string_view package_of(const Frame& frame) {
  const std::string_view path = installed_path(frame.file);
  return path.substr(0, path.find('/'));
}

// The package that had PyTorch make the access, with no code of the user's in between.
std::string_view caller_of(const Catalog& catalog, Ref<Stack> stack) {
  for (const Ref<Frame> ref : catalog[stack].frames) {
    if (catalog[ref].is_user) break;
    const std::string_view package = package_of(catalog[ref]);
    if (!package.empty() && package != "torch") return package;
  }
  return {};
}

// The framework describes a copy just before it makes it.
const Access* description_of(const History& history, EventIndex index, const Copy& copy) {
  constexpr EventIndex kReach = 64;
  const auto is_an_end = [&](const Region& region) {
    return region.address == copy.from_address || region.address == copy.to_address;
  };
  for (EventIndex before = index; before-- > 0 && index - before <= kReach;) {
    const auto* access = history.at(before).as<Access>();
    if (access != nullptr && access->stream == 0 &&
        history.at(before).thread == history.at(index).thread &&
        std::any_of(access->regions.begin(), access->regions.end(), is_an_end)) {
      return access;
    }
  }
  return nullptr;
}

bool is_default(const History& history, StreamId stream) {
  return std::ranges::any_of(history.tape().events, [&](const Event& event) {
    const auto* made = event.as<StreamCreate>();
    return made != nullptr && made->stream == stream && made->kind == StreamKind::legacy;
  });
}

// As reports number them: the default stream apart, in the order of their first use.
std::string name_stream(const History& history, StreamId stream) {
  return is_default(history, stream) ? "the default stream" : fmt::format("stream {}", stream);
}

// P1: PyTorch gives an asynchronous call a stream of its own, which first waits for the caller's.
bool is_asynchronous(const History& history, const Race::Side& side) {
  const Span* span = history.span_around(side.event);
  const auto* call = history.at(side.event).as<Call>();
  if (span == nullptr || call == nullptr) return false;
  if (is_point_to_point(call->signature.function)) return true;
  for (EventIndex index = span->begin; index < side.event; ++index) {
    const auto* wait = history.at(index).as<StreamWait>();
    if (wait != nullptr && wait->stream == side.stream) return true;
  }
  return false;
}

// I4: on real GPUs, a library can order streams through the driver, where no hook sees it.
bool may_hide_waits(const Catalog& catalog, const History& history) {
  const std::vector<Event>& events = history.tape().events;
  return history.tape().process.virtual_gpus == 0 &&
         std::any_of(events.begin(), events.end(), [&](const Event& event) {
           return event.as<Library>() && catalog[event.as<Library>()->name].value == "cuda";
         });
}

std::string_view verb_of(const Race::Side& side) { return side.writes ? "writes" : "reads"; }

struct Remedy {
  std::string edge;
  std::string help;
};

Remedy remedy_for(const History& history, const Race& race, const AccessView& first,
                  const AccessView& second) {
  const std::string earlier = name_stream(history, race.first.stream);
  const std::string later = name_stream(history, race.second.stream);
  if (race.first.stream == race.second.stream) {
    return {"the calls of one group run in no promised order",
            "give each call a buffer of its own, or end the group between them"};
  }
  const std::string edge =
      fmt::format("nothing makes {} wait for {} on {}", later, first.name, earlier);
  if (race.is_after_reuse) {
    return {fmt::format("the tensor that {} {} was freed, and the allocator gave its memory to a "
                        "new one at once; {}",
                        first.name, verb_of(race.first), edge),
            "call tensor.record_stream(stream) for each other stream that uses the tensor, or keep "
            "it alive until the stream that made it has waited for them"};
  }
  if (is_asynchronous(history, race.first)) {
    return {fmt::format("{} is asynchronous, and {}", first.name, edge),
            fmt::format("call wait() on the work that {} returns, before {} and on its stream",
                        first.name, second.name)};
  }
  if (first.is_from_framework || second.is_from_framework) {
    return {edge, fmt::format("before {}, make the current stream wait for the one that ran {}: "
                              "torch.cuda.current_stream().wait_stream(other)",
                              second.name, first.name)};
  }
  return {edge, fmt::format("record an event after {}, and call cudaStreamWaitEvent before {}",
                            first.name, second.name)};
}

}  // namespace

AccessView view_access(const Evidence& evidence, Origin origin) {
  const History& history = evidence.histories[origin.process];
  const Event& event = history.at(origin.event);
  AccessView view{.name = "a copy", .rank = history.rank()};
  const auto* access = event.as<Access>();
  if (const auto* copy = event.as<Copy>()) {
    access = description_of(history, origin.event, *copy);
    view.stack = copy->stack;
  }
  if (access != nullptr) {
    view.name = evidence.catalog[access->name].value;
    view.stack = access->stack;
    view.is_from_framework = true;
  } else if (event.as<Call>() != nullptr || history.span_around(origin.event) != nullptr) {
    const CallView call = evidence.view(origin);
    view = {call.name, call.stack, "", call.rank, true, call.operation != nullptr};
  }
  view.place = short_location(evidence.catalog, view.stack);
  return view;
}

std::string library_of(const Evidence& evidence, const Race& race) {
  const Catalog& catalog = evidence.catalog;
  const Ref<Stack> first = view_access(evidence, {race.process, race.first.event}).stack;
  const Ref<Stack> second = view_access(evidence, {race.process, race.second.event}).stack;
  const auto package = [](const std::string& name) { return name.substr(0, name.find('.')); };
  const History& history = evidence.histories[race.process];
  // DDP is built on whichever stream its caller chose, and that caller owes the waits before and
  // after. Lightning makes neither.
  const auto wraps = [&](Ref<Stack> stack) {
    return purpose_of(catalog, stack) == Purpose::initial_broadcast;
  };
  const auto wraps_aside = [&](Ref<Stack> stack, const Race::Side& own, const Race::Side& other) {
    return wraps(stack) && !is_default(history, own.stream) && is_default(history, other.stream);
  };
  if (wraps_aside(first, race.first, race.second)) return std::string(caller_of(catalog, first));
  if (wraps_aside(second, race.second, race.first)) return std::string(caller_of(catalog, second));

  std::string owner = wraps(first) || wraps(second) ? "" : owner_of(catalog, first);
  if (!owner.empty() && package(owner) == package(owner_of(catalog, second))) return owner;

  const std::string_view caller = caller_of(catalog, first);
  if (caller.empty() || caller == caller_of(catalog, second)) return std::string(caller);
  // A framework that leaves work on a stream of its own, and then runs the user's code, owes the
  // wait.
  const bool hands_over = std::ranges::any_of(
      catalog[second].frames, [&](Ref<Frame> ref) { return package_of(catalog[ref]) == caller; });
  const bool is_owed = hands_over && !is_default(history, race.first.stream) &&
                       is_default(history, race.second.stream);
  return std::string(is_owed ? caller : "");
}

void report_race(const Evidence& evidence, const std::vector<Race>& races, const Schedule& witness,
                 Diagnosis& diagnosis) {
  Candidate& candidate = diagnosis.add(kRaceCode);
  Finding& finding = candidate.finding;
  Ranks ranks;
  for (const Race& race : races) {
    const History& history = evidence.histories[race.process];
    candidate.begins_at(history, race.second.event);
    const AccessView first = view_access(evidence, {race.process, race.first.event});
    const AccessView second = view_access(evidence, {race.process, race.second.event});
    const std::int32_t rank = first.is_call ? first.rank : second.rank;
    ranks.push_back(rank);
    add_site(finding, evidence, history, rank, second.stack,
             fmt::format("{} {} it here, without waiting", second.name, verb_of(race.second)),
             true);
    add_site(finding, evidence, history, rank, first.stack,
             fmt::format("{} {} the buffer", first.name, verb_of(race.first)), false);
  }
  ranks = sorted(std::move(ranks));

  const Race& race = races.front();
  const History& history = evidence.histories[race.process];
  const AccessView first = view_access(evidence, {race.process, race.first.event});
  const AccessView second = view_access(evidence, {race.process, race.second.event});
  finding.message =
      fmt::format("{} {} a buffer that {} may still be {}", second.name, verb_of(race.second),
                  first.name, race.first.writes ? "writing" : "reading");
  finding.context =
      fmt::format("on {}; the two share {}", name_ranks(ranks), count_of(race.bytes, "byte"));
  finding.columns = {"issued", "operation", "access", "on", "called from"};
  const auto add_fact = [&](const char* order, const AccessView& access, const Race::Side& side) {
    const std::string stream = name_stream(history, side.stream);
    finding.facts.push_back(
        {{order, access.name, side.writes ? "write" : "read", stream, access.place},
         fmt::format("{}: {} {} it on {}{}", order, access.name, verb_of(side), stream,
                     access.place.empty() ? "" : ", at " + access.place)});
  };
  add_fact("first", first, race.first);
  add_fact("second", second, race.second);

  Remedy remedy = remedy_for(history, race, first, second);
  finding.notes = {std::move(remedy.edge)};
  finding.help = {{std::move(remedy.help)}};
  finding.schedule = to_string(witness);
  const std::string library = library_of(evidence, race);
  const bool is_doubtful = may_hide_waits(evidence.catalog, history);
  if (is_doubtful) {
    finding.notes.emplace_back(
        "a library that orders the two through CUDA's driver, or through a runtime of its own, "
        "would not be on the tape; `ranktape sim` can settle this");
  }
  if (library.empty()) {
    if (is_doubtful && !evidence.options.is_strict) finding.severity = Severity::warning;
    if (finding.severity == Severity::error) finding.culprits = ranks;
  } else {
    finding.severity = Severity::warning;
    finding.message = fmt::format("inside {}, {}", library, finding.message);
    finding.help = {
        {fmt::format("the missing wait is {}'s own, so this is for its maintainers; "
                     "`ranktape shrink` makes a small trace to send them",
                     library)}};
  }
}

}  // namespace ranktape
