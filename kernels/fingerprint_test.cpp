#include "kernels/fingerprint.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "kernels/fingerprint_grid.hpp"

namespace ranktape::kernels {
namespace {

using Bytes = std::vector<unsigned char>;
using Range = std::span<const unsigned char>;
using Values = std::vector<std::uint64_t>;

// docs/fingerprints.md, word for word. It shares no code with the kernels.
std::uint64_t by_definition(Range data) {
  const auto mix = [](std::uint64_t x) {
    x ^= (x & 0xffffffff) * 0x6a09e666;
    for (const std::uint64_t factor : {0xbb67ae86U, 0x3c6ef372U, 0xa54ff53aU}) {
      x = x << 32 | x >> 32;
      x ^= (x & 0xffffffff) * factor;
    }
    return x;
  };
  std::uint64_t sum = mix(data.size() ^ 0x510e527fade682d1);
  for (std::size_t i = 0; 8 * i < data.size(); ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &data[8 * i], std::min<std::size_t>(8, data.size() - 8 * i));
    sum += mix(word ^ (i + 1) * 0x9e3779b97f4a7c15);
  }
  return sum;
}

Bytes noise(std::size_t size) {
  std::mt19937 random(1);
  Bytes bytes(size);
  for (unsigned char& byte : bytes) byte = random();
  return bytes;
}

template <class T>
std::uint64_t of(const std::vector<T>& items) {
  return fingerprint(items.data(), items.size() * sizeof(T));
}

bool all_differ(Values values) {
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

Values on_grid(const std::vector<Range>& ranges, std::uint32_t blocks, std::uint32_t threads) {
  RegionBatch batch;
  Values values;
  for (const Range range : ranges) {
    batch.add(range.data(), range.size());
    values.push_back(length_term(range.size()));
  }
  for (std::uint32_t block = 0; block < blocks; ++block) {
    std::vector<std::uint32_t> first_threads_regions;
    for (std::uint32_t thread = 0; thread < threads; ++thread) {
      std::vector<std::uint32_t> regions;
      sum_share(batch, {block, blocks, thread, threads}, [&](auto region, std::uint64_t sum) {
        values.at(region) += sum;
        regions.push_back(region);
      });
      if (thread == 0) first_threads_regions = regions;
      EXPECT_EQ(regions, first_threads_regions) << "a warp's shuffle would hang";
    }
  }
  return values;
}

TEST(Fingerprint, ValuesNeverChange) {
  EXPECT_EQ(fingerprint(nullptr, 0), 0x932bf8c8728c9fcaU);
  EXPECT_EQ(fingerprint("ranktape!", 9), 0xc6e0769824d06f76U);
  EXPECT_EQ(of(std::vector<float>(1000, 1)), 0x7cea8661e1d20bdeU);
  EXPECT_EQ(of(Bytes(100'003)), 0xb6adb1ab32180ff8U);
}

TEST(Fingerprint, EveryTargetFollowsTheDefinition) {
  const Bytes data = noise(20'000);
  for (const FingerprintTarget& target : fingerprint_targets()) {
    for (const std::size_t offset : {0, 1, 2, 3, 4, 5, 6, 7, 8, 31, 63}) {
      for (std::size_t size = 0; offset + size <= data.size(); size += size < 200 ? 1 : 4099) {
        const Range range(&data[offset], size);
        ASSERT_EQ(target.fingerprint(range.data(), size), by_definition(range))
            << target.name << ": " << size << " bytes at " << offset;
      }
    }
  }
}

TEST(Fingerprint, EveryGridFollowsTheDefinition) {
  const Bytes data = noise(80'000);
  std::vector<Range> ranges{{}, {data.data(), 70'000}, {&data[4], 40'001}, {}, {&data[3], 9'000}};
  for (std::size_t index = 0; ranges.size() < RegionBatch::kCapacity - 1; ++index) {
    ranges.emplace_back(&data[index % 8], index < 200 ? index / 8 : index * 7);
  }
  ranges.emplace_back();
  Values expected;
  for (const Range range : ranges) expected.push_back(by_definition(range));
  for (const auto& [blocks, threads] :
       {std::pair{1, 1}, {1, 256}, {2, 32}, {7, 3}, {61, 256}, {3, 1024}, {5000, 2}}) {
    EXPECT_EQ(on_grid(ranges, blocks, threads), expected) << blocks << " blocks of " << threads;
  }
  EXPECT_EQ(on_grid({{}, {}}, 3, 32), Values(2, by_definition({})));
  EXPECT_EQ(on_grid({{&data[1], 5}}, 9, 32), Values{by_definition({&data[1], 5})});
}

TEST(Fingerprint, NothingIsReadBeyondThePagesOfARange) {
  constexpr std::size_t kPage = 4096;
  void* pages = mmap(nullptr, 3 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  auto* page = static_cast<unsigned char*>(pages) + kPage;
  ASSERT_EQ(mprotect(page, kPage, PROT_READ | PROT_WRITE), 0);
  std::memcpy(page, noise(kPage).data(), kPage);
  for (std::size_t size = 0; size < 150; ++size) {
    for (const Range range : {Range(page, size), Range(page + kPage - size, size)}) {
      EXPECT_EQ(on_grid({range}, 2, 2), Values{by_definition(range)});
      for (const FingerprintTarget& target : fingerprint_targets()) {
        EXPECT_EQ(target.fingerprint(range.data(), size), by_definition(range));
      }
    }
  }
  munmap(pages, 3 * kPage);
}

TEST(Fingerprint, EveryFlippedBitGivesAnotherValue) {
  for (Bytes data : {Bytes(1003), Bytes(1003, 0xff), noise(1003)}) {
    Values values{of(data)};
    for (std::size_t bit = 0; bit < 8 * data.size(); ++bit) {
      data[bit / 8] ^= 1U << bit % 8;
      values.push_back(of(data));
      data[bit / 8] ^= 1U << bit % 8;
    }
    EXPECT_TRUE(all_differ(values));
  }
}

// A plain sum would miss these: the top bits of two words cancel.
TEST(Fingerprint, EveryPairOfFlippedSignsGivesAnotherValue) {
  for (const float value : {0.0F, 1.0F}) {
    std::vector<float> data(256, value);
    Values values{of(data)};
    for (std::size_t first = 0; first < data.size(); ++first) {
      for (std::size_t second = 0; second < first; ++second) {
        data[first] = data[second] = -value;
        values.push_back(of(data));
        data[first] = data[second] = value;
      }
    }
    EXPECT_TRUE(all_differ(values));
  }
}

// Replicas that drift by rounding differ in the lowest bits of their floats.
TEST(Fingerprint, NoTwoChangesOfALowestBitCancel) {
  for (const std::uint64_t word : {std::uint64_t{1}, std::uint64_t{1} << 32U}) {
    Values changes;
    for (std::uint64_t index = 0; index < 1 << 16; ++index) {
      const std::uint64_t change = word_term(word, key_of(index)) - word_term(0, key_of(index));
      changes.push_back(std::min(change, -change));
    }
    EXPECT_TRUE(all_differ(changes));
  }
}

TEST(Fingerprint, EverySwapOfRowsGivesAnotherValue) {
  constexpr std::size_t kRows = 48;
  for (const std::size_t width : {1, 2, 16, 256}) {  // a float, a word, a line, and many
    std::vector<float> data;
    for (std::size_t row = 0; row < kRows; ++row) data.insert(data.end(), width, row);
    const auto row = [&](std::size_t index) { return data.data() + index * width; };
    Values values{of(data)};
    for (std::size_t first = 0; first < kRows; ++first) {
      for (std::size_t second = 0; second < first; ++second) {
        std::swap_ranges(row(first), row(first + 1), row(second));
        values.push_back(of(data));
        std::swap_ranges(row(first), row(first + 1), row(second));
      }
    }
    EXPECT_TRUE(all_differ(values)) << width;
  }
}

TEST(Fingerprint, EveryNumberOfTrailingZerosGivesAnotherValue) {
  for (Bytes data : {Bytes(), noise(13)}) {
    Values values;
    for (; data.size() < 2000; data.push_back(0)) values.push_back(of(data));
    EXPECT_TRUE(all_differ(values));
  }
}

}  // namespace
}  // namespace ranktape::kernels
