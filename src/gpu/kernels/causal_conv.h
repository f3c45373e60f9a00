// The causal convolution. Sequences longer than a step are cut into tiles. All that touches a
// sequence's state is a task of its own, so that no tile reads a state that is being written. Only
// the widest windows take a second kernel for the states.
#ifndef REPRISE_GPU_KERNELS_CAUSAL_CONV_H_
#define REPRISE_GPU_KERNELS_CAUSAL_CONV_H_

#include <cstdint>

#include "gpu/kernels/conv_window.h"

namespace reprise::gpu {

inline constexpr int kConvThreads = backend::kConvPiece;
inline constexpr int kScalarStepChannels = 2;  // Of a thread.
inline constexpr int kVectorChannels = 4;
inline constexpr int kWideTileRows = 16;
inline constexpr int kVectorConvWidth = 4;  // The widest windows that a thread holds.
inline constexpr int kScalarConvWidth = 8;

// A thread loads a tile of vectors all at once.
REPRISE_HOST_DEVICE constexpr int VectorTileRows(DType dtype) {
  return dtype == DType::kF32 ? 8 : 16;
}

struct ConvArgs {
  backend::CausalConvParams params;
  backend::SequenceTiles tiles;
};

// Neighbouring blocks take the pieces of one task, each of kConvThreads * `count` channels.
struct ConvPlace {
  __device__ __forceinline__ ConvPlace(const backend::ConvSpec& conv, int count) {
    const auto pieces = static_cast<unsigned>(DivideUp(conv.channels, kConvThreads * count));
    task = static_cast<int>(blockIdx.x / pieces);
    first_channel = static_cast<int>(blockIdx.x % pieces) * kConvThreads * count;
  }

  int task, first_channel;
};

template <class Schedule, class T>
__global__ __launch_bounds__(kConvThreads) void ConvolveStep(const ConvArgs args) {
  const backend::CausalConvParams& params = args.params;
  constexpr int kCount = kScalarStepChannels;
  Schedule::ReleaseNext();
  if (!params.batch.history_is_settled) Schedule::WaitForPrevious();
  const backend::ConvSpec& conv = params.conv;
  const ConvPlace place(conv, kCount);
  const int position = params.batch.positions[place.task];
  const int slot = params.batch.slots[place.task];
  const bool live = position >= 0 && backend::HasSlot(params.batch, slot);
  int channels[kCount];
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    channels[c] = place.first_channel + c * kConvThreads + static_cast<int>(threadIdx.x);
    if (channels[c] >= conv.channels) channels[c] = -1;
  }
  ConvStep<T, kCount> step;
  step.SumHistory(conv, slot, live ? position : 0, channels);

  Schedule::WaitForPrevious();
  T inputs[kCount];
#pragma unroll
  for (int c = 0; c < kCount; ++c) inputs[c] = RowOf<T>(params.x, place.task)[max(channels[c], 0)];
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    if (channels[c] < 0) continue;
    RowOf<T>(params.y, place.task)[channels[c]] =
        live ? step.Output(conv, c, inputs[c]) : FromFloat<T>(position < 0 ? 0 : NotANumber());
    if (live) backend::ConvStateRow(conv, slot, position)[channels[c]] = ToFloat(inputs[c]);
  }
}

template <class Schedule, class T>
__global__ __launch_bounds__(kConvThreads) void ConvolveVectorStep(const ConvArgs args) {
  constexpr int kCount = kVectorChannels;
  const backend::CausalConvParams& params = args.params;
  const backend::ConvSpec& conv = params.conv;
  Schedule::ReleaseNext();
  const ConvPlace place(conv, kCount);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x) * kCount;
  ConvWindow<T, kCount, kVectorConvWidth> window(conv, min(channel, conv.channels - kCount));
  if (!params.batch.history_is_settled) Schedule::WaitForPrevious();
  const int position = params.batch.positions[place.task];
  const int slot = params.batch.slots[place.task];
  const bool live = position >= 0 && backend::HasSlot(params.batch, slot);
  window.LoadState(conv, slot, live ? position : 0);

  Schedule::WaitForPrevious();
  if (channel >= conv.channels) return;
  const auto output = window.Push(window.Load(params.x, place.task), conv.activation);
  window.Store(params.y, place.task, live ? output : window.Blank(position));
  if (live) window.Keep(conv, slot, position);
}

// A sequence's rows, less the padding at both ends. The whole block calls it.
__device__ __forceinline__ backend::RowRange RealRows(const int32_t* positions,
                                                      const backend::RowRange& rows) {
  // Most sequences need no search.
  return rows.size() == 0 || (positions[rows.begin] | positions[rows.end - 1]) >= 0
             ? rows
             : WithoutPadding(positions, rows);
}

// The rows `first`, `first + step` and so on, loaded together since no load could pass a store.
// Those outside `rows` count as padding.
template <class T, int kCount, int kRows>
struct RowGroup {
  __device__ __forceinline__ RowGroup(const backend::CausalConvParams& params,
                                      const backend::RowRange& rows, int first, int step,
                                      int channel) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = min(max(first + i * step, rows.begin), rows.end - 1);
      positions[i] = row == first + i * step ? params.batch.positions[row] : -1;
      inputs[i] = PackOf<T, kCount>::Load(params.x, row, channel);
    }
  }

  int positions[kRows];
  PackOf<T, kCount> inputs[kRows];
};

// Stores a sequence's last inputs in its state, and zeroes the rows of no sequence beside it.
template <class T, int kCount>
__device__ __forceinline__ void AdvanceConvState(const backend::CausalConvParams& params,
                                                 int sequence, const backend::RowRange& real,
                                                 int channel) {
  using Run = PackOf<T, kCount>;
  const backend::RecurrentRows& batch = params.batch;
  const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
  const auto clear = [&](int begin, int end) {
#pragma unroll 1
    for (int row = begin; row < end; ++row) Run{}.Store(params.y, row, channel);
  };
  if (sequence == 0) clear(0, rows.begin);
  if (sequence == batch.sequences - 1) clear(rows.end, batch.rows.rows);
  const int slot = batch.slots[sequence];
  if (!backend::HasSlot(batch, slot)) return;
  constexpr int kTogether = 4;
  int left = params.conv.width;
  for (int last = real.end - 1; last >= real.begin && left > 0; last -= kTogether) {
    const RowGroup<T, kCount, kTogether> group(params, real, last, -1, channel);
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (group.positions[i] < 0 || left == 0) continue;
      float values[kCount];
      group.inputs[i].Widen(kDTypeOf<T>, values);
      PackOf<float, kCount>::Round(DType::kF32, values)
          .Store(backend::ConvStateRow(params.conv, slot, group.positions[i]), channel);
      --left;
    }
  }
}

// Makes the outputs that depend on a sequence's state, and then advances it.
template <class T, int kCount, int kWidth, class Silu>
__device__ __forceinline__ void ConvolveFromState(const backend::CausalConvParams& params,
                                                  int sequence, int channel,
                                                  ConvWindow<T, kCount, kWidth, Silu>& window) {
  const backend::RecurrentRows& batch = params.batch;
  const int slot = batch.slots[sequence];
  const backend::RowRange real =
      RealRows(batch.positions, backend::RowsOfSequence(batch.rows, batch.sequences, sequence));
  if (channel >= params.conv.channels) return;
  if (backend::HasSlot(batch, slot) && real.size() > 0) {
    window.LoadState(params.conv, slot, batch.positions[real.begin]);
    constexpr int kTogether = kVectorConvWidth - 1;
    int left = params.conv.width - 1;
#pragma unroll 1
    for (int first = real.begin; first < real.end && left > 0; first += kTogether) {
      const RowGroup<T, kCount, kTogether> group(params, real, first, 1, channel);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (group.positions[i] < 0 || left == 0) continue;
        window.Store(params.y, first + i, window.Push(group.inputs[i], params.conv.activation));
        --left;
      }
    }
  }
  AdvanceConvState<T, kCount>(params, sequence, real, channel);
}

// The first tasks are the sequences' states. In the others a thread slides its window down a tile.
template <class Schedule, class Silu, class T, int kCount, int kWidth>
__global__ __launch_bounds__(kConvThreads) void ConvolveTile(const ConvArgs args) {
  const backend::CausalConvParams& params = args.params;
  using Run = PackOf<T, kCount>;
  constexpr int kTogether = 8;
  static_assert(kWidth <= kTogether);
  constexpr int kRows = VectorTileRows(kDTypeOf<T>);
  Schedule::ReleaseNext();
  const ConvPlace place(params.conv, kCount);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x) * kCount;
  const int tile_number = place.task - params.batch.sequences;
  if constexpr (kCount > 1) {
    // Memory would idle until the taps and the tile's rows are known. These are the rows if all the
    // tiles before are full.
    const int64_t row = int64_t{tile_number} * kRows + threadIdx.x;
    const int columns = min(kConvThreads * kCount, params.conv.channels - place.first_channel);
    if (threadIdx.x < kRows && row >= 0 && row < params.batch.rows.rows) {
      Schedule::Prefetch(RowOf<T>(params.x, row) + place.first_channel,
                         columns * static_cast<int>(sizeof(T)));
    }
  }
  ConvWindow<T, kCount, kWidth, Silu> window(params.conv,
                                             min(channel, params.conv.channels - kCount));
  // Without starts, finding a tile reads no memory.
  const bool equal_lengths = params.batch.rows.starts == nullptr;
  backend::SequenceTiles::Tile tile = {};
  if (equal_lengths && tile_number >= 0) tile = args.tiles.Find(tile_number);

  Schedule::WaitForPrevious();
  if (tile_number < 0) {
    ConvolveFromState(params, place.task, channel, window);
    return;
  }
  if (!equal_lengths) tile = args.tiles.Find(tile_number);
  if (tile.items == 0 || channel >= params.conv.channels) return;
  const int32_t* const positions = params.batch.positions;
  const int slot = params.batch.slots[tile.sequence];
  const bool has_slot = backend::HasSlot(params.batch, slot);
  const int begin = tile.rows.begin + tile.first_item;
  const int end = begin + tile.items;
  if constexpr (kCount > 1) {
    if (tile.items == kRows && tile.first_item >= kWidth - 1 &&
        window.template SlideOverRealRows<kRows>(params, begin, has_slot)) {
      return;
    }
  }
  int first = begin;
  while (first < end && positions[first] < 0) ++first;
  // These first real rows are left to ConvolveFromState.
  int skipped = window.LoadHistory(params, first < end ? tile.rows.begin : begin,
                                   min(first, end - 1), first < end ? positions[first] : 0);
#pragma unroll 1
  for (int row = begin; row < end; row += kTogether) {
    Run inputs[kTogether];
    int signs = 0;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      inputs[i] = window.Load(params.x, min(row + i, end - 1));
      signs |= positions[min(row + i, end - 1)];
    }
    if (has_slot && signs >= 0) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const Run output = window.Push(inputs[i], params.conv.activation);
        if (i >= skipped && row + i < end) window.Store(params.y, row + i, output);
      }
      skipped = 0;
      continue;
    }
#pragma unroll 1
    for (int i = row; i < min(row + kTogether, end); ++i) {
      if (!has_slot || positions[i] < 0) {
        window.Store(params.y, i, window.Blank(positions[i]));
        continue;
      }
      const Run output = window.Push(window.Load(params.x, i), params.conv.activation);
      if (skipped == 0) window.Store(params.y, i, output);
      skipped = max(skipped - 1, 0);
    }
  }
}

// For any width. A thread holds the sums of a tile's real rows, from the last. It walks back
// through their inputs, while the taps move along the sums.
template <class Schedule>
__global__ __launch_bounds__(kConvThreads) void ConvolveWide(const ConvArgs args) {
  const backend::CausalConvParams& params = args.params;
  const backend::ConvSpec& conv = params.conv;
  const int32_t* const positions = params.batch.positions;
  // AdvanceConvStates starts only once the arguments are settled, and reads them while this runs.
  Schedule::WaitForPrevious();
  Schedule::ReleaseNext();
  const ConvPlace place(conv, 1);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x);
  const backend::SequenceTiles::Tile tile = args.tiles.Find(place.task);
  if (tile.items == 0 || channel >= conv.channels) return;
  const int slot = params.batch.slots[tile.sequence];
  const int begin = tile.rows.begin + tile.first_item;
  const auto store = [&](int row, float value) {
    StoreAs(params.dtype, params.y.data, row * params.y.stride + channel, value);
  };
  int count = 0;
  int last = begin;
  for (int row = begin; row < begin + tile.items; ++row) {
    if (positions[row] >= 0 && backend::HasSlot(params.batch, slot)) {
      ++count;
      last = row;
    } else {
      store(row, positions[row] < 0 ? 0 : NotANumber());
    }
  }
  if (count == 0) return;

  const int position = positions[last];
  float sums[kWideTileRows] = {};
  float taps[kWideTileRows] = {};
  unsigned reached = 0;  // A bit for each sum whose window holds the input.
  for (int back = 0, row = last; back < count + conv.width - 1 && back <= position; ++back) {
    const float input = row >= tile.rows.begin
                            ? LoadAs(params.dtype, params.x.data, row * params.x.stride + channel)
                            : backend::ConvStateRow(conv, slot, position - back)[channel];
    row = PreviousRow(positions, tile.rows.begin, row);
#pragma unroll
    for (int i = kWideTileRows - 1; i > 0; --i) taps[i] = taps[i - 1];
    taps[0] =
        LoadAs(params.dtype, conv.weight, channel * conv.width + max(conv.width - 1 - back, 0));
    reached = 2 * reached + (back < conv.width ? 1 : 0);
#pragma unroll
    for (int i = 0; i < kWideTileRows; ++i) {
      if ((reached >> i & 1) != 0) sums[i] = fmaf(taps[i], input, sums[i]);
    }
  }
  const float bias = conv.bias == nullptr ? 0 : LoadAs(params.dtype, conv.bias, channel);
  for (int row = last; row >= begin; row = PreviousRow(positions, begin, row)) {
    store(row, backend::Activate(conv.activation, sums[0] + bias));
#pragma unroll
    for (int i = 1; i < kWideTileRows; ++i) sums[i - 1] = sums[i];
  }
}

// Follows ConvolveWide.
template <class Schedule, class T>
__global__ __launch_bounds__(kConvThreads) void AdvanceConvStates(const ConvArgs args) {
  const backend::CausalConvParams& params = args.params;
  Schedule::ReleaseNext();
  const backend::RecurrentRows& batch = params.batch;
  const ConvPlace place(params.conv, 1);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x);
  Schedule::WaitForPrevious();
  const backend::RowRange real =
      RealRows(batch.positions, backend::RowsOfSequence(batch.rows, batch.sequences, place.task));
  if (channel < params.conv.channels) AdvanceConvState<T, 1>(params, place.task, real, channel);
}

inline bool ConvTakesVectors(const backend::CausalConvParams& params) {
  const auto element = static_cast<int64_t>(SizeOf(params.dtype));
  const backend::ConvSpec& conv = params.conv;
  return conv.width <= kVectorConvWidth &&
         (conv.activation == ops::Activation::kNone || conv.activation == ops::Activation::kSilu) &&
         IsVectorAligned(conv.weight, conv.channels * element) && IsVectorAligned(conv.bias) &&
         IsVectorAligned(conv.states, conv.slot_stride * int64_t{sizeof(float)}) &&
         HasVectorRows(params.dtype, conv.channels, {params.x, params.y});
}

// Taller tiles spend less on filling their windows, while there are enough to fill the device.
inline int ConvTileRows(const backend::CausalConvParams& params, const DeviceProperties& device) {
  if (params.conv.width > kScalarConvWidth) return kWideTileRows;
  if (ConvTakesVectors(params)) return VectorTileRows(params.dtype);
  const int64_t share =
      int64_t{params.batch.rows.rows} * params.conv.channels / device.multiprocessors;
  return share >= 100000 ? 32 : share >= 5000 ? 16 : 8;
}

template <class Schedule, class Silu, class T>
backend::Result LaunchConvOf(const ConvArgs& args, void* stream) {
  const backend::CausalConvParams& params = args.params;
  const int sequences = params.batch.sequences;
  const auto launch = [&](void (*kernel)(ConvArgs), int64_t tasks, int count) {
    const int64_t blocks = tasks * DivideUp(params.conv.channels, kConvThreads * count);
    return Schedule::Launch(kernel, {GridFor(blocks), kConvThreads}, stream, args);
  };
  const bool vectors = ConvTakesVectors(params);
  if (backend::IsDecodeStep(params.batch)) {
    return vectors ? launch(&ConvolveVectorStep<Schedule, T>, sequences, kVectorChannels)
                   : launch(&ConvolveStep<Schedule, T>, sequences, kScalarStepChannels);
  }
  const int64_t tiles = args.tiles.count();
  if (params.conv.width > kScalarConvWidth) {
    REPRISE_GPU_TRY(launch(&ConvolveWide<Schedule>, tiles, 1));
    return launch(&AdvanceConvStates<Schedule, T>, sequences, 1);
  }
  return vectors
             ? launch(&ConvolveTile<Schedule, Silu, T, kVectorChannels, kVectorConvWidth>,
                      sequences + tiles, kVectorChannels)
             : launch(&ConvolveTile<Schedule, Silu, T, 1, kScalarConvWidth>, sequences + tiles, 1);
}

template <class Schedule, class Silu>
backend::Result LaunchCausalConv(const backend::CausalConvParams& params,
                                 const backend::KernelContext& context) {
  const ConvArgs args = {
      params,
      {params.batch.rows, params.batch.sequences, 1, ConvTileRows(params, *context.properties)}};
  return VisitFloatType(params.dtype, [&](auto element) {
    return LaunchConvOf<Schedule, Silu, decltype(element)>(args, context.stream);
  });
}

template <class Schedule, class Silu = PortableSilu>
void AddCausalConv(backend::KernelTable& table) {
  table.causal_conv = {&LaunchCausalConv<Schedule, Silu>, &RunsOn<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_CAUSAL_CONV_H_
