#include "traces/injection.hpp"

#include <gmock/gmock.h>

#include <set>
#include <stdexcept>

namespace ranktape {
namespace {

TEST(Injection, WhatIsGivenIsKeptUnderEverySeed) {
  const Injection wanted{Injection::Kind::stall, 3, 70, 0.25};
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(choose_injection("stall:call=70,seconds=.25,rank=3", seed, 4), wanted);
  }
  EXPECT_EQ(to_string(wanted), "stall:rank=3,call=70,seconds=0.25");
}

TEST(Injection, SeedsReachEveryChoiceAndNoOther) {
  std::set<std::string> chosen;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Injection injection = choose_injection("any:call=4-6", seed, 2);
    EXPECT_TRUE(injection.rank < 2 && injection.call >= 4 && injection.call <= 6);
    chosen.insert(to_string(injection));
  }
  EXPECT_EQ(chosen.size(), 3 * 2 * 3);
}

TEST(Injection, ANoticeHoldsOneStage) {
  const Injection injection{Injection::Kind::fail, 1, 2};
  const Notice notice = notice_of(injection, InjectionStage::fired);
  EXPECT_EQ(notice.what, "injected: fail:rank=1,call=2");
  EXPECT_EQ(injection_in(notice, InjectionStage::fired), injection);
  EXPECT_EQ(injection_in(notice, InjectionStage::planned), std::nullopt);
  EXPECT_EQ(injection_in({"injected: kill"}, InjectionStage::fired), std::nullopt);
}

TEST(Injection, ARefusalQuotesTheBadPart) {
  for (const auto& [text, part] : {std::pair("boom", "'boom'"),
                                   {"kill:", "''"},
                                   {"kill:rank", "'rank'"},
                                   {"kill:step=1", "'step=1'"},
                                   {"kill:rank=4", "within 0-3"},
                                   {"kill:rank=-1", "'-1'"},
                                   {"kill:rank=1,rank=2", "twice"},
                                   {"kill:call=0", "from 1"},
                                   {"kill:call=5-4", "'5-4'"},
                                   {"kill:seconds=1", "no seconds"},
                                   {"stall:seconds=nan", "'nan'"}}) {
    const char* given = text;
    EXPECT_THAT([given] { choose_injection(given, 0, 4); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(part)))
        << text;
  }
}

}  // namespace
}  // namespace ranktape
