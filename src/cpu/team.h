// The threads that share the work of a device's kernels.
#ifndef REPRISE_CPU_TEAM_H_
#define REPRISE_CPU_TEAM_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cpu/topology.h"

namespace reprise::cpu {

// What a job will read, if its tasks take equal, consecutive pieces of memory. Only ever
// prefetched, so it may be wrong or outlive the memory.
struct Forecast {
  const void* data = nullptr;
  int64_t tasks = 0;
  int64_t task_bytes = 0;
  int64_t twin = 0;  // If not zero, each task also reads the piece this many bytes further on.
};

// The calling stream's worker, and size() - 1 helpers. Once started, it must never be destroyed.
class Team {
 public:
  // Runs tasks [begin, end). No two calls at once have the same `thread`, which is below size().
  using Body = absl::FunctionRef<void(int64_t begin, int64_t end, int thread)>;

  explicit Team(const Placement& placement)
      : placement_(placement),
        size_(placement.properties.multiprocessors),
        seats_(size_),
        processors_(size_) {}

  // Starts any helpers that are not yet running.
  backend::Result Start();

  int size() const { return size_; }

  // Runs tasks [0, count) and returns when all are done. Each thread works through an equal share
  // in order, and then takes from the ends of the others' shares. So results must not depend on
  // where a run starts or who takes it. Callers take turns; `body` must not block or call Run.
  void Run(int64_t count, Body body);

  // Within a body: whether it is this thread's first run in the job, and so the time to set up.
  static bool InFirstRun();

  // Until the next call, threads that finish one of this caller's jobs prefetch their share of
  // `later` while they wait.
  static void Expect(const Forecast& later);

 private:
  // The start of one thread's share of a Forecast.
  struct Lead {
    uintptr_t start = 0;
    int64_t bytes = 0;
    int64_t twin = 0;
  };
  class ReadAhead;

  // Where threads sleep until a condition on atomics may have been met.
  class WaitingRoom {
   public:
    template <class Condition>
    void SleepUnless(Condition condition);
    // Call after a sequentially consistent store that may meet the condition.
    void Wake();
    // Makes earlier release stores as good: a thread about to sleep sees them, or Wake sees it.
    void Publish() { sleepers_.fetch_add(0); }

   private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  // A cache line costs as much to move between cores as 8 kB do to read. So all that a thread needs
  // to start is in one line, and nobody else touches that while the shares keep pace.
  struct alignas(128) Seat {
    std::atomic<uint64_t> unclaimed{0};  // A range of tasks, counted from `first`.
    // A thread reads these only while it holds unreported tasks from here, which keep the job
    // alive. So nobody waits for a helper that has claimed nothing.
    std::optional<Body> body;
    int64_t first = 0;
    Lead lead;

    alignas(128) std::atomic<uint64_t> finished{0};  // By this seat's thread, in all jobs.
  };

  // Prefetches, then spins, then sleeps. May return early, so that a woken helper spins again
  // instead of sleeping through each job.
  template <class Condition>
  void Await(WaitingRoom& room, Condition condition, ReadAhead& meanwhile);
  void NoteProcessor(int thread);
  bool SharesProcessor() const;

  void Share(int64_t first, int64_t count, Body body);
  void RunFrom(int seat, int thread, ReadAhead& read_ahead);
  int64_t RunAll(int thread, ReadAhead& read_ahead);
  void Help(int thread);

  const Placement& placement_;
  const int size_;
  std::vector<Seat> seats_;
  std::vector<std::atomic<int>> processors_;  // Where each thread last ran.
  std::mutex start_;
  int started_ = 1;

  alignas(128) std::mutex turn_;
  uint64_t delegated_ = 0;  // Tasks that helpers have claimed, in all jobs.
  WaitingRoom helpers_;
  alignas(128) WaitingRoom caller_;
};

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_TEAM_H_
