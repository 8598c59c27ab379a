#include "replay/gpu/script.hpp"

#include <gmock/gmock.h>

#include "replay/gpu/unavailable.hpp"

namespace ranktape::gpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint64_t kAddress = 0x10000;

Call call_of(Function function, std::uint64_t count, CommId comm = 1) {
  return {.comm = comm,
          .stream = 1,
          .signature = {function, DataType::float32, Reduction::sum, 0, 0, count},
          .send_address = kAddress,
          .receive_address = 2 * kAddress};
}

// Rank 1 of a communicator of 4, with one stream.
class ScriptTest : public testing::Test {
 protected:
  ScriptTest() { add({CommCreate{.comm = 1, .size = 4, .rank = 1}, StreamCreate{.stream = 1}}); }

  void add(const std::vector<EventBody>& bodies, ThreadId thread = 0) {
    for (const EventBody& body : bodies) tape_.events.push_back({.thread = thread, .body = body});
  }

  Script script() const { return write_scripts(job_).processes.front(); }

  std::vector<std::uint64_t> counts() const {
    std::vector<std::uint64_t> counts;
    for (const Event* step : script().steps) {
      if (const auto* call = step->as<Call>()) counts.push_back(call->signature.count);
    }
    return counts;
  }

  Tape tape_;
  Job job_{{Worker{.tape = &tape_}}, 1};
};

TEST_F(ScriptTest, GlooCallsAreSkippedAndTheirFailuresAreTheirOwn) {
  add({CommCreate{.comm = 2, .backend = Backend::gloo, .size = 4}, call_of(Function::broadcast, 1),
       call_of(Function::broadcast, 2, 2), Return{Result::invalid_argument}});
  EXPECT_THAT(counts(), ElementsAre(1));
  EXPECT_THAT(write_scripts(job_).notes, ElementsAre("1 gloo call skipped"));
}

TEST_F(ScriptTest, G7_AGroupThatNeverLaunchedIsSkippedWhole) {
  const auto sum = [](std::uint64_t count) { return call_of(Function::all_reduce, count); };
  add({GroupStart{}, sum(1), GroupEnd{}, Return{Result::invalid_usage}});
  add({GroupStart{}, sum(2), GroupEnd{.launches = false}});
  add({GroupStart{}, GroupStart{}, sum(3), GroupEnd{}, GroupEnd{}});
  add({GroupEnd{}, Return{Result::invalid_usage}});  // G1
  add({sum(4), Return{Result::remote_error}});
  add({GroupStart{}, sum(5)});
  EXPECT_THAT(counts(), ElementsAre(3, 4));
}

TEST_F(ScriptTest, CallsThatCannotBeReissuedAreSkipped) {
  add({call_of(Function::all_gather, kUnknownCount), call_of(Function::all_gather, 1, 9),
       call_of(Function::barrier, 2), call_of(Function::send, 3), CommEnd{.comm = 1},
       call_of(Function::send, 4)});
  EXPECT_THAT(counts(), ElementsAre(3));
}

TEST_F(ScriptTest, OnlyAThreadThatIssuesWorkWaitsForItsQuery) {
  add({EventRecord{1, 1}, QueryDone{Target::event, 1}});
  add({QueryDone{Target::event, 1}}, 1);
  EXPECT_NE(script().steps.back()->as<QueryDone>(), nullptr);
  EXPECT_EQ(script().steps.back()->thread, 0U);
}

TEST_F(ScriptTest, RefusesAJobWithoutARankOrWithoutNccl) {
  const auto write = [&] { write_scripts(job_); };
  job_.world_size = 4;
  EXPECT_THAT(write, ThrowsMessage<GpuReplayUnavailable>(HasSubstr("1 of the job's 4 ranks")));
  tape_.events.clear();
  EXPECT_THAT(write, ThrowsMessage<GpuReplayUnavailable>(HasSubstr("no NCCL call")));
}

TEST_F(ScriptTest, TensorOpsAreLeftOut) {
  const std::size_t before = script().steps.size();
  add({Access{.stream = 1}, Access{}});
  EXPECT_EQ(script().steps.size(), before);
}

}  // namespace
}  // namespace ranktape::gpu
