// What norms and softmax share. A team holds a row in its registers, so the row is read once. A
// longer row is cut into segments and takes two launches: the first measures each segment, and the
// second combines a row's measures and writes its segments.
#ifndef REPRISE_GPU_KERNELS_TENSOR_ROWS_H_
#define REPRISE_GPU_KERNELS_TENSOR_ROWS_H_

#include <cstdint>

#include "gpu/kernels/tensor/sweep.h"

namespace reprise::gpu::tensor {

// Packs for each thread.
inline constexpr int kWideRowLoads = 4;
inline constexpr int kNarrowRowLoads = 16;

enum class RowPhase : uint8_t { kWhole, kMeasure, kWrite };

// How rows are shared out.
struct RowCut {
  RowCut(int64_t row_count, int64_t width, int pack_size, const DeviceProperties& device)
      : rows(row_count),
        packs(width / pack_size),
        count(pack_size),
        loads(count == 1 ? kNarrowRowLoads : kWideRowLoads) {
    const bool whole = packs <= int64_t{kMaxBlockThreads} * loads;
    const bool few = rows * packs <= ThreadsToFill(device);
    // One pack for each thread is the quickest way through rows too few to fill the device.
    if (few && count > 1 && (packs <= kMaxBlockThreads || !whole)) loads = 1;
    // Each of a team's loads should cover whole sectors of memory.
    const int64_t least = std::min<int64_t>(packs, count == 1 ? 16 : 4);
    const int64_t lanes = std::max(least, DivideUp<int64_t>(packs, few ? 1 : loads));
    team = {BitsFor(lanes, whole ? kMaxBlockThreads : kMaxBlockThreads / 2)};
    segments = DivideUp<int64_t>(packs, int64_t{team.size()} * loads);
  }

  size_t ScratchBytes() const { return segments == 1 ? 0 : rows * segments * sizeof(float2); }

  int64_t rows, packs;
  int count, loads;
  Team team = {};
  int64_t segments = 0;
};

// A thread's part of one segment.
struct RowShare {
  __device__ __forceinline__ int64_t Column(int pack) const { return first + pack * step; }

  int64_t row, segment;
  int64_t first;  // The column of its first pack.
  int step;
  int packs;  // How many exist.
};

struct RowPlan {
  RowPlan(const RowCut& cut, void* scratch)
      : team(cut.team),
        phase(RowPhase::kWhole),
        segment_width(cut.team.size() * cut.loads * cut.count),
        rows(cut.rows),
        width(cut.packs * cut.count),
        segments(Divisor::Of(cut.segments)),
        measures(static_cast<float2*>(scratch)) {}

  template <int kCount>
  __device__ __forceinline__ RowShare Share() const {
    // The rows that were measured last are the likeliest to be still in the cache.
    int64_t row = phase == RowPhase::kWrite ? gridDim.x - 1 - blockIdx.x : team.index();
    const int64_t segment = segments.Split(row);
    const int packs = row < rows ? WidthOf(segment) / kCount : 0;
    return {min(row, rows - 1), segment, segment * segment_width + team.lane() * kCount,
            team.size() * kCount, (packs - team.lane() + team.size() - 1) >> team.bits};
  }

  __device__ __forceinline__ int WidthOf(int64_t segment) const {
    return static_cast<int>(min(width - segment * segment_width, int64_t{segment_width}));
  }

  __device__ __forceinline__ void SaveMeasure(const RowShare& share, float first,
                                              float second) const {
    if (team.lane() == 0)
      measures[share.row * segments.value + share.segment] = make_float2(first, second);
  }

  // Combines term(measure, its segment) over the row.
  template <class Term, class Combine = Plus>
  __device__ __forceinline__ float OverMeasures(const RowShare& share, const Term& term,
                                                float nothing = 0, Combine combine = {}) const {
    float value = nothing;
#pragma unroll 1
    for (int64_t segment = team.lane(); segment < segments.value; segment += team.size()) {
      value = combine(value, term(measures[share.row * segments.value + segment], segment));
    }
    return team.Reduce(value, combine);
  }

  Team team;  // With several segments, a whole block.
  RowPhase phase;
  int segment_width;
  int64_t rows, width;
  Divisor segments;
  float2* measures;  // [rows, segments]
};

// The first `count` of a thread's packs of the row at `start`. The others are zero.
template <class Bits, int kCount, int kLoads>
__device__ __forceinline__ void LoadShare(const void* data, int64_t start, const RowShare& share,
                                          int count, Pack<Bits, kCount> (&packs)[kLoads]) {
  const Bits* const first = static_cast<const Bits*>(data) + start + share.first;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    packs[i] = {};
    if (i < count) packs[i] = Pack<Bits, kCount>::Load(first, i * share.step);
  }
}

template <class Bits, int kCount, int kLoads>
__device__ __forceinline__ void StoreShare(void* data, int64_t start, const RowShare& share,
                                           const Pack<Bits, kCount> (&packs)[kLoads]) {
  Bits* const first = static_cast<Bits*>(data) + start + share.first;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i < share.packs) packs[i].Store(first, i * share.step);
  }
}

// `args.plan` is a RowPlan.
template <class Schedule, class Args>
backend::Result LaunchRows(void (*kernel)(Args), Args args, const backend::KernelContext& context) {
  RowPlan& plan = args.plan;
  const LaunchShape shape = {plan.team.BlocksFor(plan.rows * plan.segments.value),
                             plan.team.BlockThreads()};
  if (plan.segments.value > 1) {
    plan.phase = RowPhase::kMeasure;
    const backend::Result result = Schedule::Launch(kernel, shape, context.stream, args);
    if (!result.ok()) return result;
    plan.phase = RowPhase::kWrite;
  }
  return Schedule::Launch(kernel, shape, context.stream, args);
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_ROWS_H_
