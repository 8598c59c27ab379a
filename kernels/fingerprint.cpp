// Highway compiles this file once for each target. Only its headers are used: Debian has no static
// library, and the recorder must bring no shared one into a job.
#include "kernels/fingerprint.hpp"

#include <cstring>

#include "kernels/fingerprint_terms.hpp"
#include "kernels/processor.hpp"

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fingerprint.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ranktape::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<std::uint64_t>;
using Halves = hn::Repartition<std::uint32_t, Words>;
using Bytes = hn::Repartition<std::uint8_t, Words>;
using Vector = hn::Vec<Words>;

constexpr std::size_t kLineBytes = 64;
// The processor's own prefetcher stops at the end of each page.
constexpr std::size_t kPrefetchBytes = 4096;

HWY_INLINE Vector stir(Vector bits, std::uint32_t factor) {
  return hn::Xor(bits, hn::MulEven(hn::BitCast(Halves(), bits), hn::Set(Halves(), factor)));
}

HWY_INLINE Vector swap_halves(Vector bits) {
  return hn::BitCast(Words(), hn::Shuffle2301(hn::BitCast(Halves(), bits)));
}

HWY_INLINE Vector word_terms(Vector words, Vector keys) {
  const Vector once = stir(hn::Xor(words, keys), kFirstFactor);
  const Vector twice = stir(swap_halves(once), kSecondFactor);
  const Vector thrice = stir(swap_halves(twice), kThirdFactor);
  return stir(swap_halves(thrice), kFourthFactor);
}

// The terms of as many whole lines as there are. Returns how many words that was.
std::size_t add_lines(const unsigned char* data, std::size_t bytes, std::uint64_t& sum) {
  constexpr std::size_t kLanes = hn::MaxLanes(Words());
  alignas(kLineBytes) std::uint64_t first_keys[kLanes];
  for (std::size_t lane = 0; lane < kLanes; ++lane) first_keys[lane] = key_of(lane);
  Vector keys = hn::Load(Words(), first_keys);
  Vector sums = hn::Zero(Words());
  std::size_t line = 0;
  for (; line + kLineBytes <= bytes; line += kLineBytes) {
    if (line + kPrefetchBytes < bytes) __builtin_prefetch(data + line + kPrefetchBytes, 0, 2);
    for (std::size_t part = 0; part < kLineBytes; part += kLanes * kWordBytes) {
      const Vector words = hn::BitCast(Words(), hn::LoadU(Bytes(), data + line + part));
      sums = hn::Add(sums, word_terms(words, keys));
      keys = hn::Add(keys, hn::Set(Words(), kLanes * kKeyStep));
    }
  }
  sum += hn::GetLane(hn::SumOfLanes(Words(), sums));
  return line / kWordBytes;
}

}  // namespace
}  // namespace ranktape::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ranktape::kernels {
namespace {

std::size_t add_nothing(const unsigned char* /*data*/, std::size_t /*bytes*/,
                        std::uint64_t& /*sum*/) {
  return 0;
}

template <auto add_first_words>
std::uint64_t fingerprint_with(const void* address, std::size_t bytes) {
  const auto* data = static_cast<const unsigned char*>(address);
  std::uint64_t sum = length_term(bytes);
  std::size_t index = add_first_words(data, bytes, sum);
  for (; index < bytes / kWordBytes; ++index) {
    std::uint64_t word = 0;
    std::memcpy(&word, data + index * kWordBytes, kWordBytes);
    sum += word_term(word, key_of(index));
  }
  if (bytes % kWordBytes != 0) sum += word_term(word_by_bytes(data, bytes, index), key_of(index));
  return sum;
}

}  // namespace

std::vector<FingerprintTarget> fingerprint_targets() {
  std::vector<FingerprintTarget> targets;
#if HWY_TARGETS & HWY_AVX3
  if (has_avx512()) targets.push_back({"avx512", fingerprint_with<N_AVX3::add_lines>});
#endif
#if HWY_TARGETS & HWY_AVX2
  if (has_avx2()) targets.push_back({"avx2", fingerprint_with<N_AVX2::add_lines>});
#endif
  targets.push_back({"scalar", fingerprint_with<add_nothing>});
  return targets;
}

std::uint64_t fingerprint(const void* data, std::size_t bytes) {
  static const auto best = fingerprint_targets().front().fingerprint;
  return best(data, bytes);
}

}  // namespace ranktape::kernels
#endif
