// The record of one range of pooled memory.
#ifndef REPRISE_RUNTIME_BLOCK_H_
#define REPRISE_RUNTIME_BLOCK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "reprise/backend/rounding.h"
#include "reprise/status.h"

namespace reprise::internal {

class BlockPool;
class CaptureState;
class GraphState;
struct Heap;
class StreamState;

inline constexpr size_t kBlockAlignment = 256;

// What a free needs to know of a block and its neighbours, and all that it has to say at once.
enum class Standing : uint8_t {
  kPlain,      // None of the following.
  kEntangled,  // A graph or a stream besides its home has used it, or it is an alias.
  kJustFreed,  // Its generation does not show that yet.
  kListed,     // It is in a FreeList.
};

// Records are recycled but never destroyed, so a view can always compare generations. Allocating
// and freeing a plain block touches the first two cache lines.
struct alignas(64) Block {
  // Records fill aligned chunks of this size, after a table of their standings.
  static constexpr size_t kChunkBytes = size_t{2} << 20;

  // Neither touches the record. The table stays in the processor's cache long after the records
  // have outgrown it.
  Standing standing() const { return StandingEntry().load(std::memory_order_acquire); }
  void set_standing(Standing standing) {
    StandingEntry().store(standing, std::memory_order_release);
  }

  // Ends the current allocation's identity. Only its owner calls this.
  void Invalidate() {
    generation.store(generation.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  bool IsKnownUser(const StreamState& stream) const {
    return home == &stream || latest_user.load(std::memory_order_relaxed) == &stream;
  }

  std::atomic<uint64_t> generation{1};
  char* data = nullptr;
  size_t size = 0;

  // Guarded by the pool's mutex.
  Block* before = nullptr;  // Neighbours in the same driver allocation.
  Block* after = nullptr;
  Block* previous_free = nullptr;
  Block* next_free = nullptr;
  Heap* free_in = nullptr;  // The heap whose lists it is in, or null.
  uint64_t freed_at = 0;    // On the clock of `free_in`.
  bool allocated = false;
  bool small = false;
  bool adopted = false;  // It names another library's memory, and is in no heap.

  SourceLocation site;                // Where it was allocated.
  const StreamState* home = nullptr;  // It returns to this stream's heap, or else to the idle one.
  // With `home`, this lets a repeated use skip the mutex. Null if other_users is empty.
  std::atomic<const StreamState*> latest_user{nullptr};

  // Guarded by GraphTrackingMutex(); the atomics may be read without it.
  std::atomic<CaptureState*> temporary_of{nullptr};  // Then it is only a name for arena memory.
  std::atomic<bool> in_graph{false};                 // `graphs` is not empty, or it is an alias.
  bool owned_by_graphs = false;                      // Its Buffer was freed during their capture.
  std::vector<GraphState*> graphs;

  std::vector<std::shared_ptr<StreamState>> other_users;  // Besides `home`; under the pool's mutex.
  BlockPool* pool = nullptr;

 private:
  std::atomic<Standing>& StandingEntry() const {
    const size_t offset = reinterpret_cast<uintptr_t>(this) % kChunkBytes;
    char* const chunk = reinterpret_cast<char*>(const_cast<Block*>(this)) - offset;
    return reinterpret_cast<std::atomic<Standing>*>(chunk)[offset / sizeof(Block)];
  }
};

// One allocation of a block: what it takes to make its Buffer.
struct Allocation {
  static Allocation Of(Block& block, size_t size) {
    return {block.data, size, &block, block.generation.load(std::memory_order_relaxed)};
  }

  void* data = nullptr;
  size_t size = 0;  // As it was asked for.
  Block* block = nullptr;
  uint64_t generation = 0;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_BLOCK_H_
