#include "traces/writer.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>

#include "traces/codec.hpp"
#include "traces/environment.hpp"
#include "traces/short_event.hpp"

namespace ranktape {
namespace {

constexpr std::array kRecordedSettings{"CUDA_VISIBLE_DEVICES",
                                       "CUDA_MODULE_LOADING",
                                       "CUDA_DEVICE_MAX_CONNECTIONS",
                                       "NCCL_ALGO",
                                       "NCCL_PROTO",
                                       "NCCL_COMM_BLOCKING",
                                       "NCCL_RUNTIME_CONNECT",
                                       "NCCL_LAUNCH_ORDER_IMPLICIT",
                                       "NCCL_MULTI_RANK_GPU_ENABLE",
                                       "NCCL_NVLS_ENABLE",
                                       "TORCH_NCCL_BLOCKING_WAIT",
                                       "TORCH_DISTRIBUTED_DEBUG"};

// The first of the variables that is set.
std::string_view setting(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return {};
}

template <class Number>
void read_setting(Number& number, std::initializer_list<const char*> names) {
  const std::string_view text = setting(names);
  std::from_chars(text.data(), text.data() + text.size(), number);
}

std::uint64_t new_tape_id(const Process& process) {
  std::uint64_t random = 0;
  if (getrandom(&random, sizeof random, GRND_NONBLOCK) < 0) random = now_us();
  return hash_of(random, hash_text(process.host), process.pid) | 1U;
}

std::string file_name(const Process& process, std::uint64_t id, std::uint32_t segment_number) {
  std::string host = process.host.substr(0, 64);
  std::replace_if(
      host.begin(), host.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  std::string who = process.rank >= 0 ? "rank" + std::to_string(process.rank) : "process";
  if (process.role == Role::launcher) who = "launcher";
  std::array<char, 48> numbers{};
  std::snprintf(numbers.data(), numbers.size(), "-%u-%08x.%04u", process.pid,
                static_cast<unsigned>(id >> 32U), segment_number);
  return who + "-" + host + numbers.data() + std::string(segment::kExtension);
}

}  // namespace

std::uint64_t now_us() noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000 + now.tv_nsec / 1000;
}

Process describe_this_process() {
  Process process;
  process.recorder_version = RANKTAPE_VERSION;
  process.pid = getpid();
  process.start_us = now_us();
  std::array<char, PATH_MAX> text{};
  if (gethostname(text.data(), text.size() - 1) == 0) process.host = text.data();
  if (getcwd(text.data(), text.size()) != nullptr) process.directory = text.data();

  process.job = setting({"TORCHELASTIC_RUN_ID"});
  read_setting(process.restart, {"TORCHELASTIC_RESTART_COUNT"});
  read_setting(process.rank, {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"});
  read_setting(process.world_size,
               {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"});
  read_setting(process.launcher, {environment::kLauncher});
  read_setting(process.virtual_gpus, {environment::kGpus});
  read_setting(process.seed, {environment::kSeed});
  if (const char* schedule = std::getenv(environment::kSchedule)) process.schedule = schedule;
  for (const char* name : kRecordedSettings) {
    if (const char* value = std::getenv(name)) process.environment.push_back({name, value});
  }
  return process;
}

TapeWriter::TapeWriter(std::string folder, Process process, const Catalog& catalog,
                       std::size_t segment_bytes, std::uint64_t id)
    : folder_(std::move(folder)),
      process_(std::move(process)),
      catalog_(catalog),
      segment_bytes_(segment_bytes),
      id_(id != 0 ? id : new_tape_id(process_)) {
  open_segment();
}

EventIndex TapeWriter::append(const Event& event) {
  make_room();
  const auto write = [&]<class Body>(const Body& body) {
    if constexpr (IsShort<Body>) {
      write_short(event.thread, event.time_us, body);
    } else {
      write_event(event, false);
    }
  };
  std::visit(write, event.body);
  update_standing(event);
  return event_count_++;
}

EventIndex TapeWriter::append_call(ThreadId thread, std::uint64_t time_us, const Call& call) {
  make_room();
  write_short(thread, time_us, call);
  return event_count_++;
}

void TapeWriter::make_room() {
  if (segment_->size() - opening_bytes_ >= segment_bytes_) open_segment();
}

template <class Body>
void TapeWriter::write_short(ThreadId thread, std::uint64_t time_us, const Body& body) {
  for_each_ref(body, [&](auto ref) {
    if (ref) define(ref.id);
  });
  const auto since_us = static_cast<std::int64_t>(time_us - previous_us_);
  segment_->append(ShortEvent(thread, since_us, body).bytes());
  previous_us_ = time_us;
}

void TapeWriter::set_last_word(std::uint8_t code) noexcept {
  segment_->set_last_word({code, now_us() / 1000});
}

void TapeWriter::open_segment() {
  auto other = std::make_unique<MappedSegment>(
      folder_ + "/" + file_name(process_, id_, segment_count_),
      segment::Header{.number = segment_count_, .tape = id_, .first_event = event_count_});
  segment_.swap(other);
  try {
    is_defined_.clear();
    previous_us_ = 0;
    record_.clear();
    Encoder(record_).put(Process::kKind);
    Encoder(record_).put_fields(process_);
    segment_->append(record_);
    for (const auto& [object, event] : standing_) write_event(event, true);
    segment_->publish();
  } catch (...) {
    segment_.swap(other);  // the last word belongs in a segment that readers will see
    throw;
  }
  if (other) other->set_last_word({segment::LastWord::kContinued});
  opening_bytes_ = segment_->size();
  ++segment_count_;
}

void TapeWriter::write_event(const Event& event, bool is_restated) {
  std::visit([&](const auto& body) { for_each_ref(body, [&](auto ref) { define(ref.id); }); },
             event.body);
  record_.clear();
  if (is_restated) Encoder(record_).put(segment::kRestatedKind);
  encode_event(event, is_restated ? 0 : previous_us_, record_);
  segment_->append(record_);
  if (!is_restated) previous_us_ = event.time_us;
}

void TapeWriter::define(std::uint32_t id) {
  if (id == 0 || id > catalog_.size()) return;
  if (id >= is_defined_.size()) is_defined_.resize(catalog_.size() + 1);
  if (is_defined_[id]) return;
  is_defined_[id] = true;
  std::visit(
      [&](const auto& definition) {
        for_each_ref(definition, [&](auto ref) { define(ref.id); });
        record_.clear();
        Encoder encoder(record_);
        encoder.put(definition.kKind);
        encoder.put(id);
        encoder.put_fields(definition);
      },
      catalog_.at(id));
  segment_->append(record_);
}

void TapeWriter::update_standing(const Event& event) {
  const auto keep = [&](std::uint8_t kind, std::uint32_t id) { standing_[{kind, id}] = event; };
  std::visit(Overloaded{
                 [&](const Identity&) { keep(Identity::kKind, 0); },
                 [&](const Library& made) { keep(Library::kKind, made.name.id); },
                 [&](const GroupJoin& made) { keep(GroupJoin::kKind, made.group); },
                 [&](const ModelWrapped& made) { keep(ModelWrapped::kKind, made.model); },
                 [&](const ModelChanged& made) { keep(ModelChanged::kKind, made.model); },
                 [&](const StreamCreate& made) { keep(StreamCreate::kKind, made.stream); },
                 [&](const CommCreate& made) { keep(CommCreate::kKind, made.comm); },
                 [&](const CommSplit& made) { keep(CommCreate::kKind, made.comm); },
                 [&](const CommShrink& made) { keep(CommCreate::kKind, made.comm); },
                 [&](const CommBound& made) { keep(CommBound::kKind, made.comm); },
                 [&](const StreamDestroy& ended) {
                   standing_.erase({StreamCreate::kKind, ended.stream});
                 },
                 [&](const CommEnd& ended) {
                   standing_.erase({CommCreate::kKind, ended.comm});
                   standing_.erase({CommBound::kKind, ended.comm});
                 },
                 [](const auto&) {},
             },
             event.body);
}

}  // namespace ranktape
