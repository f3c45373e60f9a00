// Counting tokens, and penalising the logits of those that were counted.
#if defined(REPRISE_CPU_KERNELS_PENALTIES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#undef REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#else
#define REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/selection_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Atomic, as on a GPU, so that rows which share a slot lose no count.
inline void AddToCount(const backend::CountTable& table, int32_t* counts, int32_t token,
                       ops::TokenSource source) {
  if (source == ops::TokenSource::kPrompt) {
    __atomic_fetch_or(&counts[token], backend::kCountInPrompt, __ATOMIC_RELAXED);
  } else {
    __atomic_fetch_add(&counts[token], backend::kCountGenerated, __ATOMIC_RELAXED);
  }
  const backend::CountMark mark(table, token);
  __atomic_fetch_or(&counts[mark.word], mark.bit, __ATOMIC_RELAXED);
}

inline void RunCountTokens(const backend::CountTokensParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.length, [&](int64_t row) HWY_ATTR {
    int32_t* const counts = backend::CountsOfRow(p.counts, row);
    const int32_t* const tokens =
        static_cast<const int32_t*>(p.tokens.data) + row * p.tokens.stride;
    for (int64_t i = 0; counts != nullptr && i < p.length; ++i) {
      if (tokens[i] < 0 || tokens[i] >= p.counts.tokens) continue;
      AddToCount(p.counts, counts, tokens[i], p.source);
    }
  });
}

inline void PenaliseRow(const backend::Penalties& penalties, const int32_t* counts, DType dtype,
                        void* logits, int64_t size) {
  if (counts == nullptr) return FillRun(kNan, dtype, logits, size);
  for (int64_t i = 0; i < size; i += kLanes) {
    // Few tokens have been seen.
    if (i + kLanes <= size && hn::AllTrue(kInts, hn::LoadU(kInts, counts + i) == SplatInt(0))) {
      continue;
    }
    HWY_ALIGN float lanes[kLanes];
    hn::Store(LoadAt(dtype, logits, i, size), kFloats, lanes);
    for (int64_t lane = 0; lane < std::min(kLanes, size - i); ++lane) {
      lanes[lane] = penalties.Apply(lanes[lane], counts[i + lane]);
    }
    StoreAt(hn::Load(kFloats, lanes), dtype, logits, i, size);
  }
}

inline void RunPenalise(const backend::PenaltyParams& p, void* /*scratch*/, Team& team) {
  const backend::LogitRows& logits = p.logits;
  ForEach(team, logits.rows, logits.vocabulary, [&](int64_t row) HWY_ATTR {
    const backend::Penalties penalties(p.settings[row]);
    if (!penalties.any()) return;
    PenaliseRow(penalties, backend::CountsOfRow(p.counts, row), logits.dtype,
                ElementAt(logits.dtype, logits.data, row * logits.stride), logits.vocabulary);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_PENALTIES_INL_H_
