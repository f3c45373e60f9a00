// Products of matrices with any strides. Each task puts a block of both operands into lanes, and so
// needs no scratch.
#if defined(REPRISE_CPU_KERNELS_GEMM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_GEMM_INL_H_
#undef REPRISE_CPU_KERNELS_GEMM_INL_H_
#else
#define REPRISE_CPU_KERNELS_GEMM_INL_H_
#endif

#include "cpu/kernels/loops-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kGemmRows = 288;
constexpr int64_t kGemmColumns = 256;
constexpr int64_t kGemmSteps = 128;
// Blocks shrink, down to this, while the threads would have too few of them.
constexpr int64_t kLeastGemmRows = 36;
constexpr int64_t kLeastGemmColumns = 128;
static_assert(kLeastGemmRows % kOuterRows == 0 && kGemmRows % kLanes == 0);

// Up to this many rows of a take each element of b straight from memory.
constexpr int64_t kMostThinRows = 4;
constexpr int64_t kThinColumns = 512;
constexpr int64_t kThinDepth = 4096;

// Part of a or b: `count` rows or columns, each `depth` elements along the sum.
struct Strip {
  const char* At(int64_t item, int64_t k) const {
    return ElementAt(dtype, data, item * item_stride + k * depth_stride);
  }
  // Cut short where this one ends.
  Strip Part(int64_t item, int64_t items, int64_t k, int64_t most_depth) const {
    return {
        dtype,       At(item, k), std::min(items, count - item), std::min(most_depth, depth - k),
        item_stride, depth_stride};
  }

  // Prefetches the `index`th of `parts` equal parts of its memory.
  void Fetch(int64_t index, int64_t parts) const {
    if (depth <= 0 || (depth_stride != 1 && item_stride != 1)) return;
    const bool along = depth_stride == 1;
    const int64_t runs = along ? count : depth;
    const int64_t bytes = (along ? depth : count) * static_cast<int64_t>(SizeOf(dtype));
    for (int64_t run = runs * index / parts; run < runs * (index + 1) / parts; ++run) {
      const char* const start = along ? At(run, 0) : At(0, run);
      for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, 2);
    }
  }

  DType dtype;
  const void* data;
  int64_t count, depth, item_stride, depth_stride;
};

// One item's steps, with the rest of the last vector zero.
template <class Product>
HWY_NOINLINE void LanesAlong(const Strip& strip, int64_t item, float* out) {
  const char* data = strip.At(item, 0);
  char gathered[kThinDepth * sizeof(float)];
  if (strip.depth_stride != 1) {
    for (int64_t k = 0; k < strip.depth; ++k) {
      char* const to = ElementAt(strip.dtype, gathered, k);
      strip.dtype == DType::kF32 ? std::memcpy(to, strip.At(item, k), 4)
                                 : std::memcpy(to, strip.At(item, k), 2);
    }
    data = gathered;
  }
  ToLanes<Product>(strip.dtype, data, strip.depth, out);
}

// out[step][item], with the rest of each step's last vector zero.
template <class Product>
HWY_NOINLINE void LanesAcross(const Strip strip, float* out, int64_t stride) {
  const int64_t steps = DivideUp(strip.depth, Product::kPerLane);
  if (strip.item_stride == 1) {
    for (int64_t step = 0; step < steps; ++step, out += stride) {
      if constexpr (Product::kPerLane == 1) {
        Widen(strip.dtype, strip.At(0, step), strip.count, out);
        continue;
      }
      const bool whole = 2 * step + 1 < strip.depth;
      const char* const first = strip.At(0, 2 * step);
      const char* const second = whole ? strip.At(0, 2 * step + 1) : first;
      ForEachVector(strip.count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        const Floats high = whole ? LoadLanes(DType::kBf16, second, i, lanes) : Splat(0);
        hn::Store(PairOf(LoadLanes(DType::kBf16, first, i, lanes), high), kFloats, out + i);
      });
    }
    return;
  }
  HWY_ALIGN float items[kLanes][kGemmSteps];
  for (int64_t first = 0; first < strip.count; first += kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) {
      if (first + i < strip.count) {
        LanesAlong<Product>(strip, first + i, items[i]);
      } else {
        std::fill_n(items[i], RoundUp(steps, kLanes), 0.0F);
      }
    }
    for (int64_t step = 0; step < steps; step += kLanes) {
      TransposeSquare(&items[0][step], kGemmSteps, out + step * stride + first, stride);
    }
  }
}

// A block of one of the batch's products.
struct GemmBlock {
  GemmBlock(const backend::GemmParams& params, int64_t task, int64_t rows, int64_t columns)
      : p(params) {
    const int64_t down = DivideUp(p.m, rows);
    const int64_t across = DivideUp(p.n, columns);
    const int64_t batch = task / across / down;
    const int64_t row = task / across % down * rows;
    const int64_t column = task % across * columns;
    const auto part = [&](const backend::MatrixBatch& matrix, int64_t count, int64_t first,
                          int64_t items) {
      const Strip all = {p.dtype,
                         ElementAt(p.dtype, matrix.data, batch * matrix.batch_stride),
                         count,
                         p.k,
                         matrix.row_stride,
                         matrix.column_stride};
      return all.Part(first, items, 0, p.k);
    };
    a = part(p.a, p.m, row, rows);
    b = part(p.b.Transposed(), p.n, column, columns);
    c = ElementAt(p.c_dtype, p.c.data, batch * p.c.batch_stride + row * p.c.row_stride + column);
  }

  HWY_NOINLINE void Write(const float* sums, int64_t stride) const {
    const DType dtype = p.c_dtype;
    const Floats alpha = Splat(p.alpha);
    for (int64_t r = 0; r < a.count; ++r, sums += stride) {
      char* const out = ElementAt(dtype, c, r * p.c.row_stride);
      for (int64_t i = 0; i < b.count; i += kLanes) {
        Floats result = p.k == 0 ? Splat(0) : alpha * hn::Load(kFloats, sums + i);
        if (p.beta != 0) result = hn::MulAdd(Splat(p.beta), LoadAt(dtype, out, i, b.count), result);
        StoreAt(result, dtype, out, i, b.count);
      }
    }
  }

  const backend::GemmParams& p;
  Strip a = {}, b = {};
  char* c = nullptr;
};

template <class Product>
void MultiplyGemmBlock(const GemmBlock& block) {
  constexpr int64_t kDepth = kGemmSteps * Product::kPerLane;
  const int64_t rows = block.a.count;
  const int64_t columns = block.b.count;
  HWY_ALIGN float a[kGemmRows * kGemmSteps];
  HWY_ALIGN float b[kGemmColumns / kPanelWidth][kGemmSteps][kPanelWidth];
  HWY_ALIGN float sums[kGemmRows][kGemmColumns];
  // A broadcast takes a's lanes in either order, so a is never transposed.
  const bool across = block.a.item_stride == 1 && block.a.depth_stride != 1;
  for (int64_t k = 0; k < block.p.k; k += kDepth) {
    const Strip left = block.a.Part(0, rows, k, kDepth);
    if (across) LanesAcross<Product>(left, a, kGemmRows);
    for (int64_t c = 0; c < columns; c += kPanelWidth) {
      LanesAcross<Product>(block.b.Part(c, kPanelWidth, k, kDepth), b[c / kPanelWidth][0],
                           kPanelWidth);
    }
    const int64_t next = std::min(k + kDepth, block.p.k);
    const Strip next_left = block.a.Part(0, rows, next, kDepth);
    const Strip next_right = block.b.Part(0, columns, next, kDepth);
    const int64_t panels = DivideUp(columns, kPanelWidth);
    const int64_t tiles = DivideUp(rows, kOuterRows) * panels;
    for (int64_t r = 0, done = 0; r < rows; r += kOuterRows) {
      OuterTile tile{{},
                     (across ? kGemmRows : 1) * int64_t{sizeof(float)},
                     DivideUp(left.depth, Product::kPerLane),
                     nullptr,
                     kPanelWidth,
                     nullptr,
                     kGemmColumns,
                     k > 0};
      if (across) {
        PointAtRows(a, sizeof(float), r, rows, tile.rows);
      } else {
        const int64_t count = std::min<int64_t>(kOuterRows, rows - r);
        for (int64_t i = 0; i < count; ++i) LanesAlong<Product>(left, r + i, a + i * kGemmSteps);
        PointAtRows(a, kGemmSteps * sizeof(float), 0, count, tile.rows);
      }
      // All of a's next rows could not be kept: a stride of a power of two crowds them together.
      const Strip next_rows = r + kOuterRows < rows
                                  ? left.Part(r + kOuterRows, kOuterRows, 0, kDepth)
                                  : next_left.Part(0, kOuterRows, 0, kDepth);
      for (int64_t panel = 0; panel < panels; ++panel, ++done) {
        across ? next_left.Fetch(done, tiles) : next_rows.Fetch(panel, panels);
        next_right.Fetch(done, tiles);
        tile.panel = b[panel][0];
        tile.sums = &sums[r][panel * kPanelWidth];
        MultiplyOuter<Product>(tile, std::min(kPanelWidth, columns - panel * kPanelWidth));
      }
    }
  }
  block.Write(sums[0], kGemmColumns);
}

// For a few rows of a, and a b whose columns are contiguous.
template <class Product>
void MultiplyThinAlong(const GemmBlock& block) {
  HWY_ALIGN float a[kMostThinRows][kThinDepth];
  HWY_ALIGN float sums[kMostThinRows][kThinColumns] = {};
  float part[kMostThinRows][kThinColumns];
  for (int64_t k = 0; k < block.p.k; k += kThinDepth) {
    const Strip left = block.a.Part(0, kMostThinRows, k, kThinDepth);
    for (int64_t r = 0; r < left.count; ++r) LanesAlong<LaneProduct<Product>>(left, r, a[r]);
    constexpr int64_t kBytes = SizeOf(Product::kDType);
    MultiplyDots<Product>({block.b.At(0, k), left.depth * kBytes, block.b.count, a[0], kThinDepth,
                           part[0], kThinColumns, (block.b.item_stride - left.depth) * kBytes},
                          left.count);
    for (int64_t r = 0; r < left.count; ++r) {
      for (int64_t c = 0; c < block.b.count; ++c) sums[r][c] += part[r][c];
    }
  }
  block.Write(sums[0], kThinColumns);
}

// For a few rows of a, and a b whose rows are contiguous.
template <DType kDType>
void MultiplyThinAcross(const GemmBlock& block) {
  constexpr int kTogether = 4;
  const Strip& b = block.b;
  HWY_ALIGN float a[kMostThinRows][kThinDepth + kTogether];
  HWY_ALIGN float sums[kMostThinRows][kThinColumns] = {};
  const int64_t ahead = 2 * kTogether * b.depth_stride * static_cast<int64_t>(SizeOf(kDType));
  for (int64_t first = 0; first < b.depth; first += kThinDepth) {
    const Strip left = block.a.Part(0, kMostThinRows, first, kThinDepth);
    for (int64_t r = 0; r < left.count; ++r) {
      LanesAlong<F32Product>(left, r, a[r]);
      std::fill_n(a[r] + left.depth, kTogether, 0.0F);
    }
    for (int64_t k = 0; k < left.depth; k += kTogether) {
      const char* rows[kTogether];
      PointAtRows(b.At(0, first), b.depth_stride * SizeOf(kDType), k, left.depth, rows);
      for (int64_t c = 0; c < b.count; c += kLanes) {
        Floats values[kTogether];
        for (int i = 0; i < kTogether; ++i) {
          Prefetch(ElementAt(kDType, rows[i], c), ahead);
          values[i] = k + i < left.depth ? LoadAt(kDType, rows[i], c, b.count) : Splat(0);
        }
        for (int64_t r = 0; r < left.count; ++r) {
          Floats sum = hn::Load(kFloats, &sums[r][c]);
          for (int i = 0; i < kTogether; ++i) sum = hn::MulAdd(Splat(a[r][k + i]), values[i], sum);
          hn::Store(sum, kFloats, &sums[r][c]);
        }
      }
    }
  }
  block.Write(sums[0], kThinColumns);
}

using MultiplyGemm = void (*)(const GemmBlock& block);

template <DType kDType>
MultiplyGemm ThinProduct(bool along) {
  return along ? MultiplyThinAlong<WidenedProduct<kDType>> : MultiplyThinAcross<kDType>;
}

// kBf16Pairs promises that the processor has AVX512-BF16.
template <bool kBf16Pairs>
void RunGemm(const backend::GemmParams& p, void* /*scratch*/, Team& team) {
  const bool along = p.b.row_stride == 1;
  const bool thin = p.m <= kMostThinRows && (along || p.b.column_stride == 1);
  MultiplyGemm multiply = !thin                     ? MultiplyGemmBlock<F32Product>
                          : p.dtype == DType::kBf16 ? ThinProduct<DType::kBf16>(along)
                          : p.dtype == DType::kF16  ? ThinProduct<DType::kF16>(along)
                                                    : ThinProduct<DType::kF32>(along);
#if HWY_TARGET == HWY_AVX3
  if (kBf16Pairs && p.dtype == DType::kBf16 && (along || !thin)) {
    multiply = thin ? MultiplyThinAlong<PairedProduct> : MultiplyGemmBlock<PairedProduct>;
  }
#endif
  // No sum depends on the size of a block, so that may follow the number of threads.
  int64_t rows = kGemmRows;
  int64_t columns = thin ? kThinColumns : kGemmColumns;
  const auto tasks = [&] { return p.batch * DivideUp(p.m, rows) * DivideUp(p.n, columns); };
  while (columns > kLeastGemmColumns && tasks() < 3 * team.size() - 2) columns /= 2;
  while (!thin && rows > kLeastGemmRows && tasks() < 3 * team.size() - 2) rows /= 2;
  rows = RoundUp(DivideUp(p.m, DivideUp(p.m, rows)), kOuterRows);
  ForEach(team, tasks(), std::min(p.n, columns) * p.k,
          [&](int64_t task) HWY_ATTR { multiply(GemmBlock(p, task, rows, columns)); });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_GEMM_INL_H_
