// What the warps of a product's block share: its arguments, its buffers and its part of each tile.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_BLOCK_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_BLOCK_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_tiles.h"
#include "cuda/kernels/hopper/tensor_map.h"
#include "gpu/kernels/weight_piece.h"

namespace reprise::gpu {

// Weight rows of a tile. With a gate, each eight gates are followed by their values, so that one
// lane sums both.
inline constexpr int kTileOutputs = 2 * kWarpgroupRows;
// Tiles of up to this many rows of x can be split, take a norm and write f32.
inline constexpr int kNarrowTileRows = 64;

inline constexpr int kMostSplits = 8;
inline constexpr int kMostStages = 16;

// A stage's weights are a panel, or codes: a plane with a byte for each, one with a nibble, or
// both.
inline constexpr int kStageBytePlane = kTileOutputs * kPanelColumns;
inline constexpr int kStageNibblePlane = kStageBytePlane / 2;

struct GemmLaunch {
  __device__ int tile_columns() const { return epilogue.gated ? kTileOutputs / 2 : kTileOutputs; }

  // The turn of the ring after this one, for a ring that uses only its first `stages`.
  __device__ unsigned NextTurn(unsigned turn) const {
    return turn % kMostStages + 1 == stages ? turn + kMostStages + 1 - stages : turn + 1;
  }

  CUtensorMap weight;   // Its first plane.
  CUtensorMap nibbles;  // The second of a packed one.
  CUtensorMap x;
  WeightMatrix matrix;
  GemmGrid grid;
  unsigned stages;

  int weight_bytes;  // In a stage.
  int steps;         // Panels of inputs.
  int outputs;       // Weight rows of a group.
  int width;         // Of y.
  int split_bits;    // A cluster of 2^split_bits blocks shares out one tile's steps.
  DType y_dtype;
  backend::Rows y;
  backend::NormSpec norm;
  backend::EpilogueSpec epilogue;
};

template <int kTileRows>
struct NarrowStaging {
  // The sums for one row of y. The padding spreads the writes over the banks.
  struct alignas(16) Row {
    float2 pairs[kTileOutputs / 2];
    float2 padding[2];
  } rows[kTileRows];
  float squares[kTileRows];  // Of x, placed like the rows.
  PhaseBarrier arrived;      // Counts the bytes from the blocks of a split tile.
};

template <int kTileRows>
struct alignas(1024) GemmShared {
  static constexpr bool kNarrow = kTileRows <= kNarrowTileRows;
  // Narrow tiles leave room for a block of the next kernel, which is loading its weights.
  static constexpr int kBlocks = kNarrow ? 2 : 1;
  // Only a whole warpgroup can give up its registers, which wide tiles need.
  static constexpr int kThreads =
      kNarrow ? kConsumerThreads + 2 * kGroupLanes : kSpecialisedThreads;

  // The stages follow this struct, each a panel of x and then the weights.
  REPRISE_HOST_DEVICE static int StageBytes(const GemmLaunch& launch) {
    return static_cast<int>(sizeof(Panel<kTileRows>)) + launch.weight_bytes;
  }
  __device__ Panel<kTileRows>& Inputs(const GemmLaunch& launch, unsigned turn) {
    return *reinterpret_cast<Panel<kTileRows>*>(reinterpret_cast<char*>(this + 1) +
                                                ring.Stage(turn) * StageBytes(launch));
  }
  __device__ uint8_t* Weights(const GemmLaunch& launch, unsigned turn) {
    return reinterpret_cast<uint8_t*>(&Inputs(launch, turn) + 1);
  }

  std::conditional_t<kNarrow, NarrowStaging<kTileRows>, Panel<kTileRows>> staging;
  uint4 gains[kNarrow ? kMostStages : 1][kPanelColumns / 8];
  Ring<kMostStages> ring;
};

// This block's tiles, and its part of each.
struct GemmShare {
  __device__ explicit GemmShare(const GemmLaunch& launch)
      : split(static_cast<int>(blockIdx.x) & ((1 << launch.split_bits) - 1)),
        first_tile(static_cast<int>(blockIdx.x >> launch.split_bits)),
        tile_step(static_cast<int>(gridDim.x >> launch.split_bits)),
        first_step(Uniform(launch.steps * split >> launch.split_bits)),
        end_step(Uniform(launch.steps * (split + 1) >> launch.split_bits)) {}

  int split, first_tile, tile_step, first_step, end_step;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_BLOCK_H_
