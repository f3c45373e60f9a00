// A conversion whose two sides run along different axes. It passes through a tile in shared memory,
// so that both its reads and its writes are of whole cache lines.
#ifndef REPRISE_GPU_KERNELS_TENSOR_TRANSPOSE_H_
#define REPRISE_GPU_KERNELS_TENSOR_TRANSPOSE_H_

#include <cstdint>

#include "gpu/kernels/tensor/map.h"

namespace reprise::gpu::tensor {

inline constexpr int kTileSide = 64;
inline constexpr int kTileThreads = 256;

// One side's view of the two tiled axes.
struct TileSide {
  int64_t length;  // Of its own fast axis.
  int64_t stride, line_stride;
  bool wide;
};

template <class From, class To>
struct TransposeArgs {
  Conversion<From, To> conversion;
  TileSide y, x;
  Divisor y_tiles, x_tiles;
  Locator<3> planes;
};

// The packs of a tile that one thread reads or writes.
template <int kCount>
struct TileShare {
  static constexpr int kLinePacks = kTileSide / kCount;
  static constexpr int kPacks = kTileSide * kLinePacks / kTileThreads;

  __device__ static int Column() { return static_cast<int>(threadIdx.x) % kLinePacks * kCount; }
  __device__ static int Line(int pack) {
    return static_cast<int>(threadIdx.x) / kLinePacks + pack * (kTileThreads / kLinePacks);
  }
};

// Padded by one word, so that a column spreads over the banks.
template <class To>
using Tile = To[kTileSide][kTileSide + 4 / sizeof(To)];

// In both, `columns` and `lines` are how much of the tile exists.
template <int kCount, class From, class To>
__device__ __forceinline__ void ReadTile(const TransposeArgs<From, To>& args, int64_t corner,
                                         int columns, int lines, Tile<To>& tile) {
  using Share = TileShare<kCount>;
  Pack<From, kCount> packs[Share::kPacks] = {};
  corner += Share::Column() * args.x.stride;
#pragma unroll
  for (int i = 0; i < Share::kPacks; ++i) {
    if (Share::Column() >= columns || Share::Line(i) >= lines) continue;
    packs[i] = Pack<From, kCount>::Load(args.conversion.x.data,
                                        corner + Share::Line(i) * args.x.line_stride);
  }
#pragma unroll
  for (int i = 0; i < Share::kPacks; ++i) {
    const Pack<To, kCount> converted = args.conversion.Converted(packs[i]);
#pragma unroll
    for (int e = 0; e < kCount; ++e) tile[Share::Line(i)][Share::Column() + e] = converted[e];
  }
}

template <int kCount, class From, class To>
__device__ __forceinline__ void WriteTile(const TransposeArgs<From, To>& args, int64_t corner,
                                          int columns, int lines, const Tile<To>& tile) {
  using Share = TileShare<kCount>;
  corner += Share::Column() * args.y.stride;
#pragma unroll
  for (int i = 0; i < Share::kPacks; ++i) {
    const auto pack =
        Pack<To, kCount>::Of([&](int e) { return tile[Share::Column() + e][Share::Line(i)]; });
    if (Share::Column() >= columns || Share::Line(i) >= lines) continue;
    pack.Store(args.conversion.y.data, corner + Share::Line(i) * args.y.line_stride);
  }
}

template <class Schedule, class From, class To>
__global__ __launch_bounds__(kTileThreads) void TransposeTiles(const TransposeArgs<From, To> args) {
  __shared__ Tile<To> tile;
  Schedule::ReleaseNext();
  int64_t plane = blockIdx.x;
  const int64_t y_start = args.y_tiles.Split(plane) * kTileSide;
  const int64_t x_start = args.x_tiles.Split(plane) * kTileSide;
  const auto y_count = static_cast<int>(min(args.y.length - y_start, int64_t{kTileSide}));
  const auto x_count = static_cast<int>(min(args.x.length - x_start, int64_t{kTileSide}));
  int64_t offsets[3];
  args.planes.Find(plane, offsets);
  const int64_t source =
      offsets[backend::MapParams::kA] + x_start * args.x.stride + y_start * args.x.line_stride;
  const int64_t target =
      offsets[backend::MapParams::kY] + y_start * args.y.stride + x_start * args.y.line_stride;

  Schedule::WaitForPrevious();
  if (args.x.wide) {
    ReadTile<kVectorSize<From>>(args, source, x_count, y_count, tile);
  } else {
    ReadTile<1>(args, source, x_count, y_count, tile);
  }
  __syncthreads();
  if (args.y.wide) {
    WriteTile<kVectorSize<To>>(args, target, y_count, x_count, tile);
  } else {
    WriteTile<1>(args, target, y_count, x_count, tile);
  }
}

// `shape` has the side's fast axis first.
inline TileSide TileSideOf(const backend::Strided<3>& shape, int operand,
                           const backend::Elements& elements) {
  const auto count = static_cast<int>(sizeof(uint4) / SizeOf(elements.dtype));
  const int64_t length = shape.axes[0].size;
  return {length, shape.axes[0].strides[operand], shape.axes[1].strides[operand],
          length % count == 0 && LiesInPacks(shape, operand, elements, count)};
}

template <class Schedule, class From, class To>
backend::Result LaunchConversion(const backend::MapParams& p,
                                 const backend::KernelContext& context) {
  const Conversion<From, To> conversion = {p.y, p.a};
  backend::Strided<3> shape = p.shape;
  // A tile of a short axis would be mostly empty, and the cache serves its few lines well.
  constexpr int64_t kLeastSide = kTileSide / 2;
  if (!shape.PairWithFastestAxisOf(backend::MapParams::kA) ||
      std::min(shape.axes[0].size, shape.axes[1].size) < kLeastSide) {
    return LaunchSweep<Schedule>(conversion, p.shape, MapsInPacks(p, conversion.kWide), context);
  }
  const TileSide y = TileSideOf(shape, backend::MapParams::kY, p.y);
  std::swap(shape.axes[0], shape.axes[1]);
  const TileSide x = TileSideOf(shape, backend::MapParams::kA, p.a);
  const auto y_tiles = DivideUp<int64_t>(y.length, kTileSide);
  const auto x_tiles = DivideUp<int64_t>(x.length, kTileSide);
  return Schedule::Launch(&TransposeTiles<Schedule, From, To>,
                          {static_cast<unsigned>(y_tiles * x_tiles * shape.Count(2)), kTileThreads},
                          context.stream,
                          TransposeArgs<From, To>{conversion, y, x, Divisor::Of(y_tiles),
                                                  Divisor::Of(x_tiles), Locator<3>(shape, 2)});
}

template <class Schedule>
backend::Result LaunchMap(const backend::MapParams& p, const backend::KernelContext& context) {
  return VisitBits(p.y.dtype, [&](auto to) {
    using To = decltype(to);
    if (p.kind != backend::MapKind::kConvert) {
      const bool wide = MapsInPacks(p, Arithmetic<To>::kWide);
      const Arithmetic<To> arithmetic = {p.y, MapOperand::Of(p, backend::MapParams::kA, p.a),
                                         MapOperand::Of(p, backend::MapParams::kB, p.b), p.kind,
                                         p.activation};
      return LaunchSweep<Schedule>(arithmetic, p.shape, wide, context);
    }
    return VisitBits(p.a.dtype, [&](auto from) {
      return LaunchConversion<Schedule, decltype(from), To>(p, context);
    });
  });
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_TRANSPOSE_H_
