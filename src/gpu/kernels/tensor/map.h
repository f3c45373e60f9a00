// Kernels in which each element of the output is made alone: arithmetic, conversions and gathers.
#ifndef REPRISE_GPU_KERNELS_TENSOR_MAP_H_
#define REPRISE_GPU_KERNELS_TENSOR_MAP_H_

#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/tensor/sweep.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::gpu::tensor {

inline constexpr int kMapThreads = 128;

// Packs for each thread.
template <class Map, int kCount>
inline constexpr int kMapLoads = kCount == 1 ? Map::kNarrowLoads : 2;

// Has `map` run one task of a sweep, and one element of its tail.
template <class Schedule, int kCount, class Map>
__device__ __forceinline__ void RunTask(const Map& map, const Sweep<3>& sweep, int64_t task) {
  const Cursor<3> cursor = sweep.Task(task);
  Schedule::WaitForPrevious();
  map.template Run<kCount, kMapLoads<Map, kCount>>(cursor);
  if constexpr (kCount > 1) {
    if (task < sweep.tail()) map.template Run<1, 1>(sweep.TailElement(task));
  }
}

template <class Map>
struct MapArgs {
  Map map;
  Sweep<3> sweep;
};

template <class Schedule, class Map, int kCount>
__global__ __launch_bounds__(kMapThreads) void MapElements(const MapArgs<Map> args) {
  Schedule::ReleaseNext();
  RunTask<Schedule, kCount>(args.map, args.sweep, int64_t{blockIdx.x} * kMapThreads + threadIdx.x);
}

template <class Map>
Sweep<3> SweepFor(const backend::Strided<3>& shape, bool wide) {
  return {shape, wide ? Map::kWide : 1, wide ? kMapLoads<Map, Map::kWide> : kMapLoads<Map, 1>};
}

inline unsigned BlocksFor(const Sweep<3>& sweep) {
  return static_cast<unsigned>(DivideUp<int64_t>(sweep.tasks(), kMapThreads));
}

template <class Schedule, class Map>
backend::Result LaunchSweep(const Map& map, const backend::Strided<3>& shape, bool wide,
                            const backend::KernelContext& context) {
  const MapArgs<Map> args = {map, SweepFor<Map>(shape, wide)};
  return Schedule::Launch(
      wide ? &MapElements<Schedule, Map, Map::kWide> : &MapElements<Schedule, Map, 1>,
      {BlocksFor(args.sweep), kMapThreads}, context.stream, args);
}

inline bool MapsInPacks(const backend::MapParams& p, int count) {
  using Params = backend::MapParams;
  const auto reads = [&](int operand, const backend::Elements& elements) {
    return p.shape.axes[0].strides[operand] == 0 || LiesInPacks(p.shape, operand, elements, count);
  };
  if (!CutsIntoPacks(p.shape, count) || !LiesInPacks(p.shape, Params::kY, p.y, count)) return false;
  if (p.kind == backend::MapKind::kConvert) return LiesInPacks(p.shape, Params::kA, p.a, count);
  return reads(Params::kA, p.a) && reads(Params::kB, p.b);
}

// Leaves the results in `a`.
template <int kCount>
__device__ __forceinline__ void CombineAll(backend::MapKind kind, float (&a)[kCount],
                                           const float (&b)[kCount]) {
  const auto each = [&](const auto& combine) {
#pragma unroll
    for (int e = 0; e < kCount; ++e) a[e] = combine(a[e], b[e]);
  };
  if (kind == backend::MapKind::kMultiply) return each([](float x, float y) { return x * y; });
  if (kind == backend::MapKind::kAdd) return each([](float x, float y) { return x + y; });
  if (kind == backend::MapKind::kSubtract) return each([](float x, float y) { return x - y; });
  if (kind == backend::MapKind::kDivide) return each([](float x, float y) { return x / y; });
  if (kind == backend::MapKind::kMinimum) {
    return each([](float x, float y) { return x < y || IsNan(x) ? x : y; });
  }
  each([](float x, float y) { return x > y || IsNan(x) ? x : y; });
}

// Divides 16-bit values by a multiplication and one correction, which gives the correctly rounded
// quotient unless a step underflows. Returns false, having done nothing, if one might.
template <int kCount>
__device__ __forceinline__ bool DivideAllQuickly(float (&values)[kCount], float divisor) {
  constexpr float kSmall = 0x1p-60F;
  unsigned least = ~0U;  // Of the sizes, as bits. Taking 1 off makes the harmless 0 the largest.
#pragma unroll
  for (const float value : values) least = min(least, 2 * __float_as_uint(value) - 1);
  const bool ordinary = fabsf(divisor) > kSmall && fabsf(divisor) < 1 / kSmall;
  if (!ordinary || least < 2 * __float_as_uint(kSmall)) return false;
  const float reciprocal = 1.0F / divisor;
#pragma unroll
  for (float& value : values) {
    const float estimate = value * reciprocal;
    const float corrected = fmaf(fmaf(-estimate, divisor, value), reciprocal, estimate);
    value = fabsf(corrected) > 0 ? corrected : estimate;  // The correction spoils infinity and -0.
  }
  return true;
}

// An operand of arithmetic.
struct MapOperand {
  static MapOperand Of(const backend::MapParams& p, int operand,
                       const backend::Elements& elements) {
    return {elements.data, elements.number, p.shape.axes[0].strides[operand] == 0};
  }

  const void* data;  // Null for a number.
  float number;
  bool repeats;  // Whether the elements of a pack are one and the same.
};

// A task's share of one.
template <class Bits, int kCount, int kLoads>
class Terms {
 public:
  __device__ __forceinline__ Terms(const MapOperand& source, const Cursor<3>& cursor, int operand) {
    if (source.data == nullptr) return;
    if (kCount > 1 && source.repeats) {
      LoadPacks(source.data, cursor, operand, repeated_);
    } else {
      LoadPacks(source.data, cursor, operand, packs_);
    }
  }

  __device__ __forceinline__ void Widen(const MapOperand& source, DType dtype,
                                        float (&values)[kLoads * kCount]) const {
    if (source.data == nullptr) {
#pragma unroll
      for (float& value : values) value = source.number;
    } else if (kCount > 1 && source.repeats) {
      float each[kLoads];
      WidenPacks(dtype, repeated_, each);
#pragma unroll
      for (int e = 0; e < kLoads * kCount; ++e) values[e] = each[e / kCount];
    } else {
      WidenPacks(dtype, packs_, values);
    }
  }

 private:
  // In registers of their own: a write to those of `packs_` would wait for their loads.
  Pack<Bits, 1> repeated_[kLoads] = {};
  Pack<Bits, kCount> packs_[kLoads] = {};
};

template <class Bits>
struct Arithmetic {
  static constexpr int kWide = kVectorSize<Bits>;
  static constexpr int kNarrowLoads = 8;

  template <int kCount, int kLoads>
  __device__ __forceinline__ void Run(const Cursor<3>& cursor) const {
    const Terms<Bits, kCount, kLoads> left(a, cursor, backend::MapParams::kA);
    const Terms<Bits, kCount, kLoads> right(b, cursor, backend::MapParams::kB);
    float results[kLoads * kCount];
    left.Widen(a, y.dtype, results);
    ActivateAll(activation, results);
    const bool by_number = kind == backend::MapKind::kDivide && b.data == nullptr;
    if (sizeof(Bits) == 4 || !by_number || !DivideAllQuickly(results, b.number)) {
      float others[kLoads * kCount];
      right.Widen(b, y.dtype, others);
      CombineAll(kind, results, others);
    }
    Pack<Bits, kCount> packs[kLoads];
    RoundPacks(y.dtype, results, packs);
    StorePacks(y.data, cursor, backend::MapParams::kY, packs);
  }

  backend::Elements y;
  MapOperand a, b;
  backend::MapKind kind;
  ops::Activation activation;
};

// Rounds towards zero and saturates. NaN gives 0.
__device__ __forceinline__ int TruncatedToInt(float value) {
  if (value >= 0x1p31F) return INT32_MAX;
  return IsNan(value) ? 0 : static_cast<int>(fmaxf(value, -0x1p31F));
}

template <class From, class To>
struct Conversion {
  static constexpr int kWide = std::min(kVectorSize<From>, kVectorSize<To>);
  static constexpr int kNarrowLoads = 8;

  template <int kCount>
  __device__ __forceinline__ Pack<To, kCount> Converted(const Pack<From, kCount>& pack) const {
    if constexpr (sizeof(From) == sizeof(To)) {
      if (x.dtype == y.dtype) return pack;
    }
    float values[kCount];
    pack.Widen(x.dtype, values);
    if (sizeof(From) == 4 && x.dtype == DType::kI32) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        unsigned bits = pack[e];
        // For 16 bits, what f32 would round away is kept as one sticky bit, or the second rounding
        // could see a tie that is none.
        if (sizeof(To) == 2 && bits + (1U << 24) > (2U << 24)) {
          bits = (bits | ((bits & 0xff) + 0xff)) & ~0xffU;
        }
        values[e] = static_cast<float>(static_cast<int>(bits));
      }
    }
    if (sizeof(To) == 4 && y.dtype == DType::kI32) {
      return Pack<To, kCount>::Of([&](int e) { return TruncatedToInt(values[e]); });
    }
    return Pack<To, kCount>::Round(y.dtype, values);
  }

  template <int kCount, int kLoads>
  __device__ __forceinline__ void Run(const Cursor<3>& cursor) const {
    Pack<From, kCount> packs[kLoads];
    LoadPacks(x.data, cursor, backend::MapParams::kA, packs);
    if constexpr (sizeof(From) == sizeof(To)) {
      if (x.dtype == y.dtype) return StorePacks(y.data, cursor, backend::MapParams::kY, packs);
    }
    Pack<To, kCount> converted[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) converted[i] = Converted(packs[i]);
    StorePacks(y.data, cursor, backend::MapParams::kY, converted);
  }

  backend::Elements y, x;
};

template <class Bits>
struct Gathering {
  static constexpr int kWide = kVectorSize<Bits>;
  static constexpr int kNarrowLoads =
      4;  // With more, the rows that are being read crowd the cache.

  // The elements of a pack share their index.
  template <int kCount, int kLoads>
  __device__ __forceinline__ void Run(const Cursor<3>& cursor) const {
    Pack<uint32_t, 1> chosen[kLoads];
    LoadPacks(indices, cursor, backend::GatherParams::kIndices, chosen);
    Pack<Bits, kCount> packs[kLoads];
    const Bits* source = static_cast<const Bits*>(x) + cursor.offsets[backend::GatherParams::kX];
#pragma unroll
    for (int i = 0; i < kLoads; ++i, source += cursor.steps[backend::GatherParams::kX]) {
      const uint32_t index = chosen[i][0];
      // NaN in each float, and -1 in i32.
      packs[i] = Pack<Bits, kCount>::Repeat(static_cast<Bits>(-1));
      if (i < cursor.packs && index < index_count) {
        packs[i] = Pack<Bits, kCount>::Load(source, index * index_stride);
      }
    }
    StorePacks(y, cursor, backend::GatherParams::kY, packs);
  }

  void* y;
  const void* x;
  const int32_t* indices;
  int64_t index_stride;
  uint32_t index_count;  // At most 2^31, so that a negative index counts as past the end.
};

template <class Schedule>
backend::Result LaunchGather(const backend::GatherParams& p,
                             const backend::KernelContext& context) {
  return VisitBits(p.y.dtype, [&](auto bits) {
    using Map = Gathering<decltype(bits)>;
    const bool wide = CutsIntoPacks(p.shape, Map::kWide) && p.index_stride % Map::kWide == 0 &&
                      p.shape.axes[0].strides[backend::GatherParams::kIndices] == 0 &&
                      LiesInPacks(p.shape, backend::GatherParams::kY, p.y, Map::kWide) &&
                      LiesInPacks(p.shape, backend::GatherParams::kX, p.x, Map::kWide);
    const auto count = static_cast<uint32_t>(std::min(p.index_count, int64_t{1} << 31));
    return LaunchSweep<Schedule>(Map{p.y.data, p.x.data, p.indices, p.index_stride, count}, p.shape,
                                 wide, context);
  });
}

// Several copies in one launch, each with a run of the blocks.
struct ConcatArgs {
  struct Part {
    unsigned first_block;
    bool wide;
    void* y;
    void* x;
    Sweep<3> sweep;
  };

  unsigned ends[backend::ConcatParams::kMaxParts];  // Of each part's blocks.
  Part parts[backend::ConcatParams::kMaxParts];
};

template <class Schedule, class Bits>
__global__ __launch_bounds__(kMapThreads) void CopyParts(const ConcatArgs args) {
  Schedule::ReleaseNext();
  int index = 0;
#pragma unroll
  for (const unsigned end : args.ends) index += blockIdx.x >= end ? 1 : 0;
  const auto& part = args.parts[index];
  const int64_t task = int64_t{blockIdx.x - part.first_block} * kMapThreads + threadIdx.x;
  // With dtypes that the compiler can see are equal, only the copy is left of the conversion.
  const Conversion<Bits, Bits> copy = {{part.y}, {part.x}};
  if (part.wide) {
    RunTask<Schedule, kVectorSize<Bits>>(copy, part.sweep, task);
  } else {
    RunTask<Schedule, 1>(copy, part.sweep, task);
  }
}

template <class Schedule>
backend::Result LaunchConcat(const backend::ConcatParams& p,
                             const backend::KernelContext& context) {
  return VisitBits(p.parts[0].y.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    using Map = Conversion<Bits, Bits>;
    ConcatArgs args = {};
    unsigned blocks = 0;
    for (int i = 0; i < p.count; ++i) {
      const backend::MapParams& part = p.parts[i];
      const bool wide = MapsInPacks(part, Map::kWide);
      args.parts[i] = {blocks, wide, part.y.data, part.a.data, SweepFor<Map>(part.shape, wide)};
      blocks += BlocksFor(args.parts[i].sweep);
      std::fill(args.ends + i, args.ends + backend::ConcatParams::kMaxParts, blocks);
    }
    return Schedule::Launch(&CopyParts<Schedule, Bits>, {blocks, kMapThreads}, context.stream,
                            args);
  });
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_MAP_H_
