// The plan pass of the chunked delta rule, on tensor cores. See gpu/kernels/delta_chunks.h.
#ifndef REPRISE_CUDA_KERNELS_DELTA_PLAN_H_
#define REPRISE_CUDA_KERNELS_DELTA_PLAN_H_

#include <type_traits>

#include "cuda/kernels/tensor_core.h"
#include "gpu/kernels/delta_chunks.h"

namespace reprise::gpu {

inline constexpr int kWarpChunk = kGroupLanes;  // A token for each lane.
inline constexpr int kPlanThreads = 2 * kGroupLanes;

// A row for each token. The padding puts the eight rows of a fragment in different banks.
template <class T, int kWidth>
struct alignas(16) TokenTile {
  // Starts to copy `count` elements into a row, and zeros after them. kLanes threads share it.
  template <int kLanes>
  __device__ __forceinline__ void StartRow(int token, const T* source, int count) {
#pragma unroll
    for (int i = 0; i < kWidth; i += kLanes * kVectorSize<T>) {
      const int column = i + static_cast<int>(threadIdx.x) % kLanes * kVectorSize<T>;
      StartCopy(&rows[token][column], source + (column < count ? column : 0), column < count);
    }
  }

  // Where this lane points in the square of 16 at (16 * m, 16 * n), for fragments that come in the
  // order of the square's columns, or in that of its rows.
  __device__ __forceinline__ T* ByColumns(int m, int n) {
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    return &rows[16 * m + lane % 16][16 * n + lane / 16 * 8];
  }
  __device__ __forceinline__ T* ByRows(int m, int n) {
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    return &rows[16 * m + lane / 16 * 8 + lane % 8][16 * n + lane / 8 % 2 * 8];
  }

  T rows[kWarpChunk][kWidth + kVectorSize<T>];
};

// A lane's share of 16 rows with a column for each token.
using TokenSums = float[kWarpChunk / 8][4];

// sums += a * b^T, where `a` faces columns 16 * k onwards of `b`. Tokens below 16 * first are left.
template <class T, int kWidth>
__device__ __forceinline__ void AddTimesTransposed(TokenSums& sums, const Fragments& a,
                                                   TokenTile<T, kWidth>& b, int k, int first = 0) {
#pragma unroll
  for (int n = first; n < kWarpChunk / 16; ++n) {
    const Fragments other = LoadFragments<false>(b.ByRows(n, k));
    MultiplyAdd<T>(sums[2 * n], a, other.words[0], other.words[1]);
    MultiplyAdd<T>(sums[2 * n + 1], a, other.words[2], other.words[3]);
  }
}

// Keys that point one way make a chunk's terms cancel, and one rounding of each would show tenfold.
// So these operands come in two parts: the rounded value, and what that missed.
struct TwoPartFragments {
  Fragments high, low;
};

template <class T>
struct TwoPartSquare {
  __device__ __forceinline__ void Set(int row, int column, float value) {
    high.rows[row][column] = FromFloat<T>(value);
    low.rows[row][column] = FromFloat<T>(value - ToFloat(FromFloat<T>(value)));
  }

  TokenTile<T, kWarpChunk> high, low;
};

// For a `b` that is zero above its diagonal.
template <class T>
__device__ __forceinline__ void AddTimesTransposed(TokenSums& sums, const TwoPartFragments& a,
                                                   TwoPartSquare<T>& b, int k) {
  AddTimesTransposed(sums, a.high, b.high, k, k);
  AddTimesTransposed(sums, a.low, b.high, k, k);
  AddTimesTransposed(sums, a.high, b.low, k, k);
}

template <class T>
struct alignas(16) HalfPlan {
  TwoPartSquare<T> solve, scores;
  float recall[kWarpChunk], read[kWarpChunk], write[kWarpChunk];
  // In f16, write * u could overflow for a short key. So the power of two in the key's factor
  // multiplies the key instead.
  float key_power[kWarpChunk];
  float decay;
};

struct alignas(16) TokenSquare {
  float rows[kWarpChunk][kWarpChunk + 4];
};

// The products of each row of `left` with each key, by one warp.
template <class T, int kKeyLimit>
__device__ __forceinline__ void MultiplyTokens(TokenTile<T, kKeyLimit>& left,
                                               TokenTile<T, kKeyLimit>& keys, TokenSquare& out) {
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
#pragma unroll
  for (int m = 0; m < kWarpChunk / 16; ++m) {
    TokenSums sums = {};
#pragma unroll
    for (int k = 0; k < kKeyLimit / 16; ++k) {
      AddTimesTransposed(sums, LoadFragments<false>(left.ByColumns(m, k)), keys, k);
    }
#pragma unroll
    for (int i = 0; i < kWarpChunk / 4; ++i) {
      *reinterpret_cast<float2*>(
          &out.rows[16 * m + i % 2 * 8 + lane / 4][i / 2 * 8 + lane % 4 * 2]) =
          make_float2(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    }
  }
}

template <class T, int kWidth>
__device__ __forceinline__ float SumOfSquares(const T* row) {
  float squares = 0;
#pragma unroll 4
  for (int i = 0; i < kWidth; i += kVectorSize<T>) {
    float elements[kVectorSize<T>];
    Unpack<T>(*reinterpret_cast<const uint4*>(row + i), elements);
#pragma unroll
    for (const float element : elements) squares = fmaf(element, element, squares);
  }
  return squares;
}

// What a warp works on while it plans a head.
struct PlanWorkspace {
  TokenSquare system;
  float4 tokens[kWarpChunk];  // The log of the decay so far, beta * k's factor, and q's factor.
};

// One warp plans one head. Lane j has token j, and then column j.
template <class T>
__device__ __forceinline__ void PlanHead(const TokenSquare& key_products,
                                         const TokenSquare& query_products, float key_factor,
                                         float query_factor, const TokenGates& gates,
                                         PlanWorkspace& work, HalfPlan<T>& plan) {
  // Nothing outlasts this decay, and with it the running sum keeps its precision.
  constexpr float kLeastLog = -30;
  constexpr unsigned kAll = 0xffffffff;
  const int j = static_cast<int>(threadIdx.x) % kGroupLanes;
  float log_decay = gates.log_decay < kLeastLog ? kLeastLog : gates.log_decay;
#pragma unroll
  for (int step = 1; step < kWarpChunk; step *= 2) {
    const float before = __shfl_up_sync(kAll, log_decay, step);
    if (j >= step) log_decay += before;
  }
  const float log_total = __shfl_sync(kAll, log_decay, kWarpChunk - 1);
  const float power =
      std::is_same_v<T, Half> ? __uint_as_float(__float_as_uint(key_factor) & 0x7f800000U) : 1;
  plan.recall[j] = __expf(log_decay) * key_factor;
  plan.read[j] = __expf(log_decay) * query_factor;
  plan.write[j] = __expf(log_total - log_decay) * (key_factor / power);
  plan.key_power[j] = power;
  if (j == 0) plan.decay = expf(log_total);
  __syncwarp();
  work.tokens[j] = make_float4(log_decay, gates.beta * key_factor, query_factor, 0);
  __syncwarp();
#pragma unroll 8
  for (int i = 0; i < kWarpChunk; ++i) {
    const float4 token = work.tokens[i];
    const float weight = i >= j ? __expf(token.x - log_decay) * key_factor : 0;
    work.system.rows[i][j] = weight * token.y * key_products.rows[i][j];
    plan.scores.Set(i, j, weight * token.z * query_products.rows[i][j]);
  }
  __syncwarp();
  float column[kWarpChunk];
#pragma unroll
  for (int i = 0; i < kWarpChunk; ++i) {
    column[i] = i == j ? gates.beta : 0;
#pragma unroll
    for (int m = 0; m < i; ++m) column[i] = fmaf(-work.system.rows[i][m], column[m], column[i]);
    plan.solve.Set(i, j, column[i]);
  }
}

// A block takes one chunk of one key head. One warp multiplies the keys and the other the queries,
// and then they take turns at its value heads.
template <class T, int kKeyLimit>
__global__ __launch_bounds__(kPlanThreads) void PlanOnTensorCores(const ChunkArgs args) {
  constexpr int kRowLanes = 8;
  union Reused {
    TokenTile<T, kKeyLimit> tiles[2];  // The keys, then the queries, as in the others.
    PlanWorkspace work[2];
  };
  __shared__ Reused reused;
  __shared__ TokenSquare products[2];
  __shared__ float factors[2][kWarpChunk];
  const backend::DeltaParams& params = args.params;
  const int64_t index = static_cast<int>(blockIdx.x) / params.key_heads;
  const backend::SequenceTiles::Tile chunk = ChunksOf<kWarpChunk>(params).Find(index);
  const int warp = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
  const int first_row = chunk.rows.begin + chunk.first_item;
  if (chunk.items == 0) return;
  const bool real = lane < chunk.items && params.batch.positions[first_row + lane] >= 0;
  const unsigned real_tokens = __ballot_sync(0xffffffff, real);
  const int group = params.value_heads / params.key_heads;
  const int first_head = static_cast<int>(blockIdx.x) % params.key_heads * group;

  const backend::DeltaColumns columns = backend::ColumnsOfHead(params, first_head);
#pragma unroll
  for (int i = 0; i < kWarpChunk; i += kGroupLanes / kRowLanes) {
    const int token = i + lane / kRowLanes;
    const T* const row = RowOf<T>(params.qkv, first_row + min(token, chunk.items - 1));
    reused.tiles[warp].template StartRow<kRowLanes>(
        token, row + (warp == 0 ? columns.key : columns.query),
        (real_tokens >> token & 1) != 0 ? params.key_size : 0);
  }
  const auto gates_of = [&](int member) {
    return GatesOfRow(params, real && member < group, first_row + lane, first_head + member);
  };
  TokenGates gates = gates_of(warp);
  FinishCopies();
  __syncthreads();
  MultiplyTokens(reused.tiles[warp], reused.tiles[0], products[warp]);
  factors[warp][lane] =
      backend::QkFactor(params, SumOfSquares<T, kKeyLimit>(reused.tiles[warp].rows[lane]));
  __syncthreads();
#pragma unroll 1
  for (int member = warp; member < group; member += 2) {
    PlanHead(
        products[0], products[1], factors[0][lane], params.scale * factors[1][lane], gates,
        reused.work[warp],
        static_cast<HalfPlan<T>*>(args.plans)[index * params.value_heads + first_head + member]);
    gates = gates_of(member + 2);
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_DELTA_PLAN_H_
