// The inner loops from which every matrix product is built.
#if defined(REPRISE_CPU_KERNELS_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_TILES_INL_H_
#undef REPRISE_CPU_KERNELS_TILES_INL_H_
#else
#define REPRISE_CPU_KERNELS_TILES_INL_H_
#endif

#include <type_traits>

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

// The product for the same lanes once they are in registers.
template <class Product>
using LaneProduct = std::conditional_t<Product::kPerLane == 2, Product, F32Product>;

// Each lane of both is a bf16 already.
HWY_INLINE Floats PairOf(Floats low, Floats high) {
  return FloatsOf(hn::Or(hn::ShiftRight<16>(BitsOf(low)), BitsOf(high)));
}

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
  // The nearest bf16s to the lanes of `first` and then `second`, with subnormals as zero.
  static HWY_INLINE Floats Round(Floats first, Floats second) {
    __m512 raw;
    asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(raw) : "v"(second.raw), "v"(first.raw));
    return Floats{raw};
  }
};

// VNNI, which every processor with AVX512-BF16 has. A lane holds four bytes, unsigned in `a` and
// signed in `b`, or an i32 in `sum`.
struct ByteProduct {
  static HWY_INLINE Floats MulAdd(Floats a, Floats b, Floats sum) {
    __m512 raw = sum.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    return Floats{raw};
  }
};
#endif

// Puts `count` elements in a product's lanes, and zeroes the rest of the last vector.
template <class Product>
HWY_INLINE void ToLanes(DType dtype, const void* data, int64_t count, float* out) {
  if constexpr (Product::kPerLane == 1) return Widen(dtype, data, count, out);
  Widen(DType::kF32, data, count / 2, out);
  if (count % 2 == 0) return;
  std::fill_n(out + count / 2, kLanes - count / 2 % kLanes, 0.0F);
  std::memcpy(out + count / 2, ElementAt(DType::kBf16, data, count - 1), 2);
}

// The bytes of a row that fill one vector of the product.
template <class Product>
constexpr int64_t kVectorBytes = kLanes* Product::kPerLane* SizeOf(Product::kDType);

// The last `bytes` of a row, which do not fill a vector.
template <class Product>
HWY_INLINE Floats LoadRest(const char* data, int64_t bytes) {
  HWY_ALIGN unsigned char padded[kLanes * sizeof(float)];
  CopyPadded(data, bytes, padded);
  return Product::Load(padded);
}

// Dot products of one input with `count` consecutive rows, which are read in address order, as
// memory delivers them fastest. `input` is as in DotTile.
template <class Product>
HWY_NOINLINE void MultiplyStream(const char* row, int64_t row_bytes, int64_t count,
                                 const float* input, float* sums) {
  constexpr int64_t kStep = kVectorBytes<Product>;
  constexpr int kChains = 4;
  for (int64_t r = 0; r < count; ++r, row += row_bytes) {
    Floats chains[kChains] = {Splat(0), Splat(0), Splat(0), Splat(0)};
    const float* x = input;
    int64_t at = 0;
    for (; at + kChains * kStep <= row_bytes; at += kChains * kStep, x += kChains * kLanes) {
      for (int c = 0; c < kChains; ++c) {
        if (c * kStep % kCacheLine == 0) Prefetch(row + at, kReadAhead + c * kStep);
        chains[c] = Product::MulAdd(Product::Load(row + at + c * kStep),
                                    hn::LoadU(kFloats, x + c * kLanes), chains[c]);
      }
    }
    Floats sum = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    for (; at < row_bytes; at += kStep, x += kLanes) {
      Prefetch(row + at, kReadAhead);
      const Floats weights = HWY_LIKELY(at + kStep <= row_bytes)
                                 ? Product::Load(row + at)
                                 : LoadRest<Product>(row + at, row_bytes - at);
      sum = Product::MulAdd(weights, hn::LoadU(kFloats, x), sum);
    }
    sums[r] = SumOf(sum);
  }
}

constexpr int kDotRows = 4;
constexpr int kDotInputs = kHas32Registers ? 4 : 2;

// sums[i][r] = inputs[i] . rows[r]: the form for a few inputs.
struct DotTile {
  const char* rows;
  int64_t row_bytes;
  int64_t row_count;
  const float* inputs;  // In the product's lanes, and padded with zeros to whole vectors.
  int64_t input_stride;
  float* sums;  // Each input's are padded to a multiple of kDotRows.
  int64_t sum_stride;
  int64_t row_gap = 0;  // Bytes from the end of one row to the start of the next.
};

// Points `rows` at rows first, first + 1, ... of a matrix, repeating its last row past the end.
template <size_t kCount>
HWY_INLINE void PointAtRows(const void* matrix, int64_t row_bytes, int64_t first,
                            int64_t matrix_rows, const char* (&rows)[kCount]) {
  for (size_t r = 0; r < kCount; ++r) {
    const int64_t row = std::min(first + static_cast<int64_t>(r), matrix_rows - 1);
    rows[r] = static_cast<const char*>(matrix) + row * row_bytes;
  }
}

template <class Product, int kInputs>
HWY_INLINE void AddDots(const Floats (&weights)[kDotRows], const float* inputs, int64_t stride,
                        Floats (&sums)[kInputs][kDotRows]) {
  for (int i = 0; i < kInputs; ++i) {
    const Floats x = hn::LoadU(kFloats, inputs + i * stride);
    for (int r = 0; r < kDotRows; ++r) sums[i][r] = Product::MulAdd(weights[r], x, sums[i][r]);
  }
}

template <int kInputs>
HWY_INLINE void StoreDots(const Floats (&sums)[kInputs][kDotRows], const DotTile& tile, int64_t row,
                          int64_t input) {
  for (int i = 0; i < kInputs; ++i) {
    HWY_ALIGN float totals[RoundUp(kDotRows, kLanes)];
    StoreTotals(kFloats, sums[i], totals);
    std::memcpy(tile.sums + (input + i) * tile.sum_stride + row, totals, kDotRows * sizeof(float));
  }
}

// kDotRows rows from `row`, with the inputs from `input` to `input_count`.
template <class Product, int kInputs = kDotInputs>
HWY_INLINE void MultiplyDotRows(const DotTile& tile, int64_t row, int64_t input,
                                int64_t input_count) {
  constexpr int64_t kStep = kVectorBytes<Product>;
  const int64_t whole = tile.row_bytes / kStep * kStep;
  const char* rows[kDotRows];
  PointAtRows(tile.rows, tile.row_bytes + tile.row_gap, row, tile.row_count, rows);
  for (; input + kInputs <= input_count; input += kInputs) {
    Floats sums[kInputs][kDotRows];
    for (int i = 0; i < kInputs; ++i) {
      for (int r = 0; r < kDotRows; ++r) sums[i][r] = Splat(0);
    }
    const float* x = tile.inputs + input * tile.input_stride;
    Floats weights[kDotRows];
    if (HWY_UNLIKELY(whole < tile.row_bytes)) {
      for (int r = 0; r < kDotRows; ++r) {
        weights[r] = LoadRest<Product>(rows[r] + whole, tile.row_bytes - whole);
      }
      AddDots<Product>(weights, x + whole / kStep * kLanes, tile.input_stride, sums);
    }
    for (int64_t at = 0; at < whole; at += kStep, x += kLanes) {
      for (int r = 0; r < kDotRows; ++r) {
        // The next rows, in address order.
        if (r * kStep % kCacheLine == 0) {
          Prefetch(rows[0], kDotRows * (tile.row_bytes + at) + r * kStep + kReadAhead / 2);
        }
        weights[r] = Product::Load(rows[r] + at);
      }
      AddDots<Product>(weights, x, tile.input_stride, sums);
    }
    StoreDots(sums, tile, row, input);
  }
  if constexpr (kInputs > 1) MultiplyDotRows<Product, kInputs - 1>(tile, row, input, input_count);
}

template <class Product>
HWY_NOINLINE void MultiplyDots(const DotTile& tile, int64_t input_count) {
  for (int64_t row = 0; row < tile.row_count; row += kDotRows) {
    MultiplyDotRows<Product>(tile, row, 0, input_count);
  }
}

constexpr int kOuterRows = 6;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// kOuterRows rows to prefetch a little at a time: a burst would wait for memory.
struct UpcomingRows {
  static constexpr int64_t kSteps = 16;

  HWY_INLINE void Fetch(int64_t turn) const {
    for (int r = 0; r < kOuterRows; ++r) Prefetch(data, r * stride + turn * pace);
    for (int r = 0; r < kOuterRows && nibbles != nullptr; ++r) {
      Prefetch(nibbles, r * stride + turn * (pace >> 1));
    }
  }

  const char* data;
  const char* nibbles;  // Of packed rows, or null.
  int64_t stride;
  int64_t pace;  // The bytes of `data` for kSteps steps.
};

// sums[r][c] += rows[r][s] * panel[s][c] over steps s: the form for many inputs. The rows are
// broadcast a lane at a time, so weights are used where they lie and need no second layout.
struct OuterTile {
  const char* rows[kOuterRows];
  int64_t row_step;  // Bytes from one step's lane to the next.
  int64_t steps;
  const float* panel;
  int64_t panel_stride;
  float* sums;
  int64_t sum_stride;
  bool accumulate;                         // Otherwise the sums start from zero.
  const UpcomingRows* upcoming = nullptr;  // May be null.
};

// kVectors of columns, from `column`.
template <class Product, int kVectors>
HWY_NOINLINE void MultiplyOuterColumns(const OuterTile& tile, int64_t column) {
  float* const out = tile.sums + column;
  const int64_t stride = tile.sum_stride;
  Floats sums[kOuterRows][kVectors];
  for (int r = 0; r < kOuterRows; ++r) {
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = tile.accumulate ? hn::LoadU(kFloats, out + r * stride + v * kLanes) : Splat(0);
    }
  }
  const float* panel = tile.panel + column;
  for (int64_t step = 0, at = 0; step < tile.steps; ++step, at += tile.row_step) {
    if (step % UpcomingRows::kSteps == 0 && tile.upcoming != nullptr) {
      tile.upcoming->Fetch(step / UpcomingRows::kSteps);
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
  for (int r = 0; r < kOuterRows; ++r) {
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(sums[r][v], kFloats, out + r * stride + v * kLanes);
    }
  }
}

// Calls body(vectors, column) for strips of up to kVectors that cover the columns from `first` to
// `end`. `vectors` is an integral_constant.
template <int kVectors, class Body>
HWY_INLINE void ForEachStrip(int64_t first, int64_t end, const Body& body) {
  for (; end - first > (kVectors - 1) * kLanes; first += kVectors * kLanes) {
    body(std::integral_constant<int, kVectors>(), first);
  }
  if constexpr (kVectors > 1) ForEachStrip<kVectors - 1>(first, end, body);
}

// Runs `tile` on so many columns, rounded up to whole vectors.
template <class Product>
void MultiplyOuter(const OuterTile& tile, int64_t columns) {
  ForEachStrip<kPanelVectors>(0, columns, [&](auto vectors, int64_t column) HWY_ATTR {
    MultiplyOuterColumns<Product, decltype(vectors)::value>(tile, column);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_TILES_INL_H_
