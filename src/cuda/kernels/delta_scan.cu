// The scan pass of the chunked delta rule, on tensor cores. See gpu/kernels/delta_chunks.h.
//
// A warp keeps 16 rows of the state in its f32 accumulators. Every product has those rows on the
// left, so the sums of one are the operand of the next without leaving their registers.
#include "cuda/kernels/delta_plan.h"
#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/tuned_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kWarpScanThreads = 128;
constexpr int kWarpScanValues = kWarpScanThreads / kGroupLanes * 16;
constexpr int kScanStages = 3;

using WarpScanTask = ScanTask<kWarpChunk, kWarpScanValues>;

template <class T, int kKeyLimit>
struct ScanStage {
  TokenTile<T, kKeyLimit> queries, keys;
  TokenTile<T, kWarpScanValues> values;  // The outputs leave through it.
  HalfPlan<T> plan;
};

template <class T, int kKeyLimit>
struct ScanStages {
  ScanStage<T, kKeyLimit> stages[kScanStages];
};

// Copies a task's chunks to shared memory, one after another, as one group of copies each.
template <class T, int kKeyLimit>
class ChunkFeed {
 public:
  __device__ __forceinline__ ChunkFeed(const ChunkArgs& args, const WarpScanTask& task)
      : params_(args.params),
        columns_(backend::ColumnsOfHead(args.params, task.head)),
        first_value_(task.first_value),
        row_(task.rows.begin + Token()),
        end_(task.rows.end),
        plan_(static_cast<const HalfPlan<T>*>(args.plans) + task.first_plan) {
    LoadPositions();
  }

  __device__ __forceinline__ void StartNext(ScanStage<T, kKeyLimit>& stage) {
    if (row_ - Token() < end_) {
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        const int token = Token() + i * kTokenStep;
        const T* const qkv = RowOf<T>(params_.qkv, min(row_ + i * kTokenStep, end_ - 1));
        const bool real = positions_[i] >= 0;
        const int key_size = real ? params_.key_size : 0;
        stage.queries.template StartRow<kLanes>(token, qkv + columns_.query, key_size);
        stage.keys.template StartRow<kLanes>(token, qkv + columns_.key, key_size);
        stage.values.template StartRow<kLanes>(token, qkv + columns_.value + first_value_,
                                               real ? params_.value_size - first_value_ : 0);
      }
      constexpr int kVectors = sizeof(HalfPlan<T>) / sizeof(uint4);
#pragma unroll
      for (int i = 0; i < kVectors; i += kWarpScanThreads) {
        const int vector = i + static_cast<int>(threadIdx.x);
        if (vector >= kVectors) continue;
        StartCopy(reinterpret_cast<uint4*>(&stage.plan) + vector,
                  reinterpret_cast<const uint4*>(plan_) + vector, true);
      }
      row_ += kWarpChunk;
      plan_ += params_.value_heads;
      LoadPositions();
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  // Waits for this thread's copies of the oldest chunk on its way.
  __device__ __forceinline__ static void FinishOldest() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kScanStages - 2) : "memory");
  }

 private:
  static constexpr int kLanes = 8;  // Together they copy a whole cache line.
  static constexpr int kTokenStep = kWarpScanThreads / kLanes;
  static constexpr int kTokens = kWarpChunk / kTokenStep;

  __device__ static int Token() { return static_cast<int>(threadIdx.x) / kLanes; }

  __device__ __forceinline__ void LoadPositions() {
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const int row = row_ + i * kTokenStep;
      positions_[i] = row < end_ ? params_.batch.positions[row] : -1;
    }
  }

  const backend::DeltaParams& params_;
  backend::DeltaColumns columns_;
  int first_value_, row_, end_;
  int positions_[kTokens];
  const HalfPlan<T>* plan_;
};

// Columns 16 * k onwards of `sums`, rounded into an operand.
template <class T, int kTiles>
__device__ __forceinline__ Fragments RoundedSquare(const float (&sums)[kTiles][4], int k) {
  Fragments rounded;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* const pair = &sums[2 * k + i / 2][i % 2 * 2];
    rounded.words[i] = PackPair<T>(pair[0], pair[1]);
  }
  return rounded;
}

template <class T>
__device__ __forceinline__ TwoPartFragments SplitSquare(const TokenSums& sums, int k) {
  const Fragments high = RoundedSquare<T>(sums, k);
  float missed[8];
  Unpack<T>(high.vector(), missed);
#pragma unroll
  for (int i = 0; i < 8; ++i) missed[i] = sums[2 * k + i / 4][i % 4] - missed[i];
  const uint4 low = PackVector<T>(missed);
  return {high, {{low.x, low.y, low.z, low.w}}};
}

// Multiplies each token's column by its factor.
__device__ __forceinline__ void ScaleTokens(TokenSums& sums, const float* factors) {
#pragma unroll
  for (int n = 0; n < kWarpChunk / 8; ++n) {
    const float2 pair = *reinterpret_cast<const float2*>(factors + 8 * n + threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[n][i] *= i % 2 == 0 ? pair.x : pair.y;
  }
}

template <class T, int kKeyLimit>
class WarpState {
 public:
  __device__ __forceinline__ WarpState(const backend::DeltaParams& params, const WarpScanTask& task)
      : params_(params), task_(task) {
    const float start = task.state == nullptr ? NotANumber() : 0;
    const bool loads = task.state != nullptr && !task.fresh;
    ForEachPair([&](float* pair, bool exists, int index) {
      const float2 kept = loads && exists ? *reinterpret_cast<const float2*>(task.state + index)
                                          : make_float2(start, start);
      pair[0] = kept.x;
      pair[1] = kept.y;
    });
  }

  __device__ __forceinline__ void Store() {
    if (task_.state == nullptr) return;
    ForEachPair([&](const float* pair, bool exists, int index) {
      if (exists) *reinterpret_cast<float2*>(task_.state + index) = make_float2(pair[0], pair[1]);
    });
  }

  // Takes the chunk that begins at `first_row`, and writes its outputs.
  __device__ __forceinline__ void Advance(ScanStage<T, kKeyLimit>& stage, int first_row) {
    HalfPlan<T>& plan = stage.plan;
    TokenSums errors = {};
    TokenSums outputs = {};
#pragma unroll
    for (int k = 0; k < kKeyLimit / 16; ++k) {
      const Fragments state = RoundedSquare<T>(sums_, k);
      AddTimesTransposed(errors, state, stage.keys, k);
      AddTimesTransposed(outputs, state, stage.queries, k);
    }
    ScaleTokens(errors, plan.recall);
    ScaleTokens(outputs, plan.read);
    TokenSums changes = {};
#pragma unroll
    for (int k = 0; k < kWarpChunk / 16; ++k) {
      const Fragments given = LoadFragments<true>(stage.values.ByRows(k, warp_));
      float values[8];
      Unpack<T>(given.vector(), values);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& error = errors[2 * k + i / 4][i % 4];
        error = values[i] - error;
      }
      AddTimesTransposed(changes, SplitSquare<T>(errors, k), plan.solve, k);
    }
#pragma unroll
    for (int k = 0; k < kWarpChunk / 16; ++k) {
      AddTimesTransposed(outputs, SplitSquare<T>(changes, k), plan.scores, k);
    }
    ScaleTokens(changes, plan.write);
    Update(stage, changes);
    Write(stage.values, outputs, first_row);
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void ForEachPair(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kKeyLimit / 4; ++i) {
      const int row = task_.first_value + 16 * warp_ + i % 2 * 8 + lane_ / 4;
      const int column = i / 2 * 8 + lane_ % 4 * 2;
      visit(&sums_[i / 2][i % 2 * 2], row < params_.value_size && column < params_.key_size,
            row * params_.key_size + column);
    }
  }

  __device__ __forceinline__ void Update(ScanStage<T, kKeyLimit>& stage, const TokenSums& changes) {
    const float decay = stage.plan.decay;
#pragma unroll
    for (int i = 0; i < kKeyLimit / 2; ++i) sums_[i / 4][i % 4] *= decay;
#pragma unroll
    for (int k = 0; k < kWarpChunk / 16; ++k) {
      const TwoPartFragments change = SplitSquare<T>(changes, k);
      const float* const powers = stage.plan.key_power + 16 * k + lane_ % 4 * 2;
      [[maybe_unused]] const unsigned packed[] = {PackPair<T>(powers[0], powers[1]),
                                                  PackPair<T>(powers[8], powers[9])};
#pragma unroll
      for (int n = 0; n < kKeyLimit / 16; ++n) {
        Fragments key = LoadFragments<true>(stage.keys.ByColumns(k, n));
        if constexpr (std::is_same_v<T, Half>) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            asm("mul.f16x2 %0, %0, %1;" : "+r"(key.words[i]) : "r"(packed[i % 2]));
          }
        }
        MultiplyAdd<T>(sums_[2 * n], change.high, key.words[0], key.words[1]);
        MultiplyAdd<T>(sums_[2 * n + 1], change.high, key.words[2], key.words[3]);
        MultiplyAdd<T>(sums_[2 * n], change.low, key.words[0], key.words[1]);
        MultiplyAdd<T>(sums_[2 * n + 1], change.low, key.words[2], key.words[3]);
      }
    }
  }

  // Transposes the outputs through this warp's own columns of `tile`.
  __device__ __forceinline__ void Write(TokenTile<T, kWarpScanValues>& tile,
                                        const TokenSums& outputs, int first_row) const {
#pragma unroll
    for (int k = 0; k < kWarpChunk / 16; ++k) {
      StoreTransposed(tile.ByRows(k, warp_), RoundedSquare<T>(outputs, k).vector());
    }
    __syncwarp();
    const int column = 16 * warp_ + lane_ % 2 * 8;
    const int value = task_.first_value + column;
#pragma unroll
    for (int k = 0; k < kWarpChunk / 16; ++k) {
      const int token = 16 * k + lane_ / 2;
      const uint4 vector = *reinterpret_cast<const uint4*>(&tile.rows[token][column]);
      if (first_row + token >= task_.rows.end || value >= params_.value_size) continue;
      *reinterpret_cast<uint4*>(RowOf<T>(params_.out, first_row + token) +
                                task_.head * params_.value_size + value) = vector;
    }
  }

  const backend::DeltaParams& params_;
  const WarpScanTask& task_;
  const int warp_ = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
  float sums_[kKeyLimit / 8][4];
};

template <class T, int kKeyLimit>
__global__ __launch_bounds__(kWarpScanThreads) void ScanOnTensorCores(const ChunkArgs args) {
  auto& stages = DynamicShared<ScanStages<T, kKeyLimit>>().stages;
  const WarpScanTask task(args.params);
  if (task.empty) return;
  ChunkFeed<T, kKeyLimit> feed(args, task);
  for (int stage = 0; stage < kScanStages - 1; ++stage) feed.StartNext(stages[stage]);
  WarpState<T, kKeyLimit> state(args.params, task);
  int stage = 0;
  for (int row = task.rows.begin; row < task.rows.end; row += kWarpChunk) {
    feed.FinishOldest();
    __syncthreads();
    feed.StartNext(stages[(stage + kScanStages - 1) % kScanStages]);
    state.Advance(stages[stage], row);
    stage = (stage + 1) % kScanStages;
  }
  state.Store();
}

template <class T, int kKeyLimit>
backend::Result LaunchPasses(const ChunkArgs& args, const backend::KernelContext& context) {
  const backend::DeltaParams& params = args.params;
  REPRISE_GPU_TRY(Launch(&PlanOnTensorCores<T, kKeyLimit>,
                         GridFor(ChunksOf<kWarpChunk>(params).count() * params.key_heads),
                         kPlanThreads, context.stream, args));
  // Started early, its few long blocks would crowd onto whichever multiprocessors came free first.
  LaunchShape shape = {GridFor(WarpScanTask::Count(params)), kWarpScanThreads};
  shape.overlap = false;
  shape.shared_bytes = sizeof(ScanStages<T, kKeyLimit>);
  REPRISE_GPU_TRY(
      Overlapped::Launch(&ScanOnTensorCores<T, kKeyLimit>, shape, context.stream, args));
  return LaunchDeltaFinish(params, context);
}

backend::Result LaunchDeltaOnTensorCores(const backend::DeltaParams& params,
                                         const backend::KernelContext& context) {
  const ChunkArgs args = {params, context.scratch};
  return VisitHalfType(params.dtype, [&](auto element) {
    using T = decltype(element);
    return VisitKeyLimit(
        params, [&](auto limit) { return LaunchPasses<T, decltype(limit)::value>(args, context); });
  });
}

bool AcceptsDeltaOnTensorCores(const backend::DeltaParams& params, const DeviceProperties& device) {
  // Keys of any length could take the state beyond the range of f16.
  const bool in_range =
      params.dtype == DType::kBf16 || (params.dtype == DType::kF16 && params.normalize_qk);
  const bool fits =
      params.key_size <= backend::kMaxDeltaHeadSize / 2 || HasRoomForLargeBlocks(device);
  return Overlapped::RunsOn(device) && in_range && fits && params.key_size % 8 == 0 &&
         HasVectorRows(params.dtype, params.value_size, {params.qkv, params.out}) &&
         IsVectorAligned(params.states, params.slot_stride * int64_t{sizeof(float)});
}

size_t DeltaOnTensorCoresScratch(const backend::DeltaParams& params,
                                 const DeviceProperties& /*device*/) {
  return sizeof(HalfPlan<Half>) * ChunksOf<kWarpChunk>(params).count() * params.value_heads;
}

}  // namespace

void AddDeltaOnTensorCores(backend::KernelTable& table) {
  table.delta_rule = {&LaunchDeltaOnTensorCores, &AcceptsDeltaOnTensorCores,
                      &DeltaOnTensorCoresScratch};
}

}  // namespace reprise::gpu
