#include "sim/host.hpp"

#include <algorithm>
#include <utility>

namespace ranktape::sim {

Ticket Host::begin_wait(Origin origin, ThreadId id, Mark mark) {
  const Ticket wait = graph_.add(origin, mark);
  graph_.depend(wait, gate(origin, id), Order::edge);
  graph_.demand(wait);
  graph_.note_learnt(origin, wait);
  Thread& thread = threads_[id];
  thread.wait = wait;
  thread.wait_is_eager = mark == Mark::eager_wait;
  return wait;
}

void Host::pass_wait(Origin origin, Thread& thread) {
  if (!thread.wait_is_eager) {
    Ticket& lane_gate = lanes_[resolve(thread.lane)].gate;
    lane_gate = graph_.join(origin, lane_gate, thread.wait);
    thread.learnt = {};  // the wait followed it
  }
  thread.wait = {};
}

void Host::abandon_wait(ThreadId id) { graph_.cut_loose(std::exchange(threads_[id].wait, {})); }

void Host::learn(Origin origin, ThreadId id, Ticket finished) {
  if (!finished) return;
  const Ticket answer = graph_.add(origin, Mark::answer);
  graph_.depend(answer, finished, Order::edge);
  graph_.release(answer);
  graph_.demand(answer);
  graph_.note_learnt(origin, answer);
  Ticket& learnt = threads_[id].learnt;
  learnt = graph_.join(origin, learnt, answer);
}

void Host::drive(Origin origin, ThreadId id, std::int32_t device, std::uint32_t& lane) {
  Thread& thread = threads_[id];
  if (lane == kNoIndex) {
    if (!thread.is_driver && lanes_[resolve(thread.lane)].has_driver) {
      thread.lane = lanes_.size();
      lanes_.emplace_back();
    }
    lane = thread.lane;
  }
  const std::uint32_t from = resolve(thread.lane);
  const std::uint32_t to = resolve(lane);
  if (from != to && thread.is_driver) {
    lanes_[to].gate = graph_.join(origin, lanes_[to].gate, lanes_[from].gate);
    lanes_[from].merged_into = to;
  }
  thread.lane = to;
  thread.is_driver = lanes_[to].has_driver = true;
  if (device >= 0) lanes_by_device_[device] = to;
}

void Host::work_on(ThreadId id, std::int32_t device) {
  Thread& thread = threads_[id];
  if (thread.is_driver || lanes_by_device_.all().empty()) return;
  if (lanes_by_device_.find(device) == nullptr) {
    lanes_by_device_[device] = lanes_.size();
    lanes_.emplace_back();
  }
  thread.lane = lanes_by_device_[device];
}

std::vector<Ticket> Host::blockers_of_lane(std::uint32_t lane) const {
  lane = resolve(lane);
  std::vector<Ticket> blockers{lanes_[lane].gate};
  for (const auto& [id, thread] : threads_.all()) {
    // A helper thread that waits does not stop the one that issues collectives.
    if (thread.is_driver && resolve(thread.lane) == lane) blockers.push_back(thread.wait);
  }
  std::erase_if(blockers, [&](Ticket ticket) { return graph_.is_reached(ticket); });
  return blockers;
}

std::vector<Ticket> Host::blockers_of_thread(ThreadId id) const {
  const auto found = threads_.all().find(id);
  if (found == threads_.all().end()) return {};
  const Thread& thread = found->second;
  std::vector<Ticket> blockers = blockers_of_lane(thread.lane);
  if (!thread.is_driver && !graph_.is_reached(thread.wait)) blockers.push_back(thread.wait);
  return blockers;
}

bool Host::is_blocked() const {
  return std::any_of(threads_.all().begin(), threads_.all().end(),
                     [&](const auto& entry) { return !blockers_of_thread(entry.first).empty(); });
}

}  // namespace ranktape::sim
