// Paged attention for few rows, with one block or several for each head of each row. Several are
// a cluster, or leave their parts in scratch for a second kernel to merge.
//
// Teams of lanes share out the earlier positions. A row's own key and value come from its input,
// so one launch can both store them and attend.
#ifndef REPRISE_GPU_KERNELS_ATTENTION_H_
#define REPRISE_GPU_KERNELS_ATTENTION_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/attention_head.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

struct AttentionLaunch {
  backend::AttentionParams params;
  bool stores;
  bool attends;  // If not, there is a block for each KV head only.
  int page_bits;
  int threads;
  int blocks_per_head = 1;
  // Null for a cluster. Otherwise [rows, heads, blocks_per_head], of head_size sums and then the
  // peak and the total.
  float* parts = nullptr;
};

// The positions that a team has in flight at once.
inline constexpr int kPositionsPerTeam = 4;

// A team's share of the cache for one pass.
template <class T, bool kAligned>
struct CachedPositions {
  HeadSlice<T, kAligned> keys[kPositionsPerTeam];
  HeadSlice<T, kAligned> values[kPositionsPerTeam];
  unsigned present = 0;  // A bit for each.
  bool bad_page = false;
};

// One lane's way into one sequence's pages for one KV head.
struct PageWalker {
  // The element offset of `position`, or -1 if its page is out of range.
  __device__ __forceinline__ int64_t OffsetOf(int position) const {
    const backend::AttentionParams& params = launch.params;
    const int page = table[position >> launch.page_bits];
    if (page < 0 || page >= params.page_count) return -1;
    return page * params.page_stride + (position & (params.page_size - 1)) * params.head_size +
           offset_in_page;
  }

  // Loads positions first, first + step, ... below `end`.
  template <class Schedule, class T, bool kAligned>
  __device__ __forceinline__ void Load(int first, int step, int end,
                                       CachedPositions<T, kAligned>& cached) const {
    const backend::AttentionParams& params = launch.params;
    // The table is read whatever `end` is, so that the two loads are in flight together.
    int64_t offsets[kPositionsPerTeam];
#pragma unroll
    for (int i = 0; i < kPositionsPerTeam; ++i) {
      offsets[i] = OffsetOf(min(first + i * step, params.position_limit - 1));
    }
    cached.present = 0;
#pragma unroll
    for (int i = 0; i < kPositionsPerTeam; ++i) {
      const bool wanted = first + i * step < end;
      const bool found = wanted && offsets[i] >= 0;
      cached.present |= found ? 1U << i : 0;
      cached.bad_page |= wanted && !found;
      const int64_t offset = found ? offsets[i] : 0;
      cached.keys[i].template Load<Schedule>(static_cast<const T*>(params.keys) + offset,
                                             found ? elements : 0);
      cached.values[i].template Load<Schedule>(static_cast<const T*>(params.values) + offset,
                                               found ? elements : 0);
    }
  }

  const AttentionLaunch& launch;
  const int32_t* table;
  int offset_in_page;
  int elements;  // Of the head, from this lane's slice on. It may be negative.
};

template <int kLanes>
__device__ __forceinline__ float TeamDot(const float (&a)[kSliceSize],
                                         const float (&b)[kSliceSize]) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) sum = fmaf(a[i], b[i], sum);
  return LaneReduce<kLanes>(sum);
}

template <int kLanes, class T, bool kAligned>
__device__ __forceinline__ void AttendTo(const CachedPositions<T, kAligned>& cached,
                                         const float (&query)[kSliceSize],
                                         PartialSoftmax<kSliceSize>& softmax) {
  float scores[kPositionsPerTeam];
  float peak = MinusInfinity();
  float slice[kSliceSize];
#pragma unroll
  for (int i = 0; i < kPositionsPerTeam; ++i) {
    cached.keys[i].Widen(slice);
    const float score = TeamDot<kLanes>(query, slice);
    scores[i] = (cached.present >> i & 1) != 0 ? score : MinusInfinity();
    peak = fmaxf(peak, scores[i]);
  }
  softmax.RaisePeak(peak);
#pragma unroll
  for (int i = 0; i < kPositionsPerTeam; ++i) {
    cached.values[i].Widen(slice);
    softmax.Add(scores[i], slice);
  }
}

// The lanes of a team, for a launch that reads whole slices or not.
inline int TeamLanes(int head_size, bool aligned) {
  return !aligned || head_size > 16 * kSliceSize ? 32 : head_size > 8 * kSliceSize ? 16 : 8;
}

// Which head a block serves, and how much of it.
struct HeadTask {
  int row, head;
  int rank, active;  // The block's number among the head's blocks, and how many have work.
  bool is_padding;
};

// The earlier positions that a row sees.
__device__ __forceinline__ backend::RowRange HistoryOf(const backend::AttentionParams& params,
                                                       int sequence, int row) {
  const backend::RowRange seen = backend::KeysSeen(params, sequence, row);
  return {seen.begin, max(seen.end - 1, 0)};
}

// A head's blocks take tiles of its history in turn, and the first also has the row's own key.
__device__ __forceinline__ int ActiveBlocks(const AttentionLaunch& launch, int history, int tile) {
  return max(1, min(launch.blocks_per_head, DivideUp(history, tile)));
}

__device__ __forceinline__ float* PartOf(const AttentionLaunch& launch, int row, int head,
                                         int rank) {
  const int64_t part = (int64_t{row} * launch.params.heads + head) * launch.blocks_per_head + rank;
  return launch.parts + part * (launch.params.head_size + 2);
}

__device__ __forceinline__ float ResultOf(const backend::AttentionParams& params,
                                          const HeadTask& task, int element,
                                          const PartialSoftmax<1>& merged) {
  if (task.is_padding) return 0;
  return __fdividef(merged.sums[0], merged.total) * GateOf(params, task.row, task.head, element);
}

// Merges the teams of a group, then the groups, then a cluster's blocks, and writes the head or the
// block's part of it.
template <class Schedule, int kLanes, class T>
__device__ __forceinline__ void FinishHead(PartialSoftmax<kSliceSize> softmax,
                                           const AttentionLaunch& launch, const HeadTask& task) {
  const backend::AttentionParams& params = launch.params;
  const int head_size = params.head_size;
  constexpr int kPaddedSize = kLanes * kSliceSize;
  __shared__ SoftmaxParts<kMaxBlockGroups, kPaddedSize> groups;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  if constexpr (kLanes < kGroupLanes) {
    float peak = softmax.peak;
#pragma unroll
    for (int mask = kLanes; mask < kGroupLanes; mask *= 2) {
      peak = fmaxf(peak, ShuffleXor(peak, mask));
    }
    softmax.RaisePeak(peak);
#pragma unroll
    for (int mask = kLanes; mask < kGroupLanes; mask *= 2) {
      softmax.total += ShuffleXor(softmax.total, mask);
#pragma unroll
      for (float& sum : softmax.sums) sum += ShuffleXor(sum, mask);
    }
  }
  if (thread % kGroupLanes < kLanes) {
    groups.Put(thread / kGroupLanes, thread % kLanes * kSliceSize, softmax);
  }
  __syncthreads();

  if (launch.parts != nullptr && task.active > 1) {
    float* const part = PartOf(launch, task.row, task.head, task.rank);
    for (int i = thread; i < head_size; i += threads) {
      const PartialSoftmax<1> merged = groups.Merge(threads / kGroupLanes, i);
      part[i] = merged.sums[0];
      if (i != 0) continue;
      part[head_size] = merged.peak;
      part[head_size + 1] = merged.total;
    }
    return;
  }
  T* const out = static_cast<T*>(params.out.data) +
                 backend::OffsetOfHead(backend::OutputHeads(params), task.row, task.head);
  const auto write = [&](const auto& parts, int count) {
    for (int i = thread; i < head_size; i += threads) {
      out[i] = FromFloat<T>(ResultOf(params, task, i, parts.Merge(count, i)));
    }
  };
  if constexpr (Schedule::kMaxCluster > 1) {
    if (task.active > 1) {
      __shared__ SoftmaxParts<Schedule::kMaxCluster, kPaddedSize> blocks;
      auto* const gathered = Schedule::InFirstBlock(&blocks);
      for (int i = thread; i < head_size; i += threads) {
        gathered->Put(task.rank, i, groups.Merge(threads / kGroupLanes, i));
      }
      Schedule::SynchronizeCluster();
      if (task.rank == 0) write(blocks, task.active);
      return;
    }
  }
  write(groups, threads / kGroupLanes);
}

template <class Schedule, class T, int kLanes, bool kAligned>
__global__ __launch_bounds__(kMaxBlockThreads) void Attention(const AttentionLaunch launch) {
  __shared__ StagedHead<kLanes * kSliceSize> staged;
  const backend::AttentionParams& params = launch.params;
  Schedule::ReleaseNext();
  if (!params.history_is_settled) Schedule::WaitForPrevious();

  const int heads_per_kv = params.heads / params.kv_heads;
  const int blocks_per_row = launch.attends ? params.heads : params.kv_heads;
  const int rank = static_cast<int>(blockIdx.x) % launch.blocks_per_head;
  const int task = static_cast<int>(blockIdx.x) / launch.blocks_per_head;
  const int row = task / blocks_per_row;
  const int head = task % blocks_per_row * (launch.attends ? 1 : heads_per_kv);
  const int kv_head = head / heads_per_kv;
  const int lane = static_cast<int>(threadIdx.x) % kLanes;
  const int first_element = lane * kSliceSize;
  const int teams = static_cast<int>(blockDim.x) / kLanes;
  const int team = static_cast<int>(threadIdx.x) / kLanes;
  const int tile = teams * kPositionsPerTeam;
  const int sequence = backend::SequenceOfRow(params.rows, params.sequences, row);
  const PageWalker pages = {launch,
                            params.page_table + int64_t{max(sequence, 0)} * params.table_width,
                            kv_head * params.page_size * params.head_size + first_element,
                            params.head_size - first_element};

  const int position = sequence < 0 ? -1 : params.positions[row];
  const bool in_range = position >= 0 && position < params.position_limit;
  const backend::RowRange history =
      launch.attends ? HistoryOf(params, sequence, row) : backend::RowRange{0, 0};
  CachedPositions<T, kAligned> cached;
  // Without a window, the table is read before the position is known.
  if (params.window >= params.position_limit) {
    pages.Load<Schedule>(rank * tile + team, teams, history.end, cached);
  } else {
    pages.Load<Schedule>(history.begin + rank * tile + team, teams, history.end, cached);
  }
  // Blocks with no tile leave at once, so a short context pays almost nothing for them.
  const int active = ActiveBlocks(launch, history.size(), tile);
  if (rank >= active) return;
  if constexpr (Schedule::kMaxCluster > 1) {
    // A block must have started before another writes to it.
    if (active > 1 && launch.parts == nullptr) Schedule::SynchronizeCluster();
  }
  const int64_t own_offset = in_range ? pages.OffsetOf(position) : -1;
  const HeadPrologue<T> prologue(params, in_range ? position : -1);

  Schedule::WaitForPrevious();
  const T* const qkv = RowOf<const T>(params.qkv, row);
  const T* const own_key = qkv + (params.heads + kv_head) * params.head_size;
  prologue.Stage(qkv + head * params.head_size, own_key,
                 own_key + params.kv_heads * params.head_size, staged);
  __syncthreads();

  const float query_scale =
      params.scale * HeadNormScale<kLanes>(params, staged.query_squares, lane);
  const float key_scale = HeadNormScale<kLanes>(params, staged.key_squares, lane);
  float query[kSliceSize];
  float key[kSliceSize];
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) {
    query[i] = staged.query[first_element + i] * query_scale;
    // Rounded as in the cache, so that later rows see the same key.
    key[i] = ToFloat(FromFloat<T>(staged.key[first_element + i] * key_scale));
  }
  const float own_score = TeamDot<kLanes>(query, key);

  PartialSoftmax<kSliceSize> softmax;
  if (rank == 0 && team == teams - 1) {
    softmax.peak = own_score;
    softmax.total = own_offset < 0 ? NotANumber() : 1;
    const bool stores = launch.stores && own_offset >= 0 && head % heads_per_kv == 0;
#pragma unroll
    for (int i = 0; i < kSliceSize; ++i) {
      softmax.sums[i] = staged.value[first_element + i];
      if (!stores || i >= pages.elements) continue;
      static_cast<T*>(params.keys)[own_offset + i] = FromFloat<T>(key[i]);
      static_cast<T*>(params.values)[own_offset + i] = FromFloat<T>(softmax.sums[i]);
    }
  }
  if (!launch.attends) return;

  for (int next = history.begin + (rank + active) * tile;; next += active * tile) {
    AttendTo<kLanes>(cached, query, softmax);
    if (next >= history.end) break;
    pages.Load<Schedule>(next + team, teams, history.end, cached);
  }
  if (cached.bad_page) softmax.total = NotANumber();
  FinishHead<Schedule, kLanes, T>(softmax, launch, {row, head, rank, active, position < 0});
}

struct MergeLaunch {
  AttentionLaunch attention;
  int tile;
};

// A block for each head of each row, and a thread for each element. A head with one active block is
// already written.
template <class Schedule>
__global__ __launch_bounds__(backend::kMaxHeadSize) void MergeAttention(const MergeLaunch merge) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const AttentionLaunch& launch = merge.attention;
  const backend::AttentionParams& params = launch.params;
  const int row = static_cast<int>(blockIdx.x) / params.heads;
  const int head = static_cast<int>(blockIdx.x) % params.heads;
  const int element = static_cast<int>(threadIdx.x);
  const int sequence = backend::SequenceOfRow(params.rows, params.sequences, row);
  const int active = ActiveBlocks(launch, HistoryOf(params, sequence, row).size(), merge.tile);
  if (active == 1 || element >= params.head_size) return;
  PartialSoftmax<1> merged;
#pragma unroll 4
  for (int rank = 0; rank < active; ++rank) {
    const float* const part = PartOf(launch, row, head, rank);
    merged.RaisePeak(part[params.head_size]);
    merged.Add(part[params.head_size], {part[element]}, part[params.head_size + 1]);
  }
  StoreAs(params.dtype, params.out.data,
          backend::OffsetOfHead(backend::OutputHeads(params), row, head) + element,
          ResultOf(params, {row, head, 0, active, false}, element, merged));
}

inline bool HasAlignedSlices(const backend::AttentionParams& params) {
  const int64_t page_bytes = params.page_stride * static_cast<int64_t>(SizeOf(params.dtype));
  return params.head_size % kSliceSize == 0 && IsVectorAligned(params.keys, page_bytes) &&
         IsVectorAligned(params.values);
}

template <class Schedule>
backend::Result LaunchHeads(AttentionLaunch launch, void* stream) {
  const backend::AttentionParams& params = launch.params;
  launch.page_bits = __builtin_ctz(static_cast<unsigned>(params.page_size));
  const bool aligned = HasAlignedSlices(params);
  const int lanes = TeamLanes(params.head_size, aligned);
  const auto kernel = VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    if (!aligned) return &Attention<Schedule, T, 32, false>;
    if (lanes == 8) return &Attention<Schedule, T, 8, true>;
    return lanes == 16 ? &Attention<Schedule, T, 16, true> : &Attention<Schedule, T, 32, true>;
  });
  const int tasks = params.rows.rows * (launch.attends ? params.heads : params.kv_heads);
  return Schedule::Launch(kernel,
                          {static_cast<unsigned>(tasks * launch.blocks_per_head), launch.threads,
                           launch.parts == nullptr ? launch.blocks_per_head : 1},
                          stream, launch);
}

// One kernel, which needs no scratch.
template <class Schedule, bool kStores, bool kAttends>
backend::Result LaunchAttention(const backend::AttentionParams& params,
                                const backend::KernelContext& context) {
  // While there are fewer heads than multiprocessors, each gets more threads. Beyond this many the
  // idle ones cost a short context more than they save a long one.
  constexpr int kThreadsPerHead = 2 * kMaxBlockThreads;
  const int room =
      kAttends ? context.properties->multiprocessors / (params.rows.rows * params.heads) : 0;
  const bool narrow = Schedule::kMaxCluster > 1 && room >= 8 && params.head_size <= 64;
  const int threads = room == 0 ? 128 : narrow ? kMaxBlockThreads / 2 : kMaxBlockThreads;
  const int cluster = room >= 2 ? std::min(Schedule::kMaxCluster, kThreadsPerHead / threads) : 1;
  return LaunchHeads<Schedule>({params, kStores, kAttends, 0, threads, cluster}, context.stream);
}

// How many blocks each head needs to fill the device. The context's length is device data, so this
// goes by the longest that there can be.
inline int SplitsOf(const backend::AttentionParams& params, const DeviceProperties& device) {
  constexpr int kLeastPositions = 256, kBlocksPerMultiprocessor = 4, kMostSplits = 64;
  const int reach = std::min(params.position_limit, params.window);
  if (reach <= 4 * kLeastPositions) return 1;  // Not worth a second launch.
  const int room =
      kBlocksPerMultiprocessor * device.multiprocessors / (params.rows.rows * params.heads);
  return std::clamp(std::min(room, reach / kLeastPositions), 1, kMostSplits);
}

inline size_t SplitAttentionScratch(const backend::AttentionParams& params,
                                    const DeviceProperties& device) {
  const int splits = SplitsOf(params, device);
  if (splits == 1) return 0;
  return sizeof(float) * (params.head_size + 2) * splits * params.rows.rows * params.heads;
}

// LaunchAttention, split over a long context. It takes SplitAttentionScratch.
template <class Schedule, bool kStores>
backend::Result LaunchSplitAttention(const backend::AttentionParams& params,
                                     const backend::KernelContext& context) {
  const int splits = SplitsOf(params, *context.properties);
  if (splits == 1) return LaunchAttention<Schedule, kStores, true>(params, context);
  constexpr int kThreads = kMaxBlockThreads / 2;
  const AttentionLaunch launch = {
      params, kStores, true, 0, kThreads, splits, static_cast<float*>(context.scratch)};
  REPRISE_GPU_TRY(LaunchHeads<Schedule>(launch, context.stream));
  const int teams = kThreads / TeamLanes(params.head_size, HasAlignedSlices(params));
  return Schedule::Launch(&MergeAttention<Schedule>,
                          {static_cast<unsigned>(params.rows.rows * params.heads),
                           WholeWarps(params.head_size, *context.properties)},
                          context.stream, MergeLaunch{launch, teams * kPositionsPerTeam});
}

// One launch serves only where no row reads what another stores.
template <class Schedule>
void AddDecodeAttention(backend::KernelTable& table) {
  table.attention = {&LaunchSplitAttention<Schedule, true>,
                     [](const backend::AttentionParams& params, const DeviceProperties& device) {
                       return Schedule::RunsOn(device) && IsDecodeStep(params);
                     },
                     &SplitAttentionScratch};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ATTENTION_H_
