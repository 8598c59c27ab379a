// Traces that are checked in parts, or have lost their oldest segments, against the whole.
#include <map>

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
constexpr CheckBudget kTight{.whole = 0, .part = 1000, .explanation = 4000};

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
    LongCheck check(kTight);
    const Report in_parts = check.run(find_tapes({folder.path}), {});
    assert_is_right(in_parts, made.truths);
    RC_ASSERT(gist_of(in_parts) == gist_of(check_trace(made.trace)));
    RC_ASSERT(gist_of(check.run(find_tapes({folder.path}), {})) == gist_of(in_parts));
    held += events_in(check.trace());
    all += events_in(made.trace);
  }));
  EXPECT_LT(held, all * 2 / 3) << "most of these traces must really be cut";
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
