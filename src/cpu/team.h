// The threads that share the work of a device's kernels.
#ifndef REPRISE_CPU_TEAM_H_
#define REPRISE_CPU_TEAM_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "cpu/topology.h"

namespace reprise::cpu {

// The calling stream's worker, and size() - 1 helpers. Once started, it must never be destroyed.
class Team {
 public:
  // Runs tasks [begin, end). No two calls at once have the same `thread`, which is below size().
  using Body = absl::FunctionRef<void(int64_t begin, int64_t end, int thread)>;

  explicit Team(const Placement& placement)
      : placement_(placement), size_(placement.properties.multiprocessors) {}

  // Starts any helpers that are not yet running.
  backend::Result Start();

  int size() const { return size_; }

  // Runs tasks [0, count) and returns when all are done. Threads claim runs of tasks as they come
  // free, so results must not depend on where a run starts or who takes it. Callers take turns;
  // `body` must not block or call Run.
  void Run(int64_t count, Body body);

 private:
  // Where threads wait for a condition on sequentially consistent atomics: spinning, then asleep.
  class WaitingRoom {
   public:
    // May return early, so that a woken helper spins again instead of sleeping through each job.
    template <class Condition>
    void Await(Condition condition);
    void Wake();

   private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  void ClaimAndRun(int thread);

  const Placement& placement_;
  const int size_;
  std::mutex turn_;
  std::mutex start_;
  int started_ = 1;

  // A thread reads the job only while it holds unfinished tasks, which keep the job alive. So
  // nobody waits for a helper that has claimed nothing.
  alignas(64) std::atomic<int64_t> unclaimed_{0};
  std::atomic<int64_t> unfinished_{0};
  const Body* body_ = nullptr;
  int64_t count_ = 0;

  alignas(64) WaitingRoom helpers_;
  WaitingRoom caller_;
};

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_TEAM_H_
