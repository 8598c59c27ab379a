#include "check/course.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <unordered_map>

#include "check/sites.hpp"
#include "check/words.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

enum class LaneKind : std::uint8_t { joins, group, communicator, model, optimizer };

std::string shape_of(const Tensor& tensor) {
  return std::string(name_of(tensor.type)) + bracketed(tensor.shape);
}

// The strides of dimensions of size 1 depend on the kernel that made the tensor.
bool is_contiguous(const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size()) return true;
  std::uint64_t expected = 1;
  for (std::size_t dimension = tensor.shape.size(); dimension-- > 0;) {
    const auto size = static_cast<std::uint64_t>(tensor.shape[dimension]);
    if (size > 1 && static_cast<std::uint64_t>(tensor.strides[dimension]) != expected) return false;
    expected *= size;
  }
  return true;
}

// The size of a pickle follows the paths, host names and times inside it.
bool carries_pickles(const Catalog& catalog, Ref<Stack> stack) {
  const std::vector<Ref<Frame>>& frames = catalog[stack].frames;
  return std::any_of(frames.begin(), frames.end(), [&](Ref<Frame> ref) {
    const Frame& frame = catalog[ref];
    return frame.file.ends_with("distributed_c10d.py") &&
           (frame.function.ends_with("_object") || frame.function.ends_with("_object_list"));
  });
}

Account account_of_call(const Catalog& catalog, CallView call) {
  const Ref<Stack> stack = std::exchange(call.stack, {});  // why a call is made is not compared
  const bool has_pickles = carries_pickles(catalog, stack);
  if (has_pickles) call.signature.count = kUnknownCount;
  Account account{"calls", describe(catalog, call), {}, "", stack};
  if (call.operation == nullptr || has_pickles || call.signature.function == Function::barrier) {
    return account;
  }
  const Operation& operation = *call.operation;
  const auto add_counts = [&](const char* verb, const std::vector<std::int64_t>& counts) {
    if (!counts.empty()) account.details.push_back(verb + bracketed(counts));
  };
  add_counts("sending ", operation.send_counts);
  add_counts("receiving ", operation.receive_counts);
  for (const auto* tensors : {&operation.inputs, &operation.outputs}) {
    for (const Ref<Tensor> ref : *tensors) {
      const Tensor& tensor = catalog[ref];
      account.details.push_back(fmt::format(
          "{} {}{}", tensors == &operation.inputs ? "input" : "output", shape_of(tensor),
          is_contiguous(tensor) ? "" : " with strides " + bracketed(tensor.strides)));
    }
  }
  return account;
}

std::vector<std::string> details_of(const Catalog& catalog, Ref<Layout> layout, bool with_devices) {
  std::vector<std::string> details;
  for (const LayoutEntry& entry : catalog[layout].entries) {
    const Tensor& tensor = catalog[entry.tensor];
    std::string& text = details.emplace_back(
        fmt::format("{} {} is {} with strides {}", entry.is_buffer ? "buffer" : "parameter",
                    catalog[entry.name].value, shape_of(tensor), bracketed(tensor.strides)));
    if (with_devices) text += " on " + tensor.device.substr(0, tensor.device.find(':'));
    if (!entry.is_buffer && !entry.requires_grad) text += ", frozen";
    if (entry.placement) text += ", " + catalog[entry.placement].value;
  }
  return details;
}

Account account_of_input(const Catalog& catalog, const ModelInput& input) {
  Account account{"forward passes",
                  fmt::format("forward pass of model {}{}{}{}", input.model,
                              input.is_training ? "" : " under eval()",
                              input.is_grad_enabled ? "" : " under no_grad()",
                              input.syncs_gradients ? "" : " under no_sync()"),
                  {},
                  "",
                  input.stack};
  for (const Ref<Tensor> tensor : input.tensors) {
    account.details.push_back(
        fmt::format("input {} is {}", account.details.size() + 1, shape_of(catalog[tensor])));
  }
  return account;
}

// Of any deed but a call.
Account account_of_event(const Catalog& catalog, const Event& event, Terms terms) {
  const auto of_wrapper = [&](const auto& made) -> Account {
    return {"models", fmt::format("{} of model {}", catalog[made.wrapper].value, made.model),
            details_of(catalog, made.layout, false), "", made.stack};
  };
  const auto visitor = Overloaded{
      [&](const GroupJoin& join) -> Account {
        const std::vector<std::int32_t>& members = catalog[join.definition].members;
        return {"groups",
                "joined a group of " + name_ranks(sorted(members)),
                {"in the order " + bracketed({members.begin(), members.end()})},
                "",
                join.stack};
      },
      [&](const ModelWrapped& wrapped) { return of_wrapper(wrapped); },
      [&](const ModelSharded& sharded) { return of_wrapper(sharded); },
      [&](const ModelChanged& changed) -> Account {
        return {"models", fmt::format("changed model {}", changed.model),
                details_of(catalog, changed.layout, terms.has_moves), "", changed.stack};
      },
      [&](const ModelInput& input) { return account_of_input(catalog, input); },
      [](const WeightsLoaded& loaded) -> Account {
        return {"models",
                fmt::format("loaded weights into model {}", loaded.model),
                {},
                "",
                loaded.stack};
      },
      [](const OptimizerStep& step) -> Account {
        return {"optimizer steps",
                fmt::format("step of optimizer {} on model {}", step.optimizer, step.model),
                {},
                "",
                step.stack};
      },
      [](const OptimizerSettings& settings) {
        Account account{"optimizer settings",
                        fmt::format("new settings of optimizer {}", settings.optimizer),
                        {},
                        "",
                        settings.stack};
        for (const Setting& change : settings.changes) {
          account.details.push_back(fmt::format("{} is {}", change.name, change.value));
        }
        return account;
      },
      [](const auto&) { return Account{}; },
  };
  return std::visit(visitor, event.body);
}

std::uint64_t hash_words(const std::string& headline, const std::vector<std::string>& details) {
  std::uint64_t hash = hash_text(headline);
  for (const std::string& detail : details) hash = hash_text(detail, hash);
  return hash;
}

End end_of(const Catalog& catalog, const History& history) {
  using Kind = End::Kind;
  if (!history.tape().loss.empty()) return {Kind::unknown, "the tape stops short"};
  const Event* failure = history.exception ? &history.at(*history.exception) : nullptr;
  const bool was_stopped =
      history.ended_after_stop() && (failure == nullptr || failure->time_us >= history.stop_us);
  if (was_stopped) {
    const StopReason reason = history.stop->reason;
    if (reason == StopReason::fault || reason == StopReason::hang) {
      return {Kind::imposed, "was stopped, since the job had a fault"};
    }
    return {Kind::unknown, "stopped before the end"};
  }
  if (failure != nullptr) {
    const Exception& raised = *failure->as<Exception>();
    if (raised.is_interrupt) return {Kind::unknown, "stopped before the end"};
    return {raised.is_communication ? Kind::imposed : Kind::failure,
            "raised " + catalog[raised.type].value, first_line(catalog[raised.message].value),
            raised.stack};
  }
  if (history.exit_status) {
    return {
        history.exit_status == 0 ? Kind::success : Kind::failure,
        fmt::format("exited with status {}", *history.exit_status), "",
        history.exit_call ? history.at(*history.exit_call).as<ExitCalled>()->stack : Ref<Stack>{}};
  }
  if (!history.is_over) return {Kind::unknown, "still running, or killed with the launcher"};
  if (history.signal == 0) return {Kind::failure, "was killed"};
  // Launchers clean up with the first, and PyTorch's watchdog and gloo give up with the second.
  const bool is_imposed = history.signal == SIGTERM || history.signal == SIGABRT;
  return {is_imposed ? Kind::imposed : Kind::failure, "ended by " + signal_name(history.signal)};
}

// The hashes of a job's operations, which its ranks repeat all the time.
using Contents = std::unordered_map<std::uint64_t, std::uint64_t>;

class CourseReader {
 public:
  CourseReader(const Evidence& evidence, const History& history, Terms terms, Contents& contents)
      : evidence_(evidence),
        catalog_(evidence.catalog),
        history_(history),
        terms_(terms),
        contents_(contents) {}

  void read_into(std::vector<Course>& courses) {
    course_of(history_.rank());
    for (const auto& [comm, rank] : history_.worker->ranks_by_comm) course_of(rank);
    name_communicators();
    for (index_ = 0; index_ < history_.size(); ++index_) {
      std::visit([&](const auto& event) { take(event); }, history_.at(index_).body);
    }
    for (auto& [rank, course] : courses_) {
      course.end = end_of(catalog_, history_);
      course.end.progress = progress_;
      std::erase_if(course.snapshots, [](const Snapshot& each) { return !each.fingerprints; });
      courses.push_back(std::move(course));
    }
  }

 private:
  Course& course_of(std::int32_t rank) {
    return courses_.try_emplace(rank, Course{rank, &evidence_, &history_}).first->second;
  }

  // Threads race for a communicator's number, so it is known by its place, and by its turn among
  // those with that place. The framework's own are left out, since they depend on the backend.
  void name_communicators() {
    std::map<CommId, bool> is_bare;
    for (EventIndex index = 0; index < history_.size(); ++index) {
      const Event& event = history_.at(index);
      if (const auto* made = event.as<CommCreate>()) is_bare.emplace(made->comm, is_native());
      if (const auto* bound = event.as<CommBound>()) is_bare.emplace(bound->comm, is_native());
      if (const auto* call = event.as<Call>(); call && !history_.span_around(index)) {
        is_bare[call->comm] = true;
      }
    }
    std::map<std::uint64_t, std::uint32_t> turns;
    for (const auto& [comm, counts] : is_bare) {
      const auto placement = evidence_.machine.placement(history_.id, comm);
      if (!counts || !placement) continue;
      const std::uint64_t place = hash_of(LaneKind::communicator, placement->size, placement->rank);
      communicator_lanes_[comm] = hash_mix(place, turns[place]++);
    }
  }

  bool is_native() const { return !history_.worker->ranks_by_comm.empty(); }

  Deed& add(std::int32_t rank, std::uint64_t lane, std::uint64_t content) {
    Course& course = course_of(rank);
    const ThreadId thread = history_.at(index_).thread;
    course.has_threads |=
        !course.deeds.empty() && history_.at(course.deeds.back().index).thread != thread;
    return course.deeds.emplace_back(Deed{index_, lane, hash_mix(lane, content), 0, 0, progress_});
  }

  void add_event(std::uint64_t lane) {
    const Account account = account_of_event(catalog_, history_.at(index_), terms_);
    add(history_.rank(), lane, hash_words(account.headline, account.details));
  }

  void add_call(std::int32_t rank, std::uint64_t lane, std::uint64_t group,
                const Signature& signature, std::uint64_t content) {
    const bool is_message = is_point_to_point(signature.function);
    Deed& deed =
        add(rank, is_message ? hash_of(lane, signature.function, signature.peer) : lane, content);
    deed.is_call = true;
    if (is_message) return;
    deed.group = group;
    deed.collective = ++collectives_[lane];
  }

  void take(const GroupJoin& join) {
    const std::vector<std::int32_t>& members = catalog_[join.definition].members;
    const std::uint64_t roster = hash_bytes(members.data(), members.size() * sizeof members[0]);
    group_lanes_[join.group] = hash_of(LaneKind::group, roster, joins_[roster]++);
    add(history_.rank(), hash_of(LaneKind::joins), roster);
  }

  void take(const SpanBegin& begin) {
    const Operation& operation = catalog_[begin.operation];
    const std::uint64_t lane = group_lanes_[operation.group];
    const auto [known, is_new] = contents_.try_emplace(hash_of(begin.operation.id, begin.stack.id));
    if (is_new) {
      const Account account =
          account_of_call(catalog_, {&history_, index_, 0, operation.name, operation.signature,
                                     operation.signature.peer, begin.stack, &operation});
      known->second = hash_words(account.headline, account.details);
    }
    add_call(history_.rank(), lane, lane, operation.signature, known->second);
  }

  void take(const Call& call) {
    if (history_.span_around(index_) != nullptr) return;
    const Placement placement =
        evidence_.machine.placement(history_.id, call.comm).value_or(Placement{});
    const Signature& signature = call.signature;
    add_call(history_.worker->rank_in(call.comm, placement.device), communicator_lanes_[call.comm],
             hash_of(LaneKind::communicator, placement.communicator), signature,
             hash_of(signature.function, signature.type, signature.reduction, signature.peer,
                     signature.count));
  }

  // Whether more than its devices differs from the model's previous layout.
  bool takes_new_form(std::uint32_t model, Ref<Layout> layout) {
    const std::uint64_t form = hash_words("", details_of(catalog_, layout, false));
    return std::exchange(forms_[model], form) != form;
  }

  void take(const ModelWrapped& wrapped) {
    takes_new_form(wrapped.model, wrapped.layout);
    add_event(hash_of(LaneKind::model, wrapped.model));
  }

  void take(const ModelChanged& changed) {
    if (takes_new_form(changed.model, changed.layout) || terms_.has_moves) {
      add_event(hash_of(LaneKind::model, changed.model));
    }
  }

  void take(const ModelSharded& sharded) { add_event(hash_of(LaneKind::model, sharded.model)); }
  void take(const WeightsLoaded& loaded) {
    if (terms_.has_training) add_event(hash_of(LaneKind::model, loaded.model));
  }

  void take(const ModelInput& input) {
    progress_.is_midway |= input.is_grad_enabled;
    ++passes_[input.model];
    latest_stack_ = input.stack;
    add_event(hash_of(LaneKind::model, input.model));
  }

  void take(const BackwardBegin& backward) {
    progress_.is_midway = true;
    latest_stack_ = backward.stack;
  }

  void take(const OptimizerSettings& settings) {
    if (terms_.has_training) add_event(hash_of(LaneKind::optimizer, settings.optimizer));
  }

  void take(const OptimizerStep& step) {
    const std::uint32_t count = ++steps_[{step.optimizer, step.model}];
    const bool is_next = count > progress_.steps;  // another optimizer may have begun this step
    progress_.is_midway |= is_next;
    ++passes_[step.model];
    latest_stack_ = step.stack;
    if (terms_.has_training) add_event(hash_of(LaneKind::optimizer, step.optimizer));
    if (is_next) progress_ = {count, false};
  }

  void take(const Sample& sample) {
    Course& course = course_of(history_.rank());
    const std::uint64_t point = hash_of(sample.model, group_lanes_[sample.group], sample.subject,
                                        passes_[sample.model], sample.is_final);
    snapshots_[index_] = course.snapshots.size();
    course.snapshots.push_back({hash_mix(point, samples_[point]++), course.deeds.size(), progress_,
                                &sample, nullptr, latest_stack_});
  }

  void take(const Fingerprints& answer) {
    const auto found = snapshots_.find(answer.sample);
    if (found == snapshots_.end()) return;
    course_of(history_.rank()).snapshots[found->second].fingerprints = &answer;
  }

  void take(const Unmodelled& call) {
    course_of(history_.rank()).blind_spot =
        "did something that ranktape cannot follow: " + call.what;
  }

  void take(const Unknown& /*event*/) {
    course_of(history_.rank()).blind_spot = "recorded events that only a later ranktape knows";
  }

  void take(const auto& /*event*/) {}

  const Evidence& evidence_;
  const Catalog& catalog_;
  const History& history_;
  Terms terms_;
  Contents& contents_;

  EventIndex index_ = 0;
  Progress progress_;
  Ref<Stack> latest_stack_;
  std::map<std::int32_t, Course> courses_;  // a process may drive several ranks
  std::map<std::uint32_t, std::uint64_t> group_lanes_;
  std::map<CommId, std::uint64_t> communicator_lanes_;
  std::map<std::uint64_t, std::uint32_t> joins_;        // by members
  std::map<std::uint64_t, std::uint32_t> collectives_;  // by lane
  std::map<std::uint32_t, std::uint64_t> forms_;        // by model
  std::map<std::uint32_t, std::uint64_t> passes_;       // forward passes and steps, by model
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> steps_;  // optimizer and model
  std::map<std::uint64_t, std::uint32_t> samples_;                          // by point
  std::map<EventIndex, std::size_t> snapshots_;                             // by their Sample
};

}  // namespace

std::vector<Course> courses_of(const Evidence& evidence, Terms terms) {
  std::vector<Course> courses;
  Contents contents;
  for (const History& history : evidence.histories) {
    CourseReader(evidence, history, terms, contents).read_into(courses);
  }
  return courses;
}

Account account_of(const Course& course, const Deed& deed, Terms terms) {
  const Evidence& evidence = *course.evidence;
  const Event& event = course.history->at(deed.index);
  if (!deed.is_call) return account_of_event(evidence.catalog, event, terms);

  const CallView call = evidence.view({course.history->id, deed.index});
  Account account = account_of_call(evidence.catalog, call);
  if (call.group != nullptr) {
    account.place = call.group->label();
  } else if (const auto* bare = event.as<Call>()) {
    const Placement placement =
        evidence.machine.placement(course.history->id, bare->comm).value_or(Placement{});
    account.place = fmt::format("communicator {} ({})", placement.communicator,
                                count_of(placement.size, "rank"));
  }
  return account;
}

}  // namespace ranktape
