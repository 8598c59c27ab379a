// The M rules, and gloo's (P9).
#include <gtest/gtest.h>

#include "sim/calls.hpp"
#include "sim/test_rig.hpp"

namespace ranktape::testing {
namespace {

TEST(Matching, M1_CollectivesPairByIssueOrder) {
  Rig rig(2);
  const Origin first = rig.call(0, all_reduce());
  const Origin second = rig.call(0, all_reduce());
  const Origin answer = rig.call(1, all_reduce());
  EXPECT_TRUE(rig.finishes(first));
  EXPECT_FALSE(rig.finishes(second));
  EXPECT_EQ(rig.retired, (std::vector<std::vector<Origin>>{{first, answer}}));
}

TEST(Matching, M1_EveryArgumentMustAgree) {
  const Signature base = collective(Function::reduce, 4, 0);
  const auto changed = [&](auto member, auto value) {
    Signature other = base;
    other.*member = value;
    return compare_collectives(base, other);
  };
  EXPECT_EQ(compare_collectives(base, base), Difference::none);
  EXPECT_EQ(changed(&Signature::function, Function::all_reduce), Difference::function);
  EXPECT_EQ(changed(&Signature::count, 5U), Difference::count);
  EXPECT_EQ(changed(&Signature::type, DataType::int32), Difference::type);
  EXPECT_EQ(changed(&Signature::peer, 1), Difference::root);
  EXPECT_EQ(changed(&Signature::reduction, Reduction::max), Difference::reduction);
  EXPECT_EQ(compare_collectives(base, {}), Difference::none) << "unknown fields never disagree";
}

TEST(Matching, M2_ChecksAreLocal) {
  Rig rig(2);
  Signature bad_reduction = all_reduce();
  bad_reduction.reduction = Reduction::invalid;
  for (const Signature& signature :
       {collective(Function::broadcast, 4, 2), send(-1), bad_reduction,
        collective(Function::all_gather, 4, kNoPeer, DataType::invalid)}) {
    rig.call(0, signature);
    EXPECT_EQ(rig.last.result, Result::invalid_argument);
  }
  rig.call(0, all_reduce(), 0);
  EXPECT_EQ(rig.last.result, Result::invalid_argument);
  EXPECT_TRUE(rig.standstill().empty()) << "a refused call takes no place";
}

TEST(Matching, M3_NothingFollowsAMismatch) {
  Rig rig(3);
  const Origin call = rig.call(0, all_reduce(4));
  rig.call(1, all_reduce(5));
  const Standstill standstill = rig.standstill();
  ASSERT_EQ(standstill.mismatches.size(), 1U) << "it is certain before rank 2 arrives";
  EXPECT_FALSE(standstill.mismatches[0].parties[2].call);
  rig.call(2, all_reduce(4));
  EXPECT_FALSE(rig.finishes(call));
}

TEST(Matching, M4_EqualBytesPassWhereNothingIsReduced) {
  Rig rig(2);
  const Origin call = rig.call(0, collective(Function::all_gather, 4));
  rig.call(1, collective(Function::all_gather, 16, kNoPeer, DataType::uint8));
  EXPECT_TRUE(rig.finishes(call));
  EXPECT_EQ(
      compare_message(send(1), collective(Function::recv, 4, 0, DataType::int32), Backend::nccl),
      Difference::type_only);
}

TEST(Matching, M5_AnEmptyCollectiveShiftsLaterMatches) {
  Rig rig(2);
  rig.call(0, all_reduce(0));
  rig.call(0, all_reduce(8));
  rig.call(1, all_reduce(4));
  EXPECT_EQ(rig.standstill().mismatches.size(), 1U);
}

TEST(Matching, M6_AnEmptyMessageNeedsItsPartner) {
  Rig rig(2);
  const Origin empty = rig.call(0, send(1, 0));
  EXPECT_FALSE(rig.finishes(empty));
  rig.call(1, recv(0, 0));
  EXPECT_TRUE(rig.finishes(empty));
}

TEST(Matching, M7_OneRankCopiesAtOnceEvenInAGroup) {
  Rig rig(1);
  rig.submit(0, GroupStart{});
  const Origin call = rig.call(0, all_reduce());
  const Origin later = rig.work(0, kStreamA);
  EXPECT_TRUE(rig.finishes(call));
  EXPECT_TRUE(rig.is_ordered(call, later));
}

TEST(Matching, M8_BufferSizes) {
  const auto sizes = [](Function function, std::int32_t rank) {
    const BufferSizes both = buffer_sizes(collective(function, 2, 0), 3, rank);
    return std::pair<int, int>(both.send, both.receive);
  };
  EXPECT_EQ(sizes(Function::all_reduce, 1), std::pair(2, 2));
  EXPECT_EQ(sizes(Function::broadcast, 1), std::pair(0, 2));
  EXPECT_EQ(sizes(Function::reduce, 1), std::pair(2, 0));
  EXPECT_EQ(sizes(Function::all_gather, 1), std::pair(2, 6));
  EXPECT_EQ(sizes(Function::reduce_scatter, 1), std::pair(6, 2));
  EXPECT_EQ(sizes(Function::gather, 0), std::pair(2, 6));
  EXPECT_EQ(sizes(Function::scatter, 0), std::pair(6, 2));
  EXPECT_EQ(sizes(Function::all_to_all, 1), std::pair(6, 6));
}

TEST(Matching, M9_AGatherCannotOvertakeAnEarlierSend) {
  Rig rig(2);
  rig.call(0, send(1));
  rig.call(0, collective(Function::gather, 4, 1));
  rig.call(1, collective(Function::gather, 4, 1));
  rig.call(1, recv(0));
  EXPECT_EQ(rig.standstill().deadlocks.size(), 1U);
}

TEST(Matching, M10_NcclNumbers) {
  EXPECT_EQ(from_nccl_type(7), DataType::float32);
  EXPECT_EQ(from_nccl_type(9), DataType::bfloat16);
  EXPECT_EQ(from_nccl_type(12), DataType::invalid);
  EXPECT_EQ(from_nccl_reduction(4), Reduction::avg);
  EXPECT_EQ(to_nccl(DataType::boolean), -1);
  EXPECT_EQ(to_nccl(Reduction::min), 3);
}

TEST(Matching, M13_MessagesPairInOrderAndApartFromCollectives) {
  Rig rig(2);
  rig.group(0, {send(1, 4), all_reduce(), send(1, 8)});
  rig.group(1, {all_reduce(), recv(0, 4), recv(0, 8)});
  EXPECT_TRUE(rig.standstill().empty());
  rig.group(0, {send(1, 4), send(1, 8)});
  rig.group(1, {recv(0, 8), recv(0, 4)});
  const Standstill standstill = rig.standstill();
  ASSERT_EQ(standstill.mismatches.size(), 1U);
  EXPECT_EQ(standstill.mismatches[0].position, 2U);
}

TEST(Matching, M14_ASendToSelfNeedsItsReceiveInTheGroup) {
  Rig rig(2);
  rig.call(0, send(0));
  EXPECT_EQ(rig.last.result, Result::invalid_usage);
  EXPECT_TRUE(rig.finishes(rig.group(0, {send(0, 4), recv(0, 8)})[1])) << "its size is unchecked";
}

TEST(Matching, M15_SendingFirstOnBothSidesNeedsBuffering) {
  for (const std::uint64_t buffer : {0, 15, 16}) {
    Rig rig(2, {.send_buffer_bytes = buffer, .peer_connect_blocks = false});
    for (const int rank : {0, 1}) {
      rig.call(rank, send(1 - rank));
      rig.call(rank, recv(1 - rank));
    }
    EXPECT_EQ(rig.standstill().deadlocks.size(), buffer < 16 ? 1U : 0U);
  }
}

TEST(Matching, M15_TheBufferHasEightSlots) {
  Rig rig(2, {.send_buffer_bytes = 64, .peer_connect_blocks = false});
  for (int count = 0; count < 8; ++count) EXPECT_TRUE(rig.finishes(rig.call(0, send(1))));
  const Origin ninth = rig.call(0, send(1));
  EXPECT_FALSE(rig.finishes(ninth));
  rig.call(1, recv(0));
  EXPECT_TRUE(rig.finishes(ninth));
}

TEST(Matching, M15_AFinishedSendGivesNoEdgeFromTheReceiver) {
  Rig rig(2);
  const Origin sent = rig.call(0, send(1));
  const Origin received = rig.call(1, recv(0));
  EXPECT_TRUE(rig.supplies(sent, received));
  EXPECT_FALSE(rig.supplies(received, sent));
}

TEST(Matching, M16_OnlySuppliersGiveEdges) {
  Rig rig(3);
  std::vector<Origin> broadcasts;
  std::vector<Origin> reduces;
  for (const int rank : {0, 1, 2}) {
    broadcasts.push_back(rig.call(rank, collective(Function::broadcast, 4, 1)));
    reduces.push_back(rig.call(rank, collective(Function::reduce, 4, 1), kOther, kStreamB));
  }
  EXPECT_TRUE(rig.supplies(broadcasts[1], broadcasts[0]));
  EXPECT_FALSE(rig.supplies(broadcasts[2], broadcasts[0]));
  EXPECT_FALSE(rig.supplies(broadcasts[0], broadcasts[1]));
  EXPECT_TRUE(rig.supplies(reduces[2], reduces[1]));
  EXPECT_FALSE(rig.supplies(reduces[1], reduces[2]));
}

TEST(Matching, M16_ARootMayOrMayNotWait) {
  for (const bool waits : {true, false}) {
    Rig rig(2, {.collectives_wait_for_all = waits});
    EXPECT_EQ(rig.finishes(rig.call(0, collective(Function::broadcast, 4, 0))), !waits);
    EXPECT_EQ(rig.standstill().absences.size(), 1U) << "finishing proves nothing";
  }
}

TEST(Matching, M17_OnlyTheFirstMessageBlocksTheHost) {
  Rig rig(2, {.send_buffer_bytes = 64});
  const Origin first = rig.call(0, send(1));
  const Outcome connecting = rig.last;
  EXPECT_FALSE(rig.returns(connecting));
  EXPECT_FALSE(rig.finishes(first)) << "nothing is buffered before there is a connection";
  rig.call(1, recv(0));
  EXPECT_TRUE(rig.returns(connecting));
  rig.call(0, send(1));
  EXPECT_TRUE(rig.returns(rig.last));
}

TEST(Matching, M17_FirstCollectivesInOppositeOrdersBlockBothHosts) {
  for (const bool connects : {true, false}) {
    Rig rig(2, {.collective_connect_blocks = connects});
    rig.call(0, all_reduce(), kWorld, kStreamA);
    rig.call(0, all_reduce(), kOther, kStreamB);
    rig.call(1, all_reduce(), kOther, kStreamB);
    rig.call(1, all_reduce(), kWorld, kStreamA);
    EXPECT_EQ(rig.standstill().deadlocks.size(), connects ? 1U : 0U);
  }
}

TEST(Matching, M18_AFullQueueBlocksTheHost) {
  Rig rig(2, {.queue_depth = 2});
  for (const bool fits : {true, true, false}) {
    rig.call(0, all_reduce());
    EXPECT_EQ(rig.returns(rig.last), fits);
  }
  const Outcome third = rig.last;
  rig.call(1, all_reduce());
  EXPECT_TRUE(rig.returns(third));
}

Signature tagged(Signature signature, std::int32_t tag) {
  signature.tag = tag;
  return signature;
}

TEST(Gloo, P9_WaitingBlocksTheHostAndNoSendIsBuffered) {
  Rig rig(2, {.send_buffer_bytes = 1024}, Backend::gloo);
  for (const int rank : {0, 1}) rig.submit(rank, WaitCall{rig.call(rank, send(1 - rank, 1)).event});
  EXPECT_EQ(rig.standstill().deadlocks.size(), 1U);
}

TEST(Gloo, P9_TagsMatchOutOfOrder) {
  Rig rig(2, {}, Backend::gloo);
  const Origin first = rig.call(0, tagged(send(1, 4), 1));
  const Origin second = rig.call(0, tagged(send(1, 8), 2));
  rig.call(1, tagged(recv(0, 8), 2));
  EXPECT_TRUE(rig.finishes(second));
  EXPECT_FALSE(rig.finishes(first));
}

TEST(Gloo, P9_AReceiveFromAnySource) {
  Rig rig(3, {}, Backend::gloo);
  const Origin early = rig.call(0, recv(kNoPeer));
  EXPECT_FALSE(rig.finishes(early));
  rig.call(2, send(0));
  rig.call(1, send(0));
  EXPECT_TRUE(rig.finishes(early));
  EXPECT_TRUE(rig.finishes(rig.call(0, recv(kNoPeer))));
  EXPECT_TRUE(rig.standstill().empty());

  Rig nccl(2);
  nccl.call(0, recv(kNoPeer));
  EXPECT_EQ(nccl.last.result, Result::invalid_argument);
}

TEST(Gloo, P9_ALargerReceiveBufferIsAccepted) {
  EXPECT_EQ(compare_message(send(1, 4), recv(0, 8), Backend::gloo), Difference::none);
  EXPECT_EQ(compare_message(send(1, 8), recv(0, 4), Backend::gloo), Difference::count);
  EXPECT_EQ(compare_message(send(1, 4), recv(0, 8), Backend::nccl), Difference::count);
}

TEST(Gloo, P9_TwoWorkersRunCollectives) {
  Rig rig(2, {}, Backend::gloo);
  for (int count = 0; count < 3; ++count) rig.call(0, all_reduce());
  EXPECT_EQ(rig.machine.enabled().size(), 2U);
}

}  // namespace
}  // namespace ranktape::testing
