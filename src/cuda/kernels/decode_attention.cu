// Attention for a decode step, on tensor cores. A block serves all the query heads of one KV head,
// so the cache is read once, and a long context is split over enough blocks to fill the device.
//
// Each warp streams its own runs of positions through shared memory, newest first. So the row's own
// key and value always go to the same place, and its first run loads before the wait.
#include <algorithm>
#include <cstdint>

#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/tensor_core.h"
#include "cuda/kernels/tuned_kernels.h"
#include "cuda/kernels/warp_prologue.h"
#include "gpu/kernels/attention_head.h"

namespace reprise::gpu {
namespace {

constexpr int kDecodeWarps = 6;  // As many as fit the schedule's shared memory.
constexpr int kDecodeThreads = kDecodeWarps * kGroupLanes;
constexpr int kMaxGroup = 8;  // Query heads of one KV head.
constexpr int kMaxSplits = 16;
constexpr int kRunElements = 2048;

// What one block leaves for the block that merges a split context.
template <int kHeadSize>
struct SplitResult {
  // Clearing scratch would take a launch of its own. So readiness is a value that other data at
  // this address will not have, and that the merging block clears.
  __device__ uint64_t Ready() const {
    return 0x9d3c52e1a7b48f06 ^ reinterpret_cast<uintptr_t>(this);
  }

  uint64_t state;
  SoftmaxParts<kMaxGroup, kHeadSize> heads;
};

struct DecodeLaunch {
  backend::AttentionParams params;
  void* results;  // A SplitResult for each block.
  int splits;
};

template <class T, int kHeadSize>
struct DecodeShared {
  static constexpr int kRun = kRunElements / kHeadSize;
  // The padding puts the eight rows of a fragment in different banks.
  using Row = T[kHeadSize + kVectorSize<T>];
  struct Run {
    Row keys[kRun];
    Row values[kRun];
  };

  union alignas(16) Warp {
    Run run;
    SoftmaxParts<kMaxGroup, kHeadSize> heads;  // Once its last run is done.
  } warps[kDecodeWarps];
  Row queries[kMaxGroup];
};

// One sequence's cache for one KV head. Positions are named by age: 0 is the row's own.
template <class T, int kHeadSize>
struct History {
  using Shared = DecodeShared<T, kHeadSize>;

  // -1 for a page that is out of range.
  __device__ __forceinline__ int PageOf(int age) const {
    const int page = table[(position - age) >> (__ffs(params.page_size) - 1)];
    return page < params.page_count ? max(page, -1) : -1;
  }
  __device__ __forceinline__ int64_t OffsetOf(int page, int age) const {
    return page * params.page_stride +
           (kv_head * params.page_size + ((position - age) & (params.page_size - 1))) * kHeadSize;
  }

  // Starts a warp's copy of the run from `first_age`, with zeros beyond the oldest position.
  __device__ __forceinline__ void StartRun(typename Shared::Run& run, int first_age) {
    constexpr int kVectors = kHeadSize / kVectorSize<T>;
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    if (first_age > position) return;
    const int own_age = first_age + lane % Shared::kRun;
    const int own_page = own_age <= position ? PageOf(own_age) : -1;
    bad_page |= own_age <= position && own_page < 0;
    const int column = lane % kVectors * kVectorSize<T>;
#pragma unroll 2
    for (int first_row = 0; first_row < Shared::kRun; first_row += kGroupLanes / kVectors) {
      const int row = first_row + lane / kVectors;
      const int page = __shfl_sync(~0U, own_page, row);
      if (first_age + row == 0) continue;
      const int64_t offset = OffsetOf(max(page, 0), first_age + row) + column;
      StartCopy(&run.keys[row][column], static_cast<const T*>(params.keys) + offset, page >= 0);
      StartCopy(&run.values[row][column], static_cast<const T*>(params.values) + offset, page >= 0);
    }
  }

  const backend::AttentionParams& params;
  const int32_t* table;
  int kv_head;
  int position;  // -1 if there is nothing to attend to.
  bool bad_page = false;
};

// A warp's running softmax. Lane l has a share of query head l / 4; the matrix instruction's other
// eight rows are unused.
template <class T, int kHeadSize>
class WarpHeads {
 public:
  using Shared = DecodeShared<T, kHeadSize>;

  __device__ __forceinline__ explicit WarpHeads(const Shared& shared) {
#pragma unroll
    for (int k = 0; k < kHeadSize / 32; ++k) {
      queries_[k] = LoadFragments<false>(&shared.queries[lane_ % 8][32 * k + lane_ / 8 * 8]);
    }
  }

  // The run's first `count` positions exist.
  __device__ __forceinline__ void Attend(const typename Shared::Run& run, int count, float scale) {
    constexpr int kTiles = Shared::kRun / 8;
    float scores[kTiles][2][4] = {};  // Two chains of sums, for less latency.
#pragma unroll
    for (int k = 0; k < kHeadSize / 32; ++k) {
      const unsigned* const query = queries_[k].words;
#pragma unroll
      for (int n = 0; n < kTiles; ++n) {
        const Fragments key =
            LoadFragments<false>(&run.keys[8 * n + lane_ % 8][32 * k + lane_ / 8 * 8]);
        MultiplyAdd<T>(scores[n][0], {{query[0], 0, query[1], 0}}, key.words[0], key.words[1]);
        MultiplyAdd<T>(scores[n][1], {{query[2], 0, query[3], 0}}, key.words[2], key.words[3]);
      }
    }
    float weights[2 * kTiles];
    float peak = peak_;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const bool exists = i / 2 * 8 + lane_ % 4 * 2 + i % 2 < count;
      weights[i] =
          exists ? (scores[i / 2][0][i % 2] + scores[i / 2][1][i % 2]) * scale : MinusInfinity();
      peak = fmaxf(peak, weights[i]);
    }
    peak = LaneReduce<4>(peak, Maximum{});
    const float shrink = __expf(peak_ - peak);
    peak_ = peak;
    total_ *= shrink;
#pragma unroll
    for (float& weight : weights) {
      weight = __expf(weight - peak);
      total_ += weight;
    }
#pragma unroll
    for (int n = 0; n < kHeadSize / 16; ++n) {
      float* const kept = sums_ + 4 * n;
      float first[4] = {kept[0] * shrink, kept[1] * shrink};
      float second[4] = {kept[2] * shrink, kept[3] * shrink};
#pragma unroll
      for (int k = 0; k < kTiles / 2; ++k) {
        const float* const w = weights + 4 * k;
        const Fragments packed = {{PackPair<T>(w[0], w[1]), 0, PackPair<T>(w[2], w[3]), 0}};
        const Fragments value =
            LoadFragments<true>(&run.values[16 * k + lane_ % 16][16 * n + lane_ / 16 * 8]);
        MultiplyAdd<T>(first, packed, value.words[0], value.words[1]);
        MultiplyAdd<T>(second, packed, value.words[2], value.words[3]);
      }
      kept[0] = first[0];
      kept[1] = first[1];
      kept[2] = second[0];
      kept[3] = second[1];
    }
  }

  __device__ __forceinline__ void Finish(SoftmaxParts<kMaxGroup, kHeadSize>& heads, int group,
                                         bool spoilt) const {
    const float total = LaneReduce<4>(total_);
    const int head = lane_ / 4;
    if (head >= group) return;
    if (lane_ % 4 == 0) {
      heads.peaks[head] = peak_;
      heads.totals[head] = spoilt ? NotANumber() : total;
    }
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) {
      heads.sums[head][i / 2 * 8 + lane_ % 4 * 2 + i % 2] = sums_[i];
    }
  }

 private:
  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
  Fragments queries_[kHeadSize / 32];
  float sums_[kHeadSize / 4] = {};
  float peak_ = -FLT_MAX;
  float total_ = 0;
};

// Merges two neighbouring elements of one head over `count` sources, which `parts_of` gives.
template <class PartsOf>
__device__ __forceinline__ PartialSoftmax<2> MergeSources(const PartsOf& parts_of, int count,
                                                          int head, int element) {
  // A batch's loads are all in flight together.
  constexpr int kBatch = 8;
  PartialSoftmax<2> merged;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    PartialSoftmax<2> sources[kBatch];
    float peak = -FLT_MAX;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= count) continue;
      const auto& parts = parts_of(first + i);
      sources[i] = {parts.peaks[head],
                    parts.totals[head],
                    {parts.sums[head][element], parts.sums[head][element + 1]}};
    }
#pragma unroll
    for (const auto& source : sources) peak = fmaxf(peak, source.peak);
    merged.RaisePeak(peak);
#pragma unroll
    for (const auto& source : sources) merged.Add(source.peak, source.sums, source.total);
  }
  return merged;
}

// Merges the block's warps, then the context's splits, and writes the group's heads. The last split
// does that: the others were scheduled before it, so it cannot wait for one that has no room.
template <class T, int kHeadSize>
__device__ __forceinline__ void WriteHeads(const DecodeShared<T, kHeadSize>& shared,
                                           SplitResult<kHeadSize>* results, int rank, int active,
                                           int group, T* out) {
  const int thread = static_cast<int>(threadIdx.x);
  const auto write = [&](int i, const PartialSoftmax<2>& merged) {
    *reinterpret_cast<unsigned*>(out + i) = PackPair<T>(__fdividef(merged.sums[0], merged.total),
                                                        __fdividef(merged.sums[1], merged.total));
  };
  for (int i = 2 * thread; i < group * kHeadSize; i += 2 * kDecodeThreads) {
    const PartialSoftmax<2> merged = MergeSources(
        [&](int warp) -> auto& { return shared.warps[warp].heads; }, kDecodeWarps, i / kHeadSize,
        i % kHeadSize);
    if (active == 1) {
      write(i, merged);
    } else {
      results[rank].heads.Put(i / kHeadSize, i % kHeadSize, merged);
    }
  }
  if (active == 1) return;

  __syncthreads();
  if (rank < active - 1) {
    if (thread == 0) StoreRelease(&results[rank].state, results[rank].Ready());
    return;
  }
  if (thread < active - 1) {
    while (LoadAcquire(&results[thread].state) != results[thread].Ready()) {
    }
    results[thread].state = 0;
  }
  __syncthreads();
  for (int i = 2 * thread; i < group * kHeadSize; i += 2 * kDecodeThreads) {
    write(i, MergeSources(
                 [&](int split) -> auto& { return results[split].heads; }, active, i / kHeadSize,
                 i % kHeadSize));
  }
}

template <class T, int kHeadSize>
__global__ __launch_bounds__(kDecodeThreads, 2) void DecodeAttention(const DecodeLaunch launch) {
  using Shared = DecodeShared<T, kHeadSize>;
  using Prologue = WarpPrologue<T, kHeadSize>;
  constexpr int kRun = Shared::kRun;
  constexpr int kTile = kDecodeWarps * kRun;  // Splits take tiles in turn.
  extern __shared__ uint4 dynamic_shared[];
  Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared);
  const backend::AttentionParams& params = launch.params;
  Overlapped::ReleaseNext();
  if (!params.history_is_settled) Overlapped::WaitForPrevious();

  const int rank = static_cast<int>(blockIdx.x) % launch.splits;
  const int kv_head = static_cast<int>(blockIdx.x) / launch.splits % params.kv_heads;
  const int row = static_cast<int>(blockIdx.x) / launch.splits / params.kv_heads;
  const int warp = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int group = params.heads / params.kv_heads;
  T* const out =
      static_cast<T*>(params.out.data) + row * params.out.stride + kv_head * group * kHeadSize;
  const int position = params.positions[row];
  if (position < 0 || position >= params.position_limit) {
    Overlapped::WaitForPrevious();
    for (int i = static_cast<int>(threadIdx.x); rank == 0 && i < group * kHeadSize;
         i += kDecodeThreads) {
      out[i] = FromFloat<T>(position < 0 ? 0 : NotANumber());
    }
    return;
  }
  const int active = min(launch.splits, position / kTile + 1);
  if (rank >= active) return;

  History<T, kHeadSize> history = {params, params.page_table + int64_t{row} * params.table_width,
                                   kv_head, position};
  auto& run = shared.warps[warp].run;
  const int first_age = rank * kTile + warp * kRun;
  history.StartRun(run, first_age);
  const int own_page = history.PageOf(0);
  const Prologue prologue(params, position);

  // The group's queries, and in the first split also the key and the value, go round the warps.
  Overlapped::WaitForPrevious();
  const T* const qkv = static_cast<const T*>(params.qkv.data) + row * params.qkv.stride;
  constexpr int kRounds = DivideUp(kMaxGroup + 2, kDecodeWarps);
  const int items = rank == 0 ? group + 2 : group;
  typename Prologue::template Share<T> loaded[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int item = round * kDecodeWarps + warp;
    const int head = item < group ? kv_head * group + item
                                  : params.heads + (item - group) * params.kv_heads + kv_head;
    if (item < items) loaded[round] = Prologue::Load(qkv + head * kHeadSize);
  }
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int item = round * kDecodeWarps + warp;
    if (item >= items) continue;
    const bool is_key = item == group;
    const auto head = item > group ? loaded[round] : prologue.Prepare(loaded[round], is_key);
    auto& newest = shared.warps[0].run;
    Prologue::Store(item < group ? shared.queries[item]
                    : is_key     ? newest.keys[0]
                                 : newest.values[0],
                    head);
    if (item >= group && own_page >= 0) {
      Prologue::Store(
          static_cast<T*>(is_key ? params.keys : params.values) + history.OffsetOf(own_page, 0),
          head);
    }
  }
  __syncthreads();

  // Rows of `queries` beyond the group hold anything, and so do their results, which are dropped.
  WarpHeads<T, kHeadSize> heads(shared);
  for (int age = first_age; age <= position; age += active * kTile) {
    FinishCopies();
    __syncwarp();
    heads.Attend(run, position + 1 - age, params.scale);
    __syncwarp();
    history.StartRun(run, age + active * kTile);
  }
  heads.Finish(shared.warps[warp].heads, group, __any_sync(~0U, history.bad_page) != 0);
  __syncthreads();
  WriteHeads(shared, static_cast<SplitResult<kHeadSize>*>(launch.results) + blockIdx.x - rank, rank,
             active, group, out);
}

int SplitsFor(const backend::AttentionParams& params, const DeviceProperties& device) {
  const int tile = kDecodeWarps * kRunElements / params.head_size;
  return std::clamp(std::min(device.multiprocessors / (params.sequences * params.kv_heads),
                             DivideUp(params.position_limit, tile)),
                    1, kMaxSplits);
}

template <class T, int kHeadSize>
backend::Result LaunchDecodeKernel(const backend::AttentionParams& params,
                                   const backend::KernelContext& context) {
  constexpr int kSharedBytes = sizeof(DecodeShared<T, kHeadSize>);
  const auto kernel = &DecodeAttention<T, kHeadSize>;
  const backend::Result allowed = REPRISE_GPU_CALL(
      FuncSetAttribute, kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (!allowed.ok()) return allowed;
  const int splits = SplitsFor(params, *context.properties);
  LaunchShape shape = {static_cast<unsigned>(params.sequences * params.kv_heads * splits),
                       kDecodeThreads};
  shape.shared_bytes = kSharedBytes;
  return Overlapped::Launch(kernel, shape, context.stream,
                            DecodeLaunch{params, context.scratch, splits});
}

}  // namespace

bool AcceptsGroupedDecode(const backend::AttentionParams& params, const DeviceProperties& device) {
  return FitsTensorCores(params, device) && IsDecodeStep(params) &&
         params.heads / params.kv_heads <= kMaxGroup;
}

size_t GroupedDecodeScratch(const backend::AttentionParams& params,
                            const DeviceProperties& device) {
  const int splits = SplitsFor(params, device);
  return splits == 1 ? 0 : sizeof(SplitResult<128>) * params.sequences * params.kv_heads * splits;
}

backend::Result LaunchGroupedDecode(const backend::AttentionParams& params,
                                    const backend::KernelContext& context) {
  if (params.dtype == DType::kF16) {
    return params.head_size == 64 ? LaunchDecodeKernel<Half, 64>(params, context)
                                  : LaunchDecodeKernel<Half, 128>(params, context);
  }
  return params.head_size == 64 ? LaunchDecodeKernel<BFloat16, 64>(params, context)
                                : LaunchDecodeKernel<BFloat16, 128>(params, context);
}

}  // namespace reprise::gpu
