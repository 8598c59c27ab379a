// Jobs whose calls a framework makes: its labels, and its steps.
#include "check/forks.hpp"
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "check/test_native_job.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;

struct Level {
  std::string function;
  std::uint32_t line = 1;
  std::string package = "speedy";
};

// Outermost first, under the user's line 7. Functions named "user..." are the user's too.
Ref<Stack> stack_of(Catalog& catalog, std::vector<Level> levels) {
  levels.insert(levels.begin(), {"user_main", 7});
  Stack stack;
  for (const Level& level : levels) {
    const bool is_user = level.function.starts_with("user");
    const std::string file =
        is_user ? "/job/train.py" : "/site-packages/" + level.package + "/x.py";
    const Frame frame{file, level.line, level.function, is_user};
    stack.frames.insert(stack.frames.begin(), catalog.intern(frame));
  }
  return catalog.intern(std::move(stack));
}

void finish(TestJob& job, const Ranks& ranks, const Op& op, const std::string& label,
            const std::vector<Level>& levels = {}) {
  Catalog& catalog = job.trace.catalog;
  for (const std::int32_t rank : ranks) {
    const EventIndex call = job.issue(rank, op);
    auto& span = std::get<SpanBegin>(job.trace.tapes[rank].events[call - 1].body);
    Operation operation = catalog[span.operation];
    operation.label = label;
    span = {catalog.intern(std::move(operation)), stack_of(catalog, levels)};
    job.add(rank, Complete{call});
  }
}

TEST(Labels, MetricsInAnotherOrderAreNamed) {
  TestJob job(3);
  finish(job, {0, 2}, {}, "metric low");
  finish(job, job.all, {}, "metric high");
  finish(job, {1}, {}, "metric low");
  job.exit(job.all);
  const Finding finding = expect_error(job.check(), "collective-mismatch", {1});
  EXPECT_EQ(finding.message, "metric low on ranks 0, 2 was paired with metric high on rank 1");
  EXPECT_THAT(finding.help.front().text, HasSubstr("same metrics in the same order"));
}

TEST(Labels, AnUnlabelledCallFitsAnyLabel) {
  TestJob job(2);
  finish(job, job.all, {}, "metric low");
  finish(job, {0}, {}, "metric high");
  finish(job, {1}, {}, "");
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

TEST(Steps, AreTheFunctionsEnteredWhereTheStacksPart) {
  Catalog catalog;
  const auto step = [&](const std::vector<Level>& own, const std::vector<Level>& rival) {
    return step_apart(catalog, stack_of(catalog, own), stack_of(catalog, rival));
  };
  const std::vector<Level> trains{{"fit", 2}, {"advance"}, {"reduce"}};
  EXPECT_EQ(step({{"fit", 3}, {"save"}, {"reduce"}}, trains), "save");
  EXPECT_EQ(step({{"fit", 2}, {"save"}}, trains), "save");
  EXPECT_EQ(step({{"fit", 3}, {"quiet.<locals>.run"}, {"wrapper"}, {"test"}}, trains), "test");
  EXPECT_EQ(step({{"fit", 3}, {"user_hook"}, {"save"}}, trains), "fit");
  EXPECT_EQ(step({{"fit", 3}}, trains), "fit");
  EXPECT_EQ(step({{"fit", 3}, {"A._end"}, {"_run"}, {"A.test"}, {"sum"}}, trains),
            "A._end -> A.test");
  EXPECT_EQ(step(trains, trains), "");
  EXPECT_EQ(step({{"user_loop", 2}, {"save"}}, {{"user_loop", 3}, {"test"}}), "");
  EXPECT_EQ(step_apart(catalog, stack_of(catalog, trains), {}), "");
}

TEST(Steps, TellRanksApartUnderOneLineOfTheUsers) {
  TestJob job(2);
  const Op barrier{.function = Function::barrier};
  finish(job, {0}, barrier, "", {{"fit", 3}, {"save"}});
  finish(job, {1}, barrier, "", {{"fit", 2}, {"advance"}});
  finish(job, {0}, {.shape = {1}}, "", {{"fit", 4}, {"log"}});
  finish(job, {1}, {.shape = {9}}, "", {{"fit", 2}, {"advance", 2}});
  job.exit(job.all);
  const Report report = job.check();
  const Finding finding = expect_error(report, "collective-mismatch", {});
  std::vector<std::string> steps(finding.sites.size());
  std::ranges::transform(finding.sites, steps.begin(), &Site::step);
  EXPECT_THAT(steps, ::testing::ElementsAre("log", "advance", "save", "advance"));
  EXPECT_THAT(finding.notes, has_line("out of step from collective #1"));
  EXPECT_THAT(render_text(report, {}), HasSubstr(" = step: log\n"));
  EXPECT_THAT(render_json(report), HasSubstr(R"("step": "save")"));
}

TEST(Steps, NameWhatOneRankDidAfterTheOthersHadLeft) {
  TestJob job(3);
  finish(job, job.all, {}, "", {{"fit", 2}, {"advance"}});
  const EventIndex call = job.issue(0, {});
  std::get<SpanBegin>(job.trace.tapes[0].events[call - 1].body).stack =
      stack_of(job.trace.catalog, {{"fit", 3}, {"save"}});
  job.exit({1, 2});
  EXPECT_EQ(expect_error(job.check(), "unmatched-call", {0}).sites.front().step, "save");
}

TEST(FrameworkRaces, AreTheFrameworksIfItLeftWorkOnAStreamOfItsOwn) {
  constexpr StreamId kDefault = 8;
  constexpr StreamId kSide = 9;
  constexpr StreamId kOfNccl = 10;
  const auto finding = [](StreamId first_stream, const std::vector<Level>& first,
                          StreamId second_stream, const std::vector<Level>& second) {
    NativeJob job(2);
    for (const std::int32_t rank : {0, 1}) job.all_reduce(rank, 1, 1, 4 * kBufferBytes);
    job.add(0, StreamCreate{.stream = kDefault, .kind = StreamKind::legacy});
    job.add(0, StreamCreate{.stream = kSide, .kind = StreamKind::non_blocking});
    job.add(0, StreamCreate{.stream = kOfNccl, .kind = StreamKind::non_blocking});
    const Region region{30 * kBufferBytes, 8, true};
    job.add(0, Access{first_stream, {}, {region}, {}, stack_of(job.trace.catalog, first)});
    job.add(0, Access{second_stream, {}, {region}, {}, stack_of(job.trace.catalog, second)});
    job.finish();
    return job.check().findings.at(0);
  };
  const auto severity = [&](StreamId first_stream, const std::vector<Level>& first,
                            StreamId second_stream, const std::vector<Level>& second) {
    return finding(first_stream, first, second_stream, second).severity;
  };
  const Level wraps{"_sync_module_states", 1, "torch"};
  const std::vector<Level> hook{{"fit", 2}, {"user_step"}};
  EXPECT_EQ(severity(kSide, {{"fit"}}, kDefault, hook), Severity::warning);
  EXPECT_EQ(severity(kSide, {{"prepare"}, wraps}, kDefault, {}), Severity::warning);
  // The user chose these streams.
  EXPECT_EQ(severity(kDefault, {{"fit"}}, kSide, hook), Severity::error);
  EXPECT_EQ(severity(kSide, {{"forward"}}, kDefault, {}), Severity::error);
  EXPECT_EQ(severity(kSide, {wraps}, kDefault, {}), Severity::error);
  EXPECT_EQ(severity(kSide, hook, kDefault, {{"fit", 3}}), Severity::error);

  // DDP's own accesses on both sides, and a model that the user's hook has just made.
  const Level builds{"__init__", 1, "torch/nn/parallel"};
  const Level syncs{"_sync_buffers", 1, "torch/nn/parallel"};
  EXPECT_THAT(finding(kSide, {{"fit"}, builds, wraps}, kDefault, {{"fit", 2}, syncs}).message,
              HasSubstr("inside speedy,"));
  EXPECT_THAT(finding(kDefault, hook, kSide, {{"fit"}, builds, wraps}).message,
              HasSubstr("inside speedy,"));
  EXPECT_THAT(finding(kSide, {{"fit"}, builds, wraps}, kOfNccl, {{"fit", 2}, syncs}).message,
              HasSubstr("inside speedy,"));
  EXPECT_EQ(severity(kSide, {builds, wraps}, kDefault, {syncs}), Severity::error);
  EXPECT_EQ(severity(kDefault, {}, kSide, {builds, wraps}), Severity::error);
}

}  // namespace
}  // namespace ranktape::testing
