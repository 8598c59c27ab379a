#include "replay/reproducer/reproducer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include "check/check.hpp"
#include "check/history.hpp"
#include "check/words.hpp"
#include "replay/cut/omissions.hpp"
#include "replay/reproducer/process.hpp"
#include "replay/reproducer/stand_ins.hpp"
#include "traces/reader.hpp"

namespace ranktape {
namespace {

using reproducer::comment;

constexpr std::uint64_t kPatienceSeconds = 2;  // with a rank that stalls

constexpr std::string_view kMain = R"(
int main() {{
  void* memory = mmap(nullptr, {} * sizeof(SharedId), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::perror("mmap"), 1;
  shared_ids = static_cast<SharedId*>(memory);

  void (*const processes[])() = {{{}}};
  for (auto process : processes) {{
    const pid_t child = fork();
    if (child < 0) return std::perror("fork"), 1;
    if (child == 0) process();
  }}
  bool has_failed = false;
  for (int status = 0; wait(&status) > 0;) has_failed |= status != 0;
  std::puts(has_failed ? "a rank failed" : "all ranks finished");
  return has_failed ? 1 : 0;
}}
)";

const Job& job_of(const Finding* finding, const std::vector<Job>& jobs) {
  const auto found = std::ranges::find_if(jobs, [&](const Job& job) {
    return finding != nullptr && std::ranges::any_of(job.workers, [&](const Worker& worker) {
             return finding->beginnings.contains(worker.tape->id);
           });
  });
  return found == jobs.end() ? jobs.front() : *found;
}

void require_whole_nccl_job(const Job& job) {
  const bool uses_nccl = std::ranges::any_of(job.workers, [](const Worker& worker) {
    return std::ranges::any_of(worker.tape->events, [](const Event& event) {
      return event.as<CommCreate>() && event.as<CommCreate>()->backend == Backend::nccl;
    });
  });
  if (!uses_nccl) throw InputError("the trace holds no NCCL call to write a program from");
  if (const auto recorded = std::ssize(job.recorded_ranks()); recorded < job.world_size) {
    throw InputError(
        fmt::format("the trace holds {} of the job's {} ranks, and a program needs "
                    "all; ranktape shrink may leave out the others",
                    recorded, job.world_size));
  }
}

bool is_stall(const Finding* finding) {
  return finding != nullptr && finding->code == "rank-stalled" && !finding->culprits.empty();
}

bool stalls(const gpu::Script& script, const Finding* finding) {
  return is_stall(finding) && std::ranges::any_of(script.devices, [&](std::int32_t device) {
           return std::ranges::binary_search(finding->culprits, script.worker->rank_on(device));
         });
}

// Whether the calls and waits alone, without what the framework told, have a finding of its code.
bool shows(const Finding& wanted, const Catalog& catalog, const gpu::Scripts& scripts) {
  Trace trace{catalog};
  Tape launcher{~std::uint64_t{0}, {.role = Role::launcher}};
  std::uint64_t last_us = 0;
  for (const gpu::Script& script : scripts.processes) {
    Tape& tape = trace.tapes.emplace_back(Tape{script.worker->tape->id, {.launcher = launcher.id}});
    for (const Event* step : script.steps) {
      if (cut::is_one_of<Return>(*step)) continue;
      Event& event = tape.events.emplace_back(*step);
      if (auto* made = std::get_if<CommCreate>(&event.body)) made->gpu = 0;
      if (const auto* split = step->as<CommSplit>(); split != nullptr && split->comm != 0) {
        const gpu::Membership& place = script.comms.at(split->comm);
        tape.events.push_back(
            {step->thread, step->time_us, CommBound{split->comm, place.size, place.rank}});
      }
    }
    const std::uint64_t time_us = tape.events.back().time_us;
    last_us = std::max(last_us, time_us);
    if (stalls(script, &wanted)) continue;
    const Exit exit = reproducer::ending_of(catalog, *script.worker);
    // Ranks that did not exit or die by themselves may never get to their end.
    if (exit.signal == SIGKILL) {
      launcher.events.push_back({0, time_us, ProcessGone{tape.id}});
    } else if (exit.signal != 0 || History(0, *script.worker, catalog).exit_status == exit.status) {
      tape.events.push_back({0, time_us, exit});
    }
  }
  if (is_stall(&wanted)) {
    launcher.events.push_back(
        {0, last_us + kPatienceSeconds * 1'000'000, JobStop{StopReason::hang}});
  }
  trace.tapes.push_back(std::move(launcher));
  return std::ranges::any_of(check_trace(trace).findings,
                             [&](const Finding& finding) { return finding.code == wanted.code; });
}

std::string write_header(const Finding* finding, const std::vector<std::string>& notes,
                         std::int32_t gpus) {
  std::string text = comment(fmt::format(
      "The NCCL and CUDA calls of a job on {}, as ranktape recorded them.", count_of(gpus, "GPU")));
  if (finding != nullptr) {
    text += "//\n" + comment(fmt::format("{}[{}]: {}",
                                         finding->severity == Severity::error ? "error" : "warning",
                                         finding->code, finding->message));
    for (const Fact& fact : finding->facts) text += comment("- " + fact.sentence);
    if (finding->schedule)
      text += comment("The recorded run escaped it, and so may a run on GPUs.");
  }
  text += "//\n//   nvcc -g -cudart shared reproducer.cpp -lnccl -o reproducer\n";
  text += fmt::format("//   ./reproducer\n//   ranktape sim --gpus {}{} -- ./reproducer\n", gpus,
                      is_stall(finding) ? fmt::format(" --hang-after {}", kPatienceSeconds) : "");
  // Only such a schedule names no event of the trace, and so holds for another run.
  const auto schedule =
      finding && finding->schedule ? parse_schedule(*finding->schedule) : std::nullopt;
  if (schedule && schedule->choices.empty()) {
    text += fmt::format("//   ranktape sim --gpus {} --schedule {} -- ./reproducer\n", gpus,
                        to_string(*schedule));
  }
  text += "//\n" + comment(
                       "A trace holds no data and no kernels: buffers are not initialised, and "
                       "copies and memsets stand for the job's own work.");
  for (const std::string& note : notes) text += comment("Note: " + note + ".");
  return text;
}

}  // namespace

Reproducer write_reproducer(const Trace& trace) {
  cut::require_recorded(trace);
  const std::vector<Job> jobs = split_into_jobs(trace);
  if (jobs.empty()) throw InputError("the trace holds no NCCL call to write a program from");
  const Report report = check_trace(trace);
  const Finding* finding = report.findings.empty() ? nullptr : &report.findings.front();
  const Job& job = job_of(finding, jobs);
  require_whole_nccl_job(job);
  Job runnable = job;
  std::deque<Tape> tapes;
  for (Worker& worker : runnable.workers) {
    worker.tape = &tapes.emplace_back(reproducer::with_stand_ins(*worker.tape));
  }
  const gpu::Scripts scripts = gpu::write_scripts(runnable);

  Reproducer result;
  if (finding != nullptr && !shows(*finding, trace.catalog, scripts)) {
    result.notes.push_back(fmt::format(
        "the program will not show the {}: it does not lie in the calls that NCCL accepted",
        finding->code));
  }
  if (jobs.size() > 1) {
    result.notes.push_back(
        fmt::format("this is job {} of the trace's {}", &job - jobs.data() + 1, jobs.size()));
  }
  std::uint64_t left_out = 0;
  for (const Worker& worker : job.workers) {
    left_out += std::ranges::count_if(worker.tape->events, cut::is_one_of<Call>);
  }

  std::set<reproducer::Helper> helpers;
  std::string functions;
  std::vector<std::string> names;
  std::int32_t gpus = 0;
  for (const gpu::Script& script : scripts.processes) {
    names.push_back(reproducer::function_name(script));
    // Programs without a framework can have several processes of one rank.
    if (std::ranges::count(names, names.back()) > 1)
      names.back() += fmt::format("_{}", names.size());
    functions += fmt::format(
        "\nvoid {}() {{\n{}}}\n", names.back(),
        reproducer::write_process(trace.catalog, script, gpus, stalls(script, finding), helpers));
    gpus += std::ssize(script.devices);
    left_out -=
        std::ranges::count_if(script.steps, [](const Event* step) { return step->as<Call>(); });
  }
  if (left_out > 0) {
    result.notes.push_back(fmt::format("left out {} that gloo carried, or that NCCL never launched",
                                       count_of(left_out, "call")));
  }
  result.source = write_header(finding, result.notes, gpus) + reproducer::write_preamble(helpers) +
                  functions + fmt::format(kMain, scripts.unique_id_count, fmt::join(names, ", "));
  return result;
}

}  // namespace ranktape
