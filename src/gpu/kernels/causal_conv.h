// The causal convolution. A decode step is one kernel. Longer sequences take one for the outputs,
// and then one for the states, which the first is still reading.
#ifndef REPRISE_GPU_KERNELS_CAUSAL_CONV_H_
#define REPRISE_GPU_KERNELS_CAUSAL_CONV_H_

#include <cstdint>

#include "gpu/kernels/recurrent_parts.h"

namespace reprise::gpu {

inline constexpr int kConvThreads = backend::kConvPiece;
inline constexpr int kConvStepChannels = 4;  // Of a thread.
inline constexpr int kConvTileRows = 16;
inline constexpr int kVectorConvWidth = 4;  // The widest windows that a thread holds.
inline constexpr int kScalarConvWidth = 8;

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
__global__ __launch_bounds__(kConvThreads) void ConvolveStep(
    const backend::CausalConvParams params) {
  constexpr int kCount = kConvStepChannels;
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

// The row before `row` that is not padding, or one below `begin`.
__device__ __forceinline__ int PreviousRow(const int32_t* positions, int begin, int row) {
  --row;
  while (row >= begin && positions[row] < 0) --row;
  return row;
}

// A thread's window of kWidth taps over kCount channels. A narrower convolution gets leading taps
// that are left out of its sums.
template <class T, int kCount, int kWidth>
class ConvWindow {
 public:
  using Run = ElementRun<T, kCount>;

  __device__ __forceinline__ ConvWindow(const backend::ConvSpec& conv, int channel)
      : channel_(channel), unused_(kWidth - conv.width) {
    const T* const weight = static_cast<const T*>(conv.weight) + channel * conv.width;
    if (unused_ == 0) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const Run run = reinterpret_cast<const Run*>(weight)[i];
#pragma unroll
        for (int e = 0; e < kCount; ++e) {
          taps_[(i * kCount + e) % kWidth][(i * kCount + e) / kWidth] = ToFloat(run.elements[e]);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < kWidth * kCount; ++i) {
        const int tap = max(i / kCount - unused_, 0);
        taps_[i / kCount][i % kCount] = ToFloat(weight[i % kCount * conv.width + tap]);
      }
    }
    bias_ = conv.bias == nullptr ? Run{} : static_cast<const Run*>(conv.bias)[channel / kCount];
  }

  // Fills the window with what precedes `row`, in a sequence whose rows start at `begin`.
  __device__ __forceinline__ void LoadHistory(const backend::CausalConvParams& params, int slot,
                                              int begin, int row, int position) {
    int sources[kWidth];
#pragma unroll
    for (int back = 1; back < kWidth; ++back) {
      if (back < params.conv.width) row = PreviousRow(params.batch.positions, begin, row);
      sources[back] = row;
    }
    Run runs[kWidth];
#pragma unroll
    for (int back = 1; back < kWidth; ++back)
      runs[back] = Load(params.x, max(sources[back], begin));
#pragma unroll
    for (int back = 1; back < kWidth; ++back) {
      const bool exists = back < params.conv.width && back <= position;
      float(&inputs)[kCount] = history_[kWidth - 1 - back];
#pragma unroll
      for (int c = 0; c < kCount; ++c) inputs[c] = exists ? ToFloat(runs[back].elements[c]) : 0;
      if (!exists || sources[back] >= begin) continue;
      const float* const kept = backend::ConvStateRow(params.conv, slot, position - back);
#pragma unroll
      for (int c = 0; c < kCount; ++c) inputs[c] = kept[channel_ + c];
    }
  }

  __device__ __forceinline__ Run Load(const backend::Rows& rows, int row) const {
    return *reinterpret_cast<const Run*>(RowOf<T>(rows, row) + channel_);
  }

  // Slides on by one input, and gives its output.
  __device__ __forceinline__ Run Push(const Run& input, ops::Activation activation) {
    Run output;
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      const float newest = ToFloat(input.elements[c]);
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kWidth - 1; ++i) {
        if (i >= unused_) sum = fmaf(taps_[i][c], history_[i][c], sum);
        history_[i][c] = i + 2 < kWidth ? history_[(i + 1) % (kWidth - 1)][c] : newest;
      }
      sum = fmaf(taps_[kWidth - 1][c], newest, sum + ToFloat(bias_.elements[c]));
      if (activation == ops::Activation::kSilu) {
        sum = FastSilu(sum);
      } else if (kCount == 1) {
        sum = backend::Activate(activation, sum);
      }
      output.elements[c] = FromFloat<T>(sum);
    }
    return output;
  }

 private:
  int channel_, unused_;
  float taps_[kWidth][kCount];
  float history_[kWidth - 1][kCount];
  Run bias_;
};

REPRISE_HOST_DEVICE inline backend::SequenceTiles ConvTiles(const backend::RecurrentRows& batch) {
  return {batch.rows, batch.sequences, 1, kConvTileRows};
}

// A thread slides its window down a tile of rows. With vectors, the only activation is SiLU.
template <class Schedule, class T, int kCount, int kWidth>
__global__ __launch_bounds__(kConvThreads) void ConvolveTile(
    const backend::CausalConvParams params) {
  constexpr int kTogether = 8;
  using Run = ElementRun<T, kCount>;
  Schedule::ReleaseNext();
  const ConvPlace place(params.conv, kCount);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x) * kCount;
  ConvWindow<T, kCount, kWidth> window(params.conv, min(channel, params.conv.channels - kCount));

  Schedule::WaitForPrevious();
  const backend::SequenceTiles::Tile tile = ConvTiles(params.batch).Find(place.task);
  if (tile.items == 0 || channel >= params.conv.channels) return;
  const int32_t* const positions = params.batch.positions;
  const int slot = params.batch.slots[tile.sequence];
  const bool has_slot = backend::HasSlot(params.batch, slot);
  const int begin = tile.rows.begin + tile.first_item;
  const int end = begin + tile.items;
  int first = begin;
  while (first < end && positions[first] < 0) ++first;
  window.LoadHistory(params, slot, first < end ? tile.rows.begin : begin, min(first, end - 1),
                     has_slot && first < end ? positions[first] : 0);
#pragma unroll 1
  for (int row = begin; row < end; row += kTogether) {
    Run inputs[kTogether];
    int places[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      inputs[i] = window.Load(params.x, min(row + i, end - 1));
      places[i] = positions[min(row + i, end - 1)];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (row + i >= end) break;
      Run output;
      if (places[i] >= 0 && has_slot) {
        output = window.Push(inputs[i], params.conv.activation);
      } else {
#pragma unroll
        for (T& element : output.elements) element = FromFloat<T>(places[i] < 0 ? 0 : NotANumber());
      }
      *reinterpret_cast<Run*>(RowOf<T>(params.y, row + i) + channel) = output;
    }
  }
}

// For any width: a thread gathers the inputs of one output.
template <class Schedule>
__global__ __launch_bounds__(kConvThreads) void ConvolveWide(
    const backend::CausalConvParams params) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const backend::RecurrentRows& batch = params.batch;
  const backend::ConvSpec& conv = params.conv;
  const ConvPlace place(conv, 1);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x);
  const int sequence = backend::SequenceOfRow(batch.rows, batch.sequences, place.task);
  if (sequence < 0 || channel >= conv.channels) return;
  const int begin = backend::StartOfSequence(batch.rows, batch.sequences, sequence);
  const int position = batch.positions[place.task];
  const int slot = batch.slots[sequence];
  float result = position < 0 ? 0 : NotANumber();
  if (position >= 0 && backend::HasSlot(batch, slot)) {
    float sum = conv.bias == nullptr ? 0 : LoadAs(params.dtype, conv.bias, channel);
    for (int back = 0, row = place.task; back < conv.width && back <= position; ++back) {
      const float input = row >= begin
                              ? LoadAs(params.dtype, params.x.data, row * params.x.stride + channel)
                              : backend::ConvStateRow(conv, slot, position - back)[channel];
      sum = fmaf(LoadAs(params.dtype, conv.weight, (channel + 1) * conv.width - 1 - back), input,
                 sum);
      row = PreviousRow(batch.positions, begin, row);
    }
    result = backend::Activate(conv.activation, sum);
  }
  StoreAs(params.dtype, params.y.data, place.task * params.y.stride + channel, result);
}

// Stores each sequence's last inputs, and zeroes the rows of no sequence.
template <class Schedule>
__global__ __launch_bounds__(kConvThreads) void AdvanceConvStates(
    const backend::CausalConvParams params) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const backend::RecurrentRows& batch = params.batch;
  const ConvPlace place(params.conv, 1);
  const int channel = place.first_channel + static_cast<int>(threadIdx.x);
  const int slot = batch.slots[place.task];
  const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, place.task);
  // Most sequences end with a real row, and need no search.
  const backend::RowRange kept = rows.size() == 0 || batch.positions[rows.end - 1] >= 0
                                     ? rows
                                     : WithoutPadding(batch.positions, rows);
  if (channel >= params.conv.channels) return;
  const auto clear = [&](int begin, int end) {
    for (int row = begin; row < end; ++row) {
      StoreAs(params.dtype, params.y.data, row * params.y.stride + channel, 0);
    }
  };
  if (place.task == 0) clear(0, rows.begin);
  if (place.task == batch.sequences - 1) clear(rows.end, batch.rows.rows);
  if (!backend::HasSlot(batch, slot)) return;
  for (int row = kept.end - 1, left = params.conv.width; row >= kept.begin && left > 0; --row) {
    const int position = batch.positions[row];
    const float input = LoadAs(params.dtype, params.x.data, row * params.x.stride + channel);
    if (position < 0) continue;
    backend::ConvStateRow(params.conv, slot, position)[channel] = input;
    --left;
  }
}

inline bool ConvTakesVectors(const backend::CausalConvParams& params) {
  const auto element = static_cast<int64_t>(SizeOf(params.dtype));
  const backend::ConvSpec& conv = params.conv;
  return conv.width <= kVectorConvWidth &&
         (conv.activation == ops::Activation::kNone || conv.activation == ops::Activation::kSilu) &&
         IsVectorAligned(conv.weight, conv.channels * element) && IsVectorAligned(conv.bias) &&
         IsVectorAligned(params.x.data, params.x.stride * element) &&
         IsVectorAligned(params.y.data, params.y.stride * element);
}

template <class Schedule>
backend::Result LaunchCausalConv(const backend::CausalConvParams& params,
                                 const backend::KernelContext& context) {
  const backend::RecurrentRows& batch = params.batch;
  const auto launch = [&](void (*kernel)(backend::CausalConvParams), int64_t tasks, int count) {
    const int64_t blocks = tasks * DivideUp(params.conv.channels, kConvThreads * count);
    return Schedule::Launch(kernel, {static_cast<unsigned>(blocks), kConvThreads}, context.stream,
                            params);
  };
  const backend::Result result = VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    if (backend::IsDecodeStep(batch)) {
      return launch(&ConvolveStep<Schedule, T>, batch.sequences, kConvStepChannels);
    }
    if (params.conv.width > kScalarConvWidth) {
      return launch(&ConvolveWide<Schedule>, batch.rows.rows, 1);
    }
    const int64_t tiles = ConvTiles(batch).count();
    return ConvTakesVectors(params)
               ? launch(&ConvolveTile<Schedule, T, kVectorSize<T>, kVectorConvWidth>, tiles,
                        kVectorSize<T>)
               : launch(&ConvolveTile<Schedule, T, 1, kScalarConvWidth>, tiles, 1);
  });
  if (!result.ok() || backend::IsDecodeStep(batch)) return result;
  return launch(&AdvanceConvStates<Schedule>, batch.sequences, 1);
}

template <class Schedule>
void AddCausalConv(backend::KernelTable& table) {
  table.causal_conv = {&LaunchCausalConv<Schedule>,
                       [](const backend::CausalConvParams& /*params*/,
                          const DeviceProperties& device) { return Schedule::RunsOn(device); }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_CAUSAL_CONV_H_
