#include "runtime/retired.h"

#include <utility>
#include <vector>

namespace reprise::internal {

void RetiredObjects::Add(std::shared_ptr<void> object, std::shared_ptr<StreamState> stream) {
  auto mark = stream == nullptr ? nullptr : std::make_unique<StreamMark>(std::move(stream));
  const std::lock_guard lock(mutex_);
  entries_.push_back({std::move(object), std::move(mark)});
  size_.store(entries_.size(), std::memory_order_release);
}

void RetiredObjects::Collect(size_t patience) {
  // Destroyed after the lock is released: an object may own buffers and graphs.
  std::vector<Entry> finished;
  const std::lock_guard lock(mutex_);
  for (auto it = entries_.begin(); it != entries_.end() && patience > 0;) {
    if (it->mark == nullptr || it->mark->Reached()) {
      finished.push_back(std::move(*it));
      it = entries_.erase(it);
    } else {
      ++it;
      --patience;
    }
  }
  size_.store(entries_.size(), std::memory_order_release);
}

}  // namespace reprise::internal
