// The bare CUDA calls that Reprise's are compared with, on device 0.
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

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

void GraphLaunch(benchmark::State& state) {
  const CudaStream own;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CheckCuda(cudaStreamBeginCapture(own.stream, cudaStreamCaptureModeRelaxed));
  LaunchNothing(own.stream);
  CheckCuda(cudaStreamEndCapture(own.stream, &graph));
  CheckCuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  TimeQueuedCalls(
      state, [&] { CheckCuda(cudaGraphLaunch(executable, own.stream)); }, [&] { own.Drain(); });
  CheckCuda(cudaGraphExecDestroy(executable));
  CheckCuda(cudaGraphDestroy(graph));
}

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
