// Copying tokens into their sorted rows, and summing those back into tokens.
#ifndef REPRISE_GPU_KERNELS_SORTED_ROWS_H_
#define REPRISE_GPU_KERNELS_SORTED_ROWS_H_

#include <cstdint>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/routing_math.h"

namespace reprise::gpu {

// A thread has one piece of one token, and takes kPieceChoices of its choices at a time.
inline constexpr int kPieceThreads = 128;
inline constexpr int kPieceChoices = 8;

struct PieceTask {
  __device__ explicit PieceTask(int64_t pieces) {
    const int64_t task = int64_t{blockIdx.x} * kPieceThreads + threadIdx.x;
    token = task / pieces;
    piece = task - token * pieces;
  }

  // The token's rows from choice `first`, and -1 past its last.
  template <class Params>
  __device__ void LoadRows(const Params& p, int first, int (&rows)[kPieceChoices]) const {
    const int32_t* const all = RowOf<const int32_t>(p.row_of_choice, token);
#pragma unroll
    for (int i = 0; i < kPieceChoices; ++i) rows[i] = first + i < p.chosen ? all[first + i] : -1;
  }

  int64_t token, piece;
};

inline LaunchShape PieceShape(int64_t tokens, int64_t pieces) {
  return {GridFor(DivideUp<int64_t>(tokens * pieces, kPieceThreads)), kPieceThreads};
}

// T need only have the size of the dtype.
template <class Schedule, class T, int kCount>
__global__ __launch_bounds__(kPieceThreads) void Expand(const backend::ExpandTokensParams p) {
  using Piece = PackOf<T, kCount>;
  Schedule::ReleaseNext();
  const PieceTask task(p.width / kCount);
  Schedule::WaitForPrevious();
  if (task.token >= p.tokens) return;
  const Piece piece = Piece::Load(p.x, task.token, task.piece * kCount);
  for (int first = 0; first < p.chosen; first += kPieceChoices) {
    int rows[kPieceChoices];
    task.LoadRows(p, first, rows);
#pragma unroll
    for (const int row : rows) {
      if (row >= 0 && row < p.rows) piece.Store(p.y, row, task.piece * kCount);
    }
  }
}

template <class Schedule>
backend::Result LaunchExpandTokens(const backend::ExpandTokensParams& p,
                                   const backend::KernelContext& context) {
  const bool vectors = HasVectorRows(p.dtype, p.width, {p.x, p.y});
  const auto launch = [&](auto element) {
    using T = decltype(element);
    return Schedule::Launch(
        vectors ? &Expand<Schedule, T, kVectorSize<T>> : &Expand<Schedule, T, 1>,
        PieceShape(p.tokens, p.width / (vectors ? kVectorSize<T> : 1)), context.stream, p);
  };
  return VisitBits(p.dtype, launch);
}

template <class Schedule, class T, int kCount>
__global__ __launch_bounds__(kPieceThreads) void ReduceChoices(
    const backend::ReduceExpertsParams p) {
  using Piece = PackOf<T, kCount>;
  Schedule::ReleaseNext();
  const PieceTask task(p.width / kCount);
  const int64_t token = task.token;
  const int64_t column = task.piece * kCount;
  Schedule::WaitForPrevious();
  if (token >= p.tokens) return;

  const float* const weights = RowOf<const float>(p.weights, token);
  Piece shared = {};
  Piece residual = {};
  float logit = 0;
  if (p.shared.data != nullptr) shared = Piece::Load(p.shared, token, column);
  if (p.residual.data != nullptr) residual = Piece::Load(p.residual, token, column);
  if (p.shared_gate.data != nullptr) logit = *RowOf<float>(p.shared_gate, token);

  float sums[kCount] = {};
  const auto add = [&](const Piece& piece, float weight) {
    float values[kCount];
    piece.Widen(kDTypeOf<T>, values);
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] = fmaf(weight, values[e], sums[e]);
  };
  for (int first = 0; first < p.chosen; first += kPieceChoices) {
    int row[kPieceChoices];
    task.LoadRows(p, first, row);
    float weight[kPieceChoices];
#pragma unroll
    for (int i = 0; i < kPieceChoices; ++i) {
      weight[i] = first + i < p.chosen ? weights[first + i] : 0;
    }
    Piece terms[kPieceChoices] = {};
#pragma unroll
    for (int i = 0; i < kPieceChoices; ++i) {
      if (row[i] >= 0 && row[i] < p.rows) {
        terms[i] = Piece::Load(p.x, row[i], column);
      } else if (first + i < p.chosen) {
        weight[i] = NotANumber();
      }
    }
#pragma unroll
    for (int i = 0; i < kPieceChoices; ++i) add(terms[i], weight[i]);
  }
  add(shared, p.shared_gate.data != nullptr ? backend::GateOf(logit) : 1);
  add(residual, 1);
  Piece::Round(kDTypeOf<T>, sums).Store(p.y, token, column);
}

template <class Schedule>
backend::Result LaunchReduceExperts(const backend::ReduceExpertsParams& p,
                                    const backend::KernelContext& context) {
  const bool vectors = HasVectorRows(p.dtype, p.width, {p.x, p.shared, p.residual, p.y});
  return VisitFloatType(p.dtype, [&](auto element) {
    using T = decltype(element);
    return Schedule::Launch(
        vectors ? &ReduceChoices<Schedule, T, kVectorSize<T>> : &ReduceChoices<Schedule, T, 1>,
        PieceShape(p.tokens, p.width / (vectors ? kVectorSize<T> : 1)), context.stream, p);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORTED_ROWS_H_
