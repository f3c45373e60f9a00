// A mutex for sections that last nanoseconds.
#ifndef REPRISE_RUNTIME_SPIN_MUTEX_H_
#define REPRISE_RUNTIME_SPIN_MUTEX_H_

#include <atomic>
#include <chrono>
#include <thread>

namespace reprise::internal {

// It costs one atomic operation where std::mutex costs two, and those are most of an allocation.
// A waiter backs off steeply, so under contention one thread at a time runs at full speed instead
// of all passing the cache line around, and it sleeps through a rare long hold.
class SpinMutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) Wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  __attribute__((noinline, cold)) void Wait() {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kLongestSpin(16);
    std::chrono::nanoseconds pause(250);
    do {
      if (pause > kLongestSpin) {
        std::this_thread::sleep_for(pause);
        continue;
      }
      for (const auto end = Clock::now() + pause; Clock::now() < end;) {
      }
      pause *= 2;
    } while (held_.load(std::memory_order_relaxed) ||
             held_.exchange(true, std::memory_order_acquire));
  }

  std::atomic<bool> held_{false};
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_SPIN_MUTEX_H_
