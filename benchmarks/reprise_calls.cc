// The host's cost of Reprise's own calls.

#include <algorithm>
#include <iterator>
#include <numeric>

#include "reprise_set_up.h"
#include "workloads.h"

namespace reprise::benchmarks {
namespace {

struct Buffers : OwnStream {
  using Handle = Buffer;
  void Allocate(Buffer& buffer, size_t bytes) const {
    buffer = Take(Buffer::Allocate(stream, bytes));
  }
  static void Free(Buffer& buffer) { buffer.Reset(); }
};

struct Pointers : OwnStream {
  using Handle = void*;
  void Allocate(void*& data, size_t bytes) const { data = Take(pool.Allocate(stream, bytes)); }
  void Free(void*& data) const { Check(pool.Free(stream, data)); }
};

// No allocator, only handles as large as a Buffer: what a workload's own cache misses cost.
struct Nothing {
  struct Handle {
    size_t words[sizeof(Buffer) / sizeof(size_t)];
  };
  static void Allocate(Handle& handle, size_t bytes) {
    std::fill(std::begin(handle.words), std::end(handle.words), bytes);
  }
  static void Free(Handle& handle) {
    benchmark::DoNotOptimize(
        std::accumulate(std::begin(handle.words), std::end(handle.words), 0UL));
  }
  static void Trim() {}
  static size_t ReservedBytes() { return 0; }
};

void Guard(benchmark::State& state) {
  const Device device = BenchDevice();
  for ([[maybe_unused]] auto _ : state) {
    const DeviceGuard guard(device);
    benchmark::DoNotOptimize(&guard);
  }
}

void RecordEvent(benchmark::State& state) {
  const OwnStream own;
  Event event = Take(Event::Create(BenchDevice()));
  TimeQueuedCalls(
      state, [&] { Check(event.Record(own.stream)); }, [&] { own.Drain(); });
}

void QueryEvent(benchmark::State& state) {
  const OwnStream own;
  Event event = Take(Event::Create(BenchDevice()));
  Check(event.Record(own.stream));
  own.Drain();
  for ([[maybe_unused]] auto _ : state) Check(event.Query());
}

void QueryCapture(benchmark::State& state) {
  const OwnStream own;
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(own.stream.GetCaptureInfo());
}

void CallOperator(benchmark::State& state) {
  const OneNorm norm;
  TimeQueuedCalls(
      state, [&] { Check(norm()); }, [&] { norm.Drain(); });
}

void LaunchGraph(benchmark::State& state) {
  const OneNorm norm;
  const Graph graph = Take(Graph::Capture(norm.stream, norm));
  TimeQueuedCalls(
      state, [&] { Check(graph.Launch(norm.stream)); }, [&] { norm.Drain(); });
}

void HitGraphCache(benchmark::State& state) {
  const OneNorm norm;
  GraphCache cache({GraphMode::kOn});
  TimeQueuedCalls(
      state, [&] { Check(cache.Run(norm.stream, {1}, norm)); }, [&] { norm.Drain(); });
}

// A stream of one-off shapes, each of which runs eagerly.
void MissGraphCache(benchmark::State& state) {
  const OneNorm norm;
  GraphCache cache;
  int64_t key = 0;
  TimeQueuedCalls(
      state, [&] { Check(cache.Run(norm.stream, {++key}, norm)); }, [&] { norm.Drain(); });
}

REPRISE_BENCHMARK("allocate_1MiB/reprise", AllocateOneMiB<Buffers>);
REPRISE_BENCHMARK("allocate_1MiB/reprise_by_pointer", AllocateOneMiB<Pointers>);
REPRISE_BENCHMARK("allocate_mixed/reprise", AllocateMixed<Buffers>);
REPRISE_BENCHMARK("allocate_mixed/reprise_by_pointer", AllocateMixed<Pointers>);
BENCHMARK(AllocateAmongMany<Buffers>)
    ->Name("allocate_among/reprise")
    ->RangeMultiplier(10)
    ->Range(100, 100000);
BENCHMARK(AllocateAmongMany<Nothing>)
    ->Name("allocate_among/nothing")
    ->RangeMultiplier(10)
    ->Range(100, 100000);
BENCHMARK(AllocateBesideMany<Buffers>)
    ->Name("allocate_beside/reprise")
    ->RangeMultiplier(10)
    ->Range(100, 100000);
// Reserved memory after ever longer runs of one random workload.
BENCHMARK(AllocateMixed<Buffers>)->Name("reserved_after/reprise")->Iterations(100000);
BENCHMARK(AllocateMixed<Buffers>)->Name("reserved_after/reprise")->Iterations(1000000);
BENCHMARK(AllocateMixed<Buffers>)->Name("reserved_after/reprise")->Iterations(10000000);
REPRISE_BENCHMARK("device_guard/reprise", Guard);
REPRISE_QUEUE_BENCHMARK("event_record/reprise", RecordEvent);
REPRISE_BENCHMARK("event_query/reprise", QueryEvent);
REPRISE_BENCHMARK("capture_query/reprise", QueryCapture);
REPRISE_QUEUE_BENCHMARK("kernel_launch/reprise_operator", CallOperator);
REPRISE_QUEUE_BENCHMARK("kernel_launch/reprise_cache_miss", MissGraphCache);
REPRISE_QUEUE_BENCHMARK("graph_launch/reprise", LaunchGraph);
REPRISE_QUEUE_BENCHMARK("graph_launch/reprise_cache_hit", HitGraphCache);

}  // namespace
}  // namespace reprise::benchmarks
