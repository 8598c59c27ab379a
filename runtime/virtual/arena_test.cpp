#include "runtime/virtual/arena.hpp"

#include <gtest/gtest.h>

#include <system_error>

#include "runtime/virtual/protocol.hpp"

namespace ranktape {
namespace {

TEST(Arena, BlocksAreApartAndInsideTheFile) {
  Arena arena;
  const Arena::Block first = arena.allocate(100);
  const Arena::Block second = arena.allocate(5000);
  EXPECT_GE(*second, *first + 100);
  EXPECT_GE(lseek(arena.file().get(), 0, SEEK_END), static_cast<off_t>(*second + 5000));
}

TEST(Arena, JoinsFreedNeighbours) {
  Arena arena;
  Arena::Block left = arena.allocate(1024);
  Arena::Block middle = arena.allocate(1024);
  Arena::Block right = arena.allocate(1024);
  const Arena::Block fence = arena.allocate(1);
  left.reset();
  right.reset();
  EXPECT_GT(*arena.allocate(3072), *fence);
  middle.reset();
  EXPECT_EQ(*arena.allocate(3072), 0U);
}

TEST(Arena, SaysWhenItIsFull) {
  Arena arena;
  EXPECT_THROW(arena.allocate(protocol::kArenaBytes + 1), std::system_error);
}

}  // namespace
}  // namespace ranktape
