// Conversion, arithmetic and activations: three ways to cut tensors of any layout into tiles.
#if defined(REPRISE_CPU_KERNELS_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_MAP_INL_H_
#undef REPRISE_CPU_KERNELS_MAP_INL_H_
#else
#define REPRISE_CPU_KERNELS_MAP_INL_H_
#endif

#include "cpu/kernels/map_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

class Mapping {
 public:
  using Params = backend::MapParams;
  using Offsets = std::array<int64_t, 3>;

  explicit Mapping(const Params& p)
      : shape_(p.shape),
        operands_{&p.y, &p.a, &p.b},
        function_{p.kind, p.activation,
                  p.kind == backend::MapKind::kConvert ? p.a.dtype : p.y.dtype, p.y.dtype},
        loop_(LoopFor(function_)) {}

  void Run(Team& team) {
    const auto& columns = shape_.axes[0];
    if (columns.strides[Params::kY] != 1 || (columns.size < kShortestRow && shape_.rank > 1)) {
      return RunListed(team);
    }
    if (!IsStrided(Params::kA) && !IsStrided(Params::kB)) {
      return RunInTiles(team, kTileSize, std::max<int64_t>(kTileSize / columns.size, 1));
    }
    const backend::Strided<3> given = shape_;
    shape_.PairWithFastestAxisOf(IsStrided(Params::kA) ? Params::kA : Params::kB);
    const auto suits_squares = [&](int operand) {
      return !IsStrided(operand) || shape_.axes[1].strides[operand] == 1;
    };
    if (suits_squares(Params::kA) && suits_squares(Params::kB) &&
        std::min(columns.size, shape_.axes[1].size) >= kSide / 2) {
      return RunInTiles(team, kSide, kSide);
    }
    shape_ = given;
    RunListed(team);
  }

 private:
  static constexpr int64_t kTileSize = 16384;
  static constexpr int64_t kSide = 64;
  static constexpr int64_t kListed = 512;
  // Without masked loads, the end of a row costs as much as this many single elements.
  static constexpr int64_t kShortestRow = HWY_TARGET == HWY_AVX3 ? 8 : 32;

  bool IsStrided(int operand) const { return shape_.axes[0].strides[operand] > 1; }

  MapPlane PlaneAt(int operand, const Offsets& at) const {
    const backend::Elements& elements = *operands_[operand];
    if (elements.data == nullptr) {
      return {ElementAt(DType::kF32, &elements.number, 0), 0, DType::kF32, true};
    }
    return {ElementAt(elements.dtype, elements.data, at[operand]),
            shape_.axes[1].strides[operand] * static_cast<int64_t>(SizeOf(elements.dtype)),
            elements.dtype, shape_.axes[0].strides[operand] == 0};
  }

  // The operands that are strided along a tile's rows are contiguous down its columns.
  void RunInTiles(Team& team, int64_t width, int64_t height) const {
    ForEachTile(team, shape_, width, height,
                [&](const Offsets& at, int64_t rows, int64_t count) HWY_ATTR {
                  MapTile tile = {PlaneAt(Params::kY, at), PlaneAt(Params::kA, at),
                                  PlaneAt(Params::kB, at), rows, count};
                  HWY_ALIGN float squares[2][kSide * kSide];
                  if (IsStrided(Params::kA)) Transpose(Params::kA, tile, tile.a, squares[0]);
                  if (IsStrided(Params::kB)) Transpose(Params::kB, tile, tile.b, squares[1]);
                  loop_(function_, tile);
                });
  }

  // Moves `plane` into `square`, with contiguous rows. Meanwhile it prefetches the next tile.
  void Transpose(int operand, const MapTile& tile, MapPlane& plane, float* square) const {
    const auto size = static_cast<int64_t>(SizeOf(plane.dtype));
    const int64_t column_bytes = shape_.axes[0].strides[operand] * size;
    const int64_t y_bytes = kSide * static_cast<int64_t>(SizeOf(tile.y.dtype));
    HWY_ALIGN float columns[kSide][kSide];
    for (int64_t c = 0; c < RoundUp(tile.count, kLanes); ++c) {
      const char* column = plane.data + std::min(c, tile.count - 1) * column_bytes;
      for (int64_t i = 0; i < kSide * size; i += kCacheLine) {
        Prefetch(column, kSide * column_bytes + i);
      }
      for (int64_t i = 0; i < y_bytes; i += kCacheLine) {
        Prefetch(tile.y.data, c * tile.y.row_bytes + y_bytes + i);
      }
      // Widening from bf16 keeps any 16 bits.
      ForEachVector(tile.rows, [&](int64_t r, int64_t lanes) REPRISE_INLINED {
        hn::Store(LoadLanes(size == 2 ? DType::kBf16 : DType::kF32, column, r, lanes), kFloats,
                  &columns[c][r]);
      });
    }
    for (int64_t r = 0; r < tile.rows; r += kLanes) {
      for (int64_t c = 0; c < tile.count; c += kLanes) {
        TransposeSquare(&columns[c][r], kSide, square + r * kSide + c, kSide);
      }
    }
    plane = {ElementAt(DType::kF32, square, 0), kSide * int64_t{sizeof(float)}, plane.dtype, false};
    for (int64_t r = 0; size == 2 && r < tile.rows; ++r) {
      for (int64_t c = 0; c < tile.count; c += kLanes) {
        const Words bits = hn::BitCast(kWords, hn::Load(kFloats, square + r * kSide + c));
        const Halves halves = hn::DemoteTo(kHalves, hn::BitCast(kInts, hn::ShiftRight<16>(bits)));
        std::memcpy(plane.Row(r) + c * size, &halves, kLanes * sizeof(uint16_t));
      }
    }
  }

  // Where an operand has each element of a tile.
  struct List {
    int64_t offsets[kListed];
    bool repeats, contiguous;
  };

  // A tile is the axes before `cut`, and `steps` indices of that one.
  void MakeList(int operand, int cut, int64_t steps, List& list) const {
    int64_t count = 1;
    list.offsets[0] = 0;
    list.repeats = list.contiguous = true;
    for (int axis = 0; axis <= cut; ++axis) {
      const int64_t stride = shape_.axes[axis].strides[operand];
      const int64_t end = count * (axis == cut ? steps : shape_.axes[axis].size);
      for (int64_t i = count; i < end; ++i) list.offsets[i] = list.offsets[i - count] + stride;
      list.repeats &= end == count || stride == 0;
      list.contiguous &= end == count || stride == count;
      count = end;
    }
  }

  // For short or strided rows. A tile spans several axes, and operands move through buffers.
  void RunListed(Team& team) const {
    int cut = 0;
    int64_t inner = 1;
    while (cut + 1 < shape_.rank && inner * shape_.axes[cut].size <= kListed) {
      inner *= shape_.axes[cut++].size;
    }
    const auto& axis = shape_.axes[cut];
    const int64_t steps = std::min(kListed / inner, axis.size);
    List lists[3];
    for (int operand = 0; operand < 3; ++operand) MakeList(operand, cut, steps, lists[operand]);

    // Tiles follow a's order in memory, so that its cache lines are used in full.
    backend::Strided<3> outer;
    for (int i = cut + 1; i < shape_.rank; ++i) {
      const auto& [size, strides] = shape_.axes[i];
      outer.Add({size, {strides[Params::kA], strides[Params::kY], strides[Params::kB]}});
    }
    const int64_t pieces = DivideUp(axis.size, steps);
    const int64_t others = outer.Count();
    const bool pieces_first = axis.strides[Params::kA] <= outer.axes[0].strides[0];
    ForEachSpan(team, pieces * others, 2 * inner * steps,
                [&](int64_t begin, int64_t end, int) HWY_ATTR {
                  Buffer buffers[3];
                  for (int64_t task = begin; task < end; ++task) {
                    const int64_t first = (pieces_first ? task % pieces : task / others) * steps;
                    Offsets at = OffsetsAt(outer, pieces_first ? task / pieces : task % others);
                    std::swap(at[Params::kY], at[Params::kA]);
                    for (int i = 0; i < 3; ++i) at[i] += first * axis.strides[i];
                    MapListed(at, inner * std::min(steps, axis.size - first), lists, buffers);
                  }
                });
  }

  struct Buffer {
    HWY_ALIGN char bytes[kListed * sizeof(float)];
    // What it holds, which a broadcast operand's next tile may need again.
    const char* source = nullptr;
    int64_t count = 0;
  };

  void MapListed(const Offsets& at, int64_t count, const List* lists, Buffer* buffers) const {
    const auto in_order = [](int64_t i) { return i; };
    const auto listed = [&](int operand) {
      return [offsets = lists[operand].offsets](int64_t i) { return offsets[i]; };
    };
    const auto read = [&](int operand) HWY_ATTR {
      MapPlane plane = PlaneAt(operand, at);
      plane.repeats = lists[operand].repeats;
      if (plane.repeats || lists[operand].contiguous) return plane;
      Buffer& buffer = buffers[operand];
      if (buffer.source != plane.data || buffer.count < count) {
        MoveElements(plane.dtype, plane.data, listed(operand), buffer.bytes, in_order, count);
        buffer.source = plane.data;
        buffer.count = count;
      }
      plane.data = buffer.bytes;
      return plane;
    };
    const MapPlane y = PlaneAt(Params::kY, at);
    MapTile tile = {y, read(Params::kA), read(Params::kB), 1, count};
    if (lists[Params::kY].contiguous) return loop_(function_, tile);
    tile.y.data = buffers[Params::kY].bytes;
    loop_(function_, tile);
    MoveElements(y.dtype, tile.y.data, in_order, y.data, listed(Params::kY), count);
  }

  backend::Strided<3> shape_;
  const backend::Elements* const operands_[3];
  const MapFunction function_;
  const MapLoop loop_;
};

inline void RunMap(const backend::MapParams& p, void* /*scratch*/, Team& team) {
  Mapping(p).Run(team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_MAP_INL_H_
