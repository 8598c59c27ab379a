// The G and S rules.
#include <gtest/gtest.h>

#include "sim/test_rig.hpp"

namespace ranktape::testing {
namespace {

constexpr StreamId kLegacy = 3;
constexpr StreamId kBlocking = 4;
constexpr StreamId kPerThread = 5;
constexpr StreamId kOtherLegacy = 6;

// Rank 0 issues on two communicators in one order, and rank 1 in the other.
void issue_in_opposite_orders(Rig& rig, StreamId second_stream) {
  rig.call(0, all_reduce(), kWorld, kStreamA);
  rig.call(0, all_reduce(), kOther, second_stream);
  rig.call(1, all_reduce(), kOther, second_stream);
  rig.call(1, all_reduce(), kWorld, kStreamA);
}

TEST(Groups, G1_OnlyTheOutermostEndLaunches) {
  Rig rig(2);
  rig.call(1, all_reduce());
  rig.submit(0, GroupStart{});
  const Origin call = rig.group(0, {all_reduce()})[0];
  EXPECT_FALSE(rig.finishes(call));
  rig.submit(0, GroupEnd{}, 1);
  EXPECT_EQ(rig.last.result, Result::invalid_usage) << "another thread has no open group";
  rig.submit(0, GroupEnd{});
  EXPECT_TRUE(rig.finishes(call));
  rig.group(0, {});
  EXPECT_EQ(rig.last.result, Result::success);
}

TEST(Groups, G2_WorkInsideTheBracketsComesFirst) {
  Rig rig(2);
  rig.submit(0, GroupStart{});
  const Origin call = rig.call(0, all_reduce());
  const Origin kernel = rig.work(0, kStreamA);
  rig.submit(0, GroupEnd{});
  EXPECT_TRUE(rig.is_ordered(kernel, call));
}

TEST(Groups, G3_MembersOfAGroupAreNotOrdered) {
  Rig rig(2);
  const std::vector<Origin> calls = rig.group(0, {all_reduce(4), all_reduce(8)});
  const Origin later = rig.work(0, kStreamA);
  EXPECT_FALSE(rig.is_ordered(calls[0], calls[1]));
  EXPECT_TRUE(rig.is_ordered(calls[0], later));
  EXPECT_TRUE(rig.is_ordered(calls[1], later));
}

TEST(Groups, G4_GroupedMessagesProgressIndependently) {
  Rig rig(3);
  const std::vector<Origin> calls = rig.group(0, {send(1), send(2), send(2)});
  rig.group(2, {recv(0), recv(0)});
  EXPECT_FALSE(rig.finishes(calls[0]));
  EXPECT_TRUE(rig.finishes(calls[2]));
  EXPECT_TRUE(rig.supplies(calls[1], calls[2])) << "those to one peer stay in order";
}

TEST(Groups, G5_AFusedKernelJoinsItsStreams) {
  Rig rig(2);
  const Origin before = rig.work(0, kStreamB);
  rig.submit(0, GroupStart{});
  const Origin on_a = rig.call(0, send(1), kWorld, kStreamA);
  rig.call(0, recv(1), kWorld, kStreamB);
  const Origin elsewhere = rig.call(0, all_reduce(), kOther, kLegacy);
  rig.submit(0, GroupEnd{});
  const Origin after = rig.work(0, kStreamB);
  EXPECT_TRUE(rig.is_ordered(before, on_a));
  EXPECT_TRUE(rig.is_ordered(on_a, after));
  EXPECT_FALSE(rig.is_ordered(before, elsewhere)) << "only within one communicator";
}

TEST(Groups, G6_CommunicatorsLaunchInOneOrderOnAllRanks) {
  Rig rig(2);
  for (const int rank : {0, 1}) rig.submit(rank, GroupStart{});
  issue_in_opposite_orders(rig, kStreamA);
  for (const int rank : {0, 1}) rig.submit(rank, GroupEnd{});
  EXPECT_TRUE(rig.standstill().empty());
}

TEST(Groups, G7_AnErrorDiscardsTheWholeGroup) {
  Rig rig(2);
  rig.group(0, {all_reduce(), send(7)});
  EXPECT_EQ(rig.last.result, Result::invalid_argument);
  EXPECT_TRUE(rig.standstill().empty());
  rig.group(0, {all_reduce()});
  EXPECT_EQ(rig.last.result, Result::success);
}

TEST(Groups, G8_CreationCannotShareAGroupWithCommunication) {
  Rig rig(2);
  rig.submit(0, GroupStart{});
  rig.call(0, all_reduce());
  rig.submit(0, CommCreate{.comm = 3, .key = 3, .size = 1});
  rig.submit(0, GroupEnd{});
  EXPECT_EQ(rig.last.result, Result::invalid_usage);
}

TEST(Groups, G8_BlockingCreationCannotShareAGroupWithNonBlocking) {
  for (const bool is_blocking : {true, false}) {
    Rig rig(1);
    rig.submit(0, GroupStart{});
    rig.submit(0, CommCreate{.comm = 3, .key = 3, .size = 1});
    rig.submit(0, CommCreate{.comm = 4, .key = 4, .size = 1, .is_blocking = is_blocking});
    rig.submit(0, GroupEnd{});
    EXPECT_EQ(rig.last.result, is_blocking ? Result::success : Result::invalid_usage);
  }
}

TEST(Groups, G8_OneThreadMustGroupItsRanks) {
  for (const bool is_grouped : {true, false}) {
    Rig rig(1);
    if (is_grouped) rig.submit(0, GroupStart{});
    for (const int rank : {0, 1}) {
      rig.submit(0,
                 CommCreate{.comm = 3U + rank, .key = 3, .size = 2, .rank = rank, .device = rank});
    }
    if (is_grouped) rig.submit(0, GroupEnd{});
    EXPECT_EQ(rig.returns(rig.last), is_grouped);
  }
}

TEST(Groups, G9_OneCommunicatorIsSerialAcrossStreams) {
  Rig rig(2);
  const Origin first = rig.call(0, all_reduce(), kWorld, kStreamA);
  EXPECT_TRUE(rig.is_ordered(first, rig.call(0, all_reduce(), kWorld, kStreamB)));
}

TEST(Groups, G10_SlotsThatGoInOrderAreDealtOutInTurn) {
  Rig rig(2, {.kernel_slots = 2, .slots_go_in_order = true});
  rig.call(0, all_reduce(), kOther, kStreamB);
  for (const bool has_slot : {true, false}) {
    rig.call(1, all_reduce());
    EXPECT_EQ(rig.finishes(rig.call(0, all_reduce())), has_slot);
  }
}

TEST(Groups, G10_OppositeOrdersOnOneStreamFormACycle) {
  Rig rig(2);
  issue_in_opposite_orders(rig, kStreamA);
  const Standstill standstill = rig.standstill();
  ASSERT_EQ(standstill.deadlocks.size(), 1U);
  const std::vector<Link>& links = standstill.deadlocks[0].links;
  ASSERT_EQ(links.size(), 2U);
  for (const Link& link : links) {
    EXPECT_EQ(link.awaited.rank, 1 - link.waiter.rank);
    EXPECT_EQ(link.waiter.comm, link.waiter.rank == 0 ? kWorld : kOther);
  }
}

TEST(Groups, G10_OnSeparateStreamsTheyNeedToRunTogether) {
  for (const std::uint32_t slots : {1, 2}) {
    Rig rig(2, {.kernel_slots = slots});
    rig.call(0, all_reduce(), kWorld, kStreamA);
    rig.call(1, all_reduce(), kOther, kStreamB);
    rig.run();
    rig.call(0, all_reduce(), kOther, kStreamB);
    rig.call(1, all_reduce(), kWorld, kStreamA);
    EXPECT_EQ(rig.standstill().deadlocks.size(), slots == 1 ? 1U : 0U);
  }
}

TEST(Groups, G11_ImplicitOrderChainsADevicesLaunches) {
  Rig rig(2, {.implicit_launch_order = true});
  issue_in_opposite_orders(rig, kStreamB);
  EXPECT_EQ(rig.standstill().deadlocks.size(), 1U);
}

TEST(Groups, G12_AFreeMayBlockButProvesNoOrder) {
  for (const bool blocks : {true, false}) {
    Rig rig(2, {.free_blocks = blocks});
    const Origin call = rig.call(0, all_reduce());
    rig.submit(0, Free{});
    const Origin later = rig.work(0, kStreamB);
    EXPECT_EQ(rig.finishes(later), !blocks);
    EXPECT_FALSE(rig.is_ordered(call, later));
  }
}

class Streams : public ::testing::Test {
 protected:
  Streams() {
    rig.submit(0, StreamCreate{kLegacy, 0, StreamKind::legacy});
    rig.submit(0, StreamCreate{kBlocking, 0, StreamKind::blocking});
    rig.submit(0, StreamCreate{kPerThread, 0, StreamKind::per_thread});
    rig.submit(0, StreamCreate{kOtherLegacy, 1, StreamKind::legacy});
  }

  bool orders(StreamId first, StreamId second) {
    const Origin earlier = rig.work(0, first);
    return rig.is_ordered(earlier, rig.work(0, second));
  }

  Rig rig{2};
};

TEST_F(Streams, S1_TheLegacyStreamOrdersBlockingStreams) {
  EXPECT_TRUE(orders(kStreamA, kStreamA));
  EXPECT_TRUE(orders(kBlocking, kLegacy));
  EXPECT_TRUE(orders(kLegacy, kBlocking));
  EXPECT_FALSE(orders(kLegacy, kStreamA));
  EXPECT_FALSE(orders(kStreamA, kLegacy));
  EXPECT_FALSE(orders(kLegacy, kOtherLegacy));
}

TEST_F(Streams, S2_ThePerThreadStreamIsABlockingOne) {
  EXPECT_TRUE(orders(kPerThread, kLegacy));
  EXPECT_FALSE(orders(kPerThread, kBlocking));
}

TEST_F(Streams, S3_AWaitBindsToTheRecordOfThatMoment) {
  const Origin recorded = rig.work(0, kStreamA);
  rig.submit(0, EventRecord{1, kStreamA});
  rig.submit(0, StreamWait{kStreamB, 1});
  const Origin too_late = rig.call(0, all_reduce());
  rig.submit(0, EventRecord{1, kStreamA});
  rig.submit(0, StreamWait{kStreamB, 2});  // never recorded
  const Origin waiting = rig.work(0, kStreamB);
  EXPECT_TRUE(rig.is_ordered(recorded, waiting));
  EXPECT_FALSE(rig.is_ordered(too_late, waiting));
  EXPECT_TRUE(rig.finishes(waiting));
}

TEST(LegacyStream, S3_WaitingForNoRecordOrdersNothing) {
  for (const bool is_recorded : {true, false}) {
    Rig rig(1);
    rig.submit(0, StreamCreate{kStreamA, 0, StreamKind::blocking});
    rig.submit(0, StreamCreate{kStreamB, 0, StreamKind::blocking});
    rig.submit(0, StreamCreate{3, 0, StreamKind::legacy});
    if (is_recorded) rig.submit(0, EventRecord{1, kStreamA});
    const Origin first = rig.work(0, kStreamA);
    rig.submit(0, StreamWait{3, 1});
    EXPECT_EQ(rig.is_ordered(first, rig.work(0, kStreamB)), is_recorded);
  }
}

TEST_F(Streams, S4_SynchronisingGivesEdges) {
  for (const Synchronize sync :
       {Synchronize{Target::stream, kStreamA}, {Target::event, 1}, {Target::device, 0}}) {
    const Origin before = rig.work(0, kStreamA);
    rig.submit(0, EventRecord{1, kStreamA});
    rig.submit(0, sync);
    EXPECT_TRUE(rig.is_ordered(before, rig.work(0, kStreamB)));
  }
}

TEST_F(Streams, S4_AQueryIsAnEdgeForItsOwnThreadOnly) {
  const Origin before = rig.work(0, kStreamA);
  rig.submit(0, QueryDone{Target::stream, kStreamA}, 1);
  EXPECT_FALSE(rig.is_ordered(before, rig.work(0, kStreamB, 0)));
  EXPECT_TRUE(rig.is_ordered(before, rig.work(0, kStreamB, 1)));
}

TEST_F(Streams, S4_DestroyingNeitherWaitsNorCancels) {
  const Origin call = rig.call(0, all_reduce());
  rig.submit(0, StreamDestroy{kStreamA});
  EXPECT_TRUE(rig.returns(rig.last));
  rig.submit(0, Synchronize{Target::device, 0});
  const Outcome sync = rig.last;
  EXPECT_FALSE(rig.returns(sync));
  rig.call(1, all_reduce());
  EXPECT_TRUE(rig.finishes(call));
  EXPECT_TRUE(rig.returns(sync));
}

TEST(Copies, S5_S6_WhoWaitsForWhat) {
  struct Case {
    Memory from;
    Memory to;
    bool is_async;
    bool blocks;
    bool is_complete_on_return;
  };
  using enum Memory;
  for (const Case each : {Case{pageable, device, false, true, false},
                          {pinned, device, false, true, true},
                          {device, pageable, false, true, true},
                          {device, device, false, false, false},
                          {pinned, pageable, true, true, true},
                          {device, pageable, true, true, false},
                          {device, pinned, true, false, false},
                          {pinned, device, true, false, false}}) {
    Rig rig(2);
    rig.call(0, all_reduce());
    const Origin copy = rig.submit(0, Copy{kStreamA, each.from, each.to, each.is_async});
    EXPECT_EQ(!rig.returns(rig.last), each.blocks);
    EXPECT_EQ(rig.is_ordered(copy, rig.work(0, kStreamB)), each.is_complete_on_return);
  }
}

TEST_F(Streams, S7_HostFunctionsAndAsynchronousFreesTakeTheirTurn) {
  for (const WorkKind kind : {WorkKind::host_function, WorkKind::free}) {
    const Origin before = rig.work(0, kStreamA);
    const Origin turn = rig.submit(0, Work{kStreamA, kind});
    EXPECT_TRUE(rig.is_ordered(before, turn));
    EXPECT_TRUE(rig.is_ordered(turn, rig.work(0, kStreamA)));
  }
}

}  // namespace
}  // namespace ranktape::testing
