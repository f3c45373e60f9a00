// What the warps of a flash attention block share: its rows, its keys and its buffers.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_FLASH_TILE_H_
#define REPRISE_CUDA_KERNELS_HOPPER_FLASH_TILE_H_

#include <climits>
#include <cstdint>

#include "cuda/kernels/hopper/tensor_map.h"
#include "gpu/kernels/epilogue.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu {

// A query is one head of one row. A block takes this many, all of one sequence and KV head.
inline constexpr int kFlashQueries = 2 * kWarpgroupRows;

REPRISE_HOST_DEVICE constexpr int FlashKeysPerPass(int head_size) {
  return head_size <= 128 ? 128 : 64;
}

struct FlashLaunch {
  REPRISE_HOST_DEVICE bool is_paged() const { return paged.positions != nullptr; }
  REPRISE_HOST_DEVICE int group() const { return params.heads / params.kv_heads; }
  REPRISE_HOST_DEVICE backend::SequenceTiles tiles() const {
    return QueryTiles(params, kFlashQueries);
  }
  // A split leaves each query's sums, then its peak and its total.
  REPRISE_HOST_DEVICE int partial_size() const { return params.head_size + 4; }
  __device__ float* PartialOf(int row, int head, int split) const {
    return partials + ((int64_t{row} * params.heads + head) * splits + split) * partial_size();
  }

  backend::FlashAttentionParams params;  // Without keys and values, if they are in pages.
  backend::AttentionParams paged;        // Otherwise empty, but for its head_size.
  int splits;                            // Blocks that share out a tile's keys.
  float* partials;
  // A matrix for each page, or else for each KV head.
  CUtensorMap keys, values;
  int keys_per_copy;  // A power of two.
};

// Positions in pages, or else rows of the keys. Both ends are included.
struct KeyRange {
  static constexpr int kNone = -1;    // As `last`: the query gets zeros.
  static constexpr int kSpoilt = -2;  // As `last`: it gets NaN.

  int first, last;
};

struct alignas(16) FlashQuery {
  KeyRange visible;
  int row, head;
};

template <int kHeadSize>
struct FlashShared {
  static constexpr int kPanels = kHeadSize / kPanelColumns;
  static constexpr int kKeys = FlashKeysPerPass(kHeadSize);
  static constexpr int kStages = kHeadSize == 256 ? 2 : 3;
  using Pass = Panel<kKeys>[kPanels];

  Panel<kFlashQueries> queries[kPanels];  // In the end, the output.
  Pass keys[kStages];
  Pass values[kStages];
  Ring<kStages> key_ring, value_ring;
  PhaseBarrier unchecked;  // For values that the producers look at first.
  FlashQuery about[kFlashQueries];
  // For each 32 queries, the keys that any sees, and those that all see.
  KeyRange any[4], all[4];
  KeyRange spoilt;  // Keys that could not be loaded as they are.
};

struct FlashBlock {
  // Later queries see more keys, so their blocks go first.
  __device__ __forceinline__ explicit FlashBlock(const FlashLaunch& given) : launch(given) {
    const auto kv_heads = static_cast<unsigned>(launch.params.kv_heads);
    const unsigned task = (gridDim.x - 1 - blockIdx.x) / launch.splits;
    split = static_cast<int>(blockIdx.x % launch.splits);
    kv_head = static_cast<int>(task % kv_heads);
    tile = launch.tiles().Find(task / kv_heads);
  }

  __device__ __forceinline__ FlashQuery Describe(int query) const {
    if (query >= tile.items) return {{0, KeyRange::kNone}, 0, 0};
    const int row = tile.rows.begin + (tile.first_item + query) / launch.group();
    return {VisibleTo(row), row,
            kv_head * launch.group() + (tile.first_item + query) % launch.group()};
  }

  __device__ __forceinline__ KeyRange VisibleTo(int row) const {
    const backend::RowRange seen = launch.is_paged() ? KeysSeen(launch.paged, tile.sequence, row)
                                                     : KeysSeen(launch.params, tile.sequence, row);
    if (launch.is_paged() && IsOutOfReach(launch.paged, tile.sequence, row)) {
      return {0, KeyRange::kSpoilt};
    }
    return {seen.begin, seen.end - 1};
  }

  const FlashLaunch& launch;
  backend::SequenceTiles::Tile tile;
  int kv_head, split;
};

// The passes of one block.
struct FlashPasses {
  template <class Shared>
  __device__ __forceinline__ FlashPasses(const FlashBlock& block, const Shared& shared) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      seen = {min(seen.first, shared.any[i].first), max(seen.last, shared.any[i].last)};
      seen_by_all = {max(seen_by_all.first, shared.all[i].first),
                     min(seen_by_all.last, shared.all[i].last)};
    }
    if (seen.last < 0) return;
    const int first =
        block.launch.is_paged() ? seen.first & -block.launch.keys_per_copy : seen.first;
    const int passes = (seen.last - first) / Shared::kKeys + 1;
    const int before = passes * block.split / block.launch.splits;
    first_key = first + before * Shared::kKeys;
    count = passes * (block.split + 1) / block.launch.splits - before;
  }

  int first_key = 0, count = 0;
  KeyRange seen = {INT_MAX, -1};
  KeyRange seen_by_all = {0, INT_MAX};
};

template <class T>
__device__ __forceinline__ T* HeadAt(const backend::HeadRows& rows, int row, int head) {
  return static_cast<T*>(rows.data) + OffsetOfHead(rows, row, head);
}

// Writes a vector of a query's result, through its gate.
template <class T>
__device__ __forceinline__ void StoreAttended(const FlashLaunch& launch, int row, int head,
                                              int column, uint4 vector) {
  const backend::Rows& gate = launch.paged.gate;
  if (gate.data != nullptr && launch.paged.positions[row] >= 0) {
    float values[kVectorSize<T>];
    float gates[kVectorSize<T>];
    Unpack<T>(vector, values);
    Unpack<T>(*reinterpret_cast<const uint4*>(static_cast<const T*>(gate.data) + row * gate.stride +
                                              head * launch.params.head_size + column),
              gates);
#pragma unroll
    for (int i = 0; i < kVectorSize<T>; ++i) values[i] = TimesSigmoid(values[i], gates[i]);
    vector = PackVector<T>(values);
  }
  *reinterpret_cast<uint4*>(HeadAt<T>(launch.params.out, row, head) + column) = vector;
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_FLASH_TILE_H_
