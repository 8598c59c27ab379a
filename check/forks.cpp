#include "check/forks.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "check/sites.hpp"

namespace ranktape {
namespace {

std::string_view unqualified(const Frame& frame) {
  return std::string_view(frame.function).substr(frame.function.rfind('.') + 1);
}

bool is_private(const Frame& frame) { return unqualified(frame).starts_with('_'); }

}  // namespace

bool is_plumbing(const Frame& frame) {
  static constexpr std::array<std::string_view, 9> kNames{
      "_wrapped_call_impl", "_call_impl", "inner",     "wrapper", "decorate_context",
      "__call__",           "_fn",        "__enter__", "__exit__"};
  return std::ranges::count(kNames, unqualified(frame)) > 0;
}

std::string step_apart(const Catalog& catalog, Ref<Stack> stack, Ref<Stack> rival) {
  const std::vector<Ref<Frame>>& own = catalog[stack].frames;
  const std::vector<Ref<Frame>>& other = catalog[rival].frames;
  // Files are not compared, since each machine may install a package elsewhere.
  auto [fork, rival_fork] = std::mismatch(own.rbegin(), own.rend(), other.rbegin(), other.rend(),
                                          [&](Ref<Frame> one, Ref<Frame> two) {
                                            return catalog[one].line == catalog[two].line &&
                                                   catalog[one].function == catalog[two].function;
                                          });
  if (fork == own.rend() || rival_fork == other.rend() || catalog[*fork].is_user) return "";
  // One function went on at different lines, or one line called different functions.
  const bool is_one_function = catalog[*fork].function == catalog[*rival_fork].function;
  std::string step;
  for (auto at = is_one_function ? std::next(fork) : fork; at != own.rend(); ++at) {
    const Frame& frame = catalog[*at];
    if (frame.is_user) break;
    if (is_plumbing(frame) || frame.function.find("<locals>") != std::string::npos) continue;
    // A private name says little, so the first public one under it follows.
    if (!is_private(frame)) return step.empty() ? frame.function : step + " -> " + frame.function;
    if (step.empty()) step = frame.function;
  }
  return step.empty() ? catalog[*fork].function : step;
}

void add_site_apart(Finding& finding, const Evidence& evidence, const CallView& call,
                    Ref<Stack> rival, std::string label, bool is_primary) {
  Finding alone;
  add_site(alone, evidence, call, std::move(label), is_primary);
  if (alone.sites.empty()) return;
  Site& site = alone.sites.front();
  site.step = step_apart(evidence.catalog, call.stack, rival);
  const auto same = std::ranges::find_if(finding.sites, [&](const Site& each) {
    return each.line == site.line && each.file == site.file && each.label == site.label &&
           each.step == site.step;
  });
  if (same == finding.sites.end()) return finding.sites.push_back(std::move(site));
  const auto place = std::ranges::lower_bound(same->ranks, call.rank);
  if (place == same->ranks.end() || *place != call.rank) same->ranks.insert(place, call.rank);
}

}  // namespace ranktape
