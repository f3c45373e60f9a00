// Kernels in which each element of the output is made alone: arithmetic, conversions and gathers.
#ifndef REPRISE_GPU_KERNELS_TENSOR_MAP_H_
#define REPRISE_GPU_KERNELS_TENSOR_MAP_H_

#include <cstdint>

#include "gpu/kernels/tensor/sweep.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::gpu::tensor {

inline constexpr int kMapThreads = 128;

// Packs for each thread.
template <int kCount>
inline constexpr int kMapLoads = kCount == 1 ? 8 : 2;

// Has `map` run one task of a sweep, and one element of its tail.
template <class Schedule, int kCount, class Map>
__device__ __forceinline__ void RunTask(const Map& map, const Sweep<3>& sweep, int64_t task) {
  const Cursor<3> cursor = sweep.Task<kCount>(task);
  Schedule::WaitForPrevious();
  map.template Run<kCount, kMapLoads<kCount>>(cursor);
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
  return {shape, wide ? Map::kWide : 1, wide ? kMapLoads<Map::kWide> : kMapLoads<1>};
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

// backend::Activate, with the fast exponential: (1 + tanh(u)) / 2 is the sigmoid of 2u.
template <int kCount>
__device__ __forceinline__ void ActivateAll(ops::Activation activation, float (&values)[kCount]) {
  if (activation == ops::Activation::kGeluErf) {
#pragma unroll
    for (float& x : values) x = backend::Activate(ops::Activation::kGeluErf, x);
  } else if (activation == ops::Activation::kGeluTanh) {
#pragma unroll
    for (float& x : values)
      x = __fdividef(x, 1.0F + __expf(x * fmaf(x * x, -0.0713548163F, -1.5957691216F)));
  } else if (activation == ops::Activation::kSilu) {
#pragma unroll
    for (float& x : values) x = __fdividef(x, 1.0F + __expf(-x));
  }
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
  if (kind == backend::MapKind::kMinimum)
    return each([](float x, float y) { return x < y || IsNan(x) ? x : y; });
  each([](float x, float y) { return x > y || IsNan(x) ? x : y; });
}

// A task's share of an operand, which may be the same all along the line.
template <class Bits, int kCount, int kLoads>
class Terms {
 public:
  __device__ __forceinline__ Terms(const backend::Elements& elements, const Cursor<3>& cursor,
                                   int operand)
      : repeats_(cursor.steps[operand] == 0) {
    if (!repeats_) {
      LoadPacks(elements.data, cursor, operand, packs_);
    } else if (elements.data != nullptr && cursor.packs > 0) {
      repeated_ = Pack<Bits, 1>::Load(elements.data, cursor.At(operand, 0));
    }
  }

  __device__ __forceinline__ void Widen(const backend::Elements& elements,
                                        float (&values)[kLoads * kCount]) const {
    if (!repeats_) return WidenPacks(elements.dtype, packs_, values);
    float number = elements.number;
    if (elements.data != nullptr) repeated_.Widen(elements.dtype, &number);
#pragma unroll
    for (float& value : values) value = number;
  }

 private:
  const bool repeats_;
  // In registers of its own: a write to those of `packs_` would wait for their loads.
  Pack<Bits, 1> repeated_ = {};
  Pack<Bits, kCount> packs_[kLoads] = {};
};

template <class Bits>
struct Arithmetic {
  static constexpr int kWide = kVectorSize<Bits>;

  template <int kCount, int kLoads>
  __device__ __forceinline__ void Run(const Cursor<3>& cursor) const {
    const Terms<Bits, kCount, kLoads> left(a, cursor, backend::MapParams::kA);
    const Terms<Bits, kCount, kLoads> right(b, cursor, backend::MapParams::kB);
    float results[kLoads * kCount];
    float others[kLoads * kCount];
    left.Widen(a, results);
    ActivateAll(activation, results);
    right.Widen(b, others);
    CombineAll(kind, results, others);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const auto pack = Pack<Bits, kCount>::Round(y.dtype, results + i * kCount);
      if (i < cursor.packs) pack.Store(y.data, cursor.At(backend::MapParams::kY, i));
    }
  }

  backend::Elements y, a, b;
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
        if (sizeof(To) == 2 && bits + (1U << 24) > (2U << 24))
          bits = (bits | ((bits & 0xff) + 0xff)) & ~0xffU;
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
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i < cursor.packs) Converted(packs[i]).Store(y.data, cursor.At(backend::MapParams::kY, i));
    }
  }

  backend::Elements y, x;
};

template <class Bits>
struct Gathering {
  static constexpr int kWide = kVectorSize<Bits>;

  // The elements of a pack share their index.
  template <int kCount, int kLoads>
  __device__ __forceinline__ void Run(const Cursor<3>& cursor) const {
    Pack<uint32_t, 1> chosen[kLoads];
    LoadPacks(indices, cursor, backend::GatherParams::kIndices, chosen);
    Pack<Bits, kCount> packs[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const auto index = static_cast<int32_t>(chosen[i][0]);
      // NaN in each float, and -1 in i32.
      packs[i] = Pack<Bits, kCount>::Repeat(static_cast<Bits>(-1));
      if (i < cursor.packs && index >= 0 && index < index_count) {
        packs[i] = Pack<Bits, kCount>::Load(
            x, cursor.At(backend::GatherParams::kX, i) + index * index_stride);
      }
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i < cursor.packs) packs[i].Store(y, cursor.At(backend::GatherParams::kY, i));
    }
  }

  void* y;
  const void* x;
  const int32_t* indices;
  int64_t index_stride, index_count;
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
    return LaunchSweep<Schedule>(Map{p.y.data, p.x.data, p.indices, p.index_stride, p.index_count},
                                 p.shape, wide, context);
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
