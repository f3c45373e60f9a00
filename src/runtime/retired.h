// Objects that queued work may still use, kept until it has finished.
#ifndef REPRISE_RUNTIME_RETIRED_H_
#define REPRISE_RUNTIME_RETIRED_H_

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/fence.h"

namespace reprise::internal {

// Threads: any.
class RetiredObjects {
 public:
  // Keeps `object` at least until the work now on `stream`, if any, has finished.
  void Add(std::shared_ptr<void> object, std::shared_ptr<StreamState> stream);

  // Destroys the finished objects, oldest first, and gives up after `patience` that are not.
  void Collect(size_t patience);

  size_t size() const { return size_.load(std::memory_order_acquire); }

 private:
  struct Entry {
    std::shared_ptr<void> object;
    std::unique_ptr<StreamMark> mark;
  };

  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::atomic<size_t> size_{0};
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_RETIRED_H_
