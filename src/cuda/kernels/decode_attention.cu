// Attention for a decode step, on tensor cores. A block serves up to eight query heads of one KV
// head, so the cache is read once, and a long context is split over enough blocks to fill the
// device.
//
// Each warp streams its own runs of positions through shared memory, newest first. So the row's own
// key and value always go to the same place, and its first run loads before the wait.
#include <algorithm>
#include <cstdint>

#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/team_prologue.h"
#include "cuda/kernels/tensor_core.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention_head.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu {
namespace {

constexpr int kMaxWarps = 6;  // As many as fit the schedule's shared memory.
// For a long context of small heads, where fewer would not keep enough bytes in flight.
constexpr int kLongContextWarps = 10;

// Of a multiprocessor, for heads of up to 128. It caps the registers.
constexpr int kResidentWarps = 16;
constexpr int kMaxGroup = 8;  // Query heads of one block.
constexpr int kMaxSplits = 32;

// The size that a head is padded to.
int PaddedHeadSize(int head_size) { return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256; }

int MostWarps(const DeviceProperties& device) {
  return HasRoomForLargeBlocks(device) ? kMaxWarps : kMaxWarps - 1;
}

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
  int split_span;  // A context takes one more split for each so many positions.
  int warps;
  int run;    // The positions that a warp takes at a time.
  int parts;  // Blocks that share out the query heads of a KV head.
};

template <class T, int kHeadSize, int kRun>
struct DecodeShared {
  // The padding puts the eight rows of a fragment in different banks.
  using Row = T[kHeadSize + kVectorSize<T>];
  struct Run {
    Row keys[kRun];
    Row values[kRun];
  };

  static constexpr int kWarps = kHeadSize == 64 ? kLongContextWarps : kMaxWarps;

  static size_t BytesFor(int count) {
    return sizeof(DecodeShared) - (kWarps - count) * sizeof(Warp);
  }

  alignas(16) Row queries[kMaxGroup];
  union alignas(16) Warp {
    Run run;
    SoftmaxParts<kMaxGroup, kHeadSize> heads;  // Once its last run is done.
  } warps[kWarps];                             // As many as the block has.
};

// One sequence's cache for one KV head. Positions are named by age: 0 is the row's own.
template <class T, int kHeadSize, int kRun>
struct History {
  using Shared = DecodeShared<T, kHeadSize, kRun>;

  __device__ __forceinline__ int64_t OffsetOf(int age) const {
    return EntryOffset(params, backend::Entry::kKey, row, kv_head, position - age);
  }

  // Each lane looks up one position of the run from `first_age`. It is -1 beyond the oldest.
  __device__ __forceinline__ int64_t FindRun(int first_age) {
    const int own_age = first_age + static_cast<int>(threadIdx.x) % kRun;
    const int64_t own_offset = own_age <= oldest ? OffsetOf(own_age) : -1;
    bad_page |= own_age <= oldest && own_offset < 0;
    return own_offset;
  }

  // Brings a run to L2 while the one before it is still on its way.
  __device__ __forceinline__ void PrefetchRun(int64_t own_offset) const {
    const bool keys = static_cast<int>(threadIdx.x) % kGroupLanes < kRun;
    for (int column = 0; own_offset >= 0 && column < params.head_size; column += 64) {
      if (keys) Overlapped::PrefetchLine(static_cast<const T*>(params.keys) + own_offset + column);
      if (!keys || kRun == kGroupLanes) {
        Overlapped::PrefetchLine(static_cast<const T*>(params.values) + own_offset + column);
      }
    }
  }

  // Starts a warp's copy of a run that it has found, with zeros for what does not exist.
  __device__ __forceinline__ void StartRun(typename Shared::Run& run, int first_age,
                                           int64_t own_offset) const {
    constexpr int kVectors = kHeadSize / kVectorSize<T>;
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    if (first_age > oldest) return;
    const int column = lane % kVectors * kVectorSize<T>;
#pragma unroll 2
    for (int first = 0; first < kRun; first += kGroupLanes / kVectors) {
      const int i = first + lane / kVectors;
      const int64_t offset = __shfl_sync(~0U, own_offset, i);
      if (first_age + i == 0) continue;
      const bool exists = offset >= 0 && column < params.head_size;
      StartCopy(&run.keys[i][column], static_cast<const T*>(params.keys) + offset + column, exists);
      StartCopy(&run.values[i][column], static_cast<const T*>(params.values) + offset + column,
                exists);
    }
  }

  const backend::AttentionParams& params;
  int row, kv_head, position;
  int oldest;  // The age at the window's far end.
  bool bad_page = false;
};

// A warp's running softmax. Positions, and then a head's elements, are the matrix instruction's
// rows, and query heads its columns. So lane l has a share of heads 2 * (l % 4) and the next.
template <class T, int kHeadSize, int kRun>
class WarpHeads {
 public:
  using Shared = DecodeShared<T, kHeadSize, kRun>;

  __device__ __forceinline__ explicit WarpHeads(const Shared& shared) {
#pragma unroll
    for (int k = 0; k < kHeadSize / 32; ++k) {
      queries_[k] = LoadFragments<false>(&shared.queries[lane_ % 8][32 * k + lane_ / 8 * 8]);
    }
  }

  // The run's first `count` positions exist.
  __device__ __forceinline__ void Attend(const typename Shared::Run& run, int count, float scale) {
    constexpr int kTiles = kRun / 16;
    float scores[kTiles][2][4] = {};  // Two chains of sums, for less latency.
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      const unsigned* const query = queries_[k / 2].words + k % 2 * 2;
#pragma unroll
      for (int m = 0; m < kTiles; ++m) {
        MultiplyAdd<T>(
            scores[m][k % 2],
            LoadFragments<false>(&run.keys[16 * m + lane_ % 16][16 * k + lane_ / 16 * 8]), query[0],
            query[1]);
      }
    }
    float weights[2 * kTiles][2];  // Of each eight positions, and each head.
    float shrink[2];
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      float peak = peaks_[head];
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int at = i % 2 * 2 + head;
        weights[i][head] = 8 * i + lane_ / 4 < count
                               ? (scores[i / 2][0][at] + scores[i / 2][1][at]) * scale
                               : MinusInfinity();
        peak = fmaxf(peak, weights[i][head]);
      }
      peak = OverPositions(peak, Maximum{});
      shrink[head] = __expf(peaks_[head] - peak);
      peaks_[head] = peak;
      totals_[head] *= shrink[head];
#pragma unroll
      for (auto& pair : weights) {
        pair[head] = __expf(pair[head] - peak);
        totals_[head] += pair[head];
      }
    }
    unsigned packed[2 * kTiles];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      packed[i] = TransposeFragment(PackPair<T>(weights[i][0], weights[i][1]));
    }
#pragma unroll
    for (int m = 0; m < kHeadSize / 16; ++m) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[m][i] *= shrink[i % 2];
#pragma unroll
      for (int k = 0; k < kTiles; ++k) {
        const Fragments values = LoadFragments<true>(
            &run.values[16 * k + lane_ / 16 * 8 + lane_ % 8][16 * m + lane_ / 8 % 2 * 8]);
        MultiplyAdd<T>(sums_[m], values, packed[2 * k], packed[2 * k + 1]);
      }
    }
  }

  __device__ __forceinline__ void Finish(SoftmaxParts<kMaxGroup, kHeadSize>& heads, int group,
                                         bool spoilt) const {
    const float totals[] = {OverPositions(totals_[0], Plus{}), OverPositions(totals_[1], Plus{})};
    if (lane_ % 4 * 2 >= group) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int head = lane_ % 4 * 2 + i;
#pragma unroll
      for (int m = 0; m < kHeadSize / 8; ++m) {
        heads.sums[head][8 * m + lane_ / 4] = sums_[m / 2][m % 2 * 2 + i];
      }
      if (lane_ >= 4) continue;
      heads.peaks[head] = peaks_[i];
      heads.totals[head] = spoilt ? NotANumber() : totals[i];
    }
  }

 private:
  template <class Combine>
  __device__ __forceinline__ static float OverPositions(float value, Combine combine) {
#pragma unroll
    for (int mask = 4; mask < kGroupLanes; mask *= 2) {
      value = combine(value, ShuffleXor(value, mask));
    }
    return value;
  }

  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
  Fragments queries_[kHeadSize / 32];
  float sums_[kHeadSize / 16][4] = {};
  float peaks_[2] = {-FLT_MAX, -FLT_MAX};
  float totals_[2] = {};
};

// Merges kCount neighbouring elements of one head over `count` sources, which `parts_of` gives. The
// loads of kBatch sources are in flight together.
template <int kCount, int kBatch, class PartsOf>
__device__ __forceinline__ PartialSoftmax<kCount> MergeSources(const PartsOf& parts_of, int count,
                                                               int head, int element) {
  PartialSoftmax<kCount> merged;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    PartialSoftmax<kCount> sources[kBatch];
    float peak = -FLT_MAX;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= count) continue;
      const auto& parts = parts_of(first + i);
      sources[i].peak = parts.peaks[head];
      sources[i].total = parts.totals[head];
      memcpy(sources[i].sums,
             __builtin_assume_aligned(&parts.sums[head][element], sizeof(merged.sums)),
             sizeof(merged.sums));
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
template <class T, int kHeadSize, int kRun>
__device__ __forceinline__ void WriteHeads(const DecodeShared<T, kHeadSize, kRun>& shared,
                                           SplitResult<kHeadSize>* results, int rank, int active,
                                           int group, int head_size, const T* gate, T* out) {
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const auto write = [&](int i, float low, float high, float total) {
    if (i % kHeadSize >= head_size) return;
    const int at = i / kHeadSize * head_size + i % kHeadSize;
    float pair[] = {__fdividef(low, total), __fdividef(high, total)};
    if (gate != nullptr) {
      pair[0] = TimesSigmoid(pair[0], ToFloat(gate[at]));
      pair[1] = TimesSigmoid(pair[1], ToFloat(gate[at + 1]));
    }
    *reinterpret_cast<unsigned*>(out + at) = PackPair<T>(pair[0], pair[1]);
  };
  for (int i = 2 * thread; i < group * kHeadSize; i += 2 * threads) {
    const auto warp_parts = [&](int warp) -> auto& { return shared.warps[warp].heads; };
    const int warps = threads / kGroupLanes;
    const PartialSoftmax<2> merged =
        warps <= 2 ? MergeSources<2, 2>(warp_parts, warps, i / kHeadSize, i % kHeadSize)
                   : MergeSources<2, kMaxWarps>(warp_parts, warps, i / kHeadSize, i % kHeadSize);
    if (active == 1) {
      write(i, merged.sums[0], merged.sums[1], merged.total);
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
  const auto split_parts = [&](int split) -> auto& { return results[split].heads; };
  for (int i = 4 * thread; i < group * kHeadSize; i += 4 * threads) {
    // A batch costs the same however few of its sources exist.
    const PartialSoftmax<4> merged =
        active <= 2   ? MergeSources<4, 2>(split_parts, active, i / kHeadSize, i % kHeadSize)
        : active <= 6 ? MergeSources<4, 6>(split_parts, active, i / kHeadSize, i % kHeadSize)
                      : MergeSources<4, 16>(split_parts, active, i / kHeadSize, i % kHeadSize);
    write(i, merged.sums[0], merged.sums[1], merged.total);
    write(i + 2, merged.sums[2], merged.sums[3], merged.total);
  }
}

template <class T, int kHeadSize, int kRun>
__global__ __launch_bounds__(kHeadSize <= 128 ? kResidentWarps * kGroupLanes
                                              : kMaxWarps * kGroupLanes,
                             1) void DecodeAttention(const DecodeLaunch launch) {
  using Shared = DecodeShared<T, kHeadSize, kRun>;
  using Prologue = TeamPrologue<T, kGroupLanes, kHeadSize / 2 / kGroupLanes>;

  auto& shared = DynamicShared<Shared>();
  const backend::AttentionParams& params = launch.params;
  Overlapped::ReleaseNext();
  if (!params.history_is_settled) Overlapped::WaitForPrevious();

  const int rank = static_cast<int>(blockIdx.x) % launch.splits;
  const int task = static_cast<int>(blockIdx.x) / launch.splits;
  const int part = task % launch.parts;
  const int kv_head = task / launch.parts % params.kv_heads;
  const int row = task / launch.parts / params.kv_heads;
  const int warp = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int heads_per_kv = params.heads / params.kv_heads;
  const int first_head = kv_head * heads_per_kv + part * kMaxGroup;
  const int group = min(kMaxGroup, heads_per_kv - part * kMaxGroup);
  const auto own_heads = [&](const backend::Rows& rows) {
    return rows.data == nullptr ? nullptr : RowOf<T>(rows, row) + first_head * params.head_size;
  };
  const int position = params.positions[row];
  if (position < 0 || position >= params.position_limit) {
    Overlapped::WaitForPrevious();
    for (int i = static_cast<int>(threadIdx.x); rank == 0 && i < group * params.head_size;
         i += static_cast<int>(blockDim.x)) {
      own_heads(params.out)[i] = FromFloat<T>(position < 0 ? 0 : NotANumber());
    }
    return;
  }
  const int oldest = min(position, params.window - 1);
  const int active = min(launch.splits, oldest / launch.split_span + 1);
  if (rank >= active) return;

  History<T, kHeadSize, kRun> history = {params, row, kv_head, position, oldest};
  auto& run = shared.warps[warp].run;
  const int first_age = (warp * active + rank) * kRun;  // Splits take runs in turn.
  history.StartRun(run, first_age, history.FindRun(first_age));
  const int64_t own_offset = part == 0 ? history.OffsetOf(0) : -1;
  const Prologue prologue(params);
  const auto angles = prologue.LoadAngles(position);
  const auto query_gain = prologue.LoadGain(params.query_norm);
  const auto key_gain = prologue.LoadGain(params.key_norm);

  // The group's queries, and in the first split also the key and the value, go round the warps.
  Overlapped::WaitForPrevious();
  const T* const qkv = RowOf<const T>(params.qkv, row);
  constexpr int kRounds = 3;  // Whose loads fly together.
  const int items = rank == 0 ? group + 2 : group;
#pragma unroll 1
  for (int first = warp; first < items; first += kRounds * launch.warps) {
    typename Prologue::template Share<T> loaded[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int item = first + round * launch.warps;
      const int head = item < group ? first_head + item
                                    : params.heads + (item - group) * params.kv_heads + kv_head;
      if (item < items) loaded[round] = prologue.Load(qkv + head * params.head_size);
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int item = first + round * launch.warps;
      if (item >= items) continue;
      const bool is_key = item == group;
      auto gain = query_gain;
      if (is_key) gain = key_gain;
      const auto head =
          item > group ? loaded[round] : prologue.Prepare(loaded[round], gain, angles);
      auto& newest = shared.warps[0].run;
      prologue.Store(item < group ? shared.queries[item]
                     : is_key     ? newest.keys[0]
                                  : newest.values[0],
                     head, kHeadSize);
      if (item >= group && own_offset >= 0) {
        prologue.Store(static_cast<T*>(is_key ? params.keys : params.values) + own_offset, head,
                       params.head_size);
      }
    }
  }
  __syncthreads();

  // Rows of `queries` beyond the group hold anything, and so do their results, which are dropped.
  WarpHeads<T, kHeadSize, kRun> heads(shared);
  const int round = active * launch.warps * kRun;
  for (int age = first_age; age <= oldest; age += round) {
    const int64_t next = history.FindRun(age + round);
    history.PrefetchRun(next);
    FinishCopies();
    __syncwarp();
    heads.Attend(run, oldest + 1 - age, params.scale);
    __syncwarp();
    history.StartRun(run, age + round, next);
  }
  heads.Finish(shared.warps[warp].heads, group, __any_sync(~0U, history.bad_page) != 0);
  __syncthreads();
  WriteHeads(shared, static_cast<SplitResult<kHeadSize>*>(launch.results) + blockIdx.x - rank, rank,
             active, group, params.head_size, own_heads(params.gate), own_heads(params.out));
}

DecodeLaunch PlanDecode(const backend::AttentionParams& params, const DeviceProperties& device) {
  const int parts = DivideUp(params.heads / params.kv_heads, kMaxGroup);
  const int tasks = params.sequences * params.kv_heads * parts;
  // A block that has a multiprocessor to itself can hold longer runs, and so needs fewer splits.
  const bool alone = HasRoomForLargeBlocks(device) && tasks <= device.multiprocessors;
  const int run = params.head_size <= (alone ? 128 : 64) ? 32 : 16;
  const int context = std::min(params.position_limit, params.window);
  const bool streams = alone && params.head_size <= 64 && context > 4096;
  int span = (streams ? kLongContextWarps : kMaxWarps) * run;
  int splits = std::min({device.multiprocessors / tasks, DivideUp(context, span), kMaxSplits});
  // Many sequences fill the device unsplit, but a long one among them would still finish last.
  if (tasks > device.multiprocessors) {
    span = 512;
    splits = std::min({context / span, 8, 8192 / tasks});
  }
  // Blocks have little to do, so they shrink until all run at once.
  const int warps = std::clamp(
      (params.head_size <= 128 ? kResidentWarps : 8) / DivideUp(tasks, device.multiprocessors), 1,
      streams ? kLongContextWarps : MostWarps(device));

  return {params, nullptr, std::max(splits, 1), span, warps, run, parts};
}

unsigned BlocksOf(const DecodeLaunch& launch) {
  return launch.params.sequences * launch.params.kv_heads * launch.parts * launch.splits;
}

template <class Visit>
auto VisitPaddedHeadSize(int head_size, const Visit& visit) {
  if (PaddedHeadSize(head_size) == 64) return visit(std::integral_constant<int, 64>{});
  if (PaddedHeadSize(head_size) == 128) return visit(std::integral_constant<int, 128>{});
  return visit(std::integral_constant<int, 256>{});
}

}  // namespace

size_t GroupedDecodeScratch(const backend::AttentionParams& params,
                            const DeviceProperties& device) {
  const DecodeLaunch launch = PlanDecode(params, device);
  if (launch.splits == 1) return 0;
  return BlocksOf(launch) * VisitPaddedHeadSize(params.head_size, [](auto size) {
           return sizeof(SplitResult<size.value>);
         });
}

backend::Result LaunchGroupedDecode(const backend::AttentionParams& params,
                                    const backend::KernelContext& context) {
  DecodeLaunch launch = PlanDecode(params, *context.properties);
  launch.results = context.scratch;
  return VisitHalfType(params.dtype, [&](auto element) {
    return VisitPaddedHeadSize(params.head_size, [&](auto size) {
      using T = decltype(element);
      const auto start = [&](auto run) {
        LaunchShape shape = {BlocksOf(launch), launch.warps * kGroupLanes};
        using Shared = DecodeShared<T, size.value, run.value>;
        shape.shared_bytes = Shared::BytesFor(launch.warps);
        shape.most_shared_bytes = Shared::BytesFor(HasRoomForLargeBlocks(*context.properties)
                                                       ? Shared::kWarps
                                                       : MostWarps(*context.properties));
        // As the products around it, whose kernels depend on their rows and format.
        shape.split =
            params.sequences > kSkinnyRows || (params.sequences <= 2 && params.upcoming_is_encoded)
                ? SharedSplit::kAll
                : SharedSplit::kHalf;
        return Overlapped::Launch(&DecodeAttention<T, size.value, run.value>, shape, context.stream,
                                  launch);
      };
      return launch.run == 32
                 ? start(std::integral_constant < int, size.value <= 128 ? 32 : 16 > {})
                 : start(std::integral_constant < int, size.value == 64 ? 32 : 16 > {});
    });
  });
}

}  // namespace reprise::gpu
