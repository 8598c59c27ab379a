#include "traces/progress_meter.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <tuple>

namespace ranktape {
namespace {

constexpr std::chrono::milliseconds kInterval{100};

std::atomic<int> terminal = -1;
std::atomic<std::chrono::milliseconds> first_delay;
std::atomic<bool> is_line_taken = false;

// A job that the shell has put in the background must not draw over its prompt.
bool is_in_background(int descriptor) {
  const pid_t foreground = tcgetpgrp(descriptor);
  return foreground > 0 && foreground != getpgrp();
}

// A line that folds could not be erased.
void replace_line(int descriptor, std::string text) {
  if (winsize size{}; ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    text.resize(std::min<std::size_t>(text.size(), size.ws_col - 1));
  }
  text = "\r" + text + "\x1b[K";
  std::ignore = write(descriptor, text.data(), text.size());
}

std::string amount(std::uint64_t done, std::uint64_t total, std::string_view unit) {
  if (total == 0) return std::to_string(done) + " " + std::string(unit);
  done = std::min(done, total);
  std::string share = std::to_string(static_cast<int>(100.0L * done / total)) + "%";
  if (unit.empty()) return share;
  return std::to_string(done) + " of " + std::to_string(total) + " " + std::string(unit) + " (" +
         share + ")";
}

}  // namespace

bool can_redraw(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void show_progress(int descriptor, std::chrono::milliseconds patience) {
  first_delay = patience;
  terminal = can_redraw(descriptor) ? descriptor : -1;
}

void hide_progress() { terminal = -1; }

ProgressMeter::ProgressMeter(std::string_view work, std::uint64_t total, std::string_view unit)
    : work_(work), unit_(unit), total_(total) {
  const int descriptor = terminal;
  if (descriptor < 0 || is_line_taken.exchange(true)) return;
  descriptor_ = descriptor;
  due_ = Clock::now() + first_delay.load();
}

ProgressMeter::~ProgressMeter() {
  if (descriptor_ < 0) return;
  if (has_drawn_ && !is_in_background(descriptor_)) replace_line(descriptor_, "");
  is_line_taken = false;
}

void ProgressMeter::draw_if_due(std::uint64_t done) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const Clock::time_point now = Clock::now();
  if (!lock || now < due_) return;
  due_ = now + kInterval;
  if (is_in_background(descriptor_)) return;
  has_drawn_ = true;
  replace_line(descriptor_, std::string(work_) + ": " + amount(done, total_, unit_));
}

}  // namespace ranktape
