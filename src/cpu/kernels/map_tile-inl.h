// The arithmetic of a map, on rows that are contiguous or repeat one element.
#if defined(REPRISE_CPU_KERNELS_MAP_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_MAP_TILE_INL_H_
#undef REPRISE_CPU_KERNELS_MAP_TILE_INL_H_
#else
#define REPRISE_CPU_KERNELS_MAP_TILE_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"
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

struct MapFunction {
  backend::MapKind kind;
  ops::Activation activation;
  DType from, to;
};

HWY_INLINE Floats MappedVector(const MapFunction& f, Floats a, Floats b) {
  a = Activated(f.activation, a);
  switch (f.kind) {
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
  if (f.from == DType::kI32) return FloatsOfInts(hn::BitCast(kInts, a), f.to);
  return f.to == DType::kI32 ? hn::BitCast(kFloats, TruncatedToInts(a)) : a;
}

// One operand's part of a tile.
struct MapPlane {
  HWY_INLINE char* Row(int64_t row) const { return data + row * row_bytes; }
  HWY_INLINE Floats Repeated(int64_t row) const {
    return Splat(repeats ? ValueAt(CarrierOf(dtype), Row(row), 0) : 0);
  }

  char* data;
  int64_t row_bytes;
  DType dtype;
  bool repeats;  // Along each row.
};

struct MapTile {
  MapPlane y, a, b;
  int64_t rows, count;
};

HWY_INLINE void MapRows(const MapFunction& f, const MapTile& tile) {
  const auto [y, a, b, rows, count] = tile;
  const bool a_repeats = a.repeats;
  const bool b_repeats = b.repeats || f.kind == backend::MapKind::kConvert;
  for (int64_t row = 0; row < rows; ++row) {
    char* const out = y.Row(row);
    const char* const left = a.Row(row);
    const char* const right = b.Row(row);
    const Floats left_value = a.Repeated(row);
    const Floats right_value = b.Repeated(row);
    ForEachVector(count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      const DType from = CarrierOf(f.from);
      const Floats result =
          MappedVector(f, a_repeats ? left_value : StreamLanes(from, left, i, lanes),
                       b_repeats ? right_value : StreamLanes(from, right, i, lanes));
      Prefetch(ElementAt(f.to, out, i), kReadAhead);
      StoreLanes(result, CarrierOf(f.to), out, i, lanes);
    });
  }
}

using MapLoop = void (*)(const MapFunction&, const MapTile&);

inline void MapAnything(const MapFunction& f, const MapTile& tile) {
  MapRows(MapFunction(f), tile);
}

template <backend::MapKind kKind, ops::Activation kActivation = ops::Activation::kNone>
void MapWithinType(const MapFunction& f, const MapTile& tile) {
  WithType(f.to, [&](DType dtype) REPRISE_INLINED {
    MapRows({kKind, kActivation, dtype, dtype}, tile);
  });
}

inline void MapToOrFromF32(const MapFunction& f, const MapTile& tile) {
  const auto convert = [&](DType from, DType to) REPRISE_INLINED {
    MapRows({backend::MapKind::kConvert, ops::Activation::kNone, from, to}, tile);
  };
  if (f.from == DType::kBf16) return convert(DType::kBf16, DType::kF32);
  if (f.from == DType::kF16) return convert(DType::kF16, DType::kF32);
  if (f.from == DType::kI32) return convert(DType::kI32, DType::kF32);
  if (f.to == DType::kBf16) return convert(DType::kF32, DType::kBf16);
  if (f.to == DType::kF16) return convert(DType::kF32, DType::kF16);
  convert(DType::kF32, DType::kI32);
}

// Keeps every bit, also of a NaN.
inline void MapByCopying(const MapFunction& f, const MapTile& tile) {
  const auto [y, a, b, rows, count] = tile;
  const int64_t bytes = count * static_cast<int64_t>(SizeOf(f.to));
  for (int64_t row = 0; row < rows; ++row) {
    if (a.repeats) {
      MoveRun(f.to, a.Row(row), 0, y.Row(row), 1, count);
    } else {
      CopyBytes(y.Row(row), a.Row(row), bytes);
    }
  }
}

inline MapLoop LoopFor(const MapFunction& f) {
  using backend::MapKind;
  using ops::Activation;
  const bool plain = f.activation == Activation::kNone;
  if (plain && f.kind == MapKind::kConvert && f.from == f.to) return MapByCopying;
  if constexpr (kLanes > 1) {
    if (!plain) {
      if (f.kind != MapKind::kMultiply) return MapAnything;
      return f.activation == Activation::kSilu
                 ? MapWithinType<MapKind::kMultiply, Activation::kSilu>
             : f.activation == Activation::kGeluTanh
                 ? MapWithinType<MapKind::kMultiply, Activation::kGeluTanh>
                 : MapWithinType<MapKind::kMultiply, Activation::kGeluErf>;
    }
    switch (f.kind) {
      case MapKind::kAdd:
        return MapWithinType<MapKind::kAdd>;
      case MapKind::kSubtract:
        return MapWithinType<MapKind::kSubtract>;
      case MapKind::kMultiply:
        return MapWithinType<MapKind::kMultiply>;
      case MapKind::kDivide:
        return MapWithinType<MapKind::kDivide>;
      case MapKind::kMinimum:
        return MapWithinType<MapKind::kMinimum>;
      case MapKind::kMaximum:
        return MapWithinType<MapKind::kMaximum>;
      case MapKind::kConvert:
        if (f.from == DType::kF32 || f.to == DType::kF32) return MapToOrFromF32;
    }
  }
  return MapAnything;
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_MAP_TILE_INL_H_
