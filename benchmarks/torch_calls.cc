// PyTorch's caching allocator and device guard, on device 0.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <mutex>

#include "workloads.h"

namespace reprise::benchmarks {
namespace {

namespace torch_pool = c10::cuda::CUDACachingAllocator;

struct TorchAllocator {
  using Handle = void*;

  TorchAllocator() {
    static std::once_flag once;
    std::call_once(once, [] { torch_pool::init(1); });
  }

  void Allocate(void*& data, size_t bytes) const {
    data = torch_pool::raw_alloc_with_stream(bytes, stream);
  }
  static void Free(void*& data) { torch_pool::raw_delete(data); }
  static void Trim() { torch_pool::emptyCache(); }
  static size_t ReservedBytes() {
    return static_cast<size_t>(torch_pool::getDeviceStats(0).reserved_bytes[0].current);
  }

  cudaStream_t stream = c10::cuda::getStreamFromPool().stream();
};

void TorchGuard(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) const c10::cuda::CUDAGuard guard(0);
}

REPRISE_BENCHMARK("allocate_1MiB/pytorch", AllocateOneMiB<TorchAllocator>);
REPRISE_BENCHMARK("allocate_mixed/pytorch", AllocateMixed<TorchAllocator>);
BENCHMARK(AllocateAmongMany<TorchAllocator>)
    ->Name("allocate_among/pytorch")
    ->RangeMultiplier(10)
    ->Range(100, 100000);
BENCHMARK(AllocateBesideMany<TorchAllocator>)
    ->Name("allocate_beside/pytorch")
    ->RangeMultiplier(10)
    ->Range(100, 100000);
BENCHMARK(AllocateMixed<TorchAllocator>)->Name("reserved_after/pytorch")->Iterations(100000);
BENCHMARK(AllocateMixed<TorchAllocator>)->Name("reserved_after/pytorch")->Iterations(1000000);
REPRISE_BENCHMARK("device_guard/pytorch", TorchGuard);

}  // namespace
}  // namespace reprise::benchmarks
