#include <functional>

#include "check/test_matchers.hpp"
#include "check/test_native_job.hpp"

namespace ranktape::testing {
namespace {

constexpr std::uint64_t kBuffer = 4 * kBufferBytes;
constexpr Region kRead{kBuffer, kBufferBytes};
constexpr Region kWrite{kBuffer, kBufferBytes, true};
constexpr ThreadId kWatchdog = 1;

// Both ranks reduce the buffer in place on stream 1, and then rank 0 does more.
NativeJob after_all_reduce(const std::function<void(NativeJob&)>& more) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) job.all_reduce(rank, 1, 1, kBuffer);
  more(job);
  job.finish();
  return job;
}

Finding expect_race(const NativeJob& job) {
  Finding finding = expect_error(job.check(), "buffer-race", {0});
  const std::optional<Schedule> schedule = parse_schedule(finding.schedule.value_or(""));
  EXPECT_TRUE(schedule);
  EXPECT_EQ(expect_error(job.check({.schedule = schedule}), "buffer-race", {0}).message,
            finding.message);
  return finding;
}

void expect_safe(const NativeJob& job) { expect_no_finding(job.check(), Verdict::clean); }

TEST(Races, AHostFunctionMayHaveToldTheHost) {
  for (const StreamId stream : {1U, 3U}) {
    const NativeJob job = after_all_reduce([&](NativeJob& each) {
      each.add(0, Work{stream, WorkKind::host_function});
      each.touch(0, 2, kRead);
    });
    stream == 1 ? expect_safe(job) : void(expect_race(job));
  }
}

TEST(Races, AReadBeforeTheWaitShowsBothLinesAndTheMissingEdge) {
  const Finding finding = expect_race(after_all_reduce([](NativeJob& job) {
    job.touch(0, 2, kRead, 20);
    job.touch(0, 2, kRead, 21);
  }));
  EXPECT_EQ(finding.message, "op reads a buffer that all_reduce may still be writing");
  ASSERT_EQ(finding.sites.size(), 2U);
  EXPECT_EQ(finding.sites[0].line, 20U);
  EXPECT_EQ(finding.sites[1].line, 11U);
  EXPECT_THAT(finding.notes, has_line("nothing makes stream 2 wait for all_reduce on stream 1"));
}

TEST(Races, EveryKindOfEdgeOrdersTheTwo) {
  const std::vector<std::vector<EventBody>> edges{
      {EventRecord{1, 1}, StreamWait{2, 1}},
      {EventRecord{1, 1}, StreamWait{3, 1}, EventRecord{2, 3}, StreamWait{2, 2}},
      {EventRecord{1, 1}, Synchronize{Target::event, 1}},
      {EventRecord{1, 1}, QueryDone{Target::event, 1}},
      {Synchronize{Target::stream, 1}},
      {Synchronize{Target::device, 0}},
      {Free{0, kBuffer}}};
  for (const std::vector<EventBody>& edge : edges) {
    expect_safe(after_all_reduce([&](NativeJob& job) {
      for (const EventBody& event : edge) job.add(0, event);
      job.touch(0, 2, kWrite);
    }));
  }
}

TEST(Races, S3_AWaitBeforeItsRecordOrdersNothing) {
  expect_race(after_all_reduce([](NativeJob& job) {
    job.add(0, StreamWait{2, 1});
    job.add(0, EventRecord{1, 1});
    job.touch(0, 2, kRead);
  }));
}

TEST(Races, G9_ALaterCallOfTheCommunicatorOrdersItButAnothersDoesNot) {
  const auto through = [](CommId comm) {
    return after_all_reduce([&](NativeJob& job) {
      for (const std::int32_t rank : {0, 1}) job.all_reduce(rank, comm, 2, kBufferBytes);
      job.touch(0, 2, kRead);
    });
  };
  expect_safe(through(1));
  expect_race(through(2));
}

TEST(Races, OnlyBytesThatBothSurelyTouchCount) {
  const auto with = [](const Region& region) {
    return after_all_reduce([&](NativeJob& job) { job.touch(0, 2, region); });
  };
  expect_safe(with({kBuffer + kBufferBytes, 8, true}));
  expect_safe(with({kBuffer - 8, 8, true}));
  expect_race(with({kBuffer - 8, 9}));
  expect_race(with({kBuffer + 8, 16, false, true}));
  expect_safe(with({kBuffer + 8, kBufferBytes, true, true}));
}

TEST(Races, AWriteMeetsTheReadsOfEveryStream) {
  expect_race(after_all_reduce([](NativeJob& job) {
    job.order(0, 1, 2);
    job.order(0, 1, 3);
    job.touch(0, 2, kRead);
    job.touch(0, 3, {kBuffer + 8, 8});
    job.touch(0, 2, kWrite, 22);
  }));
}

TEST(Races, M8_AnInPlaceCallLeavesItsOwnPartAlone) {
  const auto reading = [](Function function, std::uint64_t address) {
    NativeJob job(2);
    const bool gathers = function == Function::all_gather;
    for (const std::int32_t rank : {0, 1}) {
      job.call(rank, function, gathers ? kNoPeer : 0, 1, 1,
               kBuffer + (gathers ? rank * kBufferBytes : 0), kBuffer);
    }
    job.touch(0, 2, {address, 8});
    job.finish();
    return job;
  };
  expect_safe(reading(Function::broadcast, kBuffer));
  expect_safe(reading(Function::all_gather, kBuffer));
  expect_race(reading(Function::all_gather, kBuffer + kBufferBytes));
}

TEST(Races, ABufferIsFreeAgainOnceAReplyToItsMessageHasCome) {
  const auto reusing = [](bool is_reply) {
    NativeJob job(2);
    job.call(0, Function::send, 1, 1, 1, kBuffer);
    job.call(0, Function::recv, 1, 2, 2, kBufferBytes);
    job.touch(0, 2, kWrite);
    job.call(1, Function::recv, 0, 1, 1, kBuffer);
    job.call(1, Function::send, 0, 2, is_reply ? 1 : 2, kBufferBytes);
    job.finish();
    return job;
  };
  expect_safe(reusing(true));
  EXPECT_EQ(expect_race(reusing(false)).message,
            "op writes a buffer that send may still be reading");
}

TEST(Races, G3_CallsOfOneGroupAreNotOrdered) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    job.add(rank, GroupStart{});
    job.call(rank, Function::send, 1 - rank, 1, 1, kBuffer);
    job.call(rank, Function::recv, 1 - rank, 1, 1, rank == 0 ? kBuffer : kBufferBytes);
    job.touch(rank, 1, kWrite);  // G2: before both
    job.add(rank, GroupEnd{});
  }
  job.finish();
  EXPECT_THAT(expect_race(job).notes, has_line("one group"));
}

TEST(Races, G2_AGroupsCallHidesNothingFromTheWorkInsideIt) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    job.all_reduce(rank, 1, 1, kBuffer);
    job.add(rank, GroupStart{});
    job.all_reduce(rank, 1, 2, kBuffer);
    if (rank == 0) job.touch(rank, 2, kRead);
    job.add(rank, GroupEnd{});
  }
  job.finish();
  expect_race(job);
}

TEST(Races, G2_WorkInsideAGroupRacesOnlyIfItCanOutlastTheGroupsEnd) {
  const auto copying_to = [](Memory memory) {
    NativeJob job(2);
    for (const std::int32_t rank : {0, 1}) {
      job.add(rank, GroupStart{});
      job.all_reduce(rank, 1, 1, kBuffer);
      if (rank == 0) job.add(rank, Copy{2, Memory::device, memory, true, kBufferBytes, kBuffer, 1});
      job.add(rank, GroupEnd{});
    }
    job.finish();
    return job;
  };
  expect_safe(copying_to(Memory::pageable));  // S6
  EXPECT_EQ(copying_to(Memory::pinned).check().findings.at(0).code, "buffer-race");
}

TEST(Races, G6_AnotherCommunicatorsCallHidesNothingInAGroup) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    job.add(rank, GroupStart{});
    job.all_reduce(rank, 1, 1, kBuffer);
    job.all_reduce(rank, 2, 1, kBuffer);
    job.all_reduce(rank, 1, 1, rank == 0 ? kBuffer : kBufferBytes);
    job.add(rank, GroupEnd{});
  }
  job.finish();
  expect_race(job);
}

TEST(Races, G4_ReceivesFromOnePeerWriteInOrderOnAnyStreams) {
  const auto receiving = [](CommId second_comm) {
    NativeJob job(2);
    job.call(1, Function::send, 0, 1, 1, kBuffer);
    job.call(1, Function::send, 0, second_comm, 1, kBuffer);
    job.add(0, GroupStart{});
    job.call(0, Function::recv, 1, 1, 1, kBuffer);
    job.call(0, Function::recv, 1, second_comm, 2, kBuffer);
    job.add(0, GroupEnd{});
    job.finish();
    return job;
  };
  expect_safe(receiving(1));
  EXPECT_THAT(receiving(2).check().findings,
              ::testing::Contains(::testing::Field(&Finding::code, "buffer-race")));
}

TEST(Races, M14_ASendToOneselfInPlaceTouchesNothing) {
  const auto copying = [](std::uint64_t target) {
    NativeJob job(1);
    job.add(0, GroupStart{});
    job.call(0, Function::send, 0, 1, 1, kBuffer, target);
    job.call(0, Function::recv, 0, 1, 1, target);
    job.add(0, GroupEnd{});
    job.finish();
    return job;
  };
  expect_safe(copying(kBuffer));
  expect_race(copying(kBuffer + 1));
}

TEST(Races, AWatchdogsAnswerOrdersTheOtherThreadsWorkToo) {
  const auto writing = [](bool is_new_tensor, bool has_answer) {
    return after_all_reduce([&](NativeJob& job) {
      job.add(0, EventRecord{1, 1});
      if (has_answer) job.add(0, QueryDone{Target::event, 1}, kWatchdog);
      if (is_new_tensor) job.add(0, Access{.allocations = {kRead}});
      job.touch(0, 2, kWrite);
    });
  };
  expect_safe(writing(true, true));
  expect_safe(writing(false, true));
  expect_race(writing(false, false));
  EXPECT_THAT(expect_race(writing(true, false)).help.at(0).text,
              ::testing::HasSubstr("record_stream"));
}

TEST(Races, ACopyIsAnAccessAndOnRealGpusARaceIsAWarning) {
  NativeJob job = after_all_reduce([](NativeJob& made) {
    made.add(0, Copy{2, Memory::device, Memory::pinned, true, 8, kBuffer, 1});
  });
  expect_race(job);
  job.add(0, Library{job.trace.catalog.text("cuda")});
  const Report report = job.check();
  EXPECT_EQ(report.verdict, Verdict::clean);
  EXPECT_THAT(report.findings.at(0).notes, has_line("driver"));
  expect_error(job.check(CheckOptions::strict()), "buffer-race", {0});
}

TEST(Races, ThoseInsideALibraryAreOneWarning) {
  const Report report = after_all_reduce([](NativeJob& job) {
                          for (const std::uint32_t line : {30U, 31U}) {
                            const Ref<Stack> stack =
                                job.stack(line, "/v/site-packages/speedy/a.py");
                            const Region region{line * kBufferBytes, 8, true};
                            for (const StreamId stream : {2U, 3U}) {
                              job.add(0, Access{stream, {}, {region}, {}, stack});
                            }
                          }
                        }).check();
  EXPECT_EQ(report.verdict, Verdict::clean);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_THAT(report.findings.front().message, ::testing::HasSubstr("inside speedy"));
}

TEST(Races, ARunThatWinsTheRaceIsClean) {
  const NativeJob job = after_all_reduce([](NativeJob& made) { made.touch(0, 2, kRead); });
  const EventIndex read = 6;
  ASSERT_TRUE(job.trace.tapes[0].events[read].as<Access>());
  expect_no_finding(job.check({.schedule = Schedule{0, {}, Strategy::hold, {0, read}}}),
                    Verdict::clean);
}

}  // namespace
}  // namespace ranktape::testing
