#include "traces/progress_meter.hpp"

#include <gtest/gtest.h>
#include <pty.h>

#include <array>
#include <cstdlib>
#include <string>

namespace ranktape {
namespace {

using namespace std::chrono_literals;

class ProgressMeters : public ::testing::Test {
 protected:
  void SetUp() override { setenv("TERM", "xterm", 1); }
  void TearDown() override {
    hide_progress();
    for (const int end : ends) close(end);
  }

  void open_terminal(unsigned short columns = 80) {
    const winsize size{.ws_row = 24, .ws_col = columns};
    ASSERT_EQ(openpty(ends.data(), &ends[1], nullptr, nullptr, &size), 0);
    show_progress(ends[1], 0ms);
  }

  // What was written since the last call.
  std::string shown() {
    EXPECT_EQ(write(ends[1], "$", 1), 1);
    std::string text;
    for (char letter = 0; read(ends[0], &letter, 1) == 1 && letter != '$';) text += letter;
    return text;
  }

  std::array<int, 2> ends{-1, -1};
};

TEST_F(ProgressMeters, ATerminalGetsALineThatIsErasedAtTheEnd) {
  open_terminal();
  ProgressMeter("reading", 64, "tapes").advance(12);
  EXPECT_EQ(shown(), "\rreading: 12 of 64 tapes (18%)\x1b[K\r\x1b[K");
  ProgressMeter("checking", ~0ULL).advance(~0ULL / 4 * 3 + 1000);
  EXPECT_EQ(shown(), "\rchecking: 75%\x1b[K\r\x1b[K");
  ProgressMeter("shrinking", 0, "tries").advance(7);
  EXPECT_EQ(shown(), "\rshrinking: 7 tries\x1b[K\r\x1b[K");
}

TEST_F(ProgressMeters, TheLineNeverFolds) {
  open_terminal(11);
  ProgressMeter("reading", 64, "tapes").advance();
  EXPECT_EQ(shown(), "\rreading: 1\x1b[K\r\x1b[K");
}

TEST_F(ProgressMeters, WorkInsideOtherWorkIsSilent) {
  open_terminal();
  ProgressMeter outer("outer", 2);
  for (int count = 0; count < 2; ++count) ProgressMeter("inner", 2).advance();
  outer.advance();
  EXPECT_EQ(shown(), "\router: 50%\x1b[K");
}

TEST_F(ProgressMeters, ShortOrHiddenWorkAndDumbTerminalsShowNothing) {
  open_terminal();
  hide_progress();
  ProgressMeter("hidden", 2).advance();
  show_progress(ends[1], 1h);
  ProgressMeter("short", 2).advance();
  setenv("TERM", "dumb", 1);
  show_progress(ends[1], 0ms);
  ProgressMeter("dumb", 2).advance();
  EXPECT_EQ(shown(), "");
}

TEST_F(ProgressMeters, APipeGetsNothing) {
  ASSERT_EQ(pipe(ends.data()), 0);
  show_progress(ends[1], 0ms);
  ProgressMeter("reading", 2).advance();
  EXPECT_EQ(shown(), "");
}

}  // namespace
}  // namespace ranktape
