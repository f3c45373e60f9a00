// What follows a product's sums: bias, activation, gate and residual.
#if defined(REPRISE_CPU_KERNELS_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#undef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#else
#define REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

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
