// Free blocks by size, with constant-time insertion, removal and search.
#ifndef REPRISE_RUNTIME_FREE_LIST_H_
#define REPRISE_RUNTIME_FREE_LIST_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/block.h"

namespace reprise::internal {

// A two-level segregated fit: each power of two is cut into 32 bins, and bitmaps say which bins
// hold anything.
class FreeList {
 public:
  bool empty() const { return occupied_levels_ == 0; }

  [[gnu::always_inline]] void Insert(Block* block) {
    const auto [level, step] = BinOf(block->size);
    Block*& head = bins_[level][step];
    block->set_standing(Standing::kListed);
    block->previous_free = nullptr;
    block->next_free = head;
    if (head != nullptr) head->previous_free = block;
    head = block;
    occupied_steps_[level] |= 1U << step;
    occupied_levels_ |= uint64_t{1} << level;
  }

  [[gnu::always_inline]] void Remove(Block* block) {
    block->set_standing(Standing::kPlain);
    if (block->next_free != nullptr) block->next_free->previous_free = block->previous_free;
    if (block->previous_free != nullptr) {
      block->previous_free->next_free = block->next_free;
      return;
    }
    const auto [level, step] = BinOf(block->size);
    bins_[level][step] = block->next_free;
    if (block->next_free != nullptr) return;
    occupied_steps_[level] &= ~(1U << step);
    if (occupied_steps_[level] == 0) occupied_levels_ &= ~(uint64_t{1} << level);
  }

  // The best fit among the first `patience` blocks of a bin, or null. Among equals it takes the
  // lowest address, which packs blocks together and lets the rest merge.
  [[gnu::always_inline]] Block* Find(size_t size, size_t patience) const {
    const auto [level, step] = BinOf(size);
    if (Block* block = BestIn(bins_[level][step], size, patience)) return block;
    if (const uint32_t steps = occupied_steps_[level] & (~1U << step); steps != 0) {
      return BestIn(bins_[level][__builtin_ctz(steps)], size, patience);
    }
    const uint64_t levels = occupied_levels_ & (~uint64_t{1} << level);
    if (levels == 0) return nullptr;
    const int above = __builtin_ctzll(levels);
    return BestIn(bins_[above][__builtin_ctz(occupied_steps_[above])], size, patience);
  }

  template <class Visit>
  void ForEach(Visit visit) const {
    for (uint64_t levels = occupied_levels_; levels != 0; levels &= levels - 1) {
      for (Block* block : bins_[__builtin_ctzll(levels)]) {
        for (; block != nullptr; block = block->next_free) visit(block);
      }
    }
  }

 private:
  static constexpr int kStepBits = 5;
  static constexpr int kSmallestBit = 8;
  static constexpr int kLevels = 42;
  static_assert(kBlockAlignment == size_t{1} << kSmallestBit);

  struct Bin {
    int level, step;
  };

  static Block* BestIn(Block* block, size_t size, size_t patience) {
    Block* best = nullptr;
    for (; block != nullptr && patience > 0; block = block->next_free, --patience) {
      if (block->size >= size && (best == nullptr || block->size < best->size ||
                                  (block->size == best->size && block->data < best->data))) {
        best = block;
      }
    }
    return best;
  }

  static Bin BinOf(size_t size) {
    const int top_bit = 63 - __builtin_clzll(size);
    return {top_bit - kSmallestBit,
            static_cast<int>(size >> (top_bit - kStepBits)) & ((1 << kStepBits) - 1)};
  }

  uint64_t occupied_levels_ = 0;
  std::array<uint32_t, kLevels> occupied_steps_ = {};
  std::array<std::array<Block*, 1 << kStepBits>, kLevels> bins_ = {};
};

// No block is larger.
inline constexpr size_t kMaxBlockSize = size_t{1} << 48;

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_FREE_LIST_H_
