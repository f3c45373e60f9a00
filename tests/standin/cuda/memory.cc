#include "core/memory.h"

#include <algorithm>

#include "core/profile.h"
#include "cuda/face.h"

namespace standin = reprise::standin;

namespace {
using standin::Direction;
using standin::Error;
using standin::Finish;
using standin::Space;
using standin::ToHandle;
}  // namespace

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (total == nullptr) return Finish(cudaErrorInvalidValue);
  *total = standin::GetProfile().memory_bytes;
  return Finish(standin::GetFreeMemory(free));
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return Finish(standin::Allocate(Space::kDevice, size, devPtr));
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned flags) {
  constexpr unsigned kKnown =
      cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
  if ((flags & ~kKnown) != 0) return Finish(cudaErrorInvalidValue);
  return Finish(standin::Allocate(Space::kHost, size, pHost));
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  return cudaHostAlloc(ptr, size, cudaHostAllocDefault);
}
cudaError_t cudaFree(void* devPtr) { return Finish(standin::Free(Space::kDevice, devPtr)); }
cudaError_t cudaFreeHost(void* ptr) { return Finish(standin::Free(Space::kHost, ptr)); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  if (attributes == nullptr) return Finish(cudaErrorInvalidValue);
  void* address = const_cast<void*>(ptr);
  const auto allocation = standin::Memory::Get().Find(ptr);
  if (allocation == nullptr || !allocation->Holds(ptr, 1)) {
    *attributes = {cudaMemoryTypeUnregistered, -2, nullptr, address};
  } else if (allocation->place() == standin::kPinned) {
    *attributes = {cudaMemoryTypeHost, 0, address, address};
  } else {
    *attributes = {cudaMemoryTypeDevice, allocation->place(), address, nullptr};
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(dst, src, count, kind, nullptr);
  return error != cudaSuccess ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Finish(standin::Copy(ToHandle(stream),
                              {dst, count, src, count, count, 1, static_cast<Direction>(kind)}));
}

cudaError_t cudaMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (std::max(dpitch, spitch) > static_cast<size_t>(standin::GetProfile().max_pitch)) {
    return Finish(cudaErrorInvalidPitchValue);
  }
  return Finish(standin::Copy(
      ToHandle(stream), {dst, dpitch, src, spitch, width, height, static_cast<Direction>(kind)}));
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int dstDevice, const void* src, int srcDevice,
                                size_t count, cudaStream_t stream) {
  for (const int device : {dstDevice, srcDevice}) {
    if (const Error error = standin::CheckDevice(device); error != Error::kNone) {
      return Finish(error);
    }
  }
  return cudaMemcpyAsync(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return Finish(standin::Fill(ToHandle(stream), devPtr, value, count));
}
