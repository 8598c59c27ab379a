#include "runtime/launch/sight/native_thread.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <sstream>

namespace ranktape {

#ifdef __x86_64__

namespace {

constexpr Address kStackBytesMax = Address{1} << 20U;
constexpr int kTries = 4;

NativeThread copy_thread(RemoteProcess& process, std::map<int, Address> registers) {
  NativeThread thread{.registers = std::move(registers), .mappings = process.mappings()};
  const Address top = thread.registers[NativeThread::kStackPointer];
  // After an overflow, the stack pointer lies just below the stack.
  const auto area = std::find_if(thread.mappings.begin(), thread.mappings.end(),
                                 [&](const Mapping& mapping) { return top < mapping.end; });
  expect_readable(area != thread.mappings.end());
  thread.stack_begin = std::max(top, area->begin);
  thread.stack = process.read_bytes(thread.stack_begin,
                                    std::min(area->end - thread.stack_begin, kStackBytesMax));
  return thread;
}

}  // namespace

NativeThread copy_waiting_thread(RemoteProcess& process) {
  for (int tries = 0; tries < kTries; ++tries) {
    // "running", or else words of which the last two are the stack and instruction pointers.
    const std::string line = process.proc_text("syscall");
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    if (words.size() < 3) continue;
    const auto from_end = [&](int count) {
      return std::strtoull(words.end()[-count].c_str(), nullptr, 16);
    };
    NativeThread thread = copy_thread(process, {{NativeThread::kStackPointer, from_end(2)},
                                                {NativeThread::kInstructionPointer, from_end(1)}});
    if (process.proc_text("syscall") == line &&
        process.read_bytes(thread.stack_begin, thread.stack.size()) == thread.stack) {
      return thread;
    }
  }
  throw Unreadable();
}

NativeThread copy_interrupted_thread(RemoteProcess& process, Address context) {
  constexpr std::array kInDwarfOrder{REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                     REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                     REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  const auto machine = process.read<mcontext_t>(context + offsetof(ucontext_t, uc_mcontext));
  std::map<int, Address> registers;
  for (const auto index : kInDwarfOrder) registers.emplace(registers.size(), machine.gregs[index]);
  return copy_thread(process, std::move(registers));
}

#else

NativeThread copy_waiting_thread(RemoteProcess& /*process*/) { throw Unreadable(); }

NativeThread copy_interrupted_thread(RemoteProcess& /*process*/, Address /*context*/) {
  throw Unreadable();
}

#endif

}  // namespace ranktape
