#include "reprise/pool.h"

#include <iterator>
#include <mutex>
#include <utility>

#include "reprise/enqueue.h"
#include "runtime/access.h"
#include "runtime/block_pool.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/submit.h"

namespace reprise {
namespace {

// A temporary whose capture ended without it being freed. Its address may be in use again.
bool Escaped(const Buffer& lent) { return internal::Access::WasFreed(lent); }

}  // namespace

PoolStats Pool::stats() const { return pool_->Stats(); }
void Pool::SetLimit(size_t bytes) const { pool_->SetLimit(bytes); }
absl::Status Pool::Reserve(size_t bytes) const { return pool_->Reserve(bytes); }
absl::Status Pool::Trim() const { return pool_->Trim(); }

absl::StatusOr<void*> Pool::Allocate(StreamView stream, size_t bytes, SourceLocation where) const {
  const Device device = pool_->device().handle();
  if (stream.device() != device) {
    return Error(Code::kWrongDevice, internal::Describe("Pool::Allocate", where),
                 ": the pool is on ", device.name(), " and the stream on ", stream.device().name());
  }
  REPRISE_ASSIGN_OR_RETURN(Buffer buffer, pool_->kind() == MemoryKind::kPinned
                                              ? Buffer::AllocatePinned(device, bytes, where)
                                              : Buffer::Allocate(stream, bytes, where));
  void* const data = buffer.data();
  if (data == nullptr) return data;
  auto& lent = pool_->lent();
  {
    const std::lock_guard lock(lent.mutex);
    Buffer& entry = lent.buffers[static_cast<const char*>(data)];
    if (!entry.view().tracked() || Escaped(entry)) {
      entry = std::move(buffer);
      return data;
    }
  }
  const absl::Status clash =
      Error(Code::kNotAllowedInCapture, internal::Describe("Pool::Allocate", where),
            ": another open capture that shares its arena holds the same pointer; use "
            "Buffer::Allocate, or capture one graph at a time");
  const auto capture = internal::Access::State(stream).capture();
  return capture == nullptr ? clash : capture->Fail(clash);
}

absl::Status Pool::Free(StreamView stream, void* data, SourceLocation where) const {
  if (data == nullptr) return absl::OkStatus();
  REPRISE_RETURN_IF_ERROR(pool_->device().Usable());
  auto& lent = pool_->lent();
  std::unique_lock lock(lent.mutex);
  auto entry = lent.buffers.extract(static_cast<const char*>(data));
  lock.unlock();
  if (entry.empty()) {
    return Error(Code::kInvalidArgument, internal::Describe("Pool::Free", where),
                 ": the pointer is not from this pool's Allocate, or was already freed");
  }
  internal::StreamState& queue = internal::Access::State(stream);
  internal::HoldBackFor(queue, entry.mapped());
  // Captured work may have used the memory too, and then it passes to the graph.
  return queue.capturing() ? Use(stream, entry.mapped(), where) : absl::OkStatus();
}

absl::StatusOr<BufferView> Pool::ViewOf(const void* data, size_t size) const {
  REPRISE_RETURN_IF_ERROR(pool_->device().Usable());
  const auto* address = static_cast<const char*>(data);
  auto& lent = pool_->lent();
  const std::lock_guard lock(lent.mutex);
  const auto after = lent.buffers.upper_bound(address);
  while (after != lent.buffers.begin() && Escaped(std::prev(after)->second)) {
    lent.buffers.erase(std::prev(after));
  }
  if (after != lent.buffers.begin()) {
    const auto entry = std::prev(after);
    const BufferView view = entry->second.Slice(static_cast<size_t>(address - entry->first), size);
    if (view.valid()) return view;
  }
  return Error(Code::kInvalidArgument,
               "Pool::ViewOf: the range is not inside a live block from this pool's Allocate");
}

}  // namespace reprise
