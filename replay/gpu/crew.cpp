#include "replay/gpu/crew.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "replay/gpu/unavailable.hpp"

namespace ranktape::gpu {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Tasks start at different times, and load the trace and CUDA at different speeds.
constexpr std::chrono::seconds kPatience = 5min;
constexpr std::chrono::seconds kHelloPatience = 5s;
constexpr std::uint32_t kHelloBytesMax = 256;
constexpr std::uint32_t kMessageBytesMax = 1U << 28U;
// The leader speaks first, so that nothing is said to some other server.
constexpr std::string_view kGreeting = "ranktape replay";

struct Hello {
  std::uint32_t task = 0;
  std::uint32_t tasks = 0;
  std::uint64_t errand = 0;
  std::string version;
  RANKTAPE_FIELDS(task, tasks, errand, version)
};

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const Post& post) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(post.host.c_str(), std::to_string(post.port).c_str(), &hints, &found);
  if (error == 0) return {found, freeaddrinfo};
  throw GpuReplayUnavailable(
      fmt::format("cannot find the rendezvous's host {}: {}", post.host, gai_strerror(error)));
}

[[noreturn]] void lose(std::size_t task) {
  throw GpuReplayUnavailable(fmt::format("task {} of the replay has ended or fallen silent", task));
}

}  // namespace

// A socket. Each message is its length in four bytes, and then its bytes.
class Crew::Line {
 public:
  explicit Line(int descriptor) : socket(descriptor) {
    enable(IPPROTO_TCP, TCP_NODELAY);
    enable(SOL_SOCKET, SO_REUSEADDR);
    set_patience(kHelloPatience);
  }
  explicit Line(const addrinfo& address)
      : Line(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)) {}
  ~Line() { close(socket); }
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  void set_patience(std::chrono::seconds patience) const {
    const timeval limit{patience.count(), 0};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  }

  bool send(std::string_view message) const {
    const std::uint32_t length = htonl(message.size());
    std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
    bytes += message;
    return move_all(bytes.data(), bytes.size(), [&](char* data, std::size_t size) {
      return ::send(socket, data, size, MSG_NOSIGNAL);
    });
  }

  std::optional<std::string> receive(std::uint32_t bytes_max = kMessageBytesMax) const {
    const auto read = [&](char* data, std::size_t size) { return recv(socket, data, size, 0); };
    std::uint32_t length = 0;
    if (!move_all(reinterpret_cast<char*>(&length), sizeof length, read) ||
        ntohl(length) > bytes_max) {
      return std::nullopt;
    }
    std::string message(ntohl(length), '\0');
    if (!move_all(message.data(), message.size(), read)) return std::nullopt;
    return message;
  }

  // None if the other end is no task of a replay.
  std::optional<Hello> greet() const {
    const auto answer = send(kGreeting) ? receive(kHelloBytesMax) : std::nullopt;
    if (!answer || !answer->starts_with(kGreeting)) return std::nullopt;
    try {
      return Decoder(std::string_view(*answer).substr(kGreeting.size())).get<Hello>();
    } catch (const DecodeError&) {
      return std::nullopt;
    }
  }

  const int socket;

 private:
  void enable(int level, int option) const {
    const int yes = 1;
    setsockopt(socket, level, option, &yes, sizeof yes);
  }

  template <class Move>
  static bool move_all(char* data, std::size_t size, const Move& move) {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = move(data + done, size - done);
      if (count > 0) done += count;
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
    }
    return true;
  }
};

Crew::Crew(const Post& post, std::uint64_t errand) : post_(post) {
  if (post.tasks == 1) return;
  leads() ? receive_tasks(errand) : join_leader(errand);
  for (const auto& line : lines_) line->set_patience(kPatience);
}

Crew::~Crew() = default;

void Crew::receive_tasks(std::uint64_t errand) {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::min(files.rlim_max, files.rlim_cur + post_.tasks);
    setrlimit(RLIMIT_NOFILE, &files);
  }
  const Addresses addresses = resolve(post_);
  std::optional<Line> listener;
  for (const addrinfo* each = addresses.get();; each = each->ai_next) {
    const int socket = listener.emplace(*each).socket;
    if (bind(socket, each->ai_addr, each->ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0) break;
    if (each->ai_next != nullptr) continue;
    throw GpuReplayUnavailable(
        fmt::format("task 0 cannot listen on {}:{}: {}; choose another place with --rendezvous",
                    post_.host, post_.port, std::strerror(errno)));
  }

  lines_.resize(post_.tasks - 1);
  const Clock::time_point limit = Clock::now() + kPatience;
  for (std::uint32_t met = 1; met < post_.tasks;) {
    if (Clock::now() > limit) {
      throw GpuReplayUnavailable(fmt::format("only {} of {} tasks came to {}:{} within {} s", met,
                                             post_.tasks, post_.host, post_.port,
                                             kPatience.count()));
    }
    auto line = std::make_unique<Line>(accept4(listener->socket, nullptr, nullptr, SOCK_CLOEXEC));
    const std::optional<Hello> hello = line->greet();
    if (!hello) continue;
    if (hello->tasks != post_.tasks || hello->errand != errand ||
        hello->version != RANKTAPE_VERSION) {
      throw GpuReplayUnavailable(fmt::format(
          "task {} has another trace, other options or another release than task 0", hello->task));
    }
    if (hello->task == 0 || hello->task >= post_.tasks || lines_[hello->task - 1]) {
      throw GpuReplayUnavailable(fmt::format("two processes claim to be task {}", hello->task));
    }
    lines_[hello->task - 1] = std::move(line);
    ++met;
  }
}

void Crew::join_leader(std::uint64_t errand) {
  const Addresses addresses = resolve(post_);
  const Hello hello{post_.task, post_.tasks, errand, RANKTAPE_VERSION};
  for (const Clock::time_point limit = Clock::now() + kPatience; Clock::now() < limit;) {
    for (const addrinfo* each = addresses.get(); each != nullptr; each = each->ai_next) {
      auto line = std::make_unique<Line>(*each);
      if (connect(line->socket, each->ai_addr, each->ai_addrlen) != 0) continue;
      line->set_patience(kPatience);
      if (line->receive(kHelloBytesMax) != kGreeting) {
        throw GpuReplayUnavailable(
            fmt::format("what listens on {}:{} is not this replay's task 0, or has ended; choose "
                        "another place with --rendezvous",
                        post_.host, post_.port));
      }
      if (!line->send(std::string(kGreeting) + encode(hello))) lose(0);
      lines_.push_back(std::move(line));
      return;
    }
    std::this_thread::sleep_for(100ms);
  }
  throw GpuReplayUnavailable(fmt::format("cannot reach task 0 at {}:{} within {} s", post_.host,
                                         post_.port, kPatience.count()));
}

std::vector<std::string> Crew::gather_bytes(std::string own) {
  if (!leads()) {
    if (!lines_.front()->send(own)) lose(0);
    return {};
  }
  std::vector<std::string> all{std::move(own)};
  for (const auto& line : lines_) {
    std::optional<std::string> message = line->receive();
    if (!message) lose(all.size());
    all.push_back(std::move(*message));
  }
  return all;
}

std::string Crew::share_bytes(std::string own) {
  if (!leads()) {
    std::optional<std::string> message = lines_.front()->receive();
    if (!message) lose(0);
    return std::move(*message);
  }
  for (std::size_t at = 0; at < lines_.size(); ++at) {
    if (!lines_[at]->send(own)) lose(at + 1);
  }
  return own;
}

}  // namespace ranktape::gpu
