// Runs tasks in order on a thread of its own.
#ifndef REPRISE_TESTS_STANDIN_CORE_QUEUE_H_
#define REPRISE_TESTS_STANDIN_CORE_QUEUE_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace reprise::standin {

// Thread-safe. The thread is detached, so a process may exit with tasks queued.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // The moment at which a queue has run its first `tasks` tasks. An empty point is in the past.
  struct Point {
    bool Reached() const;
    void Wait() const;

    std::shared_ptr<Queue> queue;
    uint64_t tasks = 0;
  };

  void Push(std::function<void()> task);
  // Holds later tasks back until `point`.
  void PushWait(const Point& point);
  Point Tail();
  // Lets the thread end once it has run what is queued.
  void Close();

 private:
  void Drain();

  std::mutex mutex_;
  std::condition_variable pushed_signal_, done_signal_;
  std::deque<std::function<void()>> tasks_;
  uint64_t pushed_ = 0, done_ = 0;
  bool closed_ = false;
};

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_QUEUE_H_
