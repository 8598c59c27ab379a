// What recording one call costs, and how fast the machine runs calls.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "scratch_folder.hpp"
#include "sim/playback.hpp"
#include "traces/codec.hpp"
#include "traces/writer.hpp"

namespace ranktape {
namespace {

// Fixed, so that a run writes tens of megabytes, and covers the opening of several segments.
constexpr benchmark::IterationCount kAppends = 1'000'000;
constexpr std::int64_t kCallsInAll = 1 << 16;

Event all_reduce() {
  return {.time_us = now_us(),
          .body = Call{.comm = 1,
                       .stream = 1,
                       .signature = {.function = Function::all_reduce,
                                     .type = DataType::float32,
                                     .reduction = Reduction::sum,
                                     .count = 1 << 20},
                       .send_address = 0x7f0000000000,
                       .receive_address = 0x7f0000000000}};
}

void append_to_tape(benchmark::State& state) {
  const ScratchFolder folder;
  const Catalog catalog;
  TapeWriter writer(folder.path, describe_this_process(), catalog);
  for ([[maybe_unused]] auto _ : state) writer.append(all_reduce());
  state.SetItemsProcessed(state.iterations());
}
BENCHMARK(append_to_tape)->Iterations(kAppends);

// The plain way to survive a kill: the same encoding, and one write(2) for each event.
void append_with_write(benchmark::State& state) {
  const ScratchFolder folder;
  const int file = open((folder.path + "/events").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  std::string record;
  std::uint64_t previous_us = 0;
  for ([[maybe_unused]] auto _ : state) {
    const Event event = all_reduce();
    record.clear();
    encode_event(event, std::exchange(previous_us, event.time_us), record);
    if (write(file, record.data(), record.size()) < 0) {
      state.SkipWithError("cannot write the file");
      break;
    }
  }
  close(file);
  state.SetItemsProcessed(state.iterations());
}
BENCHMARK(append_with_write)->Iterations(kAppends);

// An item is one rank's all_reduce, with the wait that follows it.
void play_on_machine(benchmark::State& state) {
  const auto ranks = static_cast<std::int32_t>(state.range(0));
  std::vector<Tape> tapes(ranks);
  Job job{.world_size = ranks};
  for (std::int32_t rank = 0; rank < ranks; ++rank) {
    std::vector<Event>& events = tapes[rank].events;
    events.push_back(
        {.body = CommCreate{.comm = 1, .key = 1, .size = ranks, .rank = rank, .device = 0}});
    events.push_back({.body = Return{}});
    events.push_back({.body = StreamCreate{.stream = 1}});
    for (std::int64_t call = 0; call < kCallsInAll / ranks; ++call) {
      events.push_back(all_reduce());
      events.push_back({.body = Synchronize{Target::stream, 1}});
      events.push_back({.body = Return{}});
    }
    job.workers.push_back({.tape = &tapes[rank], .rank = rank});
  }
  for ([[maybe_unused]] auto _ : state) {
    Machine machine;
    Scheduler scheduler;
    if (!play(job, machine, scheduler).misunderstood.empty() || !machine.is_idle()) {
      state.SkipWithError("the job did not finish");
      break;
    }
  }
  state.SetItemsProcessed(state.iterations() * kCallsInAll);
}
BENCHMARK(play_on_machine)
    ->ArgName("ranks")
    ->Arg(2)
    ->Arg(64)
    ->Arg(2048)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace ranktape

BENCHMARK_MAIN();
