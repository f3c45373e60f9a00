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

// Records are recycled but never destroyed, so a view can always compare generations.
struct Block {
  // Ends the current allocation's identity. Only its owner calls this.
  void Invalidate() {
    generation.store(generation.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  std::atomic<uint64_t> generation{1};
  BlockPool* pool = nullptr;
  char* data = nullptr;
  size_t size = 0;
  SourceLocation site;  // Where it was allocated.

  // Guarded by the pool's mutex.
  Block* before = nullptr;  // Neighbours in the same driver allocation.
  Block* after = nullptr;
  Block* previous_free = nullptr;
  Block* next_free = nullptr;
  Heap* heap = nullptr;   // The heap that it is in, or will return to.
  uint64_t freed_at = 0;  // On that heap's clock.
  bool free = false;
  bool small = false;
  std::vector<std::shared_ptr<StreamState>> other_users;  // Streams besides `home`.

  // These let a repeated use skip the mutex.
  const StreamState* home = nullptr;
  std::atomic<const StreamState*> latest_user{nullptr};

  // Guarded by GraphTrackingMutex(); the atomics may be read without it.
  std::atomic<bool> in_graph{false};  // `graphs` is not empty.
  std::vector<GraphState*> graphs;
  bool owned_by_graphs = false;                      // Its Buffer was freed during their capture.
  std::atomic<CaptureState*> temporary_of{nullptr};  // Then it is only a name for arena memory.
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_BLOCK_H_
