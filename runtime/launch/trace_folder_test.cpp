#include "runtime/launch/trace_folder.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <thread>

#include "runtime/launch/scratch.hpp"
#include "runtime/launch/sight/errand.hpp"
#include "runtime/launch/sight/tape_tail.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"
#include "traces/warning.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t kSmallSegmentBytes = 256;
constexpr std::uint32_t kNoSuchPid = 1U << 30U;

class TraceFolders : public ::testing::Test {
 protected:
  TraceFolders() {
    launcher.role = Role::launcher;
    fs::create_directory(spool);
  }

  static Process worker_of(const TraceFolder& trace) {
    Process worker = describe_this_process();
    worker.launcher = trace.launcher_id();
    return worker;
  }

  std::size_t count_files(segment::Form form) const {
    std::size_t count = 0;
    for (const auto& entry : fs::directory_iterator(folder)) {
      count += read_segment(entry.path()).header.form == form ? 1 : 0;
    }
    return count;
  }

  Scratch scratch;
  fs::path folder = prepare_trace_folder(scratch.path() / "a" / "trace");
  fs::path spool = scratch.path() / "spool";
  Process launcher = describe_this_process();
  Catalog catalog;
};

TEST_F(TraceFolders, OnlyFinishedSegmentsAreSealed) {
  TraceFolder trace(folder, folder, launcher);
  TapeWriter writer(folder, worker_of(trace), catalog, kSmallSegmentBytes);
  for (int count = 0; count < 100; ++count) writer.append({0, 0, GroupStart{}});
  EXPECT_TRUE(trace.close());
  EXPECT_EQ(count_files(segment::Form::open), 1U) << "its writer is still running";
  EXPECT_GT(count_files(segment::Form::sealed), 2U);
  writer.append({0, 0, Exit{}});
  EXPECT_EQ(read_trace({folder}).tapes.back().events.size(), 101U);
}

TEST_F(TraceFolders, ASpooledTapeShowsInTheFolderWhileItGrows) {
  TraceFolder trace(folder, spool, launcher);
  Process worker = worker_of(trace);
  worker.pid = kNoSuchPid;
  TapeWriter writer(spool, worker, catalog, kSmallSegmentBytes);
  for (std::size_t count = 1; count <= 40; ++count) {
    writer.append({0, 0, GroupStart{}});
    trace.seal();
    ASSERT_EQ(read_trace({folder}).tapes.back().events.size(), count);
  }
  EXPECT_TRUE(trace.close());
  EXPECT_TRUE(fs::is_empty(spool));
  EXPECT_EQ(read_trace({folder}).tapes.front().events.at(0).as<ProcessGone>()->tape, writer.id());
}

TEST_F(TraceFolders, ACopyThatFallsBehindSaysSoUntilItCatchesUp) {
  TraceFolder trace(folder, spool, launcher);
  TapeWriter writer(spool, worker_of(trace), catalog);
  writer.append({0, 0, GroupStart{}});
  trace.seal();
  writer.append({0, 0, GroupEnd{}});
  std::vector<fs::path> obstacles;
  for (const fs::path& copy : own_tapes(folder)) {
    if (!is_launcher_file(copy)) obstacles.emplace_back(copy.string() + ".partial");
  }
  fs::create_directory(obstacles.at(0));

  testing::internal::CaptureStderr();
  for (int round = 0; round < 3; ++round) trace.seal();
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("ranktape: the trace may be incomplete: [^\n]*\n"));
  EXPECT_TRUE(trace.is_behind());
  EXPECT_NE(read_trace({folder}).tapes.back().loss, "");
  EXPECT_EQ(read_tapes(trace.files()).tapes.back().events.size(), 2U);

  fs::remove(obstacles.at(0));
  trace.seal();
  EXPECT_FALSE(trace.is_behind());
  EXPECT_EQ(read_trace({folder}).tapes.back().loss, "");
  EXPECT_EQ(read_trace({folder}).tapes.back().events.size(), 2U);
}

TEST_F(TraceFolders, TheSpoolKeepsWhatAVanishedFolderCannotTake) {
  TraceFolder trace(folder, spool, launcher, scratch.path() / "ticket");
  Process worker = worker_of(trace);
  worker.pid = kNoSuchPid;
  TapeWriter(spool, worker, catalog).append({0, 0, Exit{}});
  fs::remove_all(folder);
  ASSERT_TRUE(take_ticket(trace.ticket().c_str()));

  testing::internal::CaptureStderr();
  EXPECT_FALSE(trace.close());
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "") << "another process has warned";
  const Trace kept = read_tapes(trace.files());
  ASSERT_EQ(kept.tapes.size(), 2U);
  EXPECT_TRUE(shows_end(kept.tapes.back()));
}

TEST_F(TraceFolders, TheLaunchersTapeHasNoHoles) {
  TraceFolder trace(folder, folder, launcher);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{50'000, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  trace.note(JobStop{StopReason::fault, std::string(60'000, 'x')});
  setrlimit(RLIMIT_FSIZE, &before);
  trace.note(JobEnd{});
  const Tape tape = read_trace({folder}).tapes.front();
  EXPECT_TRUE(tape.events.empty());
  EXPECT_NE(tape.loss, "");
}

TEST_F(TraceFolders, LaunchersShareAFolderOnlyWhileTheJobRuns) {
  TraceFolder trace(folder, folder, launcher);
  EXPECT_EQ(prepare_trace_folder(folder), folder);
  trace.note(JobEnd{});
  EXPECT_THROW(prepare_trace_folder(folder), InputError);
}

TEST_F(TraceFolders, ATailCountsEventsAcrossSegmentsAndLongRecords) {
  TapeWriter writer(folder, describe_this_process(), catalog, 300'000);
  TapeTail tail;
  const auto latest = [&] {
    return *std::set<fs::path>(fs::directory_iterator(folder), {}).rbegin();
  };
  for (std::uint32_t round = 1; round <= 20; ++round) {
    writer.append({0, 0, StreamCreate{round}});  // restated in each later segment
    writer.append({0, 0, Library{catalog.text(std::string(round * 5000, 'x'))}});
    for (int count = 0; count < 5000; ++count) writer.append({0, 0, GroupStart{}});
    const EventIndex last = writer.append({0, 0, Unknown{}});
    ASSERT_TRUE(tail.follow(latest()));
    ASSERT_EQ(tail.events(), last + 1);
    ASSERT_FALSE(tail.follow(latest()));
  }
  EXPECT_GT(read_segment(latest()).header.number, 2U);
}

TEST_F(TraceFolders, QuietIsToldOnceAfterEachGrowth) {
  TraceFolder trace(folder, folder, launcher);
  TapeWriter writer(folder, worker_of(trace), catalog);
  const auto is_quiet_after = [&](std::chrono::milliseconds pause) {
    std::this_thread::sleep_for(pause);
    trace.watch_writers();
    return trace.has_gone_quiet();
  };
  for (int round = 0; round < 2; ++round) {
    writer.append({0, 0, GroupStart{}});
    EXPECT_FALSE(is_quiet_after(0ms));
    EXPECT_TRUE(is_quiet_after(160ms));
    EXPECT_FALSE(is_quiet_after(0ms));
  }
  trace.sight_before_stop();
  EXPECT_TRUE(read_trace({folder}).tapes.front().events.empty()) << "the writer is no descendant";
}

TEST(Errands, WorkThatHangsIsLeftBehindAndNotRepeated) {
  Errand<int> errand;
  std::promise<int> answer;
  EXPECT_FALSE(errand.run(1ms, [future = answer.get_future().share()] { return future.get(); }));
  EXPECT_FALSE(errand.run(1h, [] { return 2; }));
  answer.set_value(1);
  std::optional<int> result;
  while (!result) result = errand.run(1h, [] { return 3; });
  EXPECT_EQ(result, 3);
}

}  // namespace
}  // namespace ranktape
