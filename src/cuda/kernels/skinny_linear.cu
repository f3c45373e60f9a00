// Linear for a few rows, on tensor cores.
//
// Like the matrix-vector kernel, it uses many small blocks that load whole weight rows into
// registers before their input exists. A product may take its inputs in any order, so the loaded
// pieces serve as the instruction's operands as they are. The norm and epilogue are fused in.
#include <algorithm>
#include <cstdint>

#include "cuda/kernels/skinny_linear.h"
#include "cuda/kernels/tensor_dot.h"
#include "cuda/kernels/tuned_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kSkinnyOutputs = 16;  // A block's weight rows. With a gate, eight of each kind.
constexpr int kRowsPerProduct = 8;  // Of x.
constexpr int kMostWarps = 16;

// For a warp that takes short pieces of many rows.
struct LoadsAhead : Overlapped {
  template <class Unit>
  __device__ static Unit LoadStreaming(const Unit* source) {
    return LoadStreamingAhead(source);
  }
};

// A warp's run from each of the block's weight rows. Four lanes share a row, with kLoads pieces
// each.
template <class Piece, int kLoads>
struct WeightRun {
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int low_row, int high_row,
                                       int first, int pieces) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      // One beyond the row's end repeats the last, and meets an input of zero.
      const int index = min(first + 4 * i + static_cast<int>(threadIdx.x) % 4, pieces - 1);
      low[i].template Load<LoadsAhead>(matrix, low_row, index);
      high[i].template Load<LoadsAhead>(matrix, high_row, index);
    }
  }

  Piece low[kLoads], high[kLoads];
  uint4 gain;  // Lane l has the run's vector l of the norm's weight.
};

// A warp's sums for eight rows of x.
template <class Piece, bool kNorm>
struct SkinnySums {
  using T = typename Piece::Element;

  template <int kLoads>
  __device__ __forceinline__ void Add(const WeightRun<Piece, kLoads>& run, const T* x, int first,
                                      int pieces, bool plus_one) {
    const int quarter = static_cast<int>(threadIdx.x) % 4;
    InputPiece<Piece> inputs[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int index = first + 4 * i + quarter;
      if (index < pieces) inputs[i].template Load<Overlapped>(x, index);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      constexpr bool kScaled = !kIsPlain<Piece> && !kIsPacked<Piece>;
      float unscaled[4] = {};
#pragma unroll
      for (int part = 0; part < kInputVectors<Piece>; ++part) {
        uint4 v = inputs[i].vectors[part];
        if constexpr (kNorm) {
          MultiplyRows<T>(squares, v, {}, v);  // The squares are the diagonal of x * x^T.
          const int holder = (4 * i + quarter) * kInputVectors<Piece> + part;
          const auto scaled = [&](unsigned pair, unsigned gain) {
            return TimesGain(pair, __shfl_sync(~0U, gain, holder), plus_one);
          };
          v = {scaled(v.x, run.gain.x), scaled(v.y, run.gain.y), scaled(v.z, run.gain.z),
               scaled(v.w, run.gain.w)};
        }
        MultiplyRows<T>(kScaled ? unscaled : products, PairsOf(run.low[i], part),
                        PairsOf(run.high[i], part), v);
      }
#pragma unroll
      for (int e = 0; kScaled && e < 4; ++e) {
        products[e] = fmaf(unscaled[e], (e < 2 ? run.low[i] : run.high[i]).scale(), products[e]);
      }
    }
  }

  float products[4] = {};
  float squares[4] = {};
};

template <int kRows>
struct WarpResults {
  float sums[kRows][kSkinnyOutputs + 4];  // The padding spreads the writes over the banks.
  float squares[kRows];
};

// Each kRows of x take a block, next to those that read the same weights.
template <class Piece, int kRows, int kLoads, bool kNorm>
__global__ __launch_bounds__(kMostWarps* kGroupLanes) void SkinnyLinear(
    const __grid_constant__ LinearLaunch launch) {
  using T = typename Piece::Element;
  constexpr int kProducts = kRows / kRowsPerProduct;
  WarpResults<kRows>* const results = &DynamicShared<WarpResults<kRows>>();
  Overlapped::ReleaseNext();
  const backend::LinearParams& params = launch.params;
  const backend::MatmulParams& matmul = params.matmul;
  const bool gated = params.epilogue.gated;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int lane = thread % kGroupLanes;
  const unsigned bands =
      kIsPlain<Piece> || kProducts == 1 ? 1 : DivideUp(static_cast<int>(matmul.rows), kRows);
  const int first_row = static_cast<int>(blockIdx.x % bands) * kRows;
  const int rows = min(static_cast<int>(matmul.rows) - first_row, kRows);
  const int pieces = static_cast<int>(matmul.inputs) / Piece::kSize;
  const int width = static_cast<int>(matmul.outputs) >> (gated ? 1 : 0);
  const int column_bits = gated ? 3 : 4;
  const int first_column = static_cast<int>(blockIdx.x / bands) << column_bits;
  const TileRows tile = TileAt<kSkinnyOutputs>(0, first_column, width, gated);
  const int own_column = thread & ((1 << column_bits) - 1);
  const int column = min(first_column + own_column, width - 1);
  PackedRowTail<T, 1> tails[2] = {};
  if (kIsPacked<Piece> && thread >> column_bits < rows) {
    tails[0].template Load<Overlapped>(launch.matrix, column);
    if (gated) tails[1].template Load<Overlapped>(launch.matrix, width + column);
  }
  WeightRun<Piece, kLoads> run;
  const auto load = [&](int start) {
    run.Load(launch.matrix, tile.At<kSkinnyOutputs>(lane / 4),
             tile.At<kSkinnyOutputs>(lane / 4 + 8), start, pieces);
    if constexpr (kNorm) {
      constexpr int kVectors = kInputVectors<Piece>;
      run.gain = Overlapped::LoadShared(static_cast<const uint4*>(params.norm.weight) +
                                        min(start * kVectors + lane, pieces * kVectors - 1));
    }
  };
  int first = thread / kGroupLanes * 4 * kLoads;
  load(first);
  Epilogue<T> epilogue;
  epilogue.LoadBias(params.epilogue, column, width);

  Overlapped::WaitForPrevious();
  int row = thread >> column_bits;
  if (row < rows) epilogue.LoadResidual(params.epilogue, first_row + row, column);
  SkinnySums<Piece, kNorm> sums[kProducts];
  while (true) {
#pragma unroll
    for (int p = 0; p < kProducts; ++p) {
      sums[p].Add(run,
                  RowOf<T>(matmul.x, first_row + min(p * kRowsPerProduct + lane / 4, rows - 1)),
                  first, pieces, params.norm.weight_offset != 0);
    }
    first += threads / kGroupLanes * 4 * kLoads;
    if (first >= pieces) break;
    load(first);
  }

  WarpResults<kRows>& own = results[thread / kGroupLanes];
#pragma unroll
  for (int p = 0; p < kProducts; ++p) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      own.sums[p * kRowsPerProduct + lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] =
          sums[p].products[i];
    }
    if (kNorm && lane % 4 == lane / 8) {
      own.squares[p * kRowsPerProduct + lane / 4] =
          lane / 4 % 2 == 0 ? sums[p].squares[0] : sums[p].squares[1];
    }
  }
  __syncthreads();
  if (first_column + own_column >= width) return;
  while (row < rows) {
    float exceptions[2] = {};
    if constexpr (kIsPacked<Piece>) {
      const GainedInput<T> input = {RowOf<T>(matmul.x, first_row + row), kNorm,
                                    static_cast<const T*>(params.norm.weight),
                                    params.norm.weight_offset};
      tails[0].LoadInputs(input);
      if (gated) tails[1].LoadInputs(input);
      exceptions[0] = tails[0].Exceptions(input);
      if (gated) exceptions[1] = tails[1].Exceptions(input);
    }
    float totals[2] = {};  // The second counts only with a gate.
    float squares = 0;
#pragma unroll 4
    for (int warp = 0; warp < threads / kGroupLanes; ++warp) {
      totals[0] += results[warp].sums[row][own_column];
      totals[1] += results[warp].sums[row][own_column | 8];
      if constexpr (kNorm) squares += results[warp].squares[row];
    }
#pragma unroll
    for (int i = 0; kIsPacked<Piece> && i < 2; ++i) {
      totals[i] = fmaf(totals[i], tails[i].scale(), exceptions[i]);
    }
    const float scale =
        kNorm ? rsqrtf(__fdividef(squares, static_cast<float>(matmul.inputs)) + params.norm.epsilon)
              : 1;
    epilogue.Store(params.epilogue, totals[0] * scale, totals[1] * scale, matmul.y_dtype,
                   matmul.y.data, (first_row + row) * matmul.y.stride + column);
    row += threads >> column_bits;
    if (row < rows) epilogue.LoadResidual(params.epilogue, first_row + row, column);
  }
}

// A lane holds kVectors vectors of x for each eight rows.
template <class Piece, int kRows, int kVectors>
backend::Result LaunchSkinnyRows(const LinearLaunch& launch,
                                 const backend::KernelContext& context) {
  constexpr int kLoads = kVectors / kInputVectors<Piece>;
  const backend::MatmulParams& matmul = launch.params.matmul;
  const int blocks = DivideUp(static_cast<int>(matmul.outputs), kSkinnyOutputs) *
                     DivideUp(static_cast<int>(matmul.rows), kRows);
  const int runs = DivideUp(static_cast<int>(matmul.inputs) / Piece::kSize, 4 * kLoads);
  // Several blocks on a multiprocessor keep its loads going, but a short matrix has too few.
  const int most = blocks <= context.properties->multiprocessors ? kMostWarps : kMostWarps / 2;
  const int warps = DivideUp(runs, DivideUp(runs, most));
  LaunchShape shape = {static_cast<unsigned>(blocks), warps * kGroupLanes};
  shape.shared_bytes = warps * sizeof(WarpResults<kRows>);
  shape.split = SplitFor(matmul);
  auto kernel = &SkinnyLinear<Piece, kRows, kLoads, false>;
  if constexpr (std::is_same_v<typename Piece::Element, BFloat16>) {
    if (launch.params.norm.kind != ops::NormKind::kNone) {
      kernel = &SkinnyLinear<Piece, kRows, kLoads, true>;
    }
  }
  return Overlapped::Launch(kernel, shape, context.stream, launch);
}

// Every block reads all of x, so many long rows cost more than the weights do.
int64_t MostSkinnyRows(const LinearLaunch& launch) {
  const backend::MatmulParams& matmul = launch.params.matmul;
  // Without a plain copy, the rest must first decode the weight into scratch.
  if (matmul.weight == nullptr) return 4 * kSkinnyRows;
  return launch.matrix.present() || matmul.inputs <= 3072 ? kSkinnyRows : kRowsPerProduct;
}

}  // namespace

bool AcceptsSkinnyLinear(const LinearLaunch& launch, const DeviceProperties& device) {
  const backend::MatmulParams& matmul = launch.params.matmul;
  const backend::NormSpec& norm = launch.params.norm;
  // The norm's weight meets x before its scale does, which f16 has no range for.
  const bool fits_norm =
      norm.kind == ops::NormKind::kNone || (matmul.dtype == DType::kBf16 && FitsTimesGain(norm));
  return Overlapped::RunsOn(device) && matmul.rows <= MostSkinnyRows(launch) && fits_norm &&
         FitsPieces(launch) && FitsTensorCores(matmul.dtype, launch.matrix);
}

backend::Result LaunchSkinnyLinear(const LinearLaunch& launch,
                                   const backend::KernelContext& context) {
  const backend::MatmulParams& matmul = launch.params.matmul;
  const auto launch_pieces = [&](auto piece) {
    using Piece = decltype(piece);
    return matmul.rows <= kRowsPerProduct
               ? LaunchSkinnyRows<Piece, kRowsPerProduct, 8>(launch, context)
               : LaunchSkinnyRows<Piece, kSkinnyRows, 4>(launch, context);
  };
  return VisitHalfType(matmul.dtype, [&](auto element) {
    using T = decltype(element);
    return launch.matrix.present() ? VisitEncodedPiece<T>(launch.matrix.format, launch_pieces)
                                   : launch_pieces(PlainPiece<T>{});
  });
}

}  // namespace reprise::gpu
