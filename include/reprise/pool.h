// The stream-ordered memory pool behind every Buffer.
#ifndef REPRISE_POOL_H_
#define REPRISE_POOL_H_

#include <cstddef>
#include <cstdint>

#include "reprise/buffer.h"
#include "reprise/status.h"
#include "reprise/stream.h"

namespace reprise {

namespace internal {
class BlockPool;
}  // namespace internal

// Sizes are rounded up to 256 bytes.
struct PoolStats {
  size_t allocated_bytes = 0;  // Held by buffers and graphs.
  size_t pending_bytes = 0;    // Freed, but another stream may still be using them.
  size_t reserved_bytes = 0;   // Taken from the driver: the two above, plus what is cached.
  size_t peak_allocated_bytes = 0;
  size_t peak_reserved_bytes = 0;
  size_t live_blocks = 0;
  uint64_t driver_allocations = 0;
};

// A copyable handle to a device's pool, or its pinned pool, valid until the process ends.
//
// A block freed on a stream is reusable on that stream at once, and on others when the stream's
// earlier work has finished. When memory runs out the pool waits for such work, trims itself and
// tries again before it reports kOutOfMemory.
// Threads: any.
class Pool {
 public:
  PoolStats stats() const;

  // Caps reserved_bytes from now on.
  void SetLimit(size_t bytes) const;

  // Caches one range of `bytes`, so that buffers of 1 MiB or more pack into it with no waste.
  absl::Status Reserve(size_t bytes) const;

  // Returns cached memory that no queued work uses to the driver, which may block. While a capture
  // is open on the device, nothing is returned.
  absl::Status Trim() const;

  // Buffer::Allocate (or AllocatePinned) and its destructor, for code that holds raw pointers.
  // Free also keeps the memory out of use until the work now on `stream` has finished.
  absl::StatusOr<void*> Allocate(StreamView stream, size_t bytes,
                                 SourceLocation where = SourceLocation::Current()) const;
  absl::Status Free(StreamView stream, void* data,
                    SourceLocation where = SourceLocation::Current()) const;

  // A tracked view of `size` bytes at `data`, anywhere inside a block from Allocate above.
  absl::StatusOr<BufferView> ViewOf(const void* data, size_t size) const;

 private:
  friend class Device;
  explicit Pool(internal::BlockPool* pool) : pool_(pool) {}

  internal::BlockPool* pool_;
};

}  // namespace reprise

#endif  // REPRISE_POOL_H_
