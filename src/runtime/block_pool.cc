// Cutting, merging and handing out blocks. Their way back from streams and to the driver is in
// block_pool_reclaim.cc.
#include "runtime/block_pool.h"

#include <algorithm>
#include <utility>

#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/log.h"
#include "runtime/stream_state.h"
#include "runtime/trace.h"

namespace reprise::internal {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kSegmentAlignment = 2 * kMiB;  // A GPU's page, and a CPU's huge page.

bool IsSmall(size_t size) { return size < kMiB; }

// Blocks of up to half a segment share one, or the rounding could waste half of each. Larger
// segments fragment less, and their unused end matters less the more of them a pool has.
size_t PreferredSegmentSize(size_t size, size_t large_segments) {
  // A pool with only a few, such as a small model's, wastes no more than the rounding.
  const size_t shared =
      large_segments < 8 ? 0 : 16 * kMiB << std::min<size_t>(large_segments / 16, 3);
  return !IsSmall(size) && size <= shared / 2 ? shared : RoundUp(size, kSegmentAlignment);
}

}  // namespace

absl::StatusOr<Buffer> BlockPool::Allocate(StreamState* home, Reuse reuse, size_t bytes,
                                           SourceLocation where) {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  Lock lock(mutex_);
  if (bytes > kMaxBlockSize) return OutOfMemory(bytes);
  const size_t size = RoundUp(bytes, kBlockAlignment);
  Heap& home_heap = home == nullptr           ? idle_
                    : home->heap() != nullptr ? *home->heap()
                                              : NewHeap(*home);
  Heap& source = reuse == Reuse::kStreamOrdered ? home_heap : idle_;
  Block* block = source.latest;
  if (block != nullptr && block->size == size) {
    source.latest = nullptr;
  } else {
    if (block != nullptr && block->size > size) MergeLatest(source);
    block = Find(source, size, /*patience=*/IsSmall(size) ? 1 : 4);
    if (block == nullptr) {
      REPRISE_ASSIGN_OR_RETURN(
          block, FindOrGrow(lock, source, size, PreferredSegmentSize(size, large_segments_)));
    }
    block->free_in->list(block->small).Remove(block);
    if (block->size > size) Split(*block, size);
    block->free_in = nullptr;
  }
  block->allocated = true;
  block->home_heap = &home_heap;
  block->home = home;
  block->site = where;
  ++home_heap.blocks_out;
  ++stats_.live_blocks;
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  Trace();
  return Access::Own(*block, bytes, device_, kind_);
}

void BlockPool::Release(Block& block) {
  const Lock lock(mutex_);
  --stats_.live_blocks;
  stats_.allocated_bytes -= block.size;
  block.allocated = false;
  if (block.latest_user.load(std::memory_order_relaxed) == nullptr) {
    ReturnHome(block);
  } else {
    Postpone(block);
  }
  Trace();
}

void BlockPool::Trace() const {
  if (kTracing) TracePool(device_, kind_, stats_);
}

void BlockPool::Postpone(Block& block) {
  Pending& pending = pending_.emplace_back(Pending{&block, {}});
  for (auto& user : block.other_users) pending.marks.emplace_back(std::move(user));
  block.other_users.clear();
  block.latest_user.store(nullptr, std::memory_order_relaxed);
  stats_.pending_bytes += block.size;
  // Keeps the queue short even when no allocation ever misses.
  while (pending_.size() > 1 && pending_.front().Finished()) {
    stats_.pending_bytes -= pending_.front().block->size;
    ReturnHome(*pending_.front().block);
    pending_.pop_front();
  }
}

void BlockPool::AddOtherUser(Block& block, StreamState& stream) {
  const Lock lock(mutex_);
  auto& users = block.other_users;
  // A long-lived block would otherwise remember every stream that ever used it.
  users.erase(std::remove_if(users.begin(), users.end(),
                             [&](const auto& user) {
                               return user.get() == &stream || (user->closed() && user->Idle());
                             }),
              users.end());
  users.push_back(stream.shared_from_this());
  block.latest_user.store(&stream, std::memory_order_relaxed);
}

Block& BlockPool::NewAlias() {
  const Lock lock(mutex_);
  return *NewRecord();
}

void BlockPool::ReleaseAlias(Block& alias) {
  const Lock lock(mutex_);
  records_.Recycle(&alias);
}

absl::Status BlockPool::Reserve(size_t bytes) {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  if (IsSmall(bytes)) return absl::OkStatus();
  Lock lock(mutex_);
  if (bytes > kMaxBlockSize) return OutOfMemory(bytes);
  return FindOrGrow(lock, idle_, RoundUp(bytes, kBlockAlignment), RoundUp(bytes, kSegmentAlignment))
      .status();
}

void BlockPool::SetLimit(size_t bytes) {
  const Lock lock(mutex_);
  limit_ = bytes;
}

size_t BlockPool::BytesBelowLimit() {
  const Lock lock(mutex_);
  return limit_ - std::min(limit_, stats_.reserved_bytes);
}

void BlockPool::SetUpstream(std::shared_ptr<Upstream> upstream) {
  const Lock lock(mutex_);
  upstream_.swap(upstream);
}

Heap& BlockPool::NewHeap(StreamState& stream) {
  Reclaim();  // Drops the heaps of destroyed streams.
  Heap& heap = *heaps_.emplace_back(std::make_unique<Heap>());
  heap.stream = stream.shared_from_this();
  stream.set_heap(&heap);
  return heap;
}

Block* BlockPool::Find(Heap& heap, size_t size, size_t patience) {
  Block* const own = heap.list(IsSmall(size)).Find(size, patience);
  // A large block that fits badly wastes too much to take without a look at the idle ones.
  if (own != nullptr && (own->small || own->size == size)) return own;
  Block* const idle = idle_.list(IsSmall(size)).Find(size, patience);
  return own == nullptr || (idle != nullptr && idle->size < own->size) ? idle : own;
}

absl::StatusOr<Block*> BlockPool::FindOrGrow(Lock& lock, Heap& heap, size_t size,
                                             size_t segment_size) {
  Reclaim();
  if (Block* block = Find(heap, size, SIZE_MAX)) return block;
  if (size > limit_) return OutOfMemory(size);
  absl::StatusOr<Block*> grown = Grow(size, segment_size);
  if (CodeOf(grown.status()) != Code::kOutOfMemory) return grown;

  // No amount of waiting makes room for more than the device has.
  if (kind_ == MemoryKind::kPinned || size <= device_.properties().total_memory) {
    WaitForStreams(lock);
    if (Block* block = Find(heap, size, SIZE_MAX)) return block;
    REPRISE_RETURN_IF_ERROR(FreeIdleSegments(lock));
    grown = Grow(size, size);
  }
  if (CodeOf(grown.status()) != Code::kOutOfMemory) return grown;
  return OutOfMemory(size);
}

absl::StatusOr<Block*> BlockPool::Grow(size_t size, size_t segment_size) {
  if (stats_.reserved_bytes + segment_size > limit_) return OutOfMemory(size);
  REPRISE_ASSIGN_OR_RETURN(void* const data, AllocateSegment(segment_size));
  ++stats_.driver_allocations;
  if (!IsSmall(size)) ++large_segments_;
  stats_.reserved_bytes += segment_size;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  Log(LogLevel::kDebug, device_.name(), ": a pool grew by ", segment_size, " bytes to ",
      stats_.reserved_bytes);
  Block* block = NewRecord();
  block->data = static_cast<char*>(data);
  block->size = segment_size;
  block->small = IsSmall(size);
  block->before = block->after = nullptr;
  Insert(idle_, block);
  Trace();
  return block;
}

absl::StatusOr<void*> BlockPool::AllocateSegment(size_t size) {
  void* data = nullptr;
  if (upstream_ == nullptr) {
    REPRISE_RETURN_IF_ERROR(device_.Call(kind_ == MemoryKind::kPinned
                                             ? &backend::Driver::AllocatePinned
                                             : &backend::Driver::Allocate,
                                         size, &data));
    return data;
  }
  const CaptureBodyScope the_upstream_may_wait(nullptr);
  REPRISE_RETURN_IF_ERROR(device_.WhileCurrent([&]() -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(data, upstream_->Allocate(size));
    if (data == nullptr) return Error(Code::kOutOfMemory, "the upstream gave no memory");
    if (reinterpret_cast<uintptr_t>(data) % kBlockAlignment == 0) return absl::OkStatus();
    upstream_->Free(data, size).IgnoreError();
    return Error(Code::kInvalidArgument, "the pool's upstream must align memory to ",
                 kBlockAlignment, " bytes");
  }));
  upstream_of_segment_[data] = upstream_;
  return data;
}

void BlockPool::Split(Block& block, size_t size) {
  Block* rest = NewRecord();
  rest->data = block.data + size;
  rest->size = block.size - size;
  rest->small = block.small;
  rest->free_in = block.free_in;
  rest->freed_at = block.freed_at;
  rest->before = &block;
  rest->after = block.after;
  if (rest->after != nullptr) rest->after->before = rest;
  block.after = rest;
  block.size = size;
  rest->free_in->list(rest->small).Insert(rest);
}

// Neighbours merge if the heap's stream may use them too: its own, and idle ones.
void BlockPool::Insert(Heap& heap, Block* block) {
  const auto take = [&](Block* neighbour) {
    if (neighbour == nullptr || (neighbour->free_in != &heap && neighbour->free_in != &idle_)) {
      return false;
    }
    neighbour->free_in->list(block->small).Remove(neighbour);
    block->size += neighbour->size;
    records_.Recycle(neighbour);
    return true;
  };
  while (take(block->before)) {
    block->data = block->before->data;
    block->before = block->before->before;
    if (block->before != nullptr) block->before->after = block;
  }
  while (take(block->after)) {
    block->after = block->after->after;
    if (block->after != nullptr) block->after->before = block;
  }
  block->free_in = &heap;
  block->freed_at = ++heap.clock;
  heap.list(block->small).Insert(block);
}

void BlockPool::ReturnHome(Block& block) {
  Heap& heap = *block.home_heap;
  --heap.blocks_out;
  // Among many blocks these are cache misses, which can then overlap other work.
  __builtin_prefetch(block.before, /*rw=*/1);
  __builtin_prefetch(block.after, /*rw=*/1);
  MergeLatest(heap);
  heap.latest = &block;
}

void BlockPool::MergeLatest(Heap& heap) {
  if (heap.latest != nullptr) Insert(heap, std::exchange(heap.latest, nullptr));
}

Block* BlockPool::NewRecord() {
  Block* const record = records_.New();
  record->pool = this;
  return record;
}

}  // namespace reprise::internal
