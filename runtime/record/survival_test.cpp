// What becomes of a tape, and of its process, when that is killed, forks or ends in mid-call.
// Only children of the test make calls, so each starts with a recorder of its own.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <functional>
#include <mutex>
#include <random>
#include <span>
#include <thread>

#include "traces/environment.hpp"
#include "traces/reader.hpp"
#include "traces/writer.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kThreads = 6;
constexpr unsigned kDeadlockSeconds = 120;
constexpr int kOwnStatus = 7;

using Counts = std::array<std::atomic<std::uint64_t>, kThreads>;

void kill_me_in(std::uint64_t microseconds) {
  sigevent event{.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  const itimerspec when{.it_value = {0, static_cast<long>(microseconds * 1000 + 1)}};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) std::abort();
  timer_settime(timer, 0, &when, nullptr);
}

// A call is known by its count, which is its thread's number plus kThreads for each before it.
using Caller = std::function<void(std::uint64_t count)>;

Caller through_the_recorder() {
  ncclComm_t comm = nullptr;
  ncclCommInitRank(&comm, 2, {}, 0);
  return
      [comm](std::uint64_t count) { ncclAllGather(nullptr, nullptr, count, ncclInt8, comm, {}); };
}

class Survival : public ::testing::Test {
 protected:
  Survival() {
    std::string pattern = fs::temp_directory_path() / "ranktape-test-XXXXXX";
    root = mkdtemp(pattern.data());
    folder = root / "trace";
  }
  ~Survival() override {
    fs::remove_all(root);
    munmap(&committed, sizeof committed);
  }

  // Returns the wait status of a recorded process.
  int run(const std::function<void()>& body) {
    fs::remove_all(folder);
    fs::create_directory(folder);
    for (auto& count : committed) count = 0;
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      alarm(kDeadlockSeconds);
      setenv(environment::kTrace, folder.c_str(), 1);
      if (std::freopen("/dev/null", "w", stdout) != nullptr) body();  // the mocks print each call
      _exit(kOwnStatus);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }

  void call_for_ever(const Caller& call) {
    for (std::uint32_t thread = 0; thread < kThreads; ++thread) {
      std::thread([&counts = committed, call, thread] {
        for (;; std::this_thread::yield()) {
          call(counts[thread] * kThreads + thread);
          ++counts[thread];
        }
      }).detach();
    }
  }

  void await_every_thread() const {
    for (const auto& count : committed) {
      while (count == 0) usleep(50);
    }
  }

  // Each thread's calls are there in order: those that returned, and at most one more.
  void expect_every_call(const Tape& tape) const {
    ASSERT_EQ(tape.loss, "");
    std::array<std::uint64_t, kThreads> found{};
    for (const Event& event : tape.events) {
      if (const auto* call = event.as<Call>()) {
        const std::uint64_t count = call->signature.count;
        ASSERT_EQ(count / kThreads, found[count % kThreads]++);
      }
    }
    for (std::uint32_t thread = 0; thread < kThreads; ++thread) {
      ASSERT_THAT(found[thread], ::testing::AnyOf(committed[thread].load(), committed[thread] + 1));
    }
  }

  Tape only_tape() const {
    Trace trace = read_trace({folder});
    EXPECT_EQ(trace.tapes.size(), 1U);
    EXPECT_THAT(trace.unreadable, ::testing::IsEmpty());
    return std::move(trace.tapes.at(0));
  }

  // Kills so many writers in mid-work, and after every tenth, one that is only starting.
  void kill_writers(int kills, const std::function<Caller()>& begin) {
    std::mt19937_64 random(1);
    for (int kill = 0; kill < kills + kills / 10; ++kill) {
      SCOPED_TRACE(kill);
      const bool is_early = kill % 11 == 10;
      const std::uint64_t delay = random() % 500;
      const std::uint64_t fatal_call = random() % (kThreads * 8);
      const int status = run([&] {
        if (is_early) kill_me_in(delay);
        call_for_ever([&, call = begin()](std::uint64_t count) {
          call(count);
          if (count == fatal_call) kill_me_in(delay);
        });
        pause();
      });
      ASSERT_EQ(status, SIGKILL);
      const bool has_called = std::ranges::any_of(committed, [](auto& count) { return count > 0; });
      if (!is_early || has_called || !files_in(folder).empty()) {
        ASSERT_NO_FATAL_FAILURE(expect_every_call(only_tape()));
      }
    }
  }

  fs::path root;
  fs::path folder;
  Counts& committed = *new (mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Counts{};
};

TEST_F(Survival, AThousandKillsLoseNoCall) { kill_writers(1000, through_the_recorder); }

TEST_F(Survival, NorDoKillsWhileSegmentsChange) {
  constexpr std::size_t kSegmentBytes = 256;
  const Catalog catalog;
  std::mutex mutex;
  kill_writers(200, [&]() -> Caller {
    const auto writer = std::make_shared<TapeWriter>(folder, Process{}, catalog, kSegmentBytes);
    return [&mutex, writer](std::uint64_t count) {
      const std::lock_guard lock(mutex);
      writer->append({0, 0, Call{.signature = {.count = count}}});
    };
  });
}

TEST_F(Survival, DaemonThreadsMayCallWhileTheProcessExitsOrExecs) {
  for (int round = 0; round < 40; ++round) {
    const bool execs = round % 2 == 1;
    const int status = run([&] {
      call_for_ever(through_the_recorder());
      await_every_thread();
      // Nothing of the tape may stay open in the next program.
      if (execs)
        execlp("sh", "sh", "-c", "ls -l /proc/$$/fd | grep -q '\\.tape' || exit 7", nullptr);
      std::exit(execs ? 1 : kOwnStatus);
    });
    ASSERT_EQ(status, kOwnStatus << 8);
    ASSERT_NO_FATAL_FAILURE(expect_every_call(only_tape()));
  }
}

TEST_F(Survival, I11AForkAmidCallsGivesTheChildATapeOfItsOwn) {
  constexpr std::size_t kForks = 50;
  const int status = run([&] {
    call_for_ever([call = through_the_recorder()](std::uint64_t count) {
      call(count);
      if (count / kThreads % 64 == 63) usleep(1000);  // keeps the tape short
    });
    for (std::size_t count = 0; count < kForks; ++count) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(kDeadlockSeconds);
        _exit(cudaFree(nullptr) + cudaMemcpy(nullptr, nullptr, 1, cudaMemcpyDeviceToDevice));
      }
      int result = -1;
      if (waitpid(child, &result, 0) != child || result != 0) _exit(1);
    }
  });
  ASSERT_EQ(status, kOwnStatus << 8);
  const Trace trace = read_trace({folder});
  ASSERT_EQ(trace.tapes.size(), kForks + 1);
  expect_every_call(trace.tapes.front());
  for (const Tape& tape : std::span(trace.tapes).subspan(1)) {
    EXPECT_EQ(
        std::ranges::count_if(tape.events, [](auto& each) { return each.template as<Copy>(); }), 1);
    EXPECT_TRUE(tape.events.back().as<Exit>());
  }
}

TEST_F(Survival, AFolderThatVanishesCostsOneWarningAtTheNextSegment) {
  const int status = run([&] {
    if (std::freopen((root / "errors").c_str(), "w", stderr) == nullptr) _exit(1);
    cudaStreamSynchronize(nullptr);
    fs::remove_all(folder);
    // Each takes two records, of at least 16 bytes.
    for (std::size_t count = 0; count < TapeWriter::kSegmentBytes / 30; ++count) {
      if (cudaStreamSynchronize(nullptr) != cudaSuccess) _exit(1);
    }
  });
  EXPECT_EQ(status, kOwnStatus << 8);
  std::string errors;
  std::getline(std::ifstream(root / "errors"), errors, '\0');
  EXPECT_THAT(errors, ::testing::MatchesRegex("ranktape: [^\n]* No such file or directory\n"));
}

TEST_F(Survival, TheWarningCannotEndTheJobThoughStandardErrorIsClosedOrFull) {
  for (const bool is_pipe : {true, false}) {
    const int status = run([&] {
      std::array<int, 2> ends{};
      if (is_pipe && (pipe(ends.data()) != 0 || dup2(ends[1], 2) < 0 || close(ends[0]) != 0))
        _exit(1);
      if (!is_pipe && std::freopen((root / "errors").c_str(), "w", stderr) == nullptr) _exit(1);
      const rlimit nothing{0, 0};
      setrlimit(RLIMIT_FSIZE, &nothing);
      cudaStreamSynchronize(nullptr);
    });
    EXPECT_EQ(status, kOwnStatus << 8);
    EXPECT_TRUE(fs::is_empty(folder));
  }
}

}  // namespace
}  // namespace ranktape
