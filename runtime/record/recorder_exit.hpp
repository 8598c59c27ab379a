// Notices how the process ends. Only recorder.cpp and recorder_exit.cpp include this.
#pragma once

namespace ranktape::recorder {

// Called once the process has a tape.
void watch_for_exit() noexcept;

// Both are async-signal-safe, and do nothing in a process that has no tape of its own.
void note_exit(int status) noexcept;
// Once the signal is stored, `while_tape_rests` runs, and no other thread adds to the tape.
void note_signal(int signal, void (*while_tape_rests)()) noexcept;

}  // namespace ranktape::recorder
