// Models that groups shard.
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;

struct Held {
  std::string name;
  std::string placement = "Shard(0) in unit (root)";
  std::int64_t size = 8;
  DataType type = DataType::float32;
  bool is_buffer = false;
};
using Model = std::vector<Held>;

struct Where {
  std::uint32_t line = 5;
  std::uint32_t group = kDefaultGroup;
  bool is_in_use = true;
  std::string wrapper = "fully_shard";
};

void shard(TestJob& job, const Ranks& ranks, const Model& model, const Where& where = {}) {
  Catalog& catalog = job.trace.catalog;
  Layout layout;
  for (const Held& each : model) {
    layout.entries.push_back(
        {catalog.text(each.name), catalog.intern(Tensor{each.type, "cuda", {each.size}}),
         each.is_buffer, !each.is_buffer, where.is_in_use, catalog.text(each.placement)});
  }
  const ModelSharded event{1, catalog.text(where.wrapper), where.group, catalog.intern(layout),
                           job.stack(where.line)};
  for (const std::int32_t rank : ranks) job.add(rank, event);
}

Report run_to_the_end(TestJob& job) {
  job.finish(job.all, {});
  job.exit(job.all);
  return job.check();
}

Report check_models(const Model& usual, const Model& odd, const Where& where = {}) {
  TestJob job(3);
  shard(job, {0, 2}, usual, where);
  shard(job, {1}, odd, where);
  return run_to_the_end(job);
}

Finding expect_mismatch(const Model& usual, const Model& odd) {
  return expect_error(check_models(usual, odd), "parameter-mismatch", {1});
}

TEST(Sharding, ComesAheadOfTheCollectiveMismatch) {
  TestJob job(3);
  shard(job, {0, 2}, {{"a"}, {"b"}});
  shard(job, {1}, {{"a"}, {.name = "b", .size = 9}});
  job.enter({0, 2}, {.shape = {16}});
  job.enter({1}, {.shape = {17}});
  EXPECT_EQ(expect_error(job.check(), "parameter-mismatch", {1}).message,
            "parameter b differs between ranks 0, 2 and rank 1");
}

TEST(Sharding, TypesPlacementsAndCounts) {
  EXPECT_THAT(expect_mismatch({{.name = "a", .is_buffer = true}},
                              {{.name = "a", .type = DataType::float64, .is_buffer = true}})
                  .message,
              HasSubstr("buffer a differs"));
  EXPECT_THAT(expect_mismatch({{"a", "Shard(0)"}}, {{"a", "Replicate"}}).message,
              HasSubstr("a is placed differently"));
  EXPECT_THAT(expect_mismatch({{"a"}, {"c"}}, {{"a"}, {"b"}, {"c"}}).message,
              HasSubstr("only rank 1 has b"));
  EXPECT_THAT(expect_mismatch({{"a"}, {"b"}}, {{"b"}}).message, HasSubstr("ranks 0, 2 have a"));
}

TEST(Sharding, UnitsAreComparedByWhatTheyHold) {
  const Model apart{{"a", "Shard(0) in unit a"}, {"b", "Shard(0) in unit b"}};
  EXPECT_THAT(expect_mismatch(apart, {{"a"}, {"b"}}).message, HasSubstr("different FSDP units"));
  EXPECT_THAT(expect_mismatch(apart, {{"x"}, {"y"}}).message, HasSubstr("different FSDP units"));
  expect_no_finding(check_models(apart, {apart[1], apart[0]}), Verdict::clean);
  expect_no_finding(check_models(apart, {{"x", "Shard(0) in unit x"}, {"y"}}), Verdict::clean);
}

TEST(Sharding, OrderMattersWithinAUnitButNotAmongDTensors) {
  EXPECT_THAT(
      expect_error(check_models({{"a"}, {"b"}}, {{"b"}, {"a"}}), "parameter-order-mismatch", {1})
          .notes,
      has_line("silently mixes up"));
  const Held first{"a", "Shard(0)"};
  const Held second{"b", "Replicate", 3};
  expect_no_finding(check_models({first, second}, {second, first}, {.wrapper = "DTensor"}),
                    Verdict::clean);
}

TEST(Sharding, UnitsThatTakeTurnsDifferently) {
  const auto check_turns = [](const Model& odd) {
    TestJob job(3);
    const Model usual{{"a", "Shard(0) in unit a"}, {"b", "Shard(0) in unit b"}};
    for (std::size_t turn = 0; turn < usual.size(); ++turn) {
      shard(job, {0, 2}, {usual[turn]});
      shard(job, {1}, {odd[turn]});
      job.finish(job.all, {});
    }
    return run_to_the_end(job);
  };
  expect_error(check_turns({{"b"}, {"a"}}), "parameter-order-mismatch", {1});
  expect_no_finding(check_turns({{"b"}, {"c"}}), Verdict::clean);  // numbered from another start
}

TEST(Sharding, AnExtraModelIsNoFaultAndHidesNone) {
  const auto check_with = [](const Model& real) {
    TestJob job(3);
    shard(job, {1}, {{.name = "extra", .size = 3}}, {.line = 4});
    shard(job, {0, 2}, {{"a"}});
    shard(job, {1}, real);
    shard(job, {1}, {{.name = "extra", .size = 4}}, {.line = 6});
    return run_to_the_end(job);
  };
  expect_no_finding(check_with({{"renamed"}}), Verdict::clean);
  expect_error(check_with({{.name = "a", .size = 9}}), "parameter-mismatch", {1});
}

TEST(Sharding, ARankMayYetBuildTheRightModel) {
  TestJob job(2);
  shard(job, {0}, {{"a"}});
  job.enter({0}, {});
  shard(job, {1}, {{.name = "extra", .size = 3}}, {.line = 4});
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST(Sharding, AModelThatIsOnlyBuiltIsBlamedForNoOtherCall) {
  TestJob job(3);
  shard(job, {0, 1}, {{"a"}}, {.is_in_use = false});
  shard(job, {2}, {{.name = "a", .size = 9}}, {.is_in_use = false});
  job.finish(job.all, {});
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.enter({0}, {.shape = {5}});
  job.enter({1, 2}, {});
  expect_error(job.check(), "collective-mismatch", {0});
}

void join_unnumbered(TestJob& job, std::int32_t rank, std::uint32_t group, const Ranks& members) {
  const std::size_t next = job.trace.tapes[rank].events.size();
  job.join(rank, group, members);
  std::get<GroupJoin>(job.trace.tapes[rank].events[next].body).definition =
      job.trace.catalog.intern(ProcessGroup{"mesh", "", "", members});
}

// Neighbours share a group, and `odd` ranks have a wider model.
Report check_pairs(std::int32_t size, const Ranks& odd, bool is_one_mesh) {
  TestJob job(size);
  for (const std::int32_t rank : job.all) {
    join_unnumbered(job, rank, 2, {rank & ~1, rank | 1});
    const std::int64_t width = std::count(odd.begin(), odd.end(), rank) > 0 ? 9 : 8;
    shard(job, {rank}, {{.name = "a", .size = width}}, {.group = 2});
    if (is_one_mesh) {
      Ranks column(size / 2);
      for (std::int32_t row = 0; row < size / 2; ++row) column[row] = 2 * row + rank % 2;
      join_unnumbered(job, rank, 3, column);
      shard(job, {rank}, {{"a", "Replicate in unit (root)", width}}, {.group = 3});
    }
    job.enter({rank}, {.shape = {width}, .group = 2});
  }
  return job.check();
}

TEST(Sharding, OnlyTheModelsOwnMeshBreaksATie) {
  expect_error(check_pairs(4, {3}, true), "parameter-mismatch", {3});
  expect_error(check_pairs(4, {3}, false), "parameter-mismatch", {});
  expect_error(check_pairs(4, {1, 3}, true), "parameter-mismatch", {});
}

TEST(Sharding, TheSameFaultOnHundredsOfGroupsFitsOneScreen) {
  Ranks odd;
  for (std::int32_t rank = 1; rank < 1024; rank += 4) odd.push_back(rank);
  const Report report = check_pairs(1024, odd, true);
  EXPECT_THAT(expect_error(report, "parameter-mismatch", odd).notes, has_line("255 other process"));
  const std::string text = render_text(report, {});
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 40) << text;
}

}  // namespace
}  // namespace ranktape::testing
