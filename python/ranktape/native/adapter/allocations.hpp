// Which storage the tape last gave each range of memory, as `_Allocations` in adapter/accesses.py.
#pragma once

#include <c10/core/Storage.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <cstdint>
#include <map>

namespace ranktape {

class Allocations {
 public:
  Allocations() { shortcuts_.fill(table_.end()); }
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;

  // Whether the tape has yet to show it.
  bool note(const c10::Storage& storage) {
    const auto start = reinterpret_cast<std::uint64_t>(storage.data());
    const std::uint64_t end = start + storage.nbytes();
    Table::iterator& own = shortcut_to(start);
    if (own == table_.end() || own->first != start) own = table_.try_emplace(start).first;
    Allocation& known = own->second;
    if (known.end == end && known.owner._unsafe_get_target() == storage.unsafeGetStorageImpl()) {
      return false;
    }

    // The end of a storage may run Python, which must find the table whole.
    c10::SmallVector<Owner, 4> evicted;
    const auto evict = [&](Table::iterator other) {
      evicted.push_back(std::move(other->second.owner));
      if (auto& shortcut = shortcut_to(other->first); shortcut == other) shortcut = table_.end();
      return table_.erase(other);
    };
    if (known.end == 0 && own != table_.begin() && std::prev(own)->second.end > start) {
      evict(std::prev(own));
    }
    if (end > known.end) {
      for (auto next = std::next(own); next != table_.end() && next->first < end;) {
        next = evict(next);
      }
    }
    evicted.push_back(std::move(known.owner));
    known = {end, storage.getWeakStorageImpl()};
    return true;
  }

 private:
  using Owner = c10::weak_intrusive_ptr<c10::StorageImpl>;  // keeps its address, but not its memory

  struct Allocation {
    std::uint64_t end = 0;
    Owner owner{c10::intrusive_ptr<c10::StorageImpl>()};
  };

  using Table = std::map<std::uint64_t, Allocation>;  // by their start; no two overlap

  static constexpr unsigned kShortcutBits = 11;

  // Each op pushes the table out of the processor's cache, so a search would miss at every level.
  Table::iterator& shortcut_to(std::uint64_t start) {
    return shortcuts_[start * 0x9e3779b97f4a7c15 >> (64 - kShortcutBits)];
  }

  Table table_;
  std::array<Table::iterator, 1U << kShortcutBits> shortcuts_;
};

}  // namespace ranktape
