// Linear on an encoded weight for one or two rows, with its norm and epilogue fused in.
//
// Decoding takes too many registers and instructions for MatrixVector's many small blocks, so each
// multiprocessor gets one that stays.
#include <algorithm>
#include <cstdint>

#include "cuda/kernels/hopper/staged_block.h"
#include "cuda/kernels/hopper/warpgroup.h"
#include "cuda/kernels/tuned_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kOtherWarps = 2;  // That copy, and finish.
constexpr int kMostTeam = 32 - kOtherWarps;
constexpr int kMostSharedBytes = 225 << 10;

template <class Piece, int kLoads, int kRows, bool kNorm>
__global__ __maxnreg__(64) void StagedLinear(const __grid_constant__ StagedLaunch launch) {
  __shared__ StagedSignals signals;
  Overlapped::ReleaseNext();
  const StagedBlock<Piece, kLoads, kRows, kNorm> block(launch, signals);
  block.Prepare();
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kGroupLanes, 0) - kOtherWarps;
  if (warp == -2) {
    block.Copy();
  } else if (warp == -1) {
    block.Finish();
  } else {
    block.Multiply(warp % launch.team, warp / launch.team);
  }
}

// What a thread multiplies at a time.
struct StagedTile {
  int loads, rows;
};

struct StagedPlan {
  StagedLaunch launch;
  StagedTile tile;
  LaunchShape shape;
};

StagedTile ChooseTile(const WeightMatrix& matrix, int chunks) {
  const bool packed = matrix.format == ops::WeightFormat::kPacked;
  if (chunks > (packed ? 32 : kMostTeam)) return {packed ? 4 : 2, 2};
  if (packed && chunks > 16) return {2, 4};
  return {1, matrix.row_bytes <= 3200 ? 8 : 4};
}

// What a block may take of a multiprocessor. The rules come from timings on an H100.
struct StagedBudget {
  int ring_kib = 106;
  int least_kib = 0;
  int streaming_warps = 16;  // That multiply, if its rows do not all fit the ring.
  int resident_warps = 16;
};

StagedBudget BudgetFor(const backend::LinearParams& params, bool several_waves) {
  StagedBudget budget;
  const int64_t width = ModelWidthOf(params.matmul);
  const bool packed = params.matmul.encoded.format == ops::WeightFormat::kPacked;
  if (packed && width > 2048) budget.ring_kib = 200;
  if (width <= 1024 || several_waves) {
    // Small enough that several blocks wait side by side.
    budget.streaming_warps = budget.resident_warps = 12;
  } else if (!packed && params.norm.kind != ops::NormKind::kNone) {
    // Two blocks of one product on a multiprocessor would leave another idle. Products with a norm
    // and without take turns, so the former take over half of the shared memory, as the latter do
    // of the registers. One of each then fits.
    budget.least_kib = params.matmul.rows == 1 ? 115 : 0;
    budget.streaming_warps = 12;
  }
  return budget;
}

StagedPlan PlanStaged(const backend::LinearParams& params, const DeviceProperties& device) {
  const backend::MatmulParams& matmul = params.matmul;
  const WeightMatrix& matrix = matmul.encoded;
  const bool packed = matrix.format == ops::WeightFormat::kPacked;
  const int parts = params.epilogue.gated ? 2 : 1;
  StagedLaunch launch = {LinearOn<true>(params)};
  launch.width = static_cast<int>(matmul.outputs) / parts;
  launch.pieces =
      static_cast<int>(matmul.inputs) / (packed ? PackedPiece<1>::kSize : kEncodedPieceSize);
  launch.inverse_inputs = 1.0F / static_cast<float>(matmul.inputs);
  const int chunks = DivideUp(launch.pieces, kGroupLanes);
  const StagedTile tile = ChooseTile(matrix, chunks);
  launch.team = DivideUp(chunks, tile.loads);

  const int waves =
      DivideUp(launch.width, device.multiprocessors * (kMostBatches * kGroupLanes / parts));
  launch.columns = DivideUp(launch.width, device.multiprocessors * waves * tile.rows) * tile.rows;
  const int stages = launch.columns / tile.rows * parts;
  launch.slot_bytes =
      RoundUp(tile.rows * (matrix.row_bytes + (packed ? 0 : 4 * matrix.side_words)), 128);
  const auto slots_in = [&](int kib, int least) {
    return std::max((kib << 10) / launch.slot_bytes, least);
  };
  const StagedBudget budget = BudgetFor(params, waves > 1);
  launch.slots = std::min({slots_in(budget.ring_kib, 2), stages, kMostSlots});
  if (stages > launch.slots) {
    launch.teams = std::clamp(budget.streaming_warps / launch.team, 1, launch.slots / 2);
    launch.slots -= launch.slots % launch.teams;
  } else {
    launch.teams = std::clamp(budget.resident_warps / launch.team, 1, stages);
  }
  launch.early_copies = std::min(slots_in(26, 1), launch.slots);
  launch.late_copies = std::min(slots_in(stages > launch.slots ? 50 : 100, 2), launch.slots);
  launch.sums_offset = launch.slots * launch.slot_bytes;
  launch.sums_stride = RoundUp(launch.team, 4);

  LaunchShape shape = {static_cast<unsigned>(DivideUp(launch.width, launch.columns) * matmul.rows),
                       (launch.team * launch.teams + kOtherWarps) * kGroupLanes};
  shape.shared_bytes = std::max<size_t>(
      launch.sums_offset + sizeof(float) * (stages * tile.rows + 1) * launch.sums_stride,
      budget.least_kib << 10);
  shape.most_shared_bytes = kMostSharedBytes;
  shape.split = SharedSplit::kAll;
  return {launch, tile, shape};
}

template <class Piece, int kLoads, int kRows>
backend::Result LaunchStagedTile(const StagedPlan& plan, void* stream) {
  const bool normed = plan.launch.linear.params.norm.kind == ops::NormKind::kRms;
  return Overlapped::Launch(normed ? &StagedLinear<Piece, kLoads, kRows, true>
                                   : &StagedLinear<Piece, kLoads, kRows, false>,
                            plan.shape, stream, plan.launch);
}

}  // namespace

bool AcceptsStagedLinear(const backend::LinearParams& params, const DeviceProperties& device) {
  if (!HasWarpgroups(device) || params.matmul.inputs > 1 << 15 ||
      !AcceptsMatrixVector<Overlapped>(LinearOn<true>(params), device)) {
    return false;
  }
  const auto [launch, tile, shape] = PlanStaged(params, device);
  // The copy engine moves whole vectors of side words.
  const int side_words = params.matmul.encoded.side_words;
  return launch.team <= kMostTeam && shape.shared_bytes <= kMostSharedBytes &&
         tile.rows * side_words % 4 == 0 &&
         (!params.epilogue.gated || int64_t{launch.width} * side_words % 4 == 0);
}

backend::Result LaunchStagedLinear(const backend::LinearParams& params,
                                   const backend::KernelContext& context) {
  const StagedPlan plan = PlanStaged(params, *context.properties);
  return VisitPiece<Overlapped, true>(params.matmul.dtype, params.matmul.encoded, [&](auto piece) {
    // Half a packed piece makes for twice the warps, with half the wait each.
    constexpr bool kPacked = kIsPacked<decltype(piece)>;
    using Piece = std::conditional_t<kPacked, PackedPiece<1>, decltype(piece)>;
    constexpr int kLong = kPacked ? 2 : 1;
    if (plan.tile.rows == 8) return LaunchStagedTile<Piece, 1, 8>(plan, context.stream);
    if (plan.tile.rows == 2) return LaunchStagedTile<Piece, 2 * kLong, 2>(plan, context.stream);
    if (plan.tile.loads == 1) return LaunchStagedTile<Piece, 1, 4>(plan, context.stream);
    return LaunchStagedTile<Piece, kLong, 4>(plan, context.stream);
  });
}

}  // namespace reprise::gpu
