// A few weight rows in a block's registers, times one input row. The weights can be loaded before
// that row exists.
#ifndef REPRISE_GPU_KERNELS_ROW_TILE_H_
#define REPRISE_GPU_KERNELS_ROW_TILE_H_

#include <cstdint>

#include "gpu/kernels/piece_dot.h"
#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

inline constexpr int kTailThreads = 4;  // For each packed row of a tile.

// The totals of kRows sums over a block, and of one more for the squares of a norm.
template <int kRows>
class TileTotals {
 public:
  // Before any other use.
  __device__ __forceinline__ void Clear() {
    for (unsigned i = threadIdx.x; i < 4 * (kRows + 1); i += blockDim.x) {
      const unsigned group = (Groups() - 1) / 4 * 4 + i % 4;
      if (group >= Groups()) partials_[i / 4].sums[group] = 0;
    }
  }

  __device__ __forceinline__ void SetTail(int row, float scale, float exceptions) {
    partials_[row].scale = scale;
    partials_[row].exceptions[threadIdx.x % kTailThreads] = exceptions;
  }

  // The totals can be read after a barrier.
  template <class Lanes, int kCount>
  __device__ __forceinline__ void Add(const float (&values)[kCount], int first_row = 0) {
    FoldSums<Lanes>(values, [&](int row, float sum) {
      partials_[first_row + row].sums[threadIdx.x / kGroupLanes] = sum;
    });
  }

  // Of several rows at once, so that their reads overlap.
  template <int kCount>
  __device__ __forceinline__ void Read(const int (&rows)[kCount], float (&totals)[kCount]) const {
    const auto four = [&](int i, unsigned group) {
      return SumOfFour(partials_[rows[i]].sums + group);
    };
#pragma unroll
    for (int i = 0; i < kCount; ++i) totals[i] = four(i, 0);
#pragma unroll
    for (unsigned group = 4; group < kMaxBlockGroups; group += 4) {
      if (group >= Groups()) break;
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals[i] += four(i, group);
    }
  }

  __device__ __forceinline__ float WithTail(int row, float total) const {
    return fmaf(total, partials_[row].scale, SumOfFour(partials_[row].exceptions));
  }

 private:
  // A sum from each group of the block, and zeros up to a whole vector. The padding spreads
  // neighbouring rows over the banks of shared memory.
  struct alignas(16) Partials {
    float sums[kMaxBlockGroups];
    float exceptions[kTailThreads];
    float scale;
    float padding[7];
  };

  __device__ static unsigned Groups() { return blockDim.x / kGroupLanes; }

  Partials partials_[kRows + 1];
};

// A column's sum, and with a gate its value's.
struct ColumnSums {
  float sum, value;
};

// Which of a matrix's rows a tile has. Its second half is `half_offset` rows beyond its first: the
// next ones, or with a gate the first half's values.
struct TileRows {
  // Rows beyond the matrix repeat its last, and are never stored.
  template <int kRows>
  __device__ __forceinline__ int At(int r) const {
    constexpr int kHalf = kRows / 2;
    return r < kHalf ? min(first + r, last)
                     : min(first + half_offset + r - kHalf, last + (gated ? half_offset : 0));
  }

  int first, last, half_offset;
  bool gated;
};

// The tile from `column` of y's `width`, in a matrix that starts at `first_row`.
template <int kRows>
__device__ __forceinline__ TileRows TileAt(int first_row, int column, int width, bool gated) {
  return {first_row + column, first_row + width - 1, gated ? width : kRows / 2, gated};
}

// Rows, and the bytes of one, fit an int.
inline constexpr int64_t kMostTileExtent = 1 << 28;

// Zero, for a place within a row. Adding it to a row's number stops the compiler from keeping every
// row's address in registers for a later pass, which most launches never make.
__device__ __forceinline__ int OpaqueZero(int place) { return place >> 30; }

// A thread holds kLoads pieces of each of kRows rows. kLong lets a longer row take several passes,
// at a cost in registers. Pieces beyond a row's end repeat its last, and meet an input of zero. The
// whole block must make each call, in the order given here, but LoadWeights may come just before
// Sum.
template <class Schedule, class Piece, int kLoads, int kRows, bool kLong = false>
class RowTile {
 public:
  using T = typename Piece::Element;
  static_assert(!kIsPacked<Piece> || kRows * kTailThreads <= kGroupLanes);

  __device__ __forceinline__ RowTile(const WeightMatrix& matrix, const backend::NormSpec& norm,
                                     bool normed, int inputs, TileTotals<kRows>& totals)
      : matrix_(matrix),
        norm_(norm),
        normed_(normed),
        pieces_(inputs / Piece::kSize),
        totals_(totals) {}

  __device__ __forceinline__ void LoadWeights(const TileRows& rows) {
    rows_ = rows;
    if (kIsPacked<Piece> && HasTail()) {
      tail_.template Load<Schedule>(matrix_, rows.At<kRows>(TailRow()));
    }
    LoadPieces(0);
  }

  __device__ __forceinline__ void LoadGains(int start = 0) {
    if (!normed_) return;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      gains_[i].template Load<Schedule>(norm_.weight, min(PieceAt(start, i), pieces_ - 1));
    }
  }

  __device__ __forceinline__ void LoadInput(const T* x, int start = 0) {
    x_ = x;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      inputs_[i] = {};
      if (PieceAt(start, i) < pieces_) inputs_[i].template Load<Schedule>(x, PieceAt(start, i));
    }
  }

  __device__ __forceinline__ void Sum() {
    using Dot = typename Dots<Schedule>::template Dot<Piece>;
    const GainedInput<T> input = {x_, normed_, static_cast<const T*>(norm_.weight),
                                  norm_.weight_offset};
    if (kIsPacked<Piece> && HasTail()) tail_.LoadInputs(input);
    float squares = kNoSum;
    float sums[kRows];
#pragma unroll
    for (float& sum : sums) sum = kNoSum;
    const int step = kLoads * static_cast<int>(blockDim.x);
#pragma unroll 1
    for (int start = step;; start += step) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        Dot dot(inputs_[i]);
        if (normed_) squares += dot.ApplyGain(gains_[i], norm_.weight_offset);
        dot.AddTo(sums, weights_[i], 1);
      }
      if (!kLong || start >= pieces_) break;
      LoadPieces(start);
      LoadGains(start);
      LoadInput(x_, start);
    }
    if (kIsPacked<Piece> && HasTail()) {
      totals_.SetTail(TailRow(), tail_.scale(), tail_.Exceptions(input));
    }
    totals_.template Add<typename Dot::Lanes>(sums);
    if (normed_) totals_.template Add<typename Dot::Lanes, 1>({squares}, kRows);
    __syncthreads();
  }

  // An RMS norm scales the whole row alike, so its scale is applied to the sums.
  __device__ __forceinline__ ColumnSums Totals(int column) const {
    const int rows[] = {column, column | kRows / 2, kRows};
    float totals[3];
    totals_.Read(rows, totals);
#pragma unroll
    for (int i = 0; kIsPacked<Piece> && i < 2; ++i) {
      totals[i] = totals_.WithTail(rows[i], totals[i]);
    }
    const auto inputs = static_cast<float>(pieces_ * Piece::kSize);
    const float scale = normed_ ? rsqrtf(__fdividef(totals[2], inputs) + norm_.epsilon) : 1;
    return {totals[0] * scale, totals[1] * scale};
  }

 private:
  // The block's last threads, since its first ones store.
  __device__ static int TailRow() {
    return static_cast<int>(blockDim.x - 1 - threadIdx.x) / kTailThreads;
  }
  __device__ static bool HasTail() { return TailRow() < kRows; }
  __device__ static int PieceAt(int start, int load) {
    return start + static_cast<int>(threadIdx.x + load * blockDim.x);
  }

  __device__ __forceinline__ void LoadPieces(int start) {
    TileRows rows = rows_;
    if (kLong) rows.first += OpaqueZero(start);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        weights_[i][r].template Load<Schedule>(matrix_, rows.At<kRows>(r),
                                               min(PieceAt(start, i), pieces_ - 1));
      }
    }
  }

  const WeightMatrix& matrix_;
  const backend::NormSpec& norm_;
  const bool normed_;
  const int pieces_;
  TileTotals<kRows>& totals_;
  TileRows rows_ = {};
  const T* x_ = nullptr;
  Piece weights_[kLoads][kRows];
  InputPiece<Piece> gains_[kLoads], inputs_[kLoads];
  PackedRowTail<T, kTailThreads> tail_;
};

// A block that covers `pieces` in equal passes.
inline int TileThreads(int64_t pieces, const DeviceProperties& device) {
  const auto passes = DivideUp<int64_t>(pieces, kMaxBlockThreads);
  return WholeWarps(static_cast<int>(DivideUp(pieces, passes)), device);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ROW_TILE_H_
