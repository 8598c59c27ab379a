#include "runtime/virtual/system.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

namespace ranktape {
namespace {

[[noreturn]] void fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) fail(ENAMETOOLONG, "cannot use the socket " + path);
  path.copy(address.sun_path, path.size());
  return address;
}

// One byte, and room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

Descriptor::Descriptor(int result, const char* what) : number_(result) {
  if (result < 0) fail(errno, what);
}

Descriptor listen_on(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                      "cannot make a socket");
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    const int error = errno;
    fail(error, "cannot listen on " + path);
  }
  return listener;
}

Descriptor connect_to(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Descriptor peer(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket");
  while (connect(peer.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    if (error != EINTR) fail(error, "cannot connect to " + path);
  }
  return peer;
}

bool send_descriptor(const Descriptor& socket, const Descriptor& passenger) {
  Envelope envelope;
  cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = passenger.get();
  std::memcpy(CMSG_DATA(control), &number, sizeof number);
  return sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL) == 1;
}

Descriptor receive_descriptor(const Descriptor& socket) {
  constexpr const char* kWhat = "cannot receive a descriptor";
  Envelope envelope;
  while (recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC) < 0) {
    if (errno != EINTR) fail(errno, kWhat);
  }
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) fail(ECONNRESET, kWhat);
  int number = -1;
  std::memcpy(&number, CMSG_DATA(control), sizeof number);
  return {number, kWhat};
}

std::thread start_quiet_thread(const char* name, std::function<void()> body) {
  // A thread inherits its maker's mask. Faults stay unblocked, for the job's own handlers.
  struct Mask {
    sigset_t previous{};
    Mask() {
      sigset_t blocked;
      sigfillset(&blocked);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
      pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    }
    ~Mask() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  } const mask;
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace ranktape
