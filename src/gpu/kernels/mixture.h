// A mixture of experts for a few tokens, in two kernels that read only the chosen weights. Every
// block repeats the choice from the router's logits, which is quicker than a kernel in between.
//
// The first kernel lets the second start only after its own wait. So the logits are complete, and
// the second may choose and load its weights before it waits in turn.
#ifndef REPRISE_GPU_KERNELS_MIXTURE_H_
#define REPRISE_GPU_KERNELS_MIXTURE_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/expert_tile.h"
#include "gpu/kernels/routing.h"
#include "gpu/kernels/sorted_rows.h"

namespace reprise::gpu {

inline constexpr int kMostFusedKeys = 1280;
inline constexpr int kMostFusedChoices = 64;
// About what memory could deliver between the start of the first kernel and its first choice.
inline constexpr size_t kMostUpcomingBytes = size_t{6} << 20;
inline constexpr int kFetchingBlocks = 64;

struct MixtureLaunch {
  backend::MixtureParams params;
  // A token's slots are its choices and then the shared expert.
  void* hidden;    // [tokens, hidden_width]: each slot's activations in turn.
  float* factors;  // [tokens, chosen + 1]: each slot's weight.
  int hidden_width;
  int upcoming_share;  // The bytes that each of the first kFetchingBlocks brings into the cache.
};

// Brings sealed memory into the cache without waiting for it, where a schedule specialises this.
// Addresses and sizes are multiples of 16.
template <class Schedule>
struct CacheAhead {
  __device__ static void Fetch(const void* /*data*/, int /*bytes*/) {}
};

// A token's choices, in shared memory.
struct BlockChoices {
  // The whole block must call it, and can read the first `count` ids once it returns.
  template <class Schedule, class LogitOf>
  __device__ __forceinline__ void Choose(const backend::RoutingSpec& spec, const LogitOf& logit_of,
                                         int count) {
    FillRouteKeys<1>(spec, logit_of, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x),
                     keys);
    const bool leads = threadIdx.x < kGroupLanes;
    if (leads || Contest<Schedule>::kNeedsWholeBlock) {
      ChooseExperts<Schedule>(keys, spec.experts, count, leads ? ids : nullptr);
    }
    __syncthreads();
  }

  uint32_t keys[kMostFusedKeys];
  int32_t ids[kMostFusedChoices];
};

// A token has one block for its factors, then blocks for the shared expert, whose weights can be
// loaded early, and then for each choice. The best choice is the quickest to find, so it goes
// first.
template <class Schedule, class T, int kRows>
__global__ __launch_bounds__(kMaxBlockThreads,
                             16 / kRows) void MixtureGateUp(const MixtureLaunch args) {
  constexpr int kSize = kVectorSize<T>;
  constexpr int kColumns = kRows / 2;
  __shared__ BlockChoices choices;
  __shared__ TileTotals<kRows> totals;
  const backend::MixtureParams& p = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  const int vectors = static_cast<int>(p.width) / kSize;
  const int chosen = p.routing.chosen;
  const int token = static_cast<int>(blockIdx.x % static_cast<unsigned>(p.tokens));
  const int tile = static_cast<int>(blockIdx.x / static_cast<unsigned>(p.tokens)) - 1;
  const int routed_inner = static_cast<int>(p.routed.inner);
  const int routed_tile = tile - DivideUp(static_cast<int>(p.shared.inner), kColumns);
  const bool weighs = tile < 0;
  const bool routed = routed_tile >= 0;
  const int slot_tiles = DivideUp(routed_inner, kColumns);
  const int slot = routed ? routed_tile / slot_tiles : chosen;
  const int column = (routed ? routed_tile - slot * slot_tiles : tile) * kColumns;

  TileRows rows = {static_cast<const uint4*>(p.shared_gate), vectors, 1};
  if (!weighs) {
    const backend::ExpertWeights& expert = routed ? p.routed : p.shared;
    rows = {static_cast<const uint4*>(expert.gate_up) + int64_t{column} * vectors, vectors,
            static_cast<int>(expert.inner) - column, expert.inner * vectors};
  }
  const bool normed = p.norm.kind != ops::NormKind::kNone;
  const auto* const gains = static_cast<const uint4*>(p.norm.weight);
  const auto* const x =
      reinterpret_cast<const uint4*>(static_cast<const T*>(p.x.data) + token * p.x.stride);
  const float* const logits = p.logits + int64_t{token} * p.routing.experts;
  const auto logit_of = [logits](int e) { return logits[e]; };
  const int own = min(thread, vectors - 1);
  ExpertTile<Schedule, T, kRows> weights;
  if (!routed && !weighs) weights.Load(rows, true, own);
  uint4 gain = normed ? Schedule::LoadShared(gains + own) : uint4{};
  totals.Clear();
  if (thread == 0 && blockIdx.x < kFetchingBlocks && args.upcoming_share > 0) {
    const int64_t start = int64_t{blockIdx.x} * args.upcoming_share;
    CacheAhead<Schedule>::Fetch(static_cast<const char*>(p.upcoming) + start, args.upcoming_share);
  }

  Schedule::WaitForPrevious();
  Schedule::ReleaseNext();
  uint4 packed = Schedule::LoadShared(x + own);
  if (routed || weighs) {
    choices.Choose<Schedule>(p.routing, logit_of, weighs ? chosen : slot + 1);
    if (weighs) {
      float* const factors = args.factors + int64_t{token} * (chosen + 1);
      WeighExperts(p.routing, logit_of, choices.keys, choices.ids,
                   thread < kGroupLanes ? factors : nullptr);
      if (p.shared_gate == nullptr) {
        if (thread == 0) factors[chosen] = 1;
        return;
      }
    } else {
      rows.first += 2 * rows.value_offset * choices.ids[slot];
    }
    weights.Load(rows, true, own);
  }

  // An RMS norm scales the whole row alike, so its scale is applied to the sums.
  float sums[kRows] = {};
  float squares = 0;
  for (int vector = thread; vector < vectors;) {
    float input[kSize];
    Unpack<T>(packed, input);
    if (normed) {
      float factor[kSize];
      Unpack<T>(gain, factor);
#pragma unroll
      for (int e = 0; e < kSize; ++e) {
        squares = fmaf(input[e], input[e], squares);
        input[e] *= factor[e] + p.norm.weight_offset;
      }
    }
    weights.AddTo(sums, input);
    vector += static_cast<int>(blockDim.x);
    if (vector >= vectors) break;
    weights.Load(rows, true, vector);
    packed = Schedule::LoadShared(x + vector);
    if (normed) gain = Schedule::LoadShared(gains + vector);
  }
  totals.AddSquares(squares);
  totals.Add(sums);
  if (thread >= min(kColumns, rows.count)) return;

  const float mean_square = __fdividef(totals.Squares(), static_cast<float>(vectors * kSize));
  const float scale = normed ? rsqrtf(mean_square + p.norm.epsilon) : 1;
  const float gate = totals.Of(thread) * scale;
  if (weighs) {
    args.factors[int64_t{token} * (chosen + 1) + chosen] = backend::GateOf(gate);
    return;
  }
  const float value = totals.Of(thread + kColumns) * scale;
  static_cast<T*>(
      args.hidden)[int64_t{token} * args.hidden_width + (slot * routed_inner + column + thread)] =
      FromFloat<T>(backend::Activate(p.activation, gate) * value);
}

inline constexpr int kDownRows = 8;

// A block makes kDownRows columns of a token. Its slots' matrices lie side by side as one, whose
// vectors the threads share out.
template <class Schedule, class T>
__global__ __launch_bounds__(kMaxBlockThreads, 2) void MixtureDown(const MixtureLaunch args) {
  constexpr int kRows = kDownRows;
  constexpr int kSize = kVectorSize<T>;
  __shared__ BlockChoices choices;
  __shared__ TileTotals<kRows> totals;
  Schedule::ReleaseNext();
  const backend::MixtureParams& p = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int chosen = p.routing.chosen;
  const int token = static_cast<int>(blockIdx.x % static_cast<unsigned>(p.tokens));
  const int column = static_cast<int>(blockIdx.x / static_cast<unsigned>(p.tokens)) * kRows;
  const int columns = static_cast<int>(p.width) - column;
  const int vectors = args.hidden_width / kSize;
  const int slot_vectors = static_cast<int>(p.routed.inner) / kSize;

  // Volatile, since this block has not waited, and its cache may hold an earlier call's.
  const volatile float* const logits = p.logits + int64_t{token} * p.routing.experts;
  totals.Clear();
  choices.Choose<Schedule>(
      p.routing, [logits](int e) { return logits[e]; }, chosen);

  ExpertTile<Schedule, T, kRows> weights;
  // Returns the vector's slot.
  const auto load = [&](int vector) {
    const int slot = min(vector / slot_vectors, chosen);
    const bool routed = slot < chosen;
    const int length = routed ? slot_vectors : static_cast<int>(p.shared.inner) / kSize;
    const int64_t row = (routed ? choices.ids[slot] * p.width : 0) + column;
    const auto* const matrix = static_cast<const uint4*>(routed ? p.routed.down : p.shared.down);
    weights.Load({matrix + row * length, length, columns}, false, vector - slot * slot_vectors);
    return slot;
  };
  int slot = load(min(thread, vectors - 1));
  const auto* const hidden = static_cast<const uint4*>(args.hidden) + int64_t{token} * vectors;
  const float* const factors = args.factors + int64_t{token} * (chosen + 1);
  const bool stores = thread < min(kRows, columns);

  Schedule::WaitForPrevious();
  const backend::EpilogueSpec spec = {ops::Activation::kNone, false, nullptr, p.residual};
  Epilogue<T> epilogue;
  if (stores) epilogue.LoadResidual(spec, token, column + thread);
  float sums[kRows] = {};
  for (int vector = thread; vector < vectors;) {
    const uint4 packed = Schedule::LoadShared(hidden + vector);
    const float factor = factors[slot];
    float input[kSize];
    Unpack<T>(packed, input);
#pragma unroll
    for (float& element : input) element *= factor;
    weights.AddTo(sums, input);
    vector += threads;
    if (vector < vectors) slot = load(vector);
  }
  totals.Add(sums);
  if (stores) {
    epilogue.Store(spec, totals.Of(thread), 0, p.dtype, p.y.data,
                   token * p.y.stride + column + thread);
  }
}

inline int64_t HiddenWidth(const backend::MixtureParams& p) {
  return p.routing.chosen * p.routed.inner + p.shared.inner;
}

// Each token reads its own experts. That beats sorting the tokens until the experts that are read
// twice, if choices are even, come to what an H100 reads in the time of the extra kernels.
inline bool FewRepeatedReads(const backend::MixtureParams& p) {
  constexpr int64_t kMostTokens = 16;
  constexpr int64_t kMostRepeatedBytes = 80'000'000;
  if (p.tokens > kMostTokens) return false;
  const int64_t chosen = p.routing.chosen;
  const int64_t pairs = p.tokens * (p.tokens - 1) / 2 * chosen * chosen;
  const auto expert_bytes = 3 * p.width * p.routed.inner * static_cast<int64_t>(SizeOf(p.dtype));
  return pairs <= kMostRepeatedBytes * p.routing.experts / expert_bytes;
}

template <class Schedule>
bool AcceptsMixture(const backend::MixtureParams& p, const DeviceProperties& device) {
  const backend::RoutingSpec& routing = p.routing;
  return Schedule::RunsOn(device) && p.norm.kind != ops::NormKind::kLayer &&
         RouteKeyCount(routing) <= kMostFusedKeys && routing.chosen <= kMostFusedChoices &&
         p.tokens * std::max(p.width, HiddenWidth(p)) <= kMostTileVectors &&
         HasVectorRows(p.dtype, p.width, {p.x}) && HasVectorRows(p.dtype, p.routed.inner, {}) &&
         HasVectorRows(p.dtype, p.shared.inner, {}) && FewRepeatedReads(p);
}

inline size_t HiddenBytes(const backend::MixtureParams& p) {
  return p.tokens * HiddenWidth(p) * SizeOf(p.dtype);
}

inline size_t MixtureScratch(const backend::MixtureParams& p, const DeviceProperties& /*device*/) {
  return HiddenBytes(p) + p.tokens * (p.routing.chosen + 1) * sizeof(float);
}

template <class Schedule>
backend::Result LaunchMixture(const backend::MixtureParams& p,
                              const backend::KernelContext& context) {
  constexpr int kRows = Schedule::kLoadsPerThread;
  auto* const factors =
      reinterpret_cast<float*>(static_cast<char*>(context.scratch) + HiddenBytes(p));
  const size_t share = std::min(p.upcoming_bytes, kMostUpcomingBytes) / kFetchingBlocks;
  const MixtureLaunch args = {p, context.scratch, factors, static_cast<int>(HiddenWidth(p)),
                              static_cast<int>(share - share % sizeof(uint4))};
  const int64_t tiles = 1 + DivideUp<int64_t>(p.shared.inner, kRows / 2) +
                        p.routing.chosen * DivideUp<int64_t>(p.routed.inner, kRows / 2);
  return VisitFloatType(p.dtype, [&](auto element) {
    using T = decltype(element);
    const auto launch = [&](auto kernel, int64_t token_blocks, int64_t inputs) {
      const int threads = TileThreads(inputs / kVectorSize<T>, *context.properties);
      return Schedule::Launch(kernel, {GridFor(token_blocks * p.tokens), threads}, context.stream,
                              args);
    };
    REPRISE_GPU_TRY(launch(&MixtureGateUp<Schedule, T, kRows>, tiles, p.width));
    return launch(&MixtureDown<Schedule, T>, DivideUp<int64_t>(p.width, kDownRows),
                  args.hidden_width);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_MIXTURE_H_
