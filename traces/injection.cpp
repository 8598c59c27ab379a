#include "traces/injection.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <map>
#include <stdexcept>

#include "traces/hash.hpp"

namespace ranktape {
namespace {

constexpr std::array<std::string_view, 3> kKindNames{"kill", "stall", "fail"};
constexpr std::string_view kEarlyCalls = "1-10";
constexpr double kStallSecondsMax = 1e6;

using Settings = std::map<std::string_view, std::string_view>;

[[noreturn]] void refuse(std::string_view text, const std::string& why) {
  throw std::invalid_argument("'" + std::string(text) + "' " + why);
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

Settings settings_in(std::string_view text) {
  Settings settings;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    const std::string_view setting = text.substr(begin, end - begin);
    const std::string_view name = setting.substr(0, setting.find('='));
    if (name == setting || (name != "rank" && name != "call" && name != "seconds")) {
      refuse(setting, "is not rank=R, call=N or seconds=S");
    }
    if (!settings.emplace(name, setting.substr(name.size() + 1)).second) {
      refuse(name, "is given twice");
    }
    begin = end + 1;
  }
  return settings;
}

// None unless the whole range lies between the limits.
std::optional<std::uint64_t> pick(std::string_view range, std::uint64_t draw, std::uint64_t least,
                                  std::uint64_t most) {
  const std::size_t dash = range.find('-');
  const auto first = number_in<std::uint64_t>(range.substr(0, dash));
  const auto last =
      dash == std::string_view::npos ? first : number_in<std::uint64_t>(range.substr(dash + 1));
  if (!first || !last || *first < least || *last < *first || *last > most) return std::nullopt;
  return *first + draw % (*last - *first + 1);
}

std::string_view prefix_of(InjectionStage stage) {
  return stage == InjectionStage::planned ? "to be injected: " : "injected: ";
}

}  // namespace

Injection choose_injection(std::string_view text, std::uint64_t seed, std::int32_t ranks) {
  const std::size_t colon = text.find(':');
  const std::string_view kind = text.substr(0, colon);
  Settings settings;
  if (colon != std::string_view::npos) settings = settings_in(text.substr(colon + 1));
  const auto draw = [seed](std::string_view what) { return hash_mix(hash_text(what), seed); };

  std::size_t index = std::find(kKindNames.begin(), kKindNames.end(), kind) - kKindNames.begin();
  if (kind == "any") index = draw("kind") % kKindNames.size();
  if (index == kKindNames.size()) refuse(kind, "is not kill, stall, fail or any");
  Injection injection{static_cast<Injection::Kind>(index)};

  const std::string all_ranks = "0-" + std::to_string(ranks - 1);
  settings.emplace("rank", all_ranks);
  const auto rank = pick(settings["rank"], draw("rank"), 0, ranks - 1);
  if (!rank) refuse(settings["rank"], "is no rank or range within " + all_ranks);
  injection.rank = static_cast<std::int32_t>(*rank);

  settings.emplace("call", kEarlyCalls);
  const auto call = pick(settings["call"], draw("call"), 1, ~std::uint64_t{0});
  if (!call) refuse(settings["call"], "is no call or range of calls; they count from 1");
  injection.call = *call;

  if (settings.contains("seconds")) {
    if (kind != "stall" && kind != "any") refuse(kind, "takes no seconds; a stall does");
    const double seconds = number_in<double>(settings["seconds"]).value_or(0);
    const bool is_valid = seconds > 0 && seconds <= kStallSecondsMax;
    if (!is_valid) refuse(settings["seconds"], "is no time above 0 and up to 1000000 seconds");
    if (injection.kind == Injection::Kind::stall) injection.seconds = seconds;
  }
  return injection;
}

std::string to_string(const Injection& injection) {
  std::string text(kKindNames.at(static_cast<std::size_t>(injection.kind)));
  text += ":rank=" + std::to_string(injection.rank) + ",call=" + std::to_string(injection.call);
  if (!injection.seconds) return text;
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), &digits.back(), *injection.seconds);
  return text + ",seconds=" + digits.data();
}

std::optional<Injection> parse_injection(std::string_view text) {
  try {
    const Injection injection = choose_injection(text, 0, std::numeric_limits<std::int32_t>::max());
    return to_string(injection) == text ? std::optional(injection) : std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

Notice notice_of(const Injection& injection, InjectionStage stage) {
  return {std::string(prefix_of(stage)) + to_string(injection)};
}

std::optional<Injection> injection_in(const Notice& notice, InjectionStage stage) {
  if (!notice.what.starts_with(prefix_of(stage))) return std::nullopt;
  return parse_injection(std::string_view(notice.what).substr(prefix_of(stage).size()));
}

bool is_hit_by(const Tape& tape, EventIndex index, Injection::Kind kind) {
  for (EventIndex next = index + 1; next < tape.events.size(); ++next) {
    if (tape.events[next].thread != tape.events[index].thread) continue;
    const auto* notice = tape.events[next].as<Notice>();
    if (notice == nullptr) return false;
    if (const auto hit = injection_in(*notice, InjectionStage::fired)) return hit->kind == kind;
  }
  return false;
}

}  // namespace ranktape
