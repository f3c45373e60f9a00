// Attention for a prefill, on tensor cores. A block takes 64 rows of one head, and passes over the
// cache in tiles of 64 positions with a running softmax.
#include <cfloat>
#include <climits>

#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/tensor_core.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention_head.h"

namespace reprise::gpu {
namespace {

constexpr int kFlashThreads = 128;
constexpr int kFlashTile = 64;  // Rows of a block, 16 for each warp; and positions of a pass.

// The padding puts the eight rows of a fragment in different banks.
template <class T, int kHeadSize>
struct alignas(16) SharedTile {
  T rows[kFlashTile][kHeadSize + kVectorSize<T>];
};

// Two threads normalise and rotate each row's query. A row with no valid position gets zeros.
template <class T, int kHeadSize>
__device__ __forceinline__ void StageQueries(const backend::AttentionParams& params, const T* query,
                                             int position, T* staged) {
  constexpr int kHalf = kHeadSize / 2;
  constexpr int kVectors = kHalf / kSliceSize / 2;
  const auto load = [](const T* source, float(&out)[kSliceSize]) {
    Unpack<T>(*reinterpret_cast<const uint4*>(source), out);
  };
  const int first = static_cast<int>(threadIdx.x) % 2 * kVectors * kSliceSize;
  float low[kVectors][kSliceSize] = {};
  float high[kVectors][kSliceSize] = {};
  float squares = 0;
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    if (position < 0) continue;
    load(query + first + v * kSliceSize, low[v]);
    load(query + kHalf + first + v * kSliceSize, high[v]);
#pragma unroll
    for (int i = 0; i < kSliceSize; ++i) squares += low[v][i] * low[v][i] + high[v][i] * high[v][i];
  }
  const float scale = rsqrtf(LaneReduce<2>(squares) / kHeadSize + params.norm_epsilon);
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int at = first + v * kSliceSize;
    if (params.query_norm != nullptr && position >= 0) {
      float low_gain[kSliceSize];
      float high_gain[kSliceSize];
      load(static_cast<const T*>(params.query_norm) + at, low_gain);
      load(static_cast<const T*>(params.query_norm) + kHalf + at, high_gain);
#pragma unroll
      for (int i = 0; i < kSliceSize; ++i) {
        low[v][i] *= scale * low_gain[i];
        high[v][i] *= scale * high_gain[i];
      }
    }
    if (params.rope != nullptr && position >= 0) {
      const auto* angles = static_cast<const float*>(
          __builtin_assume_aligned(params.rope + int64_t{position} * kHeadSize + at, 16));
#pragma unroll
      for (int i = 0; i < kSliceSize; ++i) {
        RotatePair(low[v][i], high[v][i], angles[i], angles[kHalf + i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kSliceSize; i += 2) {
      *reinterpret_cast<unsigned*>(staged + at + i) = PackPair<T>(low[v][i], low[v][i + 1]);
      *reinterpret_cast<unsigned*>(staged + kHalf + at + i) =
          PackPair<T>(high[v][i], high[v][i + 1]);
    }
  }
}

// Moves tiles of one KV head into shared memory.
template <class T, int kHeadSize>
struct TileLoader {
  static constexpr int kVectors = kHeadSize / kVectorSize<T>;
  static constexpr int kStep = kFlashThreads / kVectors;

  __device__ static int FirstRow() { return static_cast<int>(threadIdx.x) / kVectors; }
  __device__ static int Column() {
    return static_cast<int>(threadIdx.x) % kVectors * kVectorSize<T>;
  }

  __device__ __forceinline__ void Start(SharedTile<T, kHeadSize>& tile, const void* cache,
                                        int start) const {
    const T* const head =
        static_cast<const T*>(cache) + kv_head * params.page_size * kHeadSize + Column();
#pragma unroll
    for (int row = 0; row < kFlashTile; row += kStep) {
      const int position = start + FirstRow() + row;
      const bool wanted = position <= last_position;
      const int page = wanted ? table[position >> page_bits] : 0;
      const bool found = static_cast<unsigned>(page) < static_cast<unsigned>(params.page_count);
      if (!found) atomicMin(first_spoilt, position);
      StartCopy(&tile.rows[FirstRow() + row][Column()],
                head + (found ? page : 0) * params.page_stride +
                    (position & (params.page_size - 1)) * kHeadSize,
                wanted && found);
    }
  }

  // A masked value is still multiplied, by zero, so one that is not finite would spoil the rows
  // before it. It is cleared instead, and only the rows that should see it are spoilt.
  __device__ __forceinline__ void ClearNonFinite(SharedTile<T, kHeadSize>& tile, int start) const {
    for (int row = FirstRow(); row < kFlashTile; row += kStep) {
      auto& vector = *reinterpret_cast<uint4*>(&tile.rows[row][Column()]);
      float values[kSliceSize];
      Unpack<T>(vector, values);
      float zero = 0;
#pragma unroll
      for (const float value : values) zero = fmaf(value, 0, zero);
      if (zero == 0) continue;
      vector = {};
      atomicMin(first_spoilt, start + row);
    }
  }

  const backend::AttentionParams& params;
  const int32_t* table;
  int page_bits, kv_head, last_position;
  int* first_spoilt;  // Rows at this position and beyond get NaN.
};

// A warp's 16 rows. Each lane has a share of two of them.
template <class T, int kHeadSize>
class WarpRows {
 public:
  __device__ __forceinline__ WarpRows(const SharedTile<T, kHeadSize>& queries,
                                      const int* positions) {
    const int first = static_cast<int>(threadIdx.x) / kGroupLanes * 16;
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      queries_[k] =
          LoadFragments<false>(&queries.rows[first + lane_ % 16][16 * k + lane_ / 16 * 8]);
    }
    positions_[0] = positions[first + lane_ / 4];
    positions_[1] = positions[first + lane_ / 4 + 8];
  }

  // Scores the tile that begins at `start`, and leaves its weights ready for AddValues.
  __device__ __forceinline__ void Score(const SharedTile<T, kHeadSize>& keys, int start,
                                        bool masked, float scale) {
    float scores[kFlashTile / 8][4] = {};
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kFlashTile / 16; ++n) {
        const Fragments key = LoadFragments<false>(
            &keys.rows[16 * n + lane_ / 16 * 8 + lane_ % 8][16 * k + lane_ / 8 % 2 * 8]);
        MultiplyAdd<T>(scores[2 * n], queries_[k], key.words[0], key.words[1]);
        MultiplyAdd<T>(scores[2 * n + 1], queries_[k], key.words[2], key.words[3]);
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int visible = positions_[r] - start - lane_ % 4 * 2;
      float peak = peaks_[r];
#pragma unroll
      for (int i = 0; i < kFlashTile / 4; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        if (masked && i / 2 * 8 + i % 2 > visible) score = MinusInfinity();
        peak = fmaxf(peak, score);
      }
      peak = LaneReduce<4>(peak, Maximum{});
      const float shrink = Exp2((peaks_[r] - peak) * scale);
      peaks_[r] = peak;
      totals_[r] *= shrink;
#pragma unroll
      for (auto& sums : sums_) {
        sums[2 * r] *= shrink;
        sums[2 * r + 1] *= shrink;
      }
#pragma unroll
      for (int n = 0; n < kFlashTile / 8; ++n) {
        // Scaled after the subtraction, which is exact for the scores that matter.
        const float first = Exp2((scores[n][2 * r] - peak) * scale);
        const float second = Exp2((scores[n][2 * r + 1] - peak) * scale);
        totals_[r] += first + second;
        weights_[n / 2].words[n % 2 * 2 + r] = PackPair<T>(first, second);
      }
    }
  }

  __device__ __forceinline__ void AddValues(const SharedTile<T, kHeadSize>& values) {
#pragma unroll
    for (int k = 0; k < kFlashTile / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kHeadSize / 16; ++n) {
        const Fragments value =
            LoadFragments<true>(&values.rows[16 * k + lane_ % 16][16 * n + lane_ / 16 * 8]);
        MultiplyAdd<T>(sums_[2 * n], weights_[k], value.words[0], value.words[1]);
        MultiplyAdd<T>(sums_[2 * n + 1], weights_[k], value.words[2], value.words[3]);
      }
    }
  }

  // `out` is the block's first row, of which `rows` exist.
  __device__ __forceinline__ void Write(T* out, int64_t stride, int rows, int first_spoilt) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = static_cast<int>(threadIdx.x) / kGroupLanes * 16 + lane_ / 4 + 8 * r;
      const float total = LaneReduce<4>(totals_[r]);
      if (row >= rows) continue;
      const float scale = positions_[r] >= first_spoilt ? NotANumber() : 1 / total;
#pragma unroll
      for (int n = 0; n < kHeadSize / 8; ++n) {
        *reinterpret_cast<unsigned*>(out + row * stride + 8 * n + lane_ % 4 * 2) =
            positions_[r] < 0 ? 0
                              : PackPair<T>(sums_[n][2 * r] * scale, sums_[n][2 * r + 1] * scale);
      }
    }
  }

 private:
  __device__ static float Exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
  int positions_[2];
  Fragments queries_[kHeadSize / 16];
  Fragments weights_[kFlashTile / 16];
  float sums_[kHeadSize / 8][4] = {};
  float peaks_[2] = {-FLT_MAX, -FLT_MAX};
  float totals_[2] = {};
};

template <class T, int kHeadSize>
__global__ __launch_bounds__(kFlashThreads, kHeadSize == 64 ? 4 : 3) void FlashAttention(
    const backend::AttentionParams params) {
  __shared__ SharedTile<T, kHeadSize> keys;
  __shared__ SharedTile<T, kHeadSize> values;  // It first holds the queries.
  __shared__ int positions[kFlashTile];
  __shared__ int first_spoilt;

  // Later rows see more positions, so their blocks go first.
  const int tiles = DivideUp((params.rows.rows / params.sequences), kFlashTile);
  const int head = static_cast<int>(blockIdx.x) % params.heads;
  const int sequence = static_cast<int>(blockIdx.x) / params.heads / tiles;
  const int first_in_sequence =
      (tiles - 1 - static_cast<int>(blockIdx.x) / params.heads % tiles) * kFlashTile;
  const int rows = min(kFlashTile, (params.rows.rows / params.sequences) - first_in_sequence);
  const int64_t first_row =
      int64_t{sequence} * (params.rows.rows / params.sequences) + first_in_sequence;

  const int own_row = static_cast<int>(threadIdx.x) / 2;
  const int given = own_row < rows ? max(params.positions[first_row + own_row], -1) : -1;
  const int position = given < params.position_limit ? given : -1;
  if (threadIdx.x % 2 == 0) positions[own_row] = min(given, params.position_limit);
  if (threadIdx.x == 0) first_spoilt = params.position_limit;
  const int last_position = BlockReduce(position, [](int a, int b) { return max(a, b); });
  const int first_position =
      BlockReduce(position < 0 ? INT_MAX : position, [](int a, int b) { return min(a, b); });
  const TileLoader<T, kHeadSize> loader = {
      params,
      params.page_table + int64_t{sequence} * params.table_width,
      __ffs(params.page_size) - 1,
      head / (params.heads / params.kv_heads),
      last_position,
      &first_spoilt};
  loader.Start(keys, params.keys, 0);
  StageQueries<T, kHeadSize>(params,
                             static_cast<const T*>(params.qkv.data) +
                                 (first_row + own_row) * params.qkv.stride + head * kHeadSize,
                             position, values.rows[own_row]);
  __syncthreads();
  WarpRows<T, kHeadSize> warp(values, positions);

  // Values arrive while keys are scored, and the next keys while values are added.
  constexpr float kLog2E = 1.4426950409F;
  for (int start = 0; start <= last_position; start += kFlashTile) {
    const bool masked = start + kFlashTile - 1 > first_position;
    FinishCopies();
    __syncthreads();
    loader.Start(values, params.values, start);
    if (masked) {
      warp.Score(keys, start, true, params.scale * kLog2E);
    } else {
      warp.Score(keys, start, false, params.scale * kLog2E);
    }
    FinishCopies();
    if (masked) loader.ClearNonFinite(values, start);
    __syncthreads();
    if (start + kFlashTile <= last_position) loader.Start(keys, params.keys, start + kFlashTile);
    warp.AddValues(values);
  }
  FinishCopies();
  warp.Write(static_cast<T*>(params.out.data) + first_row * params.out.stride + head * kHeadSize,
             params.out.stride, rows, first_spoilt);
}

bool AcceptsFlashAttention(const backend::AttentionParams& params, const DeviceProperties& device) {
  return FitsTensorCores(params, device) && (params.rows.rows / params.sequences) >= 8 &&
         params.scale > 0;
}

backend::Result LaunchFlashAttention(const backend::AttentionParams& params,
                                     const backend::KernelContext& context) {
  const auto kernel_for = [&](auto element) {
    using T = decltype(element);
    return params.head_size == 64 ? &FlashAttention<T, 64> : &FlashAttention<T, 128>;
  };
  const int blocks =
      params.sequences * DivideUp((params.rows.rows / params.sequences), kFlashTile) * params.heads;
  return Launch(params.dtype == DType::kF16 ? kernel_for(Half{}) : kernel_for(BFloat16{}),
                static_cast<unsigned>(blocks), kFlashThreads, context.stream, params);
}

}  // namespace

void AddFlashAttention(backend::KernelTable& table) {
  table.attend = {&LaunchFlashAttention, &AcceptsFlashAttention};
}

}  // namespace reprise::gpu
