// Which waits have become hangs, and the findings that only a hang allows.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "check/waits.hpp"

namespace ranktape {

inline constexpr std::uint64_t kOneSecondUs = 1'000'000;
// Someone who interrupts a job after a wait this long probably wants to know about it.
inline constexpr std::uint64_t kNoteworthyUs = 5 * kOneSecondUs;

class Hangs {
 public:
  Hangs(const Evidence& evidence, const std::vector<Wait>& all_waits);

  const std::vector<Wait>& waits;

  // When a waiter timed out, or the user's limit passed, here or in a wait that depends on this
  // one. A rank that is merely slow never gets that far.
  std::optional<std::uint64_t> hung_us(const Wait& wait) const;
  // The wait in the store, or else a collective, if the rank is in any.
  const Wait* own_wait(const History* history) const;

 private:
  void mark_hung(const Wait& first, std::uint64_t time_us);

  std::map<const History*, const Wait*> own_waits_;
  std::map<const Wait*, std::uint64_t> hung_us_;
};

// Ranks that are alive, wait for nobody, and do not come. Each returns whether it found any.
bool find_stalled_ranks(const Evidence& evidence, const Hangs& hangs, bool may_await_message,
                        Diagnosis& diagnosis);

// Cycles that the machine cannot close, since they pass through the store or through C++.
bool find_mutual_waits(const Evidence& evidence, const Hangs& hangs, Diagnosis& diagnosis);

}  // namespace ranktape
