// Choosing experts, and moving rows into and out of their order.
#if defined(REPRISE_CPU_KERNELS_ROUTING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ROUTING_INL_H_
#undef REPRISE_CPU_KERNELS_ROUTING_INL_H_
#else
#define REPRISE_CPU_KERNELS_ROUTING_INL_H_
#endif

#include <numeric>

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/highest-inl.h"
#include "reprise/backend/routing_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// What one thread needs to route a token: logits, and the keys of experts and groups.
inline int64_t RouteThreadBytes(const backend::RoutingSpec& spec) {
  constexpr int64_t kPerExpert = sizeof(float) + 2 * sizeof(uint32_t);
  return RoundUp(spec.experts, kCacheLine) * kPerExpert;
}

inline size_t RouteScratch(const backend::RouteParams& p, const DeviceProperties& device) {
  return RouteThreadBytes(p.routing) * device.multiprocessors;
}

inline void RouteToken(const backend::RouteParams& p, int64_t token, void* room) {
  const backend::RoutingSpec& spec = p.routing;
  const int64_t padded = RoundUp(spec.experts, kCacheLine);
  auto* const logits = static_cast<float*>(room);
  auto* const keys = reinterpret_cast<uint32_t*>(logits + padded);
  uint32_t* const group_keys = keys + padded;

  // backend::ExpertKey, for a vector.
  const char* const row = RowAt(p.dtype, p.logits, token);
  StoreKeys(spec.experts, keys, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    Floats score = StreamLanes(p.dtype, row, i, lanes);
    hn::Store(score, kFloats, logits + i);
    if (spec.bias != nullptr || spec.groups > 1) score = Sigmoid(score);
    if (spec.bias != nullptr) score = score + LoadLanes(DType::kF32, spec.bias, i, lanes);
    return RisingKeys(score);
  });
  if (spec.groups > 1) {
    const int size = spec.experts / spec.groups;
    for (int g = 0; g < spec.groups; ++g) group_keys[g] = backend::GroupKey(keys, g, size);
    for (int g = 0; g < spec.groups; ++g) {
      backend::ExcludeUnlessKept(spec, keys, group_keys, g, size);
    }
  }

  int32_t* const ids = static_cast<int32_t*>(p.ids.data) + token * p.ids.stride;
  float* const weights = static_cast<float*>(p.weights.data) + token * p.weights.stride;
  TakeHighest(keys, spec.experts, spec.chosen, ids);
  const float top = logits[ids[0]];
  float total = 0;
  for (int j = 0; j < spec.chosen; ++j) {
    total += weights[j] = backend::RawScore(spec, logits[ids[j]], top);
  }
  if (!spec.renormalise) {
    total = static_cast<float>(
        SumOverRun(backend::DivisorTerms(spec), [&](int64_t i, int64_t) REPRISE_INLINED {
          return SafeExp(hn::Load(kFloats, logits + i) - Splat(top));
        }));
  }
  const uint32_t top_key = backend::ExpertKey(spec, top, backend::BiasOf(spec, ids[0]));
  for (int j = 0; j < spec.chosen; ++j) {
    weights[j] = backend::WeightOf(spec, weights[j], total, top_key);
  }
}

inline void RunRoute(const backend::RouteParams& p, void* scratch, Team& team) {
  constexpr int64_t kTaskTokens = 8;
  team.Run(DivideUp(p.tokens, kTaskTokens), [&](int64_t begin, int64_t end, int thread) HWY_ATTR {
    void* const room = static_cast<char*>(scratch) + thread * RouteThreadBytes(p.routing);
    for (int64_t token = begin * kTaskTokens; token < std::min(end * kTaskTokens, p.tokens);
         ++token) {
      RouteToken(p, token, room);
    }
  });
}

// A few nanoseconds for each choice, which is not worth sharing.
inline void RunIndexTokens(const backend::IndexTokensParams& p, void* /*scratch*/, Team& /*team*/) {
  const auto id_of = [&](int32_t token, int32_t j) {
    const int32_t id = static_cast<const int32_t*>(p.ids.data)[token * p.ids.stride + j];
    return id >= 0 && id < p.experts ? id : -1;
  };
  std::fill_n(p.starts, p.experts + 1, 0);
  for (int32_t token = 0; token < p.tokens; ++token) {
    for (int32_t j = 0; j < p.chosen; ++j) {
      if (const int32_t id = id_of(token, j); id >= 0) ++p.starts[id];
    }
  }
  // Each entry is its expert's end, and goes down to its start as the rows fill from the back.
  std::partial_sum(p.starts, p.starts + p.experts + 1, p.starts);
  std::fill_n(p.choice_of_row, p.tokens * p.chosen, -1);
  for (int32_t token = p.tokens - 1; token >= 0; --token) {
    for (int32_t j = p.chosen - 1; j >= 0; --j) {
      const int32_t choice = token * p.chosen + j;
      const int32_t id = id_of(token, j);
      const int32_t row = id < 0 ? -1 : --p.starts[id];
      p.row_of_choice[choice] = row;
      if (row >= 0) p.choice_of_row[row] = choice;
    }
  }
}

inline size_t ExpandTokensScratch(const backend::ExpandTokensParams& p,
                                  const DeviceProperties& /*device*/) {
  return sizeof(int64_t) * p.rows;
}

// In the order of y's rows, so that threads write to no cache line in turns.
inline void RunExpandTokens(const backend::ExpandTokensParams& p, void* scratch, Team& team) {
  auto* const token_of_row = static_cast<int64_t*>(scratch);
  std::fill_n(token_of_row, p.rows, -1);
  for (int64_t token = 0; token < p.tokens; ++token) {
    const int32_t* const rows =
        static_cast<const int32_t*>(p.row_of_choice.data) + token * p.row_of_choice.stride;
    for (int32_t j = 0; j < p.chosen; ++j) {
      if (rows[j] >= 0 && rows[j] < p.rows) token_of_row[rows[j]] = token;
    }
  }
  ForEach(team, p.rows, p.width / 4, [&](int64_t row) HWY_ATTR {
    if (token_of_row[row] < 0) return;
    CopyBytes(RowAt(p.dtype, p.y, row), RowAt(p.dtype, p.x, token_of_row[row]),
              p.width * static_cast<int64_t>(SizeOf(p.dtype)));
  });
}

inline void ReduceToken(const backend::ReduceExpertsParams& p, int64_t token) {
  const int32_t* const rows =
      static_cast<const int32_t*>(p.row_of_choice.data) + token * p.row_of_choice.stride;
  const float* const weights = static_cast<const float*>(p.weights.data) + token * p.weights.stride;
  const int32_t* const next_rows =
      token + 1 < p.tokens ? rows + p.row_of_choice.stride : rows;  // To prefetch.
  char* const y = RowAt(p.dtype, p.y, token);
  if (std::any_of(rows, rows + p.chosen, [&](int32_t row) { return row < 0 || row >= p.rows; })) {
    return FillRun(kNan, p.dtype, y, p.width);
  }
  const auto* const logits = static_cast<const float*>(p.shared_gate.data);
  const float gate = logits == nullptr ? 1 : backend::GateOf(logits[token * p.shared_gate.stride]);
  WithType(p.dtype, [&](DType dtype) REPRISE_INLINED {
    constexpr int kVectors = 4;
    ForEachGroup<kVectors>(p.width, [&](int64_t i, int vectors, int64_t lanes) REPRISE_INLINED {
      Floats sums[kVectors];
      for (Floats& sum : sums) sum = Splat(0);
      const auto add = [&](const backend::Rows& matrix, int64_t row, int64_t next,
                           float weight) REPRISE_INLINED {
        const int64_t ahead = (next - row) * matrix.stride * static_cast<int64_t>(SizeOf(dtype));
        const char* const terms = ElementAt(dtype, RowAt(dtype, matrix, row), i);
        for (int v = 0; v < vectors; ++v) {
          Prefetch(ElementAt(dtype, terms, v * kLanes), ahead);
          sums[v] = hn::MulAdd(Splat(weight), LoadLanes(dtype, terms, v * kLanes, lanes), sums[v]);
        }
      };
      for (int32_t j = 0; j < p.chosen; ++j) {
        add(p.x, rows[j], std::clamp(next_rows[j], 0, p.rows), weights[j]);
      }
      if (p.shared.data != nullptr) add(p.shared, token, token + 1, gate);
      if (p.residual.data != nullptr) add(p.residual, token, token + 1, 1);
      for (int v = 0; v < vectors; ++v) StoreLanes(sums[v], dtype, y, i + v * kLanes, lanes);
    });
  });
}

inline void RunReduceExperts(const backend::ReduceExpertsParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.tokens, p.chosen * p.width,
          [&](int64_t token) HWY_ATTR { ReduceToken(p, token); });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ROUTING_INL_H_
