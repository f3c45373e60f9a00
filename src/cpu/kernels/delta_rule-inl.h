// The gated delta rule, token by token. A head's state stays in the cache, and the chunked form
// would only add arithmetic.
#if defined(REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_
#undef REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_
#else
#define REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/causal_conv-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// One value head's share of a row, in f32. Vectors are padded with zeros to whole lanes.
struct DeltaToken {
  DeltaToken(const backend::DeltaParams& p, int64_t row, int32_t head) {
    const backend::DeltaColumns columns = backend::ColumnsOfHead(p, head);
    const char* const qkv = RowAt(p.dtype, p.qkv, row);
    Widen(p.dtype, ElementAt(p.dtype, qkv, columns.query), p.key_size, query);
    Widen(p.dtype, ElementAt(p.dtype, qkv, columns.key), p.key_size, key);
    Widen(p.dtype, ElementAt(p.dtype, qkv, columns.value), p.value_size, value);
    Scale(query, p.key_size, p.scale * backend::QkFactor(p, Dot(query, query, p.key_size)));
    Scale(key, p.key_size, backend::QkFactor(p, Dot(key, key, p.key_size)));
    overlap = Dot(query, key, p.key_size);
    const auto read = [&](const backend::Rows& rows) HWY_ATTR {
      return hn::GetLane(LoadAt(p.ab_dtype, RowAt(p.ab_dtype, rows, row), head, p.value_heads));
    };
    const backend::DeltaGates gates(p, head);
    decay = hn::GetLane(SafeExp(Splat(gates.LogDecay(read(p.a)))));
    beta = gates.Beta(read(p.b));
  }

  static float Dot(const float* a, const float* b, int64_t size) {
    Floats sum = Splat(0);
    for (int64_t i = 0; i < size; i += kLanes) {
      sum = hn::MulAdd(hn::Load(kFloats, a + i), hn::Load(kFloats, b + i), sum);
    }
    return SumOf(sum);
  }

  static void Scale(float* vector, int64_t size, float factor) {
    for (int64_t i = 0; i < size; i += kLanes) {
      hn::Store(hn::Load(kFloats, vector + i) * Splat(factor), kFloats, vector + i);
    }
  }

  HWY_ALIGN float query[backend::kMaxDeltaHeadSize];
  HWY_ALIGN float key[backend::kMaxDeltaHeadSize];
  HWY_ALIGN float value[backend::kMaxDeltaHeadSize];
  float overlap;  // Of the query with the key.
  float decay, beta;
};

// Advances kRows rows of a head's state from row `first`, and gives their outputs.
template <int kRows>
HWY_INLINE void AdvanceStateRows(const DeltaToken& token, int64_t size, int64_t first, float* state,
                                 float* out) {
  float* const rows = state + first * size;
  Floats recalled[kRows];
  Floats read[kRows];
  for (int r = 0; r < kRows; ++r) recalled[r] = read[r] = Splat(0);
  for (int64_t i = 0; i < size; i += kLanes) {
    for (int r = 0; r < kRows; ++r) {
      const Floats old = LoadAt(DType::kF32, rows + r * size, i, size);
      recalled[r] = hn::MulAdd(old, hn::Load(kFloats, token.key + i), recalled[r]);
      read[r] = hn::MulAdd(old, hn::Load(kFloats, token.query + i), read[r]);
    }
  }
  Floats changes[kRows];
  for (int r = 0; r < kRows; ++r) {
    const float change = token.beta * (token.value[first + r] - token.decay * SumOf(recalled[r]));
    out[first + r] = token.decay * SumOf(read[r]) + change * token.overlap;
    changes[r] = Splat(change);
  }
  const Floats decay = Splat(token.decay);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats key = hn::Load(kFloats, token.key + i);
    for (int r = 0; r < kRows; ++r) {
      const Floats old = LoadAt(DType::kF32, rows + r * size, i, size);
      StoreAt(hn::MulAdd(changes[r], key, old * decay), DType::kF32, rows + r * size, i, size);
    }
  }
}

// Applies the norm and the gate to a head's output, which is padded with zeros.
inline void FinishDeltaHead(const backend::DeltaParams& p, int64_t row, int64_t column,
                            const float* result) {
  const int64_t size = p.value_size;
  const float scale =
      1 /
      std::sqrt(DeltaToken::Dot(result, result, size) / static_cast<float>(size) + p.norm_epsilon);
  char* const out = RowAt(p.dtype, p.out, row);
  for (int64_t i = 0; i < size; i += kLanes) {
    Floats y = hn::Load(kFloats, result + i);
    if (p.norm != nullptr) y = y * Splat(scale) * LoadAt(p.dtype, p.norm, i, size);
    if (p.gate.data != nullptr) {
      y = y * Activated(ops::Activation::kSilu,
                        LoadAt(p.dtype, RowAt(p.dtype, p.gate, row), column + i, column + size));
    }
    StoreAt(y, p.dtype, out, column + i, column + size);
  }
}

inline void RunDeltaHead(const backend::DeltaParams& p, int32_t sequence, int32_t head) {
  constexpr int kTogether = 4;
  const backend::RecurrentRows& batch = p.batch;
  const int32_t slot = batch.slots[sequence];
  const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
  const int64_t column = int64_t{head} * p.value_size;
  HWY_ALIGN float result[backend::kMaxDeltaHeadSize] = {};
  bool first = true;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int32_t position = batch.positions[row];
    if (position < 0 || !backend::HasSlot(batch, slot)) {
      FillRun(position < 0 ? 0 : kNan, p.dtype,
              ElementAt(p.dtype, RowAt(p.dtype, p.out, row), column), p.value_size);
      continue;
    }
    float* const state = backend::DeltaState(p, slot, head);
    if (first && position == 0) std::fill_n(state, p.value_size * p.key_size, 0.0F);
    first = false;
    const DeltaToken token(p, row, head);
    int64_t v = 0;
    for (; v + kTogether <= p.value_size; v += kTogether) {
      AdvanceStateRows<kTogether>(token, p.key_size, v, state, result);
    }
    for (; v < p.value_size; ++v) AdvanceStateRows<1>(token, p.key_size, v, state, result);
    FinishDeltaHead(p, row, column, result);
  }
}

inline void RunDeltaRule(const backend::DeltaParams& p, void* /*scratch*/, Team& team) {
  const backend::RecurrentRows& batch = p.batch;
  ClearRowsOfNoSequence(batch, p.dtype, p.out, int64_t{p.value_heads} * p.value_size);
  ForEach(team, int64_t{batch.sequences} * p.value_heads,
          CeilDiv(batch.rows.rows, batch.sequences) * p.value_size * p.key_size,
          [&](int64_t task) HWY_ATTR {
            RunDeltaHead(p, static_cast<int32_t>(task / p.value_heads),
                         static_cast<int32_t>(task % p.value_heads));
          });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_
