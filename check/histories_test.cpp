// Alignment of histories, drift and the store, on traces that real jobs rarely give on demand.
#include <algorithm>

#include "check/alignment.hpp"
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "sim/random.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;
using Sequence = std::vector<std::uint64_t>;

Sequence tokens(std::string_view letters) { return {letters.begin(), letters.end()}; }

TEST(Alignment, TheIntervalHoldsTheCallThatWasLeftOut) {
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    Sequence whole(10 + random.below(30));
    for (std::uint64_t& token : whole) token = random.below(3);
    whole.push_back(9);  // where the slip surfaces
    const std::size_t skipped = random.below(whole.size() - 2);
    Sequence shorter = whole;
    shorter.erase(shorter.begin() + static_cast<std::ptrdiff_t>(skipped));
    shorter.push_back(8);
    const std::optional<Slip> slip = find_slip(whole, shorter);
    ASSERT_TRUE(slip) << seed;
    ASSERT_TRUE(slip->is_first_longer && slip->length == 1) << seed;
    ASSERT_TRUE(slip->earliest <= skipped && skipped <= slip->latest) << seed;
  }
}

TEST(Alignment, UnrelatedCallsAreNoSlip) {
  EXPECT_FALSE(find_slip(tokens("abcd"), tokens("abce")));
  EXPECT_FALSE(find_slip(tokens("aaaa"), tokens("aaaa")));
}

TEST(Alignment, OnlyACycleThatHoldsBothCallsPredicts) {
  EXPECT_EQ(find_cycle(tokens("xaaabaaabaa"), 'a', 'b'), 4U);
  EXPECT_EQ(find_cycle(tokens("xaaabaaabaaa"), 'a', 'b'), 4U);
  EXPECT_EQ(find_cycle(tokens("aaabaa"), 'a', 'b'), std::nullopt);         // one round
  EXPECT_EQ(find_cycle(tokens("abababab"), 'a', 'c'), std::nullopt);       // c is new
  EXPECT_EQ(find_cycle(tokens("abaaabaabaaaa"), 'a', 'b'), std::nullopt);  // rounds vary
  EXPECT_EQ(find_cycle({}, 'a', 'b'), std::nullopt);
}

const Op kLayer{.line = 10};
const Op kEndOfStep{.function = Function::broadcast, .line = 12, .peer = 0};

Report skip_a_layer(std::int32_t size, int steps, const Ranks& skippers) {
  TestJob job(size);
  for (int step = 0; step <= steps; ++step) {
    for (int layer = 0; layer < (step < steps ? 4 : 3); ++layer) job.finish(job.all, kLayer);
    if (step < steps) job.finish(job.all, kEndOfStep);
  }
  for (const std::int32_t rank : job.all) {
    job.enter({rank}, std::count(skippers.begin(), skippers.end(), rank) > 0 ? kEndOfStep : kLayer);
  }
  return job.check();
}

TEST(Pattern, SettlesATie) {
  EXPECT_THAT(expect_error(skip_a_layer(2, 3, {1}), "collective-mismatch", {1}).notes,
              has_line("among collectives #16 to #19"));
  expect_error(skip_a_layer(4, 3, {0, 2}), "collective-mismatch", {0, 2});
}

TEST(Pattern, NeedsTwoRounds) { expect_error(skip_a_layer(2, 1, {1}), "collective-mismatch", {}); }

TEST(Pattern, AgainstTheMajorityNamesNobody) {
  expect_error(skip_a_layer(3, 3, {1, 2}), "collective-mismatch", {});
}

TEST(Pipeline, TheStageThatBothNeighboursAwaitIsBlamed) {
  const auto check = [](std::int32_t short_stage) {
    TestJob job(8, Backend::gloo);
    for (const std::int32_t rank : job.all) {
      const Op receive{.function = Function::recv, .line = 20, .peer = rank - 1};
      const Op send{.function = Function::send, .line = 21, .peer = rank + 1};
      for (int round = 0; round < (rank < short_stage ? 2 : 1); ++round) {
        if (rank > 0) job.finish({rank}, receive);
        if (rank < 7 && (round == 0 || rank + 1 < short_stage)) job.finish({rank}, send);
      }
      job.enter({rank}, rank + 1 == short_stage ? send
                        : rank > short_stage    ? receive
                                                : Op{Function::barrier});
    }
    return job.check();
  };
  expect_error(check(6), "deadlock", {6});
  expect_error(check(7), "deadlock", {});
}

TEST(SplitSizes, TheRankThatDisagreesWithSeveralIsBlamed) {
  TestJob job(3);
  const Op even{
      .function = Function::all_to_all, .send_counts = {2, 2, 2}, .receive_counts = {2, 2, 2}};
  Op odd = even;
  odd.receive_counts = {1, 2, 3};
  job.enter({0, 2}, even);
  job.enter({1}, odd);
  expect_error(job.check(), "collective-mismatch", {1});
}

class Training : public TestJob {
 public:
  explicit Training(std::int32_t size) : TestJob(size) { wrap(all, {{"weight"}}); }

  EventIndex ask(std::int32_t rank, Subject subject = Subject::parameters, bool is_final = false) {
    const Names names{{trace.catalog.text("weight")}};
    return add(rank, Sample{1, kDefaultGroup, subject, trace.catalog.intern(names), is_final});
  }

  // A reduced step. `value(rank)` is the parameter's fingerprint before it.
  template <class Value>
  void step(const Value& value) {
    for (const std::int32_t rank : all) {
      forward({rank});
      add(rank, BackwardBegin{stack(21)});
      finish({rank}, {.via = "_engine_run_backward"});
      add(rank, BackwardEnd{});
      add(rank, Fingerprints{ask(rank), {static_cast<std::uint64_t>(value(rank))}});
      add(rank, OptimizerStep{1, 1, stack(22)});
    }
  }
};

int same(std::int32_t /*rank*/) { return 7; }

TEST(Drift, EveryCutOfATapeGivesTheCulpritOrNothing) {
  Training job(4);
  job.step(same);
  job.step([](std::int32_t rank) { return rank == 2 ? 1 : 7; });
  job.exit(job.all);
  expect_error(job.check(), "replica-drift", {2});
  for (const std::int32_t rank : job.all) {
    const std::vector<Event> whole = job.trace.tapes[rank].events;
    for (std::size_t size = 1; size < whole.size(); ++size) {
      job.trace.tapes[rank].events.assign(whole.begin(),
                                          whole.begin() + static_cast<std::ptrdiff_t>(size));
      const Report report = job.check();
      ASSERT_NE(report.verdict, Verdict::clean);
      for (const Finding& finding : report.findings)
        ASSERT_THAT(finding.culprits, ::testing::IsSubsetOf({2}));
    }
    job.trace.tapes[rank].events = whole;
  }
}

TEST(Drift, AnswersMayComeLateAndOutOfOrder) {
  Training job(3);
  for (const std::int32_t rank : job.all) {
    const EventIndex first = job.ask(rank);
    job.finish({rank}, {});
    const EventIndex second = job.ask(rank);
    job.finish({rank}, {});
    job.ask(rank);  // never answered
    job.add(rank, Fingerprints{rank == 0 ? second : first, {rank == 0 ? 2U : 1U}});
    job.add(rank, Fingerprints{rank == 0 ? first : second, {rank == 0 ? 1U : 2U}});
  }
  job.exit(job.all);
  const Report report = job.check();
  expect_no_finding(report, Verdict::clean);
  EXPECT_EQ(report.samples_compared, 2U);
}

TEST(Drift, MalformedFingerprintsAreIgnored) {
  Training job(2);
  for (const std::int32_t rank : job.all) {
    job.add(rank, Fingerprints{job.ask(rank), {1, static_cast<std::uint64_t>(rank)}});
    job.add(rank, Fingerprints{job.ask(rank, static_cast<Subject>(9)), {1}});
    job.add(rank, Fingerprints{1 << 20, {1}});
    job.add(rank, Fingerprints{0, {1}});
  }
  job.step(same);
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

TEST(Drift, AThousandRanksThatAllDifferFitAScreen) {
  Training job(1024);
  job.step(same);
  job.step([](std::int32_t rank) { return rank; });
  const Report report = job.check();
  EXPECT_THAT(expect_error(report, "replica-drift", {}).notes, has_line("values of its own"));
  const std::string text = render_text(report, {});
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 30);
}

// Rank 1 waits for a key, and the others wait for rank 1.
class Store : public ::testing::Test {
 protected:
  void stand(bool is_jobs_own = true) {
    job.enter({0, 2}, {});
    job.add(1, StoreWait{{"address"}, is_jobs_own, job.stack(40)});
  }

  void sight(bool is_alone) {
    for (const std::int32_t rank : job.all) {
      const Tape& tape = job.trace.tapes[rank];
      job.add_to_launcher(
          Sighting{tape.id, tape.events.size(), Activity::sleeping, {}, is_alone || rank > 0});
    }
  }

  TestJob job{3, Backend::gloo};
};

TEST_F(Store, ACycleIsCertainOnceNobodyCanSetTheKey) {
  stand();
  expect_no_finding(job.check(), Verdict::inconclusive);
  sight(false);
  expect_no_finding(job.check(), Verdict::inconclusive);
  sight(true);
  EXPECT_THAT(expect_error(job.check(), "deadlock", {1}).notes, has_line("key 'address'"));
}

TEST_F(Store, AKeyThatWasSetIsOnItsWay) {
  job.add(0, StoreSet{"prefix/address"});
  stand();
  sight(true);
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST_F(Store, AStrangerMaySetAKeyUntilSomeoneTimesOut) {
  stand(false);
  sight(true);
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.pass_seconds(30);
  job.add(1, StoreAnswer{true});
  job.raise(1, "wait timeout", true);
  expect_error(job.check(), "deadlock", {1});
}

TEST_F(Store, OnlyARankThatAloneCanSetTheKeyIsBlamed) {
  const auto check = [&] { return job.check({.hang_limit = {{job.now_us(), kSecondUs}}}); };
  job.add(1, StoreWait{{"address"}, true, job.stack(40)});
  job.pass_seconds(5);
  expect_error(check(), "rank-stalled", {});
  job.add(2, StoreWait{{"address"}, true, job.stack(40)});
  expect_error(check(), "rank-stalled", {0});
}

TEST(Roots, AStuckRankIsNamedBesideOneThatRaised) {
  TestJob job(5, Backend::gloo);
  job.enter({0, 2, 4}, {});
  job.raise(1, "bad sample");
  job.pass_seconds(10);
  const Report report = job.check({.hang_limit = {{job.now_us(), kSecondUs}}});
  ASSERT_EQ(report.findings.size(), 2U) << render_text(report, {});
  EXPECT_EQ(report.findings[0].culprits, Ranks{1});
  EXPECT_EQ(report.findings[1].culprits, Ranks{3});
}

TEST(Sightings, OneThatTheRankHasMovedOnFromIsNotCited) {
  TestJob job(3, Backend::gloo);
  const auto sight = [&](std::uint32_t line) {
    const Tape& tape = job.trace.tapes[1];
    job.add_to_launcher(
        Sighting{tape.id, tape.events.size(), Activity::in_disk_wait, job.stack(line)});
  };
  const auto line = [&] {
    const Report report = job.check({.hang_limit = {{job.now_us(), kSecondUs}}});
    return expect_error(report, "rank-stalled", {1}).sites.at(0).line;
  };
  sight(50);
  job.finish(job.all, {.line = 11});
  job.enter({0, 2}, {});
  job.pass_seconds(5);
  EXPECT_EQ(line(), 11U);
  sight(51);
  EXPECT_EQ(line(), 51U);
}

TEST(LeftOutGradients, AreAFaultOnlyWhereRanksDiffer) {
  const auto check = [](const std::vector<std::string>& left_out) {
    TestJob job(3);
    for (const std::int32_t rank : job.all) {
      const Names names{{job.trace.catalog.text(left_out[rank])}};
      job.add(rank, GradientsMissing{1, kDefaultGroup, job.trace.catalog.intern(names), true});
    }
    job.finish(job.all, {.function = Function::reduce_scatter, .via = "post_backward"});
    job.exit(job.all);
    return job.check();
  };
  expect_no_finding(check({"a", "a", "a"}), Verdict::clean);
  EXPECT_THAT(expect_error(check({"a", "b", "a"}), "unused-parameters", {0, 1, 2}).message,
              HasSubstr("different parameters got no gradient"));
}

}  // namespace
}  // namespace ranktape::testing
