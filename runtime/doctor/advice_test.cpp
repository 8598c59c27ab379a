#include "runtime/doctor/advice.hpp"

#include <gmock/gmock.h>

namespace ranktape::doctor {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

Survey healthy() {
  return {.gpus = {"A", "A", "B"},
          .driver_cuda = "13.0",
          .python = "3.12.1",
          .torch = "2.16.0",
          .torch_cuda = "13.2",
          .shared_memory_free = 1 << 30};
}

std::vector<std::string> blocked_uses(const Survey& survey) {
  std::vector<std::string> uses;
  for (const Prospect& prospect : judge(survey)) {
    if (prospect.obstacle) uses.push_back(prospect.use);
  }
  return uses;
}

TEST(Doctor, AllWorksOnADriverOfAnOlderMinorRelease) {
  EXPECT_THAT(blocked_uses(healthy()), IsEmpty());
  EXPECT_THAT(render(healthy(), false), HasSubstr("2 x A and 1 x B"));
}

TEST(Doctor, AnOlderMajorDriverStopsOnlyPyTorchOnGpus) {
  Survey survey = healthy();
  survey.driver_cuda = "12.8";
  EXPECT_THAT(blocked_uses(survey), ElementsAre("record PyTorch on GPUs"));
}

TEST(Doctor, ASmallSharedMemoryDoesNotStopSim) {
  Survey survey = healthy();
  survey.shared_memory_free = 64 << 20;
  EXPECT_THAT(blocked_uses(survey),
              ElementsAre("record PyTorch on GPUs", "record native programs on GPUs"));
  EXPECT_THAT(render(survey, false), HasSubstr("--shm-size"));
}

TEST(Doctor, PythonsAreComparedByNumber) {
  Survey survey = healthy();
  survey.python = "3.9.18";
  EXPECT_THAT(render(survey, false), HasSubstr("why: Python 3.9.18 is too old"));
}

TEST(Doctor, ARefusedPtraceCostsOnlyTheStacksAndItsTextStaysText) {
  Survey survey = healthy();
  survey.ptrace_problem = "\x1b[2J";
  EXPECT_THAT(blocked_uses(survey), ElementsAre("stacks of stuck ranks"));
  EXPECT_THAT(render(survey, false), Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace ranktape::doctor
