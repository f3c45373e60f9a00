// From a narrow tile's sums to y. They pass through shared memory in f32, so splits can be added.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_block.h"
#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/epilogue.h"

namespace reprise::gpu {

// The blocks of a split tile take its rows in turn, and send each other their sums. A thread then
// has one column, so that all of them work even when the block is left with few rows.
template <class T, int kTileRows>
class NarrowWriter {
 public:
  __device__ __forceinline__ NarrowWriter(const GemmLaunch& launch, GemmShared<kTileRows>& shared,
                                          const GemmShare& share, const GemmTile& tile)
      : launch_(launch),
        staging_(shared.staging),
        split_(share.split),
        first_row_(tile.first_row),
        rows_(min(kTileRows, tile.end_row - tile.first_row)),
        column_(tile.column_tile * launch.tile_columns() + OwnColumn()) {
    if (column_ >= launch.width) return;
    terms_.LoadBias(launch.epilogue, column_, launch.width);
    LoadResiduals(FirstSlot());
  }

  // This block's sum of the squares of a row of x.
  __device__ __forceinline__ void SendSquares(int row, float squares) const {
    if (row < rows_) *Send(row, staging_.squares) = squares;
  }

  __device__ __forceinline__ void Write(const float (&sums)[kTileRows / 2]) {
    const bool gated = launch_.epilogue.gated;
    const int lane = Thread() % kGroupLanes;
    const int place = Thread() / kGroupLanes * (gated ? 8 : 16) + lane / 4;
#pragma unroll
    for (int i = 0; i < kTileRows / 4; ++i) {
      const int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (row >= rows_) continue;
      float* const own = Send(row, staging_.rows)->sums + place;
      own[0] = sums[i / 2 * 4 + i % 2];
      own[gated ? kTileOutputs / 2 : 8] = sums[i / 2 * 4 + i % 2 + 2];
    }
    if (launch_.split_bits > 0) {
      Overlapped::SynchronizeCluster();
    } else {
      MeetAt(1, kConsumerThreads);
    }
#pragma unroll 1
    for (int slot = FirstSlot(); column_ < launch_.width && RowOf(slot) < rows_;
         slot += kBatch * SlotStep()) {
      if (slot != FirstSlot()) LoadResiduals(slot);
      Finish(slot);
    }
    if (launch_.split_bits == 0) MeetAt(1, kConsumerThreads);  // The next tile reuses the buffer.
  }

 private:
  static constexpr int kBatch = 4;  // A thread's rows whose loads fly together.

  __device__ static int Thread() { return static_cast<int>(threadIdx.x); }
  __device__ int OwnColumn() const { return Thread() & (launch_.tile_columns() - 1); }
  // A slot is one of the rows that this block writes.
  __device__ int SlotStep() const {
    return kConsumerThreads / kTileOutputs * (launch_.epilogue.gated ? 2 : 1);
  }
  __device__ int FirstSlot() const { return Thread() * SlotStep() / kConsumerThreads; }
  __device__ int RowOf(int slot) const { return (slot << launch_.split_bits) + split_; }

  // Where this block's part of a row goes, in the block that writes that row.
  template <class Place>
  __device__ __forceinline__ Place* Send(int row, Place* places) const {
    const int bits = launch_.split_bits;
    if (bits == 0) return places + row;
    return Overlapped::InBlock(row & ((1 << bits) - 1),
                               places + (split_ * kTileRows >> bits) + (row >> bits));
  }

  __device__ __forceinline__ void LoadResiduals(int slot) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = RowOf(slot + i * SlotStep());
      if (row < rows_) terms_.LoadResidual(launch_.epilogue, first_row_ + row, column_);
      residuals_[i] = terms_.residual;
    }
  }

  // Adds the splits in the order of their ranks.
  __device__ __forceinline__ void Finish(int slot) {
    const bool scales = launch_.norm.kind != ops::NormKind::kNone;
    float sums[kBatch] = {};
    float value_sums[kBatch] = {};
    float squares[kBatch] = {};
#pragma unroll 2
    for (int first = 0; first < kTileRows; first += kTileRows >> launch_.split_bits) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int place = (first + slot + i * SlotStep()) % kTileRows;
        sums[i] += staging_.rows[place].sums[OwnColumn()];
        if (launch_.epilogue.gated) {
          value_sums[i] += staging_.rows[place].sums[OwnColumn() + kTileOutputs / 2];
        }
        if (scales) squares[i] += staging_.squares[place];
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = RowOf(slot + i * SlotStep());
      if (row >= rows_) break;
      const float scale =
          scales
              ? rsqrtf(__fdividef(squares[i], static_cast<float>(launch_.steps * kPanelColumns)) +
                       launch_.norm.epsilon)
              : 1;
      terms_.residual = residuals_[i];
      terms_.Store(launch_.epilogue, sums[i] * scale, value_sums[i] * scale, launch_.y_dtype,
                   launch_.y.data, (first_row_ + row) * launch_.y.stride + column_);
    }
  }

  const GemmLaunch& launch_;
  NarrowStaging<kTileRows>& staging_;
  const int split_, first_row_, rows_, column_;
  Epilogue<T> terms_;
  T residuals_[kBatch] = {};
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
