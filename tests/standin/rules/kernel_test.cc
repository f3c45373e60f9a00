#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

using KernelRules = CudaTest;

constexpr unsigned kAllLanes = 0xffffffff;

__global__ void CountVisits(int* visits) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  atomicAdd(&visits[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x +
                    threadIdx.x],
            1);
}

__global__ void __launch_bounds__(1024) SumInSharedMemory(int* sums) {
  __shared__ __align__(16) int parts[1024];
  parts[threadIdx.x] = static_cast<int>(threadIdx.x + blockIdx.x);
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = parts[0];
}

__global__ void SumOverWarp(float* sums) {
  auto sum = static_cast<float>(threadIdx.x);
  for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  sums[threadIdx.x] = sum;
}

__global__ void ShuffleInEights(uint4* out) {
  const unsigned id = threadIdx.x;
  out[id].x = __shfl_sync(kAllLanes, id, 11, 8);
  out[id].y = __shfl_up_sync(kAllLanes, id, 3, 8);
  out[id].z = __shfl_down_sync(kAllLanes, id, 3, 8);
  out[id].w = __shfl_xor_sync(kAllLanes, id, 8, 8);
}

__global__ void VoteInHalves(unsigned* votes) {
  const unsigned mask = threadIdx.x % 32 < 16 ? 0x0000ffff : 0xffff0000;
  votes[threadIdx.x] = __ballot_sync(mask, threadIdx.x % 4 == threadIdx.x / 32 ? 1 : 0);
}

__global__ void PassThroughWarp(int* out) {
  __shared__ int slots[256];
  slots[threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncwarp();
  out[threadIdx.x] = slots[threadIdx.x ^ (warpSize - 1)];
}

__global__ void CombineAtomically(int* out) {
  const auto id = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  atomicAdd(&out[0], id);
  atomicXor(&out[1], id);
  atomicMax(&out[2], id);
  atomicMin(&out[3], -id);
}

TEST_F(KernelRules, EveryThreadRunsOnce) {
  constexpr size_t kThreads = size_t{2} * 3 * 4 * 5 * 6 * 7;
  int* visits = Upload(std::vector<int>(kThreads, 0));
  EXPECT_CUDA_OK(Launch(CountVisits, dim3(2, 3, 4), dim3(5, 6, 7), stream_, visits));
  EXPECT_EQ(Download(visits, kThreads), std::vector<int>(kThreads, 1));
}

TEST_F(KernelRules, ArgumentsAreCopiedAtTheLaunch) {
  Gate gate(stream_);
  int digit = 1;
  void* args[] = {&number_, &digit};
  EXPECT_CUDA_OK(cudaLaunchKernel(AppendDigit<int>, 1, 1, args, 0, stream_));
  digit = 2;
  gate.Open();
  EXPECT_EQ(Number(), 1);
}

TEST_F(KernelRules, ABadConfigurationIsRefusedAndNotSticky) {
  const dim3 sizes[][2] = {{0, 1},        {1, 0},          {1, 1025},
                           {1, {32, 33}}, {1, {1, 1, 65}}, {{1, 65536}, 1}};
  for (const auto& size : sizes) {
    EXPECT_CUDA(Launch(AppendDigit<int>, size[0], size[1], stream_, number_, 9),
                cudaErrorInvalidValue);
  }
  int digit = 9;
  void* args[] = {&number_, &digit};
  EXPECT_CUDA(cudaLaunchKernel(AppendDigit<int>, 1, 1, args, 1 << 20, stream_),
              cudaErrorInvalidValue);
  EXPECT_CUDA_OK(Append(stream_, 1));
  EXPECT_EQ(Number(), 1);
}

TEST_F(KernelRules, BarriersOrderSharedMemoryOnEachStream) {
  int* sums = NewArray<int>(6);
  EXPECT_CUDA_OK(Launch(SumInSharedMemory, 3, 1024, stream_, sums));
  EXPECT_CUDA_OK(Launch(SumInSharedMemory, 3, 256, other_, sums + 3));
  Follow(stream_, other_);
  EXPECT_EQ(Download(sums, 6), (std::vector<int>{523776, 524800, 525824, 32640, 32896, 33152}));
}

TEST_F(KernelRules, ShufflesSpanTheWarp) {
  const int lanes = Lanes();
  auto* sums = NewArray<float>(256);
  EXPECT_CUDA_OK(Launch(SumOverWarp, 1, 256, stream_, sums));
  const std::vector<float> actual = Download(sums, 256);
  for (int id = 0; id < 256; ++id) {
    const int expected = (id - id % lanes) * lanes + lanes * (lanes - 1) / 2;
    EXPECT_EQ(actual[id], expected) << id;
  }
}

TEST_F(KernelRules, AWidthSplitsTheWarpWhichNeedNotBeFull) {
  constexpr unsigned kThreads = 48;
  auto* out = NewArray<uint4>(kThreads);
  EXPECT_CUDA_OK(Launch(ShuffleInEights, 1, kThreads, stream_, out));
  const std::vector<uint4> actual = Download(out, kThreads);
  for (unsigned id = 0; id < kThreads; ++id) {
    EXPECT_EQ(actual[id].x, id / 8 * 8 + 3);
    EXPECT_EQ(actual[id].y, id % 8 >= 3 ? id - 3 : id);
    EXPECT_EQ(actual[id].z, id % 8 < 5 ? id + 3 : id);
    EXPECT_EQ(actual[id].w, id & ~8U);  // An earlier group can be read, but not a later one.
  }
}

TEST_F(KernelRules, MasksSplitAVote) {
  auto* votes = NewArray<unsigned>(128);
  EXPECT_CUDA_OK(Launch(VoteInHalves, 1, 128, stream_, votes));
  const std::vector<unsigned> actual = Download(votes, 128);
  for (unsigned id = 0; id < 128; ++id) {
    EXPECT_EQ(actual[id], 0x1111U << (id / 32 + (id & 16))) << id;
  }
}

TEST_F(KernelRules, AWarpBarrierOrdersSharedMemory) {
  int* out = NewArray<int>(256);
  EXPECT_CUDA_OK(Launch(PassThroughWarp, 1, 256, stream_, out));
  const std::vector<int> actual = Download(out, 256);
  for (int id = 0; id < 256; ++id) EXPECT_EQ(actual[id], id ^ (Lanes() - 1));
}

TEST_F(KernelRules, AtomicsHoldAcrossStreams) {
  int* out = Upload<int>({0, 0, 0, 0});
  EXPECT_CUDA_OK(Launch(CombineAtomically, 101, 101, stream_, out));
  EXPECT_CUDA_OK(Launch(CombineAtomically, 100, 100, other_, out));
  Follow(stream_, other_);
  EXPECT_EQ(Download(out, 4), (std::vector<int>{52025100 + 49995000, 10200, 10200, -10200}));
}

static_assert(alignof(uint2) == 8 && alignof(uint4) == 16 && alignof(float4) == 16);

}  // namespace
}  // namespace reprise::standin::test
