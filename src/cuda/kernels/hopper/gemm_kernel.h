// x * weight^T on Hopper's tensor cores, with Linear's epilogue and, on narrow tiles, its RMS norm.
//
// The weight is the instruction's first operand, so a tile is 128 rows of it by as few as 32 rows
// of x. The copy engine fills a ring of stages, weights first and before the wait. Blocks stay for
// many tiles, or else a cluster splits one tile's inputs.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_narrow_writer.h"
#include "cuda/kernels/hopper/gemm_wide_writer.h"
#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

// One warp runs this, and its first lane starts the copies.
template <int kTileRows>
__device__ __forceinline__ void FeedGemm(const GemmLaunch& launch, GemmShared<kTileRows>& shared) {
  using Shared = GemmShared<kTileRows>;
  const GemmShare share(launch);
  const bool leads = threadIdx.x % kGroupLanes == 0;
  GemmTileWalker<kTileRows> walker(launch.grid);
  GemmTile tile = {};
  const auto start_weights = [&](unsigned turn, int step) {
    PhaseBarrier& filled = shared.ring.Filled(turn);
    auto& gains = shared.gains[shared.ring.Stage(turn)];
    const bool normalises = launch.norm.kind != ops::NormKind::kNone;
    filled.ArriveExpecting(sizeof(typename Shared::Stage) + (normalises ? sizeof(gains) : 0));
    if (normalises) {
      StartBulkCopy(gains, static_cast<const char*>(launch.norm.weight) + step * sizeof(gains),
                    sizeof(gains), filled);
    }
    auto& weight = shared.stages[shared.ring.Stage(turn)].weight;
    const int row = tile.group * launch.outputs + tile.column_tile * launch.tile_columns();
    if (launch.epilogue.gated) {
      StartInterleavedCopy(&weight, launch.weight, row, step * kPanelColumns, filled);
    } else {
      StartTileCopy(&weight, launch.weight, row, step * kPanelColumns, filled);
    }
  };

  PrefetchMap(launch.x);
  unsigned early = 0;
  if (launch.grid.starts == nullptr && walker.Find(share.first_tile, tile)) {
    early = min(Shared::kStages, share.end_step - share.first_step);
    for (unsigned turn = 0; leads && turn < early; ++turn) {
      start_weights(turn, share.first_step + static_cast<int>(turn));
    }
  }
  Overlapped::WaitForPrevious();
  unsigned turn = 0;
  for (int index = share.first_tile; walker.Find(index, tile); index += share.tile_step) {
    for (int step = share.first_step; leads && step < share.end_step; ++step, ++turn) {
      if (turn >= early) {
        shared.ring.WaitForRoom(turn);
        start_weights(turn, step);
      }
      StartTileCopy(&shared.stages[shared.ring.Stage(turn)].x, launch.x, tile.first_row,
                    step * kPanelColumns, shared.ring.Filled(turn));
    }
    __syncwarp();
  }
}

// Multiplies a stage's x by the norm's weight where it lies, and sums its squares. The norm's scale
// is applied to the products.
template <class T, int kTileRows>
class NormInPlace {
 public:
  __device__ __forceinline__ void Apply(Panel<kTileRows>& x, const uint4* gains, float offset,
                                        int rows) {
    float gain[kVectorSize<T>];
    Unpack<T>(gains[threadIdx.x % 8], gain);
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (RowOf(i) >= rows) continue;
      uint4& vector = x.At(RowOf(i), static_cast<int>(threadIdx.x) % 8);
      float values[kVectorSize<T>];
      Unpack<T>(vector, values);
#pragma unroll
      for (int e = 0; e < kVectorSize<T>; ++e) {
        squares_[i] = fmaf(values[e], values[e], squares_[i]);
        values[e] *= gain[e] + offset;
      }
      vector = PackVector<T>(values);
    }
    PublishToAsyncUnits();
    MeetAt(1, kConsumerThreads);
  }

  __device__ __forceinline__ void Send(const NarrowWriter<T, kTileRows>& writer) const {
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const float total = LaneReduce<8>(squares_[i]);
      if (threadIdx.x % 8 == 0) writer.SendSquares(RowOf(i), total);
    }
  }

 private:
  static constexpr int kRounds = kTileRows * 8 / kConsumerThreads;

  __device__ static int RowOf(int round) {
    return (round * kConsumerThreads + static_cast<int>(threadIdx.x)) / 8;
  }

  float squares_[kRounds] = {};
};

template <class T, int kTileRows>
__device__ __forceinline__ void MultiplyTiles(const GemmLaunch& launch,
                                              GemmShared<kTileRows>& shared, int warpgroup) {
  constexpr bool kNarrow = GemmShared<kTileRows>::kNarrow;
  const bool normalises = kNarrow && launch.norm.kind != ops::NormKind::kNone;
  const GemmShare share(launch);
  const auto release = [&](unsigned turn) {
    if (threadIdx.x % kWarpgroupThreads == 0) shared.ring.Emptied(turn).Arrive();
  };
  if (launch.split_bits > 0) WaitForCluster();
  Overlapped::WaitForPrevious();
  GemmTileWalker<kTileRows> walker(launch.grid);
  GemmTile tile = {};
  unsigned turn = 0;

  for (int index = share.first_tile; walker.Find(index, tile); index += share.tile_step) {
    std::conditional_t<kNarrow, NarrowWriter<T, kTileRows>, WideWriter<T, kTileRows>> writer(
        launch, shared, share, tile);
    NormInPlace<T, kTileRows> norm;
    float sums[kTileRows / 2] = {};
    Pin(sums);
    for (int step = share.first_step; step < share.end_step; ++step, ++turn) {
      auto& stage = shared.stages[shared.ring.Stage(turn)];
      const Operand weight(stage.weight.vectors[warpgroup * kWarpgroupRows]);
      const Operand x(&stage.x);
      shared.ring.WaitUntilFilled(turn);
      if (normalises) {
        norm.Apply(stage.x, shared.gains[shared.ring.Stage(turn)], launch.norm.weight_offset,
                   tile.end_row - tile.first_row);
      }
      BeginProducts();
#pragma unroll
      for (int bytes = 0; bytes < 128; bytes += 32) {
        StartProduct<T>(sums, weight.Plus(bytes), x.Plus(bytes),
                        /*adds=*/1);
      }
      CommitProducts();
      // Narrow tiles wait for memory, so they free a stage as soon as they can, if it is used
      // again.
      if constexpr (kNarrow) {
        if (launch.split_bits == 0 || step + GemmShared<kTileRows>::kStages < share.end_step) {
          AwaitProducts<0>();
          release(turn);
        }
      } else {
        AwaitProducts<1>();
        if (step != share.first_step) release(turn - 1);
      }
    }
    if constexpr (kNarrow) {
      if (normalises) norm.Send(writer);
    }
    AwaitProducts<0>();
    if constexpr (!kNarrow) release(turn - 1);
    Pin(sums);
    writer.Write(sums);
  }
}

template <class T, int kTileRows>
__global__ __launch_bounds__(
    GemmShared<kTileRows>::kThreads,
    GemmShared<kTileRows>::kBlocks) void Gemm(const __grid_constant__ GemmLaunch launch) {
  constexpr bool kWide = !GemmShared<kTileRows>::kNarrow;
  auto& shared = DynamicShared<GemmShared<kTileRows>>();
  Overlapped::ReleaseNext();
  if (threadIdx.x == kConsumerThreads) {
    PrefetchMap(launch.weight);
    shared.ring.Init(1, 2);
    if constexpr (!kWide) shared.staging.arrived.Init(1);
    PublishToAsyncUnits();
  }
  __syncthreads();
  if (launch.split_bits > 0) OpenToCluster();
  const int warpgroup = WarpgroupIndex();
  if (warpgroup == 2) {
    if constexpr (kWide) GiveUpRegisters();
    if (threadIdx.x < kConsumerThreads + kGroupLanes) FeedGemm(launch, shared);
  } else {
    if constexpr (kWide) TakeRegisters();
    MultiplyTiles<T>(launch, shared, warpgroup);
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_
