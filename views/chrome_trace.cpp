#include "views/chrome_trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "check/sites.hpp"
#include "check/timeline.hpp"
#include "check/words.hpp"
#include "views/escapes.hpp"
#include "views/pairing.hpp"

namespace ranktape {
namespace {

// Perfetto drops a slice that overlaps another of its track, so each has one sort of slice.
struct Track {
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;
  std::uint64_t free_us = 0;
};

struct Slice {
  const Track* track = nullptr;
  std::uint64_t begin_us = 0;
};

class EventStream {
 public:
  explicit EventStream(std::ostream& out) : out_(out) {}

  template <class... Arguments>
  void add(fmt::format_string<Arguments...> fields, Arguments&&... arguments) {
    out_ << std::exchange(separator_, ",\n") << '{'
         << fmt::format(fields, std::forward<Arguments>(arguments)...) << '}';
  }

  // Perfetto wants a thread's number to differ from those of all other processes too.
  std::uint32_t new_id() { return ++ids_; }
  std::uint64_t new_arrow() { return ++arrows_; }

 private:
  std::ostream& out_;
  const char* separator_ = "\n";
  std::uint32_t ids_ = 0;
  std::uint64_t arrows_ = 0;
};

struct Clock {
  std::uint64_t first_us = ~std::uint64_t{0};
  std::uint64_t last_us = 0;

  explicit Clock(const Trace& trace) {
    for (const Tape& tape : trace.tapes) {
      for (const Event& event : tape.events) {
        if (event.time_us != 0) first_us = std::min(first_us, event.time_us);
        last_us = std::max(last_us, event.time_us);
      }
    }
    first_us = std::min(first_us, last_us);
  }

  std::uint64_t operator()(std::uint64_t time_us) const {
    return std::max(time_us, first_us) - first_us;
  }
};

class ProcessWriter {
 public:
  ProcessWriter(const Evidence& evidence, const Pairing& pairing, const History& history,
                const Clock& clock, EventStream& stream)
      : evidence_(evidence),
        catalog_(evidence.catalog),
        pairing_(pairing),
        history_(history),
        clock_(clock),
        stream_(stream),
        pid_(stream.new_id()),
        end_us_(history.end_us.value_or(clock.last_us)) {}

  void write(const std::string& job_name, const Report& report) {
    Ranks ranks{history_.rank()};
    for (const auto& [comm, rank] : history_.worker->ranks_by_comm) ranks.push_back(rank);
    stream_.add(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":{}}})", pid_,
                json_string(job_name + name_ranks(sorted(std::move(ranks)))));
    stream_.add(R"("ph":"M","name":"process_sort_index","pid":{0},"args":{{"sort_index":{0}}})",
                pid_);
    find_completions();
    for (EventIndex index = 0; index < history_.size(); ++index) {
      if (is_call(history_, index)) {
        add_call(index);
      } else {
        add_other(index);
      }
    }
    if (backward_) add_backward(end_us_);
    for (const Finding& finding : report.findings) {
      const auto beginning = finding.beginnings.find(history_.tape().id);
      if (beginning == finding.beginnings.end()) continue;
      const bool is_at_end = beginning->second >= history_.size();
      add_moment("finding", finding.code, is_at_end ? end_us_ : time_of(beginning->second),
                 fmt::format(R"("message":{})", json_string(finding.message)));
    }
    add_moment("end", ending_of(catalog_, history_), end_us_, "");
  }

  Slice slice_of(EventIndex call) const { return slices_.at(call); }

 private:
  std::uint64_t time_of(EventIndex index) const { return history_.at(index).time_us; }

  Track& track(const std::string& name) {
    const auto [found, is_new] = tracks_.try_emplace(name, Track{pid_});
    if (is_new) {
      found->second.tid = stream_.new_id();
      stream_.add(R"("ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":{}}})", pid_,
                  found->second.tid, json_string(name));
    }
    return found->second;
  }

  // It lasts 1 us at least, so that an arrow can end in it.
  Slice add_slice(Track& track, std::string_view category, std::string_view name,
                  std::uint64_t begin_us, std::uint64_t end_us, std::string_view arguments) {
    const std::uint64_t from_us = std::max(clock_(begin_us), track.free_us);
    track.free_us = std::max(clock_(end_us), from_us + 1);
    stream_.add(R"("ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}})",
                category, json_string(name), pid_, track.tid, from_us, track.free_us - from_us,
                arguments);
    return {&track, from_us};
  }

  void add_moment(std::string_view category, std::string_view name, std::uint64_t time_us,
                  std::string_view arguments) {
    stream_.add(R"("ph":"i","s":"t","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"args":{{{}}})",
                category, json_string(name), pid_, track("events").tid, clock_(time_us), arguments);
  }

  const std::string& line_of(Ref<Stack> stack) {
    const auto [found, is_new] = lines_.try_emplace(stack);
    if (is_new) found->second = R"("line":)" + json_string(short_location(catalog_, stack));
    return found->second;
  }

  void find_completions() {
    for (EventIndex index = 0; index < history_.size(); ++index) {
      const auto* complete = history_.at(index).as<Complete>();
      if (complete == nullptr || complete->call >= index) continue;
      const Span* span = history_.span_around(complete->call);
      completions_us_[span != nullptr ? span->begin : complete->call] = time_of(index);
    }
  }

  void add_call(EventIndex index) {
    const CallView call = evidence_.view({history_.id, index});
    std::string arguments =
        fmt::format(R"("call":{},"group":{},{})", json_string(describe(catalog_, call)),
                    json_string(group_label(evidence_, call)), line_of(call.stack));
    if (const std::uint64_t number = pairing_.place_of({history_.id, index}).number; number != 0) {
      arguments += fmt::format(R"(,"collective":{})", number);
    }
    if (call.operation != nullptr && !call.operation->label.empty()) {
      arguments += R"(,"carries":)" + json_string(call.operation->label);
    }
    const auto completion = completions_us_.find(index);
    if (completion != completions_us_.end() && !history_.tape().imported) {
      arguments += fmt::format(R"(,"seen_finished_after_us":{})",
                               std::max(completion->second, time_of(index)) - time_of(index));
    }
    std::uint64_t end_us = time_of(index);
    if (const Span* span = history_.span_around(index)) {
      end_us = span->end ? time_of(*span->end) : end_us_;
    }
    slices_[index] =
        add_slice(track(fmt::format("calls of thread {}", history_.at(index).thread)), "call",
                  call.name.empty() ? "(no entry)" : call.name, time_of(index), end_us, arguments);
  }

  // A wait lasts until its thread is next heard of.
  void add_wait(EventIndex index, std::string_view name, std::string_view arguments = "") {
    const ThreadId thread = history_.at(index).thread;
    EventIndex next = index + 1;
    while (next < history_.size() &&
           (history_.at(next).thread != thread || history_.at(next).as<Complete>() != nullptr)) {
      ++next;
    }
    add_slice(track(fmt::format("waits of thread {}", thread)), "wait", name, time_of(index),
              next < history_.size() ? time_of(next) : end_us_, arguments);
  }

  void add_backward(std::uint64_t end_us) {
    const EventIndex begin = std::exchange(backward_, std::nullopt).value_or(0);
    add_slice(track("backward passes"), "training", "backward", time_of(begin), end_us,
              line_of(history_.at(begin).as<BackwardBegin>()->stack));
  }

  void add_other(EventIndex index) {
    const Event& event = history_.at(index);
    if (event.as<Synchronize>() != nullptr) {
      add_wait(index, "wait for the GPU");
    } else if (event.as<WaitCall>() != nullptr) {
      add_wait(index, "wait for gloo");
    } else if (const auto* wait = event.as<StoreWait>()) {
      add_wait(index, "wait in the store", line_of(wait->stack));
    } else if (event.as<BackwardBegin>() != nullptr) {
      backward_ = backward_.value_or(index);
    } else if (event.as<BackwardEnd>() != nullptr && backward_) {
      add_backward(event.time_us);
    } else if (const auto* input = event.as<ModelInput>()) {
      add_moment("training", "forward", event.time_us, line_of(input->stack));
    } else if (const auto* step = event.as<OptimizerStep>()) {
      add_moment("training", "optimizer step", event.time_us, line_of(step->stack));
    } else if (const auto* omitted = event.as<Omitted>()) {
      add_moment("gap", name_omission(*omitted), event.time_us, "");
    } else if (const auto* raised = event.as<Exception>()) {
      add_moment("exception", catalog_[raised->type].value, event.time_us,
                 fmt::format(R"("message":{},{})", json_string(catalog_[raised->message].value),
                             line_of(raised->stack)));
    }
  }

  const Evidence& evidence_;
  const Catalog& catalog_;
  const Pairing& pairing_;
  const History& history_;
  const Clock& clock_;
  EventStream& stream_;
  std::uint32_t pid_;
  std::uint64_t end_us_;
  std::map<std::string, Track> tracks_;
  std::map<Ref<Stack>, std::string> lines_;
  std::map<EventIndex, std::uint64_t> completions_us_;
  std::map<EventIndex, Slice> slices_;
  std::optional<EventIndex> backward_;
};

// A chain, in the order of arrival: n calls get n - 1 arrows, and the last points at the straggler.
// Perfetto reads in the order of time, and must meet a slice, then its arrow's start, then the end.
void add_arrows(std::vector<Slice> slices, EventStream& stream) {
  std::stable_sort(slices.begin(), slices.end(), [](const Slice& one, const Slice& other) {
    return one.begin_us < other.begin_us;
  });
  for (std::size_t at = 1; at < slices.size(); ++at) {
    const Slice& from = slices[at - 1];
    const Slice& to = slices[at];
    const std::uint64_t id = stream.new_arrow();
    stream.add(R"("ph":"s","cat":"match","name":"match","id":{},"pid":{},"tid":{},"ts":{}.25)", id,
               from.track->pid, from.track->tid, from.begin_us);
    stream.add(
        R"("ph":"f","bp":"e","cat":"match","name":"match","id":{},"pid":{},"tid":{},"ts":{}.5)", id,
        to.track->pid, to.track->tid, to.begin_us);
  }
}

bool is_wanted(const Worker& worker, const Ranks& ranks) {
  const auto holds = [&](std::int32_t rank) {
    return std::binary_search(ranks.begin(), ranks.end(), rank);
  };
  return ranks.empty() || holds(worker.rank) ||
         std::any_of(worker.ranks_by_comm.begin(), worker.ranks_by_comm.end(),
                     [&](const auto& entry) { return holds(entry.second); });
}

}  // namespace

void write_chrome_trace(const Trace& trace, const Report& report, const Ranks& ranks,
                        std::ostream& out) {
  const std::vector<Job> jobs = split_into_jobs(trace);
  const auto has_wanted = [&](const Job& job) {
    return std::any_of(job.workers.begin(), job.workers.end(),
                       [&](const Worker& worker) { return is_wanted(worker, ranks); });
  };
  if (!ranks.empty() && std::none_of(jobs.begin(), jobs.end(), has_wanted)) {
    throw std::invalid_argument("--ranks: none of those ranks left a tape");
  }
  const Clock clock(trace);
  const CheckOptions defaults;
  out << fmt::format(R"({{"otherData":{{"start_us":"{}"}},"traceEvents":[)", clock.first_us);
  EventStream stream(out);
  for (std::size_t number = 0; number < jobs.size(); ++number) {
    const Evidence evidence(trace.catalog, jobs[number], defaults);
    const Pairing pairing(evidence);
    std::map<ProcessId, ProcessWriter> writers;
    for (const History& history : evidence.histories) {
      if (!is_wanted(*history.worker, ranks)) continue;
      writers.try_emplace(history.id, evidence, pairing, history, clock, stream)
          .first->second.write(jobs.size() > 1 ? fmt::format("job {}, ", number + 1) : "", report);
    }
    for (const Match& match : pairing.matches()) {
      std::vector<Slice> slices;
      for (const Origin call : match.calls) {
        const auto writer = writers.find(call.process);
        if (writer != writers.end()) slices.push_back(writer->second.slice_of(call.event));
      }
      add_arrows(std::move(slices), stream);
    }
  }
  out << "\n]}\n";
}

}  // namespace ranktape
