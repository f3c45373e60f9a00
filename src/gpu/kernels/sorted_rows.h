// Copying tokens into their sorted rows, and summing those back into tokens.
#ifndef REPRISE_GPU_KERNELS_SORTED_ROWS_H_
#define REPRISE_GPU_KERNELS_SORTED_ROWS_H_

#include <cstdint>
#include <initializer_list>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/routing_math.h"

namespace reprise::gpu {

// Whether rows of `width` in each matrix, where it is present, are whole aligned vectors.
inline bool HasVectorRows(DType dtype, int64_t width, std::initializer_list<backend::Rows> all) {
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  bool aligned = IsVectorAligned(nullptr, width * element);
  for (const backend::Rows& rows : all)
    aligned &= IsVectorAligned(rows.data, rows.stride * element);
  return aligned;
}

inline constexpr int kExpandThreads = 256;
inline constexpr int kExpandLoads = 4;

// Widths and strides count units. A row has 2^row_bits threads.
struct ExpandArgs {
  backend::ExpandTokensParams params;
  int row_bits;
};

template <class Schedule, class Unit>
__global__ __launch_bounds__(kExpandThreads) void Expand(const ExpandArgs args) {
  Schedule::ReleaseNext();
  const backend::ExpandTokensParams& p = args.params;
  const int64_t rows = int64_t{p.tokens} * p.chosen;
  const int64_t row = (int64_t{blockIdx.x} * kExpandThreads + threadIdx.x) >> args.row_bits;
  const int64_t threads = int64_t{1} << args.row_bits;
  Schedule::WaitForPrevious();
  if (row >= rows) return;
  const int choice = p.choice_of_row[row];
  const bool known = choice >= 0 && choice < rows;
  const Unit* const x =
      static_cast<const Unit*>(p.x.data) + (known ? choice / p.chosen : 0) * p.x.stride;
  Unit* const y = static_cast<Unit*>(p.y.data) + row * p.y.stride;
  Unit missing;
  memset(&missing, 0xff, sizeof(missing));  // NaN in every dtype.
  for (int64_t first = threadIdx.x & (threads - 1); first < p.width;
       first += kExpandLoads * threads) {
    Unit units[kExpandLoads];
#pragma unroll
    for (int i = 0; i < kExpandLoads; ++i) {
      units[i] = missing;
      if (known && first + i * threads < p.width) units[i] = x[first + i * threads];
    }
#pragma unroll
    for (int i = 0; i < kExpandLoads; ++i) {
      if (first + i * threads < p.width) y[first + i * threads] = units[i];
    }
  }
}

template <class Schedule>
backend::Result LaunchExpandTokens(const backend::ExpandTokensParams& params,
                                   const backend::KernelContext& context) {
  const bool vectors = HasVectorRows(params.dtype, params.width, {params.x, params.y});
  const auto unit = static_cast<int64_t>(vectors ? sizeof(uint4) : sizeof(uint16_t));
  ExpandArgs args = {params, 0};
  for (int64_t* size : {&args.params.width, &args.params.x.stride, &args.params.y.stride}) {
    *size = *size * static_cast<int64_t>(SizeOf(params.dtype)) / unit;
  }
  while ((1 << args.row_bits) < kExpandThreads &&
         (int64_t{kExpandLoads} << args.row_bits) < args.params.width) {
    ++args.row_bits;
  }
  const int64_t threads = int64_t{params.tokens} * params.chosen << args.row_bits;
  return Schedule::Launch(vectors ? &Expand<Schedule, uint4> : &Expand<Schedule, uint16_t>,
                          {GridFor(DivideUp<int64_t>(threads, kExpandThreads)), kExpandThreads},
                          context.stream, args);
}

// Elements that are moved in one access.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) RowPiece {
  __device__ static RowPiece* In(const backend::Rows& rows, int64_t row, int64_t piece) {
    return reinterpret_cast<RowPiece*>(static_cast<T*>(rows.data) + row * rows.stride) + piece;
  }

  __device__ void AddTo(float (&sums)[kCount], float weight) const {
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] = fmaf(weight, ToFloat(at[e]), sums[e]);
  }

  T at[kCount];
};

inline constexpr int kReduceThreads = 128;

// A thread makes one piece of one token.
template <class Schedule, class T, int kCount>
__global__ __launch_bounds__(kReduceThreads) void ReduceChoices(
    const backend::ReduceExpertsParams p) {
  using Piece = RowPiece<T, kCount>;
  constexpr int kLoads = 8;
  Schedule::ReleaseNext();
  const int64_t pieces = p.width / kCount;
  const int64_t task = int64_t{blockIdx.x} * kReduceThreads + threadIdx.x;
  const int64_t token = task / pieces;
  const int64_t piece = task - token * pieces;
  Schedule::WaitForPrevious();
  if (token >= p.tokens) return;

  const int32_t* const rows =
      static_cast<const int32_t*>(p.row_of_choice.data) + token * p.row_of_choice.stride;
  const float* const weights = static_cast<const float*>(p.weights.data) + token * p.weights.stride;
  Piece shared = {};
  Piece residual = {};
  float logit = 0;
  if (p.shared.data != nullptr) shared = *Piece::In(p.shared, token, piece);
  if (p.residual.data != nullptr) residual = *Piece::In(p.residual, token, piece);
  if (p.shared_gate.data != nullptr) logit = RowPiece<float, 1>::In(p.shared_gate, token, 0)->at[0];

  float sums[kCount] = {};
  for (int first = 0; first < p.chosen; first += kLoads) {
    int row[kLoads];
    float weight[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool used = first + i < p.chosen;
      row[i] = used ? rows[first + i] : -1;
      weight[i] = used ? weights[first + i] : 0;
    }
    Piece terms[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (row[i] >= 0 && row[i] < p.rows) {
        terms[i] = *Piece::In(p.x, row[i], piece);
      } else if (first + i < p.chosen) {
        weight[i] = NotANumber();
      }
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) terms[i].AddTo(sums, weight[i]);
  }
  shared.AddTo(sums, p.shared_gate.data != nullptr ? backend::GateOf(logit) : 1);
  residual.AddTo(sums, 1);
  Piece result;
#pragma unroll
  for (int e = 0; e < kCount; ++e) result.at[e] = FromFloat<T>(sums[e]);
  *Piece::In(p.y, token, piece) = result;
}

template <class Schedule>
backend::Result LaunchReduceExperts(const backend::ReduceExpertsParams& p,
                                    const backend::KernelContext& context) {
  const bool vectors = HasVectorRows(p.dtype, p.width, {p.x, p.shared, p.residual, p.y});
  return VisitFloatType(p.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t tasks = p.tokens * p.width / (vectors ? kVectorSize<T> : 1);
    return Schedule::Launch(
        vectors ? &ReduceChoices<Schedule, T, kVectorSize<T>> : &ReduceChoices<Schedule, T, 1>,
        {GridFor(DivideUp<int64_t>(tasks, kReduceThreads)), kReduceThreads}, context.stream, p);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORTED_ROWS_H_
