// Gather and IndexSelect.
#if defined(REPRISE_CPU_KERNELS_GATHER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_GATHER_INL_H_
#undef REPRISE_CPU_KERNELS_GATHER_INL_H_
#else
#define REPRISE_CPU_KERNELS_GATHER_INL_H_
#endif

#include "cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// `rows` runs along the first axis.
template <class Bits>
void GatherTile(const backend::GatherParams& p, const std::array<int64_t, 3>& at, int64_t rows,
                int64_t count) {
  using Params = backend::GatherParams;
  static constexpr auto kMissing = static_cast<Bits>(-1);  // NaN in each float, and -1 in i32.
  const auto [y_step, x_step, index_step] = p.shape.axes[0].strides;
  const auto [y_row, x_row, index_row] = p.shape.axes[1].strides;
  const int64_t stride = p.index_stride;
  const auto choices = static_cast<uint64_t>(p.index_count);
  for (int64_t row = 0; row < rows; ++row) {
    Bits* const y = static_cast<Bits*>(p.y.data) + at[Params::kY] + row * y_row;
    const Bits* const x = static_cast<const Bits*>(p.x.data) + at[Params::kX] + row * x_row;
    const int32_t* const indices = p.indices + at[Params::kIndices] + row * index_row;
    if (index_step == 0) {
      const bool found = static_cast<uint64_t>(*indices) < choices;
      MoveRun(p.y.dtype, found ? x + *indices * stride : &kMissing, found ? x_step : 0, y, y_step,
              count);
      continue;
    }
    // The hardware cannot guess random reads, but a row that is mostly read is best fetched whole.
    const int64_t row_bytes = p.index_count * int64_t{sizeof(Bits)};
    const int64_t ahead =
        stride == 1 && x_row != 0 && row_bytes <= count * kCacheLine ? row_bytes / count : 0;
    HWY_UNROLL(4)
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = indices[i * index_step];
      Prefetch(x, x_row * int64_t{sizeof(Bits)} + i * ahead);
      y[i * y_step] =
          static_cast<uint64_t>(index) < choices ? x[i * x_step + index * stride] : kMissing;
    }
  }
}

inline void RunGather(const backend::GatherParams& p, void* /*scratch*/, Team& team) {
  using Params = backend::GatherParams;
  const auto& columns = p.shape.axes[0];
  // Where each element comes from a row of its own, a narrow strip of x stays in the cache.
  const bool in_strips = columns.strides[Params::kIndices] != 0 &&
                         columns.strides[Params::kX] != 0 &&
                         p.shape.axes[1].strides[Params::kX] == 0;
  const int64_t width = in_strips ? 128 : 8192;
  const int64_t height = in_strips ? 1024 : DivideUp(8192, columns.size);
  const auto gather = SizeOf(p.y.dtype) == 2 ? GatherTile<uint16_t> : GatherTile<uint32_t>;
  ForEachTile(team, p.shape, width, height,
              [&](const std::array<int64_t, 3>& at, int64_t rows, int64_t count)
                  HWY_ATTR { gather(p, at, rows, count); });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_GATHER_INL_H_
