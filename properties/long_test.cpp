// Traces that are checked in parts, or have lost their oldest segments, against the whole.
#include "check/long_check.hpp"
#include "properties/folders.hpp"
#include "properties/suite.hpp"
#include "replay/simulated.hpp"
#include "sim/random.hpp"
#include "traces/long/dropping.hpp"
#include "traces/reader.hpp"

namespace ranktape::jobs {
namespace {

namespace fs = std::filesystem;

constexpr int kRanksMax = 6;
constexpr std::size_t kSegmentBytes = 8192;
// A few steps of such jobs.
constexpr CheckBudget kTight{
    .whole = 0, .part = 1000, .variants = 0, .explanation = 4000, .one_pass = 0};

Generated long_job(const Wanted& wanted) {
  Scenario scenario = *scenarios(wanted);
  scenario.job.steps = *rc::gen::element(12, 20, 30);
  return generate(scenario);
}

Generated any_long_job() { return long_job({kRanksMax, *rc::gen::element(0, 1, 1, 1)}); }

std::size_t events_in(const Trace& trace) {
  std::size_t count = 0;
  for (const Tape& tape : trace.tapes) count += tape.events.size();
  return count;
}

// What a user acts on. Its message holds the numbers of calls and steps.
std::string gist_of(const Report& report) {
  std::string gist = std::to_string(exit_status_of(report.verdict)) + ", " +
                     std::to_string(report.calls) + " calls";
  if (report.findings.empty()) return gist;
  const Finding& first = report.findings.front();
  gist += ", " + first.code + ": " + first.message + "; " + first.context;
  for (const std::int32_t rank : first.culprits) gist += ", rank " + std::to_string(rank);
  return gist;
}

Report check_in_parts(const Trace& trace, CheckBudget budget) {
  const Folder folder;
  write_in_small_segments(trace, folder.path);
  return LongCheck(budget).run(find_tapes({folder.path}), {});
}

// Up to so many eighths of each rank's segments, and never its last.
void drop_oldest(const std::string& folder, std::uint64_t eighths, Random& random) {
  for (const TapeFiles& tape : find_tapes({folder}).tapes) {
    if (is_launcher_file(tape.first())) continue;
    const fs::path abridged = fs::path(folder) / (std::to_string(tape.id) + ".tape");
    const std::uint64_t most = (tape.segments.size() - 1) * eighths / 8;
    const std::uint64_t count = most - std::min<std::uint64_t>(most, random.below(2));
    for (const auto& [number, file] : tape.segments) {
      if (number < count) RC_ASSERT(drop_segment(file, abridged));
    }
  }
}

TEST(LongTraces, CheckingInPartsFindsWhatCheckingTheWholeDoes) {
  std::size_t held = 0;
  std::size_t all = 0;
  EXPECT_TRUE(rc::check([&] {
    const Generated made = any_long_job();
    const Folder folder;
    write_in_small_segments(made.trace, folder.path, kSegmentBytes);
    CheckBudget budget = kTight;
    if (*rc::gen::element(false, false, true)) budget.one_pass = CheckBudget{}.one_pass;
    LongCheck check(budget);
    const Report in_parts = check.run(find_tapes({folder.path}), {});
    RC_ASSERT(gist_of(in_parts) == gist_of(check_trace(made.trace)));
    assert_is_right(in_parts, made.truths);
    RC_ASSERT(gist_of(check.run(find_tapes({folder.path}), {})) == gist_of(in_parts));
    held += events_in(check.trace());
    all += events_in(made.trace);
  }));
  EXPECT_LT(held, all * 2 / 3) << "most of these traces must really be cut";
}

TEST(LongTraces, TheRanksOfOneNodeAreCheckedInPartsToo) {
  std::size_t held = 0;
  std::size_t all = 0;
  EXPECT_TRUE(rc::check([&] {
    Generated made = any_long_job();
    made.trace.tapes.pop_back();
    const Folder folder;
    write_in_small_segments(made.trace, folder.path, kSegmentBytes);
    LongCheck check(kTight);
    const Report in_parts = check.run(find_tapes({folder.path}), {});
    Report whole = check_trace(made.trace);
    // Among few ranks, blame for a drift can rest on steps that a tight budget leaves out.
    if (!in_parts.findings.empty() && in_parts.findings[0].code == "replica-drift" &&
        in_parts.findings[0].culprits.empty()) {
      whole.findings.at(0).culprits.clear();
    }
    RC_ASSERT(gist_of(in_parts) == gist_of(whole));
    held += events_in(check.trace());
    all += events_in(made.trace);
  }));
  EXPECT_LT(held, all * 3 / 4);
}

TEST(LongTraces, ADeadlockThatWasEscapedIsFoundThoughItsCallsCompleteMuchLater) {
  const Generated made = generate({{.client = Client::native,
                                    .steps = 30,
                                    .steps_per_sync = 16,
                                    .has_data_group = true,
                                    .overlaps_metrics = true,
                                    .seed = 2276989155883551110U},
                                   {{FaultKind::deadlock, 16209488560383541201U}}});
  EXPECT_EQ(check_in_parts(made.trace, kTight).findings.at(0).code, "deadlock");
}

TEST(LongTraces, CallsThatWerePassedByAreCountedWhenARankIsMissing) {
  Trace trace = generate({{.data = 4,
                           .steps = 20,
                           .layers = 3,
                           .steps_per_sync = 10,
                           .has_buffers = true,
                           .has_ring = true,
                           .seed = 416865367800498289U,
                           .numbering = 12439018442084375865U},
                          {{FaultKind::skipped_call, 17400402238016135387U}}})
                    .trace;
  trace.tapes.pop_back();
  EXPECT_EQ(gist_of(check_in_parts(trace, kTight)), gist_of(check_trace(trace)));
}

// One all_reduce a step, whose size is new each time. Rank 1 has `slip` more at the middle step.
Trace job_of_changing_sizes(std::uint64_t slip, std::uint64_t overlap = 0) {
  constexpr std::uint64_t kSteps = 400;
  Trace trace;
  for (std::int32_t rank = 0; rank < 3; ++rank) {
    Tape& tape = trace.tapes.emplace_back(Tape{rank + 1U, {.rank = rank, .world_size = 3}});
    const auto add = [&](EventBody body) { return tape.events.push_back({0, 1, std::move(body)}); };
    add(CommCreate{.comm = 1, .key = 1, .size = 3, .rank = rank, .device = rank});
    add(Return{});
    for (const StreamId stream : {1, 2}) add(StreamCreate{stream, rank});
    for (std::uint64_t step = 0; step < kSteps; ++step) {
      const bool is_odd_one = rank == 1 && step == kSteps / 2;
      const std::uint64_t count = 100 + step + (is_odd_one ? slip : 0);
      const std::uint64_t beyond = 4096 + count * sizeof(float) - (is_odd_one ? overlap : 0);
      add(Call{1,
               1,
               {Function::all_reduce, DataType::float32, Reduction::sum, kNoPeer, 0, count},
               4096,
               4096});
      add(Copy{2, Memory::pinned, Memory::device, true, 8, 1, beyond});
      add(Synchronize{Target::device, static_cast<std::uint32_t>(rank)});
      add(Return{});
    }
    add(Exit{});
  }
  return trace;
}

TEST(LongTraces, SizesAreComparedInStepsThatAreNotPlayed) {
  const Report agreeing = check_in_parts(job_of_changing_sizes(0), kTight);
  EXPECT_EQ(agreeing.verdict, Verdict::clean);
  EXPECT_NE(agreeing.notices.at(0).find("--thorough"), std::string::npos);
  const Trace trace = job_of_changing_sizes(1);
  const Report differing = check_in_parts(trace, kTight);
  EXPECT_EQ(differing.findings.at(0).culprits, Ranks{1});
  EXPECT_EQ(gist_of(differing), gist_of(check_trace(trace)));
}

TEST(LongTraces, AThoroughCheckFindsARaceThatNeedsOneStepsSizes) {
  CheckBudget thorough = kTight;
  thorough.variants = ~std::uint64_t{0};
  EXPECT_TRUE(check_in_parts(job_of_changing_sizes(0), thorough).notices.empty());
  EXPECT_EQ(check_in_parts(job_of_changing_sizes(0, 4), thorough).findings.at(0).code,
            "buffer-race");
}

TEST(LongTraces, AWitnessFromAPartReplaysOnTheWhole) {
  EXPECT_TRUE(rc::check([] {
    const FaultKind kind = *rc::gen::element(FaultKind::deadlock, FaultKind::buffer_race);
    const Generated made = long_job({kRanksMax, 1, kind});
    const Folder folder;
    write_in_small_segments(made.trace, folder.path, kSegmentBytes);
    Random random(*seeds());
    drop_oldest(folder.path, *rc::gen::element(0, 2), random);
    const Report report = LongCheck(kTight).run(find_tapes({folder.path}), {});
    if (report.findings.empty() || !report.findings.front().schedule) return;
    const Finding& finding = report.findings.front();
    const Report again = replay_on_machine(read_trace({folder.path}),
                                           parse_schedule(finding.schedule.value()).value());
    RC_ASSERT(again.replay.value().outcome == "reproduced");
    RC_ASSERT(again.findings.at(0).code == finding.code);
  }));
}

TEST(LongTraces, WithoutItsOldestSegmentsACorrectJobIsStillClean) {
  int shortened = 0;
  int clean = 0;
  EXPECT_TRUE(rc::check([&] {
    const Generated made = long_job({kRanksMax});
    const Folder folder;
    write_in_small_segments(made.trace, folder.path, kSegmentBytes);
    Random random(*seeds());
    drop_oldest(folder.path, *rc::gen::inRange(1, 7), random);
    const TraceFiles files = find_tapes({folder.path});
    const Report report = LongCheck(*rc::gen::element(kTight, CheckBudget{})).run(files, {});
    if (!report.findings.empty()) RC_FAIL(render_text(report, {}));
    shortened += files.has_dropped_segments() ? 1 : 0;
    clean += files.has_dropped_segments() && report.verdict == Verdict::clean ? 1 : 0;
  }));
  EXPECT_GT(shortened, 0);
  EXPECT_GE(clean, shortened * 3 / 4) << "of " << shortened;
}

TEST(LongTraces, WithoutItsOldestSegmentsAFaultIsFoundRightlyOrNotAtAll) {
  int faulty = 0;
  int found = 0;
  EXPECT_TRUE(rc::check([&] {
    const Generated made = long_job({kRanksMax, 1});
    const Folder folder;
    write_in_small_segments(made.trace, folder.path, kSegmentBytes);
    Random random(*seeds());
    drop_oldest(folder.path, *rc::gen::inRange(1, 7), random);
    const Report report = check_trace(read_trace({folder.path}));
    const Grade result = grade(report, made.truths, true);
    if (!result.innocents.empty() || !result.false_alarms.empty()) {
      RC_FAIL(result.complaint() + "\n" + render_text(report, {}));
    }
    faulty += made.truths.empty() ? 0 : 1;
    found += report.findings.empty() ? 0 : 1;
  }));
  EXPECT_GE(found, faulty * 3 / 4) << "of " << faulty;
}

}  // namespace
}  // namespace ranktape::jobs
