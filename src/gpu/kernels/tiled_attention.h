// Attention for many queries at once, over a paged cache or plain rows.
//
// A block takes 64 queries that share a KV head through their keys, 64 at a time, with a running
// softmax. Both products pass through shared memory in chunks, so any head size fits in it.
#ifndef REPRISE_GPU_KERNELS_TILED_ATTENTION_H_
#define REPRISE_GPU_KERNELS_TILED_ATTENTION_H_

#include <climits>
#include <cstdint>

#include "gpu/kernels/attention_head.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu::tiled_attention {

using backend::Entry;

inline constexpr int kTile = 64;  // Queries, and keys.
// A team of lanes holds kOwn queries. Each lane scores them with kOwn keys, and sums kOwn of every
// kTile elements of their outputs.
inline constexpr int kOwn = 4;
inline constexpr int kTeamLanes = kTile / kOwn;
inline constexpr int kThreads = kTeamLanes * kTile / kOwn;
// In one step each thread loads a slice, and this many threads load a query's or a key's chunk.
inline constexpr int kLoaders = kThreads / kTile;
inline constexpr int kChunk = kLoaders * kSliceSize;
inline constexpr int kBankPadding = 4;

struct Shared {
  union {
    alignas(16) float chunks[2][kTile][kChunk + kBankPadding];  // Of queries, then of keys.
    alignas(16) float weights[kTile][kTile + kBankPadding];
  };
  alignas(16) float values[kThreads * kSliceSize];
  int64_t value_offsets[kTile];
  backend::RowRange seen[kTile];
};

// `count` elements from `offset`, then zeros. They are all `filler` if the offset is negative.
// The dtype is a branch here, where it costs little, to save a kernel for each.
__device__ __forceinline__ void StageSlice(DType dtype, const void* data, int64_t offset, int first,
                                           int head_size, float filler, float* staged) {
  float slice[kSliceSize];
  const int count = offset < 0 ? 0 : head_size - first;
  const char* const source = static_cast<const char*>(data) +
                             (count > 0 ? offset + first : 0) * (dtype == DType::kF32 ? 4 : 2);
  if (count >= kSliceSize && reinterpret_cast<uintptr_t>(source) % sizeof(uint4) == 0) {
    const auto* const vectors = reinterpret_cast<const uint4*>(source);
    if (dtype == DType::kF32) {
      Unpack<float>(vectors[0], slice);
      Unpack<float>(vectors[1], slice + 4);
    } else if (dtype == DType::kF16) {
      Unpack<Half>(vectors[0], slice);
    } else {
      Unpack<BFloat16>(vectors[0], slice);
    }
    auto* const target = reinterpret_cast<float4*>(staged);
    target[0] = {slice[0], slice[1], slice[2], slice[3]};
    target[1] = {slice[4], slice[5], slice[6], slice[7]};
  } else {
#pragma unroll 2
    for (int i = 0; i < kSliceSize; ++i) {
      staged[i] = i < count ? LoadAs(dtype, source, i) : offset < 0 ? filler : 0;
    }
  }
}

__device__ __forceinline__ void ReadFour(const float* source, float (&out)[4]) {
  const float4 vector = *reinterpret_cast<const float4*>(source);
  out[0] = vector.x;
  out[1] = vector.y;
  out[2] = vector.z;
  out[3] = vector.w;
}

// Where the tile reads its queries. Every thread calls it, kLoaders to a query.
__device__ __forceinline__ backend::HeadRows PrepareQuery(const backend::FlashAttentionParams& p,
                                                          bool /*wanted*/, int /*row*/,
                                                          int /*head*/) {
  return p.queries;
}

// A query waits, normalised and rotated, where its own output will go.
__device__ __forceinline__ backend::HeadRows PrepareQuery(const backend::AttentionParams& p,
                                                          bool wanted, int row, int head) {
  const backend::HeadRows out = backend::OutputHeads(p);
  const int64_t source = row * p.qkv.stride + int64_t{head} * p.head_size;
  const int64_t target = backend::OffsetOfHead(out, row, head);
  const int lane = static_cast<int>(threadIdx.x) % kLoaders;
  const int size = wanted ? p.head_size : 0;
  float scale = 1;
  if (p.query_norm != nullptr) {
    float squares = 0;
    for (int i = lane; i < size; i += kLoaders) {
      const float x = LoadAs(p.dtype, p.qkv.data, source + i);
      squares = fmaf(x, x, squares);
    }
    scale =
        rsqrtf(LaneReduce<kLoaders>(squares) / static_cast<float>(p.head_size) + p.norm_epsilon);
  }
  const auto normed = [&](int i) {
    const float x = LoadAs(p.dtype, p.qkv.data, source + i);
    if (p.query_norm == nullptr) return x;
    return x * scale * (LoadAs(p.dtype, p.query_norm, i) + p.norm_weight_offset);
  };
  for (int pair = lane; pair < size / 2; pair += kLoaders) {
    const HeadPair at(pair, p.rotary_size);
    float low = normed(at.low);
    float high = normed(at.high);
    if (at.rotates) {
      const float* const angles = p.rope + int64_t{p.positions[row]} * p.rotary_size;
      RotatePair(low, high, angles[at.low], angles[at.high]);
    }
    StoreAs(p.dtype, out.data, target + at.low, low);
    StoreAs(p.dtype, out.data, target + at.high, high);
  }
  return out;
}

// One thread's part of a tile of queries, for heads of up to kPaddedSize.
template <class Params, int kPaddedSize>
class TileThread {
 public:
  __device__ __forceinline__ TileThread(const Params& p, const backend::SequenceTiles::Tile& tile,
                                        int kv_head, Shared& shared)
      : p_(p), tile_(tile), kv_head_(kv_head), shared_(shared) {}

  __device__ __forceinline__ void Attend() {
    const int item = thread_ / kLoaders;
    const backend::RowRange seen = item < tile_.items
                                       ? backend::KeysSeen(p_, tile_.sequence, RowOf(item))
                                       : backend::RowRange{0, 0};
    const bool wanted = seen.size() > 0;
    const int row = RowOf(wanted ? item : 0);
    const backend::HeadRows queries = PrepareQuery(p_, wanted, row, HeadOf(wanted ? item : 0));
    const int64_t query = wanted ? backend::OffsetOfHead(queries, row, HeadOf(item)) : -1;
    __syncthreads();  // The previous tile may still be reading.
    if (thread_ % kLoaders == 0) shared_.seen[item] = seen;
    __syncthreads();

    int begin = INT_MAX;
    int end = 0;
    for (int i = 0; i < tile_.items; ++i) {
      if (shared_.seen[i].size() == 0) continue;
      begin = min(begin, shared_.seen[i].begin);
      end = max(end, shared_.seen[i].end);
    }
    for (int first = begin; first < end; first += kTile) {
      float scores[kOwn][kOwn] = {};
      Score(queries.data, query, first, end, scores);
      Weigh(first, scores);
      Gather(min(kTile, end - first));
    }
    Write();
  }

 private:
  __device__ __forceinline__ int RowOf(int item) const {
    return tile_.rows.begin + (tile_.first_item + item) / group_;
  }
  __device__ __forceinline__ int HeadOf(int item) const {
    return kv_head_ * group_ + (tile_.first_item + item) % group_;
  }

  // A key with no valid place is NaN, which reaches just the queries that see it.
  __device__ __forceinline__ void Score(const void* queries, int64_t query, int first, int end,
                                        float (&scores)[kOwn][kOwn]) {
    const int item = thread_ / kLoaders;
    const int column = thread_ % kLoaders * kSliceSize;
    const auto offset_of = [&](Entry entry) {
      return first + item < end
                 ? backend::EntryOffset(p_, entry, tile_.sequence, kv_head_, first + item)
                 : int64_t{-1};
    };
    const int64_t key = offset_of(Entry::kKey);
    if (column == 0) shared_.value_offsets[item] = offset_of(Entry::kValue);
    for (int at = 0; at < p_.head_size; at += kChunk) {
      StageSlice(p_.dtype, queries, query, at + column, p_.head_size, 0,
                 &shared_.chunks[0][item][column]);
      StageSlice(p_.dtype, backend::EntryData(p_, Entry::kKey), key, at + column, p_.head_size,
                 NotANumber(), &shared_.chunks[1][item][column]);
      __syncthreads();
#pragma unroll 2
      for (int i = 0; i < kChunk; i += 4) {
        float q[kOwn][4];
        float k[kOwn][4];
#pragma unroll
        for (int r = 0; r < kOwn; ++r) {
          ReadFour(&shared_.chunks[0][first_query_ + r][i], q[r]);
          ReadFour(&shared_.chunks[1][lane_ + r * kTeamLanes][i], k[r]);
        }
#pragma unroll
        for (int j = 0; j < kOwn * kOwn * 4; ++j) {
          const int r = j % kOwn, c = j / kOwn % kOwn, e = j / (kOwn * kOwn);
          scores[r][c] = fmaf(q[r][e], k[c][e], scores[r][c]);
        }
      }
      __syncthreads();
    }
  }

  // Each lane keeps the total of its own keys' weights.
  __device__ __forceinline__ void Weigh(int first, float (&scores)[kOwn][kOwn]) {
#pragma unroll
    for (int r = 0; r < kOwn; ++r) {
      const backend::RowRange seen = shared_.seen[first_query_ + r];
      float peak = MinusInfinity();
#pragma unroll
      for (int c = 0; c < kOwn; ++c) {
        const int key = first + lane_ + c * kTeamLanes;
        scores[r][c] =
            key >= seen.begin && key < seen.end ? scores[r][c] * p_.scale : MinusInfinity();
        peak = fmaxf(peak, scores[r][c]);
      }
      softmax_[r].RaisePeak(LaneReduce<kTeamLanes>(peak, Maximum()));
#pragma unroll
      for (int c = 0; c < kOwn; ++c) {
        const float weight = __expf(scores[r][c] - softmax_[r].peak);
        softmax_[r].total += weight;
        shared_.weights[first_query_ + r][lane_ + c * kTeamLanes] = weight;
      }
    }
  }

  __device__ __forceinline__ void Gather(int keys) {
    constexpr int kSlices = kPaddedSize / kSliceSize;
    constexpr int kKeysAtOnce = kThreads / kSlices;
    for (int first = 0; first < keys; first += kKeysAtOnce) {
      StageSlice(p_.dtype, backend::EntryData(p_, Entry::kValue),
                 shared_.value_offsets[first + thread_ / kSlices], thread_ % kSlices * kSliceSize,
                 p_.head_size, 0, &shared_.values[thread_ * kSliceSize]);
      __syncthreads();
#pragma unroll 1
      for (int key = 0; key < kKeysAtOnce; key += 4) {
        float weights[kOwn][4];
#pragma unroll
        for (int r = 0; r < kOwn; ++r) {
          ReadFour(&shared_.weights[first_query_ + r][first + key], weights[r]);
        }
#pragma unroll
        for (int j = 0; j < 4 * kRuns; ++j) {
          const int k = j / kRuns, run = j % kRuns;
          float value[kOwn];
          ReadFour(&shared_.values[(key + k) * kPaddedSize + run * kTile + lane_ * kOwn], value);
#pragma unroll
          for (int r = 0; r < kOwn; ++r) {
            // A value that a query does not see may be NaN.
            if (weights[r][k] == 0) continue;
#pragma unroll
            for (int e = 0; e < kOwn; ++e) {
              float& sum = softmax_[r].sums[run * kOwn + e];
              sum = fmaf(weights[r][k], value[e], sum);
            }
          }
        }
      }
      __syncthreads();
    }
  }

  // Through shared memory, so that one short loop writes whole lines.
  __device__ __forceinline__ void Write() {
    float shares[kOwn];
#pragma unroll
    for (int r = 0; r < kOwn; ++r) shares[r] = 1 / LaneReduce<kTeamLanes>(softmax_[r].total);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run * kTile >= p_.head_size) break;
#pragma unroll
      for (int j = 0; j < kOwn * kOwn; ++j) {
        const int r = j / kOwn, e = j % kOwn;
        shared_.weights[first_query_ + r][lane_ * kOwn + e] =
            softmax_[r].sums[run * kOwn + e] * shares[r];
      }
      __syncthreads();
      const int column = thread_ % kTile;
      const int element = run * kTile + column;
#pragma unroll 1
      for (int item = thread_ / kTile; item < tile_.items && element < p_.head_size;
           item += kLoaders) {
        const int row = RowOf(item);
        const int head = HeadOf(item);
        float result = backend::IsOutOfReach(p_, tile_.sequence, row) ? NotANumber() : 0;
        if (shared_.seen[item].size() > 0) {
          result = shared_.weights[item][column] * GateOf(p_, row, head, element);
        }
        const backend::HeadRows out = backend::OutputHeads(p_);
        StoreAs(p_.dtype, out.data, backend::OffsetOfHead(out, row, head) + element, result);
      }
      __syncthreads();
    }
  }

  static constexpr int kRuns = kPaddedSize / kTile;

  const Params& p_;
  const backend::SequenceTiles::Tile tile_;
  const int kv_head_;
  Shared& shared_;
  const int group_ = p_.heads / p_.kv_heads;
  const int thread_ = static_cast<int>(threadIdx.x);
  const int lane_ = thread_ % kTeamLanes;
  const int first_query_ = thread_ / kTeamLanes * kOwn;
  PartialSoftmax<kRuns * kOwn> softmax_[kOwn];
};

// The blocks share out the rows before the first sequence and after the last.
template <class Params>
__device__ __forceinline__ void ClearRowsOfNoSequence(const Params& p) {
  const backend::SequenceRows rows = backend::QueryRows(p);
  const backend::HeadRows out = backend::OutputHeads(p);
  const int64_t before = backend::StartOfSequence(rows, p.sequences, 0);
  const int64_t after = backend::StartOfSequence(rows, p.sequences, p.sequences);
  for (int64_t i = blockIdx.x; i < before + rows.rows - after; i += gridDim.x) {
    const int64_t row = i < before ? i : after + i - before;
    for (int64_t at = threadIdx.x; at < int64_t{p.heads} * p.head_size; at += kThreads) {
      StoreAs(p.dtype, out.data,
              backend::OffsetOfHead(out, row, at / p.head_size) + at % p.head_size, 0);
    }
  }
}

template <class Params, int kPaddedSize>
__global__ __launch_bounds__(kThreads) void AttendInTiles(const Params p) {
  __shared__ Shared shared;
  ClearRowsOfNoSequence(p);
  const backend::SequenceTiles tiles = backend::QueryTiles(p, kTile);
  // Late rows cost the most, so they go first.
  for (int64_t task = tiles.count() * p.kv_heads - 1 - blockIdx.x; task >= 0; task -= gridDim.x) {
    const backend::SequenceTiles::Tile tile = tiles.Find(task / p.kv_heads);
    if (tile.items == 0) continue;
    TileThread<Params, kPaddedSize>(p, tile, static_cast<int>(task % p.kv_heads), shared).Attend();
  }
}

template <class Params>
backend::Result Launch(const Params& p, const backend::KernelContext& context) {
  const auto kernel = p.head_size <= 64    ? &AttendInTiles<Params, 64>
                      : p.head_size <= 128 ? &AttendInTiles<Params, 128>
                                           : &AttendInTiles<Params, backend::kMaxHeadSize>;
  const unsigned blocks = GridFor(backend::QueryTiles(p, kTile).count() * p.kv_heads);
  return InOrder::Launch(kernel, {blocks, kThreads}, context.stream, p);
}

}  // namespace reprise::gpu::tiled_attention

#endif  // REPRISE_GPU_KERNELS_TILED_ATTENTION_H_
