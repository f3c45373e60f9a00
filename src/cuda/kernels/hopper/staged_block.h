// The warps of a block that multiplies a run of encoded weight rows by one row of x.
//
// One warp has the copy engine bring the rows through a ring in shared memory, starting before x
// exists. Until then it keeps few copies in flight: a long queue at the memory would hold up the
// loads of the kernels ahead. Most warps keep their pieces of x in registers and multiply. Each of
// their instructions delays the next kernel, so one more warp does all the rest meanwhile.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_STAGED_BLOCK_H_
#define REPRISE_CUDA_KERNELS_HOPPER_STAGED_BLOCK_H_

#include <cstdint>

#include "cuda/kernels/hopper/barriers.h"
#include "cuda/kernels/tensor_dot.h"
#include "gpu/kernels/linear.h"

namespace reprise::gpu {

inline constexpr int kMostSlots = 12;
inline constexpr int kMostBatches = 8;  // Of kGroupLanes columns of y, in a block.

// A stage is a few whole rows. With a gate, stages of gates and of their values alternate.
struct StagedLaunch {
  LinearLaunch linear;
  int width, pieces;
  int columns;  // Of a block.
  int team;     // The warps that share out a stage's pieces. Teams take stages in turn.
  int teams;
  int slots;         // Of the ring: a multiple of the teams.
  int early_copies;  // The most in flight before the wait.
  int late_copies;
  // The slots start the shared memory. Then come a warp's sums for each row, and for x's squares.
  int slot_bytes, sums_offset, sums_stride;
  float inverse_inputs;
};

struct StagedSignals {
  PhaseBarrier filled[kMostSlots], emptied[kMostSlots], summed[kMostBatches];
  volatile bool has_input;
};

template <class Piece, int kLoads, int kRows, bool kNorm>
class StagedBlock {
 public:
  using T = typename Piece::Element;

  __device__ __forceinline__ StagedBlock(const StagedLaunch& launch, StagedSignals& signals)
      : launch_(launch), params_(launch.linear.params), signals_(signals) {}

  // Every thread calls it, before its warp takes one of the three jobs below.
  __device__ __forceinline__ void Prepare() const {
    const int thread = static_cast<int>(threadIdx.x);
    if (thread < launch_.slots) {
      signals_.filled[thread].Init(1);
      signals_.emptied[thread].Init(launch_.team);
    }
    if (const int rest = columns_ - thread * kGroupLanes; thread < kMostBatches && rest > 0) {
      signals_.summed[thread].Init(launch_.team * DivideUp(min(rest, kGroupLanes), kRows)
                                   << gate_bits_);
    }
    if (thread == 0) signals_.has_input = false;
    PublishBarriers();
    // Sums are read in fours.
    for (int row = thread - 1; launch_.team % 4 != 0 && row < stages_ * kRows;
         row += static_cast<int>(blockDim.x)) {
      *reinterpret_cast<float4*>(SumsOf(row) + launch_.sums_stride - 4) = {};
    }
    __syncthreads();
  }

  __device__ __forceinline__ void Copy() const {
    if (Lane() != 0) return;
    const WeightMatrix& matrix = launch_.linear.matrix;
    int slot = 0;
    unsigned parity = 1;
    int oldest = 0;  // The first stage that may not have landed.
    int oldest_slot = 0;
    unsigned oldest_parity = 0;
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) {
      const int column = (stage >> gate_bits_) * kRows;
      const int count = min(kRows, columns_ - column);
      const WeightMatrix from =
          matrix.FromRow(first_column_ + column + (stage & gate_bits_) * launch_.width);
      const int code_bytes = count * matrix.row_bytes;
      const int side_bytes = kStagesSide ? DivideUp(count * matrix.side_words, 4) * 16 : 0;
      while (stage - oldest >= (signals_.has_input ? launch_.late_copies : launch_.early_copies)) {
        if (!signals_.filled[oldest_slot].HasEnded(oldest_parity)) continue;
        ++oldest;
        Advance(oldest_slot, oldest_parity, 1);
      }
      signals_.emptied[slot].Wait(parity);
      const WeightMatrix to = Slot(slot);
      PhaseBarrier& filled = signals_.filled[slot];
      filled.ArriveExpecting(code_bytes + side_bytes);
      StartStreamingCopy(to.codes, from.codes, code_bytes, filled);
      if (kStagesSide) StartStreamingCopy(to.side, from.side, side_bytes, filled);
      Advance(slot, parity, 1);
    }
  }

  // Rows of a stage that are beyond the matrix hold anything, and their sums are dropped.
  __device__ __forceinline__ void Multiply(int member, int team) const {
    using Dot = Dots<Overlapped>::Dot<Piece>;
    // One beyond the row's end repeats the last, and meets an input of zero.
    const auto own = [&](int load) {
      return (member + load * launch_.team) * kGroupLanes + Lane();
    };
    int pieces[kLoads];
    InputPiece<Piece> gains[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      pieces[i] = min(own(i), launch_.pieces - 1);
      if (kNorm) gains[i].template Load<Overlapped>(params_.norm.weight, pieces[i]);
    }

    Overlapped::WaitForPrevious();
    InputPiece<Piece> inputs[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (own(i) < launch_.pieces) inputs[i].template Load<Overlapped>(x_, pieces[i]);
    }
    Dot dots[kLoads];
    float squares[] = {kNoSum};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      dots[i] = Dot(inputs[i]);
      if (kNorm) squares[0] += dots[i].ApplyGain(gains[i], params_.norm.weight_offset);
    }
    if (kNorm && team == 0) {
      FoldSums<typename Dot::Lanes>(squares, [&](int, float sum) { SumsOf(-1)[member] = sum; });
    }
    int slot = team;
    unsigned parity = 0;
#pragma unroll 1
    for (int stage = team; stage < stages_; stage += launch_.teams) {
      signals_.filled[slot].Wait(parity);
      float sums[kRows];
#pragma unroll
      for (float& sum : sums) sum = kNoSum;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        Piece rows[kRows];
#pragma unroll
        for (int r = 0; r < kRows; ++r) rows[r].template Load<InOrder>(Slot(slot), r, pieces[i]);
        dots[i].AddTo(sums, rows, 1);
      }
      FoldSums<typename Dot::Lanes>(
          sums, [&](int r, float sum) { SumsOf(stage * kRows + r)[member] = sum; });
      __syncwarp();
      if (Lane() == 0) {
        signals_.summed[(stage >> gate_bits_) / (kGroupLanes / kRows)].Arrive();
        signals_.emptied[slot].Arrive();
      }
      Advance(slot, parity, launch_.teams);
    }
  }

  // A lane for each column of a batch.
  __device__ __forceinline__ void Finish() const {
#pragma unroll 1
    for (int first = 0; first < columns_; first += kGroupLanes) {
      const int own = min(first + Lane(), columns_ - 1);
      const int column = first_column_ + own;
      Epilogue<T> epilogue;
      epilogue.LoadBias(params_.epilogue, column, launch_.width);
      PackedRowTail<T, 1> tails[2];
      if constexpr (kIsPacked<Piece>) {
        tails[0].template Load<Overlapped>(launch_.linear.matrix, column);
        tails[1].template Load<Overlapped>(launch_.linear.matrix,
                                           column + gate_bits_ * launch_.width);
      }
      const float* const sums = SumsOf((own / kRows * kRows << gate_bits_) + own % kRows);
      const float* const values = sums + gate_bits_ * kRows * launch_.sums_stride;
      Overlapped::WaitForPrevious();
      epilogue.LoadResidual(params_.epilogue, row_, column);
      signals_.has_input = true;
      float scales[2] = {1, 1};
      float exceptions[2] = {};
      if constexpr (kIsPacked<Piece>) {
        const GainedInput<T> input = {x_, kNorm, static_cast<const T*>(params_.norm.weight),
                                      params_.norm.weight_offset};
#pragma unroll
        for (auto& tail : tails) tail.LoadInputs(input);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          scales[i] = tails[i].scale();
          exceptions[i] = tails[i].Exceptions(input);
        }
      }
      signals_.summed[first / kGroupLanes].Wait(0);
      float totals[] = {kNoSum, kNoSum, kNoSum};
      int at = 0;
#pragma unroll 1
      do {
        totals[0] += SumOfFour(sums + at);
        totals[1] += SumOfFour(values + at);
        if (kNorm) totals[2] += SumOfFour(SumsOf(-1) + at);
        at += 4;
      } while (at < launch_.team);
#pragma unroll
      for (int i = 0; kIsPacked<Piece> && i < 2; ++i) {
        totals[i] = fmaf(totals[i], scales[i], exceptions[i]);
      }
      // An RMS norm scales the whole row alike, so its scale is applied to the sums.
      const float scale =
          kNorm ? rsqrtf(fmaf(totals[2], launch_.inverse_inputs, params_.norm.epsilon)) : 1;
      if (first + Lane() == own) {
        epilogue.Store(params_.epilogue, totals[0] * scale, totals[1] * scale,
                       params_.matmul.y_dtype, params_.matmul.y.data,
                       row_ * params_.matmul.y.stride + column);
      }
    }
  }

 private:
  static constexpr bool kStagesSide = !kIsPlain<Piece> && !kIsPacked<Piece>;

  __device__ static int Lane() { return static_cast<int>(threadIdx.x % kGroupLanes); }
  __device__ static uint8_t* Memory() { return &DynamicShared<uint8_t>(); }

  __device__ __forceinline__ WeightMatrix Slot(int slot) const {
    WeightMatrix matrix = launch_.linear.matrix;
    matrix.codes = Memory() + slot * launch_.slot_bytes;
    matrix.side = reinterpret_cast<uint32_t*>(matrix.codes + kRows * matrix.row_bytes);
    return matrix;
  }
  __device__ __forceinline__ float* SumsOf(int row) const {
    return reinterpret_cast<float*>(Memory() + launch_.sums_offset) +
           (row + 1) * launch_.sums_stride;
  }
  __device__ __forceinline__ void Advance(int& slot, unsigned& parity, int step) const {
    slot += step;
    if (slot < launch_.slots) return;
    slot -= launch_.slots;
    parity ^= 1;
  }

  const StagedLaunch& launch_;
  const backend::LinearParams& params_;
  StagedSignals& signals_;
  // Two rows take neighbouring blocks, so that one finds the other's weights in the cache.
  const int row_bits_ = static_cast<int>(params_.matmul.rows) - 1;
  const int row_ = static_cast<int>(blockIdx.x) & row_bits_;
  const T* const x_ = RowOf<T>(params_.matmul.x, row_);
  const int gate_bits_ = params_.epilogue.gated ? 1 : 0;
  const int first_column_ = static_cast<int>(blockIdx.x >> row_bits_) * launch_.columns;
  const int columns_ = min(launch_.columns, launch_.width - first_column_);
  const int stages_ = DivideUp(columns_, kRows) << gate_bits_;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_STAGED_BLOCK_H_
