// Where a pool's Block records live.
#ifndef REPRISE_RUNTIME_BLOCK_RECORDS_H_
#define REPRISE_RUNTIME_BLOCK_RECORDS_H_

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "runtime/block.h"

namespace reprise::internal {

// Records last until the process ends, as their pool does.
class BlockRecords {
 public:
  Block* New() {
    if (spare_ != nullptr) return std::exchange(spare_, spare_->next_free);
    if (count_ % kPerChunk == 0) {
      void* const chunk = operator new (kChunkBytes, std::align_val_t{kChunkBytes});
      // Among very many blocks, address translation would cost more than all the rest.
      if (count_ != 0) madvise(chunk, kChunkBytes, MADV_HUGEPAGE);
      std::uninitialized_value_construct_n(static_cast<std::atomic<Standing>*>(chunk), kSlots);
      chunks_.push_back(static_cast<Block*>(chunk) + kTableSlots);
    }
    return new (chunks_.back() + count_++ % kPerChunk) Block;
  }

  void Recycle(Block* record) { record->next_free = std::exchange(spare_, record); }

  // Includes those that are spare.
  size_t size() const { return count_; }
  const Block& operator[](size_t i) const { return chunks_[i / kPerChunk][i % kPerChunk]; }

 private:
  static constexpr size_t kChunkBytes = Block::kChunkBytes;
  static constexpr size_t kSlots = kChunkBytes / sizeof(Block);
  static constexpr size_t kTableSlots = kSlots * sizeof(Standing) / sizeof(Block) + 1;
  static constexpr size_t kPerChunk = kSlots - kTableSlots;

  Block* spare_ = nullptr;  // Linked by next_free.
  size_t count_ = 0;
  std::vector<Block*> chunks_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_BLOCK_RECORDS_H_
