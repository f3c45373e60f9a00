// The workloads that Reprise and its peers are timed on, so that all get exactly the same.
#ifndef REPRISE_BENCHMARKS_WORKLOADS_H_
#define REPRISE_BENCHMARKS_WORKLOADS_H_

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <random>
#include <utility>
#include <vector>

// Registers `function` as "name", on one thread and on eight. Each thread has its own stream, and a
// time is wall-clock time divided by the calls of all threads.
#define REPRISE_BENCHMARK(name, function) \
  BENCHMARK(function)->Name(name)->Threads(1)->Threads(8)->UseRealTime()
// The same, for a function that calls TimeQueuedCalls.
#define REPRISE_QUEUE_BENCHMARK(name, function) \
  BENCHMARK(function)->Name(name)->Threads(1)->Threads(8)->UseManualTime()

namespace reprise::benchmarks {

inline constexpr size_t kMiB = size_t{1} << 20;

// An Allocator has a Handle type that starts empty, Allocate(Handle&, bytes), Free(Handle&), Trim()
// and ReservedBytes().
template <class Allocator>
void AllocateOneMiB(benchmark::State& state) {
  Allocator allocator;
  typename Allocator::Handle handle = {};
  for ([[maybe_unused]] auto _ : state) {
    allocator.Allocate(handle, kMiB);
    allocator.Free(handle);
  }
}

// Replaces a random one of `live` blocks at each step, with sizes of 256 bytes to 15/8 of
// 256 << (size_classes - 1).
template <class Allocator>
void ReplaceBlocks(benchmark::State& state, size_t live, unsigned size_classes) {
  constexpr size_t kSizes = 4093;  // Coprime with kSlots, so that the pairing keeps changing.
  constexpr size_t kSlots = size_t{1} << 17;
  std::mt19937 random(1 + state.thread_index());
  std::vector<size_t> sizes(kSizes);
  std::vector<unsigned> slots(kSlots);
  for (size_t& size : sizes) {
    const size_t power = size_t{256} << random() % size_classes;
    size = power * (8 + random() % 8) / 8;
  }
  for (unsigned& slot : slots) slot = static_cast<unsigned>(random() % live);

  Allocator allocator;
  if (state.threads() == 1) allocator.Trim();
  std::vector<typename Allocator::Handle> handles(live);
  for (size_t i = 0; i < live; ++i) allocator.Allocate(handles[i], sizes[i % kSizes]);
  size_t step = 0;
  const auto replace = [&] {
    auto& handle = handles[slots[step % kSlots]];
    allocator.Free(handle);
    allocator.Allocate(handle, sizes[step++ % kSizes]);
  };
  while (step < kSlots / static_cast<size_t>(state.threads() * state.threads())) replace();
  for ([[maybe_unused]] auto _ : state) replace();
  if (state.threads() == 1) {
    state.counters["reserved_MiB"] = static_cast<double>(allocator.ReservedBytes()) / kMiB;
  }
  for (auto& handle : handles) allocator.Free(handle);
}

// 256 live blocks of 256 bytes to 15 MiB.
template <class Allocator>
void AllocateMixed(benchmark::State& state) {
  ReplaceBlocks<Allocator>(state, 256, 16);
}

// 256 blocks of 256 bytes to 60 KiB come and go, beside state.range(0) live blocks that are left
// alone.
template <class Allocator>
void AllocateBesideMany(benchmark::State& state) {
  Allocator allocator;
  std::vector<typename Allocator::Handle> handles(static_cast<size_t>(2 * state.range(0)));
  for (size_t i = 0; i < handles.size(); ++i) {
    allocator.Allocate(handles[i], size_t{256} << i / 2 % 8);
  }
  // Every other one goes, so that there are as many holes to choose from.
  for (size_t i = 0; i < handles.size(); i += 2) allocator.Free(handles[i]);
  ReplaceBlocks<Allocator>(state, 256, 8);
  for (size_t i = 1; i < handles.size(); i += 2) allocator.Free(handles[i]);
}

// state.range(0) live blocks of 256 bytes to 60 KiB.
template <class Allocator>
void AllocateAmongMany(benchmark::State& state) {
  ReplaceBlocks<Allocator>(state, static_cast<size_t>(state.range(0)), 8);
}

inline constexpr int kBurst = 100;

// The host's seconds for a burst of calls that queue device work. The queue is drained first, so
// that the device's own pace is not what is measured.
template <class Call, class Drain>
double TimeBurst(const Call& call, const Drain& drain) {
  drain();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kBurst; ++i) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Call, class Drain>
void TimeQueuedCalls(benchmark::State& state, const Call& call, const Drain& drain) {
  TimeBurst(call, drain);
  while (state.KeepRunningBatch(kBurst)) state.SetIterationTime(TimeBurst(call, drain));
  drain();
}

// What `call` costs beyond `bare`, which is less than either varies from run to run. So their
// bursts alternate, and the counters are medians over the pairs.
template <class Call, class Bare, class Drain>
void TimeOverhead(benchmark::State& state, const Call& call, const Bare& bare, const Drain& drain) {
  std::vector<double> bare_times;
  std::vector<double> overheads;
  for ([[maybe_unused]] auto _ : state) {
    bare_times.push_back(TimeBurst(bare, drain));
    overheads.push_back(TimeBurst(call, drain) - bare_times.back());
  }
  drain();
  for (auto [name, times] :
       {std::pair("bare_ns", bare_times), std::pair("overhead_ns", overheads)}) {
    std::sort(times.begin(), times.end());
    state.counters[name] = times[times.size() / 2] * 1e9 / kBurst;
  }
}

}  // namespace reprise::benchmarks

#endif  // REPRISE_BENCHMARKS_WORKLOADS_H_
