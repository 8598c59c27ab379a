// Finds CPython in a process, and knows where each version keeps its threads, frames and code.
#pragma once

#include <optional>

#include "runtime/launch/sight/remote_process.hpp"

namespace ranktape {

// Offsets in bytes, but for the first three.
struct PythonLayout {
  int minor = 0;  // of the version
  Address runtime = 0;
  Address code_type = 0;

  Address runtime_interpreters = 0;
  Address runtime_main_thread = 0;  // up to 3.12
  Address interpreter_next = 0;
  Address interpreter_threads = 0;
  Address thread_next = 0;
  Address thread_handle = 0;  // its pthread_t
  Address thread_id = 0;      // the kernel's; from 3.11
  Address thread_frame = 0;
  std::optional<Address> c_frame_frame;  // where thread_frame leads to a _PyCFrame first
  Address frame_caller = 0;
  Address frame_code = 0;
  Address frame_instruction = 0;  // an index in 3.10, and later a pointer
  Address frame_owner = 0;        // from 3.11
  Address code_file = 0;
  Address code_name = 0;  // qualified from 3.11
  Address code_first_line = 0;
  Address code_line_table = 0;
  Address code_instructions = 0;  // from 3.11
  Address ascii_characters = 0;
  Address other_characters = 0;
};

// Nothing if the process holds no Python. Throws Unreadable for one that is not known here.
std::optional<PythonLayout> find_python(RemoteProcess& process);

}  // namespace ranktape
