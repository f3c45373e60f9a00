// The C++ side of the stand-in's CUDA runtime, and what nvcc would give a kernel.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_RUNTIME_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_RUNTIME_H_

#include <utility>

#include "cuda_runtime_api.h"
#include "device_functions.h"
#include "standin/device.h"

namespace reprise::standin {
cudaError_t LaunchCudaKernel(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                             cudaStream_t stream);
}  // namespace reprise::standin

// `func` must keep its type, which says how to copy the arguments.
template <class... Params>
cudaError_t cudaLaunchKernel(void (*func)(Params...), dim3 grid, dim3 block, void** args,
                             size_t sharedMem = 0, cudaStream_t stream = nullptr) {
  return reprise::standin::LaunchCudaKernel(
      reprise::standin::Bind(func, args, std::index_sequence_for<Params...>()), grid, block,
      sharedMem, stream);
}

template <class T>
cudaError_t cudaMalloc(T** devPtr, size_t size) {
  return cudaMalloc(static_cast<void**>(static_cast<void*>(devPtr)), size);
}

template <class T>
cudaError_t cudaHostAlloc(T** ptr, size_t size, unsigned flags) {
  return cudaHostAlloc(static_cast<void**>(static_cast<void*>(ptr)), size, flags);
}

template <class T>
cudaError_t cudaMallocHost(T** ptr, size_t size, unsigned flags = 0) {
  return cudaHostAlloc(ptr, size, flags);
}

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_RUNTIME_H_
