// Counting tokens, and penalising the logits of those that were counted.
#if defined(REPRISE_CPU_KERNELS_PENALTIES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#undef REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#else
#define REPRISE_CPU_KERNELS_PENALTIES_INL_H_
#endif

#include "cpu/kernels/loops-inl.h"
#include "reprise/backend/selection_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline void AddToCount(const backend::CountTable& table, int32_t* counts, int32_t token,
                       ops::TokenSource source) {
  const auto old = static_cast<uint32_t>(counts[token]);
  counts[token] =
      static_cast<int32_t>(source == ops::TokenSource::kPrompt ? old | backend::kCountInPrompt
                                                               : old + backend::kCountGenerated);
  if (old != 0) return;
  const backend::CountMark mark(table, token);
  counts[mark.word] |= mark.bit;
}

// Rows may share a slot, so tasks divide the slots and need no atomics.
inline void RunCountTokens(const backend::CountTokensParams& p, void* /*scratch*/, Team& team) {
  const int64_t tasks = std::clamp<int64_t>(p.rows * p.length / 4096, 1, team.size());
  team.Run(tasks, [&](int64_t begin, int64_t end, int) HWY_ATTR {
    const backend::CountTable table = p.counts;
    const ops::TokenSource source = p.source;
    for (int64_t row = 0; row < p.rows; ++row) {
      int32_t* const counts = backend::CountsOfRow(table, row);
      if (counts == nullptr) continue;
      const int64_t task = (table.slots == nullptr ? row : table.slots[row]) % tasks;
      if (task < begin || task >= end) continue;
      const int32_t* const tokens =
          static_cast<const int32_t*>(p.tokens.data) + row * p.tokens.stride;
      for (int64_t i = 0, length = p.length; i < length; ++i) {
        Prefetch(counts, tokens[std::min(i + 32, length - 1)] * int64_t{sizeof(int32_t)});
        if (tokens[i] >= 0 && tokens[i] < table.tokens) {
          AddToCount(table, counts, tokens[i], source);
        }
      }
    }
  });
}

// Few tokens have been seen. Their marks list them, so that their cache misses can overlap.
inline void PenaliseRow(const backend::Penalties& penalties, const backend::CountTable& table,
                        int64_t row, DType dtype, void* logits, int64_t size) {
  constexpr int64_t kBatch = 128;
  constexpr int64_t kPerWord = backend::kMarksPerWord;
  const int32_t* const counts = backend::CountsOfRow(table, row);
  if (counts == nullptr) return FillRun(kNan, dtype, logits, size);
  const int32_t* const marks = counts + table.tokens;
  const int64_t words = DivideUp(size, kPerWord);
  int32_t tokens[kBatch + kLanes * kPerWord];
  for (int64_t first = 0; first < words;) {
    int64_t count = 0;
    for (; first < words && count < kBatch; first += kLanes) {
      const Ints vector = hn::BitCast(
          kInts, StreamLanes(DType::kF32, marks, first, std::min(kLanes, words - first)));
      for (uint32_t marked = BitsOf(hn::RebindMask(kFloats, vector != SplatInt(0))); marked != 0;
           marked &= marked - 1) {
        const int64_t word = first + __builtin_ctz(marked);
        for (auto bits = static_cast<uint32_t>(marks[word]); bits != 0; bits &= bits - 1) {
          const int64_t token = word * kPerWord + __builtin_ctz(bits);
          if (token >= size) break;
          Prefetch(counts + token, 0);
          Prefetch(ElementAt(dtype, logits, token), 0);
          tokens[count++] = static_cast<int32_t>(token);
        }
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      const float logit = penalties.Apply(ValueAt(dtype, logits, tokens[i]), counts[tokens[i]]);
      if (dtype == DType::kF32) {
        static_cast<float*>(logits)[tokens[i]] = logit;
      } else {
        StoreLanes(Splat(logit), dtype, logits, tokens[i], 1);
      }
    }
  }
}

inline char* LogitsOfRow(const backend::LogitRows& logits, int64_t row) {
  return ElementAt(logits.dtype, logits.data, row * logits.stride);
}

inline void RunPenalise(const backend::PenaltyParams& p, void* /*scratch*/, Team& team) {
  const backend::LogitRows& logits = p.logits;
  ForEach(team, logits.rows, logits.vocabulary, [&](int64_t row) HWY_ATTR {
    const backend::Penalties penalties(p.settings[row]);
    if (!penalties.any()) return;
    PenaliseRow(penalties, p.counts, row, logits.dtype, LogitsOfRow(logits, row),
                logits.vocabulary);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_PENALTIES_INL_H_
