// The causal convolution. Each input goes into the state, which then holds the whole window.
#if defined(REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#undef REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#else
#define REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#endif

#include "cpu/kernels/epilogue-inl.h"
#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/recurrent_math.h"
#include "reprise/backend/sequence_rows.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kConvTaskChannels = 256;

// Zeroes `width` columns of the rows before the first sequence and after the last.
inline void ClearRowsOfNoSequence(const backend::RecurrentRows& batch, DType dtype,
                                  const backend::Rows& out, int64_t width) {
  const auto clear = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) FillRun(0, dtype, RowAt(dtype, out, row), width);
  };
  clear(0, backend::StartOfSequence(batch.rows, batch.sequences, 0));
  clear(backend::StartOfSequence(batch.rows, batch.sequences, batch.sequences), batch.rows.rows);
}

// Turns the weights of channels [begin, end) into f32 [width, channels].
inline void TransposeTaps(const backend::CausalConvParams& p, int64_t begin, int64_t end,
                          float* taps) {
  const int64_t width = p.conv.width;
  int64_t channel = begin;
  int64_t tap = 0;
  for (int64_t i = begin * width; i < end * width; i += kLanes) {
    float widened[kLanes];
    hn::StoreU(LoadAt(p.dtype, p.conv.weight, i, end * width), kFloats, widened);
    for (int64_t lane = 0; lane < kLanes && channel < end; ++lane) {
      taps[tap * p.conv.channels + channel] = widened[lane];
      if (++tap < width) continue;
      tap = 0;
      ++channel;
    }
  }
}

// Channels [begin, end) of one row that is not padding.
inline void ConvolveRow(const backend::CausalConvParams& p, const float* taps, int32_t slot,
                        int64_t row, int64_t begin, int64_t end) {
  const backend::ConvSpec& conv = p.conv;
  const int32_t position = p.batch.positions[row];
  const int64_t count = end - begin;
  ConvertRun(p.dtype, ElementAt(p.dtype, RowAt(p.dtype, p.x, row), begin), DType::kF32,
             backend::ConvStateRow(conv, slot, position) + begin, count);
  HWY_ALIGN float sums[kConvTaskChannels] = {};
  if (conv.bias != nullptr) Widen(p.dtype, ElementAt(p.dtype, conv.bias, begin), count, sums);
  for (int32_t back = std::min(conv.width - 1, position); back >= 0; --back) {
    const float* const inputs = backend::ConvStateRow(conv, slot, position - back);
    const float* const tap = taps + int64_t{conv.width - 1 - back} * conv.channels;
    for (int64_t i = 0; i < count; i += kLanes) {
      hn::Store(
          hn::MulAdd(LoadAt(DType::kF32, tap, begin + i, end),
                     LoadAt(DType::kF32, inputs, begin + i, end), hn::Load(kFloats, sums + i)),
          kFloats, sums + i);
    }
  }
  char* const y = RowAt(p.dtype, p.y, row);
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreAt(Activated(conv.activation, hn::Load(kFloats, sums + i)), p.dtype, y, begin + i, end);
  }
}

inline size_t CausalConvScratch(const backend::CausalConvParams& p,
                                const DeviceProperties& /*device*/) {
  return sizeof(float) * p.conv.channels * p.conv.width;
}

inline void RunCausalConv(const backend::CausalConvParams& p, void* scratch, Team& team) {
  const backend::RecurrentRows& batch = p.batch;
  auto* const taps = static_cast<float*>(scratch);
  const int64_t pieces = CeilDiv(p.conv.channels, kConvTaskChannels);
  const auto start = [&](int64_t piece) {
    return std::min<int64_t>(piece * kConvTaskChannels, p.conv.channels);
  };
  const int64_t cost = kConvTaskChannels * p.conv.width;
  ClearRowsOfNoSequence(batch, p.dtype, p.y, p.conv.channels);
  ForEach(team, pieces, cost,
          [&](int64_t piece) HWY_ATTR { TransposeTaps(p, start(piece), start(piece + 1), taps); });
  const auto convolve = [&](int64_t task) HWY_ATTR {
    const auto sequence = static_cast<int32_t>(task / pieces);
    const int64_t begin = start(task % pieces);
    const int64_t end = start(task % pieces + 1);
    const int32_t slot = batch.slots[sequence];
    const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const bool padding = batch.positions[row] < 0;
      if (padding || !backend::HasSlot(batch, slot)) {
        FillRun(padding ? 0 : kNan, p.dtype, ElementAt(p.dtype, RowAt(p.dtype, p.y, row), begin),
                end - begin);
      } else {
        ConvolveRow(p, taps, slot, row, begin, end);
      }
    }
  };
  ForEach(team, batch.sequences * pieces, cost * CeilDiv(batch.rows.rows, batch.sequences),
          convolve);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
