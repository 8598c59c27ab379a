// Many lists, of which most are short. The longer ones borrow cache lines from one pool.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "traces/prefetch.hpp"

namespace ranktape::sim {

template <class T>
class PooledLists {
  static constexpr std::uint32_t kOwn = 3;
  static constexpr std::uint32_t kBorrowed =
      (kCacheLineBytes - 2 * sizeof(std::uint32_t)) / sizeof(T);

 public:
  class List {
    friend PooledLists;

    // Up to kOwn, the size. Beyond, it names the last line, whose `next` is the first.
    std::uint32_t end_ = 0;
    std::array<T, kOwn> own_{};
  };

  void push_back(List& list, T item) {
    if (list.end_ < kOwn) {
      list.own_[list.end_++] = item;
    } else {
      spill(list, item);
    }
  }

  // `visit` must not change any list.
  template <class Visit>
  void for_each(const List& list, const Visit& visit) const {
    for_first(list, visit);
    if (list.end_ <= kOwn) return;
    const std::uint32_t last = last_of(list);
    for (std::uint32_t at = lines_[last].next;; at = lines_[at].next) {
      for (std::uint32_t each = 0; each < lines_[at].size; ++each) visit(lines_[at].items[each]);
      if (at == last) return;
    }
  }
  // Those items that the list holds itself.
  template <class Visit>
  static void for_first(const List& list, const Visit& visit) {
    const std::uint32_t size = list.end_ < kOwn ? list.end_ : kOwn;
    for (std::uint32_t each = 0; each < size; ++each) visit(list.own_[each]);
  }

  void clear(List& list) {
    if (list.end_ > kOwn) {
      Line& last = lines_[last_of(list)];
      std::swap(last.next, free_);
    }
    list.end_ = 0;
  }

  template <class Test>
  void erase_if(List& list, const Test& test) {
    std::vector<T> kept;
    for_each(list, [&](const T& item) {
      if (!test(item)) kept.push_back(item);
    });
    clear(list);
    for (const T& item : kept) push_back(list, item);
  }

 private:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};

  struct alignas(kCacheLineBytes) Line {
    std::uint32_t next = 0;
    std::uint32_t size = 0;
    std::array<T, kBorrowed> items{};
  };

  static std::uint32_t last_of(const List& list) { return list.end_ - kOwn - 1; }

  [[gnu::noinline]] void spill(List& list, T item) {
    if (list.end_ == kOwn || lines_[last_of(list)].size == kBorrowed) {
      const std::uint32_t added = borrow();
      lines_[added].next =
          list.end_ == kOwn ? added : std::exchange(lines_[last_of(list)].next, added);
      list.end_ = added + kOwn + 1;
    }
    Line& last = lines_[last_of(list)];
    last.items[last.size++] = item;
  }

  std::uint32_t borrow() {
    if (free_ == kNone) {
      lines_.emplace_back();
      return lines_.size() - 1;
    }
    const std::uint32_t line = std::exchange(free_, lines_[free_].next);
    if (free_ != kNone) __builtin_prefetch(&lines_[free_], 1);
    lines_[line].size = 0;
    return line;
  }

  std::vector<Line> lines_;
  std::uint32_t free_ = kNone;
};

}  // namespace ranktape::sim
