// What follows a product's sums: bias, activation, gate and residual.
#if defined(REPRISE_CPU_KERNELS_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#undef REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#else
#define REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Part of y, with its sums. `values` holds the second ones, and is read only with a gate.
struct SumBlock {
  int64_t row, rows, column, columns;
  const float* sums;
  const float* values;
  int64_t stride;
};

inline HWY_NOINLINE void FinishBlock(const backend::EpilogueParams& params, const SumBlock& block) {
  // Copies, which the stores cannot be taken to change.
  const backend::EpilogueParams p = params;
  const backend::EpilogueSpec& spec = p.epilogue;
  const SumBlock b = block;
  WithType(p.dtype, [&](DType dtype) REPRISE_INLINED {
    for (int64_t r = 0; r < b.rows; ++r) {
      char* const y = RowAt(p.y_dtype, p.y, b.row + r);
      ForEachVector(b.columns, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        const int64_t at = b.column + i;
        Floats result = LoadLanes(DType::kF32, b.sums, r * b.stride + i, lanes);
        if (spec.bias != nullptr) result = result + LoadLanes(dtype, spec.bias, at, lanes);
        result = Activated(spec.activation, result);
        if (spec.gated) {
          Floats value = LoadLanes(DType::kF32, b.values, r * b.stride + i, lanes);
          if (spec.bias != nullptr) {
            value = value + LoadLanes(dtype, spec.bias, p.width + at, lanes);
          }
          result = result * value;
        }
        if (spec.residual.data != nullptr) {
          result = result + LoadLanes(dtype, RowAt(dtype, spec.residual, b.row + r), at, lanes);
        }
        p.y_dtype == DType::kF32 ? StoreLanes(result, DType::kF32, y, at, lanes)
                                 : StoreLanes(result, dtype, y, at, lanes);
      });
    }
  });
}

inline void RunEpilogue(const backend::EpilogueParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.width, [&](int64_t row) HWY_ATTR {
    const float* const sums = p.sums + row * p.width * (p.epilogue.gated ? 2 : 1);
    FinishBlock(p, {row, 1, 0, p.width, sums, sums + p.width, 0});
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_EPILOGUE_INL_H_
