// Getting blocks back from the streams that used them, and giving segments back to the driver.
#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/block_pool.h"
#include "runtime/device_state.h"
#include "runtime/stream_state.h"

namespace reprise::internal {

bool BlockPool::Pending::Finished() {
  while (!marks.empty() && marks.back().Reached()) marks.pop_back();
  return marks.empty();
}

void BlockPool::Reclaim() {
  FinishFree();
  std::deque<Pending> unfinished;
  for (Pending& pending : pending_) {
    if (pending.Finished()) {
      stats_.pending_bytes -= pending.block->size;
      ReturnHome(*pending.block);
    } else {
      unfinished.push_back(std::move(pending));
    }
  }
  pending_ = std::move(unfinished);

  MergeLatest(idle_);
  for (const auto& heap : heaps_) ReclaimHeap(*heap);
  heaps_.erase(std::remove_if(heaps_.begin(), heaps_.end(),
                              [](const auto& heap) {
                                return heap->stream->closed() && heap->blocks_out == 0 &&
                                       heap->empty();
                              }),
               heaps_.end());
}

void BlockPool::ReclaimHeap(Heap& heap) {
  MergeLatest(heap);
  if (heap.empty()) return;
  uint64_t idle_up_to = 0;
  if (heap.stream->Idle()) {
    idle_up_to = heap.clock;
  } else if (heap.mark.has_value() && heap.mark->Reached()) {
    idle_up_to = heap.marked_at;
  }
  if (idle_up_to != 0) {
    heap.mark.reset();
    std::vector<Block*> idle;
    for (const bool small : {true, false}) {
      heap.list(small).ForEach([&](Block* block) {
        if (block->freed_at <= idle_up_to) idle.push_back(block);
      });
    }
    for (Block* block : idle) {
      heap.list(block->small).Remove(block);
      Insert(idle_, block);
    }
  }
  // A stream that is never idle still gives its blocks up, one mark later.
  if (!heap.empty() && !heap.mark.has_value()) {
    heap.mark.emplace(heap.stream);
    heap.marked_at = heap.clock;
  }
}

void BlockPool::WaitForStreams(Lock& lock) {
  // Retired host functions may own buffers.
  lock.unlock();
  device_.CollectRetired();
  lock.lock();
  // Twice, because a pending block first goes back to its home stream's heap.
  for (int round = 0; round < 2; ++round) {
    FinishFree();
    std::vector<std::shared_ptr<Fence>> fences;
    for (const Pending& pending : pending_) {
      for (const StreamMark& mark : pending.marks) fences.push_back(mark.fence());
    }
    for (const auto& heap : heaps_) {
      MergeLatest(*heap);
      if (heap->empty()) continue;
      fences.push_back(heap->mark.emplace(heap->stream).fence());
      heap->marked_at = heap->clock;
    }
    lock.unlock();
    for (const auto& fence : fences) {
      if (fence != nullptr) fence->Synchronize().IgnoreError();  // The next driver call reports it.
    }
    lock.lock();
    Reclaim();
  }
}

absl::Status BlockPool::FreeIdleSegments(Lock& lock) {
  // A vendor's free waits for the whole device, which a capture forbids and other threads should
  // not have to sit through.
  lock.unlock();
  const auto exclusion = device_.ExcludeCaptures();
  lock.lock();
  if (!exclusion.owns_lock()) return absl::OkStatus();
  std::vector<Block*> segments;
  for (const bool small : {true, false}) {
    idle_.list(small).ForEach([&](Block* block) {
      if (block->before == nullptr && block->after == nullptr) segments.push_back(block);
    });
  }
  for (Block* segment : segments) {
    idle_.list(segment->small).Remove(segment);
    segment->free_in = nullptr;
  }

  absl::Status first_error;
  for (Block* segment : segments) {
    const absl::Status status = FreeSegment(lock, *segment);
    first_error.Update(status);
    if (status.ok()) {
      stats_.reserved_bytes -= segment->size;
      if (!segment->small) --large_segments_;
      records_.Recycle(segment);
    } else {
      Insert(idle_, segment);
    }
  }
  Trace();
  return first_error;
}

absl::Status BlockPool::FreeSegment(Lock& lock, const Block& segment) {
  auto origin = upstream_of_segment_.extract(segment.data);
  lock.unlock();
  absl::Status status =
      origin.empty()
          ? device_.Call(kind_ == MemoryKind::kPinned ? &backend::Driver::FreePinned
                                                      : &backend::Driver::Free,
                         segment.data, segment.size)
          : device_.WhileCurrent([&] { return origin.mapped()->Free(segment.data, segment.size); });
  if (status.ok()) origin = {};
  lock.lock();
  upstream_of_segment_.insert(std::move(origin));
  return status;
}

absl::Status BlockPool::Trim() {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  device_.CollectRetired();
  Lock lock(mutex_);
  Reclaim();
  return FreeIdleSegments(lock);
}

PoolStats BlockPool::Stats() {
  if (device_.forked()) return {};
  const Lock lock(mutex_);
  if (!pending_.empty()) Reclaim();
  return stats_;
}

}  // namespace reprise::internal
