#include "sim/schedule.hpp"

#include <array>
#include <charconv>

#include "sim/random.hpp"

namespace ranktape {
namespace {

// Their order is the order of the bits in a schedule string.
constexpr std::array kFlags{&Rules::collectives_wait_for_all,
                            &Rules::peer_connect_blocks,
                            &Rules::collective_connect_blocks,
                            &Rules::implicit_launch_order,
                            &Rules::free_blocks,
                            &Rules::collectives_keep_order,
                            &Rules::slots_go_in_order};
constexpr std::size_t kFirstVersionFlags = 5;
constexpr std::uint64_t kChangePointsMax = 1000;

template <class Number>
bool take_number(std::string_view& text, Number& number) {
  if (!text.starts_with('-')) return false;
  const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

bool has_fitting_choices(const Schedule& schedule) {
  const std::vector<std::uint64_t>& choices = schedule.choices;
  switch (schedule.strategy) {
    case Strategy::uniform:
    case Strategy::stragglers: return choices.empty();
    case Strategy::priorities:
      return choices.size() == 2 && choices[0] <= kChangePointsMax && choices[1] > 0;
    case Strategy::hold: return choices.size() == 2;
    case Strategy::path: return true;
  }
  return false;
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  const Rules& rules = schedule.rules;
  std::uint64_t flags = 0;
  for (std::size_t bit = 0; bit < kFlags.size(); ++bit) {
    flags |= std::uint64_t{rules.*kFlags[bit]} << bit;
  }
  const bool fits_first_version =
      schedule.strategy == Strategy::uniform && flags >> kFirstVersionFlags == 0;
  std::string text = "v1";
  if (!fits_first_version) text = {'v', '2', static_cast<char>(schedule.strategy)};
  std::vector<std::uint64_t> numbers{schedule.seed, flags, rules.send_buffer_bytes,
                                     rules.queue_depth, rules.kernel_slots};
  numbers.insert(numbers.end(), schedule.choices.begin(), schedule.choices.end());
  for (const std::uint64_t number : numbers) {
    text += '-';
    text += std::to_string(number);
  }
  return text;
}

std::optional<Schedule> parse_schedule(std::string_view text) {
  Schedule schedule;
  std::size_t flag_count = kFlags.size();
  if (text.starts_with("v1")) {
    flag_count = kFirstVersionFlags;
    text.remove_prefix(2);
  } else if (text.starts_with("v2") && text.size() > 2) {
    schedule.strategy = static_cast<Strategy>(text[2]);
    text.remove_prefix(3);
  } else {
    return std::nullopt;
  }
  Rules& rules = schedule.rules;
  std::uint64_t flags = 0;
  bool is_whole = take_number(text, schedule.seed) && take_number(text, flags) &&
                  take_number(text, rules.send_buffer_bytes) &&
                  take_number(text, rules.queue_depth) && take_number(text, rules.kernel_slots);
  while (is_whole && !text.empty()) is_whole = take_number(text, schedule.choices.emplace_back());
  if (!is_whole || flags >> flag_count != 0 || !has_fitting_choices(schedule)) return std::nullopt;
  for (std::size_t bit = 0; bit < kFlags.size(); ++bit)
    rules.*kFlags[bit] = (flags >> bit & 1U) != 0;
  return schedule;
}

Rules rules_of_seed(std::uint64_t seed) {
  if (seed == 0) return {.send_buffer_bytes = kUsualSendBufferBytes};
  constexpr std::uint64_t kStream = 0x72756c6573;  // apart from the draws that pick steps
  Random random(hash_of(seed, kStream));
  Rules rules;
  rules.send_buffer_bytes =
      random.among<std::uint64_t>({0, 0, 4096, kUsualSendBufferBytes, 8 * kUsualSendBufferBytes});
  rules.collectives_wait_for_all = random.below(2) == 0;
  rules.collective_connect_blocks = random.below(2) == 0;
  rules.free_blocks = random.below(2) == 0;
  rules.queue_depth = random.among<std::uint32_t>({0, 0, 0, 1, 2, 16});
  rules.kernel_slots = random.among<std::uint32_t>({0, 0, 1, 1, 2, 4});
  rules.slots_go_in_order = rules.kernel_slots > 0;
  return rules;
}

}  // namespace ranktape
