// What the warps of a flash attention block share: its rows, its keys and its buffers.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_FLASH_TILE_H_
#define REPRISE_CUDA_KERNELS_HOPPER_FLASH_TILE_H_

#include <climits>
#include <cstdint>

#include "cuda/kernels/hopper/tensor_map.h"
#include "gpu/kernels/elements.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu {

// A query is one head of one row. A tile has this many, all of one sequence and KV head.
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
  REPRISE_HOST_DEVICE bool reads_indices() const {
    return is_paged() || params.query_rows.starts != nullptr;
  }
  // A split leaves each query's sums, then its peak and its total.
  REPRISE_HOST_DEVICE int partial_size() const { return params.head_size + 4; }
  __device__ float* PartialOf(int row, int head, int split) const {
    return partials + ((int64_t{row} * params.heads + head) * splits + split) * partial_size();
  }

  backend::FlashAttentionParams params;  // Without keys and values, if they are in pages.
  backend::AttentionParams paged;        // Otherwise empty, but for its head_size.
  int splits;                            // Tasks that share out a tile's keys.
  float* partials;
  // A matrix for each page, or else for each KV head.
  CUtensorMap keys, values;
  int keys_per_copy;  // A power of two.
  int tasks;          // One for each split of each KV head of each tile.

  // Later queries see more keys, so their tasks go first. The blocks take them back and forth,
  // which evens out their work. It is negative when the block has no more.
  __device__ int TaskOf(int round) const {
    const unsigned place = round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    return tasks - 1 - static_cast<int>(round * gridDim.x + place);
  }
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

// What the producers work out about a task, while the consumers finish the one before.
struct FlashTask {
  FlashQuery about[kFlashQueries];
  // For each 32 queries, the keys that any sees, and those that all see.
  KeyRange any[4], all[4];
  KeyRange spoilt;  // Keys that could not be loaded as they are.
  int queries, split;
  int first_key, passes;
};

template <int kHeadSize>
struct FlashShared {
  static constexpr int kPanels = DivideUp(kHeadSize, kPanelColumns);
  static constexpr int kKeys = FlashKeysPerPass(kHeadSize);
  static constexpr int kKeyStages = kHeadSize == 64 || kHeadSize == 192 ? 3 : 2;
  static constexpr int kValueStages = kHeadSize == 256 ? 2 : 3;
  using Pass = Panel<kKeys>[kPanels];

  Panel<kFlashQueries> queries[kPanels];  // In the end, the output.
  Pass keys[kKeyStages];
  Pass values[kValueStages];
  FlashTask tasks[2];
  Ring<kKeyStages> key_ring;
  Ring<kValueStages> value_ring;
  Ring<2> task_ring;
  PhaseBarrier unchecked;  // For values that the producers look at first.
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
    Unpack<T>(*reinterpret_cast<const uint4*>(RowOf<const T>(gate, row) +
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
