#include "replay/gpu/plan.hpp"

#include <gmock/gmock.h>

#include <array>

#include "replay/gpu/buffers.hpp"
#include "replay/gpu/delays.hpp"
#include "replay/gpu/seating.hpp"
#include "replay/gpu/unavailable.hpp"

namespace ranktape::gpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr std::uint64_t kAddress = 0x7000'0000;
constexpr std::uint64_t kFar = 0x100'0000;
constexpr std::uint64_t kCount = 256;
constexpr std::size_t kFirst = 4;  // the first step after the fixture's own

// Communicator n is used with stream n.
Call sum(CommId comm, std::uint64_t address) {
  return {comm,
          comm,
          {Function::all_reduce, DataType::float32, Reduction::sum, kNoPeer, 0, kCount},
          address,
          address};
}

Call message(Function function, std::int32_t peer, std::uint64_t address) {
  Call call = sum(1, address);
  call.signature.function = function;
  call.signature.peer = peer;
  return call;
}

// Two ranks, each with two communicators and two streams.
class PlanTest : public testing::Test {
 protected:
  PlanTest() {
    for (const std::int32_t rank : {0, 1}) {
      job_.workers.push_back({.tape = &tapes_.at(rank), .rank = rank});
      for (const CommId id : {1, 2}) {
        add(rank, {CommCreate{.comm = id, .key = id, .size = 2, .rank = rank, .device = 0},
                   StreamCreate{id}});
      }
    }
  }

  void add(std::int32_t rank, const std::vector<EventBody>& bodies) {
    for (const EventBody& body : bodies) tapes_.at(rank).events.push_back({.body = body});
  }
  void add_to_both(const std::vector<EventBody>& bodies) {
    add(0, bodies);
    add(1, bodies);
  }

  Scripts scripts() const { return write_scripts(job_); }
  BufferPlan buffers(Aliasing aliasing) const {
    return plan_buffers(scripts().processes.front(), aliasing);
  }
  Steering steering(const Schedule& schedule) const { return steer(job_, scripts(), schedule); }

  std::array<Tape, 2> tapes_;
  Job job_{{}, 2};
};

TEST_F(PlanTest, BuffersKeepTheirOverlapsAndAlignmentButNotTheirGaps) {
  add_to_both({sum(1, kAddress), sum(2, kAddress + 100), sum(1, kAddress + kFar + 8)});
  const BufferPlan plan = buffers(Aliasing::as_recorded);
  EXPECT_EQ(plan.calls[kFirst].send.offset, plan.calls[kFirst].receive.offset);
  EXPECT_EQ(plan.calls[kFirst + 1].send.offset - plan.calls[kFirst].send.offset, 100U);
  EXPECT_EQ(plan.calls[kFirst + 2].send.offset, 1280U + 8U);
  EXPECT_EQ(plan.bytes_on(0), 1280U + 8U + 1024U);
}

TEST_F(PlanTest, WithinLaunchesMemoryFollowsTheLargest) {
  for (std::uint64_t round = 0; round < 50; ++round) {
    const std::uint64_t address = kAddress + 2 * round * kFar;
    add_to_both({GroupStart{}, sum(1, address), sum(1, address + kFar), GroupEnd{}});
  }
  EXPECT_EQ(buffers(Aliasing::as_recorded).bytes_on(0), 100 * 1024U);
  EXPECT_EQ(buffers(Aliasing::within_launches).bytes_on(0), 2 * 1024U);
}

TEST_F(PlanTest, ABufferThatAnotherStreamMayOverwriteIsNotVerified) {
  add(0, {sum(1, kAddress), sum(2, kAddress + 4)});
  add(1, {sum(1, kAddress), sum(2, kAddress + kFar)});
  add_to_both({Synchronize{Target::device}, sum(1, kAddress)});
  add_to_both({EventRecord{1, 1}, StreamWait{2, 1}, sum(2, kAddress)});
  const Predictions predictions = predict(scripts());
  EXPECT_EQ(predictions.uncertain_outputs, 4U);
  EXPECT_EQ(predictions.certain_outputs, 4U);
}

TEST_F(PlanTest, M13_AReceiveExpectsWhatItsOwnSendWasGiven) {
  add(0, {message(Function::send, 1, kAddress), message(Function::send, 1, kAddress)});
  add(1, {message(Function::recv, 0, kAddress), message(Function::recv, 0, kAddress)});
  const auto calls = predict(scripts()).processes;
  EXPECT_EQ(calls[0][kFirst].key, calls[1][kFirst].key);
  EXPECT_EQ(calls[0][kFirst + 1].key, calls[1][kFirst + 1].key);
  EXPECT_NE(calls[0][kFirst].key, calls[0][kFirst + 1].key);
}

TEST_F(PlanTest, M3_NothingIsVerifiedOnceCallsDisagree) {
  Call longer = sum(2, kAddress + kFar);
  ++longer.signature.count;
  add(0, {sum(1, kAddress), longer});
  add(1, {sum(1, kAddress), sum(2, kAddress + kFar)});
  const Predictions predictions = predict(scripts());
  EXPECT_FALSE(predictions.can_finish);
  EXPECT_EQ(predictions.certain_outputs, 0U);
}

TEST_F(PlanTest, G10_GatesCloseACycleOfKernels) {
  add(0, {sum(1, kAddress), sum(2, kAddress + kFar)});
  add(1, {sum(2, kAddress + kFar), sum(1, kAddress)});
  for (const Rules& rules : {Rules{.collectives_keep_order = true},
                             Rules{.kernel_slots = 1, .slots_go_in_order = true}}) {
    const Steering steered = steering({.rules = rules});
    EXPECT_EQ(steered.cycles.size(), 1U);
    EXPECT_THAT(steered.unenforced, IsEmpty());
    const GateOrder gate{kFirst + 1, kFirst, StepState::done, true};
    EXPECT_THAT(steered.gates, ElementsAre(ElementsAre(gate), ElementsAre(gate)));
  }
  EXPECT_FALSE(steering({}).is_stuck);
}

TEST_F(PlanTest, G10_GatesMakeKernelsOvertake) {
  add_to_both({sum(1, kAddress), sum(2, kAddress + kFar)});
  int deadlocks = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Steering steered = steering({seed, {.kernel_slots = 1}});
    if (!steered.is_stuck) continue;
    ++deadlocks;
    ASSERT_EQ(steered.gates[0].size(), 1U);
    ASSERT_EQ(steered.gates[1].size(), 1U);
    EXPECT_EQ(steered.gates[0].front().before, steered.gates[1].front().awaited);
    EXPECT_EQ(steered.gates[1].front().before, steered.gates[0].front().awaited);
  }
  EXPECT_GT(deadlocks, 0);
}

TEST_F(PlanTest, M15_NoGateStopsASendFromBeingBuffered) {
  for (const std::int32_t rank : {0, 1}) {
    const Call send = message(Function::send, 1 - rank, kAddress);
    const Call receive = message(Function::recv, 1 - rank, kAddress + kFar);
    add(rank, {GroupStart{}, send, receive, GroupEnd{}, send, receive});
  }
  const Steering steered = steering({});
  EXPECT_THAT(steered.unenforced, ElementsAre(OpenWait::unbuffered_send));
  EXPECT_THAT(steered.gates, ElementsAre(IsEmpty(), IsEmpty()));
}

TEST_F(PlanTest, DelaysFollowTheSeedAndStayFew) {
  for (int round = 0; round < 4000; ++round) add_to_both({sum(1, kAddress)});
  const Scripts written = scripts();
  const auto delays = plan_delays(written, 0, 1);
  EXPECT_EQ(delays, plan_delays(written, 0, 1));
  EXPECT_NE(delays, plan_delays(written, 0, 2));
  EXPECT_NE(delays, plan_delays(written, 1, 1));
  EXPECT_THAT(delays.size(), testing::AllOf(testing::Gt(200U), testing::Lt(600U)));
}

TEST_F(PlanTest, O2_RanksShareAGpuOnlyIfItIsTheSameOne) {
  const auto seat_on = [&](const std::vector<Census>& tasks) { return seat(scripts(), tasks); };
  const Census both{"a", {"x", "y"}, 23200};
  EXPECT_THAT(seat_on({both, both}).processes, ElementsAre(GpuMap{{0, 0}}, GpuMap{{0, 1}}));
  EXPECT_THAT(seat_on({both}).tasks, ElementsAre(0, 0));
  EXPECT_THAT(seat_on({both, both, both, both}).tasks, ElementsAre(0, 2));

  const Census one{"a", {"x"}, 23200};
  EXPECT_EQ(seat_on({one, one}).sharers, 2U);
  EXPECT_EQ(seat_on({one, {"a", {"y"}, 23200}}).sharers, 1U);
  const Seating apart = seat_on({one, {"b", {"x"}, 23200}});
  EXPECT_EQ(apart.sharers, 1U);
  EXPECT_TRUE(apart.spans_hosts);

  const auto without_gpu = [&] { seat_on({one, {.error = "no GPU"}}); };
  EXPECT_THAT(without_gpu, ThrowsMessage<GpuReplayUnavailable>(HasSubstr("in task 1, no GPU")));
  const auto too_old = [&] { seat_on({{"a", {"x"}, 21700}}); };
  EXPECT_THAT(too_old, ThrowsMessage<GpuReplayUnavailable>(HasSubstr("needs NCCL 2.18.0")));
}

}  // namespace
}  // namespace ranktape::gpu
