#include "properties/model/reference_plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace ranktape::model {
namespace {

class Planner {
 public:
  Planner(const Scenario& scenario, const Pairing& pairing)
      : scenario_(scenario),
        rules_(scenario.rules),
        pairing_(pairing),
        communicators_(pairing.communicators()) {}

  Plan plan() {
    plan_.actions.resize(scenario_.programs.size());
    for (const Site site : scenario_.sites()) {
      site_ = site;
      read(scenario_.at(site));
      const auto launch = pairing_.launches().find(site);
      if (launch != pairing_.launches().end()) read(launch->second);  // G2
    }
    return std::move(plan_);
  }

 private:
  void read(const Instruction& instruction) {
    const Item marker{.rank = instruction.rank, .streams = {stream_of(site_)}};
    Item work{.rank = instruction.rank, .streams = marker.streams, .is_work = true};
    std::vector<int>& record =
        records_[{site_.host, event_at(scenario_.programs[site_.host], site_.line)}];
    const auto await = [&](Clause clause, std::vector<int> items) {
      if (scenario_.keeps(clause)) act({.awaits_items = std::move(items)});
    };
    if (instruction.aborts()) act({.awaits_timeout = true});
    switch (instruction.op) {
      case Op::call:
        if (instruction.is_gloo_call()) act({.issues = {site_}});
        if (pairing_.is_local_copy(site_)) {
          work.waits = {founding_of(site_)};
          enqueue(work);
        }
        break;
      case Op::group_start:
      case Op::group_end:
      case Op::create:
      case Op::split:
      case Op::shrink:
      case Op::abort:
      case Op::destroy_stream:
      case Op::destroy_event: break;
      case Op::wait_gloo: {
        const int call = awaited_line(scenario_.programs[site_.host], site_.line);
        if (call >= 0 && scenario_.keeps("P9 wait"))
          act({.awaits_completion = Site{site_.host, call}});
        break;
      }
      case Op::finalize:
      case Op::destroy:
        if (!pairing_.refusals().contains(site_)) await("C4 wait", kernels_of(instruction));
        break;
      case Op::compute: enqueue(work); break;
      case Op::copy: {
        const int item = enqueue(work);
        const bool is_from_host = instruction.from != Memory::device;
        const bool is_to_host = instruction.to != Memory::device;
        if (is_from_host && is_to_host) {
          await("S6 between hosts", {item});
        } else if (instruction.is_async) {
          // S6 lets any copy with pageable memory block. The machine's choice is the one that CUDA
          // 11 promised.
          if (instruction.to == Memory::pageable) await("S6 pageable", {item});
        } else if (instruction.from == Memory::pageable) {
          await("S5 staged", plan_.items[item].follows);
        } else if (is_from_host || is_to_host) {
          await("S5 complete", {item});
        }
        break;
      }
      case Op::free:
        if (rules_.free_blocks) await("G12", items_of(instruction.rank));
        break;
      case Op::record_event: record = {enqueue(marker)}; break;
      case Op::wait_event:
        if (!record.empty() && scenario_.keeps("S3")) {
          enqueue({.rank = marker.rank, .streams = marker.streams, .follows = record});
        }
        break;
      case Op::sync_stream: await("S4 stream", {enqueue(marker)}); break;
      case Op::sync_event: await("S4 event", record); break;
      case Op::sync_device: {  // Clang 14 destroys this temporary at the end of its block
        await("S4 device", items_of(instruction.rank));
        break;
      }
      case Op::query_stream: await("S4 query", {enqueue(marker)}); break;
      case Op::query_event: await("S4 query", record); break;
    }
  }

  void read(const Launch& launch) {
    Action issue{.issues = launch.creations};
    LibraryWait meeting;
    for (const Site creation : launch.creations) {
      const Instruction& made = scenario_.at(creation);
      if (made.is_blocking && (made.op == Op::split ? scenario_.keeps("C2 everyone")
                                                    : scenario_.keeps("C1 blocking"))) {
        append(meeting.issues, communicators_.parties(creation));
      }
    }
    LibraryWait connecting;
    for (const Kernel& kernel : launch.kernels) {
      append(issue.issues, kernel);
      append(connecting.users, kernel);
      append(connecting.issues, connections_of(kernel));
    }
    // C1: for a non-blocking communicator, a background thread waits in the host's place.
    const bool host_waits = !launch.kernels.empty() && (seat_of(launch.kernels[0]).is_blocking ||
                                                        !scenario_.keeps("C1 background"));
    act(issue);
    act({.awaits_library = host_waits ? connecting : meeting});

    std::vector<int> room;
    for (const Kernel& kernel : launch.kernels) {
      const Instruction& first = scenario_.at(kernel[0]);
      const std::vector<int> earlier = kernels_of(first);
      if (rules_.queue_depth != 0 && earlier.size() >= rules_.queue_depth &&
          scenario_.keeps("M18")) {
        room.insert(room.end(), earlier.begin(), earlier.end() - rules_.queue_depth + 1);
      }
      if (host_waits) act({.awaits_library = {.users = connecting.users, .items = room}});
      Item item{.rank = first.rank,
                .calls = kernel,
                .follows = room,
                .waits = {connecting, founding_of(kernel[0])}};
      for (const Site call : kernel) item.streams.push_back(stream_of(call));
      if (!scenario_.keeps("G5")) item.streams.resize(1);
      enqueue(item);
    }
  }

  // C1: a program polls until a non-blocking creation has ended, but no tape shows where. So only
  // the work is known to wait for it.
  LibraryWait founding_of(Site user) const {
    const std::optional<Site>& creation = communicators_.seat(scenario_.at(user)).creation;
    if (!creation) return {};
    LibraryWait wait{{user}, communicators_.parties(*creation)};
    if (scenario_.at(*creation).op == Op::split) wait.users.push_back(*creation);
    return wait;
  }

  // M17
  std::vector<Site> connections_of(const Kernel& kernel) const {
    std::vector<Site> awaited;
    for (const Site call : kernel) {
      const Match& match = pairing_.matches().at(call);
      const bool blocks =
          is_message(call) ? rules_.peer_connect_blocks && scenario_.keeps("M17 peer")
                           : rules_.collective_connect_blocks && scenario_.keeps("M17 collective");
      if (blocks && match.earlier.empty()) append(awaited, match.partners);
    }
    return awaited;
  }

  int stream_of(Site site) const {
    if (!scenario_.keeps("S4 destroy")) return scenario_.at(site).stream;
    return stream_at(scenario_.programs[site.host], site.line);
  }

  bool streams_are_ordered(int one, int other) const {
    const auto is_blocking = [&](int stream) {
      const StreamKind kind = kStreams[stream % kStreamCount];
      return (kind == StreamKind::blocking && scenario_.keeps("S1 legacy")) ||
             (kind == StreamKind::per_thread && scenario_.keeps("S2"));
    };
    if (one == other) return scenario_.keeps("S1 order");
    return (one == kLegacyStream && is_blocking(other)) ||
           (other == kLegacyStream && is_blocking(one));
  }

  // Of two items on one device.
  bool must_follow(const Item& earlier, const Item& later) const {
    if (!later.calls.empty() && later.calls[0] < earlier.site && earlier.calls.empty() &&
        !scenario_.keeps("G2"))
      return false;
    for (const int one : earlier.streams) {
      for (const int other : later.streams) {
        if (streams_are_ordered(one, other)) return true;
      }
    }
    if (earlier.calls.empty() || later.calls.empty()) return false;
    return (&seat_of(earlier.calls) == &seat_of(later.calls) && scenario_.keeps("G9")) ||
           (rules_.implicit_launch_order && scenario_.keeps("G11")) ||
           (rules_.collectives_keep_order && has_collective(earlier) && has_collective(later) &&
            scenario_.keeps("G10 collectives"));
  }

  bool has_collective(const Item& item) const {
    return std::ranges::any_of(item.calls, [&](Site call) { return !is_message(call); });
  }
  bool is_message(Site call) const {
    return is_point_to_point(scenario_.at(call).signature.function);
  }
  const Seat& seat_of(const Kernel& kernel) const {
    return communicators_.seat(scenario_.at(kernel[0]));
  }

  std::vector<int> items_of(int rank) const {
    std::vector<int> found;
    for (int index = 0; index < std::ssize(plan_.items); ++index) {
      if (plan_.items[index].rank == rank) found.push_back(index);
    }
    return found;
  }

  // Those launched so far on the handle that `user` names.
  std::vector<int> kernels_of(const Instruction& user) const {
    std::vector<int> found = items_of(user.rank);
    std::erase_if(found, [&](int index) {
      const Kernel& calls = plan_.items[index].calls;
      return calls.empty() || scenario_.at(calls[0]).comm != user.comm;
    });
    return found;
  }

  int enqueue(Item item) {
    item.site = site_;
    for (const int earlier : items_of(item.rank)) {
      if (must_follow(plan_.items[earlier], item)) item.follows.push_back(earlier);
    }
    const int index = static_cast<int>(plan_.items.size());
    plan_.items.push_back(std::move(item));
    act({.enqueues = index});
    return index;
  }

  void act(Action action) {
    action.line = site_.line;
    plan_.actions[site_.host].push_back(std::move(action));
  }

  static void append(std::vector<Site>& sites, const std::vector<Site>& more) {
    sites.insert(sites.end(), more.begin(), more.end());
  }

  const Scenario& scenario_;
  const Rules& rules_;
  const Pairing& pairing_;
  const Communicators& communicators_;
  Plan plan_;
  Site site_;
  std::map<std::pair<int, int>, std::vector<int>>
      records_;  // by host and event: none, or the latest
};

}  // namespace

Plan plan_of(const Scenario& scenario, const Pairing& pairing) {
  return Planner(scenario, pairing).plan();
}

}  // namespace ranktape::model
