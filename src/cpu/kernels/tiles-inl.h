// The two register tiles from which every matrix product is built.
#if defined(REPRISE_CPU_KERNELS_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_TILES_INL_H_
#undef REPRISE_CPU_KERNELS_TILES_INL_H_
#else
#define REPRISE_CPU_KERNELS_TILES_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// How a tile multiplies: a lane of one operand, and one of the other, each hold kPerLane elements.
template <DType kWeightType>
struct WidenedProduct {
  static constexpr DType kDType = kWeightType;
  static constexpr int64_t kPerLane = 1;
  static HWY_INLINE Floats Load(const void* weights) { return LoadWhole(kDType, weights); }
  static HWY_INLINE Floats MulAdd(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};
using F32Product = WidenedProduct<DType::kF32>;

#if HWY_TARGET == HWY_AVX3
// AVX512-BF16, at twice the rate. Assembly, because neither Highway 1.0 nor GCC 9 has it.
struct PairedProduct {
  static constexpr DType kDType = DType::kBf16;
  static constexpr int64_t kPerLane = 2;
  static HWY_INLINE Floats Load(const void* weights) { return LoadWhole(DType::kF32, weights); }
  static HWY_INLINE Floats MulAdd(Floats a, Floats b, Floats sum) {
    __m512 raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    return Floats{raw};
  }
};
#endif

constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

// Fetches into the second-level cache. An address past the end of the data is harmless.
HWY_INLINE void Prefetch(const void* data, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + offset), 0,
                     2);
}

constexpr int kDotRows = 4;
constexpr int kDotInputs = kHas32Registers ? 4 : 2;

// Dot products of kDotRows rows of weights with a few inputs: the form for reading weights once.
struct DotTile {
  const char* rows[kDotRows];
  int64_t size;         // Elements in a row.
  int64_t ahead;        // Bytes from a row to the memory to prefetch.
  const float* inputs;  // In the product's lanes, and padded with zeros to whole vectors.
  int64_t input_stride;
  float* sums;  // [input, row]
  int64_t sum_stride;
};

template <class Product, int kInputs>
HWY_INLINE void AddDots(const Floats (&weights)[kDotRows], const float* inputs, int64_t stride,
                        Floats (&sums)[kInputs][kDotRows]) {
  for (int i = 0; i < kInputs; ++i) {
    const Floats x = hn::LoadU(kFloats, inputs + i * stride);
    for (int r = 0; r < kDotRows; ++r) sums[i][r] = Product::MulAdd(weights[r], x, sums[i][r]);
  }
}

template <class Product, int kInputs>
HWY_NOINLINE void MultiplyDots(const DotTile& tile) {
  constexpr int64_t kStep = kLanes * Product::kPerLane * SizeOf(Product::kDType);
  const int64_t bytes = tile.size * static_cast<int64_t>(SizeOf(Product::kDType));
  Floats sums[kInputs][kDotRows];
  for (int i = 0; i < kInputs; ++i) {
    for (int r = 0; r < kDotRows; ++r) sums[i][r] = Splat(0);
  }
  Floats weights[kDotRows];
  const int64_t whole = bytes / kStep * kStep;
  if (whole < bytes) {
    HWY_ALIGN unsigned char padded[kDotRows][kLanes * sizeof(float)];
    for (int r = 0; r < kDotRows; ++r) CopyPadded(tile.rows[r] + whole, bytes - whole, padded[r]);
    for (int r = 0; r < kDotRows; ++r) weights[r] = Product::Load(padded[r]);
    AddDots<Product>(weights, tile.inputs + whole / kStep * kLanes, tile.input_stride, sums);
  }
  const float* inputs = tile.inputs;
  for (int64_t at = 0; at < whole; at += kStep, inputs += kLanes) {
    if (kStep >= kCacheLine || at % kCacheLine == 0) {
      for (const char* row : tile.rows) Prefetch(row + at, tile.ahead);
    }
    for (int r = 0; r < kDotRows; ++r) weights[r] = Product::Load(tile.rows[r] + at);
    AddDots<Product>(weights, inputs, tile.input_stride, sums);
  }
  float results[kInputs][kDotRows];
  for (int i = 0; i < kInputs; ++i) {
    for (int r = 0; r < kDotRows; ++r) results[i][r] = SumOf(sums[i][r]);
  }
  for (int i = 0; i < kInputs; ++i) {
    std::memcpy(tile.sums + i * tile.sum_stride, results[i], sizeof(results[i]));
  }
}

// Runs `tile` on `count` inputs.
template <class Product, int kInputs = kDotInputs>
void MultiplyDotsOf(DotTile tile, int64_t count) {
  for (; count >= kInputs; count -= kInputs) {
    MultiplyDots<Product, kInputs>(tile);
    tile.inputs += kInputs * tile.input_stride;
    tile.sums += kInputs * tile.sum_stride;
  }
  if constexpr (kInputs > 1) {
    if (count > 0) MultiplyDotsOf<Product, kInputs - 1>(tile, count);
  }
}

constexpr int kOuterRows = 6;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// sums[r][c] += rows[r][s] * panel[s][c] over steps s: the form for many inputs. The rows are
// broadcast a lane at a time, so weights are used where they lie and need no second layout.
struct OuterTile {
  const char* rows[kOuterRows];
  int64_t row_step;  // Bytes from one step's lane to the next.
  int64_t ahead;     // Bytes from a row to the memory to prefetch.
  int64_t steps;
  const float* panel;
  int64_t panel_stride;
  float* sums;
  int64_t sum_stride;
  bool accumulate;  // Otherwise the sums start from zero.
};

template <class Product, int kVectors>
HWY_NOINLINE void MultiplyOuter(const OuterTile& tile) {
  Floats sums[kOuterRows][kVectors];
  for (int r = 0; r < kOuterRows; ++r) {
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = tile.accumulate
                       ? hn::LoadU(kFloats, tile.sums + r * tile.sum_stride + v * kLanes)
                       : Splat(0);
    }
  }
  const float* panel = tile.panel;
  for (int64_t step = 0, at = 0; step < tile.steps; ++step, at += tile.row_step) {
    if (step % (kCacheLine / sizeof(float)) == 0) {
      for (const char* row : tile.rows) Prefetch(row + at, tile.ahead);
    }
    Floats columns[kVectors];
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(kFloats, panel + v * kLanes);
    panel += tile.panel_stride;
    for (int r = 0; r < kOuterRows; ++r) {
      float lane = 0;
      std::memcpy(&lane, tile.rows[r] + at, sizeof(lane));
      const Floats weight = Splat(lane);
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Product::MulAdd(weight, columns[v], sums[r][v]);
      }
    }
  }
  float* const out = tile.sums;
  const int64_t stride = tile.sum_stride;
  for (int r = 0; r < kOuterRows; ++r) {
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(sums[r][v], kFloats, out + r * stride + v * kLanes);
  }
}

// Runs `tile` on `columns` columns, rounded up to whole vectors.
template <class Product, int kVectors = kPanelVectors>
void MultiplyOuterOf(OuterTile tile, int64_t columns) {
  for (; columns > (kVectors - 1) * kLanes; columns -= kVectors * kLanes) {
    MultiplyOuter<Product, kVectors>(tile);
    tile.panel += kVectors * kLanes;
    tile.sums += kVectors * kLanes;
  }
  if constexpr (kVectors > 1) {
    if (columns > 0) MultiplyOuterOf<Product, kVectors - 1>(tile, columns);
  }
}

// Points `rows` at rows first, first + 1, ... of a matrix, repeating its last row past the end.
template <size_t kCount>
void PointAtRows(const void* matrix, int64_t row_bytes, int64_t first, int64_t matrix_rows,
                 const char* (&rows)[kCount]) {
  for (size_t r = 0; r < kCount; ++r) {
    const int64_t row = std::min(first + static_cast<int64_t>(r), matrix_rows - 1);
    rows[r] = static_cast<const char*>(matrix) + row * row_bytes;
  }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_TILES_INL_H_
