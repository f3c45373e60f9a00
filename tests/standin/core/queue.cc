#include "core/queue.h"

#include <thread>
#include <utility>

namespace reprise::standin {

bool Queue::Point::Reached() const {
  if (queue == nullptr) return true;
  const std::lock_guard lock(queue->mutex_);
  return queue->done_ >= tasks;
}

void Queue::Point::Wait() const {
  if (queue == nullptr) return;
  std::unique_lock lock(queue->mutex_);
  queue->done_signal_.wait(lock, [this] { return queue->done_ >= tasks; });
}

void Queue::Push(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (pushed_++ == 0) std::thread(&Queue::Drain, shared_from_this()).detach();
  pushed_signal_.notify_one();
}

void Queue::PushWait(const Point& point) {
  if (point.queue.get() != this && !point.Reached()) Push([point] { point.Wait(); });
}

Queue::Point Queue::Tail() {
  const std::lock_guard lock(mutex_);
  return {shared_from_this(), pushed_};
}

void Queue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  pushed_signal_.notify_one();
}

void Queue::Drain() {
  std::unique_lock lock(mutex_);
  for (;;) {
    pushed_signal_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    ++done_;
    done_signal_.notify_all();
  }
}

}  // namespace reprise::standin
