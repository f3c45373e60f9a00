// Random fills and checksums.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/fill_normal.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kChecksumThreads = 256;
constexpr int kChecksumLoads = 8;
constexpr int64_t kChecksumTile = int64_t{kChecksumThreads} * kChecksumLoads;

__global__ __launch_bounds__(kChecksumThreads) void XorWords(const uint4* data, int64_t vectors,
                                                             uint32_t* result) {
  const int64_t first = blockIdx.x * kChecksumTile + threadIdx.x;
  uint4 loaded[kChecksumLoads];
#pragma unroll
  for (int64_t i = 0; i < kChecksumLoads; ++i) {
    loaded[i] =
        first + i * kChecksumThreads < vectors ? data[first + i * kChecksumThreads] : uint4{};
  }
  unsigned bits = 0;
#pragma unroll
  for (const uint4& vector : loaded) bits ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  bits = BlockReduce(bits, [](unsigned a, unsigned b) { return a ^ b; });
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) {
    *result = bits;
  } else {
    atomicXor(result, bits);
  }
}

backend::Result LaunchChecksum(const backend::ChecksumParams& params,
                               const backend::KernelContext& context) {
  const auto launch = [&](int64_t vectors) {
    const int64_t blocks = std::max<int64_t>(DivideUp(vectors, kChecksumTile), 1);
    return Launch(&XorWords, static_cast<unsigned>(blocks), kChecksumThreads, context.stream,
                  static_cast<const uint4*>(params.data), vectors, params.result);
  };
  const auto vectors = static_cast<int64_t>(params.bytes / sizeof(uint4));
  // Several blocks need a result of zero to start from, which is the checksum of nothing.
  if (vectors > kChecksumTile) {
    REPRISE_GPU_TRY(launch(0));
  }
  return launch(vectors);
}

}  // namespace

void AddUtilityKernels(backend::KernelTable& table) {
  table.checksum = {&LaunchChecksum};
  AddFillNormalKernel<InOrder>(table);
}

}  // namespace reprise::gpu
