// The causal convolution. Each input goes into the state, which then holds the whole window.
#if defined(REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#undef REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#else
#define REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/loops-inl.h"
#include "reprise/backend/recurrent_math.h"
#include "reprise/backend/sequence_rows.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kConvTaskChannels = 512;

// Zeroes `width` columns of the rows before the first sequence and after the last.
inline void ClearRowsOfNoSequence(const backend::RecurrentRows& batch, DType dtype,
                                  const backend::Rows& out, int64_t width) {
  const auto clear = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) FillRun(0, dtype, RowAt(dtype, out, row), width);
  };
  clear(0, backend::StartOfSequence(batch.rows, batch.sequences, 0));
  clear(backend::StartOfSequence(batch.rows, batch.sequences, batch.sequences), batch.rows.rows);
}

// Some neighbouring channels, with their weights in f32 [width, stride] and their bias.
class ConvPiece {
 public:
  static int64_t RoomFor(const backend::ConvSpec& conv) {
    return (conv.width + 1) * StrideFor(conv);
  }

  ConvPiece(const backend::CausalConvParams& p, int64_t piece, float* room)
      : p_(p),
        begin_(piece * kConvTaskChannels),
        count_(std::min(kConvTaskChannels, p.conv.channels - begin_)),
        stride_(StrideFor(p.conv)),
        bias_(room),
        taps_(room + stride_) {
    std::fill_n(bias_, stride_, 0.0F);
    if (p.conv.bias != nullptr) {
      Widen(p.dtype, ElementAt(p.dtype, p.conv.bias, begin_), count_, bias_);
    }
    TransposeTaps();
  }

  void Convolve(int32_t sequence) const {
    const backend::RecurrentRows& batch = p_.batch;
    const int32_t slot = batch.slots[sequence];
    const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const bool padding = batch.positions[row] < 0;
      if (padding || !backend::HasSlot(batch, slot)) {
        FillRun(padding ? 0 : kNan, p_.dtype,
                ElementAt(p_.dtype, RowAt(p_.dtype, p_.y, row), begin_), count_);
      } else {
        WithType(p_.dtype, [&](DType dtype) REPRISE_INLINED { ConvolveRow(dtype, slot, row); });
      }
    }
  }

 private:
  static int64_t StrideFor(const backend::ConvSpec& conv) {
    return std::min(kConvTaskChannels, RoundUp(conv.channels, kLanes));
  }

  void TransposeTaps() {
    const DType dtype = p_.dtype;
    const int64_t width = p_.conv.width;
    const char* const weights = ElementAt(dtype, p_.conv.weight, begin_ * width);
    int64_t channel = 0;
    // A decode step does this for every token, and models have four taps.
    for (; width == 4 && channel + kLanes <= count_; channel += kLanes) {
      HWY_ALIGN float widened[4 * kLanes];
      for (int64_t i = 0; i < 4 * kLanes; i += kLanes) {
        hn::Store(StreamLanes(dtype, weights, channel * 4 + i, kLanes), kFloats, widened + i);
      }
      Floats taps[4];
      hn::LoadInterleaved4(kFloats, widened, taps[0], taps[1], taps[2], taps[3]);
      for (int tap = 0; tap < 4; ++tap) {
        hn::Store(taps[tap], kFloats, taps_ + tap * stride_ + channel);
      }
    }
    for (; channel < RoundUp(count_, kLanes); ++channel) {
      for (int64_t tap = 0; tap < width; ++tap) {
        taps_[tap * stride_ + channel] =
            channel < count_ ? ValueAt(dtype, weights, channel * width + tap) : 0;
      }
    }
  }

  HWY_INLINE void ConvolveRow(DType dtype, int32_t slot, int64_t row) const {
    constexpr int kVectors = 4;
    const backend::ConvSpec conv = p_.conv;
    const int32_t position = p_.batch.positions[row];
    const char* const x = ElementAt(dtype, RowAt(dtype, p_.x, row), begin_);
    char* const y = ElementAt(dtype, RowAt(dtype, p_.y, row), begin_);
    float* const ring = backend::ConvStateRow(conv, slot, 0) + begin_;
    const int64_t ring_size = int64_t{conv.width} * conv.channels;
    const int64_t newest = backend::ConvStateRow(conv, slot, position) + begin_ - ring;
    const int32_t earlier = std::min(conv.width - 1, position);
    const int64_t stride = stride_;
    const float* const last_tap = taps_ + (conv.width - 1) * stride;
    const int64_t x_ahead = 2 * p_.x.stride * static_cast<int64_t>(SizeOf(dtype));
    const int64_t y_ahead = 2 * p_.y.stride * static_cast<int64_t>(SizeOf(dtype));
    ForEachGroup<kVectors>(count_, [&](int64_t i, int vectors, int64_t lanes) REPRISE_INLINED {
      Floats sums[kVectors] = {};
      for (int v = 0; v < vectors; ++v) {
        const int64_t at = i + v * kLanes;
        Prefetch(ElementAt(dtype, x, at), x_ahead);
        Prefetch(ElementAt(dtype, y, at), y_ahead);
        const Floats input = LoadLanes(dtype, x, at, lanes);
        StoreLanes(input, DType::kF32, ring, newest + at, lanes);
        sums[v] =
            hn::MulAdd(hn::Load(kFloats, last_tap + at), input, hn::Load(kFloats, bias_ + at));
      }
      for (int64_t back = 1, place = newest; back <= earlier; ++back) {
        place = (place == 0 ? ring_size : place) - conv.channels;
        for (int v = 0; v < vectors; ++v) {
          const int64_t at = i + v * kLanes;
          sums[v] = hn::MulAdd(hn::Load(kFloats, last_tap - back * stride + at),
                               LoadLanes(DType::kF32, ring, place + at, lanes), sums[v]);
        }
      }
      for (int v = 0; v < vectors; ++v) {
        StoreLanes(Activated(conv.activation, sums[v]), dtype, y, i + v * kLanes, lanes);
      }
    });
  }

  const backend::CausalConvParams& p_;
  const int64_t begin_, count_, stride_;
  float* const bias_;
  float* const taps_;
};

inline size_t CausalConvScratch(const backend::CausalConvParams& p,
                                const DeviceProperties& device) {
  return sizeof(float) * ConvPiece::RoomFor(p.conv) * device.multiprocessors;
}

inline void RunCausalConv(const backend::CausalConvParams& p, void* scratch, Team& team) {
  const int64_t sequences = p.batch.sequences;
  ClearRowsOfNoSequence(p.batch, p.dtype, p.y, p.conv.channels);
  ForEachSpan(team, DivideUp(p.conv.channels, kConvTaskChannels) * sequences,
              2 * kConvTaskChannels * p.conv.width * DivideUp(p.batch.rows.rows, sequences),
              [&](int64_t task, int64_t end, int thread) HWY_ATTR {
                float* const room =
                    static_cast<float*>(scratch) + thread * ConvPiece::RoomFor(p.conv);
                while (task < end) {
                  const ConvPiece piece(p, task / sequences, room);
                  for (const int64_t last = std::min(end, RoundUp(task + 1, sequences));
                       task < last; ++task) {
                    piece.Convolve(static_cast<int32_t>(task % sequences));
                  }
                }
              });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_CAUSAL_CONV_INL_H_
