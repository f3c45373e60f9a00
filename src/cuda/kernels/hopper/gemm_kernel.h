// x * weight^T on Hopper's tensor cores, with Linear's epilogue and, on narrow tiles, its RMS norm.
//
// The weight is the instruction's first operand, so a tile is 128 rows of it by as few as 32 rows
// of x. The copy engine fills a ring of stages, weights first and before the wait. Blocks stay for
// many tiles, or else a cluster splits one tile's inputs. Codes are decoded into registers, and
// take no norm.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_codes.h"
#include "cuda/kernels/hopper/gemm_narrow_writer.h"
#include "cuda/kernels/hopper/gemm_wide_writer.h"
#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

// One warp runs this. `start(tile, step, turn)` starts its copies for a stage.
template <int kTileRows, class Start>
__device__ __forceinline__ void FeedStages(const GemmLaunch& launch, GemmShared<kTileRows>& shared,
                                           bool waits, const Start& start) {
  const GemmShare share(launch);
  if (launch.grid.starts != nullptr) Overlapped::WaitForPrevious();
  GemmTileWalker<kTileRows> walker(launch.grid);
  GemmTile tile = {};
  unsigned turn = 0;
  for (int index = share.first_tile; walker.Find(index, tile); index += share.tile_step) {
    if (IsElected()) {
      if (waits) Overlapped::WaitForPrevious();
#pragma unroll 1
      for (int step = share.first_step; step < share.end_step; ++step) {
        shared.ring.WaitForRoom(turn);
        start(tile, step, turn);
        turn = launch.NextTurn(turn);
      }
    }
    __syncwarp();
  }
  Overlapped::WaitForPrevious();
}

template <bool kEncoded, int kTileRows>
__device__ __forceinline__ void FeedWeights(const GemmLaunch& launch,
                                            GemmShared<kTileRows>& shared) {
  const bool packed = kEncoded && launch.matrix.format == ops::WeightFormat::kPacked;
  const int bytes = launch.weight_bytes;
  const int first_bytes = !kEncoded ? sizeof(Panel<kTileOutputs>)
                          : packed  ? kStageBytePlane
                                    : bytes;
  PrefetchMap(launch.weight);
  if (packed) PrefetchMap(launch.nibbles);
  FeedStages(launch, shared, /*waits=*/false, [&](const GemmTile& tile, int step, unsigned turn) {
    PhaseBarrier& filled = shared.ring.Filled(turn);
    const int row = tile.group * launch.outputs + tile.column_tile * launch.tile_columns();
    const auto start = [&](const CUtensorMap& map, int offset, unsigned plane_bytes) {
      uint8_t* const place = shared.Weights(launch, turn) + offset;
      const int column = step * static_cast<int>(plane_bytes / kTileOutputs / 2);
      if (launch.epilogue.gated) {
        StartInterleavedCopy(place, map, row, column, filled);
      } else {
        StartTileCopy(place, map, row, column, filled);
      }
    };
    filled.ArriveExpecting(bytes);
    start(launch.weight, 0, first_bytes);
    if (packed) start(launch.nibbles, kStageBytePlane, kStageNibblePlane);
  });
}

template <int kTileRows>
__device__ __forceinline__ void FeedInputs(const GemmLaunch& launch,
                                           GemmShared<kTileRows>& shared) {
  constexpr int kGainBytes = sizeof(shared.gains[0]);
  const bool normalises =
      GemmShared<kTileRows>::kNarrow && launch.norm.kind != ops::NormKind::kNone;
  PrefetchMap(launch.x);
  FeedStages(launch, shared, /*waits=*/true, [&](const GemmTile& tile, int step, unsigned turn) {
    PhaseBarrier& filled = shared.ring.Filled(turn);
    filled.ArriveExpecting(sizeof(Panel<kTileRows>) + (normalises ? kGainBytes : 0));
    StartTileCopy(&shared.Inputs(launch, turn), launch.x, tile.first_row, step * kPanelColumns,
                  filled);
    if (normalises) {
      StartBulkCopy(shared.gains[shared.ring.Stage(turn)],
                    static_cast<const char*>(launch.norm.weight) + step * kGainBytes, kGainBytes,
                    filled);
    }
  });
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

struct PlainReader {
  __device__ PlainReader(const GemmLaunch& /*launch*/, const GemmTile& /*tile*/,
                         int /*first_step*/) {}
};

// A warpgroup's half of the block's tiles.
template <class T, int kTileRows>
class TileMultiplier {
 public:
  __device__ __forceinline__ TileMultiplier(const GemmLaunch& launch, GemmShared<kTileRows>& shared,
                                            int warpgroup)
      : launch_(launch), shared_(shared), share_(launch), warpgroup_(warpgroup) {}

  template <bool kEncoded>
  __device__ __forceinline__ void Run() {
    if (launch_.split_bits > 0) WaitForCluster();
    if (launch_.grid.starts != nullptr) Overlapped::WaitForPrevious();
    GemmTileWalker<kTileRows> walker(launch_.grid);
    GemmTile tile = {};
    for (int index = share_.first_tile; walker.Find(index, tile); index += share_.tile_step) {
      Writer writer(launch_, shared_, share_, tile);
      float sums[kTileRows / 2] = {};
      if constexpr (!kEncoded) {
        Sum<PlainReader>(tile, writer, sums);
      } else if (launch_.matrix.format == ops::WeightFormat::kInt4) {
        Sum<IntegerCodeReader<T, 4>>(tile, writer, sums);
      } else if (std::is_same_v<T, Half> || launch_.matrix.format == ops::WeightFormat::kInt8) {
        Sum<IntegerCodeReader<T, 8>>(tile, writer, sums);
      } else {
        Sum<PackedCodeReader>(tile, writer, sums);
      }
      writer.Write(sums);
    }
  }

 private:
  static constexpr bool kNarrow = GemmShared<kTileRows>::kNarrow;
  using Writer = std::conditional_t<kNarrow, NarrowWriter<T, kTileRows>, WideWriter<T, kTileRows>>;

  __device__ __forceinline__ void Release(unsigned turn) const {
    if (IsElected()) shared_.ring.Emptied(turn).Arrive();
  }

  template <class Reader>
  __device__ __forceinline__ void Sum(const GemmTile& tile, Writer& writer,
                                      float (&sums)[kTileRows / 2]) {
    constexpr bool kPlain = std::is_same_v<Reader, PlainReader>;
    const bool normalises = kNarrow && kPlain && launch_.norm.kind != ops::NormKind::kNone;
    [[maybe_unused]] Reader reader(launch_, tile, share_.first_step);
    [[maybe_unused]] DecodedPart parts[2] = {};
    NormInPlace<T, kTileRows> norm;
    Overlapped::WaitForPrevious();
    writer.LoadResiduals();
    Pin(sums);
    unsigned last_turn = turn_;
    for (int step = share_.first_step; step < share_.end_step; ++step) {
      const uint8_t* const weights = shared_.Weights(launch_, turn_);
      const Operand x(&shared_.Inputs(launch_, turn_));
      shared_.ring.WaitUntilFilled(turn_);
      if (normalises) {
        norm.Apply(shared_.Inputs(launch_, turn_), shared_.gains[shared_.ring.Stage(turn_)],
                   launch_.norm.weight_offset, tile.end_row - tile.first_row);
      }
      if constexpr (kPlain) {
        const Operand weight(weights + warpgroup_ * sizeof(Panel<kWarpgroupRows>));
        BeginProducts();
#pragma unroll
        for (int bytes = 0; bytes < 128; bytes += 32) {
          StartProduct<T>(sums, weight.Plus(bytes), x.Plus(bytes), /*adds=*/1);
        }
        CommitProducts();
        if constexpr (kNarrow) {
          // Narrow tiles wait for memory, so they free a stage as soon as they can, if it is used
          // again.
          if (launch_.split_bits == 0 ||
              step + static_cast<int>(launch_.stages) < share_.end_step) {
            AwaitProducts<0>();
            Release(turn_);
          }
        } else {
          AwaitProducts<1>();
          if (step != share_.first_step) Release(last_turn);
        }
      } else {
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          reader.Decode(weights, step, part, parts[part]);
          Pin(parts[part].operands);
          BeginProducts();
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            StartProduct<T, /*kTransposed=*/false>(sums, parts[part].operands[k],
                                                   x.Plus(64 * part + 32 * k));
          }
          CommitProducts();
          AwaitProducts<1>();
          Pin(parts[1 - part].operands);
          if (part == 0 && step != share_.first_step) Release(last_turn);
        }
      }
      last_turn = turn_;
      turn_ = launch_.NextTurn(turn_);
    }
    if constexpr (kNarrow) {
      if (normalises) norm.Send(writer);
    }
    AwaitProducts<0>();
    if constexpr (!kPlain) Pin(parts[1].operands);
    if constexpr (!kNarrow || !kPlain) Release(last_turn);
    Pin(sums);
  }

  const GemmLaunch& launch_;
  GemmShared<kTileRows>& shared_;
  const GemmShare share_;
  const int warpgroup_;
  unsigned turn_ = 0;
};

template <class T, bool kEncoded, int kTileRows>
__global__ __launch_bounds__(
    GemmShared<kTileRows>::kThreads,
    GemmShared<kTileRows>::kBlocks) void Gemm(const __grid_constant__ GemmLaunch launch) {
  constexpr bool kWide = !GemmShared<kTileRows>::kNarrow;
  auto& shared = HeldAddress(DynamicShared<GemmShared<kTileRows>>());
  Overlapped::ReleaseNext();
  if (threadIdx.x == kConsumerThreads) {
    shared.ring.Init(2, kConsumerThreads / kGroupLanes);
    if constexpr (!kWide) shared.staging.arrived.Init(1);
    PublishToAsyncUnits();
  }
  __syncthreads();
  if (launch.split_bits > 0) OpenToCluster();
  const int warpgroup = WarpgroupIndex();
  if (warpgroup == 2) {
    if constexpr (kWide) GiveUpRegisters();
    const int warp = Uniform(static_cast<int>(threadIdx.x - kConsumerThreads) / kGroupLanes);
    if (warp == 0) FeedWeights<kEncoded>(launch, shared);
    if (warp == 1) FeedInputs(launch, shared);
  } else {
    if constexpr (kWide) TakeRegisters();
    TileMultiplier<T, kTileRows>(launch, shared, warpgroup).template Run<kEncoded>();
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_KERNEL_H_
