// Walking a backend::Strided, and moving runs of elements that have a stride.
#if defined(REPRISE_CPU_KERNELS_STRIDED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_STRIDED_INL_H_
#undef REPRISE_CPU_KERNELS_STRIDED_INL_H_
#else
#define REPRISE_CPU_KERNELS_STRIDED_INL_H_
#endif

#include <array>
#include <cstring>

#include "cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A strided run is copied into a buffer of this many elements, and then read in vectors.
constexpr int64_t kStridedRun = 1024;

// Each operand's offset at `index`, which counts over the axes from `first` on.
template <int kOperands>
std::array<int64_t, kOperands> OffsetsAt(const backend::Strided<kOperands>& shape, int64_t index,
                                         int first = 0) {
  std::array<int64_t, kOperands> offsets = {};
  for (int axis = first; index != 0; ++axis) {
    const int64_t size = shape.axes[axis].size;
    const int64_t rest = index < size ? 0 : index / size;
    for (int i = 0; i < kOperands; ++i) {
      offsets[i] += (index - rest * size) * shape.axes[axis].strides[i];
    }
    index = rest;
  }
  return offsets;
}

// Calls body(offsets, rows, count) for tiles that cover the shape, each of at most `width` indices
// of the first axis by `height` of the second.
template <int kOperands, class Body>
void ForEachTile(Team& team, const backend::Strided<kOperands>& shape, int64_t width,
                 int64_t height, const Body& body) {
  const auto& columns = shape.axes[0];
  const auto& rows = shape.axes[1];
  const int64_t across = DivideUp(columns.size, width);
  const int64_t down = DivideUp(rows.size, height);
  const int64_t cost = std::min(width, columns.size) * std::min(height, rows.size);
  ForEach(team, across * down * shape.Count(2), cost / 4, [&](int64_t task) HWY_ATTR {
    const int64_t left = task % across * width;
    const int64_t top = task / across % down * height;
    auto offsets = OffsetsAt(shape, task / across / down, 2);
    for (int i = 0; i < kOperands; ++i) {
      offsets[i] += top * rows.strides[i] + left * columns.strides[i];
    }
    body(offsets, std::min(height, rows.size - top), std::min(width, columns.size - left));
  });
}

// Gives `body` an unsigned integer as wide as the dtype.
template <class Body>
HWY_INLINE void WithBits(DType dtype, const Body& body) {
  SizeOf(dtype) == 2 ? body(uint16_t{}) : body(uint32_t{});
}

// dst[to(i)] = src[from(i)] for each i below `count`.
template <class From, class To>
HWY_INLINE void MoveElements(DType dtype, const void* src, const From& from, void* dst,
                             const To& to, int64_t count) {
  WithBits(dtype, [&](auto bits) REPRISE_INLINED {
    using Bits = decltype(bits);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Bits*>(dst)[to(i)] = static_cast<const Bits*>(src)[from(i)];
    }
  });
}

inline HWY_NOINLINE void MoveRun(DType dtype, const void* src, int64_t src_stride, void* dst,
                                 int64_t dst_stride, int64_t count) {
  if (src_stride == 1 && dst_stride == 1) {
    return CopyBytes(dst, src, count * static_cast<int64_t>(SizeOf(dtype)));
  }
  MoveElements(
      dtype, src, [=](int64_t i) { return i * src_stride; }, dst,
      [=](int64_t i) { return i * dst_stride; }, count);
}

// Room to make a strided run contiguous.
class RunBuffer {
 public:
  // Unless the stride is 1, `count` is at most kStridedRun.
  const void* Read(const backend::Elements& elements, int64_t offset, int64_t stride,
                   int64_t count) {
    const char* const run = ElementAt(elements.dtype, elements.data, offset);
    if (stride == 1) return run;
    MoveRun(elements.dtype, run, stride, bytes_, 1, count);
    return bytes_;
  }

 private:
  HWY_ALIGN char bytes_[kStridedRun * sizeof(float)];
};

// i32 passes through vectors as the bits of f32.
constexpr DType CarrierOf(DType dtype) { return dtype == DType::kI32 ? DType::kF32 : dtype; }

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_STRIDED_INL_H_
