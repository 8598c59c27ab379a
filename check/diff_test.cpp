#include "check/diff.hpp"

#include <csignal>
#include <functional>

#include "check/test_job.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string text_of(const Diff& diff) { return render_text(diff, {"one", "other"}, false); }

Diff compare(const TestJob& first, const TestJob& second, Diff::Verdict verdict) {
  Diff diff = diff_traces(first.trace, second.trace);
  EXPECT_EQ(diff.verdict(), verdict) << text_of(diff);
  EXPECT_EQ(diff_traces(second.trace, first.trace).verdict(), verdict) << "with A and B swapped";
  return diff;
}

RunParting expect_parting(const TestJob& first, const TestJob& second, const std::string& kind,
                          const Ranks& ranks) {
  const Diff diff = compare(first, second, Diff::Verdict::parted);
  SCOPED_TRACE(text_of(diff));
  EXPECT_EQ(diff.partings.size(), 1U);
  RunParting parting = diff.partings.empty() ? RunParting{.cases = {{}}} : diff.partings.front();
  EXPECT_EQ(parting.kind, kind);
  EXPECT_EQ(parting.ranks, ranks);
  return parting;
}

// One rank's part in one step, which a test may change.
struct Step {
  std::int32_t rank = 0;
  int number = 0;  // from 1
  std::int64_t batch = 8;
  Op reduction;
  std::string rate;  // a new learning rate
  std::uint64_t bias_gradient = 0;
  bool is_sampled = true;
};

TestJob training(std::int32_t size, const std::function<void(Step&)>& change = {},
                 Backend backend = Backend::nccl) {
  TestJob job(size, backend);
  Catalog& catalog = job.trace.catalog;
  const std::string device = backend == Backend::nccl ? "cuda:0" : "cpu";
  job.wrap(job.all, {{"weight", {DataType::float32, device, {2, 2}, {2, 1}}}, {"bias"}});
  const Ref<Names> names = catalog.intern(Names{{catalog.text("weight"), catalog.text("bias")}});
  for (int number = 1; number <= 5; ++number) {
    for (const std::int32_t rank : job.all) {
      Step step{rank, number};
      if (change) change(step);
      const Ref<Tensor> input = catalog.intern(Tensor{DataType::float32, device, {step.batch, 2}});
      job.add(rank, ModelInput{1, {input}, true, true, job.stack(20)});
      job.finish({rank}, step.reduction);
      if (step.is_sampled) {
        const EventIndex sample = job.add(rank, Sample{1, 1, Subject::gradients, names});
        job.add(rank, Fingerprints{sample, {100U + number, step.bias_gradient}});
      }
      if (!step.rate.empty()) job.add(rank, OptimizerSettings{1, {{"lr", step.rate}}});
      job.add(rank, OptimizerStep{1, 1, job.stack(22)});
    }
  }
  job.exit(job.all);
  return job;
}

TEST(Diff, MovedLinesAndAnotherBackendAreTheSameRun) {
  const TestJob edited = training(
      3, [](Step& step) { step.reduction.line = 77; }, Backend::gloo);
  const Diff diff = compare(training(3), edited, Diff::Verdict::same);
  EXPECT_EQ(diff.agreed.calls, 15U);
  EXPECT_EQ(diff.agreed.steps, 5U);
  EXPECT_EQ(diff.agreed.samples, 15U);
  EXPECT_EQ(diff.exit_status(), 0);
}

TEST(Diff, NamesTheFirstCallThatDiffersAndNotItsEchoes) {
  const TestJob changed = training(4, [](Step& step) {
    if (step.number > 3 || (step.number == 3 && step.rank == 2))
      step.reduction = {.shape = {9}, .line = 44};
  });
  const RunParting parting = expect_parting(training(4), changed, "calls", {2});
  EXPECT_EQ(parting.step, 3U);
  EXPECT_EQ(parting.collective, 3U);
  EXPECT_THAT(parting.cases.front().did,
              ElementsAre("all_reduce (sum) of 4 float32", "all_reduce (sum) of 9 float32"));
  ASSERT_EQ(parting.cases.front().sites.size(), 2U);
  EXPECT_EQ(parting.cases.front().sites[1].line, 44U);
}

TEST(Diff, TellsInputsSettingsAndLayoutsApart) {
  const auto did = [](const TestJob& first, const TestJob& second, const Ranks& ranks) {
    return expect_parting(first, second, "calls", ranks).cases.front().did;
  };
  const TestJob ragged = training(2, [](Step& step) { step.batch -= step.number / 5 * step.rank; });
  EXPECT_THAT(did(training(2), ragged, {1}), ElementsAre(HasSubstr("[8, 2]"), HasSubstr("[7, 2]")));
  const TestJob decayed =
      training(2, [](Step& step) { step.rate = step.number == 2 ? "0.01" : ""; });
  EXPECT_THAT(did(training(2), decayed, {0, 1})[1], HasSubstr("lr is 0.01"));

  TestJob one(2);
  TestJob other(2);
  one.wrap(one.all, {{"a"}, {"b"}});
  other.wrap(other.all, {{"a"}, {"c"}});
  EXPECT_THAT(did(one, other, {0, 1}),
              ElementsAre(HasSubstr("parameter b"), HasSubstr("parameter c")));
}

TEST(Diff, FindsValuesThatPartUnderTheSameCalls) {
  const TestJob noisy = training(2, [](Step& step) { step.bias_gradient = step.number >= 3; });
  const RunParting parting = expect_parting(training(2), noisy, "values", {0, 1});
  EXPECT_EQ(parting.message, "the same calls, but the gradients of bias first differ at step 3");
  EXPECT_THAT(parting.notes, has_line("equal, at step 2"));
  EXPECT_EQ(diff_traces(training(2).trace, noisy.trace).agreed.steps, 2U);
}

TEST(Diff, SaysBothOnlyIfValuesPartFirst) {
  const auto changed = [](int values_from, int calls_at) {
    return training(2, [=](Step& step) {
      step.bias_gradient = step.number >= values_from;
      if (step.number == calls_at && step.rank == 1) step.batch = 1;
    });
  };
  const Diff diff = compare(training(2), changed(2, 4), Diff::Verdict::parted);
  ASSERT_EQ(diff.partings.size(), 2U);
  EXPECT_EQ(diff.partings[0].step, 2U);
  EXPECT_EQ(diff.partings[1].step, 4U);
  expect_parting(training(2), changed(4, 4), "calls", {1});
}

TEST(Diff, SaysWhenOneRunHasNoFingerprints) {
  const TestJob plain = training(2, [](Step& step) { step.is_sampled = false; });
  EXPECT_THAT(compare(training(2), plain, Diff::Verdict::same).notices,
              has_line("B has no finger"));
}

TEST(Diff, AnEarlierRecorderSawNoOptimizers) {
  const auto in_backward = [](Step& step) { step.reduction.via = "_engine_run_backward"; };
  TestJob old = training(2, in_backward);
  for (Tape& tape : old.trace.tapes) {
    for (Event& event : tape.events) {
      if (event.as<OptimizerStep>() || event.as<Sample>()) event.body = Notice{};
    }
  }
  EXPECT_THAT(compare(training(2, in_backward), old, Diff::Verdict::same).notices,
              has_line("did not see optimizers"));
}

TEST(Diff, OnlyThreadsMayInterleaveGroups) {
  const auto run = [](bool is_swapped, ThreadId second_thread) {
    TestJob job(1);
    job.join(0, 2, job.all);
    std::vector<Event>& events = job.trace.tapes[0].events;
    for (const std::uint32_t group : {is_swapped ? 2U : 1U, is_swapped ? 1U : 2U}) {
      std::size_t index = events.size();
      job.finish(job.all, {.group = group});
      for (; group == 2 && index < events.size(); ++index) events[index].thread = second_thread;
    }
    job.exit(job.all);
    return job;
  };
  compare(run(false, 1), run(true, 1), Diff::Verdict::same);
  EXPECT_THAT(expect_parting(run(false, 0), run(true, 0), "calls", {0}).cases.front().did,
              ElementsAre(HasSubstr("the default process group"), HasSubstr("process group 1")));
}

TEST(Diff, PicklesMayHaveAnyLength) {
  const auto run = [](std::uint64_t bytes, const std::string& function) {
    TestJob job(1);
    Catalog& catalog = job.trace.catalog;
    const Stack stack{{catalog.intern(Frame{"/lib/distributed_c10d.py", 1, function})}};
    const Signature signature{Function::broadcast, DataType::uint8, {}, 0, 0, bytes};
    job.add(0,
            SpanBegin{catalog.intern(Operation{"broadcast", 1, signature}), catalog.intern(stack)});
    job.add(0, SpanEnd{});
    job.exit(job.all);
    return job;
  };
  compare(run(30, "broadcast_object_list"), run(41, "broadcast_object_list"), Diff::Verdict::same);
  compare(run(30, "broadcast"), run(41, "broadcast"), Diff::Verdict::parted);
}

TEST(Diff, ARankThatFailedPartsAndThoseLeftWaitingDoNot) {
  TestJob healthy(3);
  TestJob failed(3);
  for (TestJob* job : {&healthy, &failed}) job->finish(job->all, {});
  healthy.finish(healthy.all, {});
  healthy.exit(healthy.all);
  failed.enter({0, 2}, {});
  TestJob stalled(3);
  stalled.trace = failed.trace;
  stalled.pass_seconds(60);
  stalled.add_to_launcher(JobStop{StopReason::hang});
  stalled.add_to_launcher(JobEnd{});
  failed.raise(1, "no such file");
  failed.raise(0, "timed out", true);
  failed.exit({2}, {.signal = SIGTERM});
  EXPECT_EQ(expect_parting(healthy, failed, "ending", {1}).cases.front().did[1],
            "raised RuntimeError: no such file");
  expect_parting(healthy, stalled, "ending", {1});
  compare(failed, failed, Diff::Verdict::same);
}

TEST(Diff, ACutOrMissingTapeIsInconclusiveUnlessTheRunsPartedBefore) {
  TestJob cut = training(3);
  cut.trace.tapes[1].events.resize(20);
  cut.trace.tapes[1].loss = "damaged";
  cut.trace.tapes.erase(cut.trace.tapes.begin() + 2);
  const Diff diff = compare(training(3), cut, Diff::Verdict::inconclusive);
  EXPECT_THAT(diff.unknowns,
              ElementsAre("in B, rank 2: no tape", "in B, rank 1: the tape stops short"));
  EXPECT_EQ(diff.exit_status(), 3);
  expect_parting(training(3, [](Step& step) { step.batch += step.rank; }), cut, "calls", {1});
}

TEST(Diff, JobsOfDifferentSizesOrNumbersGetAnHonestAnswer) {
  EXPECT_EQ(expect_parting(training(2), training(3), "size", {}).message,
            "A has 2 ranks and B has 3");
  TestJob twice = training(2);
  for (Tape tape : training(2).trace.tapes) {
    tape.process.restart = 1;
    twice.trace.tapes.push_back(std::move(tape));
  }
  const Diff diff = compare(training(2), twice, Diff::Verdict::inconclusive);
  EXPECT_THAT(diff.unknowns, ElementsAre("A holds 1 job and B holds 2"));
  EXPECT_THAT(compare(twice, twice, Diff::Verdict::same).unknowns, IsEmpty());
  EXPECT_EQ(diff_traces({}, {}).verdict(), Diff::Verdict::inconclusive);
}

TEST(Diff, FitsAScreenAtAThousandRanks) {
  const TestJob changed = training(1024, [](Step& step) {
    step.bias_gradient = 1;
    if (step.number == 2)
      step.reduction = {.shape = {5 + step.rank % 300}, .line = 50U + step.rank % 9};
  });
  const Diff diff = diff_traces(training(1024).trace, changed.trace);
  ASSERT_EQ(diff.partings.size(), 2U);
  EXPECT_EQ(diff.partings[1].cases.size(), 300U);
  const std::string text = text_of(diff);
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 60) << text;
}

}  // namespace
}  // namespace ranktape::testing
