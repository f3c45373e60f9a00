// Element-wise kernels: conversion, arithmetic, activations and gathers.
#if defined(REPRISE_CPU_KERNELS_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_MAP_INL_H_
#undef REPRISE_CPU_KERNELS_MAP_INL_H_
#else
#define REPRISE_CPU_KERNELS_MAP_INL_H_
#endif

#include "cpu/kernels/epilogue-inl.h"
#include "cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Rounds towards zero and saturates. NaN gives 0.
HWY_INLINE Ints TruncatedToInts(Floats v) {
  const Floats number = hn::IfThenZeroElse(hn::IsNaN(v), v);
  const Floats clamped = hn::Min(hn::Max(number, Splat(-0x1p31F)), Splat(0x1.fffffep30F));
  return hn::IfThenElse(hn::RebindMask(kInts, number > Splat(0x1.fffffep30F)), SplatInt(INT32_MAX),
                        hn::ConvertTo(kInts, clamped));
}

// Floats that round to `dtype` as the integers would. For 16 bits, what f32 would round away is
// kept as one sticky bit, or the second rounding could see a tie that is none.
HWY_INLINE Floats FloatsOfInts(Ints v, DType dtype) {
  if (dtype == DType::kF32) return hn::ConvertTo(kFloats, v);
  const Ints low = SplatInt(0xff);
  const Ints sticky = hn::AndNot(low, hn::Or(v, hn::And(v, low) + low));
  const auto large = hn::Or(v > SplatInt(1 << 24), v < SplatInt(-(1 << 24)));
  return hn::ConvertTo(kFloats, hn::IfThenElse(large, sticky, v));
}

HWY_INLINE Floats MappedVector(const backend::MapParams& p, Floats a, Floats b) {
  a = Activated(p.activation, a);
  switch (p.kind) {
    case backend::MapKind::kAdd:
      return a + b;
    case backend::MapKind::kSubtract:
      return a - b;
    case backend::MapKind::kMultiply:
      return a * b;
    case backend::MapKind::kDivide:
      return a / b;
    case backend::MapKind::kMinimum:
      return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
    case backend::MapKind::kMaximum:
      return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
    case backend::MapKind::kConvert:
      break;
  }
  if (p.a.dtype == DType::kI32) return FloatsOfInts(hn::BitCast(kInts, a), p.y.dtype);
  return p.y.dtype == DType::kI32 ? hn::BitCast(kFloats, TruncatedToInts(a)) : a;
}

inline void RunMap(const backend::MapParams& params, void* /*scratch*/, Team& team) {
  using Map = backend::MapParams;
  Map p = params;
  // A transposition goes in squares, whose cache lines are then used in full.
  constexpr int64_t kSide = 64;
  const bool tiled =
      p.shape.PairWithFastestAxisOf(Map::kA) || p.shape.PairWithFastestAxisOf(Map::kB);
  const int64_t* const strides = p.shape.axes[0].strides;
  const bool direct = strides[Map::kY] == 1 && strides[Map::kA] <= 1 && strides[Map::kB] <= 1;
  const int64_t width = tiled ? kSide : direct ? 8192 : kStridedRun;
  const int64_t height = tiled ? kSide : CeilDiv(8192, p.shape.axes[0].size);
  const bool copies = p.kind == backend::MapKind::kConvert && p.a.dtype == p.y.dtype;
  ForEachRun(
      team, p.shape, width, height, [&](const std::array<int64_t, 3>& at, int64_t count) HWY_ATTR {
        if (copies) {
          return MoveRun(p.y.dtype, ElementAt(p.a.dtype, p.a.data, at[Map::kA]), strides[Map::kA],
                         ElementAt(p.y.dtype, p.y.data, at[Map::kY]), strides[Map::kY], count);
        }
        const RunReader a(p.a, at[Map::kA], strides[Map::kA], count);
        const RunReader b(p.b, at[Map::kB], strides[Map::kB], count);
        WriteRun(p.y, at[Map::kY], strides[Map::kY], count,
                 [&](int64_t i) HWY_ATTR { return MappedVector(p, a.At(i), b.At(i)); });
      });
}

inline void RunGather(const backend::GatherParams& p, void* /*scratch*/, Team& team) {
  using Gather = backend::GatherParams;
  static constexpr char kMissing[] = "\xff\xff\xff\xff";  // NaN in each float, and -1 in i32.
  const DType dtype = p.y.dtype;
  const int64_t* const strides = p.shape.axes[0].strides;
  ForEachRun(
      team, p.shape, 8192, CeilDiv(8192, p.shape.axes[0].size),
      [&](const std::array<int64_t, 3>& at, int64_t count) HWY_ATTR {
        const int64_t run =
            strides[Gather::kIndices] == 0 ? count : 1;  // Elements that share an index.
        for (int64_t i = 0; i < count; i += run) {
          const int64_t index = p.indices[at[Gather::kIndices] + i * strides[Gather::kIndices]];
          const bool found = index >= 0 && index < p.index_count;
          const char* const source =
              found ? ElementAt(dtype, p.x.data,
                                at[Gather::kX] + i * strides[Gather::kX] + index * p.index_stride)
                    : kMissing;
          MoveRun(dtype, source, found && run > 1 ? strides[Gather::kX] : 0,
                  ElementAt(dtype, p.y.data, at[Gather::kY] + i * strides[Gather::kY]),
                  strides[Gather::kY], run);
        }
      });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_MAP_INL_H_
