// Linear for a few rows, on tensor cores, with its norm and epilogue fused in.
//
// Like the matrix-vector kernel, it uses many small blocks that load whole weight rows into
// registers before their input exists. A product may take its inputs in any order, so the loaded
// vectors serve as the instruction's operands as they are.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "cuda/kernels/tensor_core.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/linear.h"

namespace reprise::gpu {
namespace {

constexpr int kSkinnyOutputs = 16;  // A block's weight rows. With a gate, eight of each kind.
constexpr int kRowsPerProduct = 8;  // Of x.

constexpr int kMostWarps = 16;

// x * (gain + 1) or x * gain, on pairs of bf16.
__device__ __forceinline__ unsigned TimesGain(unsigned x, unsigned gain, bool plus_one) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(gain), "r"(plus_one ? x : 0U));
  return x;
}

// A warp's run from each of the block's weight rows. Four lanes share a row, with kLoads vectors
// each.
template <int kLoads>
struct WeightRun {
  __device__ __forceinline__ void Load(const uint4* low_row, const uint4* high_row, int first,
                                       int vectors) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      // One beyond the row's end repeats the last, and meets an input of zero.
      const int index = min(first + 4 * i + static_cast<int>(threadIdx.x) % 4, vectors - 1);
      low[i] = Overlapped::LoadStreamingAhead(low_row + index);
      high[i] = Overlapped::LoadStreamingAhead(high_row + index);
    }
  }

  uint4 low[kLoads], high[kLoads];
  uint4 gain;  // Lane l has the run's vector l of the norm's weight.
};

// A warp's sums for eight rows of x.
template <class T, bool kNorm>
struct SkinnySums {
  template <int kLoads>
  __device__ __forceinline__ void Add(const WeightRun<kLoads>& run, const uint4* x, int first,
                                      int vectors, bool plus_one) {
    const int quarter = static_cast<int>(threadIdx.x) % 4;
    uint4 inputs[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int index = first + 4 * i + quarter;
      inputs[i] = index < vectors ? Overlapped::LoadShared(x + index) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      uint4 v = inputs[i];
      if constexpr (kNorm) {
        // The squares are the diagonal of x * x^T.
        MultiplyAdd<T>(squares, {{v.x, 0, v.y, 0}}, v.x, v.y);
        MultiplyAdd<T>(squares, {{v.z, 0, v.w, 0}}, v.z, v.w);
        const auto scaled = [&](unsigned pair, unsigned gain) {
          return TimesGain(pair, __shfl_sync(~0U, gain, 4 * i + quarter), plus_one);
        };
        v = {scaled(v.x, run.gain.x), scaled(v.y, run.gain.y), scaled(v.z, run.gain.z),
             scaled(v.w, run.gain.w)};
      }
      const uint4& low = run.low[i];
      const uint4& high = run.high[i];
      MultiplyAdd<T>(products, {{low.x, high.x, low.y, high.y}}, v.x, v.y);
      MultiplyAdd<T>(products, {{low.z, high.z, low.w, high.w}}, v.z, v.w);
    }
  }

  float products[4] = {};
  float squares[4] = {};
};

template <int kRows>
struct WarpResults {
  float sums[kRows][kSkinnyOutputs + 4];  // The padding spreads the writes over the banks.
  float squares[kRows];
};

template <class T, int kRows, int kLoads, bool kNorm>
__global__ __launch_bounds__(kMostWarps* kGroupLanes) void SkinnyLinear(
    const __grid_constant__ backend::LinearParams params) {
  constexpr int kProducts = kRows / kRowsPerProduct;
  WarpResults<kRows>* const results = &DynamicShared<WarpResults<kRows>>();
  Overlapped::ReleaseNext();
  const backend::MatmulParams& matmul = params.matmul;
  const bool gated = params.epilogue.gated;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int lane = thread % kGroupLanes;
  const int rows = static_cast<int>(matmul.rows);
  const int vectors = static_cast<int>(matmul.inputs) / kVectorSize<T>;
  const int width = static_cast<int>(matmul.outputs) >> (gated ? 1 : 0);
  const int column_bits = gated ? 3 : 4;
  const int first_column = static_cast<int>(blockIdx.x) << column_bits;
  const auto weight_row = [&](int column, int offset) {
    return static_cast<const uint4*>(matmul.weight) +
           int64_t{min(column, width - 1) + offset} * vectors;
  };
  const uint4* const low_row = weight_row(first_column + lane / 4, 0);
  const uint4* const high_row =
      weight_row(first_column + lane / 4 + (gated ? 0 : 8), gated ? width : 0);
  WeightRun<kLoads> run;
  const auto load = [&](int start) {
    run.Load(low_row, high_row, start, vectors);
    if constexpr (kNorm) {
      run.gain = Overlapped::LoadShared(static_cast<const uint4*>(params.norm.weight) +
                                        min(start + lane, vectors - 1));
    }
  };
  int first = thread / kGroupLanes * 4 * kLoads;
  load(first);
  const int own_column = thread & ((1 << column_bits) - 1);
  const int column = min(first_column + own_column, width - 1);
  Epilogue<T> epilogue;
  epilogue.LoadBias(params.epilogue, column, width);

  Overlapped::WaitForPrevious();
  int row = thread >> column_bits;
  if (row < rows) epilogue.LoadResidual(params.epilogue, row, column);
  SkinnySums<T, kNorm> sums[kProducts];
  while (true) {
#pragma unroll
    for (int p = 0; p < kProducts; ++p) {
      const T* const x = static_cast<const T*>(matmul.x.data) +
                         min(p * kRowsPerProduct + lane / 4, rows - 1) * matmul.x.stride;
      sums[p].Add(run, reinterpret_cast<const uint4*>(x), first, vectors,
                  params.norm.weight_offset != 0);
    }
    first += threads / kGroupLanes * 4 * kLoads;
    if (first >= vectors) break;
    load(first);
  }

  WarpResults<kRows>& own = results[thread / kGroupLanes];
#pragma unroll
  for (int p = 0; p < kProducts; ++p) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      own.sums[p * kRowsPerProduct + lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] =
          sums[p].products[i];
    }
    if (kNorm && lane % 4 == lane / 8) {
      own.squares[p * kRowsPerProduct + lane / 4] =
          lane / 4 % 2 == 0 ? sums[p].squares[0] : sums[p].squares[1];
    }
  }
  __syncthreads();
  if (first_column + own_column >= width) return;
  while (row < rows) {
    float sum = 0;
    float value_sum = 0;
    float squares = 0;
#pragma unroll 4
    for (int warp = 0; warp < threads / kGroupLanes; ++warp) {
      sum += results[warp].sums[row][own_column];
      value_sum += results[warp].sums[row][own_column | 8];
      if constexpr (kNorm) squares += results[warp].squares[row];
    }
    const float scale =
        kNorm ? rsqrtf(__fdividef(squares, static_cast<float>(matmul.inputs)) + params.norm.epsilon)
              : 1;
    epilogue.Store(params.epilogue, sum * scale, value_sum * scale, matmul.y_dtype, matmul.y.data,
                   row * matmul.y.stride + column);
    row += threads >> column_bits;
    if (row < rows) epilogue.LoadResidual(params.epilogue, row, column);
  }
}

template <int kRows, int kLoads>
backend::Result LaunchSkinnyRows(const backend::LinearParams& params,
                                 const backend::KernelContext& context) {
  const backend::MatmulParams& matmul = params.matmul;
  const int blocks = DivideUp(static_cast<int>(matmul.outputs), kSkinnyOutputs);
  const int runs = DivideUp(static_cast<int>(VectorsPerRow(matmul)), 4 * kLoads);
  // Several blocks on a multiprocessor keep its loads going, but a short matrix has too few.
  const int most = blocks <= context.properties->multiprocessors ? kMostWarps : kMostWarps / 2;
  const int warps = DivideUp(runs, DivideUp(runs, most));
  LaunchShape shape = {static_cast<unsigned>(blocks), warps * kGroupLanes};
  shape.shared_bytes = warps * sizeof(WarpResults<kRows>);
  const auto kernel = params.norm.kind != ops::NormKind::kNone
                          ? &SkinnyLinear<BFloat16, kRows, kLoads, true>
                      : matmul.dtype == DType::kBf16 ? &SkinnyLinear<BFloat16, kRows, kLoads, false>
                                                     : &SkinnyLinear<Half, kRows, kLoads, false>;
  return Overlapped::Launch(kernel, shape, context.stream, params);
}

}  // namespace

bool AcceptsSkinnyLinear(const backend::LinearParams& params, const DeviceProperties& device) {
  const backend::MatmulParams& matmul = params.matmul;
  const backend::NormSpec& norm = params.norm;
  // The norm's weight meets x before its scale does, which f16 has no range for.
  const bool fits_norm = norm.kind == ops::NormKind::kNone ||
                         (norm.kind == ops::NormKind::kRms && matmul.dtype == DType::kBf16 &&
                          (norm.weight_offset == 0 || norm.weight_offset == 1));
  // Every block reads all of x, so many long rows cost more than the weights do.
  const bool is_small =
      matmul.rows <= kRowsPerProduct || (matmul.rows <= kSkinnyRows && matmul.inputs <= 3072);
  return Overlapped::RunsOn(device) && fits_norm && matmul.dtype != DType::kF32 && is_small &&
         std::max(matmul.outputs, matmul.inputs) <= INT_MAX / 4 &&
         IsVectorAligned(matmul.weight, 2 * matmul.inputs) &&
         IsVectorAligned(matmul.x.data, matmul.rows > 1 ? 2 * matmul.x.stride : 0);
}

backend::Result LaunchSkinnyLinear(const backend::LinearParams& params,
                                   const backend::KernelContext& context) {
  return params.matmul.rows <= kRowsPerProduct
             ? LaunchSkinnyRows<kRowsPerProduct, 8>(params, context)
             : LaunchSkinnyRows<kSkinnyRows, 4>(params, context);
}

}  // namespace reprise::gpu
