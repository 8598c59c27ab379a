#include "runtime/virtual/dispatcher.hpp"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <set>
#include <utility>

namespace ranktape {
namespace {

using namespace std::chrono_literals;
using protocol::QuestionId;

constexpr CommId kWorld = 1;
constexpr CommId kOther = 2;  // of the same two ranks
constexpr StreamId kStream = 1;
constexpr StreamId kOtherStream = 2;

// Two processes, which carry out their steps as soon as they get them.
class Job {
 public:
  explicit Job(const Rules& rules = {})
      : dispatcher(
            arena, {.rules = rules},
            [this](ProcessId process, const protocol::Notice& notice) { take(process, notice); }) {
    for (const int rank : {0, 1}) {
      dispatcher.add_process();
      submit(rank, GroupStart{});
      for (const CommId comm : {kWorld, kOther}) {
        submit(rank, CommCreate{.comm = comm, .key = comm, .size = 2, .rank = rank, .device = 0});
      }
      submit(rank, GroupEnd{});
      for (const StreamId stream : {kStream, kOtherStream}) {
        submit(rank, StreamCreate{stream, 0, StreamKind::non_blocking});
      }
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

  QuestionId call(ProcessId process, Function function, std::int32_t peer, CommId comm = kWorld,
                  StreamId stream = kStream) {
    const Signature signature{
        .function = function, .type = DataType::float32, .peer = peer, .count = 4};
    return submit(process, Call{comm, stream, signature});
  }

  QuestionId send() { return call(0, Function::send, 1); }
  QuestionId receive() { return call(1, Function::recv, 0); }

  QuestionId synchronize(ProcessId process, StreamId stream = kStream) {
    return submit(process, Synchronize{Target::stream, stream});
  }

  bool finishes(ProcessId process, StreamId stream = kStream) {
    return answers.contains(synchronize(process, stream));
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
    tell(process, question);
    return last_question_;
  }

  void tell(ProcessId process, const protocol::Request& request) {
    dispatcher.handle(process, request, {});
    while (carries_out_steps && !steps_.empty()) {
      const auto [owner, step] = steps_.back();
      steps_.pop_back();
      dispatcher.handle(owner, protocol::StepDone{step, output_hash}, {});
    }
  }

  Arena arena;
  Dispatcher dispatcher;
  std::map<QuestionId, protocol::Answer> answers;
  std::array<int, 2> deliveries{};
  std::vector<std::uint64_t> published;  // offsets in the arena
  std::vector<std::uint64_t> delivered;
  std::vector<std::uint64_t> reclaimed;  // tasks
  bool carries_out_steps = true;
  std::uint64_t output_hash = 0;

 private:
  void take(ProcessId process, const protocol::Notice& notice) {
    std::visit(Overloaded{[&](const protocol::Answer& each) { answers[each.question] = each; },
                          [&](const protocol::RunTask& each) { reclaimed.push_back(each.task); },
                          [&](const protocol::Publish& each) {
                            published.push_back(each.offset);
                            steps_.emplace_back(process, each.step);
                          },
                          [&](const protocol::Deliver& each) {
                            ++deliveries.at(process);
                            delivered.push_back(each.offsets.front());
                            steps_.emplace_back(process, each.step);
                          }},
               notice);
  }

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

// ---- Rules ----

constexpr Rules kBuffering{.send_buffer_bytes = 16, .peer_connect_blocks = false};

TEST(Dispatcher, M15BufferedSendsKeepTheirDataAndOutliveTheirSender) {
  Job job(kBuffering);
  for (int i = 0; i < 3; ++i) job.send();
  ASSERT_TRUE(job.finishes(0));
  job.dispatcher.remove_process(0);
  EXPECT_EQ(std::set(job.published.begin(), job.published.end()).size(), 3U);
  EXPECT_FALSE(job.dispatcher.status().is_faulty);

  for (int i = 0; i < 3; ++i) job.receive();
  EXPECT_TRUE(job.finishes(1));
  EXPECT_EQ(job.delivered, job.published);
  EXPECT_FALSE(job.dispatcher.status().is_faulty);
  EXPECT_EQ(*job.arena.allocate(1 << 20), 0U);
}

TEST(Dispatcher, M15ASendWaitsIfItIsTooLongOrTheNinth) {
  Job too_long({.send_buffer_bytes = 15, .peer_connect_blocks = false});
  too_long.send();
  EXPECT_FALSE(too_long.finishes(0));

  Job job(kBuffering);
  for (int i = 0; i < 8; ++i) job.send();
  EXPECT_TRUE(job.finishes(0));
  job.send();
  const QuestionId ninth = job.synchronize(0);
  EXPECT_FALSE(job.answers.contains(ninth));
  job.receive();
  EXPECT_TRUE(job.answers.contains(ninth));
}

TEST(Dispatcher, C4ABufferedSendOutlivesItsSendersAbort) {
  Job job(kBuffering);
  job.send();
  job.synchronize(0);
  EXPECT_EQ(job.answers.at(job.submit(0, CommEnd{kWorld, Ending::abort})).settled, 1U);
  job.receive();
  EXPECT_TRUE(job.finishes(1));
  EXPECT_EQ(job.delivered, job.published);
}

TEST(Dispatcher, M15TheDigestDoesNotTellWhetherASendWasBuffered) {
  const auto digest = [](bool receives_first) {
    Job job(kBuffering);
    job.output_hash = 7;
    if (receives_first) job.receive();
    job.send();
    job.synchronize(0);
    if (!receives_first) job.receive();
    job.synchronize(1);
    return job.dispatcher.status().digest;
  };
  EXPECT_EQ(digest(false), digest(true));
}

TEST(Dispatcher, M16ARootThatDoesNotWaitLeavesItsInputBehind) {
  Job job({.collectives_wait_for_all = false});
  job.call(0, Function::broadcast, 0);
  ASSERT_TRUE(job.finishes(0));
  job.dispatcher.remove_process(0);
  EXPECT_NE(*job.arena.allocate(1), 0U);
  job.call(1, Function::broadcast, 0);
  EXPECT_TRUE(job.finishes(1));
  EXPECT_EQ(job.delivered, std::vector(2, job.published.at(0)));
  EXPECT_FALSE(job.dispatcher.status().is_faulty);
}

TEST(Dispatcher, M17OnlyTheFirstCollectiveHoldsItsHost) {
  Job job({.collective_connect_blocks = true});
  const QuestionId first = job.sum(0);
  EXPECT_FALSE(job.answers.contains(first));
  job.sum(1);
  EXPECT_TRUE(job.answers.contains(first));
  EXPECT_TRUE(job.answers.contains(job.sum(0)));
  EXPECT_EQ(job.deliveries, (std::array{0, 0}));
}

TEST(Dispatcher, M18AFullQueueDemandsItsOldestCall) {
  Job job({.queue_depth = 1});
  job.sum(0);
  const QuestionId second = job.sum(0);
  EXPECT_FALSE(job.answers.contains(second));
  job.sum(1);
  EXPECT_TRUE(job.answers.contains(second));
  EXPECT_EQ(job.deliveries, (std::array{1, 0}));
}

TEST(Dispatcher, G10AWaitDemandsTheKernelsThatHoldItsPeersSlot) {
  Job job({.kernel_slots = 1, .slots_go_in_order = true});
  for (const ProcessId process : {0, 1}) {
    job.sum(process);
    job.call(process, Function::all_gather, kNoPeer, kOther, kOtherStream);
  }
  EXPECT_TRUE(job.finishes(0, kOtherStream));
  EXPECT_EQ(job.deliveries, (std::array{2, 1}));
}

TEST(Dispatcher, G12ACycleThroughAFreeIsAFaultOnlyWhereAFreeBlocks) {
  for (const bool blocks : {false, true}) {
    Job job({.free_blocks = blocks});
    job.make_rank_1_need_rank_0();
    EXPECT_EQ(job.answers.contains(job.submit(0, Free{})), !blocks);
    const CoordinatorStatus status = job.dispatcher.status();
    EXPECT_EQ(status.is_faulty, blocks);
    EXPECT_FALSE(status.simulator_limit || status.blocked_call);
  }
}

TEST(Dispatcher, FreedMemoryOutlivesEarlierWorkAlone) {
  Job job;
  job.sum(0);
  job.sum(1);
  job.tell(0, protocol::Reclaim{.task = 7, .device_count = 1, .bytes = 16});
  job.call(0, Function::all_gather, kNoPeer, kOther, kOtherStream);
  EXPECT_TRUE(job.reclaimed.empty());
  job.synchronize(0);
  EXPECT_EQ(job.reclaimed, std::vector<std::uint64_t>{7});
}

TEST(Dispatcher, MuchFreedMemoryReleasesTheWorkThatHoldsIt) {
  Job job;
  job.sum(0);
  job.sum(1);
  job.tell(0, protocol::Reclaim{.task = 7, .device_count = 1, .bytes = 1U << 30U});
  EXPECT_EQ(job.reclaimed, std::vector<std::uint64_t>{7});
}

}  // namespace
}  // namespace ranktape
