#include "sim/schedule.hpp"

#include <array>
#include <charconv>

namespace ranktape {
namespace {

constexpr std::string_view kPrefix = "v1";

// Their order is the order of the bits in a schedule string.
constexpr std::array kFlags{&Rules::collectives_wait_for_all, &Rules::peer_connect_blocks,
                            &Rules::collective_connect_blocks, &Rules::implicit_launch_order,
                            &Rules::free_blocks};

template <class Number>
bool take_number(std::string_view& text, Number& number) {
  if (!text.starts_with('-')) return false;
  const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  const Rules& rules = schedule.rules;
  std::uint64_t flags = 0;
  for (std::size_t bit = 0; bit < kFlags.size(); ++bit) {
    flags |= std::uint64_t{rules.*kFlags[bit]} << bit;
  }
  std::string text(kPrefix);
  for (const std::uint64_t number :
       {schedule.seed, flags, rules.send_buffer_bytes, std::uint64_t{rules.queue_depth},
        std::uint64_t{rules.kernel_slots}}) {
    text += '-';
    text += std::to_string(number);
  }
  return text;
}

std::optional<Schedule> parse_schedule(std::string_view text) {
  if (!text.starts_with(kPrefix)) return std::nullopt;
  text.remove_prefix(kPrefix.size());
  Schedule schedule;
  Rules& rules = schedule.rules;
  std::uint64_t flags = 0;
  const bool is_whole = take_number(text, schedule.seed) && take_number(text, flags) &&
                        take_number(text, rules.send_buffer_bytes) &&
                        take_number(text, rules.queue_depth) &&
                        take_number(text, rules.kernel_slots) && text.empty();
  if (!is_whole || flags >> kFlags.size() != 0) return std::nullopt;
  for (std::size_t bit = 0; bit < kFlags.size(); ++bit)
    rules.*kFlags[bit] = (flags >> bit & 1U) != 0;
  return schedule;
}

}  // namespace ranktape
