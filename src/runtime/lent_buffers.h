// The allocations that a pool has handed out as bare pointers.
#ifndef REPRISE_RUNTIME_LENT_BUFFERS_H_
#define REPRISE_RUNTIME_LENT_BUFFERS_H_

#include <optional>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "runtime/block.h"

namespace reprise::internal {

// Threads: under the pool's mutex.
class LentBuffers {
 public:
  // Room to spare, since a nearly full table is rehashed often when entries come and go.
  LentBuffers() { loans_.reserve(1024); }

  // False if a live one has the same address.
  [[gnu::always_inline]] bool Add(const Allocation& loan) {
    const auto [entry, is_new] = loans_.try_emplace(loan.data);
    if (!is_new && !Escaped(entry->second)) return false;
    entry->second = loan;
    if (in_order_.has_value()) in_order_->insert(loan.data);
    return true;
  }

  // Removes the one that starts at `data`.
  [[gnu::always_inline]] std::optional<Allocation> Take(const void* data) {
    const auto entry = loans_.find(data);
    if (entry == loans_.end()) return std::nullopt;
    const Allocation loan = entry->second;
    loans_.erase(entry);
    if (in_order_.has_value()) in_order_->erase(data);
    return loan;
  }

  // The last live one that starts at or before `data`.
  std::optional<Allocation> Find(const void* data);

 private:
  // A temporary whose capture ended without it being freed. Its address may be in use again.
  static bool Escaped(const Allocation& loan) {
    return loan.block->generation.load(std::memory_order_acquire) != loan.generation;
  }

  absl::flat_hash_map<const void*, Allocation> loans_;
  // Order doubles the cost of an allocation, so it is kept only once an interior pointer needs it.
  std::optional<absl::btree_set<const void*>> in_order_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_LENT_BUFFERS_H_
