#include "check/sketch.hpp"

#include "check/check.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

constexpr Signature kSum{Function::all_reduce, DataType::float32, Reduction::sum, kNoPeer, 0, 8};

Signature message(Function function, std::int32_t peer) {
  return {.function = function, .type = DataType::float32, .peer = peer, .count = 8};
}

Report check(Sketch& sketch) { return check_trace(std::move(sketch).finish()); }

TEST(Sketch, AMismatchNamesTheGlobalRankAndTheCallersLine) {
  Sketch sketch(4);
  const auto group = sketch.connect({3, 1, 2});
  for (const int rank : {1, 2}) sketch.call(rank, group, kSum);
  sketch.call(3, group, message(Function::broadcast, 0));
  const std::uint32_t line = __LINE__ - 1;
  const Finding finding = expect_error(check(sketch), "collective-mismatch", {3});
  EXPECT_EQ(finding.sites.at(0).line, line);
}

TEST(Sketch, AnExchangeNeedsAGroup) {
  for (const bool is_grouped : {true, false}) {
    for (const auto& order :
         {std::pair(Function::send, Function::recv), {Function::recv, Function::send}}) {
      Sketch sketch(2);
      const auto both = sketch.connect({0, 1});
      for (const int rank : {0, 1}) {
        if (is_grouped) sketch.add(rank, GroupStart{});
        sketch.call(rank, both, message(order.first, 1 - rank));
        sketch.call(rank, both, message(order.second, 1 - rank));
        if (is_grouped) sketch.add(rank, GroupEnd{});
      }
      if (is_grouped) {
        expect_no_finding(check(sketch), Verdict::clean);
      } else {
        expect_error(check(sketch), "deadlock", {});
      }
    }
  }
}

TEST(Sketch, ACallThatARankLeavesOutIsFound) {
  Sketch sketch(3);
  const auto all = sketch.connect({0, 1, 2});
  for (const int rank : {0, 2}) sketch.call(rank, all, kSum);
  expect_error(check(sketch), "unmatched-call", {1});
}

TEST(Sketch, StreamsThatShareABufferRaceUnlessOneWaits) {
  for (const bool waits : {true, false}) {
    Sketch sketch(2);
    const auto both = sketch.connect({0, 1});
    for (const int rank : {0, 1}) {
      sketch.call(rank, both, kSum, {.input = 4096, .output = 4096});
      sketch.add(rank, EventRecord{1, 1});
      if (waits) sketch.add(rank, StreamWait{2, 1});
      sketch.add(rank, Copy{2, Memory::device, Memory::device, true, 32, 4096, 8192});
    }
    const Report report = check(sketch);
    EXPECT_EQ(report.verdict, waits ? Verdict::clean : Verdict::faulty) << render_text(report, {});
    for (const Finding& finding : report.findings) EXPECT_EQ(finding.code, "buffer-race");
  }
}

TEST(Sketch, WhatDoesNotFitIsRefused) {
  EXPECT_THROW(Sketch(0), std::invalid_argument);
  Sketch sketch(3);
  EXPECT_THROW(sketch.connect({0, 3}), std::invalid_argument);
  EXPECT_THROW(sketch.connect({0, 0}), std::invalid_argument);
  const auto pair = sketch.connect({0, 1});
  EXPECT_THROW(sketch.call(2, pair, kSum), std::invalid_argument);
  EXPECT_THROW(sketch.call(0, pair, kSum, {.stream = 0}), std::invalid_argument);
  for (const int rank : {0, 1}) sketch.call(rank, pair, kSum);
  expect_no_finding(check(sketch), Verdict::clean);
}

}  // namespace
}  // namespace ranktape::testing
