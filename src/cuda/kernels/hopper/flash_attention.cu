// Attention for many queries on Hopper's tensor cores, over pages or over plain keys and values.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "cuda/kernels/hopper/flash_loads.h"
#include "cuda/kernels/hopper/flash_softmax.h"
#include "cuda/kernels/tuned_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kPlainThreads = 256;
constexpr int kMaxFlashSplits = 32;

// The rows before the first sequence and after the last are shared out among all blocks.
template <class T>
__device__ __forceinline__ void ZeroStrayRows(const backend::FlashAttentionParams& params) {
  const backend::SequenceRows& rows = params.query_rows;
  if (rows.starts == nullptr) return;
  const int before = StartOfSequence(rows, params.sequences, 0);
  const int after = max(StartOfSequence(rows, params.sequences, params.sequences), before);
  const int vectors = params.head_size / kVectorSize<T>;
  for (int i = static_cast<int>(blockIdx.x); i < before + rows.rows - after;
       i += static_cast<int>(gridDim.x)) {
    for (int v = static_cast<int>(threadIdx.x); v < params.heads * vectors; v += kConsumerThreads) {
      reinterpret_cast<uint4*>(HeadAt<T>(params.out, i < before ? i : i - before + after,
                                         v / vectors))[v % vectors] = {};
    }
  }
}

template <class T, int kHeadSize>
__device__ __forceinline__ void AttendToTasks(const FlashLaunch& launch,
                                              FlashShared<kHeadSize>& shared, int warpgroup) {
  Overlapped::WaitForPrevious();
  ZeroStrayRows<T>(launch.params);
  unsigned turn = 0;
  for (int round = 0; launch.TaskOf(round) >= 0; ++round) {
    const FlashTask& task = shared.tasks[round % 2];
    shared.task_ring.WaitUntilFilled(round);
    if (Uniform(task.queries) > 0) {
      StageQueries<T>(launch, task, shared);
      MeetAt(1 + warpgroup, kWarpgroupThreads);
      WarpgroupQueries<T, kHeadSize>::Run(launch, task, shared, warpgroup, turn);
      turn += Uniform(task.passes);
    }
    __syncwarp();
    if (threadIdx.x % kGroupLanes == 0) shared.task_ring.Emptied(round).Arrive();
  }
}

template <class T, int kHeadSize>
__global__ __launch_bounds__(kSpecialisedThreads,
                             1) void FlashAttention(const __grid_constant__ FlashLaunch launch) {
  auto& shared = DynamicShared<FlashShared<kHeadSize>>();
  Overlapped::ReleaseNext();
  if (threadIdx.x == 0) {
    shared.key_ring.Init(1, kConsumerThreads / kGroupLanes);
    shared.value_ring.Init(1, kConsumerThreads / kGroupLanes);
    shared.unchecked.Init(1);
    // Every producer arrives: racecheck does not see that one's arrival covers the others' writes.
    shared.task_ring.Init(kWarpgroupThreads, kConsumerThreads / kGroupLanes);
    PublishToAsyncUnits();
    PrefetchMap(launch.keys);
    PrefetchMap(launch.values);
  }
  __syncthreads();
  const int warpgroup = WarpgroupIndex();
  if (warpgroup == 2) {
    GiveUpRegisters();
    KeyFeeder<T, kHeadSize>(launch, shared).Run();
  } else {
    TakeRegisters();
    AttendToTasks<T>(launch, shared, warpgroup);
  }
}

// Four neighbouring threads merge a vector of one query, each from a quarter of the splits.
template <class T>
__global__ __launch_bounds__(kPlainThreads) void MergeFlashSplits(
    const __grid_constant__ FlashLaunch launch) {
  const backend::FlashAttentionParams& params = launch.params;
  Overlapped::ReleaseNext();
  const int vectors = params.head_size / kVectorSize<T>;
  const int index = static_cast<int>(blockIdx.x * kPlainThreads + threadIdx.x) / 4;
  const int column = index % vectors * kVectorSize<T>;
  const int head = index / vectors % params.heads;
  const int row = index / vectors / params.heads;
  Overlapped::WaitForPrevious();
  const bool exists =
      row < params.query_rows.rows && SequenceOfRow(params.query_rows, params.sequences, row) >= 0;
  PartialSoftmax<kVectorSize<T>> merged;
#pragma unroll 4
  for (int split = static_cast<int>(threadIdx.x) % 4; exists && split < launch.splits; split += 4) {
    const auto* const partial =
        static_cast<const float*>(__builtin_assume_aligned(launch.PartialOf(row, head, split), 16));
    const float2 state = *reinterpret_cast<const float2*>(partial + params.head_size);
    if (state.y == 0) continue;  // It had no keys, and left no sums.
    float sums[kVectorSize<T>];
    Unpack<float>(*reinterpret_cast<const uint4*>(partial + column), sums);
    Unpack<float>(*reinterpret_cast<const uint4*>(partial + column + 4), sums + 4);
    merged.RaisePeak(state.x);
    merged.Add(state.x, sums, state.y);
  }
  merged.RaisePeak(LaneReduce<4>(merged.peak, Maximum{}));
  const float scale = __fdividef(1.0F, LaneReduce<4>(merged.total));
#pragma unroll
  for (float& sum : merged.sums) sum = LaneReduce<4>(sum) * scale;
  if (exists && threadIdx.x % 4 == 0) {
    StoreAttended<T>(launch, row, head, column, PackVector<T>(merged.sums));
  }
}

// A team takes the key and the value of one KV head of one row.
template <class T, int kHeadSize>
__global__ __launch_bounds__(kPlainThreads) void StoreKeysAndValues(
    const __grid_constant__ backend::AttentionParams params) {
  constexpr int kLanes = VectorPrologue<T, kHeadSize>::kTeamLanes;
  Overlapped::ReleaseNext();
  const VectorPrologue<T, kHeadSize> prologue(params);
  const auto gain = prologue.LoadGain(params.key_norm);
  const unsigned team = blockIdx.x * (kPlainThreads / kLanes) + threadIdx.x / kLanes;
  const int kv_head = static_cast<int>(team % params.kv_heads);
  const bool exists = team / params.kv_heads < static_cast<unsigned>(params.rows.rows);
  const int row = exists ? static_cast<int>(team / params.kv_heads) : 0;
  const T* const own =
      RowOf<const T>(params.qkv, row) + (params.heads + kv_head) * params.head_size;
  Overlapped::WaitForPrevious();
  const int position = params.positions[row];
  const auto key = prologue.Load(own);
  const auto value = prologue.Load(own + params.kv_heads * params.head_size);
  const int sequence = SequenceOfRow(params.rows, params.sequences, row);
  const bool in_range = exists && position >= 0 && position < params.position_limit;
  const auto angles = prologue.LoadAngles(in_range ? position : 0);
  const int64_t offset =
      in_range ? EntryOffset(params, backend::Entry::kKey, sequence, kv_head, position) : -1;
  const auto prepared = prologue.Prepare(key, gain, angles);
  if (offset < 0) return;
  prologue.Store(static_cast<T*>(params.keys) + offset, prepared, params.head_size);
  prologue.Store(static_cast<T*>(params.values) + offset, value, params.head_size);
}

// Calls `visit` with an element and the smallest head size of a kernel that holds this one.
template <class Visit>
backend::Result VisitFlashKernel(DType dtype, int head_size, const Visit& visit) {
  return VisitHalfType(dtype, [&](auto element) {
    if (head_size <= 64) return visit(element, std::integral_constant<int, 64>{});
    if (head_size <= 96) return visit(element, std::integral_constant<int, 96>{});
    if (head_size <= 128) return visit(element, std::integral_constant<int, 128>{});
    if (head_size <= 192) return visit(element, std::integral_constant<int, 192>{});
    return visit(element, std::integral_constant<int, 256>{});
  });
}

// A few tiles with many keys are split, to fill the device.
FlashLaunch PlanFlash(const backend::FlashAttentionParams& params,
                      const backend::AttentionParams& paged, int64_t most_keys,
                      const DeviceProperties& device) {
  FlashLaunch launch = {params, paged, 1, nullptr, {}, {}, FlashKeysPerPass(params.head_size), 0};
  if (launch.is_paged()) launch.keys_per_copy = std::min(launch.keys_per_copy, paged.page_size);
  const int64_t passes =
      std::min<int64_t>(most_keys, int64_t{2} * params.window) / FlashKeysPerPass(params.head_size);
  const int64_t splits =
      std::min({device.multiprocessors / (launch.tiles().count() * params.kv_heads),
                passes > 2 ? passes : 1, int64_t{kMaxFlashSplits}});
  if (splits > 1) launch.splits = static_cast<int>(splits);
  launch.tasks = static_cast<int>(launch.tiles().count() * params.kv_heads * launch.splits);
  return launch;
}

FlashLaunch PlanFlash(const backend::FlashAttentionParams& params, const DeviceProperties& device) {
  backend::AttentionParams no_pages = {};
  no_pages.head_size = params.head_size;
  return PlanFlash(
      params, no_pages,
      params.key_rows.rows / (params.key_rows.starts == nullptr ? params.sequences : 1), device);
}

FlashLaunch PlanFlash(const backend::AttentionParams& paged, const DeviceProperties& device) {
  backend::FlashAttentionParams params = {};
  params.dtype = paged.dtype;
  params.sequences = paged.sequences;
  params.query_rows = paged.rows;
  params.heads = paged.heads;
  params.kv_heads = paged.kv_heads;
  params.head_size = paged.head_size;
  params.queries = {paged.qkv.data, paged.qkv.stride, paged.head_size};
  params.out = backend::OutputHeads(paged);
  params.window = paged.window;
  params.scale = paged.scale;
  return PlanFlash(params, paged, paged.position_limit, device);
}

template <class Params>
size_t FlashScratch(const Params& params, const DeviceProperties& device) {
  const FlashLaunch launch = PlanFlash(params, device);
  if (launch.splits == 1) return 0;
  return sizeof(float) * launch.params.query_rows.rows * params.heads * launch.splits *
         launch.partial_size();
}

backend::Result MapEntries(const backend::AttentionParams& p, backend::Entry entry, int tile_rows,
                           CUtensorMap* map) {
  return MapMatrices(EntryData(p, entry), p.page_count, int64_t{p.kv_heads} * p.page_size,
                     p.head_size, p.page_stride, p.head_size, tile_rows, map);
}

backend::Result MapEntries(const backend::FlashAttentionParams& p, backend::Entry entry,
                           int tile_rows, CUtensorMap* map) {
  const backend::HeadRows& rows = entry == backend::Entry::kKey ? p.keys : p.values;
  return MapMatrices(rows.data, p.kv_heads, p.key_rows.rows, p.head_size, rows.head_stride,
                     rows.row_stride, tile_rows, map);
}

template <class Params>
backend::Result LaunchFlash(const Params& params, const backend::KernelContext& context) {
  FlashLaunch launch = PlanFlash(params, *context.properties);
  launch.partials = static_cast<float*>(context.scratch);
  REPRISE_GPU_TRY(MapEntries(params, backend::Entry::kKey, launch.keys_per_copy, &launch.keys));
  REPRISE_GPU_TRY(MapEntries(params, backend::Entry::kValue, launch.keys_per_copy, &launch.values));
  return VisitFlashKernel(params.dtype, params.head_size, [&](auto element, auto head_size) {
    using T = decltype(element);
    LaunchShape shape = {
        static_cast<unsigned>(std::min(launch.tasks, context.properties->multiprocessors)),
        kSpecialisedThreads};
    shape.shared_bytes = sizeof(FlashShared<head_size.value>);
    const backend::Result result =
        Overlapped::Launch(&FlashAttention<T, head_size.value>, shape, context.stream, launch);
    if (!result.ok() || launch.splits == 1) return result;
    const int threads =
        launch.params.query_rows.rows * params.heads * params.head_size / kVectorSize<T> * 4;
    return Overlapped::Launch(
        &MergeFlashSplits<T>,
        {static_cast<unsigned>(DivideUp(threads, kPlainThreads)), kPlainThreads}, context.stream,
        launch);
  });
}

backend::Result LaunchStore(const backend::AttentionParams& params,
                            const backend::KernelContext& context) {
  return VisitFlashKernel(params.dtype, params.head_size, [&](auto element, auto head_size) {
    const int teams =
        kPlainThreads / VectorPrologue<decltype(element), head_size.value>::kTeamLanes;
    const auto blocks = static_cast<unsigned>(
        DivideUp<int64_t>(int64_t{params.rows.rows} * params.kv_heads, teams));
    return Overlapped::Launch(&StoreKeysAndValues<decltype(element), head_size.value>,
                              {blocks, kPlainThreads}, context.stream, params);
  });
}

template <class Params>
bool FitsTasks(const Params& params, const DeviceProperties& device) {
  return HasWarpgroups(device) && params.scale > 0 &&
         QueryTiles(params, kFlashQueries).count() * params.kv_heads <= INT_MAX / 2;
}

bool AcceptsPaged(const backend::AttentionParams& params, const DeviceProperties& device) {
  return FitsTensorCores(params, device) && FitsTasks(params, device);
}

bool AcceptsPlain(const backend::FlashAttentionParams& params, const DeviceProperties& device) {
  const auto aligned = [](const backend::HeadRows& rows) {
    return IsVectorAligned(rows.data, 2 * (rows.row_stride | rows.head_stride));
  };
  return FitsTasks(params, device) && params.dtype != DType::kF32 && params.head_size % 8 == 0 &&
         params.key_rows.rows > 0 && aligned(params.queries) && aligned(params.keys) &&
         aligned(params.values) && aligned(params.out);
}

}  // namespace

void AddHopperAttention(backend::KernelTable& table) {
  table.store_kv = {&LaunchStore, &AcceptsPaged};
  table.attend = {&LaunchFlash, &AcceptsPaged, &FlashScratch};
  table.flash_attention = {&LaunchFlash, &AcceptsPlain, &FlashScratch};
}

}  // namespace reprise::gpu
