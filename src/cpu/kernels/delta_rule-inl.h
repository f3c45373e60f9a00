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
  void Read(const backend::DeltaParams& p, int64_t row, int32_t head) {
    const backend::DeltaColumns columns = backend::ColumnsOfHead(p, head);
    const char* const qkv = RowAt(p.dtype, p.qkv, row);
    const auto widen = [&, dtype = p.dtype](int64_t column, int64_t size, float* out) HWY_ATTR {
      const int64_t ahead = 4 * p.qkv.stride * static_cast<int64_t>(SizeOf(dtype));
      ForEachVector(size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        Prefetch(ElementAt(dtype, qkv, column + i), ahead);
        hn::Store(LoadLanes(dtype, qkv, column + i, lanes), kFloats, out + i);
      });
    };
    widen(columns.query, p.key_size, query);
    widen(columns.key, p.key_size, key);
    widen(columns.value, p.value_size, value);
    Scale(query, p.key_size, p.scale * backend::QkFactor(p, Dot(query, query, p.key_size)));
    Scale(key, p.key_size, backend::QkFactor(p, Dot(key, key, p.key_size)));
    overlap = Dot(query, key, p.key_size);
    const auto read = [&](const backend::Rows& rows) HWY_ATTR {
      return ValueAt(p.ab_dtype, RowAt(p.ab_dtype, rows, row), head);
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
  ForEachVector(size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    for (int r = 0; r < kRows; ++r) {
      Prefetch(rows + i * kRows + r * kLanes, kReadAhead);  // In address order.
      const Floats old = LoadLanes(DType::kF32, rows + r * size, i, lanes);
      recalled[r] = hn::MulAdd(old, hn::Load(kFloats, token.key + i), recalled[r]);
      read[r] = hn::MulAdd(old, hn::Load(kFloats, token.query + i), read[r]);
    }
  });
  Floats changes[kRows];
  for (int r = 0; r < kRows; ++r) {
    const float change = token.beta * (token.value[first + r] - token.decay * SumOf(recalled[r]));
    out[first + r] = token.decay * SumOf(read[r]) + change * token.overlap;
    changes[r] = Splat(change);
  }
  const Floats decay = Splat(token.decay);
  ForEachVector(size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    const Floats key = hn::Load(kFloats, token.key + i);
    Floats old[kRows];  // All loads go first: one that overlaps a masked store would stall.
    for (int r = 0; r < kRows; ++r) old[r] = LoadLanes(DType::kF32, rows + r * size, i, lanes);
    for (int r = 0; r < kRows; ++r) {
      StoreLanes(hn::MulAdd(changes[r], key, old[r] * decay), DType::kF32, rows + r * size, i,
                 lanes);
    }
  });
}

// Applies the norm and the gate to a head's output, which is padded with zeros.
inline void FinishDeltaHead(const backend::DeltaParams& p, int64_t row, int64_t column,
                            const float* result) {
  const DType dtype = p.dtype;
  const int64_t size = p.value_size;
  const float scale =
      1 /
      std::sqrt(DeltaToken::Dot(result, result, size) / static_cast<float>(size) + p.norm_epsilon);
  char* const out = RowAt(dtype, p.out, row);
  const char* const gate = p.gate.data == nullptr ? nullptr : RowAt(dtype, p.gate, row);
  ForEachVector(size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    Floats y = hn::Load(kFloats, result + i);
    if (p.norm != nullptr) y = y * Splat(scale) * LoadLanes(dtype, p.norm, i, lanes);
    if (gate != nullptr) {
      y = y * Activated(ops::Activation::kSilu, LoadLanes(dtype, gate, column + i, lanes));
    }
    StoreLanes(y, dtype, out, column + i, lanes);
  });
}

inline void StepDeltaHead(const backend::DeltaParams& p, int64_t row, int32_t head, float* state) {
  constexpr int kTogether = 4;
  HWY_ALIGN float result[backend::kMaxDeltaHeadSize] = {};
  DeltaToken token;
  token.Read(p, row, head);
  int64_t v = 0;
  for (; v + kTogether <= p.value_size; v += kTogether) {
    AdvanceStateRows<kTogether>(token, p.key_size, v, state, result);
  }
  for (; v < p.value_size; ++v) AdvanceStateRows<1>(token, p.key_size, v, state, result);
  FinishDeltaHead(p, row, int64_t{head} * p.value_size, result);
}

// A head's state over many tokens. It is transposed, so that no sum crosses lanes, and cut into
// strips of values that each stay in the first-level cache for a chunk of tokens.
class DeltaScan {
 public:
  static constexpr int64_t kFewestRows = 8;  // That repay the transposing.

  static int64_t RoomFor(const backend::DeltaParams& p) {
    return RoundUp(p.key_size, kLanes) * RoundUp(p.value_size, kStrip);
  }

  DeltaScan(const backend::DeltaParams& p, int32_t head, float* state, float* room)
      : p_(p), head_(head), keys_(RoundUp(p.key_size, kLanes)), state_(state), strips_(room) {
    ForEachSquare([&](float* square, float* corner, int64_t rows, int64_t lanes) HWY_ATTR {
      HWY_ALIGN float copy[kLanes][kLanes];
      for (int64_t r = 0; r < kLanes; ++r) {
        Prefetch(corner, (r + kLanes) * p.key_size * int64_t{sizeof(float)});
        hn::Store(r < rows ? LoadLanes(DType::kF32, corner, r * p.key_size, lanes) : Splat(0),
                  kFloats, copy[r]);
      }
      TransposeSquare(copy[0], kLanes, square, kStrip);
    });
  }

  void Add(int64_t row) {
    rows_[count_] = row;
    tokens_[count_].Read(p_, row, head_);
    if (++count_ == kChunk) RunChunk();
  }

  void Finish() {
    if (count_ > 0) RunChunk();
    ForEachSquare([&](float* square, float* corner, int64_t rows, int64_t lanes) HWY_ATTR {
      HWY_ALIGN float copy[kLanes][kLanes];
      TransposeSquare(square, kStrip, copy[0], kLanes);
      for (int64_t r = 0; r < rows; ++r) {
        StoreLanes(hn::Load(kFloats, copy[r]), DType::kF32, corner, r * p_.key_size, lanes);
      }
    });
  }

 private:
  static constexpr int kVectors = kHas32Registers ? 4 : 2;
  static constexpr int64_t kStrip = kVectors * kLanes;
  static constexpr int64_t kChunk = 16;

  // Calls visit(in the strips, in the state, values, keys) for each square of kLanes by kLanes.
  template <class Visit>
  void ForEachSquare(const Visit& visit) const {
    for (int64_t v = 0; v < p_.value_size; v += kLanes) {
      for (int64_t k = 0; k < p_.key_size; k += kLanes) {
        visit(strips_ + (v / kStrip * keys_ + k) * kStrip + v % kStrip,
              state_ + v * p_.key_size + k, std::min(kLanes, p_.value_size - v),
              std::min(kLanes, p_.key_size - k));
      }
    }
  }

  void RunChunk() {
    const int64_t values = RoundUp(p_.value_size, kLanes);
    int64_t first = 0;
    for (; first + kStrip <= values; first += kStrip) RunStrip<kVectors>(first);
    for (; first < values; first += kLanes) RunStrip<1>(first);
    for (int64_t t = 0; t < count_; ++t) {
      FinishDeltaHead(p_, rows_[t], int64_t{head_} * p_.value_size, tokens_[t].value);
    }
    count_ = 0;
  }

  // One pass over the strip applies a token, reads its output and recalls the next one's key. Each
  // output takes the place of the token's value.
  template <int kCount>
  HWY_NOINLINE void RunStrip(int64_t first) {
    float* const strip = strips_ + first / kStrip * keys_ * kStrip + first % kStrip;
    const int64_t keys = p_.key_size;
    Floats recalled[kCount];
    for (Floats& sum : recalled) sum = Splat(0);
    for (int64_t k = 0; k < keys; ++k) {
      for (int v = 0; v < kCount; ++v) {
        recalled[v] = hn::MulAdd(hn::Load(kFloats, strip + k * kStrip + v * kLanes),
                                 Splat(tokens_[0].key[k]), recalled[v]);
      }
    }
    for (int64_t t = 0; t < count_; ++t) {
      DeltaToken& token = tokens_[t];
      const float* const next_key = tokens_[std::min(t + 1, count_ - 1)].key;
      const Floats decay = Splat(token.decay);
      Floats changes[kCount];
      Floats outputs[kCount];
      for (int v = 0; v < kCount; ++v) {
        changes[v] =
            Splat(token.beta) *
            hn::NegMulAdd(decay, recalled[v], hn::Load(kFloats, token.value + first + v * kLanes));
        outputs[v] = recalled[v] = Splat(0);
      }
      for (int64_t k = 0; k < keys; ++k) {
        const Floats key = Splat(token.key[k]);
        const Floats query = Splat(token.query[k]);
        const Floats next = Splat(next_key[k]);
        for (int v = 0; v < kCount; ++v) {
          float* const place = strip + k * kStrip + v * kLanes;
          const Floats updated = hn::MulAdd(changes[v], key, hn::Load(kFloats, place) * decay);
          hn::Store(updated, kFloats, place);
          outputs[v] = hn::MulAdd(updated, query, outputs[v]);
          recalled[v] = hn::MulAdd(updated, next, recalled[v]);
        }
      }
      for (int v = 0; v < kCount; ++v) {
        const int64_t at = first + v * kLanes;
        hn::Store(KeepFirst(outputs[v], p_.value_size - at, 0), kFloats, token.value + at);
      }
    }
  }

  const backend::DeltaParams& p_;
  const int32_t head_;
  const int64_t keys_;
  float* const state_;
  float* const strips_;  // [strips, keys_, kStrip]
  int64_t count_ = 0;
  int64_t rows_[kChunk];
  DeltaToken tokens_[kChunk];
};

inline void RunDeltaHead(const backend::DeltaParams& p, int32_t sequence, int32_t head,
                         float* room) {
  const backend::RecurrentRows& batch = p.batch;
  const int32_t slot = batch.slots[sequence];
  const backend::RowRange rows = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
  int64_t real_rows = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int32_t position = batch.positions[row];
    if (position < 0 || !backend::HasSlot(batch, slot)) {
      FillRun(position < 0 ? 0 : kNan, p.dtype,
              ElementAt(p.dtype, RowAt(p.dtype, p.out, row), int64_t{head} * p.value_size),
              p.value_size);
    } else if (real_rows++ == 0 && position == 0) {
      std::fill_n(backend::DeltaState(p, slot, head), p.value_size * p.key_size, 0.0F);
    }
  }
  if (real_rows == 0) return;
  float* const state = backend::DeltaState(p, slot, head);
  const auto for_each_row = [&](const auto& visit) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (batch.positions[row] >= 0) visit(row);
    }
  };
  if (real_rows < DeltaScan::kFewestRows) {
    return for_each_row([&](int64_t row) HWY_ATTR { StepDeltaHead(p, row, head, state); });
  }
  DeltaScan scan(p, head, state, room);
  for_each_row([&](int64_t row) HWY_ATTR { scan.Add(row); });
  scan.Finish();
}

// In floats, for each thread.
inline int64_t DeltaRoom(const backend::DeltaParams& p) {
  return backend::IsDecodeStep(p.batch) ? 0 : DeltaScan::RoomFor(p);
}

inline size_t DeltaRuleScratch(const backend::DeltaParams& p, const DeviceProperties& device) {
  return sizeof(float) * DeltaRoom(p) * device.multiprocessors;
}

inline void RunDeltaRule(const backend::DeltaParams& p, void* scratch, Team& team) {
  const backend::RecurrentRows& batch = p.batch;
  ClearRowsOfNoSequence(batch, p.dtype, p.out, int64_t{p.value_heads} * p.value_size);
  ForEachSpan(team, int64_t{batch.sequences} * p.value_heads,
              DivideUp(batch.rows.rows, batch.sequences) * p.value_size * p.key_size,
              [&](int64_t begin, int64_t end, int thread) HWY_ATTR {
                for (int64_t task = begin; task < end; ++task) {
                  RunDeltaHead(p, static_cast<int32_t>(task / p.value_heads),
                               static_cast<int32_t>(task % p.value_heads),
                               static_cast<float*>(scratch) + thread * DeltaRoom(p));
                }
              });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_DELTA_RULE_INL_H_
