#include "runtime/launch/sight/python_layout.hpp"

namespace ranktape {
namespace {

// All numbers here are offsetof() on each version's headers, for 64-bit Linux.

constexpr PythonLayout kPython310{.minor = 10,
                                  .runtime_interpreters = 32,
                                  .runtime_main_thread = 72,
                                  .interpreter_next = 0,
                                  .interpreter_threads = 8,
                                  .thread_next = 8,
                                  .thread_handle = 176,
                                  .thread_frame = 24,
                                  .frame_caller = 24,
                                  .frame_code = 32,
                                  .frame_instruction = 96,
                                  .code_file = 104,
                                  .code_name = 112,
                                  .code_first_line = 40,
                                  .code_line_table = 120,
                                  .ascii_characters = 48,
                                  .other_characters = 72};

constexpr PythonLayout kPython311{.minor = 11,
                                  .runtime_interpreters = 40,
                                  .runtime_main_thread = 80,
                                  .interpreter_next = 0,
                                  .interpreter_threads = 16,
                                  .thread_next = 8,
                                  .thread_handle = 152,
                                  .thread_id = 160,
                                  .thread_frame = 56,
                                  .c_frame_frame = 8,
                                  .frame_caller = 48,
                                  .frame_code = 32,
                                  .frame_instruction = 56,
                                  .frame_owner = 69,
                                  .code_file = 112,
                                  .code_name = 128,
                                  .code_first_line = 72,
                                  .code_line_table = 136,
                                  .code_instructions = 184,
                                  .ascii_characters = 48,
                                  .other_characters = 72};

constexpr PythonLayout kPython312{.minor = 12,
                                  .runtime_interpreters = 40,
                                  .runtime_main_thread = 64,
                                  .interpreter_next = 0,
                                  .interpreter_threads = 72,
                                  .thread_next = 8,
                                  .thread_handle = 136,
                                  .thread_id = 144,
                                  .thread_frame = 56,
                                  .c_frame_frame = 0,
                                  .frame_caller = 8,
                                  .frame_code = 0,
                                  .frame_instruction = 56,
                                  .frame_owner = 70,
                                  .code_file = 112,
                                  .code_name = 128,
                                  .code_first_line = 68,
                                  .code_line_table = 136,
                                  .code_instructions = 192,
                                  .ascii_characters = 40,
                                  .other_characters = 56};

// From 3.13, the runtime begins with _Py_DebugOffsets. These are the places of its sections.
struct Sections {
  Address thread, frame, code, unicode;
};
constexpr Sections kSections313{152, 224, 272, 536};
constexpr Sections kSections314{176, 248, 312, 616};

PythonLayout described_layout(const RemoteProcess& process, Address runtime, int minor) {
  constexpr Address kIsFreeThreaded = 16;
  constexpr Address kOffsetMax = Address{1} << 20U;
  expect_readable(process.read_bytes(runtime, 8) == "xdebugpy" &&
                  process.read(runtime + kIsFreeThreaded) == 0);
  const auto at = [&](Address place) {
    const Address offset = process.read(runtime + place);
    expect_readable(offset < kOffsetMax);
    return offset;
  };
  const Sections sections = minor == 13 ? kSections313 : kSections314;
  return {.minor = minor,
          .runtime_interpreters = at(40),
          .interpreter_next = at(64),
          .interpreter_threads = at(72),
          .thread_next = at(sections.thread + 16),
          .thread_handle = at(sections.thread + 40),
          .thread_id = at(sections.thread + 48),
          .thread_frame = at(sections.thread + 32),
          .frame_caller = at(sections.frame + 8),
          .frame_code = at(sections.frame + 16),
          .frame_instruction = at(sections.frame + 24),
          .frame_owner = at(sections.frame + 40),
          .code_file = at(sections.code + 8),
          .code_name = at(sections.code + 24),
          .code_first_line = at(sections.code + 40),
          .code_line_table = at(sections.code + 32),
          .code_instructions = at(sections.code + 72),
          .ascii_characters = at(sections.unicode + 24),
          .other_characters = at(sections.unicode + 24) + 16};
}

PythonLayout layout_of_version(const RemoteProcess& process, Address runtime, Address version) {
  constexpr Address kFinalRelease = 0xf;
  expect_readable(version >> 24U == 3 && (version >> 4U & 0xfU) == kFinalRelease);
  const auto minor = static_cast<int>(version >> 16U & 0xffU);
  if (minor == 11) return kPython311;
  if (minor == 12) return kPython312;
  expect_readable(minor == 13 || minor == 14);
  return described_layout(process, runtime, minor);
}

}  // namespace

std::optional<PythonLayout> find_python(RemoteProcess& process) {
  const Mapping program{.path = process.proc_link("exe")};
  expect_readable(!program.path.empty());
  // In the loader's order: a program may hold its own copy of a library's variable.
  const auto find = [&](std::string_view symbol) {
    const Address address = process.find_symbol(program.name(), symbol);
    return address != 0 ? address : process.find_symbol("libpython3", symbol);
  };
  const Address runtime = find("_PyRuntime");
  if (runtime == 0) return std::nullopt;

  PythonLayout layout = kPython310;
  if (const Address version = find("Py_Version")) {  // new in 3.11
    layout = layout_of_version(process, runtime, process.read(version));
  } else {
    expect_readable(find("PyModule_AddObjectRef") != 0);  // new in 3.10
  }
  layout.runtime = runtime;
  layout.code_type = find("PyCode_Type");
  return layout;
}

}  // namespace ranktape
