// Random fills, checksums, and the epilogue as a kernel of its own.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/fill_normal.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kElementThreads = 256;

template <class Operation>
__global__ __launch_bounds__(kElementThreads) void ForEachElement(const Operation operation,
                                                                  int64_t rows, int64_t columns) {
  const int64_t step = int64_t{gridDim.x} * kElementThreads;
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
#ifdef __NVCC__  // clang cannot count these iterations, and warns.
#pragma unroll 4
#endif
    for (int64_t column = int64_t{blockIdx.x} * kElementThreads + threadIdx.x; column < columns;
         column += step) {
      operation(row, column);
    }
  }
}

template <class Operation>
backend::Result LaunchForEach(const Operation& operation, int64_t rows, int64_t columns,
                              const backend::KernelContext& context) {
  const dim3 blocks(
      static_cast<unsigned>(std::min(DivideUp<int64_t>(columns, kElementThreads), kMaxGridSide)),
      static_cast<unsigned>(std::min(rows, kMaxGridSide)));
  return Launch(&ForEachElement<Operation>, blocks, kElementThreads, context.stream, operation,
                rows, columns);
}

template <class T>
struct FinishElement : backend::EpilogueParams {
  __device__ void operator()(int64_t row, int64_t column) const {
    Epilogue<T> terms;
    terms.LoadBias(epilogue, column, width);
    terms.LoadResidual(epilogue, row, column);
    const float* sum = sums + row * (epilogue.gated ? 2 * width : width) + column;
    terms.Store(epilogue, sum[0], epilogue.gated ? sum[width] : 0, y_dtype, y.data,
                row * y.stride + column);
  }
};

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
    if (const backend::Result cleared = launch(0); !cleared.ok()) return cleared;
  }
  return launch(vectors);
}

}  // namespace

void AddUtilityKernels(backend::KernelTable& table) {
  using backend::KernelContext;
  table.checksum = {&LaunchChecksum};
  AddFillNormalKernel<InOrder>(table);
  table.epilogue = {[](const backend::EpilogueParams& params, const KernelContext& context) {
    return VisitFloatType(params.dtype, [&](auto element) {
      return LaunchForEach(FinishElement<decltype(element)>{params}, params.rows, params.width,
                           context);
    });
  }};
}

}  // namespace reprise::gpu
