// From a narrow tile's sums to y. They pass through shared memory in f32, so splits can be added.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_block.h"
#include "gpu/kernels/epilogue.h"

namespace reprise::gpu {

// The blocks of a split tile take its rows in turn, and send each other their sums. Sums travel in
// the pairs that a lane has: two columns that are eight apart, or a gate and its value.
template <class T, int kTileRows>
class NarrowWriter {
 public:
  __device__ __forceinline__ NarrowWriter(const GemmLaunch& launch, GemmShared<kTileRows>& shared,
                                          const GemmShare& share, const GemmTile& tile)
      : launch_(launch),
        staging_(shared.staging),
        bits_(launch.split_bits),
        split_(share.split),
        first_row_(tile.first_row),
        rows_(min(kTileRows, tile.end_row - tile.first_row)),
        column_(tile.column_tile * launch.tile_columns() +
                OwnPair() / 8 * (launch.epilogue.gated ? 8 : 16) + OwnPair() % 8) {
    if (bits_ > 0 && Thread() == 0) {
      const int own_rows = (rows_ - split_ + (1 << bits_) - 1) >> bits_;
      staging_.arrived.ArriveExpecting(
          (own_rows << bits_) *
          static_cast<int>(kPairs * sizeof(float2) + (Scales() ? sizeof(float) : 0)));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (Stores(half)) terms_[half].LoadBias(launch.epilogue, column_ + 8 * half, launch.width);
    }
    LoadResiduals(Thread() / kPairs);
  }

  // This block's sum of the squares of a row of x.
  __device__ __forceinline__ void SendSquares(int row, float squares) const {
    if (row >= rows_) return;
    if (bits_ == 0) {
      staging_.squares[row] = squares;
    } else {
      SendTo(OwnerOf(row), &staging_.squares[PlaceOf(row)], squares, staging_.arrived);
    }
  }

  __device__ __forceinline__ void Write(const float (&sums)[kTileRows / 2]) {
    const int lane = Thread() % kGroupLanes;
    const int pair = Thread() / kGroupLanes * 8 + lane / 4;
    const auto for_each_pair = [&](const auto& store) {
#pragma unroll
      for (int i = 0; i < kTileRows / 4; ++i) {
        const int in_eight = lane % 4 * 2 + i % 2;
        if (i / 2 * 8 + in_eight >= rows_) continue;
        store(OwnerOf(in_eight),
              &staging_.rows[PlaceOf(in_eight) + i / 2 * (8 >> bits_)].pairs[pair],
              float2{sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]});
      }
    };
    if (bits_ == 0) {
      for_each_pair([](int /*owner*/, float2* place, float2 value) { *place = value; });
      MeetAt(1, kConsumerThreads);
    } else {
      for_each_pair([&](int owner, float2* place, float2 value) {
        SendTo(owner, place, value, staging_.arrived);
      });
      staging_.arrived.Wait(0);
    }
#pragma unroll 1
    for (int slot = Thread() / kPairs; RowOf(slot) < rows_; slot += kConsumerThreads / kPairs) {
      Finish(slot);
    }
    if (bits_ == 0) MeetAt(1, kConsumerThreads);  // The next tile reuses the buffer.
  }

 private:
  static constexpr int kPairs = kTileOutputs / 2;

  __device__ static int Thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int OwnPair() { return Thread() % kPairs; }
  __device__ bool Scales() const { return launch_.norm.kind != ops::NormKind::kNone; }
  __device__ bool Stores(int half) const {
    return (half == 0 || !launch_.epilogue.gated) && column_ + 8 * half < launch_.width;
  }
  // A slot is one of the rows that this block writes.
  __device__ int RowOf(int slot) const { return (slot << bits_) + split_; }
  // The block that writes a row, and where this block's part of it goes there.
  __device__ int OwnerOf(int row) const { return row & ((1 << bits_) - 1); }
  __device__ int PlaceOf(int row) const { return (split_ * kTileRows + row) >> bits_; }

  __device__ __forceinline__ void LoadResiduals(int slot) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      terms_[half].LoadResidual(launch_.epilogue, first_row_ + min(RowOf(slot), rows_ - 1),
                                min(column_ + 8 * half, launch_.width - 1));
    }
  }

  // Adds the splits in the order of their ranks.
  __device__ __forceinline__ void Finish(int slot) {
    const Epilogue<T> terms[] = {terms_[0], terms_[1]};
    LoadResiduals(slot + kConsumerThreads / kPairs);
    float2 sum = {};
    float squares = 0;
#pragma unroll
    for (int source = 0; source < kMostSplits; ++source) {
      if (source >> bits_ != 0) break;
      const int place = source * (kTileRows >> bits_) + slot;
      const float2 part = staging_.rows[place].pairs[OwnPair()];
      sum = {sum.x + part.x, sum.y + part.y};
      if (Scales()) squares += staging_.squares[place];
    }
    const float scale =
        Scales() ? rsqrtf(__fdividef(squares, static_cast<float>(launch_.steps * kPanelColumns)) +
                          launch_.norm.epsilon)
                 : 1;
    const int64_t index = (first_row_ + RowOf(slot)) * launch_.y.stride + column_;
    if (Stores(0)) {
      terms[0].Store(launch_.epilogue, sum.x * scale, sum.y * scale, launch_.y_dtype,
                     launch_.y.data, index);
    }
    if (Stores(1)) {
      terms[1].Store(launch_.epilogue, sum.y * scale, 0, launch_.y_dtype, launch_.y.data,
                     index + 8);
    }
  }

  const GemmLaunch& launch_;
  NarrowStaging<kTileRows>& staging_;
  const int bits_, split_, first_row_, rows_, column_;
  Epilogue<T> terms_[2];
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
