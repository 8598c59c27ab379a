#include "runtime/launch/status_display.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <sstream>

#include "check/text_page.hpp"
#include "check/words.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLogRowsMax = 24;
constexpr auto kLogIntervalMin = 1s;
constexpr auto kLogIntervalMax = 64s;
constexpr winsize kUsualSize{.ws_row = 24, .ws_col = 80};

}  // namespace

StatusDisplay::StatusDisplay() : is_terminal_(can_redraw(STDERR_FILENO)) { hide_progress(); }

void StatusDisplay::show(const Status& status, bool is_last) {
  if (is_terminal_) {
    redraw(status);
  } else {
    log(status, is_last);
  }
}

// A line that folds, or one that scrolls away, could not be found again. So none may.
void StatusDisplay::redraw(const Status& status) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 2 || size.ws_col < 2) {
    size = kUsualSize;
  }
  std::string frame = rows_drawn_ == 0 ? "" : fmt::format("\r\x1b[{}A", rows_drawn_);
  std::istringstream lines(printable(status.headline) + "\n" +
                           render_groups(status.groups, size.ws_row - 2));
  rows_drawn_ = 0;
  for (std::string line; std::getline(lines, line); ++rows_drawn_) {
    frame += shortened(line, size.ws_col - 1) + "\x1b[K\n";
  }
  std::cerr << frame + "\x1b[J";
}

// Mere progress is logged ever more rarely. A wait that begins or ends is logged at once.
void StatusDisplay::log(const Status& status, bool is_last) {
  std::set<std::string> groups;
  std::set<std::string> waits;
  std::vector<GroupStatus> changed;
  for (const GroupStatus& group : status.groups) {
    const std::string name = fmt::format("{} {}", group.name, rank_list(group.members));
    const std::string wait = group.is_held_up() ? group.wait : "";
    const std::string state =
        fmt::format("{} {} {} {} {}", name, group.collectives, group.messages, group.latest, wait);
    if (!logged_groups_.contains(state)) changed.push_back(group);
    groups.insert(state);
    if (!wait.empty()) waits.insert(fmt::format("{} {}", name, wait));
  }
  const bool has_new_headline = status.headline != logged_headline_;
  if (changed.empty() && !has_new_headline) return;
  const bool is_urgent = has_new_headline || waits != logged_waits_;
  const Clock::time_point now = Clock::now();
  if (!is_last && now - logged_at_ < (is_urgent ? kLogIntervalMin : log_interval_)) return;

  std::cerr << fmt::format("{:%H:%M:%S} {}\n{}", fmt::localtime(std::time(nullptr)),
                           printable(status.headline), render_groups(changed, kLogRowsMax));
  logged_at_ = now;
  log_interval_ = std::clamp<Clock::duration>(log_interval_ * 2, kLogIntervalMin, kLogIntervalMax);
  logged_headline_ = status.headline;
  logged_groups_ = std::move(groups);
  logged_waits_ = std::move(waits);
}

}  // namespace ranktape
