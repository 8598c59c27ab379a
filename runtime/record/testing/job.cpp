#include "runtime/record/testing/job.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "traces/reader.hpp"

namespace ranktape::job {
namespace {

namespace fs = std::filesystem;
using fmt::format;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "ranktape-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("no temporary folder");
    path_ = pattern;
  }
  ~TemporaryFolder() { fs::remove_all(path_); }
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

template <class Enum>
const char* word(Enum value, std::initializer_list<const char*> words) {
  const auto index = static_cast<std::size_t>(value);
  return index < words.size() ? words.begin()[index] : "?";
}

const char* word(Target target) { return word(target, {"stream", "event", "device"}); }
const char* word(Memory memory) {
  return word(memory, {"unknown", "device", "pinned", "pageable"});
}
const char* mode(bool is_blocking) { return is_blocking ? "" : " non-blocking"; }

std::string describe(const Call& call) {
  const Signature& signature = call.signature;
  std::string text =
      format("{} {} {}", name_of(signature.function), signature.count, name_of(signature.type));
  if (signature.reduction != Reduction::unknown)
    text += format(" {}", name_of(signature.reduction));
  if (signature.peer != kNoPeer) text += format(" peer {}", signature.peer);
  return text + format(" c{} s{}", call.comm, call.stream);
}

std::string describe(const Return& event) {
  return format("return {}", word(event.result, {"success", "cuda_error", "system_error",
                                                 "internal_error", "invalid_argument",
                                                 "invalid_usage", "remote_error", "in_progress"}));
}
std::string describe(const CommCreate& event) {
  return format("create c{} rank {} of {} device {}{}", event.comm, event.rank, event.size,
                event.device, mode(event.is_blocking));
}
std::string describe(const CommSplit& event) {
  return format("split c{} from c{} color {} key {}{}", event.comm, event.parent, event.color,
                event.key, mode(event.is_blocking));
}
std::string describe(const CommShrink& event) {
  return format("shrink c{} from c{} without {}", event.comm, event.parent,
                fmt::join(event.excluded, ","));
}
std::string describe(const CommBound& event) {
  return format("bound c{} rank {} of {}", event.comm, event.rank, event.size);
}
std::string describe(const CommEnd& event) {
  return format("{} c{}", word(event.ending, {"finalize", "destroy", "abort", "revoke"}),
                event.comm);
}
std::string describe(const GroupStart& /*event*/) { return "group"; }
std::string describe(const GroupEnd& event) { return event.launches ? "end" : "simulate"; }
std::string describe(const StreamCreate& event) {
  return format("stream s{} {} device {}", event.stream,
                word(event.kind, {"non_blocking", "blocking", "legacy", "per_thread"}),
                event.device);
}
std::string describe(const StreamDestroy& event) { return format("destroy s{}", event.stream); }
std::string describe(const EventRecord& event) {
  return format("record e{} s{}", event.event, event.stream);
}
std::string describe(const EventDestroy& event) { return format("destroy e{}", event.event); }
std::string describe(const StreamWait& event) {
  return format("wait s{} e{}", event.stream, event.event);
}
std::string describe(const Synchronize& event) {
  return format("synchronize {} {}", word(event.target), event.id);
}
std::string describe(const QueryDone& event) {
  return format("done {} {}", word(event.target), event.id);
}
std::string describe(const Copy& event) {
  return format("copy {} {} to {} s{}{}", event.bytes, word(event.from), word(event.to),
                event.stream, event.is_async ? " async" : "");
}
std::string describe(const Work& event) {
  return format("{} s{}", word(event.kind, {"kernel", "memset", "host_function", "graph", "free"}),
                event.stream);
}
std::string describe(const Free& event) {
  return format("free {:x} device {}", event.address, event.device);
}
std::string describe(const Unmodelled& event) { return "unmodelled: " + event.what; }
template <class Other>
std::string describe(const Other& /*event*/) {
  return format("event of kind {}", Other::kKind);
}

}  // namespace

std::vector<int> Output::printed() const {
  std::vector<int> numbers;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("= ")) numbers.push_back(std::stoi(line.substr(2)));
  }
  return numbers;
}

Lines Recording::lines(std::size_t tape) const {
  Lines lines;
  for (const Event& event : trace.tapes.at(tape).events) {
    if (event.as<Library>() || event.as<Complete>() || event.as<Exit>()) continue;
    lines.push_back(std::visit([](const auto& body) { return describe(body); }, event.body));
  }
  return lines;
}

std::vector<std::uint64_t> Recording::completed() const {
  std::vector<std::uint64_t> counts;
  for (const Complete& complete : all<Complete>()) {
    counts.push_back(std::get<Call>(trace.tapes[0].events.at(complete.call).body).signature.count);
  }
  std::sort(counts.begin(), counts.end());
  return counts;
}

Lines Recording::libraries() const {
  Lines lines;
  for (const Library& library : all<Library>()) {
    lines.push_back(trace.catalog[library.name].value + " " + trace.catalog[library.version].value);
  }
  return lines;
}

const Frame& Recording::caller(Ref<Stack> stack) const {
  EXPECT_EQ(trace.catalog[stack].frames.size(), 1U);
  return trace.catalog[trace.catalog[stack].frames.at(0)];
}

Output run_plain(const std::string& command, const std::string& settings) {
  const TemporaryFolder folder;
  const std::string line = format(
      "cd '{0}' && exec timeout 60 env -u LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES= "
      "NCCL_SOCKET_IFNAME=lo ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 "
      "{1} {2} >'{3}/out' 2>'{3}/err'",
      TEST_PROGRAMS, settings, command, folder.path().string());
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          contents(folder.path() / "out"), contents(folder.path() / "err")};
}

Recording record(const std::string& command, const std::string& settings) {
  const TemporaryFolder folder;
  Recording recording{run_plain(command, format("LD_PRELOAD='{}' RANKTAPE_TRACE='{}' {}", RECORDER,
                                                folder.path().string(), settings))};
  if (!fs::is_empty(folder.path())) recording.trace = read_trace({folder.path()});
  return recording;
}

Recording record_unchanged(const std::string& command, const std::string& settings) {
  const Output plain = run_plain(command, settings);
  Recording recording = record(command, settings);
  EXPECT_EQ(plain.status, 0) << plain.errors;
  EXPECT_EQ(recording.status, 0);
  EXPECT_EQ(recording.text, plain.text);
  EXPECT_EQ(recording.errors, plain.errors);
  return recording;
}

}  // namespace ranktape::job
