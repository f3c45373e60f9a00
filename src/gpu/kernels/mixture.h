// A mixture of experts for a few tokens, in two kernels that read only the chosen weights. Every
// block repeats the choice from the router's logits, which is quicker than a kernel in between.
//
// The first kernel lets the second start only after its own wait. So the logits are complete, and
// the second may choose and load its weights before it waits in turn.
#ifndef REPRISE_GPU_KERNELS_MIXTURE_H_
#define REPRISE_GPU_KERNELS_MIXTURE_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/routing.h"
#include "gpu/kernels/row_tile.h"

namespace reprise::gpu {

inline constexpr int kMostFusedKeys = 1280;
inline constexpr int kMostFusedChoices = 64;
// About what memory could deliver between the start of the first kernel and its first choice.
inline constexpr size_t kMostUpcomingBytes = size_t{6} << 20;
inline constexpr int kFetchingBlocks = 64;

// The copy of some experts' weights that a launch reads.
struct ExpertMatrices {
  WeightMatrix gate_up, down;
};

struct MixtureLaunch {
  backend::MixtureParams params;
  ExpertMatrices routed, shared;
  WeightMatrix shared_gate;
  // A token's slots are its choices and then the shared expert.
  void* hidden;    // [tokens, hidden_width]: each slot's activations in turn.
  float* factors;  // [tokens, chosen + 1]: each slot's weight.
  int hidden_width;
  int upcoming_share;  // The bytes that each of the first kFetchingBlocks brings into the cache.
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

// Writes a token's factors.
template <class Schedule, class T>
__device__ __forceinline__ void WeighSlots(const MixtureLaunch& args, int token,
                                           BlockChoices& choices) {
  __shared__ TileTotals<2> totals;
  const backend::MixtureParams& p = args.params;
  const int chosen = p.routing.chosen;
  const float* const logits = p.logits + int64_t{token} * p.routing.experts;
  const auto logit_of = [logits](int e) { return logits[e]; };
  float* const factors = args.factors + int64_t{token} * (chosen + 1);
  const bool has_gate = p.shared_gate != nullptr;
  RowTile<Schedule, PlainPiece<T>, 1, 2, /*kLong=*/true> gate(args.shared_gate, p.norm,
                                                              p.norm.kind != ops::NormKind::kNone,
                                                              static_cast<int>(p.width), totals);
  if (has_gate) gate.LoadWeights(TileAt<2>(0, 0, 1, false));
  gate.LoadGains();
  totals.Clear();
  Schedule::WaitForPrevious();
  Schedule::ReleaseNext();
  gate.LoadInput(RowOf<T>(p.x, token));
  choices.Choose<Schedule>(p.routing, logit_of, chosen);
  WeighExperts(p.routing, logit_of, choices.keys, choices.ids,
               threadIdx.x < kGroupLanes ? factors : nullptr);
  if (has_gate) gate.Sum();
  if (threadIdx.x == 0) factors[chosen] = has_gate ? backend::GateOf(gate.Totals(0).sum) : 1;
}

// A token has one block for its factors, then blocks for the shared expert, whose weights can be
// loaded early, and then for each choice. The best choice is the quickest to find, so it goes
// first.
template <class Schedule, class Piece, int kRows>
__global__ __launch_bounds__(kMaxBlockThreads,
                             kIsPlain<Piece> ? 16 / kRows
                                             : 1) void MixtureGateUp(const MixtureLaunch args) {
  using T = typename Piece::Element;
  constexpr int kColumns = kRows / 2;
  __shared__ BlockChoices choices;
  __shared__ TileTotals<kRows> totals;
  const backend::MixtureParams& p = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  const int token = static_cast<int>(blockIdx.x % static_cast<unsigned>(p.tokens));
  const int place = static_cast<int>(blockIdx.x / static_cast<unsigned>(p.tokens)) - 1;
  if (thread == 0 && blockIdx.x < kFetchingBlocks && args.upcoming_share > 0) {
    const int64_t start = int64_t{blockIdx.x} * args.upcoming_share;
    Schedule::Prefetch(static_cast<const char*>(p.upcoming) + start, args.upcoming_share);
  }
  if (place < 0) return WeighSlots<Schedule, T>(args, token, choices);

  const int routed_inner = static_cast<int>(p.routed.inner);
  const int routed_place = place - DivideUp(static_cast<int>(p.shared.inner), kColumns);
  const bool routed = routed_place >= 0;
  const int inner = routed ? routed_inner : static_cast<int>(p.shared.inner);
  const int slot_tiles = DivideUp(routed_inner, kColumns);
  const int slot = routed ? routed_place / slot_tiles : p.routing.chosen;
  const int column = (routed ? routed_place - slot * slot_tiles : place) * kColumns;
  const WeightMatrix matrix = routed ? args.routed.gate_up : args.shared.gate_up;
  RowTile<Schedule, Piece, 1, kRows> tile(matrix, p.norm, p.norm.kind != ops::NormKind::kNone,
                                          static_cast<int>(p.width), totals);
  if (!routed) tile.LoadWeights(TileAt<kRows>(0, column, inner, true));
  tile.LoadGains();
  totals.Clear();

  Schedule::WaitForPrevious();
  Schedule::ReleaseNext();
  tile.LoadInput(RowOf<T>(p.x, token));
  if (routed) {
    const float* const logits = p.logits + int64_t{token} * p.routing.experts;
    choices.Choose<Schedule>(
        p.routing, [logits](int e) { return logits[e]; }, slot + 1);
    tile.LoadWeights(TileAt<kRows>(2 * inner * choices.ids[slot], column, inner, true));
  }
  tile.Sum();
  if (thread >= min(kColumns, inner - column)) return;
  const ColumnSums sums = tile.Totals(thread);
  static_cast<T*>(
      args.hidden)[int64_t{token} * args.hidden_width + (slot * routed_inner + column + thread)] =
      FromFloat<T>(backend::Activate(p.activation, sums.sum) * sums.value);
}

inline constexpr int kDownRows = 8;

// A block makes kDownRows columns of a token. Its slots' matrices lie side by side as one, whose
// pieces the threads share out.
template <class Schedule, class Piece>
__global__ __launch_bounds__(kMaxBlockThreads,
                             kIsPlain<Piece> ? 2 : 1) void MixtureDown(const MixtureLaunch args) {
  using T = typename Piece::Element;
  // Plain rows have little to do after the wait, and more use for the registers.
  using Dot = std::conditional_t<kIsPlain<Piece>, FloatDot<Piece>,
                                 typename Dots<Schedule>::template Dot<Piece>>;
  constexpr int kRows = kDownRows;
  __shared__ BlockChoices choices;
  __shared__ TileTotals<kRows> totals;
  Schedule::ReleaseNext();
  const backend::MixtureParams& p = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int chosen = p.routing.chosen;
  const int width = static_cast<int>(p.width);
  const int token = static_cast<int>(blockIdx.x % static_cast<unsigned>(p.tokens));
  const int column = static_cast<int>(blockIdx.x / static_cast<unsigned>(p.tokens)) * kRows;
  const int pieces = args.hidden_width / Piece::kSize;
  const int slot_pieces = static_cast<int>(p.routed.inner) / Piece::kSize;

  // Volatile, since this block has not waited, and its cache may hold an earlier call's.
  const volatile float* const logits = p.logits + int64_t{token} * p.routing.experts;
  totals.Clear();
  choices.Choose<Schedule>(
      p.routing, [logits](int e) { return logits[e]; }, chosen);

  const auto matrix_of = [&](int slot) {
    return slot < chosen ? args.routed.down : args.shared.down;
  };
  const auto row_of = [&](int slot, int r) {
    return (slot < chosen ? choices.ids[slot] * width : 0) + min(column + r, width - 1);
  };
  Piece weights[kRows];
  // Returns the piece's slot. One beyond the end repeats the last, and meets an input of zero.
  const auto load = [&](int start) {
    const int piece = min(start + thread, pieces - 1);
    const int slot = min(piece / slot_pieces, chosen);
    const WeightMatrix matrix = matrix_of(slot);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      weights[r].template Load<Schedule>(matrix, row_of(slot, r + OpaqueZero(start)),
                                         piece - slot * slot_pieces);
    }
    return slot;
  };
  int slot = load(0);
  const T* const hidden = static_cast<const T*>(args.hidden) + int64_t{token} * args.hidden_width;
  const float* const factors = args.factors + int64_t{token} * (chosen + 1);
  const bool stores = thread < min(kRows, width - column);

  Schedule::WaitForPrevious();
  const backend::EpilogueSpec spec = {ops::Activation::kNone, false, nullptr, p.residual};
  Epilogue<T> epilogue;
  if (stores) epilogue.LoadResidual(spec, token, column + thread);
  float sums[kRows] = {};
  for (int start = 0;;) {
    InputPiece<Piece> input = {};
    if (start + thread < pieces) input.template Load<Schedule>(hidden, start + thread);
    Dot(input).AddTo(sums, weights, factors[slot]);
    start += threads;
    if (start >= pieces) break;
    slot = load(start);
  }
#pragma unroll
  for (float& sum : sums) sum = Dot::Lanes::Counts() ? sum : 0;
  if constexpr (kIsPacked<Piece>) {
    float exceptions = 0;
    for (slot = thread / kRows; slot < chosen + (p.shared.inner > 0 ? 1 : 0);
         slot += threads / kRows) {
      PackedRowTail<T, 1> tail;
      tail.template Load<Schedule>(matrix_of(slot), row_of(slot, thread % kRows));
      const GainedInput<T> input = {hidden + slot * p.routed.inner};
      tail.LoadInputs(input);
      exceptions += factors[slot] * tail.Exceptions(input);
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] += r == thread % kRows ? exceptions : 0;
  }
  totals.template Add<LaneRun<>>(sums);
  __syncthreads();
  if (!stores) return;
  float total[1];
  totals.Read({thread}, total);
  epilogue.Store(spec, total[0], 0, p.dtype, p.y.data, token * p.y.stride + column + thread);
}

template <bool kEncoded>
ExpertMatrices MatricesOf(const backend::MixtureParams& p, const backend::ExpertWeights& experts) {
  if (kEncoded) return {experts.encoded_gate_up, experts.encoded_down};
  return {PlainMatrix(experts.gate_up, p.dtype, p.width),
          PlainMatrix(experts.down, p.dtype, experts.inner)};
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

template <class Schedule, bool kEncoded>
bool AcceptsMixture(const backend::MixtureParams& p, const DeviceProperties& device) {
  const backend::RoutingSpec& routing = p.routing;
  for (const backend::ExpertWeights* experts : {&p.routed, &p.shared}) {
    const ExpertMatrices matrices = MatricesOf<kEncoded>(p, *experts);
    if (experts->inner > 0 && !(Dots<Schedule>::Takes(p.dtype, matrices.gate_up, p.norm) &&
                                Dots<Schedule>::Takes(p.dtype, matrices.down, {}))) {
      return false;
    }
  }
  return Schedule::RunsOn(device) && p.norm.kind != ops::NormKind::kLayer &&
         RouteKeyCount(routing) <= kMostFusedKeys && routing.chosen <= kMostFusedChoices &&
         std::max<int64_t>(p.tokens, routing.experts) * std::max(p.width, 2 * HiddenWidth(p)) <=
             kMostTileExtent &&
         p.width <= kMaxBlockThreads * PieceSize(p.dtype, kEncoded) &&
         p.routed.inner % ((kEncoded ? Dots<Schedule>::kPiecesOfFactor : 1) *
                           PieceSize(p.dtype, kEncoded)) ==
             0 &&
         HasVectorRows(p.dtype, p.width, {p.x}) && HasVectorRows(p.dtype, p.shared.inner, {}) &&
         FewRepeatedReads(p);
}

inline size_t HiddenBytes(const backend::MixtureParams& p) {
  return p.tokens * HiddenWidth(p) * SizeOf(p.dtype);
}

inline size_t MixtureScratch(const backend::MixtureParams& p, const DeviceProperties& /*device*/) {
  return HiddenBytes(p) + p.tokens * (p.routing.chosen + 1) * sizeof(float);
}

template <class Schedule, bool kEncoded>
backend::Result LaunchMixture(const backend::MixtureParams& p,
                              const backend::KernelContext& context) {
  constexpr int kRows = Schedule::kLoadsPerThread / (kEncoded ? 2 : 1);
  auto* const factors =
      reinterpret_cast<float*>(static_cast<char*>(context.scratch) + HiddenBytes(p));
  const size_t share = std::min(p.upcoming_bytes, kMostUpcomingBytes) / kFetchingBlocks;
  const MixtureLaunch args = {p,
                              MatricesOf<kEncoded>(p, p.routed),
                              MatricesOf<kEncoded>(p, p.shared),
                              PlainMatrix(p.shared_gate, p.dtype, p.width),
                              context.scratch,
                              factors,
                              static_cast<int>(HiddenWidth(p)),
                              static_cast<int>(share - share % sizeof(uint4))};
  const int64_t tiles = 1 + DivideUp<int64_t>(p.shared.inner, kRows / 2) +
                        p.routing.chosen * DivideUp<int64_t>(p.routed.inner, kRows / 2);
  return VisitPiece<Schedule, kEncoded>(p.dtype, args.routed.down, [&](auto piece) {
    using Piece = decltype(piece);
    const auto launch = [&](auto kernel, int64_t token_blocks, int64_t inputs) {
      const int threads = TileThreads(inputs / Piece::kSize, *context.properties);
      LaunchShape shape = {GridFor(token_blocks * p.tokens), threads};
      shape.split = SharedSplit::kHalf;
      return Schedule::Launch(kernel, shape, context.stream, args);
    };
    REPRISE_GPU_TRY(launch(&MixtureGateUp<Schedule, Piece, kRows>, tiles, p.width));
    return launch(&MixtureDown<Schedule, SelfScaled<Piece>>, DivideUp<int64_t>(p.width, kDownRows),
                  args.hidden_width);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_MIXTURE_H_
