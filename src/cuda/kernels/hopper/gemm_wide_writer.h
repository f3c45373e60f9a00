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
                                        const GemmShare& /*share*/, const GemmTile& tile,
                                        int /*warpgroup*/)
      : launch_(launch),
        panel_(shared.staging),
        first_row_(tile.first_row),
        rows_(tile.end_row - tile.first_row),
        first_column_(tile.column_tile * launch.tile_columns()) {}

  __device__ __forceinline__ void Write(float (&sums)[kTileRows / 2]) const {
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

  // As many rows as the panel holds. Without a gate, each warpgroup has half of it.
  template <bool kGated, int kFirst, int kRows>
  __device__ __forceinline__ void WriteRows(const float (&sums)[kTileRows / 2]) const {
    constexpr int kHalves = kGated ? 1 : 2;  // A warp's groups of eight columns.
    const backend::EpilogueSpec& epilogue = launch_.epilogue;
    const int warp = Thread() / kGroupLanes;
    const int column = first_column_ + warp * 8 * kHalves + Lane() / 4;
    float biases[2] = {};
    if (epilogue.bias != nullptr && column < launch_.width) {
      const T* const bias = static_cast<const T*>(epilogue.bias) + column;
      biases[0] = ToFloat(bias[0]);
      if (kGated || column + 8 < launch_.width)
        biases[1] = ToFloat(bias[kGated ? launch_.width : 8]);
    }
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
    if (epilogue.residual.data != nullptr) {
#pragma unroll
      for (int i = 0; i < kRows / 4 * kHalves; ++i) {
        const int row = min(kFirst + i / (2 * kHalves) * 8 + Lane() % 4 * 2 + i % 2, rows_ - 1);
        y[i] += ToFloat(
            *At(epilogue.residual, row, min(column + i / 2 % kHalves * 8, launch_.width - 1)));
      }
    }

    MeetAt(1, kConsumerThreads);  // The panel's last contents have been read.
    const int matrix = Lane() / 8;
    const int vector = warp * kHalves + matrix % kHalves;
#pragma unroll
    for (int i = 0; i < kRows / 4 * kHalves; i += 8) {
      const uint4 packed = {PackPair<T>(y[i], y[i + 1]), PackPair<T>(y[i + 2], y[i + 3]),
                            PackPair<T>(y[i + 4], y[i + 5]), PackPair<T>(y[i + 6], y[i + 7])};
      const int slot = vector / 8 * kRows + i * 4 / kHalves + matrix / kHalves * 8;
      StoreTransposed(&panel_.vectors[slot + Lane() % 8][(vector ^ Lane()) % 8], packed);
    }
    MeetAt(1, kConsumerThreads);
#pragma unroll
    for (int slot = 0; slot < kTileRows; slot += kConsumerThreads / 8) {
      const int row = kFirst + slot % kRows + Thread() / 8;
      const int own_column = first_column_ + slot / kRows * kPanelColumns + Thread() % 8 * 8;
      const uint4 own = panel_.vectors[slot + Thread() / 8][(Thread() ^ Thread() / 8) % 8];
      if (row < rows_ && own_column < launch_.width)
        *reinterpret_cast<uint4*>(At(launch_.y, row, own_column)) = own;
    }
  }

  // Four matrices laid out as Fragments. Lane l gives the place of column l % 8 of matrix l / 8.
  __device__ static void StoreTransposed(void* shared, const uint4& words) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     SharedAddress(shared)),
                 "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
  }

  __device__ T* At(const backend::Rows& rows, int row, int column) const {
    return static_cast<T*>(rows.data) + (first_row_ + row) * rows.stride + column;
  }

  const GemmLaunch& launch_;
  Panel<kTileRows>& panel_;
  const int first_row_, rows_, first_column_;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_WIDE_WRITER_H_
