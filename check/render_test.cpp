#include <functional>
#include <sstream>

#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "check/text_page.hpp"
#include "check/timeline.hpp"
#include "check/words.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// On a terminal of 80 columns.
std::size_t rows_of(const std::string& text) {
  std::istringstream lines(text);
  std::size_t rows = 0;
  for (std::string line; std::getline(lines, line);)
    rows += line.empty() ? 1 : (width_of(line) + 79) / 80;
  return rows;
}

Finding finding_with(std::size_t parts, const std::string& text) {
  Finding finding{.code = "deadlock", .message = text, .context = text, .columns = {"a", "b"}};
  finding.facts.assign(parts, {{text, text}, text});
  finding.sites.assign(parts, {{0}, "train.py", 7, text, 0, 0, text, text, true});
  finding.notes.assign(parts, text);
  finding.help.assign(parts, {text, 7, text, text});
  return finding;
}

TestJob job_of_many_factions() {
  TestJob job(1024);
  job.finish(job.all, {});
  for (const std::int32_t rank : job.all) {
    job.enter({rank}, {.shape = {1 + rank % 100}, .line = 100U + rank % 100});
  }
  return job;
}

TEST(Render, ShortensByCharactersAndEscapes) {
  EXPECT_EQ(shortened("äöüäöü", 6), "äöüäöü");
  EXPECT_EQ(shortened("äöüäöüä", 6), "äöü...");
  EXPECT_EQ(shortened("\x1b[2J", 20), "\\x1b[2J");
  EXPECT_EQ(shortened("abcdef", 2), "..");
}

TEST(Render, ShowsNoticesAndHowOftenReplicasWereCompared) {
  Report report{.verdict = Verdict::clean, .notices = {"n1", "n2", "n3", "n4", "n5"}};
  EXPECT_THAT(render_text(report, {}), Not(HasSubstr("replicas")));
  report.samples_compared = 12;
  EXPECT_THAT(render_text(report, {}), HasSubstr("notice:   n3\nnotice:   2 more"));
  EXPECT_THAT(render_text(report, {}), HasSubstr("replicas compared at 12 moments"));
  EXPECT_THAT(render_json(report), HasSubstr("\"samples_compared\": 12"));
  EXPECT_THAT(render_json(report), HasSubstr("\"n5\""));
}

TEST(Render, LaterFindingsShrinkToHeadlines) {
  Report report{.findings = {3, finding_with(3, "first")}};
  report.findings[1] = finding_with(3, "second");
  report.conclude();
  const std::string text = render_text(report, {});
  EXPECT_THAT(text, HasSubstr("note: first\nnote: first\nnote: first\n"));
  EXPECT_THAT(text, HasSubstr("error[deadlock]: second\n"));
  EXPECT_THAT(text, Not(HasSubstr("note: second")));
  EXPECT_THAT(text, HasSubstr("explain:  ranktape explain deadlock\n"));
}

TEST(Render, AnyReportFitsAScreen) {
  std::string words;
  for (int count = 0; count < 400; ++count) words += "word ";
  for (const std::string& text : {words, std::string(2000, 'x')}) {
    Report report{.findings = {30, finding_with(30, text)}};
    report.unknowns.assign(30, text);
    report.notices.assign(30, text);
    report.conclude();
    EXPECT_LE(rows_of(render_text(report, {.trace = "trace"})), 60U);
  }
}

TEST(Render, ManyFactionsFitAScreen) {
  const TestJob job = job_of_many_factions();
  const std::string report = render_text(job.check(), {.trace = "trace"});
  EXPECT_THAT(report, HasSubstr("collective-mismatch"));
  EXPECT_LE(rows_of(report), 60U) << report;
  const std::string timeline = render_timeline(job.trace, {});
  EXPECT_LE(rows_of(timeline), 60U) << timeline;
}

TEST(Timeline, KeepsTheOddRankInView) {
  TestJob job(64);
  for (int step = 0; step < 100; ++step) {
    for (const std::int32_t rank : job.all) {
      const bool is_odd = rank == 61 && step == 50;
      // Near the end the ranks fall into many sets, which must not crowd out the first difference.
      job.finish({rank}, {.shape = {is_odd ? 777 : 4}, .line = step == 99 ? 20U + rank % 8 : 10});
    }
  }
  const std::string timeline = render_timeline(job.trace, {});
  EXPECT_THAT(timeline, HasSubstr("float32[777]"));
  EXPECT_LE(std::count(timeline.begin(), timeline.end(), '\n'), 60) << timeline;
}

// Four rows of two ranks, and two columns of four.
constexpr std::uint32_t kFirstRow = 2;
constexpr std::uint32_t kFirstColumn = 6;

std::string timeline_of_mesh(const std::function<void(Op&)>& change_last_rank) {
  TestJob job(8);
  for (const std::int32_t rank : job.all) {
    const std::int32_t side = rank % 2;
    job.join(rank, kFirstRow + rank / 2, {rank - side, rank - side + 1});
    job.join(rank, kFirstColumn + side, {side, side + 2, side + 4, side + 6});
    for (int step = 0; step < 40; ++step) {
      Op in_row{.group = kFirstRow + rank / 2};
      if (rank == 7 && step == 20) change_last_rank(in_row);
      job.finish({rank}, in_row);
      job.finish({rank},
                 {.function = Function::broadcast, .group = kFirstColumn + side, .peer = 0});
    }
  }
  return render_timeline(job.trace, {});
}

TEST(Timeline, MarksOnlyTheRowsWhereAMeshDisagrees) {
  EXPECT_THAT(timeline_of_mesh([](Op&) {}), Not(HasSubstr("!")));
  for (const std::string& timeline :
       {timeline_of_mesh([](Op& op) { op.shape = {777}; }),
        timeline_of_mesh([](Op& op) { op.group = kFirstColumn + 1; })}) {
    EXPECT_EQ(std::ranges::count(timeline, '!'), 1) << timeline;
    EXPECT_THAT(timeline, HasSubstr("!  41"));
    EXPECT_THAT(timeline, HasSubstr("rank 7"));
  }
}

}  // namespace
}  // namespace ranktape::testing
