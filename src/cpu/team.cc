#include "cpu/team.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "reprise/backend/rounding.h"

namespace reprise::cpu {
namespace {

// Covers the gap between two kernels. After it a waiter gives way to any teammate on its core.
constexpr std::chrono::microseconds kSpinTime(20);
// Covers the gap between two steps of a model. After it a waiter sleeps.
constexpr std::chrono::microseconds kAwakeTime(200);

void PauseSpin() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A range of tasks in one word, so that either end can be claimed atomically.
constexpr int64_t kMostTasks = INT32_MAX;
uint64_t RangeOf(int64_t begin, int64_t end) { return static_cast<uint64_t>(begin << 32 | end); }
int64_t BeginOf(uint64_t range) { return static_cast<int64_t>(range >> 32); }
int64_t EndOf(uint64_t range) { return static_cast<uint32_t>(range); }

int64_t StartOfShare(int64_t tasks, int share, int shares) {
  return DivideUp(tasks * share, shares);
}

// Fits any second-level cache beside the kernels' own data.
constexpr int64_t kMostBytesAhead = 256 << 10;

thread_local Forecast expected_reads;
thread_local int64_t tasks_done = 0;  // In the present job.

}  // namespace

class Team::ReadAhead {
 public:
  void Aim(const Lead& lead) {
    if (lead.start != lead_.start) done_ = 0;
    lead_ = lead;
  }

  // Prefetches little enough that the waiter soon looks up again. False if nothing is left.
  bool Advance() {
    if (done_ >= lead_.bytes) return false;
    for (const int64_t end = done_ + (lead_.twin != 0 ? 512 : 1024); done_ < end; done_ += 64) {
      Fetch(lead_.start + done_);
      if (lead_.twin != 0) Fetch(lead_.start + lead_.twin + done_);
    }
    return true;
  }

 private:
  static void Fetch(uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }

  Lead lead_;
  int64_t done_ = 0;
};

template <class Condition>
void Team::Await(WaitingRoom& room, Condition condition, ReadAhead& meanwhile) {
  do {
    if (condition()) return;
  } while (meanwhile.Advance());
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < kAwakeTime; now = std::chrono::steady_clock::now()) {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return;
      PauseSpin();
    }
    // A yield to another process could lose the core for a whole time slice.
    if (now - start > kSpinTime && SharesProcessor()) std::this_thread::yield();
  }
  room.SleepUnless(condition);
}

bool Team::SharesProcessor() const {
  return std::count(processors_.begin(), processors_.end(), sched_getcpu()) > 1;
}

void Team::NoteProcessor(int thread) {
  const int processor = sched_getcpu();
  if (processors_[thread] != processor) processors_[thread] = processor;
}

template <class Condition>
void Team::WaitingRoom::SleepUnless(Condition condition) {
  std::unique_lock lock(mutex_);
  ++sleepers_;
  if (!condition()) wake_.wait(lock);
  --sleepers_;
}

void Team::WaitingRoom::Wake() {
  if (sleepers_ == 0) return;
  { const std::lock_guard lock(mutex_); }
  wake_.notify_all();
}

backend::Result Team::Start() {
  const std::lock_guard lock(start_);
  for (; started_ < size_; ++started_) {
    const backend::Result result =
        placement_.StartThread("reprise-team", [this, thread = started_] { Help(thread); });
    if (!result.ok()) return result;
  }
  return {};
}

bool Team::InFirstRun() { return tasks_done == 0; }

void Team::Expect(const Forecast& later) { expected_reads = later; }

void Team::Run(int64_t count, Body body) {
  if (count <= 0) return;
  tasks_done = 0;
  if (count == 1 || size_ == 1) return body(0, count, 0);
  const std::lock_guard lock(turn_);
  const auto all_finished = [this] {
    uint64_t finished = 0;
    for (int thread = 1; thread < size_; ++thread) finished += seats_[thread].finished;
    return finished == delegated_;
  };
  for (int64_t first = 0; first < count; first += kMostTasks) {
    const int64_t tasks = std::min(count - first, kMostTasks);
    Share(first, tasks, body);
    ReadAhead read_ahead;
    delegated_ += tasks - RunAll(0, read_ahead);
    while (!all_finished()) Await(caller_, all_finished, read_ahead);
  }
}

void Team::Share(int64_t first, int64_t count, Body body) {
  const Forecast later = expected_reads;
  for (int thread = size_ - 1; thread >= 0; --thread) {
    const auto start_of = [&](int64_t tasks, int next) {
      return StartOfShare(tasks, thread + next, size_);
    };
    const int64_t skipped = start_of(later.tasks, 0) * later.task_bytes;
    Seat& seat = seats_[thread];
    seat.body.emplace(body);
    seat.first = first;
    seat.lead = {reinterpret_cast<uintptr_t>(later.data) + skipped,
                 std::min(start_of(later.tasks, 1) * later.task_bytes - skipped,
                          kMostBytesAhead / (later.twin != 0 ? 2 : 1)),
                 later.twin};
    // Not sequentially consistent, so that the lines travel together.
    seat.unclaimed.store(RangeOf(start_of(count, 0), start_of(count, 1)),
                         std::memory_order_release);
  }
  helpers_.Publish();
  helpers_.Wake();
}

void Team::RunFrom(int seat, int thread, ReadAhead& read_ahead) {
  Seat& from = seats_[seat];
  const bool own = seat == thread;
  // Long runs first, which stream through memory; short ones last, which finish together.
  const int64_t parts = own ? 2 : std::min(size_, 4);
  for (uint64_t range = from.unclaimed; BeginOf(range) < EndOf(range);) {
    const int64_t begin = BeginOf(range);
    const int64_t end = EndOf(range);
    const int64_t take = DivideUp(end - begin, parts);
    const uint64_t rest = own ? RangeOf(begin + take, end) : RangeOf(begin, end - take);
    if (!from.unclaimed.compare_exchange_weak(range, rest)) continue;
    if (own) read_ahead.Aim(from.lead);
    const int64_t start = from.first + (own ? begin : end - take);
    (*from.body)(start, start + take, thread);
    tasks_done += take;
    range = from.unclaimed;
  }
}

int64_t Team::RunAll(int thread, ReadAhead& read_ahead) {
  NoteProcessor(thread);
  tasks_done = 0;
  for (int seat = thread; seat < size_; ++seat) RunFrom(seat, thread, read_ahead);
  for (int seat = 0; seat < thread; ++seat) RunFrom(seat, thread, read_ahead);
  return tasks_done;
}

void Team::Help(int thread) {
  Seat& seat = seats_[thread];
  const auto has_share = [&seat] {
    const uint64_t range = seat.unclaimed;
    return BeginOf(range) < EndOf(range);
  };
  ReadAhead read_ahead;
  while (true) {
    Await(helpers_, has_share, read_ahead);
    const int64_t done = RunAll(thread, read_ahead);
    if (done == 0) continue;
    seat.finished += done;
    caller_.Wake();
  }
}

}  // namespace reprise::cpu
