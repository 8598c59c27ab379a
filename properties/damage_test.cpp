// Small jobs whose files are cut at every byte, and have every byte altered, and are then checked.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "check/long_check.hpp"
#include "check/render.hpp"
#include "properties/folders.hpp"
#include "properties/jobs/grading.hpp"
#include "properties/jobs/recording.hpp"
#include "properties/jobs/sizing.hpp"
#include "traces/codec.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"
#include "traces/writer.hpp"

namespace ranktape::jobs {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSegmentBytes = 512;
constexpr int kSampleInterval = 7;

// With the names of what it cites, whose numbers differ between readings.
std::string essence_of(Event event, const Catalog& catalog) {
  std::string bytes;
  const auto take_out = [&](auto& ref) {
    if constexpr (std::is_same_v<decltype(ref), Ref<Operation>&>) bytes += catalog[ref].name;
    ref.id = ref.id != 0 ? 1 : 0;
  };
  std::visit([&](auto& body) { for_each_ref(body, take_out); }, event.body);
  encode_event(event, 0, bytes);
  return bytes;
}

class Damage : public ::testing::TestWithParam<Order> {
 protected:
  // Returns its files.
  std::vector<fs::path> write(const Tape& tape, std::size_t segment_bytes) const {
    const fs::path own = folder / std::to_string(tape.id);
    fs::remove_all(own);
    fs::create_directory(own);
    TapeWriter writer(own, tape.process, made.trace.catalog, segment_bytes, tape.id);
    for (const Event& event : tape.events) writer.append(event);
    return files_in(own);
  }

  void write_sealed(const Tape& tape) const {
    for (const fs::path& file : write(tape, TapeWriter::kSegmentBytes)) seal_segment(file, file);
  }

  // Returns how many of the tape's events were read.
  std::size_t judge(const Tape& whole, const fs::path& file, const std::string& bytes) {
    // Some file systems flush a file that is emptied and written again.
    fs::remove(file);
    std::ofstream(file, std::ios::binary) << bytes;
    LongCheck check;
    const Report report = check.run(find_tapes({folder}), {});
    EXPECT_EQ(grade(report, made.truths, true).complaint(), "") << render_text(report, {});
    // Long traces have a reader of their own, which gets a sample of the damage.
    if (++judged % kSampleInterval == 0) {
      const Report in_parts = LongCheck({.whole = 0}).run(find_tapes({folder}), {});
      EXPECT_EQ(render_json(in_parts), render_json(report));
    }

    const Trace& trace = check.trace();
    const auto tape = std::ranges::find(trace.tapes, whole.id, &Tape::id);
    const std::size_t count = tape == trace.tapes.end() ? 0 : tape->events.size();
    for (std::size_t index = 0; index < count; ++index) {
      EXPECT_EQ(essence_of(tape->events[index], trace.catalog),
                essence_of(whole.events.at(index), made.trace.catalog));
    }
    if (count < whole.events.size()) {
      EXPECT_TRUE(report.has_loss) << render_text(report, {});
      EXPECT_NE(report.verdict, Verdict::clean);
    }
    return count;
  }

  void spoil_every_byte(const Tape& tape, const fs::path& file, bool is_sealed) {
    std::ostringstream stream;
    stream << std::ifstream(file, std::ios::binary).rdbuf();
    const std::string whole = stream.str();
    const std::size_t used = std::min(whole.size(), whole.find_last_not_of('\0') + 24);
    const std::size_t earlier_events =
        read_segment_header(file).value_or(segment::Header{}).first_event;
    std::size_t good_part = earlier_events;
    for (std::size_t at = 0; at < used && !HasFailure(); ++at) {
      SCOPED_TRACE(testing::Message() << file << (is_sealed ? ", sealed" : "") << ", byte " << at);
      const std::size_t before_cut = judge(tape, file, whole.substr(0, at));
      EXPECT_GE(before_cut, good_part);
      // An open segment loses no record but the one that is cut, so its events return one by one.
      EXPECT_TRUE(is_sealed || at + 24 > used || before_cut <= good_part + 1);
      good_part = before_cut;
      std::string altered = whole;
      altered[at] = static_cast<char>(altered[at] ^ (1U << (at / 8 + at) % 8));
      EXPECT_GE(judge(tape, file, altered), good_part);
    }
    EXPECT_EQ(judge(tape, file, whole), tape.events.size());
  }

  const Generated made = generate(scenario_for(GetParam()));
  int judged = 0;
  const Folder temporary;
  const fs::path folder = temporary.path;
};

INSTANTIATE_TEST_SUITE_P(, Damage,
                         ::testing::Values(Order{3, 6, 1, std::nullopt, Client::native},
                                           Order{3, 6, 1, FaultKind::collective_mismatch,
                                                 Client::pytorch_on_nccl},
                                           Order{3, 6, 1, FaultKind::rank_killed, Client::native}));

TEST_P(Damage, AtAnyByteLeavesTheGoodPartAStatedGapAndNoWrongFinding) {
  for (const Tape& tape : made.trace.tapes) write_sealed(tape);
  ASSERT_EQ(check_trace(read_trace({folder})).verdict,
            GetParam().fault ? Verdict::faulty : Verdict::clean);
  // The launcher's tape, and that of a rank without fault, which must not be blamed.
  const std::int32_t innocent = !made.truths.empty() && made.truths[0].ranks == Ranks{0} ? 1 : 0;
  int spoiled_tapes = 0;
  for (const Tape& tape : made.trace.tapes) {
    if (tape.process.role != Role::launcher && tape.process.rank != innocent) continue;
    ++spoiled_tapes;
    for (const fs::path& file :
         write(tape, GetParam().fault ? TapeWriter::kSegmentBytes : kSegmentBytes)) {
      spoil_every_byte(tape, file, false);
      ASSERT_TRUE(seal_segment(file, file));
      spoil_every_byte(tape, file, true);
    }
  }
  EXPECT_EQ(spoiled_tapes, 2);
}

}  // namespace
}  // namespace ranktape::jobs
