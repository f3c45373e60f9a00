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

// Applies the mask to the first `count` of a thread's packs.
template <class MaskBits, int kCount, int kLoads>
__device__ __forceinline__ void MaskLogits(const SoftmaxArgs& args, int64_t start,
                                           const RowShare& share, int count, float* logits) {
  // As many loads at once as there are registers for.
  constexpr int kAtOnce = sizeof(MaskBits) * kCount > sizeof(uint4) ? (kLoads + 1) / 2 : kLoads;
  const bool hides = sizeof(MaskBits) == 4 && args.mask.dtype == DType::kI32;
#pragma unroll
  for (int first = 0; first < kLoads; first += kAtOnce) {
    Pack<MaskBits, kCount> packs[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t at = start + share.Column(first + i) * (kCount > 1 ? 1 : args.mask_stride);
      if (first + i < count) packs[i] = Pack<MaskBits, kCount>::Load(args.mask.data, at);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      float terms[kCount];
      packs[i].Widen(args.mask.dtype, terms);
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        float& logit = logits[(first + i) * kCount + e];
        logit = !hides ? logit + terms[e] : packs[i][e] != 0 ? logit : MinusInfinity();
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
  const int count = ((seen + share.step - 1) / kCount) >> plan.team.bits;

  Schedule::WaitForPrevious();
  Pack<Bits, kCount> packs[kLoads];
  LoadShare(args.x.data, starts[Params::kX], share, count, packs);
  float values[kLoads * kCount];
  WidenPacks(args.x.dtype, packs, values);
#pragma unroll
  for (float& value : values) value *= args.scale;
  if (args.mask.data != nullptr) {
    if (sizeof(Bits) == 2 && args.mask.dtype == args.x.dtype) {
      MaskLogits<Bits, kCount, kLoads>(args, starts[Params::kMask], share, count, values);
    } else {
      MaskLogits<uint32_t, kCount, kLoads>(args, starts[Params::kMask], share, count, values);
    }
  }
  float highest = MinusInfinity();
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int visible = seen - i * share.step;
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      float& value = values[i * kCount + e];
      if (e >= visible) value = MinusInfinity();
      highest = fmaxf(highest, value);
    }
  }

  const bool combines = plan.phase == RowPhase::kWrite;
  highest =
      combines ? plan.OverMeasures(
                     share, [](float2 part, int64_t) { return part.x; }, MinusInfinity(), Maximum())
               : plan.team.Reduce(highest, Maximum());
  const float shift = ShiftFor(highest);
  float total = 0;
#pragma unroll
  for (float& value : values) {
    value = __expf(value - shift);
    total += value;
  }
  total = combines
              ? plan.OverMeasures(
                    share, [&](float2 part, int64_t) { return part.y * __expf(part.x - shift); })
              : plan.team.Reduce(total);
  if (plan.phase == RowPhase::kMeasure) return plan.SaveMeasure(share, highest, total);

  const float factor = total == 0 ? 0 : __fdividef(1.0F, total);
#pragma unroll
  for (float& value : values) value *= factor;
#pragma unroll
  for (int i = 0; i < kLoads; ++i)
    packs[i] = Pack<Bits, kCount>::Round(args.y.dtype, values + i * kCount);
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
    if (cut.loads == kNarrowRowLoads) return &SoftmaxRows<Schedule, Bits, 1, kNarrowRowLoads>;
    if (cut.loads == kWideRowLoads)
      return &SoftmaxRows<Schedule, Bits, kVectorSize<Bits>, kWideRowLoads>;
    return &SoftmaxRows<Schedule, Bits, kVectorSize<Bits>, 1>;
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
