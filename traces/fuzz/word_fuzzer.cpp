// The parsers of single words: file names, schedule strings, and lists of ranks and of GPUs.
#include <algorithm>
#include <cstdlib>

#include "check/words.hpp"
#include "runtime/virtual/device/visibility.hpp"
#include "sim/schedule.hpp"
#include "traces/import/file_names.hpp"
#include "traces/import/limits.hpp"

using namespace ranktape;

namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Ranges are spelled out, so millions of ranks would take most of the fuzzer's time.
bool has_long_range(std::string_view text) {
  for (std::size_t dash = 0; (dash = text.find('-', dash + 1)) != std::string_view::npos;) {
    if (std::min(text.find_first_not_of("0123456789 ", dash + 1), text.size()) > dash + 4) {
      return true;
    }
  }
  return false;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr int kGpus = 8;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto rank = imports::rank_of(text)) require(*rank >= 0 && *rank < imports::kRanksMax);
  if (const auto schedule = parse_schedule(text)) {
    require(parse_schedule(to_string(*schedule)) == schedule);
  }
  if (const auto ranks = has_long_range(text) ? std::nullopt : parse_rank_list(text)) {
    require(*ranks == sorted(*ranks));
  }
  require(device::parse_visible_devices(text, kGpus).size() <= kGpus);
  const std::string shown = printable(text);
  require(std::none_of(shown.begin(), shown.end(), [](char each) { return each == '\x1b'; }));
  return 0;
}
