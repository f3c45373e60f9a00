#include <cstdint>

#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

using MemoryRules = CudaTest;

TEST_F(MemoryRules, AllocationsAreAligned) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(NewArray<char>(3)) % 256, 0U);
  EXPECT_EQ(NewArray<char>(0), nullptr);
}

TEST_F(MemoryRules, RunningOutIsNotSticky) {
  size_t free_bytes = 0;
  size_t total = 0;
  EXPECT_CUDA_OK(cudaMemGetInfo(&free_bytes, &total));
  EXPECT_LT(free_bytes, total);
  void* data = nullptr;
  EXPECT_CUDA(cudaMalloc(&data, 2 * total), cudaErrorMemoryAllocation);
  EXPECT_NE(NewArray<char>(1), nullptr);
}

TEST_F(MemoryRules, FreeTakesOnlyTheStartOfADeviceAllocation) {
  EXPECT_CUDA_OK(cudaFree(nullptr));
  EXPECT_CUDA(cudaFree(NewArray<char>(1024) + 512), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaFree(NewPinned(0)), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaFreeHost(number_), cudaErrorInvalidValue);
}

TEST_F(MemoryRules, PointersKnowWhereTheyLive) {
  const auto type_of = [](const void* data) {
    cudaPointerAttributes attributes = {};
    EXPECT_CUDA_OK(cudaPointerGetAttributes(&attributes, data));
    return attributes.type;
  };
  EXPECT_EQ(type_of(number_), cudaMemoryTypeDevice);
  EXPECT_EQ(type_of(NewPinned(0)), cudaMemoryTypeHost);
  EXPECT_EQ(type_of(this), cudaMemoryTypeUnregistered);
}

TEST_F(MemoryRules, CopiesAndFillsStayWithinAnAllocation) {
  constexpr size_t kBytes = 2 << 20;
  char* data = NewArray<char>(kBytes);
  std::vector<char> host(kBytes);
  EXPECT_CUDA(cudaMemcpyAsync(data + 1, host.data(), kBytes, cudaMemcpyDefault, stream_),
              cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemcpyAsync(host.data(), data + 1, kBytes, cudaMemcpyDefault, stream_),
              cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemsetAsync(data + 1, 0, kBytes, stream_), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemsetAsync(host.data(), 0, 1, stream_), cudaErrorInvalidValue);
}

TEST_F(MemoryRules, PinnedMemoryIsReadAndWrittenWhenTheCopyRuns) {
  int* source = NewPinned(1);
  int* result = NewPinned(0);
  Gate gate(stream_);
  EXPECT_CUDA_OK(cudaMemcpyAsync(number_, source, sizeof(int), cudaMemcpyHostToDevice, stream_));
  EXPECT_CUDA_OK(cudaMemcpyAsync(result, number_, sizeof(int), cudaMemcpyDeviceToHost, stream_));
  *source = 2;
  EXPECT_EQ(*result, 0);
  gate.Open();
  EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
  EXPECT_EQ(*result, 2);
}

TEST_F(MemoryRules, PageableMemoryIsReadAndWrittenBeforeTheCallReturns) {
  int value = 1;
  EXPECT_CUDA_OK(cudaMemcpyAsync(number_, &value, sizeof(int), cudaMemcpyHostToDevice, stream_));
  value = 9;
  EXPECT_CUDA_OK(Append(stream_, 2));
  EXPECT_CUDA_OK(cudaMemcpyAsync(&value, number_, sizeof(int), cudaMemcpyDeviceToHost, stream_));
  EXPECT_EQ(value, 12);
}

TEST_F(MemoryRules, KernelsReachPinnedMemory) {
  int* pinned = NewPinned(1);
  EXPECT_CUDA_OK(Launch(AppendDigit<int>, 1, 1, stream_, pinned, 2));
  EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
  EXPECT_EQ(*pinned, 12);
}

TEST_F(MemoryRules, AStridedCopyLeavesTheGaps) {
  const std::vector<char> source = {1, 2, 3, 4, 5, 6, 7};
  char* data = NewArray<char>(5);
  EXPECT_CUDA_OK(cudaMemsetAsync(data, 0x109, 5, stream_));
  EXPECT_CUDA_OK(cudaMemcpy2DAsync(data, 3, source.data(), 5, 2, 2, cudaMemcpyDefault, stream_));
  EXPECT_EQ(Download(data, 5), (std::vector<char>{1, 2, 9, 6, 7}));
  EXPECT_CUDA(cudaMemcpy2DAsync(data, 1, source.data(), 5, 2, 2, cudaMemcpyDefault, stream_),
              cudaErrorInvalidPitchValue);
}

}  // namespace
}  // namespace reprise::standin::test
