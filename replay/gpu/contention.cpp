#include "replay/gpu/contention.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "replay/gpu/buffers.hpp"
#include "sim/machine.hpp"

namespace ranktape::gpu {
namespace {

// Follows the fills and verifies through the machine. A verify's time is its launch's last step,
// plus one.
class Watch : public Observer {
 public:
  Watch(const Script& script, Contention& found) : script_(script), found_(found) {}

  struct Kernel {
    std::size_t call = 0;
    std::size_t verify_time = 0;
    bool is_fill = false;
  };

  Origin add(Kernel kernel) {
    kernels_.push_back(kernel);
    return {0, script_.steps.size() + kernels_.size() - 1};
  }

 private:
  // For each stream, the time of its latest verify that is known to be over.
  using Clock = std::vector<std::size_t>;

  struct Point {
    Clock clock;
    std::vector<Ticket> followers;
    const Kernel* kernel = nullptr;
  };

  // The calls of one stream that have used one range.
  struct Users {
    std::size_t latest_time = 0;
    std::vector<const Kernel*> unharmed;
  };
  struct Device {
    std::map<std::tuple<std::uint64_t, std::uint64_t, std::size_t>, Users> ranges;  // and stream
    std::uint64_t longest = 0;
  };

  static std::uint64_t key_of(Ticket ticket) {
    return std::uint64_t{ticket.slot} << 32U | ticket.generation;
  }

  // Nothing runs until all is submitted, so a point that is already reached has nothing to pass on.
  void on_edge(Ticket before, Ticket after) override {
    points_[key_of(before)].followers.push_back(after);
  }

  void on_step_created(const Step& step) override {
    if (step.origin.event < script_.steps.size()) return;
    points_[key_of(step.ticket)].kernel = &kernels_[step.origin.event - script_.steps.size()];
  }

  void on_reached(Ticket ticket, Origin /*origin*/) override {
    auto node = points_.extract(key_of(ticket));
    if (!node) return;
    Point& point = node.mapped();
    if (point.kernel != nullptr) run(*point.kernel, point.clock);
    for (const Ticket follower : point.followers) {
      Clock& clock = points_[key_of(follower)].clock;
      clock.resize(std::max(clock.size(), point.clock.size()));
      for (std::size_t at = 0; at < point.clock.size(); ++at) {
        clock[at] = std::max(clock[at], point.clock[at]);
      }
    }
  }

  void run(const Kernel& kernel, Clock& clock) {
    const std::size_t stream =
        streams_.try_emplace(script_.call_at(kernel.call).stream, streams_.size()).first->second;
    clock.resize(streams_.size());
    if (!kernel.is_fill) {
      clock[stream] = kernel.verify_time;
      return;
    }
    const auto [send, receive] = buffers_of(script_, kernel.call);
    std::vector<Buffer> used{send, receive};
    std::erase_if(used, [](const Buffer& each) { return each.address == 0 || each.bytes == 0; });
    Device& device = devices_[script_.device_at(kernel.call)];
    for (const Buffer& buffer : used) contend(kernel, buffer, clock, device);
    for (const Buffer& buffer : used) {
      Users& users = device.ranges[{buffer.address, buffer.end(), stream}];
      users.latest_time = std::max(users.latest_time, kernel.verify_time);
      users.unharmed.push_back(&kernel);
      device.longest = std::max(device.longest, buffer.bytes);
    }
  }

  void contend(const Kernel& fill, const Buffer& buffer, const Clock& clock, Device& device) {
    const std::uint64_t lowest = buffer.address - std::min(buffer.address, device.longest);
    const auto last = device.ranges.lower_bound({buffer.end(), 0, 0});
    for (auto each = device.ranges.lower_bound({lowest, 0, 0}); each != last; ++each) {
      const auto [begin, end, stream] = each->first;
      Users& users = each->second;
      if (end <= buffer.address || users.latest_time <= clock[stream]) continue;
      found_.is_contended[fill.call] = true;
      while (!users.unharmed.empty() && users.unharmed.back()->verify_time > clock[stream]) {
        found_.is_contended[users.unharmed.back()->call] = true;
        users.unharmed.pop_back();
      }
    }
  }

  const Script& script_;
  Contention& found_;
  std::deque<Kernel> kernels_;
  std::unordered_map<std::uint64_t, Point> points_;
  std::map<StreamId, std::size_t> streams_;
  std::map<std::int32_t, Device> devices_;
};

std::vector<std::size_t> find_shared_inputs(const Script& script) {
  std::vector<std::size_t> input_of(script.steps.size());
  std::iota(input_of.begin(), input_of.end(), 0);
  for (const Launch& launch : script.launches) {
    std::map<std::tuple<StreamId, std::uint64_t, std::uint64_t>, std::size_t> firsts;
    for (const std::size_t step : launch.calls) {
      const Call& call = script.call_at(step);
      const Buffer sent = buffers_of(script, step).send;
      if (call.signature.function != Function::send || sent.address == 0) continue;
      input_of[step] =
          firsts.try_emplace({call.stream, sent.address, sent.bytes}, step).first->second;
    }
  }
  return input_of;
}

}  // namespace

Contention find_contention(const Script& script) {
  Contention found{std::vector<bool>(script.steps.size()), find_shared_inputs(script)};
  std::vector<std::size_t> verify_times(script.steps.size());
  for (const Launch& launch : script.launches) {
    for (const std::size_t call : launch.calls) verify_times[call] = launch.end + 1;
  }

  Watch watch(script, found);
  Machine machine({}, Release::at_once, &watch);
  const ProcessId process = machine.add_process();
  auto launch = script.launches.begin();
  for (std::size_t step = 0; step < script.steps.size(); ++step) {
    const Event& event = *script.steps[step];
    const auto add_kernel = [&](std::size_t call, bool is_fill) {
      machine.submit(watch.add({call, verify_times[call], is_fill}), event.thread,
                     Work{script.call_at(call).stream});
    };
    if (const auto* made = event.as<StreamCreate>()) {
      machine.submit({process, step}, event.thread, StreamCreate{made->stream, made->device});
    } else if (!is_nccl_event(event)) {
      machine.submit({process, step}, event.thread, event.body);
    } else if (event.as<Call>() != nullptr && found.input_of[step] == step) {
      add_kernel(step, true);
    }
    if (launch == script.launches.end() || launch->end != step) continue;
    for (const std::size_t call : launch++->calls) add_kernel(call, false);
  }
  while (!machine.enabled().empty()) machine.finish(machine.take(machine.enabled().size() - 1));

  for (const Launch& each : script.launches) {
    for (const std::size_t call : each.calls) {
      found.is_contended[call] =
          found.is_contended[found.input_of[call]] || overlaps_itself(script, call);
    }
  }
  return found;
}

}  // namespace ranktape::gpu
