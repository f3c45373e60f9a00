#include "runtime/lent_buffers.h"

#include <mutex>
#include <utility>

#include "runtime/access.h"

namespace reprise::internal {
namespace {

// A temporary whose capture ended without it being freed. Its address may be in use again.
bool Escaped(const Buffer& lent) { return Access::WasFreed(lent.view()); }

}  // namespace

bool LentBuffers::Add(Buffer& buffer) {
  const void* const data = buffer.data();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = buffers_.try_emplace(data);
  if (!is_new && !Escaped(entry->second)) return false;
  entry->second = std::move(buffer);
  if (in_order_.has_value()) in_order_->insert(data);
  return true;
}

Buffer LentBuffers::Take(const void* data) {
  const std::lock_guard lock(mutex_);
  const auto entry = buffers_.find(data);
  if (entry == buffers_.end()) return {};
  Buffer buffer = std::move(entry->second);
  buffers_.erase(entry);
  if (in_order_.has_value()) in_order_->erase(data);
  return buffer;
}

std::optional<BufferView> LentBuffers::Find(const void* data, size_t size) {
  const std::lock_guard lock(mutex_);
  auto entry = buffers_.find(data);
  if (entry == buffers_.end() || Escaped(entry->second)) {
    if (!in_order_.has_value()) {
      in_order_.emplace();
      for (const auto& [start, buffer] : buffers_) in_order_->insert(start);
    }
    auto start = in_order_->upper_bound(data);
    do {
      if (start == in_order_->begin()) return std::nullopt;
      entry = buffers_.find(*--start);
    } while (Escaped(entry->second));
  }
  const auto offset = static_cast<const char*>(data) - static_cast<const char*>(entry->first);
  const BufferView view = entry->second.Slice(static_cast<size_t>(offset), size);
  return view.valid() ? std::optional(view) : std::nullopt;
}

}  // namespace reprise::internal
