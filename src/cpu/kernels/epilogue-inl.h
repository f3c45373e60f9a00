// What follows a product's sums: bias, activation, gate and residual.
#if defined(REPRISE_CPU_KERNELS_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#undef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#else
#define REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// backend::Activate, for a vector.
HWY_INLINE Floats Activated(ops::Activation activation, Floats x) {
  if (activation == ops::Activation::kNone) return x;
  const Floats one = Splat(1.0F);
  if (activation == ops::Activation::kGeluErf) {
    // erfc by Abramowitz and Stegun's formula 7.1.26, to within 1.5e-7.
    const Floats z = hn::Abs(x) * Splat(0.7071067812F);
    const Floats t = one / hn::MulAdd(z, Splat(0.3275911F), one);
    Floats series = Splat(1.061405429F);
    for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
      series = hn::MulAdd(series, t, Splat(term));
    }
    const Floats tail = Splat(0.5F) * series * t * SafeExp(hn::Neg(z * z));
    return x * hn::IfThenElse(x < Splat(0), tail, one - tail);
  }
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  const Floats logit = activation == ops::Activation::kSilu
                           ? x
                           : Splat(1.5957691216F) * x * hn::MulAdd(Splat(0.044715F) * x, x, one);
  return x / (one + SafeExp(hn::Neg(logit)));
}

// Writes `count` columns of one row of y, from `column`. `values` holds their second sums, and is
// read only with a gate.
inline void FinishColumns(const backend::EpilogueParams& p, int64_t row, int64_t column,
                          int64_t count, const float* sums, const float* values) {
  const backend::EpilogueSpec& spec = p.epilogue;
  char* const y = RowAt(p.y_dtype, p.y, row);
  const int64_t end = column + count;
  for (int64_t i = 0, at = column; i < count; i += kLanes, at += kLanes) {
    Floats result = LoadAt(DType::kF32, sums, i, count);
    if (spec.bias != nullptr) result = result + LoadAt(p.dtype, spec.bias, at, end);
    result = Activated(spec.activation, result);
    if (spec.gated) {
      Floats value = LoadAt(DType::kF32, values, i, count);
      if (spec.bias != nullptr) {
        value = value + LoadAt(p.dtype, spec.bias, p.width + at, p.width + end);
      }
      result = result * value;
    }
    if (spec.residual.data != nullptr) {
      result = result + LoadAt(p.dtype, RowAt(p.dtype, spec.residual, row), at, end);
    }
    StoreAt(result, p.y_dtype, y, at, end);
  }
}

inline void RunEpilogue(const backend::EpilogueParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.width, [&](int64_t row) HWY_ATTR {
    const float* const sums = p.sums + row * p.width * (p.epilogue.gated ? 2 : 1);
    FinishColumns(p, row, 0, p.width, sums, sums + p.width);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
