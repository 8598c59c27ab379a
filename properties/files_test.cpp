// Generated jobs as files: whole, and damaged as files are.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "properties/folders.hpp"
#include "properties/jobs/dumps.hpp"
#include "properties/jobs/writing.hpp"
#include "properties/suite.hpp"
#include "sim/random.hpp"
#include "traces/import/open.hpp"
#include "traces/json_lines.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"

namespace ranktape::jobs {
namespace {

namespace fs = std::filesystem;

constexpr int kRanksMax = 8;

std::string lines_of(const Trace& trace) {
  std::ostringstream lines;
  write_json_lines(trace, lines);
  return lines.str();
}

void spoil_a_file(const std::string& folder, Random& random) {
  const std::vector<fs::path> files = files_in(folder);
  const fs::path& file = files[random.below(files.size())];
  const std::uint64_t kind = random.below(3);
  if (kind == 0) {
    fs::remove(file);
    return;
  }
  if (random.below(2) == 0) seal_segment(file, file);
  const std::uint64_t offset = random.below(fs::file_size(file));
  if (kind == 1) return fs::resize_file(file, offset);
  std::fstream bytes(file, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = bytes.seekg(static_cast<std::streamoff>(offset)).get();
  bytes.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 0x10));
}

TEST(Files, TapesRoundTrip) {
  EXPECT_TRUE(rc::check([] {
    const Scenario scenario = any_scenario(kRanksMax);
    const Folder folder;
    write_scenario(scenario, folder.path);
    const Trace made = generate(scenario).trace;
    const Trace read = read_trace({folder.path});
    RC_ASSERT(render_json(check_trace(read)) == render_json(check_trace(made)));
    RC_ASSERT(lines_of(read) == lines_of(made));
  }));
}

TEST(Files, ALostCutOrAlteredFileGivesTheRightFindingOrNone) {
  EXPECT_TRUE(rc::check([] {
    const Generated made = generate(any_scenario(kRanksMax));
    const Folder folder;
    write_in_small_segments(made.trace, folder.path);
    Random random(*seeds());
    spoil_a_file(folder.path, random);
    assert_is_right(check_trace(read_trace({folder.path})), made.truths, true);
  }));
}

// Dumps show much less than tapes, so a fault may go unseen, or show only as a hang.
TEST(Files, DumpsBlameNoInnocentRank) {
  int blamed = 0;
  int faulty = 0;
  EXPECT_TRUE(rc::check([&] {
    const int faults = *rc::gen::element(0, 1, 1, 1);
    const FaultKind kind =
        *rc::gen::element(FaultKind::collective_mismatch, FaultKind::message_mismatch,
                          FaultKind::unmatched_call, FaultKind::deadlock, FaultKind::rank_silent,
                          FaultKind::rank_stalled, FaultKind::skipped_call, FaultKind::extra_call);
    Scenario scenario = *scenarios({2 * kRanksMax, faults, kind});
    scenario.job.client = Client::pytorch_on_nccl;
    const Generated made = generate(scenario);
    const Folder folder;
    const std::size_t ring_size = *rc::gen::element(2000, 2000, 8);
    write_dumps(made.trace, folder.path, ring_size, *rc::gen::element(false, false, true));
    const Report report = check_trace(open_evidence({folder.path}));
    const Grade result = grade(report, made.truths, true);
    if (!result.innocents.empty() || (made.truths.empty() && !report.findings.empty())) {
      RC_FAIL(result.complaint() + "\n" + render_text(report, {}));
    }
    faulty += made.truths.empty() ? 0 : 1;
    blamed += !report.findings.empty() && !report.findings.front().culprits.empty() ? 1 : 0;
  }));
  RecordProperty("faulty", faulty);
  RecordProperty("blamed", blamed);
  EXPECT_GE(blamed, faulty / 3);
}

}  // namespace
}  // namespace ranktape::jobs
