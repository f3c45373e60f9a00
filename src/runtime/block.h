// The record of one range of pooled memory.
#ifndef REPRISE_RUNTIME_BLOCK_H_
#define REPRISE_RUNTIME_BLOCK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "reprise/status.h"

namespace reprise::internal {

class BlockPool;
class CaptureState;
class GraphState;
struct Heap;
class StreamState;

inline constexpr size_t kBlockAlignment = 256;

constexpr size_t RoundUp(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Records are recycled but never destroyed, so a view can always compare generations. What a
// neighbour's merge touches fills the first cache line.
struct alignas(64) Block {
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
  Heap* free_in = nullptr;    // The heap whose lists it is in, or null.
  Heap* home_heap = nullptr;  // Where it returns when freed.
  uint64_t freed_at = 0;      // On the clock of `free_in`.
  bool allocated = false;
  bool small = false;

  BlockPool* pool = nullptr;

  // These let a repeated use skip the mutex.
  const StreamState* home = nullptr;
  std::atomic<const StreamState*> latest_user{nullptr};  // Null if other_users is empty.

  // Guarded by GraphTrackingMutex(); the atomics may be read without it.
  std::atomic<bool> in_graph{false};                 // `graphs` is not empty.
  bool owned_by_graphs = false;                      // Its Buffer was freed during their capture.
  std::atomic<CaptureState*> temporary_of{nullptr};  // Then it is only a name for arena memory.
  SourceLocation site;                               // Where it was allocated.
  std::vector<GraphState*> graphs;

  std::vector<std::shared_ptr<StreamState>> other_users;  // Besides `home`; under the pool's mutex.
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_BLOCK_H_
