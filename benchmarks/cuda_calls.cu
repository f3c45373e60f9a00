// The bare CUDA calls that Reprise's are compared with, on device 0.
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "reprise_set_up.h"
#include "workloads.h"

namespace reprise::benchmarks {
namespace {

void CheckCuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s; without a GPU, pass --benchmark_filter=reprise\n",
               cudaGetErrorString(status));
  std::_Exit(1);
}

struct CudaStream {
  CudaStream() {
    CheckCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CheckCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() {
    Drain();
    CheckCuda(cudaEventDestroy(event));
    CheckCuda(cudaStreamDestroy(stream));
  }

  void Drain() const { CheckCuda(cudaStreamSynchronize(stream)); }

  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
};

struct MallocAsync : CudaStream {
  using Handle = void*;

  MallocAsync() {
    // By default the pool gives everything back at each synchronisation.
    uint64_t keep = UINT64_MAX;
    CheckCuda(cudaDeviceGetDefaultMemPool(&pool, 0));
    CheckCuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  }

  void Allocate(void*& data, size_t bytes) const {
    CheckCuda(cudaMallocAsync(&data, bytes, stream));
  }
  void Free(void*& data) const { CheckCuda(cudaFreeAsync(data, stream)); }
  void Trim() const { CheckCuda(cudaMemPoolTrimTo(pool, 0)); }
  size_t ReservedBytes() const {
    uint64_t bytes = 0;
    CheckCuda(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &bytes));
    return bytes;
  }

  cudaMemPool_t pool = nullptr;
};

void GetDevice(benchmark::State& state) {
  int device = 0;
  for ([[maybe_unused]] auto _ : state) CheckCuda(cudaGetDevice(&device));
}

void EventRecord(benchmark::State& state) {
  const CudaStream own;
  TimeQueuedCalls(
      state, [&] { CheckCuda(cudaEventRecord(own.event, own.stream)); }, [&] { own.Drain(); });
}

void EventQuery(benchmark::State& state) {
  const CudaStream own;
  CheckCuda(cudaEventRecord(own.event, own.stream));
  own.Drain();
  for ([[maybe_unused]] auto _ : state) CheckCuda(cudaEventQuery(own.event));
}

void StreamIsCapturing(benchmark::State& state) {
  const CudaStream own;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  for ([[maybe_unused]] auto _ : state) CheckCuda(cudaStreamIsCapturing(own.stream, &status));
}

// As large as the norm kernel's.
struct KernelArguments {
  int64_t words[10];
};

__global__ void DoNothing(KernelArguments /*arguments*/) {}

void LaunchNothing(cudaStream_t stream) {
  KernelArguments arguments = {};
  void* pointers[] = {&arguments};
  CheckCuda(cudaLaunchKernel(&DoNothing, 1, 128, pointers, 0, stream));
}

void KernelLaunch(benchmark::State& state) {
  const CudaStream own;
  TimeQueuedCalls(
      state, [&] { LaunchNothing(own.stream); }, [&] { own.Drain(); });
}

struct CudaGraph {
  explicit CudaGraph(cudaStream_t stream) {
    CheckCuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    LaunchNothing(stream);
    CheckCuda(cudaStreamEndCapture(stream, &graph));
    CheckCuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() {
    CheckCuda(cudaGraphExecDestroy(executable));
    CheckCuda(cudaGraphDestroy(graph));
  }

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
};

void GraphLaunch(benchmark::State& state) {
  const CudaStream own;
  const CudaGraph bare(own.stream);
  TimeQueuedCalls(
      state, [&] { CheckCuda(cudaGraphLaunch(bare.executable, own.stream)); },
      [&] { own.Drain(); });
}

enum class Call { kEventRecord, kEventQuery, kOperator, kCacheMiss, kGraphLaunch, kCacheHit };

// One of Reprise's calls beside the bare one, on the same stream.
template <Call kCall>
void Overhead(benchmark::State& state) {
  const OneNorm norm;
  cudaStream_t stream = nullptr;
  Check(Enqueue(norm.stream, "Lend", {}, [&](void* native) {
    stream = static_cast<cudaStream_t>(native);
    return absl::OkStatus();
  }));
  const CudaStream other;
  const CudaGraph bare_graph(stream);
  const Graph graph = Take(Graph::Capture(norm.stream, norm));
  GraphCache cache({GraphMode::kOn});
  Event event = Take(Event::Create(BenchDevice()));
  Check(event.Record(norm.stream));
  CheckCuda(cudaEventRecord(other.event, stream));
  int64_t key = 0;

  const auto time = [&](const auto& call, const auto& bare) {
    TimeOverhead(
        state, [&] { Check(call()); }, bare, [&] { norm.Drain(); });
  };
  const auto launch_kernel = [&] { LaunchNothing(stream); };
  const auto launch_graph = [&] { CheckCuda(cudaGraphLaunch(bare_graph.executable, stream)); };
  switch (kCall) {
    case Call::kEventRecord:
      return time([&] { return event.Record(norm.stream); },
                  [&] { CheckCuda(cudaEventRecord(other.event, stream)); });
    case Call::kEventQuery:
      return time([&] { return event.Query(); }, [&] { CheckCuda(cudaEventQuery(other.event)); });
    case Call::kOperator:
      return time([&] { return norm(); }, launch_kernel);
    case Call::kCacheMiss:
      return time([&] { return cache.Run(norm.stream, {++key}, norm); }, launch_kernel);
    case Call::kGraphLaunch:
      return time([&] { return graph.Launch(norm.stream); }, launch_graph);
    case Call::kCacheHit:
      return time([&] { return cache.Run(norm.stream, {key}, norm); }, launch_graph);
  }
}

BENCHMARK(Overhead<Call::kEventRecord>)->Name("overhead/event_record")->Iterations(500);
BENCHMARK(Overhead<Call::kEventQuery>)->Name("overhead/event_query")->Iterations(500);
BENCHMARK(Overhead<Call::kOperator>)->Name("overhead/operator")->Iterations(500);
BENCHMARK(Overhead<Call::kCacheMiss>)->Name("overhead/cache_miss")->Iterations(500);
BENCHMARK(Overhead<Call::kGraphLaunch>)->Name("overhead/graph_launch")->Iterations(500);
BENCHMARK(Overhead<Call::kCacheHit>)->Name("overhead/cache_hit")->Iterations(500);
REPRISE_BENCHMARK("allocate_1MiB/cudaMallocAsync", AllocateOneMiB<MallocAsync>);
REPRISE_BENCHMARK("allocate_mixed/cudaMallocAsync", AllocateMixed<MallocAsync>);
REPRISE_BENCHMARK("device_guard/cudaGetDevice", GetDevice);
REPRISE_QUEUE_BENCHMARK("event_record/cuda", EventRecord);
REPRISE_BENCHMARK("event_query/cuda", EventQuery);
REPRISE_BENCHMARK("capture_query/cuda", StreamIsCapturing);
REPRISE_QUEUE_BENCHMARK("kernel_launch/cuda", KernelLaunch);
REPRISE_QUEUE_BENCHMARK("graph_launch/cuda", GraphLaunch);

}  // namespace
}  // namespace reprise::benchmarks
