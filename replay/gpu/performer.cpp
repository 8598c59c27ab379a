#include "replay/gpu/performer.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <future>
#include <list>

#include "replay/gpu/communication.hpp"
#include "replay/gpu/pacer.hpp"
#include "replay/gpu/turns.hpp"

namespace ranktape::gpu {
namespace {

// How long other threads wait for a step that may be blocked on them. The tape marks the return of
// a call that is meant to block, so that needs only a head start. A launch has no Return, and
// blocks rarely (M17, M18).
constexpr std::chrono::milliseconds kHeadStart{2};
constexpr std::chrono::milliseconds kLaunchPatience{200};

template <class Body, class... Kinds>
constexpr bool kIsOneOf = (std::is_same_v<Body, Kinds> || ...);

// An aborted communicator is not to be used, and its errors are no news.
void stand_aside_if_aborting(const Board& board) {
  while (board.process().must_abort) std::this_thread::sleep_for(std::chrono::seconds(1));
}

// At once: exit handlers would wait for the work that cannot finish.
[[noreturn]] void fail(const Board& board, const std::string& cause) {
  static std::mutex first_only;
  stand_aside_if_aborting(board);
  first_only.lock();
  board.process().error.set(cause);
  std::_Exit(EXIT_FAILURE);
}

void meet(const Board& board, Phase reached) {
  board.process().phase = reached;
  poll_until([&] { return board.process().phase != reached; });
}

class Performer {
 public:
  Performer(const Trial& trial, const Seating& seating, std::size_t process, const Board& board)
      : script_(trial.plan.scripts.processes[process]),
        board_(board),
        api_(load_libraries()),
        devices_(api_, script_, seating.processes[process], board.cells()),
        payloads_(api_, trial, process, devices_, board, seating.sharers),
        pacer_(trial, process, devices_, board),
        communication_(api_, script_, devices_, payloads_, board) {
    // The process that makes an id also serves its rendezvous, so the supervisor cannot.
    for (const std::size_t id : script_.unique_ids) {
      api_.check(api_.ncclGetUniqueId(&board.unique_ids[id]));
    }
  }

  // The process then waits to be killed, since a peer's kernel may still be reading its memory.
  void abort_when_told() {
    poll_until([&] { return board_.process().must_abort.load(); });
    communication_.abort_all();
    board_.process().has_aborted = true;
  }

  void run() {
    std::map<ThreadId, std::vector<std::size_t>> steps;
    for (std::size_t at = 0; at < script_.steps.size(); ++at) {
      steps[script_.steps[at]->thread].push_back(at);
    }
    // A thread starts at its first turn, since some jobs make new ones for every iteration.
    std::list<std::future<void>> threads;
    for (std::size_t at = 0; at < script_.steps.size(); ++at) {
      const std::vector<std::size_t>& own = steps[script_.steps[at]->thread];
      if (own.front() != at) continue;
      turns_.await(at);
      threads.remove_if([](const std::future<void>& thread) {
        return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      try {
        threads.push_back(std::async(std::launch::async, [this, &own] { run_thread(own); }));
      } catch (const std::system_error& error) {
        fail_in(at, error);  // unwinding would wait for the other threads
      }
    }
    threads.clear();  // joins them
    devices_.synchronize_all();
    board_.process().tally = payloads_.read_tally();
  }

 private:
  void run_thread(const std::vector<std::size_t>& steps) {
    OpenGroup group;
    for (const std::size_t step : steps) {
      const Event& event = *script_.steps[step];
      turns_.await(step);
      stand_aside_if_aborting(board_);
      board_.mark(step, StepState::begun);
      try {
        std::visit([&](const auto& body) { reissue(body, step, group); }, event.body);
      } catch (const std::exception& error) {
        fail_in(step, error);
      }
      if (event.as<Call>() == nullptr) board_.mark(step, StepState::done);
      if (!turns_.end(step) && (event.as<Call>() != nullptr || event.as<GroupEnd>() != nullptr)) {
        board_.process().was_overtaken = true;
      }
    }
  }

  template <class Body>
  void reissue(const Body& body, std::size_t step, OpenGroup& group) {
    if constexpr (std::is_same_v<Body, Call>) pacer_.hold_up(step);
    if constexpr (kIsOneOf<Body, Call, GroupEnd, QueryDone>) {
      turns_.yield_after(kLaunchPatience);
    } else if constexpr (kIsOneOf<Body, CommCreate, CommSplit, CommShrink, CommEnd, Synchronize,
                                  Copy, Free>) {
      turns_.yield_after(kHeadStart);
    }

    if constexpr (std::is_same_v<Body, Call>) {
      communication_.call(step, group);
    } else if constexpr (std::is_same_v<Body, GroupStart>) {
      communication_.start_group(group);
    } else if constexpr (std::is_same_v<Body, GroupEnd>) {
      communication_.end_group(group);
    } else if constexpr (requires { communication_.reissue(body); }) {
      communication_.reissue(body);
    } else if constexpr (requires { devices_.reissue(body); }) {
      devices_.reissue(body);
    }
  }

  [[noreturn]] void fail_in(std::size_t step, const std::exception& error) const {
    fail(board_, fmt::format("rank {} failed in {}: {}", script_.rank_at(step),
                             script_.describe(step), error.what()));
  }

  const Script& script_;
  const Board& board_;
  Libraries api_;
  Devices devices_;
  Payloads payloads_;
  Pacer pacer_;
  Communication communication_;
  Turns turns_;
};

}  // namespace

void perform(const Trial& trial, const Seating& seating, std::size_t process, const Board& board) {
  std::optional<Performer> performer;  // no failure may destroy it under the other threads
  try {
    configure_libraries(seating, process);
    performer.emplace(trial, seating, process, board);
    std::thread(&Performer::abort_when_told, &*performer).detach();
    meet(board, Phase::ready);
    performer->run();
    meet(board, Phase::finished);  // a peer may still be reading what this process sent
    std::exit(EXIT_SUCCESS);       // with exit handlers, so that a recorder closes its tape
  } catch (const std::exception& error) {
    const std::int32_t rank = trial.plan.scripts.processes[process].worker->rank;
    fail(board, fmt::format("rank {} failed: {}", rank, error.what()));
  }
}

}  // namespace ranktape::gpu
