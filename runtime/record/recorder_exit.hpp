// Notices how the process ends. Only recorder.cpp and recorder_exit.cpp include this.
#pragma once

namespace ranktape::recorder {

// Called once the process has a tape.
void watch_for_exit() noexcept;

// Both are async-signal-safe, and do nothing in a process that has no tape of its own.
void note_exit(int status) noexcept;
void note_signal(int signal) noexcept;

}  // namespace ranktape::recorder
