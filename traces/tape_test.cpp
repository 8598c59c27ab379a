#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

#include "traces/codec.hpp"
#include "traces/job.hpp"
#include "traces/json_lines.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"
#include "traces/short_event.hpp"
#include "traces/writer.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string slurp(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string as_json(const Trace& trace) {
  std::ostringstream out;
  write_json_lines(trace, out);
  return out.str();
}

class Tapes : public ::testing::Test {
 protected:
  Tapes() {
    std::string pattern = fs::temp_directory_path() / "ranktape-test-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  ~Tapes() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> paths(fs::directory_iterator(folder), {});
    std::sort(paths.begin(), paths.end());
    return paths;
  }

  // Returns the same events as a trace that never was on disk.
  Trace write_sample(std::size_t segment_bytes = TapeWriter::kSegmentBytes, int steps = 3) {
    Trace trace;
    Catalog& catalog = trace.catalog;
    const auto frame =
        catalog.intern(Frame{"/job/train.py", 61, "main", true, "model(batch)", 0, 12});
    const auto stack = catalog.intern(Stack{{frame}});
    const auto tensor = catalog.intern(Tensor{DataType::float32, "cuda:0", {2, 3}, {3, 1}});
    const Signature signature{Function::broadcast, DataType::float32, Reduction::unknown, 0, 0, 6};
    const auto operation = catalog.intern(Operation{"broadcast", 1, signature, {tensor}});
    std::vector<EventBody> bodies{
        Identity{1, 2}, CommCreate{1, Backend::nccl, ~0ULL, 2, 1, 0, 5},
        ModelWrapped{1, catalog.text("DDP"), 1,
                     catalog.intern(Layout{{{catalog.text("w"), tensor}}}), stack}};
    for (int step = 0; step < steps; ++step) {
      bodies.insert(bodies.end(),
                    {SpanBegin{operation, stack}, Call{1, 1, signature, 4096, 8192}, SpanEnd{}});
    }
    bodies.emplace_back(Exit{3});

    TapeWriter writer(folder, {.host = "node/1"}, catalog, segment_bytes);
    Tape& tape = trace.tapes.emplace_back();
    for (EventBody& body : bodies) {
      const std::uint64_t count = tape.events.size();
      // Time may run backwards, as wall clocks do.
      tape.events.push_back(
          {static_cast<ThreadId>(count % 2), 1000 + count * 7 % 20, std::move(body)});
      EXPECT_EQ(writer.append(tape.events.back()), count);
    }
    return trace;
  }

  // What is read must be a beginning of the truth, and must not pass for the whole.
  void expect_honest(const std::string& bytes, const std::string& truth) const {
    std::ofstream(files().front(), std::ios::binary) << bytes;
    try {
      const Trace trace = read_trace({folder});
      const std::string got = as_json(trace);
      if (trace.tapes.front().loss.empty()) {
        ASSERT_EQ(got, truth);
      } else {
        ASSERT_LE(std::count(got.begin(), got.end(), '\n'),
                  std::count(truth.begin(), truth.end(), '\n'));
        ASSERT_TRUE(truth.starts_with(got));
      }
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr(".tape"));
    }
  }

  fs::path folder;
};

TEST_F(Tapes, RoundTripOpenAndSealed) {
  const std::string truth = as_json(write_sample());
  EXPECT_THAT(truth, HasSubstr(R"json("source":"model(batch)")json"));
  EXPECT_EQ(as_json(read_trace({folder})), truth);
  ASSERT_TRUE(seal_segment(files().front(), files().front()));
  EXPECT_LT(fs::file_size(files().front()), 1024U);
  EXPECT_EQ(as_json(read_trace({folder})), truth);
  EXPECT_EQ(fs::status(files().front()).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Tapes, AGrowingTraceEqualsAFreshReadingAtEveryMoment) {
  Catalog catalog;
  TapeWriter writer(folder, {}, catalog, 256);
  GrowingTrace growing;
  const auto expect_same = [&] {
    const Trace fresh = read_tapes(files());
    const Trace& grown = growing.read(files());
    ASSERT_EQ(as_json(grown), as_json(fresh));
    ASSERT_EQ(grown.tapes.front().loss, fresh.tapes.front().loss);
  };
  for (std::uint64_t count = 0; count < 60; ++count) {
    writer.append({0, 1000 + count * 3, Library{catalog.text(std::to_string(count % 7))}});
    if (count == 30) seal_segment(files().front(), files().front());
    if (count % 4 != 1) expect_same();
  }
  ASSERT_GT(files().size(), 3U);

  const fs::path last = files().back();
  const std::string whole = slurp(last);
  std::ofstream(folder / "half copied", std::ios::binary) << whole.substr(0, 70);
  fs::rename(last, folder / "away.partial");
  EXPECT_NE(growing.read({files()[3], folder / "half copied"}).tapes.front().loss, "");
  fs::rename(folder / "away.partial", last);
  fs::remove(folder / "half copied");
  expect_same();

  writer.set_last_word(SIGSEGV);
  expect_same();
  expect_same();
}

TEST_F(Tapes, ALargeGroupsMembersTakeAFewBytes) {
  ProcessGroup group{"0", "default_pg", "nccl", {7, 3, 3, -1}, true};
  for (std::int32_t rank = 0; rank < 16'384; ++rank) group.members.push_back(8 + rank * 2);
  group.members.push_back(5);
  Catalog catalog;
  TapeWriter(folder, {}, catalog).append({0, 1, GroupJoin{1, catalog.intern(group)}});
  ASSERT_TRUE(seal_segment(files().front(), files().front()));
  EXPECT_LT(fs::file_size(files().front()), 400U);
  const Trace trace = read_trace({folder});
  const ProcessGroup& read = trace.catalog[trace.tapes[0].events[0].as<GroupJoin>()->definition];
  EXPECT_EQ(read.members, group.members);
  EXPECT_TRUE(read.is_named_by_order);
}

TEST_F(Tapes, SegmentsJoinUpWhicheverAreSealed) {
  const std::string truth = as_json(write_sample(512, 40));
  ASSERT_GT(files().size(), 3U);
  seal_segment(files()[1], files()[1]);
  fs::copy_file(files()[2], folder / "a copy");
  EXPECT_EQ(as_json(read_trace({folder})), truth);
}

TEST_F(Tapes, ALostSegmentIsAStatedGap) {
  write_sample(512, 40);
  fs::remove(files().back());
  EXPECT_THAT(read_trace({folder}).tapes[0].loss, HasSubstr("the part after"));
  fs::remove(files()[1]);
  EXPECT_THAT(read_trace({folder}).tapes[0].loss, HasSubstr("is missing"));
  fs::remove(files()[0]);
  const Tape tape = read_trace({folder}).tapes[0];
  EXPECT_THAT(tape.loss, HasSubstr("is missing"));
  EXPECT_EQ(tape.process.rank, 1) << "each segment restates whose it is";
}

TEST_F(Tapes, AnyCutOrFlippedByteGivesTheGoodPartAndAGap) {
  const std::string truth = as_json(write_sample());
  for (const bool is_sealed : {false, true}) {
    if (is_sealed) seal_segment(files().front(), files().front());
    const std::string whole = slurp(files().front());
    const std::size_t used = std::min(whole.size(), whole.find_last_not_of('\0') + 24);
    for (std::size_t at = 0; at < used; ++at) {
      SCOPED_TRACE(at);
      expect_honest(whole.substr(0, at), truth);
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
      expect_honest(flipped, truth);
    }
    expect_honest(whole, truth);
  }
}

TEST_F(Tapes, EveryCommittedEventSurvivesSigkill) {
  constexpr std::uint32_t kEvents = 5000;
  const pid_t child = fork();
  if (child == 0) {
    const Catalog catalog;
    TapeWriter writer(folder, {}, catalog, 32 << 10);
    for (std::uint32_t count = 0; count < kEvents; ++count) writer.append({0, 0, Work{count}});
    raise(SIGKILL);
  }
  waitpid(child, nullptr, 0);
  const Tape tape = read_trace({folder}).tapes[0];
  EXPECT_EQ(tape.loss, "");
  ASSERT_EQ(tape.events.size(), kEvents);
  EXPECT_EQ(tape.events.back().as<Work>()->stream, kEvents - 1);
}

TEST_F(Tapes, AFileSizeLimitIsAnErrorAndNoSignal) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{20'000, 20'000};
    setrlimit(RLIMIT_FSIZE, &limit);
    const Catalog catalog;
    TapeWriter writer(folder, {}, catalog);
    try {
      for (;;) writer.append({0, 0, GroupStart{}});
    } catch (const std::system_error&) {
      writer.set_last_word(segment::LastWord::kGaveUp);
      _exit(0);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  const Tape tape = read_trace({folder}).tapes[0];
  EXPECT_GT(tape.events.size(), 1000U);
  EXPECT_THAT(tape.loss, HasSubstr("had to stop"));
}

TEST_F(Tapes, ASignalBecomesTheLastEvent) {
  const Catalog catalog;
  TapeWriter(folder, {}, catalog).set_last_word(SIGSEGV);
  EXPECT_EQ(read_trace({folder}).tapes[0].events.at(0).as<Exit>()->signal, SIGSEGV);
}

TEST_F(Tapes, RecordsAndFieldsOfALaterReleaseAreSkipped) {
  {
    MappedSegment segment(folder / "later.tape", {.tape = 1});
    using namespace std::string_literals;
    for (const std::string& record :
         {"\x01"s, "\x0e\x05unknown definition"s, "\xc8\x01not an event"s,
          "\x70\x00\x00unknown event"s, "\x30\x00\x00\x02\x04\x01more"s, "\x30\x00\x00\x06"s,
          "\x32\x00\x00\x05"s}) {
      segment.append(record);
    }
    segment.publish();
  }
  const Tape tape = read_trace({folder}).tapes[0];
  EXPECT_EQ(tape.loss, "");
  ASSERT_EQ(tape.events.size(), 4U);
  EXPECT_TRUE(tape.events[0].as<Unknown>());
  EXPECT_EQ(tape.events[1].as<Identity>()->world_size, 2);
  EXPECT_EQ(tape.events[2].as<Identity>()->rank, 3);
  EXPECT_FALSE(tape.events[3].as<SpanBegin>()->operation);
}

TEST_F(Tapes, BadPathsNameTheCause) {
  const auto fails_with = [](const fs::path& path, const char* cause) {
    EXPECT_THAT([&] { read_trace({path}); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  fails_with(folder / "nowhere", "No such file");
  fails_with(folder, "the folder is empty");
  std::ofstream(folder / "notes.txt") << "hello";
  fails_with(folder, "holds no tapes");
  fails_with(folder / "notes.txt", "not a ranktape tape");
  MappedSegment(folder / "next.tape", {.version = segment::kVersion + 1}).publish();
  fails_with(folder, "needs a later ranktape");
}

TEST(Codec, NumbersKeepTheirExtremes) {
  const Call call{.signature = {.peer = kNoPeer, .tag = INT32_MAX}, .send_address = ~0ULL};
  std::string bytes;
  encode_event({7, 5, call}, 9, bytes);
  const Event event = decode_event(bytes, 9);
  EXPECT_EQ(event.time_us, 5U);
  EXPECT_EQ(event.as<Call>()->signature, call.signature);
  EXPECT_EQ(event.as<Call>()->send_address, ~0ULL);
  EXPECT_THROW(decode_event(std::string_view(bytes).substr(0, 8), 0), DecodeError);
}

TEST(Codec, ShortEventsHaveTheSameBytesAtEveryWidth) {
  for (unsigned shift = 0; shift < 64; ++shift) {
    for (const std::uint64_t wide :
         {1ULL << shift, ~0ULL >> shift, 0xa5c3963c5ae1d287ULL >> shift}) {
      const auto narrow = static_cast<std::uint32_t>(wide);
      const Call call{narrow, 1,     {.peer = static_cast<std::int32_t>(narrow), .count = wide},
                      wide,   ~wide, {narrow}};
      std::string bytes;
      encode_event({narrow, wide, call}, 0, bytes);
      ASSERT_EQ(ShortEvent(narrow, static_cast<std::int64_t>(wide), call).bytes(), bytes) << wide;
    }
  }
}

TEST(Jobs, RepeatedRanksAreLaterJobsAndBystandersAreNone) {
  Trace trace;
  for (const int rank : {1, 0, 0, 1})
    trace.tapes.push_back({.events = {{.body = Identity{rank, 2}}}});
  trace.tapes.push_back({.process = {.restart = 1}, .events = {{.body = Identity{0, 2}}}});
  trace.tapes.push_back(
      {.process = {.rank = 0, .world_size = 2}, .events = {{.body = Exception{}}}});
  trace.tapes.push_back({.events = {{.body = Work{}}}});
  const std::vector<Job> jobs = split_into_jobs(trace);
  ASSERT_EQ(jobs.size(), 3U);
  ASSERT_EQ(jobs[0].workers.size(), 2U);
  EXPECT_EQ(jobs[0].workers[0].tape, &trace.tapes[1]);
  EXPECT_EQ(jobs[1].workers[0].tape, &trace.tapes[2]);
  EXPECT_EQ(jobs[2].recorded_ranks(), std::vector{0});
}

TEST(Jobs, JobsThatRunSideBySideAreToldByTheirRendezvous) {
  Trace trace;
  for (const Identity identity : {Identity{0, 2, 7}, {0, 2, 8}, {1, 2, 8}, {1, 2, 7}}) {
    trace.tapes.push_back({.events = {{.body = identity}}});
  }
  const std::vector<Job> jobs = split_into_jobs(trace);
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_EQ(jobs[0].workers.at(1).tape, &trace.tapes[3]);
}

}  // namespace
}  // namespace ranktape
