#include "kernels/twins.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/replay_module.hpp"

namespace ranktape::kernels {
namespace {

template <class... Pointees>
void reach(HostView view, Pointees*&... pointers) {
  ((pointers = pointers != nullptr ? static_cast<Pointees*>(view(pointers)) : nullptr), ...);
}

void run(Fill fill, HostView view) {
  reach(view, fill.data, fill.signal.cell);
  fill_share(fill, 0, 1);
}

void run(Verify verify, HostView view) {
  reach(view, verify.data, verify.tally, verify.signal.cell);
  const Tally share = verify_share(verify, 0, 1);
  std::atomic_ref(verify.tally->digest) += share.digest;
  std::atomic_ref(verify.tally->wrong) += share.wrong;
  const std::atomic_ref first(verify.tally->first_wrong);
  for (std::uint64_t seen = first; share.first_wrong < seen;) {
    first.compare_exchange_weak(seen, share.first_wrong);
  }
}

void run(Delay delay, HostView /*view*/) { hold(delay); }

void run(Gate gate, HostView view) {
  reach(view, gate.awaited, gate.release, gate.state);
  hold(gate);
}

template <class Parameters>
std::function<void()> bind(void* const* arguments, HostView view) {
  return
      [parameters = *static_cast<const Parameters*>(arguments[0]), view] { run(parameters, view); };
}

constexpr std::array kTwins{
    Twin{kFillKernel, false, bind<Fill>},
    Twin{kVerifyKernel, false, bind<Verify>},
    Twin{kDelayKernel, true, bind<Delay>},
    Twin{kGateKernel, true, bind<Gate>},
};

}  // namespace

const Twin* find_twin(std::string_view name) {
  const auto* found = std::ranges::find(kTwins, name, &Twin::name);
  return found == kTwins.end() ? nullptr : found;
}

}  // namespace ranktape::kernels
