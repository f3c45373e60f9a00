// Cutting, merging and handing out blocks. Their way back from streams and to the driver is in
// block_pool_reclaim.cc.
#include "runtime/block_pool.h"

#include <algorithm>
#include <utility>

#include "runtime/access.h"
#include "runtime/device_state.h"
#include "runtime/log.h"
#include "runtime/stream_state.h"

namespace reprise::internal {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kSegmentAlignment = 2 * kMiB;  // A GPU's page, and a CPU's huge page.

bool IsSmall(size_t size) { return size < kMiB; }

// Middle-sized blocks share a segment, or the rounding could waste half of each.
size_t PreferredSegmentSize(size_t size) {
  return !IsSmall(size) && size <= 8 * kMiB ? 16 * kMiB : RoundUp(size, kSegmentAlignment);
}

}  // namespace

absl::StatusOr<Buffer> BlockPool::Allocate(StreamState* home, Reuse reuse, size_t bytes,
                                           SourceLocation where) {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  Lock lock(mutex_);
  if (bytes > kMaxBlockSize) return OutOfMemory(bytes);
  const size_t size = RoundUp(bytes, kBlockAlignment);
  Heap& home_heap = HeapOf(home);
  Heap& source = reuse == Reuse::kStreamOrdered ? home_heap : idle_;
  Block* block = Find(source, size, /*patience=*/2);
  if (block == nullptr) {
    REPRISE_ASSIGN_OR_RETURN(block, FindOrGrow(lock, source, size));
  }
  block->heap->list(block->small).Remove(block);
  if (block->size > size) Split(*block, size);
  block->free = false;
  block->heap = &home_heap;
  block->home = home;
  block->site = where;
  ++home_heap.blocks_out;
  ++stats_.live_blocks;
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  return Access::Own(*block, bytes, device_, kind_);
}

void BlockPool::Release(Block& block) {
  const Lock lock(mutex_);
  --stats_.live_blocks;
  stats_.allocated_bytes -= block.size;
  if (block.other_users.empty()) {
    ReturnHome(block);
    return;
  }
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
  alias.next_free = std::exchange(spare_records_, &alias);
}

absl::Status BlockPool::Reserve(size_t bytes) {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  if (IsSmall(bytes)) return absl::OkStatus();
  Lock lock(mutex_);
  if (bytes > kMaxBlockSize) return OutOfMemory(bytes);
  return FindOrGrow(lock, idle_, RoundUp(bytes, kBlockAlignment)).status();
}

void BlockPool::SetLimit(size_t bytes) {
  const Lock lock(mutex_);
  limit_ = bytes;
}

Heap& BlockPool::HeapOf(StreamState* stream) {
  if (stream == nullptr) return idle_;
  if (stream->heap() == nullptr) {
    Reclaim();  // Drops the heaps of destroyed streams.
    Heap& heap = *heaps_.emplace_back(std::make_unique<Heap>());
    heap.stream = stream->shared_from_this();
    stream->set_heap(&heap);
  }
  return *stream->heap();
}

Block* BlockPool::Find(Heap& heap, size_t size, size_t patience) {
  Block* block = heap.list(IsSmall(size)).Find(size, patience);
  return block != nullptr ? block : idle_.list(IsSmall(size)).Find(size, patience);
}

absl::StatusOr<Block*> BlockPool::FindOrGrow(Lock& lock, Heap& heap, size_t size) {
  Reclaim();
  if (Block* block = Find(heap, size, SIZE_MAX)) return block;
  if (size > limit_) return OutOfMemory(size);
  absl::StatusOr<Block*> grown = Grow(size, PreferredSegmentSize(size));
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
  void* data = nullptr;
  REPRISE_RETURN_IF_ERROR(device_.Call(
      kind_ == MemoryKind::kPinned ? &backend::Driver::AllocatePinned : &backend::Driver::Allocate,
      segment_size, &data));
  ++stats_.driver_allocations;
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
  return block;
}

absl::Status BlockPool::OutOfMemory(size_t size) {
  const bool pinned = kind_ == MemoryKind::kPinned;
  std::string bound = absl::StrCat("its limit is ", limit_);
  if (limit_ >= kMaxBlockSize) {
    bound = pinned ? "the host has no more to pin"
                   : absl::StrCat("the device has ", device_.handle().FreeMemory().value_or(0),
                                  " free of ", device_.properties().total_memory);
  }
  return Error(Code::kOutOfMemory, device_.name(), " is out of ", pinned ? "pinned " : "",
               "memory: ", size, " bytes were asked for; the pool has ", stats_.allocated_bytes,
               " in use and ", stats_.reserved_bytes, " reserved, and ", bound);
}

void BlockPool::Split(Block& block, size_t size) {
  Block* rest = NewRecord();
  rest->data = block.data + size;
  rest->size = block.size - size;
  rest->small = block.small;
  rest->free = true;
  rest->heap = block.heap;
  rest->freed_at = block.freed_at;
  rest->before = &block;
  rest->after = block.after;
  if (rest->after != nullptr) rest->after->before = rest;
  block.after = rest;
  block.size = size;
  rest->heap->list(rest->small).Insert(rest);
}

// Neighbours merge if the heap's stream may use them too: its own, and idle ones.
void BlockPool::Insert(Heap& heap, Block* block) {
  const auto take = [&](Block* neighbour) {
    if (neighbour == nullptr || !neighbour->free) return false;
    if (neighbour->heap != &heap && neighbour->heap != &idle_) return false;
    neighbour->heap->list(neighbour->small).Remove(neighbour);
    block->size += neighbour->size;
    neighbour->next_free = std::exchange(spare_records_, neighbour);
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
  block->free = true;
  block->heap = &heap;
  block->freed_at = ++heap.clock;
  heap.list(block->small).Insert(block);
}

void BlockPool::ReturnHome(Block& block) {
  --block.heap->blocks_out;
  Insert(*block.heap, &block);
}

Block* BlockPool::NewRecord() {
  if (spare_records_ != nullptr) return std::exchange(spare_records_, spare_records_->next_free);
  Block& record = records_.emplace_back();
  record.pool = this;
  return &record;
}

}  // namespace reprise::internal
