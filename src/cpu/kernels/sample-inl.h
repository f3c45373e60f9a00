// Sampling and log-probabilities. Nothing is sorted: top-k and top-p find the lowest logit to keep.
#if defined(REPRISE_CPU_KERNELS_SAMPLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#undef REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#else
#define REPRISE_CPU_KERNELS_SAMPLE_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/kernel_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// One row of logits.
class Logits {
 public:
  Logits(const backend::Rows& rows, int64_t row, int32_t size)
      : data_(static_cast<const float*>(rows.data) + row * rows.stride), size_(size) {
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

// A row of weights for each thread that can take part.
inline size_t SampleScratch(const backend::SampleParams& p, const DeviceProperties& device) {
  return sizeof(float) * RoundUp(p.vocabulary, kLanes) * (p.rows == 1 ? 1 : device.multiprocessors);
}

inline void SampleRow(const backend::SampleParams& p, int64_t row, float* weights) {
  const int32_t position = p.positions[row];
  if (position < 0) return;
  const Logits logits(p.logits, row, p.vocabulary);
  ops::SampledToken result{ops::kFailedToken, kNan};
  if (logits.usable()) {
    result.token = logits.Choose(p.settings[row], position, weights);
    result.logprob = logits.LogProbability(result.token);
  }
  p.tokens[row] = result.token;
  p.positions[row] = logits.usable() && position < INT32_MAX ? position + 1 : -1;
  p.history[row * p.history_slots + position % p.history_slots] = result;
}

inline void RunSample(const backend::SampleParams& p, void* scratch, Team& team) {
  team.Run(p.rows, [&](int64_t begin, int64_t end, int thread) HWY_ATTR {
    float* const weights = static_cast<float*>(scratch) + thread * RoundUp(p.vocabulary, kLanes);
    for (int64_t row = begin; row < end; ++row) SampleRow(p, row, weights);
  });
}

inline void RunLogProbability(const backend::LogProbabilityParams& p, void* /*scratch*/,
                              Team& team) {
  ForEach(team, p.rows, p.vocabulary, [&](int64_t row) HWY_ATTR {
    const Logits logits(p.logits, row, p.vocabulary);
    const int32_t token = p.tokens[row];
    const bool valid = logits.usable() && token >= 0 && token < p.vocabulary;
    p.out[row] = valid ? logits.LogProbability(token) : kNan;
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SAMPLE_INL_H_
