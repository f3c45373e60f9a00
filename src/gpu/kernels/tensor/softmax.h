// Softmax. A segment's measure is its highest logit, and its sum of powers relative to that.
#ifndef REPRISE_GPU_KERNELS_TENSOR_SOFTMAX_H_
#define REPRISE_GPU_KERNELS_TENSOR_SOFTMAX_H_

#include <cstdint>

#include "gpu/kernels/tensor/rows.h"

namespace reprise::gpu::tensor {

struct SoftmaxArgs {
  RowPlan plan;
  backend::Elements y, x, mask;
  int64_t mask_stride;
  float scale;
  int64_t seen;
  Locator<4> rows;
};

template <class MaskBits, int kCount, int kLoads>
__device__ __forceinline__ void MaskLogits(const SoftmaxArgs& args, int64_t start,
                                           const RowShare& share, float* logits) {
  // As many loads at once as there are registers for.
  constexpr int kAtOnce = sizeof(MaskBits) * kCount > sizeof(uint4) ? (kLoads + 1) / 2 : kLoads;
  const int64_t stride = kCount > 1 ? 1 : args.mask_stride;
  const auto* const mask =
      static_cast<const MaskBits*>(args.mask.data) + start + share.first * stride;
#pragma unroll
  for (int first = 0; first < kLoads; first += kAtOnce, logits += kAtOnce * kCount) {
    Pack<MaskBits, kCount> packs[kAtOnce];
    LoadSpaced(mask + first * share.step * stride, share.step * stride, share.packs - first, packs);
    if (sizeof(MaskBits) == 4 && args.mask.dtype == DType::kI32) {
#pragma unroll
      for (int e = 0; e < kAtOnce * kCount; ++e) {
        if (packs[e / kCount][e % kCount] == 0) logits[e] = MinusInfinity();
      }
    } else {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        float terms[kCount];
        packs[i].Widen(args.mask.dtype, terms);
#pragma unroll
        for (int e = 0; e < kCount; ++e) logits[i * kCount + e] += terms[e];
      }
    }
  }
}

// What to subtract from logits. With nothing above -infinity, all their powers are then 0.
__device__ __forceinline__ float ShiftFor(float highest) {
  return highest == MinusInfinity() ? 0 : highest;
}

template <class Schedule, class Bits, int kCount, int kLoads>
__global__ __launch_bounds__(kMaxBlockThreads, 2) void SoftmaxRows(const SoftmaxArgs args) {
  using Params = backend::SoftmaxParams;
  Schedule::ReleaseNext();
  const RowPlan& plan = args.plan;
  const RowShare share = plan.Share<kCount>();
  int64_t starts[4];
  args.rows.Find(share.row, starts);
  // How many columns, from the thread's first, the row sees. Packs beyond them are not read.
  const int64_t ahead = args.seen + starts[Params::kQuery] - share.first;
  const auto seen =
      static_cast<int>(max(min(ahead, int64_t{share.packs * share.step}), int64_t{0}));
  RowShare shown = share;
  shown.packs = plan.PacksWithin(seen);

  Schedule::WaitForPrevious();
  Pack<Bits, kCount> packs[kLoads];
  LoadShare(args.x.data, starts[Params::kX], shown, packs);
  float values[kLoads * kCount];
  WidenPacks(args.x.dtype, packs, values);
#pragma unroll
  for (float& value : values) value *= args.scale;
  if (args.mask.data != nullptr) {
    if (sizeof(Bits) == 2 && args.mask.dtype == args.x.dtype) {
      MaskLogits<Bits, kCount, kLoads>(args, starts[Params::kMask], shown, values);
    } else {
      MaskLogits<uint32_t, kCount, kLoads>(args, starts[Params::kMask], shown, values);
    }
  }
  float highest = MinusInfinity();
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    float* const pack = values + i * kCount;
    const int visible = seen - i * share.step;
    if (visible < kCount) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) pack[e] = e < visible ? pack[e] : MinusInfinity();
    }
#pragma unroll
    for (int e = 0; e < kCount; ++e) highest = fmaxf(highest, pack[e]);
  }

  const bool measures = plan.phase != RowPhase::kWrite;
  highest =
      measures ? plan.team.Reduce(highest, MinusInfinity(), Maximum()) : plan.MeasureOf(share).x;
  const float shift = ShiftFor(highest);
  float total = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    float* const pack = values + i * kCount;
    // Half of a causal row is hidden, and needs no powers.
    if (kCount > 1 && i >= shown.packs) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) pack[e] = 0;
      continue;
    }
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      pack[e] = __expf(pack[e] - shift);
      total += pack[e];
    }
  }
  float weight = 1;  // Of this segment's powers, in the row's.
  if (measures) {
    total = plan.team.Reduce(total);
    if (plan.EndsWithMeasure(share, highest, total)) return;
  } else {
    const float row_shift = ShiftFor(plan.OverMeasures(
        share, [](float2 part, int64_t) { return part.x; }, MinusInfinity(), Maximum()));
    total = plan.OverMeasures(
        share, [&](float2 part, int64_t) { return part.y * __expf(part.x - row_shift); });
    weight = __expf(highest - row_shift);
  }

  const float factor = total == 0 ? 0 : __fdividef(weight, total);
#pragma unroll
  for (float& value : values) value *= factor;
  RoundPacks(args.y.dtype, values, packs);
  StoreShare(args.y.data, starts[Params::kY], share, packs);
}

inline RowCut CutOf(const backend::SoftmaxParams& p, const DeviceProperties& device) {
  using Params = backend::SoftmaxParams;
  const auto count = static_cast<int>(sizeof(uint4) / SizeOf(p.x.dtype));
  const bool wide = p.width % count == 0 && (p.mask.data == nullptr || p.mask_stride == 1) &&
                    StartsPacks(p.rows, 0, Params::kY, p.y, count) &&
                    StartsPacks(p.rows, 0, Params::kX, p.x, count) &&
                    StartsPacks(p.rows, 0, Params::kMask, p.mask, count);
  return {p.rows.Count(), p.width, wide ? count : 1, device};
}

template <class Schedule>
backend::Result LaunchSoftmax(const backend::SoftmaxParams& p,
                              const backend::KernelContext& context) {
  const RowCut cut = CutOf(p, *context.properties);
  const auto kernel = VisitBits(p.x.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    return cut.VisitForm<Bits>([](auto count, auto loads) {
      return &SoftmaxRows<Schedule, Bits, decltype(count)::value, decltype(loads)::value>;
    });
  });
  return LaunchRows<Schedule>(kernel,
                              SoftmaxArgs{{cut, context.scratch},
                                          p.y,
                                          p.x,
                                          p.mask,
                                          p.mask_stride,
                                          p.scale,
                                          p.seen,
                                          Locator<4>(p.rows)},
                              context);
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_SOFTMAX_H_
