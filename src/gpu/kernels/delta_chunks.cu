// The portable passes of the chunked delta rule, in f32. See delta_chunks.h.
#include "gpu/kernels/delta_chunks.h"

namespace reprise::gpu {
namespace {

constexpr int kChunkThreads = 128;
constexpr int kScanRows = 2;  // Of the state, for each team.
constexpr int kScanValues = kChunkThreads / kTeamLanes * kScanRows;

// As many tokens as fit in shared memory.
template <int kKeyLimit>
constexpr int kTokensOfChunk = 2048 / kKeyLimit;

template <int kChunk>
struct FloatPlan {
  float solve[kChunk][kChunk], scores[kChunk][kChunk];
  float recall[kChunk], read[kChunk], write[kChunk];
  float decay;
};

// The padding spreads the tokens over the banks of shared memory.
template <int kChunk, int kWidth>
struct alignas(16) FloatTile {
  float rows[kChunk][kWidth + kChunkThreads / kChunk];
};

// Some columns of a chunk's rows, on their way to shared memory. Each thread carries part of a row.
template <class T, int kChunk, int kWidth>
class ChunkColumns {
 public:
  static constexpr int kLanes = kChunkThreads / kChunk;

  __device__ static int Token() { return static_cast<int>(threadIdx.x) / kLanes; }

  __device__ __forceinline__ void Load(const T* source, int count) {
#pragma unroll
    for (int i = 0; i < kWidth / kLanes; ++i) {
      elements_[i] = Column(i) < count ? source[Column(i)] : FromFloat<T>(0);
    }
  }

  // A row that is not `real` becomes zeros.
  __device__ __forceinline__ void Store(FloatTile<kChunk, kWidth>& tile, bool real) const {
#pragma unroll
    for (int i = 0; i < kWidth / kLanes; ++i) {
      tile.rows[Token()][Column(i)] = real ? ToFloat(elements_[i]) : 0;
    }
  }

 private:
  __device__ static int Column(int i) {
    return i * kLanes + static_cast<int>(threadIdx.x) % kLanes;
  }

  T elements_[kWidth / kLanes];
};

// What the value heads of one key head share, for one chunk.
template <int kChunk>
struct ChunkProducts {
  float keys[kChunk][kChunk];     // k[i] . k[j]
  float queries[kChunk][kChunk];  // q[i] . k[j]
  float key_factors[kChunk], query_factors[kChunk];
};

// Column j of a plan, by forward substitution.
template <int kChunk>
__device__ __forceinline__ void PlanColumn(const ChunkProducts<kChunk>& products,
                                           const float* decays, const float* betas, int j,
                                           FloatPlan<kChunk>& plan) {
  float carried[kChunk];  // The column so far, times its keys' factors and the decay since.
  float since_start = 1;
  float since_j = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    float recalled = 0;
#pragma unroll
    for (int m = 0; m < i; ++m) {
      carried[m] *= decays[i];
      recalled = fmaf(products.keys[i][m], carried[m], recalled);
    }
    const float solved = betas[i] * ((i == j ? 1.0F : 0.0F) - products.key_factors[i] * recalled);
    carried[i] = solved * products.key_factors[i];
    since_start *= decays[i];
    since_j = i == j ? products.key_factors[j] : since_j * decays[i];
    plan.solve[i][j] = solved;
    plan.scores[i][j] = since_j * products.query_factors[i] * products.queries[i][j];
    if (i != j) continue;
    plan.recall[j] = since_start * products.key_factors[j];
    plan.read[j] = since_start * products.query_factors[j];
  }
  plan.write[j] = since_j;
  if (j == 0) plan.decay = since_start;
}

// A block takes one chunk of one key head, and plans it for each of its value heads.
template <class T, int kKeyLimit>
__global__ __launch_bounds__(kChunkThreads) void PlanChunks(const ChunkArgs args) {
  constexpr int kChunk = kTokensOfChunk<kKeyLimit>;
  constexpr int kHeads = kChunkThreads / kChunk;  // Planned at once.
  using Columns = ChunkColumns<T, kChunk, kKeyLimit>;
  __shared__ FloatTile<kChunk, kKeyLimit> queries;
  __shared__ FloatTile<kChunk, kKeyLimit> keys;
  __shared__ ChunkProducts<kChunk> products;
  __shared__ float decays[kHeads][kChunk];
  __shared__ float betas[kHeads][kChunk];
  const backend::DeltaParams& params = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t index = static_cast<int>(blockIdx.x) / params.key_heads;
  const backend::SequenceTiles::Tile chunk = ChunksOf<kChunk>(params).Find(index);
  if (chunk.items == 0) return;
  const int group = params.value_heads / params.key_heads;
  const int first_head = static_cast<int>(blockIdx.x) % params.key_heads * group;
  const int first_row = chunk.rows.begin + chunk.first_item;
  const auto is_real = [&](int token) {
    return token < chunk.items && params.batch.positions[first_row + token] >= 0;
  };

  const backend::DeltaColumns columns = backend::ColumnsOfHead(params, first_head);
  const T* const qkv = RowOf<T>(params.qkv, first_row + min(Columns::Token(), chunk.items - 1));
  Columns query;
  Columns key;
  query.Load(qkv + columns.query, params.key_size);
  key.Load(qkv + columns.key, params.key_size);
  query.Store(queries, is_real(Columns::Token()));
  key.Store(keys, is_real(Columns::Token()));
  __syncthreads();
  for (int pair = thread; pair < kChunk * kChunk; pair += kChunkThreads) {
    const int i = pair / kChunk;
    const int j = pair % kChunk;
    float key_sum = 0;
    float query_sum = 0;
    float query_squares = 0;
#pragma unroll 8
    for (int c = 0; c < kKeyLimit; ++c) {
      key_sum = fmaf(keys.rows[i][c], keys.rows[j][c], key_sum);
      query_sum = fmaf(queries.rows[i][c], keys.rows[j][c], query_sum);
      query_squares = fmaf(queries.rows[i][c], queries.rows[i][c], query_squares);
    }
    products.keys[i][j] = key_sum;
    products.queries[i][j] = query_sum;
    if (i != j) continue;
    products.key_factors[i] = backend::QkFactor(params, key_sum);
    products.query_factors[i] = params.scale * backend::QkFactor(params, query_squares);
  }

  const int token = thread % kChunk;
  const int team = thread / kChunk;
  for (int done = 0; done < group; done += kHeads) {
    const int head = first_head + min(done + team, group - 1);
    const TokenGates gates = GatesOfRow(params, is_real(token), first_row + token, head);
    decays[team][token] = expf(gates.log_decay);
    betas[team][token] = gates.beta;
    __syncthreads();
    if (done + team < group) {
      PlanColumn(products, decays[team], betas[team], token,
                 static_cast<FloatPlan<kChunk>*>(args.plans)[index * params.value_heads + head]);
    }
    __syncthreads();
  }
}

// What a block of the scan pass has of its current chunk.
template <int kKeyLimit, int kChunk>
struct ScanTiles {
  FloatTile<kChunk, kKeyLimit> queries, keys;
  FloatTile<kChunk, kScanValues> values;  // They become v - recall * S k.
  float outputs[kChunk][kScanValues];
  float changes[kChunk][kScanValues];  // u
  FloatPlan<kChunk> plan;
};

// Holds the next chunk in registers, so that it arrives while the current one is worked on.
template <class T, int kKeyLimit, int kChunk>
class NextChunk {
 public:
  __device__ __forceinline__ void Load(const ChunkArgs& args,
                                       const ScanTask<kChunk, kScanValues>& task, int chunk) {
    const backend::DeltaParams& params = args.params;
    const int row = task.rows.begin + chunk * kChunk + decltype(key_)::Token();
    const backend::DeltaColumns columns = backend::ColumnsOfHead(params, task.head);
    const T* const qkv = RowOf<T>(params.qkv, min(row, task.rows.end - 1));
    position_ = row < task.rows.end ? params.batch.positions[row] : -1;
    query_.Load(qkv + columns.query, params.key_size);
    key_.Load(qkv + columns.key, params.key_size);
    value_.Load(qkv + columns.value + task.first_value, params.value_size - task.first_value);
    const float* const plan = static_cast<const float*>(args.plans) +
                              (task.first_plan + int64_t{chunk} * params.value_heads) * kPlanSize;
#pragma unroll
    for (int i = 0; i < kPlanShare; ++i) plan_[i] = plan[min(PlanIndex(i), kPlanSize - 1)];
  }

  __device__ __forceinline__ void Store(ScanTiles<kKeyLimit, kChunk>& tiles) const {
    query_.Store(tiles.queries, position_ >= 0);
    key_.Store(tiles.keys, position_ >= 0);
    value_.Store(tiles.values, position_ >= 0);
#pragma unroll
    for (int i = 0; i < kPlanShare; ++i) {
      if (PlanIndex(i) < kPlanSize) reinterpret_cast<float*>(&tiles.plan)[PlanIndex(i)] = plan_[i];
    }
  }

 private:
  static constexpr int kPlanSize = sizeof(FloatPlan<kChunk>) / sizeof(float);
  static constexpr int kPlanShare = DivideUp(kPlanSize, kChunkThreads);

  __device__ static int PlanIndex(int i) {
    return i * kChunkThreads + static_cast<int>(threadIdx.x);
  }

  int position_;
  ChunkColumns<T, kChunk, kKeyLimit> query_, key_;
  ChunkColumns<T, kChunk, kScanValues> value_;
  float plan_[kPlanShare];
};

template <class T, int kKeyLimit>
__global__ __launch_bounds__(kChunkThreads) void ScanChunks(const ChunkArgs args) {
  constexpr int kChunk = kTokensOfChunk<kKeyLimit>;
  constexpr int kTokenStep = kChunkThreads / kScanValues;
  __shared__ ScanTiles<kKeyLimit, kChunk> tiles;
  const backend::DeltaParams& params = args.params;
  const ScanTask<kChunk, kScanValues> task(params);
  if (task.empty) return;
  const int thread = static_cast<int>(threadIdx.x);
  const int own_values = thread / kTeamLanes * kScanRows;
  NextChunk<T, kKeyLimit, kChunk> next;
  next.Load(args, task, 0);
  StateRows<kKeyLimit, kScanRows> state(params, task.first_value + own_values, 1);
  if (task.state == nullptr || task.fresh) {
    state.Fill(task.state == nullptr ? NotANumber() : 0);
  } else {
    state.template Load<InOrder>(task.state);
  }

  const FloatPlan<kChunk>& plan = tiles.plan;
  const int chunks = DivideUp(task.rows.size(), kChunk);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    next.Store(tiles);
    __syncthreads();
    if (chunk + 1 < chunks) next.Load(args, task, chunk + 1);

    // Each of a team's four sums ends up in two of its lanes.
    float totals[kChunk];
#pragma unroll
    for (int t = 0; t < kChunk; ++t) {
      const float* const key = tiles.keys.rows[t];
      const float* const query = tiles.queries.rows[t];
      const float parts[] = {state.Dot(0, key), state.Dot(1, key), state.Dot(0, query),
                             state.Dot(1, query)};
      FoldSums<LaneRun<kTeamLanes>>(parts, [&](int, float total) { totals[t] = total; });
    }
    const int value = own_values + thread / 2 % 2;
#pragma unroll
    for (int t = 0; t < kChunk; ++t) {
      if (thread % 2 != t % 2) continue;
      if (thread % kTeamLanes < kTeamLanes / 2) {
        tiles.values.rows[t][value] -= plan.recall[t] * totals[t];
      } else {
        tiles.outputs[t][value] = plan.read[t] * totals[t];
      }
    }
    __syncthreads();

    const int column = thread % kScanValues;
#pragma unroll
    for (int i = 0; i < kChunk / kTokenStep; ++i) {
      const int t = i * kTokenStep + thread / kScanValues;
      float sum = 0;
#pragma unroll
      for (int j = 0; j < (i + 1) * kTokenStep; ++j) {
        sum = fmaf(plan.solve[t][j], tiles.values.rows[j][column], sum);
      }
      tiles.changes[t][column] = sum;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kChunk / kTokenStep; ++i) {
      const int t = i * kTokenStep + thread / kScanValues;
      float sum = tiles.outputs[t][column];
#pragma unroll
      for (int j = 0; j < (i + 1) * kTokenStep; ++j) {
        sum = fmaf(plan.scores[t][j], tiles.changes[j][column], sum);
      }
      const int row = task.rows.begin + chunk * kChunk + t;
      if (row >= task.rows.end || task.first_value + column >= params.value_size) continue;
      RowOf<T>(params.out, row)[task.head * params.value_size + task.first_value + column] =
          FromFloat<T>(sum);
    }
    state.Scale(plan.decay);
#pragma unroll 4
    for (int t = 0; t < kChunk; ++t) {
      const float* const changes = &tiles.changes[t][own_values];
      const float factors[] = {plan.write[t] * changes[0], plan.write[t] * changes[1]};
      state.AddOuter(factors, tiles.keys.rows[t]);
    }
    __syncthreads();
  }
  if (task.state != nullptr) state.Store(task.state);
}

constexpr int kFinishLanes = 16;  // For one head of one row.

template <class T, int kCount>
__global__ __launch_bounds__(kChunkThreads) void FinishHeads(const backend::DeltaParams params) {
  constexpr int kRuns = backend::kMaxDeltaHeadSize / kFinishLanes / kCount;
  using Run = PackOf<T, kCount>;
  const backend::RecurrentRows& batch = params.batch;
  const int task =
      static_cast<int>(blockIdx.x * (kChunkThreads / kFinishLanes) + threadIdx.x / kFinishLanes);
  const int row = min(task / params.value_heads, batch.rows.rows - 1);
  const int column = task % params.value_heads * params.value_size;
  const int lane = static_cast<int>(threadIdx.x) % kFinishLanes;
  const int runs = task / params.value_heads == row ? params.value_size / kCount : 0;
  const bool gated = params.gate.data != nullptr;
  Run results[kRuns] = {};
  Run gates[kRuns] = {};
  Run gains[kRuns] = {};
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const int run = i * kFinishLanes + lane;
    if (run >= runs) continue;
    results[i] = Run::Load(params.out, row, column + run * kCount);
    if (gated) gates[i] = Run::Load(params.gate, row, column + run * kCount);
    if (params.norm != nullptr) gains[i] = Run::Load(params.norm, run * kCount);
  }
  const bool real = batch.positions[row] >= 0 &&
                    row >= backend::StartOfSequence(batch.rows, batch.sequences, 0) &&
                    row < backend::StartOfSequence(batch.rows, batch.sequences, batch.sequences);
  float values[kCount];
  float squares = 0;
#pragma unroll
  for (const Run& run : results) {
    run.Widen(kDTypeOf<T>, values);
#pragma unroll
    for (const float value : values) squares = fmaf(value, value, squares);
  }
  const float scale =
      rsqrtf(LaneReduce<kFinishLanes>(squares) / static_cast<float>(params.value_size) +
             params.norm_epsilon);
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    if (i * kFinishLanes + lane >= runs) continue;
    float factors[kCount];
    gains[i].Widen(kDTypeOf<T>, factors);
#pragma unroll
    for (float& factor : factors) factor = params.norm != nullptr ? scale * factor : 1;
    if (gated) {
      gates[i].Widen(kDTypeOf<T>, values);
#pragma unroll
      for (int e = 0; e < kCount; ++e) factors[e] *= FastSilu(values[e]);
    }
    results[i].Widen(kDTypeOf<T>, values);
#pragma unroll
    for (int e = 0; e < kCount; ++e) values[e] = real ? values[e] * factors[e] : 0;
    Run::Round(kDTypeOf<T>, values)
        .Store(params.out, row, column + (i * kFinishLanes + lane) * kCount);
  }
}

size_t DeltaChunksScratch(const backend::DeltaParams& params, const DeviceProperties& /*device*/) {
  return VisitKeyLimit(params, [&](auto limit) {
    constexpr int kChunk = kTokensOfChunk<decltype(limit)::value>;
    return sizeof(FloatPlan<kChunk>) * ChunksOf<kChunk>(params).count() * params.value_heads;
  });
}

template <class T, int kKeyLimit>
backend::Result LaunchPlanAndScan(const ChunkArgs& args, void* stream) {
  constexpr int kChunk = kTokensOfChunk<kKeyLimit>;
  const backend::DeltaParams& params = args.params;
  REPRISE_GPU_TRY(Launch(&PlanChunks<T, kKeyLimit>,
                         GridFor(ChunksOf<kChunk>(params).count() * params.key_heads),
                         kChunkThreads, stream, args));
  return Launch(&ScanChunks<T, kKeyLimit>, GridFor(ScanTask<kChunk, kScanValues>::Count(params)),
                kChunkThreads, stream, args);
}

backend::Result LaunchDeltaChunks(const backend::DeltaParams& params,
                                  const backend::KernelContext& context) {
  REPRISE_GPU_TRY(VisitFloatType(params.dtype, [&](auto element) {
    return VisitKeyLimit(params, [&](auto limit) {
      return LaunchPlanAndScan<decltype(element), decltype(limit)::value>({params, context.scratch},
                                                                          context.stream);
    });
  }));
  return LaunchDeltaFinish(params, context);
}

}  // namespace

backend::Result LaunchDeltaFinish(const backend::DeltaParams& params,
                                  const backend::KernelContext& context) {
  const bool vectors = IsVectorAligned(params.norm) &&
                       HasVectorRows(params.dtype, params.value_size, {params.out, params.gate});
  const auto kernel = VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    return vectors ? &FinishHeads<T, kVectorSize<T>> : &FinishHeads<T, 1>;
  });
  const int heads = params.batch.rows.rows * params.value_heads;
  return Launch(kernel, GridFor(DivideUp(heads, kChunkThreads / kFinishLanes)), kChunkThreads,
                context.stream, params);
}

void AddDeltaChunks(backend::KernelTable& table) {
  table.delta_rule = {&LaunchDeltaChunks, nullptr, &DeltaChunksScratch};
}

}  // namespace reprise::gpu
