#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "check/test_job.hpp"
#include "properties/jobs/recording.hpp"
#include "properties/jobs/scenarios.hpp"
#include "views/chrome_trace.hpp"
#include "views/drift_charts.hpp"
#include "views/escapes.hpp"
#include "views/lanes.hpp"
#include "views/layout_tables.hpp"
#include "views/page.hpp"
#include "views/wait_graph.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;
using Numbers = std::vector<std::uint64_t>;
using Sort = CellKind::Sort;

// A trace's first job, as the views take it.
struct Seen {
  explicit Seen(const Trace& trace)
      : jobs(split_into_jobs(trace)),
        report(check_trace(trace)),
        evidence(trace.catalog, jobs.front(), options),
        grid(lanes_of(evidence, report)) {}

  std::vector<Ranks> folds() const {
    std::vector<Ranks> ranks;
    for (const Lane& lane : grid.lanes) ranks.push_back(lane.ranks);
    return ranks;
  }

  template <class Field>
  Numbers list(std::size_t lane, Sort sort, Field Cell::*field) const {
    Numbers values;
    for (const Cell& cell : grid.lanes[lane].cells) {
      if (grid.kinds[cell.kind].sort == sort) values.push_back(cell.*field);
    }
    return values;
  }

  CheckOptions options;
  std::vector<Job> jobs;
  Report report;
  Evidence evidence;
  Lanes grid;
};

void add_step(TestJob& job, const std::vector<std::uint64_t>& fingerprints) {
  const Ref<Names> names = job.trace.catalog.intern(Names{{job.trace.catalog.text("weight")}});
  job.finish(job.all, {});
  for (const std::int32_t rank : job.all) {
    const EventIndex sample = job.add(rank, Sample{1, kDefaultGroup, Subject::parameters, names});
    job.add(rank, Fingerprints{sample, {fingerprints[rank]}});
    job.add(rank, OptimizerStep{1, 1, job.stack(22)});
  }
}

void omit(TestJob& job, std::uint64_t calls, std::uint64_t steps) {
  for (const std::int32_t rank : job.all) {
    job.add(rank, Omitted{{{.what = Counted::calls, .count = calls},
                           {.what = Counted::operations, .id = kDefaultGroup, .count = calls},
                           {.what = Counted::collectives, .id = kDefaultGroup, .count = calls},
                           {.what = Counted::optimizer_steps, .id = 1, .count = steps}},
                          true});
  }
}

TEST(Lanes, TheCulpritComesFirstAndTheViewOpensAtItsCall) {
  TestJob job(4);
  job.finish(job.all, {});
  job.enter({0, 1, 3}, {});
  job.enter({2}, {.shape = {5}});
  const Seen seen(job.trace);
  EXPECT_EQ(seen.folds(), (std::vector<Ranks>{{2}, {0, 1, 3}}));
  EXPECT_EQ(seen.grid.focus_lane, 0U);
  EXPECT_EQ(seen.grid.focus_column, 1U);
  EXPECT_FALSE(seen.grid.kinds[seen.grid.lanes[1].cells[0].kind].disagrees);
  EXPECT_TRUE(seen.grid.kinds[seen.grid.lanes[1].cells[1].kind].disagrees);
}

TEST(Lanes, RanksOfAMeshFoldAndKeepTheirOwnGroups) {
  TestJob job(4);
  for (const std::int32_t rank : job.all) job.join(rank, 2 + rank / 2, {rank & 2, (rank & 2) + 1});
  job.finish({0, 1}, {.group = 2});
  job.finish({2, 3}, {.group = 3});
  job.exit(job.all);
  const Seen seen(job.trace);
  ASSERT_EQ(seen.folds(), std::vector<Ranks>{job.all});
  EXPECT_EQ(seen.grid.groups[seen.grid.lanes[0].members[3].groups[0]].members, (Ranks{2, 3}));
}

TEST(Lanes, RanksThatSwapTwoGroupsDoNotFold) {
  TestJob job(2);
  for (const std::int32_t rank : job.all) job.join(rank, 2, job.all);
  job.issue(0, {.group = 1});
  job.enter({0}, {.group = 2});
  job.issue(1, {.group = 2});
  job.enter({1}, {.group = 1});
  EXPECT_EQ(Seen(job.trace).folds(), (std::vector<Ranks>{{0}, {1}}));
}

TEST(Lanes, ARingFoldsThoughTheRootIsSomeRanksNeighbour) {
  TestJob job(4);
  job.finish(job.all, {.function = Function::broadcast, .peer = 0});
  for (const std::int32_t rank : job.all) {
    job.finish({rank}, {.function = Function::send, .peer = (rank + 1) % 4});
    job.finish({rank}, {.function = Function::recv, .peer = (rank + 3) % 4});
  }
  job.exit(job.all);
  EXPECT_EQ(lanes_of(Seen(job.trace).evidence, {}).lanes.size(), 1U);
}

TEST(Lanes, UnevenSplitsFoldUnlessTheyAreAtFault) {
  const auto folds_of = [](std::int64_t expected) {
    TestJob job(2);
    job.enter({0},
              {.function = Function::all_to_all, .send_counts = {1, 3}, .receive_counts = {1, 2}});
    job.enter(
        {1},
        {.function = Function::all_to_all, .send_counts = {2, 2}, .receive_counts = {expected, 2}});
    return Seen(job.trace).folds().size();
  };
  EXPECT_EQ(folds_of(3), 1U);
  EXPECT_EQ(folds_of(4), 2U);
}

TEST(Lanes, PairedCallsShareAColumn) {
  TestJob job(3);
  job.finish({0}, {.function = Function::send, .peer = 1});
  job.finish({1}, {.function = Function::recv, .peer = 0});
  job.finish({1}, {.function = Function::send, .peer = 2});
  job.finish({2}, {.function = Function::recv, .peer = 1});
  job.finish(job.all, {});
  job.exit(job.all);
  const Seen seen(job.trace);
  EXPECT_EQ(seen.list(0, Sort::call, &Cell::column), (Numbers{0, 2}));
  EXPECT_EQ(seen.list(1, Sort::call, &Cell::column), (Numbers{0, 1, 2}));
  EXPECT_EQ(seen.list(2, Sort::call, &Cell::column), (Numbers{1, 2}));
}

TEST(Lanes, CallsAfterDroppedOnesHaveTheNumbersOfTheFinding) {
  TestJob job(3);
  omit(job, 500, 0);
  job.finish(job.all, {});
  job.enter({0, 1}, {});
  job.enter({2}, {.shape = {5}});
  const Seen seen(job.trace);
  EXPECT_THAT(seen.report.findings.at(0).context, HasSubstr("#502"));
  EXPECT_EQ(seen.list(0, Sort::call, &Cell::number), (Numbers{501, 502}));
  EXPECT_EQ(seen.grid.forms[seen.grid.kinds[seen.grid.lanes[0].cells[0].kind].form].name,
            "500 calls dropped");
}

TEST(Lanes, OptimizersThatTakeTurnsCountApart) {
  const auto numbers_of = [](const std::vector<std::uint32_t>& optimizers) {
    TestJob job(2);
    omit(job, 0, 10);
    for (const std::uint32_t optimizer : optimizers) job.add(0, OptimizerStep{optimizer, 1});
    job.finish(job.all, {});
    job.exit(job.all);
    return Seen(job.trace).list(0, Sort::step, &Cell::number);
  };
  EXPECT_EQ(numbers_of({1, 2, 1, 2}), (Numbers{6, 6, 7, 7}));
  EXPECT_EQ(numbers_of({1, 1, 2, 2}), (Numbers{11, 12, 13, 14}));
}

TEST(Drift, TheChartShowsWhoPartedAtTheStepOfTheFinding) {
  TestJob job(3);
  job.wrap(job.all, {{"weight"}});
  omit(job, 40, 40);
  add_step(job, {7, 7, 7});
  add_step(job, {8, 9, 8});
  job.exit(job.all);
  const Seen seen(job.trace);
  EXPECT_THAT(seen.report.findings.at(0).message, HasSubstr("#41"));
  const DriftChart chart = drift_charts_of(seen.evidence, seen.report).charts.at(0);
  EXPECT_EQ(chart.moments.at(0).steps, 40U);
  EXPECT_EQ(chart.moments.at(1).steps, 41U);
  EXPECT_EQ(chart.replicas.at(1).ranks, Ranks{1});
  EXPECT_EQ(chart.replicas.at(1).values, (std::vector<std::int32_t>{0, 1}));
}

TEST(Waits, AChainLeadsToTheRankThatLeft) {
  TestJob job(3);
  job.finish(job.all, {});
  job.enter({0}, {.function = Function::recv, .peer = 1});
  job.enter({1}, {.function = Function::recv, .peer = 2});
  job.raise(2, "out of memory");
  const Seen seen(job.trace);
  const WaitGraph graph = wait_graph_of(seen.evidence, seen.report);
  std::map<Ranks, Ranks> waits;
  for (const WaitGraph::Edge& edge : graph.edges) {
    waits[graph.nodes[edge.from].ranks] = graph.nodes[edge.to].ranks;
    EXPECT_FALSE(edge.is_deadlocked);
  }
  EXPECT_EQ(waits, (std::map<Ranks, Ranks>{{{0}, {1}}, {{1}, {2}}}));
  EXPECT_EQ(graph.nodes.at(0).state, "raised RuntimeError");
}

TEST(Page, PastItsLimitItKeepsTheColumnsAroundTheFault) {
  TestJob job(3);
  for (int call = 0; call < 100; ++call) job.finish(job.all, {});
  job.enter({0, 1}, {});
  job.enter({2}, {.shape = {5}});
  const std::string data = render_page_data(job.trace, job.check(), {.cells_max = 40});
  EXPECT_THAT(data, ::testing::ContainsRegex(R"("first":8[0-9],"focus":\{"column":100,)"));
}

TEST(Page, HoldsLabelsAndAFrameworksSteps) {
  TestJob job(2);
  job.add(0, SpanBegin{job.trace.catalog.intern(Operation{
                 "barrier", kDefaultGroup, {Function::barrier}, {}, {}, {}, {}, "loss"})});
  Report report;
  report.findings.push_back({.code = "deadlock", .sites = {{.ranks = {0}, .step = "fit"}}});
  const std::string data = render_page_data(job.trace, report, {});
  EXPECT_THAT(data, HasSubstr(R"("label":"loss")"));
  EXPECT_THAT(data, HasSubstr(R"("step":"fit")"));
}

TEST(Escapes, TextStaysText) {
  EXPECT_EQ(markup_text("<a b=\"&\">\x1b\xff\n"), "&lt;a b=&quot;&amp;&quot;&gt;\\x1b\\xff\n");
  EXPECT_EQ(json_string("\"\\\n\x01"), R"("\"\\\n\\x01")");
  // Neither XML nor JSON can hold half a surrogate pair, and XML cannot hold U+FFFF.
  for (const char letter : markup_text("\xed\xa0\x80\xef\xbf\xbf")) EXPECT_GT(letter, 0);
}

void expect_every_call_once(const Seen& seen) {
  std::uint64_t shown = 0;
  for (std::size_t lane = 0; lane < seen.grid.lanes.size(); ++lane) {
    const std::vector<Cell>& cells = seen.grid.lanes[lane].cells;
    shown += seen.list(lane, Sort::call, &Cell::column).size() * seen.grid.lanes[lane].ranks.size();
    for (std::size_t at = 1; at < cells.size(); ++at)
      ASSERT_LT(cells[at - 1].column, cells[at].column);
  }
  std::uint64_t made = 0;
  for (const History& history : seen.evidence.histories) made += history.call_count;
  EXPECT_EQ(shown, made);
}

void expect_only_the_reports_culprits(const Seen& seen, const WaitGraph& graph) {
  Ranks blamed;
  for (const Finding& finding : seen.report.findings) {
    blamed.insert(blamed.end(), finding.culprits.begin(), finding.culprits.end());
  }
  const auto expect = [&](bool is_culprit, const Ranks& ranks) {
    for (const std::int32_t rank : ranks) {
      EXPECT_EQ(is_culprit, std::count(blamed.begin(), blamed.end(), rank) > 0) << rank;
    }
  };
  for (const Lane& lane : seen.grid.lanes) expect(lane.is_culprit, lane.ranks);
  for (const WaitGraph::Node& node : graph.nodes) expect(node.is_culprit, node.ranks);
}

void expect_its_picture(const Seen& seen, const WaitGraph& graph) {
  const Finding& finding = seen.report.findings.front();
  const std::vector<Cell>& cells = seen.grid.lanes[seen.grid.focus_lane].cells;
  EXPECT_TRUE(std::any_of(cells.begin(), cells.end(), [&](const Cell& cell) {
    return cell.column == seen.grid.focus_column && seen.grid.kinds[cell.kind].finding == 0;
  }));
  if (finding.code == "deadlock") {
    EXPECT_TRUE(std::any_of(graph.edges.begin(), graph.edges.end(),
                            [](const WaitGraph::Edge& edge) { return edge.is_deadlocked; }));
  } else if (finding.code.starts_with("parameter-")) {
    EXPECT_FALSE(layout_tables_of(seen.evidence, seen.report).empty());
  } else if (finding.code == "replica-drift") {
    EXPECT_GT(drift_charts_of(seen.evidence, seen.report).differing, 0U);
  }
}

TEST(Views, SayOfGeneratedJobsWhatTheirReportsDo) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE("ranktape generate --scenario " + std::to_string(seed));
    const Trace trace = jobs::generate(jobs::draw_scenario(seed, 12)).trace;
    if (split_into_jobs(trace).size() != 1) continue;
    const Seen seen(trace);
    const WaitGraph graph = wait_graph_of(seen.evidence, seen.report);
    expect_every_call_once(seen);
    expect_only_the_reports_culprits(seen, graph);
    if (!seen.report.findings.empty()) expect_its_picture(seen, graph);
    std::ostringstream chrome;
    write_chrome_trace(trace, seen.report, {}, chrome);
    for (const Finding& finding : seen.report.findings) {
      EXPECT_THAT(chrome.str(), HasSubstr(json_string(finding.message)));
      EXPECT_THAT(render_page(trace, seen.report, {}), HasSubstr("[" + finding.code + "]"));
    }
  }
}

}  // namespace
}  // namespace ranktape::testing
