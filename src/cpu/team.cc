#include "cpu/team.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace reprise::cpu {
namespace {

// Covers the gap between two kernels. After it a waiter yields, in case the thread that it waits
// for needs the same core.
constexpr std::chrono::microseconds kSpinTime(20);
// Covers the gap between two steps of a model. After it a waiter sleeps.
constexpr std::chrono::microseconds kYieldTime(300);

void PauseSpin() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

template <class Condition>
void Team::WaitingRoom::Await(Condition condition) {
  if (condition()) return;
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < kYieldTime; now = std::chrono::steady_clock::now()) {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return;
      PauseSpin();
    }
    if (now - start > kSpinTime) std::this_thread::yield();
  }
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
    const backend::Result result = placement_.StartThread("reprise-team", [this, id = started_] {
      while (true) {
        helpers_.Await([this] { return unclaimed_ > 0; });
        ClaimAndRun(id);
      }
    });
    if (!result.ok()) return result;
  }
  return {};
}

void Team::Run(int64_t count, Body body) {
  if (count <= 0) return;
  if (count == 1 || size_ == 1) return body(0, count, 0);
  const std::lock_guard lock(turn_);
  body_ = &body;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  helpers_.Wake();
  ClaimAndRun(0);
  while (unfinished_ != 0) caller_.Await([this] { return unfinished_ == 0; });
}

void Team::ClaimAndRun(int thread) {
  int64_t done = 0;
  for (int64_t left = unclaimed_; left > 0;) {
    // Long runs first, which stream through memory; short ones last, which finish together.
    const int64_t take = std::max<int64_t>(1, left / (int64_t{2} * size_));
    if (!unclaimed_.compare_exchange_weak(left, left - take)) continue;
    (*body_)(count_ - left, count_ - left + take, thread);
    done += take;
    left = unclaimed_;
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) caller_.Wake();
}

}  // namespace reprise::cpu
