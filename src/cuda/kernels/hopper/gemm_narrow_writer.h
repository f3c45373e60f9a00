// From a narrow tile's sums to y. They pass through shared memory in f32, so splits can be added.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_block.h"
#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/epilogue.h"

namespace reprise::gpu {

// A thread has eight columns of each of two strips, neighbours or gates and values, in one row of a
// chunk. The blocks of a split tile take its rows in turn, and send each other their sums.
template <class T, int kTileRows>
class NarrowWriter {
 public:
  using Shared = GemmShared<kTileRows>;

  __device__ __forceinline__ NarrowWriter(const GemmLaunch& launch, Shared& shared,
                                          const GemmShare& share, const GemmTile& tile,
                                          int warpgroup)
      : launch_(launch),
        shared_(shared),
        warpgroup_(warpgroup),
        bits_(launch.split_bits),
        split_(share.split),
        first_row_(tile.first_row),
        rows_(min(kTileRows, tile.end_row - tile.first_row)),
        column_((2 * tile.column_tile + warpgroup) * launch.tile_columns() / 2 + Column()),
        residuals_(LoadResiduals(0)) {}

  // This block's sum of the squares of a row of x.
  __device__ __forceinline__ void SendSquares(int row, float squares) const {
    if (row < rows_) *Send(row, shared_.staging.squares) = squares;
  }

  __device__ __forceinline__ void Write(const float (&sums)[kTileRows / 2]) {
    const int strip_step = launch_.epilogue.gated ? kStripRows : 8;
    const int place = Thread() / kGroupLanes * (launch_.epilogue.gated ? 8 : 16) + lane_ / 4;
#pragma unroll
    for (int i = 0; i < kTileRows / 4; ++i) {
      const int row = i / 2 * 8 + lane_ % 4 * 2 + i % 2;
      if (row >= rows_) continue;
      float* const own = Send(row, shared_.staging.rows[warpgroup_])->sums + place;
      own[0] = sums[i / 2 * 4 + i % 2];
      own[strip_step] = sums[i / 2 * 4 + i % 2 + 2];
    }
    if (bits_ > 0) {
      Overlapped::SynchronizeCluster();
    } else {
      MeetAt(1, kConsumerThreads);
    }
    const int chunks = DivideUp(rows_, kChunkRows << bits_);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Residuals next = LoadResiduals(chunk + 1);

      if (HasRow(chunk) && Stores(0)) Finish(chunk);
      residuals_ = next;
    }
    if (bits_ == 0) MeetAt(1, kConsumerThreads);  // The next tile reuses the buffers.
  }

 private:
  static constexpr int kStripRows = kWarpgroupRows / 2;
  static constexpr int kChunkRows = kWarpgroupThreads / 4;
  static constexpr int kColumns = kVectorSize<T>;
  struct Residuals {
    uint4 strips[2];
  };

  __device__ static int Thread() { return static_cast<int>(threadIdx.x) % kWarpgroupThreads; }
  __device__ static int Column() { return Thread() % 4 * kColumns; }
  __device__ int RowOf(int chunk) const {
    return ((chunk * kChunkRows + Thread() / 4) << bits_) + split_;
  }
  __device__ bool HasRow(int chunk) const { return RowOf(chunk) < rows_; }

  // Where this block's part of a row goes, in the block that writes that row.
  template <class Slot>
  __device__ __forceinline__ Slot* Send(int row, Slot* slots) const {
    if (bits_ == 0) return slots + row;
    return Overlapped::InBlock(row & ((1 << bits_) - 1),
                               slots + (split_ * kTileRows >> bits_) + (row >> bits_));
  }

  // Adds the splits in the order of their ranks, and applies the norm's scale.
  __device__ __forceinline__ void Gather(int chunk, float (&sums)[2][kColumns]) const {
    const bool scales = launch_.norm.kind != ops::NormKind::kNone;
    float squares = 0;
#pragma unroll 2
    for (int source = 0; source < 1 << bits_; ++source) {
      const int slot = (source * kTileRows >> bits_) + chunk * kChunkRows + Thread() / 4;
      if (scales) squares += shared_.staging.squares[slot];
#pragma unroll
      for (int i = 0; i < 2 * kColumns; i += 4) {
        const auto four =
            *reinterpret_cast<const float4*>(shared_.staging.rows[warpgroup_][slot].sums +
                                             i / kColumns * kStripRows + Column() + i % kColumns);
        float* const sum = &sums[i / kColumns][i % kColumns];
        sum[0] += four.x;
        sum[1] += four.y;
        sum[2] += four.z;
        sum[3] += four.w;
      }
    }
    if (!scales) return;
    const float scale =
        rsqrtf(__fdividef(squares, static_cast<float>(launch_.steps * kPanelColumns)) +
               launch_.norm.epsilon);
#pragma unroll
    for (int i = 0; i < 2 * kColumns; ++i) sums[i / kColumns][i % kColumns] *= scale;
  }

  __device__ __forceinline__ Residuals LoadResiduals(int chunk) const {
    const backend::Rows& residual = launch_.epilogue.residual;
    Residuals loaded = {};
    if (residual.data == nullptr || !HasRow(chunk)) return loaded;
#pragma unroll
    for (int strip = 0; strip < 2; ++strip) {
      if (Stores(strip)) {
        loaded.strips[strip] = *reinterpret_cast<const uint4*>(At<T>(residual, chunk, strip));
      }
    }
    return loaded;
  }

  __device__ __forceinline__ void Finish(int chunk) const {
    const backend::EpilogueSpec& epilogue = launch_.epilogue;
    float sums[2][kColumns] = {};
    Gather(chunk, sums);
    if (epilogue.bias != nullptr) {
      const T* const bias = static_cast<const T*>(epilogue.bias) + column_;
      Add(*reinterpret_cast<const uint4*>(bias), sums[0]);
      if (epilogue.gated || Stores(1)) {
        Add(*reinterpret_cast<const uint4*>(bias + (epilogue.gated ? launch_.width : kStripRows)),
            sums[1]);
      }
    }
#pragma unroll
    for (int strip = 0; strip < 2; ++strip) {
      if (!Stores(strip)) continue;
      float(&y)[kColumns] = sums[strip];
      ActivateAll(epilogue.activation, y);
      if (strip == 0 && epilogue.gated) {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) y[i] *= sums[1][i];
      }
      if (epilogue.residual.data != nullptr) Add(residuals_.strips[strip], y);
      if (launch_.y_is_f32) {
        auto* const out = reinterpret_cast<float4*>(At<float>(launch_.y, chunk, strip));
        out[0] = {y[0], y[1], y[2], y[3]};
        out[1] = {y[4], y[5], y[6], y[7]};
      } else {
        *reinterpret_cast<uint4*>(At<T>(launch_.y, chunk, strip)) = PackVector<T>(y);
      }
    }
  }

  __device__ static void Add(const uint4& vector, float (&sums)[kColumns]) {
    float terms[kColumns];
    Unpack<T>(vector, terms);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sums[i] += terms[i];
  }

  __device__ bool Stores(int strip) const {
    return (strip == 0 || !launch_.epilogue.gated) && column_ + strip * kStripRows < launch_.width;
  }

  template <class Element>
  __device__ Element* At(const backend::Rows& rows, int chunk, int strip) const {
    return static_cast<Element*>(rows.data) + (first_row_ + RowOf(chunk)) * rows.stride + column_ +
           strip * kStripRows;
  }

  const GemmLaunch& launch_;
  Shared& shared_;
  const int lane_ = Thread() % kGroupLanes;
  const int warpgroup_, bits_, split_, first_row_, rows_, column_;
  Residuals residuals_;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_NARROW_WRITER_H_
