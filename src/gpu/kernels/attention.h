// Paged attention, with a block or a cluster of blocks for each head of each row.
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
  int cluster;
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

// Merges the teams of a group, then the groups, then the cluster's blocks, and writes the head.
template <class Schedule, int kLanes, class T>
__device__ __forceinline__ void FinishHead(PartialSoftmax<kSliceSize> softmax, int cluster,
                                           int rank, int head_size, bool is_padding, T* out) {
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

  const auto write = [&](const auto& parts, int count) {
    for (int i = thread; i < head_size; i += threads) {
      const PartialSoftmax<1> merged = parts.Merge(count, i);
      out[i] = FromFloat<T>(is_padding ? 0.0F : __fdividef(merged.sums[0], merged.total));
    }
  };
  if constexpr (Schedule::kMaxCluster > 1) {
    if (cluster > 1) {
      __shared__ SoftmaxParts<Schedule::kMaxCluster, kPaddedSize> blocks;
      auto* const gathered = Schedule::InFirstBlock(&blocks);
      for (int i = thread; i < head_size; i += threads) {
        gathered->Put(rank, i, groups.Merge(threads / kGroupLanes, i));
      }
      Schedule::SynchronizeCluster();
      if (rank == 0) write(blocks, cluster);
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
  const int rank = static_cast<int>(blockIdx.x) % launch.cluster;
  const int task = static_cast<int>(blockIdx.x) / launch.cluster;
  const int row = task / blocks_per_row;
  const int head = task % blocks_per_row * (launch.attends ? 1 : heads_per_kv);
  const int kv_head = head / heads_per_kv;
  const int lane = static_cast<int>(threadIdx.x) % kLanes;
  const int first_element = lane * kSliceSize;
  const int teams = static_cast<int>(blockDim.x) / kLanes;
  const int team = static_cast<int>(threadIdx.x) / kLanes;
  const int tile = teams * kPositionsPerTeam;  // The cluster's blocks take tiles in turn.
  const PageWalker pages = {
      launch,
      params.page_table + int64_t{row / (params.rows.rows / params.sequences)} * params.table_width,
      kv_head * params.page_size * params.head_size + first_element,
      params.head_size - first_element};

  const int position = params.positions[row];
  const bool in_range = position >= 0 && position < params.position_limit;
  const int history = in_range && launch.attends ? position : 0;
  CachedPositions<T, kAligned> cached;
  pages.Load<Schedule>(rank * tile + team, teams, history, cached);
  // Blocks with no tile leave at once, so a short context pays almost nothing for the cluster.
  const int active = max(1, min(launch.cluster, DivideUp(history, tile)));
  if (rank >= active) return;
  if constexpr (Schedule::kMaxCluster > 1) {
    // A block must have started before another writes to it.
    if (active > 1) Schedule::SynchronizeCluster();
  }
  const int64_t own_offset = in_range ? pages.OffsetOf(position) : -1;
  const HeadPrologue<T> prologue(params, in_range ? position : -1);

  Schedule::WaitForPrevious();
  const T* const qkv = static_cast<const T*>(params.qkv.data) + row * params.qkv.stride;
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

  for (int next = (rank + active) * tile;; next += active * tile) {
    AttendTo<kLanes>(cached, query, softmax);
    if (next >= history) break;
    pages.Load<Schedule>(next + team, teams, history, cached);
  }
  if (cached.bad_page) softmax.total = NotANumber();
  FinishHead<Schedule, kLanes>(
      softmax, active, rank, params.head_size, position < 0,
      static_cast<T*>(params.out.data) + row * params.out.stride + head * params.head_size);
}

template <class Schedule, bool kStores, bool kAttends>
backend::Result LaunchAttention(const backend::AttentionParams& params,
                                const backend::KernelContext& context) {
  const int tasks = params.rows.rows * (kAttends ? params.heads : params.kv_heads);
  // While there are fewer heads than multiprocessors, each gets more threads. Beyond this many the
  // idle ones cost a short context more than they save a long one.
  constexpr int kThreadsPerHead = 2 * kMaxBlockThreads;
  const int room = kAttends ? context.properties->multiprocessors / tasks : 0;
  const bool narrow = Schedule::kMaxCluster > 1 && room >= 8 && params.head_size <= 64;
  const int threads = room == 0 ? 128 : narrow ? kMaxBlockThreads / 2 : kMaxBlockThreads;
  const int cluster = room >= 2 ? std::min(Schedule::kMaxCluster, kThreadsPerHead / threads) : 1;
  const AttentionLaunch launch = {params, kStores, kAttends,
                                  __builtin_ctz(static_cast<unsigned>(params.page_size)), cluster};

  const int64_t page_bytes = params.page_stride * static_cast<int64_t>(SizeOf(params.dtype));
  const bool aligned = params.head_size % kSliceSize == 0 &&
                       IsVectorAligned(params.keys, page_bytes) && IsVectorAligned(params.values);
  const auto kernel = VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    if (!aligned) return &Attention<Schedule, T, 32, false>;
    if (params.head_size <= 8 * kSliceSize) return &Attention<Schedule, T, 8, true>;
    if (params.head_size <= 16 * kSliceSize) return &Attention<Schedule, T, 16, true>;
    return &Attention<Schedule, T, 32, true>;
  });
  return Schedule::Launch(kernel, {static_cast<unsigned>(tasks * cluster), threads, cluster},
                          context.stream, launch);
}

// One launch serves only where no row reads what another stores.
template <class Schedule>
void AddDecodeAttention(backend::KernelTable& table) {
  table.attention = {&LaunchAttention<Schedule, true, true>,
                     [](const backend::AttentionParams& params, const DeviceProperties& device) {
                       return Schedule::RunsOn(device) && IsDecodeStep(params);
                     }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ATTENTION_H_
