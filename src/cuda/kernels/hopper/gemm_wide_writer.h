// From a wide tile's sums to y. The epilogue runs in registers, since the tensor cores wait for it.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_WIDE_WRITER_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_WIDE_WRITER_H_

#include <cstdint>

#include "cuda/kernels/hopper/gemm_block.h"
#include "gpu/kernels/epilogue.h"

namespace reprise::gpu {

template <class T, int kTileRows>
class WideWriter {
 public:
  __device__ __forceinline__ WideWriter(const GemmLaunch& launch, GemmShared<kTileRows>& shared,
                                        const GemmShare& /*share*/, const GemmTile& tile)
      : launch_(launch),
        panel_(shared.staging),
        first_row_(tile.first_row),
        rows_(tile.end_row - tile.first_row),
        first_column_(tile.column_tile * launch.tile_columns()) {
    const bool gated = launch.epilogue.gated;
    if (const T* const bias = static_cast<const T*>(launch.epilogue.bias)) {
      const int column = min(first_column_ + Thread() / kGroupLanes * (gated ? 8 : 16) + Lane() / 4,
                             launch.width - 1);
      biases_[0] = bias[column];
      biases_[1] = bias[gated ? launch.width + column : min(column + 8, launch.width - 1)];
    }
  }

  // Those of the first rows. It follows the wait.
  __device__ __forceinline__ void LoadResiduals() {
    if (launch_.epilogue.gated) {
      LoadResiduals<0, kTileRows>();
    } else {
      LoadResiduals<0, kTileRows / 2>();
    }
  }

  __device__ __forceinline__ void Write(float (&sums)[kTileRows / 2]) {
    if (launch_.epilogue.gated) {
      WriteRows<true, 0, kTileRows>(sums);
    } else {
      WriteRows<false, 0, kTileRows / 2>(sums);
      if (rows_ > kTileRows / 2) WriteRows<false, kTileRows / 2, kTileRows / 2>(sums);
    }
  }

 private:
  __device__ static int Thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int Lane() { return Thread() % kGroupLanes; }

  static constexpr int kRoundRows = kConsumerThreads / 8;  // Of the panel, at a vector a thread.

  // Calls `visit` for each vector of the panel that this thread moves, if y has it.
  template <int kFirst, int kRows, class Visit>
  __device__ __forceinline__ void ForEachVector(const backend::Rows& rows,
                                                const Visit& visit) const {
#pragma unroll
    for (int slot = 0; slot < kTileRows; slot += kRoundRows) {
      const bool second_half = slot + Thread() / 8 >= kRows;
      const int row = kFirst + slot + Thread() / 8 - (second_half ? kRows : 0);
      const int column = first_column_ + (second_half ? kPanelColumns : 0) + Thread() % 8 * 8;
      if (row < rows_ && column < launch_.width) {
        visit(slot / kRoundRows,
              *reinterpret_cast<uint4*>(static_cast<T*>(rows.data) +
                                        (first_row_ + row) * rows.stride + column));
      }
    }
  }
  __device__ uint4& OwnVector(int round) const {
    return panel_.vectors[round * kRoundRows + Thread() / 8][(Thread() ^ Thread() / 8) % 8];
  }

  template <int kFirst, int kRows>
  __device__ __forceinline__ void LoadResiduals() {
    if (launch_.epilogue.residual.data == nullptr) return;
    ForEachVector<kFirst, kRows>(launch_.epilogue.residual, [&](int round, const uint4& vector) {
      residuals_[round] = vector;
    });
  }

  // As many rows as the panel holds. Without a gate, each warpgroup has half of it.
  template <bool kGated, int kFirst, int kRows>
  __device__ __forceinline__ void WriteRows(const float (&sums)[kTileRows / 2]) {
    constexpr int kHalves = kGated ? 1 : 2;  // A warp's groups of eight columns.
    const backend::EpilogueSpec& epilogue = launch_.epilogue;
    const int warp = Thread() / kGroupLanes;

    const float biases[] = {ToFloat(biases_[0]), ToFloat(biases_[1])};
    // By eight rows, then by half, then a lane's two rows.
    float y[kRows / 4 * kHalves];
    const auto sum_of = [&](int i, int half) {
      return sums[kFirst / 2 + i / (2 * kHalves) * 4 + 2 * half + i % 2] + biases[half];
    };
#pragma unroll
    for (int i = 0; i < kRows / 4 * kHalves; ++i) y[i] = sum_of(i, i / 2 % kHalves);
    ActivateAll(epilogue.activation, y);
    if constexpr (kGated) {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) y[i] *= sum_of(i, 1);
    }

    const int matrix = Lane() / 8;
    const int vector = warp * kHalves + matrix % kHalves;
    const auto place_of = [&](int i) {
      const int slot = vector / 8 * kRows + i * 4 / kHalves + matrix / kHalves * 8;
      return &panel_.vectors[slot + Lane() % 8][(vector ^ Lane()) % 8];
    };
    MeetAt(1, kConsumerThreads);  // The panel's last contents have been read.
    if (epilogue.residual.data != nullptr) {
#pragma unroll
      for (int round = 0; round < kTileRows / kRoundRows; ++round) {
        OwnVector(round) = residuals_[round];
      }
      if constexpr (kFirst + kRows < kTileRows) LoadResiduals<kRows, kRows>();
      MeetAt(1, kConsumerThreads);
#pragma unroll
      for (int i = 0; i < kRows / 4 * kHalves; i += 8) {
        const Fragments loaded = LoadFragments<true>(place_of(i));
        float terms[8];
        Unpack<T>(loaded.vector(), terms);
#pragma unroll
        for (int e = 0; e < 8; ++e) y[i + e] += terms[e];
      }
    }
#pragma unroll
    for (int i = 0; i < kRows / 4 * kHalves; i += 8) {
      StoreTransposed(place_of(i), PackVector<T>(y + i));
    }
    MeetAt(1, kConsumerThreads);
    ForEachVector<kFirst, kRows>(launch_.y,
                                 [&](int round, uint4& target) { target = OwnVector(round); });
  }

  const GemmLaunch& launch_;
  Panel<kTileRows>& panel_;
  const int first_row_, rows_, first_column_;
  T biases_[2] = {};
  uint4 residuals_[kTileRows / kRoundRows] = {};  // Of the rows that are written next.
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_WIDE_WRITER_H_
