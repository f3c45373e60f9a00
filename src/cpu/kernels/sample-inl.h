// Sampling and log-probabilities. Nothing is sorted: top-k and top-p find the lowest logit to keep.
#if defined(REPRISE_CPU_KERNELS_SAMPLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#undef REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#else
#define REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/penalties-inl.h"
#include "cpu/kernels/row_rooms.h"
#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/selection_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// One row of logits.
class Logits {
 public:
  Logits(const float* data, int32_t size) : data_(data), size_(size) {
    Floats peaks = Splat(-kInfinity);
    auto nan = hn::IsNaN(peaks);
    for (int64_t i = 0; i < size_; i += kLanes) {
      const Floats logit = At(i);
      peaks = hn::Max(peaks, logit);
      nan = hn::Or(nan, hn::IsNaN(logit));
    }
    peak_ = hn::AllFalse(kFloats, nan) ? MaxOf(peaks) : kNan;
  }

  // The other methods need a usable row.
  bool usable() const { return std::isfinite(peak_); }

  float LogProbability(int32_t token) const {
    const double total = Sum([&](int64_t i) HWY_ATTR { return SafeExp(At(i) - Splat(peak_)); });
    return data_[token] - peak_ - static_cast<float>(std::log(total));
  }

  // `weights` has room for the row, rounded up to whole vectors.
  int32_t Choose(const ops::SamplingSettings& settings, int32_t position, float* weights) const {
    if (!(settings.temperature > 0)) return Likeliest();
    float cut = std::numeric_limits<float>::lowest();
    if (settings.top_k > 0 && settings.top_k < size_) {
      const auto dropped = static_cast<double>(RoundUp(size_, kLanes) - settings.top_k);
      cut = RaiseCut(cut, dropped, [](int64_t) HWY_ATTR { return Splat(1.0F); });
    }
    if (settings.top_p < 1) {
      const double total = Sum([&](int64_t i) HWY_ATTR {
        const Floats logit = At(i);
        const Floats power = SafeExp((logit - Splat(peak_)) / Splat(settings.temperature));
        const Floats weight = hn::IfThenZeroElse(logit < Splat(cut), power);
        hn::Store(weight, kFloats, weights + i);
        return weight;
      });
      // Measuring what is dropped keeps its precision when p is close to 1.
      cut = RaiseCut(cut, (1.0 - settings.top_p) * total,
                     [&](int64_t i) HWY_ATTR { return hn::Load(kFloats, weights + i); });
    }
    cut = std::max(cut, backend::MinPFloor(settings, peak_));
    return Draw(backend::DrawKey(settings.seed, position), settings.temperature, cut);
  }

 private:
  // Lanes past the end are masked tokens.
  HWY_INLINE Floats At(int64_t i) const {
    if (HWY_LIKELY(i + kLanes <= size_)) return hn::LoadU(kFloats, data_ + i);
    return KeepFirst(LoadAt(DType::kF32, data_, i, size_), size_ - i, -kInfinity);
  }

  // The sum of term(i) over the row's vectors, with short runs in f32 and their total in double.
  template <class Term>
  double Sum(const Term& term) const {
    constexpr int64_t kRun = 64 * kLanes;
    double total = 0;
    for (int64_t start = 0; start < size_; start += kRun) {
      Floats sum = Splat(0);
      for (int64_t i = start; i < std::min(size_, start + kRun); i += kLanes) sum = sum + term(i);
      total += SumOf(sum);
    }
    return total;
  }

  int32_t Likeliest() const {
    int64_t i = 0;
    while (i + kLanes < size_ && hn::AllFalse(kFloats, At(i) == Splat(peak_))) i += kLanes;
    return static_cast<int32_t>(std::find(data_ + i, data_ + size_ - 1, peak_) - data_);
  }

  // Floats in their order, as integers.
  static int64_t RankOf(float value) {
    int32_t bits = 0;
    std::memcpy(&bits, &value, sizeof(bits));
    return bits < 0 ? -int64_t{bits & INT32_MAX} : bits;
  }

  static float FloatOf(int64_t rank) {
    const auto bits = static_cast<uint32_t>(std::abs(rank));
    float value = 0;
    std::memcpy(&value, &bits, sizeof(value));
    return rank < 0 ? -value : value;
  }

  // By bisection, a cut from `cut` to the peak that drops as many tokens as it can without their
  // weight passing `allowed`.
  template <class Weight>
  float RaiseCut(float cut, double allowed, const Weight& weight) const {
    int64_t low = RankOf(cut);
    for (int64_t high = RankOf(peak_); low < high;) {
      const int64_t middle = low + (high - low + 1) / 2;
      const float trial = FloatOf(middle);
      const double dropped = Sum(
          [&](int64_t i) HWY_ATTR { return hn::IfThenElseZero(At(i) < Splat(trial), weight(i)); });
      if (dropped == allowed) return trial;
      if (dropped < allowed) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return FloatOf(low);
  }

  int32_t Draw(uint64_t key, float temperature, float cut) const {
    int32_t best = Likeliest();
    float best_score = backend::GumbelNoise(key, best);
    for (int64_t i = 0; i < size_; i += kLanes) {
      const Floats logit = At(i);
      const Floats scaled = (logit - Splat(peak_)) / Splat(temperature);
      const auto hopeful =
          hn::And(logit >= Splat(cut), scaled >= Splat(best_score - backend::kMaxGumbelNoise));
      if (hn::AllFalse(kFloats, hopeful)) continue;
      HWY_ALIGN float bases[kLanes];
      hn::Store(hn::IfThenElse(hopeful, scaled, Splat(-kInfinity)), kFloats, bases);
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const auto token = static_cast<int32_t>(i + lane);
        // The noise is below -log(u), which u's leading zeros bound without a logarithm.
        const int zeros = __builtin_clzll(backend::RandomBits(key, token) | 1);
        if (bases[lane] + 0.7F * static_cast<float>(zeros + 1) < best_score) continue;
        const float score = bases[lane] + backend::GumbelNoise(key, token);
        if (score > best_score || (score == best_score && token < best)) {
          best = token;
          best_score = score;
        }
      }
    }
    return best;
  }

  const float* data_;
  int64_t size_;
  float peak_;
};

// The row in f32, which `room` holds if it has to be converted.
inline const float* WideLogits(const backend::LogitRows& logits, int64_t row, float* room) {
  const void* const data = ElementAt(logits.dtype, logits.data, row * logits.stride);
  if (logits.dtype == DType::kF32) return static_cast<const float*>(data);
  Widen(logits.dtype, data, logits.vocabulary, room);
  return room;
}

// For the widened logits, the penalised ones and their weights.
inline RowRooms<float> SampleRooms(const backend::SampleParams& p) {
  return {p.logits.rows, 3 * RoundUp(p.logits.vocabulary, kLanes)};
}

inline size_t SampleScratch(const backend::SampleParams& p, const DeviceProperties& device) {
  return SampleRooms(p).Bytes(device);
}

inline ops::SampledToken DrawRow(const backend::SampleParams& p, int64_t row, float* room) {
  constexpr ops::SampledToken kFailed = {ops::kFailedToken, kNan};
  const int32_t size = p.logits.vocabulary;
  float* const penalised = room + RoundUp(size, kLanes);
  float* const weights = penalised + RoundUp(size, kLanes);
  const float* const data = WideLogits(p.logits, row, room);
  const Logits plain(data, size);
  Logits logits = plain;
  if (const backend::Penalties penalties(p.settings[row]); penalties.any()) {
    std::copy_n(data, size, penalised);
    PenaliseRow(penalties, backend::CountsOfRow(p.counts, row), DType::kF32, penalised, size);
    logits = Logits(penalised, size);
  }
  if (!plain.usable() || !logits.usable()) return kFailed;
  const int32_t token = logits.Choose(p.settings[row], p.positions[row], weights);
  return {token, plain.LogProbability(token)};
}

inline void RunSample(const backend::SampleParams& p, void* scratch, Team& team) {
  SampleRooms(p).Run(team, scratch, [&](int64_t row, float* room) HWY_ATTR {
    const int32_t position = p.positions[row];
    if (position < 0) return;
    const ops::SampledToken result = DrawRow(p, row, room);
    const bool drawn = result.token != ops::kFailedToken;
    p.tokens[row] = result.token;
    p.positions[row] = drawn && position < INT32_MAX ? position + 1 : -1;
    p.history[row * p.history_slots + position % p.history_slots] = result;
    int32_t* const counts = backend::CountsOfRow(p.counts, row);
    if (drawn && counts != nullptr) {
      AddToCount(p.counts, counts, result.token, ops::TokenSource::kGenerated);
    }
  });
}

inline RowRooms<float> LogProbabilityRooms(const backend::LogProbabilityParams& p) {
  return {p.logits.rows, p.logits.dtype == DType::kF32 ? 0 : RoundUp(p.logits.vocabulary, kLanes)};
}

inline size_t LogProbabilityScratch(const backend::LogProbabilityParams& p,
                                    const DeviceProperties& device) {
  return LogProbabilityRooms(p).Bytes(device);
}

inline void RunLogProbability(const backend::LogProbabilityParams& p, void* scratch, Team& team) {
  LogProbabilityRooms(p).Run(team, scratch, [&](int64_t row, float* room) HWY_ATTR {
    const Logits logits(WideLogits(p.logits, row, room), p.logits.vocabulary);
    const int32_t token = p.tokens[row];
    const bool valid = logits.usable() && token >= 0 && token < p.logits.vocabulary;
    p.out[row] = valid ? logits.LogProbability(token) : kNan;
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SAMPLE_INL_H_
