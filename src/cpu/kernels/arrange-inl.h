// Puts a row of x, after its norm, in the order in which a product reads it.
#if defined(REPRISE_CPU_KERNELS_ARRANGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ARRANGE_INL_H_
#undef REPRISE_CPU_KERNELS_ARRANGE_INL_H_
#else
#define REPRISE_CPU_KERNELS_ARRANGE_INL_H_
#endif

#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// x in the order of its columns.
template <class Lanes>
HWY_NOINLINE void ArrangeInOrder(const NormedRow& row, DType any, int64_t step, int64_t steps,
                                 float* lanes) {
  constexpr bool kPaired = Lanes::kPerLane == 2;
  const NormedRow x = row;  // A copy, which the stores cannot be taken to change.
  const auto store = [&]([[maybe_unused]] DType dtype, int64_t i, const auto& at) REPRISE_INLINED {
    if constexpr (kPaired) {
      const int64_t column = 2 * (step + i);
      hn::Store(Lanes::Round(at(column), at(column + kLanes)), kFloats, lanes + i);
    } else {
      hn::Store(RoundTo(dtype, at(step + i)), kFloats, lanes + i);
    }
  };
  const int64_t within = std::min(steps, x.width() / Lanes::kPerLane - step);
  int64_t i = 0;
  WithType(kPaired ? DType::kBf16 : any, [&](DType dtype) REPRISE_INLINED {
    for (; i + kLanes <= within; i += kLanes) {
      store(dtype, i, [&](int64_t column) REPRISE_INLINED { return x.At(dtype, column, kLanes); });
    }
  });
  for (; i < steps; i += kLanes) {
    store(any, i, [&](int64_t column) REPRISE_INLINED { return x.At(column); });
  }
}

// Gives each lane kCount consecutive columns, one in each vector, as a word of codes holds them.
template <size_t kCount>
HWY_INLINE void LoadByLane(const NormedRow& x, DType dtype, int64_t column,
                           Floats (&vectors)[kCount]) {
  HWY_ALIGN float rounded[kCount * kLanes];
  ArrangeInOrder<F32Product>(x, dtype, column, kCount * kLanes, rounded);
  for (size_t i = 0; i < kCount; ++i) vectors[i] = hn::Load(kFloats, rounded + i * kLanes);
  RotateIndices<kCount>(vectors);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ARRANGE_INL_H_
