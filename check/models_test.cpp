// Layouts of parameters, and how reports print.
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "check/words.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Tensor tensor(std::vector<std::int64_t> shape, std::vector<std::int64_t> strides,
              const std::string& device = "cuda:0") {
  return {DataType::float32, device, std::move(shape), std::move(strides)};
}

// Rank 1 has the odd model. DDP's own check then fails on it, which is an echo.
Report check_models(const std::vector<Parameter>& usual, const std::vector<Parameter>& odd) {
  TestJob job(3);
  job.wrap({0, 2}, usual);
  job.wrap({1}, odd);
  job.finish(job.all, {});
  job.raise(1, "params[0] appears not to match");
  return job.check();
}

TEST(Layouts, EqualShapesInAnotherOrder) {
  const Finding finding = expect_error(check_models({{"a"}, {"b"}, {"c"}}, {{"a"}, {"c"}, {"b"}}),
                                       "parameter-order-mismatch", {1});
  EXPECT_THAT(finding.facts.at(0).sentence, HasSubstr("ranks 0, 2: b "));
  EXPECT_THAT(finding.facts.at(1).sentence, HasSubstr("rank 1: c "));
  EXPECT_THAT(finding.notes, has_line("same parameters, other order"));
  EXPECT_THAT(finding.notes, has_line("DDP's own check passes"));
}

TEST(Layouts, ASizeOrAnExtraParameter) {
  EXPECT_THAT(expect_error(check_models({{"a"}}, {{"a", tensor({3, 2}, {2, 1})}}),
                           "parameter-mismatch", {1})
                  .message,
              HasSubstr("parameter a differs"));
  const Finding extra =
      expect_error(check_models({{"a"}, {"c"}}, {{"a"}, {"b"}, {"c"}}), "parameter-mismatch", {1});
  EXPECT_THAT(extra.facts.at(1).sentence, HasSubstr("rank 1: b "));
}

TEST(Layouts, StridesSayWhetherTheMemoryIsTheSame) {
  const auto notes = [](const Tensor& usual, const Tensor& odd) {
    return expect_error(check_models({{"w", usual}}, {{"w", odd}}), "parameter-stride-mismatch",
                        {1})
        .notes;
  };
  EXPECT_THAT(notes(tensor({3, 1, 3}, {3, 3, 1}), tensor({3, 1, 3}, {3, 1, 1})),
              has_line("the memory is the same"));
  EXPECT_THAT(notes(tensor({2, 2}, {2, 1}), tensor({2, 2}, {1, 2})),
              Not(has_line("the memory is the same")));
}

TEST(Layouts, HarmlessStridesDoNotHideLaterHarmfulOnes) {
  const Report report =
      check_models({{"a", tensor({2, 1}, {1, 1})}, {"b", tensor({2, 2}, {2, 1})}},
                   {{"a", tensor({2, 1}, {1, 2})}, {"b", tensor({2, 2}, {1, 2})}});
  EXPECT_THAT(report.findings.at(0).notes, has_line("parameter b does lie differently"));
}

TEST(Layouts, NamesDevicesAndUnreplicatedParametersMayDiffer) {
  TestJob job(2);
  job.wrap({0}, {{"w"}, {"expert", tensor({4}, {1}), false}});
  job.wrap({1}, {{"_orig_mod.w", tensor({2, 2}, {2, 1}, "cuda:1")},
                 {"expert", tensor({9}, {1}), false}});
  job.finish(job.all, {});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

class Changes : public ::testing::Test {
 protected:
  Changes() {
    job.wrap(job.all, {{"w"}});
    job.forward(job.all);
    job.finish(job.all, {});
  }

  void move(std::int32_t rank, const std::string& device, std::uint32_t line) {
    job.add(rank,
            ModelChanged{1, job.layout({{"w", tensor({2, 2}, {2, 1}, device)}}), job.stack(line)});
  }

  TestJob job{2};
};

TEST_F(Changes, TheLastMoveBeforeAForwardPassIsBlamed) {
  move(0, "cpu", 60);
  move(0, "cuda:1", 61);
  job.forward(job.all);
  job.raise(0, "Expected all tensors to be on the same device");
  job.enter({1}, {});
  const Finding finding = expect_error(job.check(), "model-changed", {0});
  EXPECT_EQ(finding.message, "the live model was moved from cuda:0 to cuda:1 on rank 0");
  EXPECT_EQ(finding.sites.at(0).line, 61U);
}

TEST_F(Changes, MovingBackOrAtTheEndOrEverywhereIsNoFault) {
  move(0, "cpu", 60);
  move(0, "cuda:0", 61);
  job.forward(job.all);
  for (const std::int32_t rank : job.all) move(rank, "cuda:5", 62);
  job.forward(job.all);
  move(0, "cpu", 63);
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

TEST_F(Changes, ARoundTripIsBlamedOnceItsGradientsGoUnreduced) {
  move(0, "cpu", 60);
  move(0, "cuda:0", 61);
  job.forward(job.all);
  job.enter({1}, {.via = "_engine_run_backward"});
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.forward({0});
  const Finding finding = expect_error(job.check(), "model-changed", {0});
  EXPECT_EQ(finding.message, "the live model was moved from cuda:0 to cpu and back on rank 0");
  EXPECT_EQ(finding.sites.at(0).line, 60U);
}

TEST(Scatter, OnlyACutThroughTheLayersOwnDimensionIsAnUnbatchedInput) {
  const auto code_for = [](std::vector<std::int64_t> whole, std::vector<std::int64_t> piece) {
    TestJob job(1);
    Catalog& catalog = job.trace.catalog;
    const auto part = catalog.intern(tensor(std::move(piece), {}));
    job.wrap({0}, {{"w"}});
    job.add(0, ModelInput{1, {catalog.intern(tensor(std::move(whole), {}))}});
    job.add(0, InputScattered{1, 0, 0, {part, part}});
    job.add(0, Exception{.layer = catalog.intern(FailedLayer{1, "fc", "Linear", {part}, 8, -1})});
    return job.check().findings.at(0).code;
  };
  EXPECT_EQ(code_for({8}, {4}), "input-scattered");
  EXPECT_EQ(code_for({8, 6}, {4, 6}), "rank-exception");
}

TEST(Reports, TextFromATapeStaysText) {
  const Report report =
      check_models({{"a\x1b[2J\n"}, {"\xff\u202eb"}}, {{"\xff\u202eb"}, {"a\x1b[2J\n"}});
  const std::string text = render_text(report, {});
  EXPECT_THAT(text, HasSubstr("a\\x1b[2J\\x0a"));
  EXPECT_THAT(text, HasSubstr("\\xff\\u202eb"));
  EXPECT_THAT(text + render_json(report), Not(HasSubstr("\x1b")));
  EXPECT_THAT(render_text(report, {.has_colour = true}), HasSubstr("\x1b[1;31merror"));
  EXPECT_EQ(printable("größe 权重"), "größe 权重");
}

TEST(Reports, AThousandRanksFitOneScreen) {
  TestJob job(1024);
  for (const std::int32_t rank : job.all) job.enter({rank}, {.shape = {rank % 100 == 7 ? 5 : 4}});
  const std::string text = render_text(job.check(), {});
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 40) << text;
  EXPECT_EQ(job.check().findings.at(0).culprits.size(), 11U);
}

TEST(Words, RankListsAndShellWords) {
  EXPECT_EQ(name_ranks({0, 2, 3, 4}), "ranks 0, 2-4");
  EXPECT_EQ(parse_rank_list("4-5, 0"), (Ranks{0, 4, 5}));
  for (const char* bad : {"x", "1,", "3-1", "-1", "1 2", "0-99999999999"})
    EXPECT_FALSE(parse_rank_list(bad)) << bad;
  EXPECT_EQ(shell_word("runs/a-1"), "runs/a-1");
  EXPECT_EQ(shell_word("it's $HOME"), "'it'\\''s $HOME'");
}

}  // namespace
}  // namespace ranktape::testing
