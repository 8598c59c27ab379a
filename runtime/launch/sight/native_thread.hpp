// Copies a native thread's registers and stack, as far as that is possible without stopping it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/launch/sight/remote_process.hpp"

namespace ranktape {

struct NativeThread {
  // DWARF's numbers for x86-64.
  static constexpr int kFramePointer = 6;
  static constexpr int kStackPointer = 7;
  static constexpr int kInstructionPointer = 16;

  std::map<int, Address> registers;  // those that are known
  Address stack_begin = 0;
  std::string stack;
  std::vector<Mapping> mappings;
};

// Both throw Unreadable. The kernel tells where the main thread is only while it does not run.
NativeThread copy_waiting_thread(RemoteProcess& process);
// `context` is the ucontext_t that a signal handler was given.
NativeThread copy_interrupted_thread(RemoteProcess& process, Address context);

}  // namespace ranktape
