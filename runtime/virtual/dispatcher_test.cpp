#include "runtime/virtual/dispatcher.hpp"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <utility>

namespace ranktape {
namespace {

using namespace std::chrono_literals;
using protocol::QuestionId;

constexpr CommId kWorld = 1;
constexpr CommId kOther = 2;  // of the same two ranks
constexpr StreamId kStream = 1;

// Two processes, which carry out their steps as soon as they get them.
class Job {
 public:
  Job() {
    for (const int rank : {0, 1}) {
      dispatcher.add_process();
      submit(rank, GroupStart{});
      for (const CommId comm : {kWorld, kOther}) {
        submit(rank, CommCreate{.comm = comm, .key = comm, .size = 2, .rank = rank, .device = 0});
      }
      submit(rank, GroupEnd{});
    }
  }

  QuestionId submit(ProcessId process, EventBody body) {
    protocol::Submit request;
    encode_event({.body = std::move(body)}, 0, request.event);
    return ask(process, request);
  }

  QuestionId sum(ProcessId process, CommId comm = kWorld, std::uint64_t count = 4) {
    const Signature signature{.function = Function::all_reduce,
                              .type = DataType::float32,
                              .reduction = Reduction::sum,
                              .count = count};
    return submit(process, Call{comm, kStream, signature});
  }

  QuestionId synchronize(ProcessId process) {
    return submit(process, Synchronize{Target::stream, kStream});
  }

  QuestionId wait_eagerly(ProcessId process, std::uint32_t limit_ms = 0) {
    return ask(process, protocol::WaitEagerly{.id = kStream, .limit_ms = limit_ms});
  }

  // Rank 1 can make its call on the world only after one that rank 0 has yet to make.
  void make_rank_1_need_rank_0() {
    sum(0, kOther);
    sum(1, kOther);
    sum(0, kWorld);
    sum(1, kOther);
    synchronize(1);
  }

  template <class Question>
  QuestionId ask(ProcessId process, Question question) {
    question.question = ++last_question_;
    dispatcher.handle(process, question, {});
    while (carries_out_steps && !steps_.empty()) {
      const auto [owner, step] = steps_.back();
      steps_.pop_back();
      dispatcher.handle(owner, protocol::StepDone{step, output_hash}, {});
    }
    return last_question_;
  }

  Arena arena;
  Dispatcher dispatcher{
      arena, 0, [this](ProcessId process, const protocol::Notice& notice) {
        if (std::holds_alternative<protocol::Deliver>(notice)) ++deliveries.at(process);
        std::visit(Overloaded{[&](const protocol::Answer& each) { answers[each.question] = each; },
                              [&](const auto& each) { steps_.emplace_back(process, each.step); }},
                   notice);
      }};
  std::map<QuestionId, protocol::Answer> answers;
  std::array<int, 2> deliveries{};
  bool carries_out_steps = true;
  std::uint64_t output_hash = 0;

 private:
  QuestionId last_question_ = 0;
  std::vector<std::pair<ProcessId, protocol::StepId>> steps_;
};

TEST(Dispatcher, DeliversOnlyToTheRankThatWaits) {
  Job job;
  job.sum(0);
  const QuestionId wait = job.synchronize(0);
  EXPECT_FALSE(job.answers.contains(wait));
  EXPECT_FALSE(job.dispatcher.status().is_faulty);  // rank 1 is only slow

  const QuestionId call = job.sum(1);
  EXPECT_EQ(job.deliveries, (std::array{1, 0}));
  EXPECT_EQ(job.answers.at(wait).settled, 1U);
  EXPECT_EQ(job.answers.at(call).settled, 0U);
}

TEST(Dispatcher, FreesInputsOnceEveryRankHasItsOutput) {
  Job job;
  job.sum(0);
  job.sum(1);
  job.synchronize(0);
  EXPECT_NE(*job.arena.allocate(1), 0U);
  job.synchronize(1);
  EXPECT_EQ(*job.arena.allocate(1 << 20), 0U);
}

TEST(Dispatcher, M5ADroppedCallLeavesNothingPending) {
  Job job;
  EXPECT_EQ(job.answers.at(job.sum(0, kWorld, 0)).settled, 1U);
}

TEST(Dispatcher, M3MismatchedCallsNeverFinish) {
  Job job;
  job.sum(0, kWorld, 4);
  job.sum(1, kWorld, 5);
  EXPECT_FALSE(job.answers.contains(job.synchronize(0)));
  EXPECT_TRUE(job.dispatcher.status().is_faulty);
}

TEST(Dispatcher, ACycleThroughASynchronisationIsAFault) {
  Job job;
  job.make_rank_1_need_rank_0();
  job.synchronize(0);
  const CoordinatorStatus status = job.dispatcher.status();
  EXPECT_TRUE(status.is_faulty);
  EXPECT_FALSE(status.simulator_limit);
}

TEST(Dispatcher, ACycleThroughAnEagerWaitIsTheSimulatorsLimit) {
  Job job;
  job.make_rank_1_need_rank_0();
  job.wait_eagerly(0);
  const CoordinatorStatus status = job.dispatcher.status();
  EXPECT_FALSE(status.is_faulty);
  EXPECT_TRUE(status.simulator_limit);
}

TEST(Dispatcher, ACycleThroughAQueryEndsTheQuery) {
  Job job;
  job.make_rank_1_need_rank_0();
  const QuestionId query = job.wait_eagerly(0, 1000);
  const CoordinatorStatus status = job.dispatcher.status();
  EXPECT_EQ(job.answers.at(query).result, Result::in_progress);
  EXPECT_FALSE(status.is_faulty || status.simulator_limit || status.wall_time_decided);
}

TEST(Dispatcher, AQueryThatRunsOutOfTimeSaysSo) {
  Job job;
  job.sum(0);
  const QuestionId query = job.wait_eagerly(0, 1000);
  job.dispatcher.review_limited_waits(Dispatcher::Time(999ms));
  EXPECT_FALSE(job.answers.contains(query));
  job.dispatcher.review_limited_waits(Dispatcher::Time(1000ms));
  EXPECT_EQ(job.answers.at(query).result, Result::timeout);
  EXPECT_TRUE(job.dispatcher.status().wall_time_decided);
}

TEST(Dispatcher, C4WaitingForAGoneProcessIsAFaultUntilTheAbort) {
  Job job;
  job.sum(0);
  job.dispatcher.remove_process(1);
  EXPECT_TRUE(job.dispatcher.status().is_faulty);
  job.submit(0, CommEnd{kWorld, Ending::abort});
  EXPECT_FALSE(job.dispatcher.status().is_faulty);
}

TEST(Dispatcher, AnInputOutlivesItsProcess) {
  Job job;
  job.sum(1);
  job.dispatcher.remove_process(1);
  job.sum(0);
  EXPECT_TRUE(job.answers.contains(job.synchronize(0)));
  EXPECT_FALSE(job.dispatcher.status().is_faulty);
}

TEST(Dispatcher, AnInputThatDiedWithItsProcessIsAFault) {
  Job job;
  job.sum(0);
  job.synchronize(0);
  job.carries_out_steps = false;
  job.sum(1);
  EXPECT_FALSE(job.dispatcher.status().is_faulty);
  job.dispatcher.remove_process(1);
  EXPECT_TRUE(job.dispatcher.status().is_faulty);
}

TEST(Dispatcher, TheDigestHoldsOutputsButNotWhoCameFirst) {
  const auto digest = [](ProcessId first, std::uint64_t output_hash) {
    Job job;
    job.output_hash = output_hash;
    for (const ProcessId process : {first, 1 - first}) {
      job.sum(process, kWorld);
      job.sum(process, kOther);
      job.synchronize(process);
    }
    return job.dispatcher.status().digest;
  };
  EXPECT_EQ(digest(0, 7), digest(1, 7));
  EXPECT_NE(digest(0, 7), digest(0, 8));
}

}  // namespace
}  // namespace ranktape
