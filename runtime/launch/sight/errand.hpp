// Runs work that may never return, such as a read from a dead file server, on a thread of its own.
#pragma once

#include <chrono>
#include <exception>
#include <future>
#include <optional>
#include <thread>

namespace ranktape {

template <class Result>
class Errand {
 public:
  // Nothing if the work throws or outlasts our patience, or if the previous work is still out.
  // The work may outlive its caller, so it must own all that it uses.
  template <class Work>
  std::optional<Result> run(std::chrono::milliseconds patience, Work work) {
    if (result_.valid() && !is_back(std::chrono::milliseconds(0))) return std::nullopt;
    try {
      std::packaged_task<Result()> task(std::move(work));
      result_ = task.get_future();
      std::thread(std::move(task)).detach();
      if (is_back(patience)) return result_.get();
    } catch (const std::exception&) {
      result_ = {};
    }
    return std::nullopt;
  }

 private:
  bool is_back(std::chrono::milliseconds patience) const {
    return result_.wait_for(patience) == std::future_status::ready;
  }

  std::future<Result> result_;
};

}  // namespace ranktape
