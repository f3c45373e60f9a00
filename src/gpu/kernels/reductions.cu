// Kernels that reduce each row, or all their input, in one launch.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// Blocks stride over whatever lies beyond the grid.
unsigned GridFor(int64_t tasks) { return static_cast<unsigned>(std::min<int64_t>(tasks, INT_MAX)); }

int RowThreads(int64_t width) {
  return width <= 512 ? 128 : width <= 2048 ? 256 : kMaxBlockThreads;
}

template <class T>
__global__ __launch_bounds__(kMaxBlockThreads) void NormRows(const backend::NormParams params) {
  const auto* const gain = static_cast<const T*>(params.norm.weight);
  const auto* const bias = static_cast<const T*>(params.norm.bias);
  const auto count = static_cast<float>(params.width);
  for (int64_t row = blockIdx.x; row < params.rows; row += gridDim.x) {
    const T* const x = static_cast<const T*>(params.x.data) + row * params.x.stride;
    T* const y = static_cast<T*>(params.y.data) + row * params.y.stride;
    float mean = 0;
    if (params.norm.kind == ops::NormKind::kLayer) {
      for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) mean += ToFloat(x[i]);
      mean = BlockReduce(mean) / count;
    }
    float squares = 0;
    for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) {
      const float centred = ToFloat(x[i]) - mean;
      squares = fmaf(centred, centred, squares);
    }
    const float scale = rsqrtf(BlockReduce(squares) / count + params.norm.epsilon);
    for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) {
      y[i] = FromFloat<T>((ToFloat(x[i]) - mean) * scale * ToFloat(gain[i]) +
                          (bias == nullptr ? 0 : ToFloat(bias[i])));
    }
  }
}

__global__ __launch_bounds__(kMaxBlockThreads) void LogProbabilities(
    const backend::LogProbabilityParams params) {
  const int first = static_cast<int>(threadIdx.x);
  const int step = static_cast<int>(blockDim.x);
  for (int64_t row = blockIdx.x; row < params.rows; row += gridDim.x) {
    const float* const logits =
        static_cast<const float*>(params.logits.data) + row * params.logits.stride;
    float peak = MinusInfinity();
#pragma unroll 8
    for (int i = first; i < params.vocabulary; i += step) peak = fmaxf(peak, logits[i]);
    peak = BlockReduce(peak, Maximum{});
    float total = 0;
#pragma unroll 8
    for (int i = first; i < params.vocabulary; i += step) total += __expf(logits[i] - peak);
    total = BlockReduce(total);
    if (first != 0) continue;
    const int token = params.tokens[row];
    params.out[row] =
        token < 0 || token >= params.vocabulary ? NotANumber() : logits[token] - peak - logf(total);
  }
}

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
  if (threadIdx.x == 0) atomicXor(result, bits);
}

}  // namespace

void AddReductions(backend::KernelTable& table) {
  using backend::KernelContext;
  table.norm = {[](const backend::NormParams& params, const KernelContext& context) {
    const auto kernel =
        VisitFloatType(params.dtype, [](auto element) { return &NormRows<decltype(element)>; });
    return Launch(kernel, GridFor(params.rows), RowThreads(params.width), context.stream, params);
  }};
  table.log_probability = {
      [](const backend::LogProbabilityParams& params, const KernelContext& context) {
        return Launch(&LogProbabilities, GridFor(params.rows), RowThreads(params.vocabulary),
                      context.stream, params);
      }};
  table.checksum = {[](const backend::ChecksumParams& params, const KernelContext& context) {
    const auto vectors = static_cast<int64_t>(params.bytes / sizeof(uint4));
    return Launch(&XorWords, static_cast<unsigned>(DivideUp(vectors, kChecksumTile)),
                  kChecksumThreads, context.stream, static_cast<const uint4*>(params.data), vectors,
                  params.result);
  }};
}

}  // namespace reprise::gpu
