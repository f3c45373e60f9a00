// The buffers that a pool has handed out as bare pointers.
#ifndef REPRISE_RUNTIME_LENT_BUFFERS_H_
#define REPRISE_RUNTIME_LENT_BUFFERS_H_

#include <cstddef>
#include <optional>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "reprise/buffer.h"
#include "runtime/spin_mutex.h"

namespace reprise::internal {

// Threads: any.
class LentBuffers {
 public:
  // Room to spare, since a nearly full table is rehashed often when entries come and go.
  LentBuffers() { buffers_.reserve(1024); }

  // False, with `buffer` untouched, if a live buffer has the same address.
  bool Add(Buffer& buffer);
  // Empty if `data` is not the start of one.
  Buffer Take(const void* data);
  std::optional<BufferView> Find(const void* data, size_t size);

 private:
  SpinMutex mutex_;
  absl::flat_hash_map<const void*, Buffer> buffers_;
  // Order doubles the cost of an allocation, so it is kept only once an interior pointer needs it.
  std::optional<absl::btree_set<const void*>> in_order_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_LENT_BUFFERS_H_
