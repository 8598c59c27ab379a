// Communicators, threads, demand, and what the machine says when it stands still.
#include <gtest/gtest.h>

#include "sim/random.hpp"
#include "sim/schedule.hpp"
#include "sim/test_rig.hpp"

namespace ranktape::testing {
namespace {

constexpr CommId kChild = 3;
constexpr Synchronize kSyncA{Target::stream, kStreamA};

TEST(Communicators, C1_CreationWaitsForEveryRankUnlessNonBlocking) {
  Rig rig(2);
  rig.submit(0, CommCreate{.comm = kChild, .key = 9, .size = 2});
  const Outcome blocking = rig.last;
  EXPECT_FALSE(rig.returns(blocking));
  rig.submit(1, CommCreate{.comm = 4, .key = 10, .size = 2, .rank = 1, .is_blocking = false});
  EXPECT_TRUE(rig.returns(rig.last));
  rig.submit(1, CommCreate{.comm = kChild, .key = 9, .size = 2, .rank = 1});
  EXPECT_TRUE(rig.returns(blocking));
}

TEST(Communicators, C2_ASplitSortsByKeyThenByParentRank) {
  Rig rig(4);
  rig.submit(0, CommSplit{kChild, kWorld, 0, 5});
  rig.submit(1, CommSplit{kChild, kWorld, 0, 1});
  rig.submit(2, CommSplit{kChild, kWorld, 0, 5});
  const Outcome split = rig.last;
  EXPECT_FALSE(rig.returns(split)) << "it involves ranks without a colour too";
  rig.submit(3, CommSplit{0, kWorld, -1});
  EXPECT_TRUE(rig.returns(split));
  std::vector<ProcessId> order;
  for (const Party& party :
       rig.machine.members(rig.machine.placement(0, kChild).value_or(Placement{}).communicator)) {
    order.push_back(party.process);
  }
  EXPECT_EQ(order, (std::vector<ProcessId>{1, 0, 2}));
}

TEST(Communicators, C2_OneTapeCanRunAheadOfTheSplit) {
  Rig rig(2);
  std::vector<Origin> calls;
  for (const int rank : {0, 1}) {
    rig.submit(rank, CommSplit{kChild, kWorld, 0, -rank});
    rig.submit(rank, CommBound{kChild, 2, 1 - rank});
    calls.push_back(rig.call(rank, all_reduce(), kChild));
  }
  EXPECT_TRUE(rig.finishes(calls[0]));
}

TEST(Communicators, C3_C6_AShrinkNeedsOnlySurvivorsAndLeavesSplitsInStep) {
  Rig rig(3);
  for (const int rank : {0, 2}) rig.submit(rank, CommShrink{kChild, kWorld, {1}});
  EXPECT_TRUE(rig.returns(rig.last));
  EXPECT_EQ(rig.machine.placement(2, kChild).value_or(Placement{}).rank, 1);
  for (const int rank : {0, 1, 2}) rig.submit(rank, CommSplit{4, kWorld});
  EXPECT_TRUE(rig.returns(rig.last));
}

TEST(Communicators, C4_DestroyWaitsAndAbortFreesOnlyItsOwnRank) {
  Rig rig(2);
  rig.call(0, all_reduce());
  const Origin behind = rig.work(0, kStreamA);
  rig.submit(0, CommEnd{kWorld, Ending::finalize});
  const Outcome finalizing = rig.last;
  EXPECT_FALSE(rig.returns(finalizing));

  Rig aborted(2);
  aborted.call(0, all_reduce());
  const Origin freed = aborted.work(0, kStreamA);
  aborted.submit(0, CommEnd{kWorld, Ending::abort}, 1);
  EXPECT_TRUE(aborted.finishes(freed));
  EXPECT_FALSE(aborted.finishes(aborted.call(1, all_reduce())));

  rig.call(1, all_reduce());
  EXPECT_TRUE(rig.finishes(behind));
  EXPECT_TRUE(rig.returns(finalizing));
  rig.submit(0, CommEnd{kWorld, Ending::finalize});
  EXPECT_EQ(rig.last.result, Result::invalid_argument);
}

TEST(Communicators, C4_AbortFreesAStreamWhoseKernelWaitsToConnect) {
  for (const std::vector<Signature>& calls :
       {std::vector{send(1)}, std::vector{all_reduce()}, std::vector{send(1), recv(1)}}) {
    Rig rig(2, {.collective_connect_blocks = true});
    rig.group(0, calls);
    const Origin behind = rig.work(0, kStreamA);
    EXPECT_FALSE(rig.finishes(behind));
    rig.submit(0, CommEnd{kWorld, Ending::abort}, 1);
    EXPECT_TRUE(rig.finishes(behind));
  }
}

TEST(Communicators, C4_AbortFreesAStreamWhoseKernelWaitsForItsSplit) {
  Rig rig(2);
  rig.submit(0, CommSplit{.comm = kChild, .parent = kWorld, .is_blocking = false});
  rig.submit(0, CommBound{kChild, 2, 0});
  rig.call(0, all_reduce(), kChild);
  const Origin behind = rig.work(0, kStreamA);
  EXPECT_FALSE(rig.finishes(behind));
  rig.submit(0, CommEnd{kChild, Ending::abort}, 1);
  EXPECT_TRUE(rig.finishes(behind));
}

TEST(Communicators, C4_AbortEndsAOneRankCopyWithoutAResult) {
  Rig rig(2);
  rig.submit(0, CommCreate{.comm = kChild, .key = 9, .size = 1});
  rig.call(0, all_reduce());
  const Origin copy = rig.call(0, all_reduce(), kChild);
  rig.submit(0, CommEnd{kChild, Ending::abort}, 1);
  rig.call(1, all_reduce());
  while (!rig.machine.enabled().empty()) {
    const Step step = rig.machine.take(0);
    EXPECT_NE(step.origin, copy);
    rig.machine.finish(step);
  }
  EXPECT_TRUE(rig.machine.is_idle());
}

TEST(Communicators, C4_AnAbortedReceiveFreesItsStagingSlot) {
  Rig rig(2, {.send_buffer_bytes = 16, .peer_connect_blocks = false});
  Origin ninth;
  for (int count = 0; count < 9; ++count) ninth = rig.call(0, send(1));
  rig.call(1, all_reduce());
  rig.call(1, recv(0));
  EXPECT_FALSE(rig.finishes(ninth));
  rig.submit(1, CommEnd{kWorld, Ending::abort}, 1);
  EXPECT_TRUE(rig.finishes(ninth));
}

TEST(Communicators, O1_TwoRanksOnOneGpuFail) {
  Rig rig(2);
  for (const int rank : {0, 1}) {
    rig.submit(rank, CommCreate{.comm = kChild, .key = 9, .size = 2, .rank = rank, .gpu = 7});
  }
  EXPECT_TRUE(rig.returns(rig.last));
  EXPECT_EQ(rig.machine.placement(0, kChild).value_or(Placement{}).result, Result::invalid_usage);
}

TEST(Threads, TheAutogradThreadDoesNotOvertakeTheForwardPass) {
  Rig rig(2);
  const Origin forward = rig.call(0, all_reduce());
  rig.submit(0, kSyncA);
  rig.submit(0, Return{});
  EXPECT_TRUE(rig.is_ordered(forward, rig.work(0, kStreamB, 1)));
}

TEST(Threads, ThreadsThatDriveDifferentRanksDoNotHoldEachOtherUp) {
  Rig rig(1);
  rig.submit(0, GroupStart{});
  for (const int rank : {0, 1}) {
    rig.submit(
        0, CommCreate{.comm = kChild + rank, .key = 9, .size = 2, .rank = rank, .device = rank});
  }
  rig.submit(0, GroupEnd{});
  rig.submit(0, Return{});
  // As recorded where a root finishes early; these rules make it wait for the other thread.
  const Signature broadcast = collective(Function::broadcast, 4, 0);
  const Origin root = rig.call(0, broadcast, kChild, kStreamA, 1);
  rig.submit(0, kSyncA, 1);
  EXPECT_TRUE(rig.standstill().deadlocks.empty());
  rig.submit(0, Return{}, 1);
  // The other thread's work before its first call is not held up either.
  constexpr StreamId kOnSecondGpu = 20;
  rig.submit(0, StreamCreate{kOnSecondGpu, 1}, 2);
  rig.work(0, kOnSecondGpu, 2);
  rig.call(0, broadcast, kChild + 1, kOnSecondGpu, 2);
  EXPECT_TRUE(rig.finishes(root));
}

TEST(Standstill, AnUnknownFutureIsNoDeadlock) {
  Rig rig(2);
  rig.call(0, all_reduce(), kWorld);
  rig.submit(0, kSyncA);
  rig.call(1, all_reduce(), kOther);
  EXPECT_TRUE(rig.standstill().deadlocks.empty()) << "rank 1 could still use another stream";
  rig.submit(1, kSyncA);
  const Standstill standstill = rig.standstill();
  ASSERT_EQ(standstill.deadlocks.size(), 1U);
  EXPECT_FALSE(standstill.deadlocks[0].needs_eager_wait);
}

TEST(Standstill, OnlyTheRootOfAChainIsFree) {
  Rig rig(3);
  for (const int rank : {0, 1}) {
    rig.call(rank, recv(rank + 1));
    rig.submit(rank, kSyncA);
  }
  std::vector<std::int32_t> free_ranks;
  for (const Absence& absence : rig.standstill().absences) {
    for (const Party& party : absence.free_parties) free_ranks.push_back(party.rank);
  }
  EXPECT_EQ(free_ranks, std::vector{2});
}

TEST(Standstill, ACycleThroughAnEagerWaitSaysSoAndEndsWithIt) {
  Rig rig(2);
  for (const int rank : {0, 1}) {
    rig.call(rank, all_reduce(), rank == 0 ? kWorld : kOther);
    rig.machine.wait_eagerly(rank, 0, rig.machine.ticket_for(rank, Target::stream, kStreamA));
  }
  const Standstill standstill = rig.standstill();
  ASSERT_EQ(standstill.deadlocks.size(), 1U);
  EXPECT_TRUE(standstill.deadlocks[0].needs_eager_wait);
  rig.machine.abandon_wait(0, 0);
  EXPECT_TRUE(rig.standstill().deadlocks.empty());
}

TEST(Standstill, AQueryIsNoWait) {
  Rig rig(2);
  std::vector<Origin> receives;
  for (const int rank : {0, 1}) {
    rig.call(rank, send(1 - rank), rank == 0 ? kWorld : kOther, kStreamA);
    rig.submit(rank, QueryDone{Target::stream, kStreamA});  // as a buffered send allows
    receives.push_back(rig.call(rank, recv(1 - rank), rank == 0 ? kOther : kWorld, kStreamB));
  }
  EXPECT_TRUE(rig.standstill().deadlocks.empty());
  EXPECT_TRUE(rig.machine.retract_impossible_answers());
  EXPECT_TRUE(rig.finishes(receives[0]));
}

TEST(Demand, WorkWaitsUntilSomethingNeedsIt) {
  Rig rig(2, {}, Backend::nccl, Release::on_demand);
  const Origin own = rig.call(0, all_reduce());
  const Origin peers = rig.call(1, all_reduce());
  EXPECT_FALSE(rig.finishes(own));
  rig.submit(0, kSyncA);
  EXPECT_TRUE(rig.finishes(own));
  EXPECT_FALSE(rig.finishes(peers));
}

TEST(Schedule, StringsRoundTripAndKeepTheirMeaning) {
  const Schedule strict{7, strict_rules()};
  EXPECT_EQ(to_string(strict), "v1-7-31-0-0-0");
  EXPECT_EQ(parse_schedule("v1-7-31-0-0-0"), strict);
  EXPECT_EQ(parse_schedule("v1-0-3-512-4-1"),
            (Schedule{0, {.send_buffer_bytes = 512, .queue_depth = 4, .kernel_slots = 1}}));
  for (const char* bad :
       {"", "v1", "v2-7-3-0-0-0", "v1-7-32-0-0-0", "v1-7-3-0-0-0-", "v1--7-3-0-0-0"}) {
    EXPECT_FALSE(parse_schedule(bad)) << bad;
  }
}

TEST(Random, ASeedMeansTheSameEverywhere) {
  // SplitMix64's first output for seed 0, then our own mixing of seed and count.
  EXPECT_EQ(hash_mix(0, 0), 0xe220a8397b1dcdafU);
  Random random(0);
  EXPECT_EQ(random.next(), hash_mix(0xe220a8397b1dcdafU, 0));
  EXPECT_EQ(random.next(), hash_mix(0xe220a8397b1dcdafU, 1));
}

}  // namespace
}  // namespace ranktape::testing
