// The kinds of pass from which TopK and Argsort are built. Each cuts a row of entries into
// pieces, and hands on at most the first k of each. An element's entry is its key above its index,
// so no two are equal and ties need no care.
#ifndef REPRISE_GPU_KERNELS_SORT_PASSES_H_
#define REPRISE_GPU_KERNELS_SORT_PASSES_H_

#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/select.h"
#include "reprise/backend/selection_math.h"

namespace reprise::gpu {

inline constexpr int kPickThreads = 128;
inline constexpr int kPickRun = 12 * kGroupLanes;
inline constexpr int kSiftedPerThread = 16;
inline constexpr int kSortedPerThread = 8;
inline constexpr int kMergeThreads = 256;
inline constexpr int kMergeTile = kMergeThreads * kSortedPerThread;
// The most entries that one block sorts.
template <class Entry>
inline constexpr int kSortTile = 16384 / sizeof(Entry);
// It follows every real entry.
template <class Entry>
inline constexpr Entry kNoEntry = ~Entry{0};

struct SortPass {
  backend::TopKParams params;
  int index_bits, entry_bits;
  // If not 0, entries hold only their place in the piece, and are handed on in 64 bits with this
  // many for the whole index.
  int widened_index_bits;
  const void* source;  // [rows, count] entries, or null for x.
  void* target;        // [rows, target_count] entries, or null for the results.
  int count, target_count;
  int span, kept;  // A piece has `span` entries, or fewer if it is the last, and hands on `kept`.
  int pieces;      // In a row.

  __device__ unsigned index_mask() const { return (1U << index_bits) - 1; }
};

struct EntryPlace {
  int64_t row;
  int position;
};

// place_of(i) may lie past the last row or the end of one.
template <class Entry, int kCount, class PlaceOf>
__device__ __forceinline__ void LoadEntries(const SortPass& pass, const PlaceOf& place_of,
                                            Entry (&entries)[kCount]) {
  const backend::TopKParams& p = pass.params;
  const auto exists = [&](EntryPlace at) { return at.row < p.rows && at.position < pass.count; };
  const auto load = [&](const auto* data, int64_t stride) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const EntryPlace at = place_of(i);
      entries[i] = exists(at) ? Entry{data[at.row * stride + at.position]} : kNoEntry<Entry>;
    }
  };
  if (pass.source != nullptr) return load(static_cast<const Entry*>(pass.source), pass.count);
  if (p.dtype == DType::kF32) {
    load(static_cast<const uint32_t*>(p.x.data), p.x.stride);
  } else {
    load(static_cast<const uint16_t*>(p.x.data), p.x.stride);
  }
  const backend::SortKeys keys(p.dtype, p.order);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const EntryPlace at = place_of(i);
    const Entry key = keys.KeyOf(static_cast<uint32_t>(entries[i]));
    if (exists(at)) entries[i] = key << pass.index_bits | (at.position & pass.index_mask());
  }
}

template <class Entry>
__device__ __forceinline__ void StoreEntry(const SortPass& pass, EntryPlace at, Entry entry) {
  const backend::TopKParams& p = pass.params;
  if (pass.target != nullptr) {
    static_cast<Entry*>(pass.target)[at.row * pass.target_count + at.position] = entry;
    return;
  }
  const auto index = static_cast<int>(entry & pass.index_mask());
  static_cast<int32_t*>(p.indices.data)[at.row * p.indices.stride + at.position] = index;
  if (p.values.data == nullptr) return;
  const backend::SortKeys keys(p.dtype, p.order);
  const uint32_t bits = keys.BitsOf(static_cast<uint32_t>(entry >> pass.index_bits));
  const auto store = [&](auto type) {
    using Bits = decltype(type);
    static_cast<Bits*>(p.values.data)[at.row * p.values.stride + at.position] =
        keys.SharesItsKey(bits) ? static_cast<const Bits*>(p.x.data)[at.row * p.x.stride + index]
                                : static_cast<Bits>(bits);
  };
  if (p.dtype == DType::kF32) {
    store(uint32_t{});
  } else {
    store(uint16_t{});
  }
}

// For a k of 1. A group has one piece.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kPickThreads) void PickFromPieces(const SortPass pass) {
  Schedule::ReleaseNext();
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
  const int64_t task = (int64_t{blockIdx.x} * kPickThreads + threadIdx.x) / kGroupLanes;
  const EntryPlace to = {task / pass.pieces, static_cast<int>(task % pass.pieces)};
  const int end = min(pass.count, (to.position + 1) * pass.span);
  Schedule::WaitForPrevious();
  Entry least = kNoEntry<Entry>;
  const auto lesser = [](Entry a, Entry b) { return a < b ? a : b; };
  for (int first = to.position * pass.span + lane; first < end; first += kPickRun) {
    Entry entries[kPickRun / kGroupLanes];
    LoadEntries(
        pass,
        [&](int i) {
          return EntryPlace{to.row, first + i * kGroupLanes};
        },
        entries);
#pragma unroll
    for (const Entry entry : entries) least = lesser(least, entry);
  }
  least = LaneReduce(least, lesser);
  if (lane == 0 && to.row < pass.params.rows) StoreEntry(pass, to, least);
}

// Keeps the first k of a piece, in any order. A block has one piece, in its registers.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kMaxBlockThreads, 2) void SiftPieces(const SortPass pass) {
  __shared__ SelectionBins bins;
  __shared__ int stored;
  Schedule::ReleaseNext();
  const int64_t row = blockIdx.x / pass.pieces;
  const auto piece = static_cast<int>(blockIdx.x % pass.pieces);
  const int first = piece * pass.span;
  Entry* const target =
      static_cast<Entry*>(pass.target) + row * pass.target_count + int64_t{piece} * pass.kept;
  if (threadIdx.x == 0) stored = 0;
  Schedule::WaitForPrevious();

  Entry entries[kSiftedPerThread];
  LoadEntries(
      pass,
      [&](int i) {
        return EntryPlace{row, first + static_cast<int>(i * blockDim.x + threadIdx.x)};
      },
      entries);
  const auto bound = BoundOfSmallest<Entry>(pass.kept, pass.entry_bits, bins,
                                            [&](Entry /*bound*/, const auto& visit) {
#pragma unroll
                                              for (const Entry entry : entries) visit(entry);
                                            });
#pragma unroll
  for (const Entry entry : entries) {
    if (entry <= bound && entry != kNoEntry<Entry>) target[atomicAdd(&stored, 1)] = entry;
  }
}

// Entries in shared memory. The gaps spread the threads' runs over the banks.
template <class Entry, int kSize>
class EntryTile {
 public:
  using Run = Entry[kSortedPerThread];

  __device__ Entry& operator[](int i) { return entries_[i + i / unsigned{kPerLine}]; }

  // Every thread stores its run, once all have finished with what was there.
  __device__ __forceinline__ void Replace(const Run& run) {
    __syncthreads();
    Entry* const own = &(*this)[static_cast<int>(threadIdx.x) * kSortedPerThread];
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) own[i] = run[i];
    __syncthreads();
  }

  // The part from `skipped` on of the merger of sorted ranges [a, a_end) and [b, b_end).
  __device__ __forceinline__ void Merge(int a, int a_end, int b, int b_end, int skipped, Run& run) {
    int low = max(skipped - (b_end - b), 0);
    for (int high = min(skipped, a_end - a); low < high;) {
      const int middle = (low + high) >> 1;
      const bool from_a = (*this)[a + middle] < (*this)[b + skipped - 1 - middle];
      low = from_a ? middle + 1 : low;
      high = from_a ? high : middle;
    }
    a += low;
    b += skipped - low;
    Entry next_a = Before(a, a_end);
    Entry next_b = Before(b, b_end);
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      const bool from_a = next_a < next_b;
      run[i] = from_a ? next_a : next_b;
      a += from_a ? 1 : 0;
      b += from_a ? 0 : 1;
      const Entry next = Before(from_a ? a : b, from_a ? a_end : b_end);
      next_a = from_a ? next : next_a;
      next_b = from_a ? next_b : next;
    }
  }

 private:
  static constexpr int kPerLine = 128 / sizeof(Entry);

  __device__ Entry Before(int i, int end) { return i < end ? (*this)[i] : kNoEntry<Entry>; }

  Entry entries_[kSize + kSize / kPerLine];
};

// A bitonic network, in registers.
template <class Entry>
__device__ __forceinline__ void SortRun(Entry (&run)[kSortedPerThread]) {
  const auto order_pairs = [&](int mask) {
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      const Entry a = run[i];
      const Entry b = run[i ^ mask];
      if (i > (i ^ mask)) continue;
      run[i] = a < b ? a : b;
      run[i ^ mask] = a < b ? b : a;
    }
  };
  static_assert(kSortedPerThread == 8);
  order_pairs(1);
  order_pairs(3);
  order_pairs(1);
  order_pairs(7);
  order_pairs(2);
  order_pairs(1);
}

// Sorts pieces whose span is a power of two. A block has one piece, or several whole rows.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kSortTile<Entry> /
                             kSortedPerThread) void SortPieces(const SortPass pass) {
  __shared__ EntryTile<Entry, kSortTile<Entry>> tile;
  Schedule::ReleaseNext();
  const int span_bits = __ffs(pass.span) - 1;
  const int64_t first_row =
      int64_t{blockIdx.x / pass.pieces} * (blockDim.x * kSortedPerThread >> span_bits);
  const auto piece = static_cast<int>(blockIdx.x % pass.pieces);
  const auto slot_of = [](int i) { return static_cast<int>(i * blockDim.x + threadIdx.x); };
  const auto place_of = [&](int i) {
    return EntryPlace{first_row + (slot_of(i) >> span_bits),
                      piece * pass.span + (slot_of(i) & (pass.span - 1))};
  };
  const int own = static_cast<int>(threadIdx.x) * kSortedPerThread;
  Schedule::WaitForPrevious();

  Entry run[kSortedPerThread];
  LoadEntries(pass, place_of, run);
  // Within one piece, it does not matter which thread starts with which entry.
  if (static_cast<int>(blockDim.x) * kSortedPerThread > pass.span) {
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) tile[slot_of(i)] = run[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) run[i] = tile[own + i];
  }
  SortRun(run);
  tile.Replace(run);
  for (int length = kSortedPerThread; length < pass.span; length *= 2) {
    const int skipped = own & (2 * length - 1);
    const int a = own - skipped;
    const int needed = min(length, pass.kept);
    if (skipped < pass.kept)
      tile.Merge(a, a + needed, a + length, a + length + needed, skipped, run);
    tile.Replace(run);
  }
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    const EntryPlace from = place_of(i);
    const int rank = slot_of(i) & (pass.span - 1);
    if (from.row >= pass.params.rows || from.position >= pass.count || rank >= pass.kept) continue;
    const EntryPlace to = {from.row, piece * pass.kept + rank};
    const Entry entry = tile[slot_of(i)];
    if (sizeof(Entry) == sizeof(uint64_t) || pass.widened_index_bits == 0) {
      StoreEntry(pass, to, entry);
    } else {
      static_cast<uint64_t*>(pass.target)[to.row * pass.target_count + to.position] =
          uint64_t{entry >> pass.index_bits} << pass.widened_index_bits |
          (piece * pass.span + (entry & pass.index_mask()));
    }
  }
}

// Merges the two sorted halves of each piece. A block makes one tile of the result.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kMergeThreads) void MergePieces(const SortPass pass) {
  __shared__ EntryTile<Entry, kMergeTile> tile;
  __shared__ int
      from_a[2];  // How many entries a gives before the tile's start, and before its end.
  Schedule::ReleaseNext();
  const int thread = static_cast<int>(threadIdx.x);
  const auto tiles = static_cast<unsigned>(DivideUp(pass.kept, kMergeTile));
  const int64_t row = blockIdx.x / tiles / pass.pieces;
  const auto piece = static_cast<int>(blockIdx.x / tiles % pass.pieces);
  const int size = min(pass.span, pass.count - piece * pass.span);
  const int a_size = min(pass.span / 2, size);
  const Entry* const a =
      static_cast<const Entry*>(pass.source) + row * pass.count + int64_t{piece} * pass.span;
  const Entry* const b = a + a_size;
  const int start = static_cast<int>(blockIdx.x % tiles) * kMergeTile;
  const int end = min(start + kMergeTile, min(size, pass.kept));
  Schedule::WaitForPrevious();
  if (start >= end) return;

  // The first two groups each search for one end, trying a place in every lane.
  const int group = thread / kGroupLanes;
  const int skipped = group == 0 ? start : group == 1 ? end : 0;
  int low = max(skipped - (size - a_size), 0);
  int high = min(skipped, a_size);
  for (int range = a_size; range > 0; range /= kGroupLanes) {
    const int step = max(DivideUp(high - low, kGroupLanes), 1);
    const int trial = low + (thread % kGroupLanes + 1) * step - 1;
    low += step * LaneReduce(trial < high && a[trial] < b[skipped - 1 - trial] ? 1 : 0);
    high = min(high, low + step - 1);
  }
  if (group < 2 && thread % kGroupLanes == 0) from_a[group] = low;
  __syncthreads();

  const int a_count = from_a[1] - from_a[0];
  Entry run[kSortedPerThread];
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    const int slot = i * kMergeThreads + thread;
    const int offset = slot < a_count ? from_a[0] + slot : a_size + start - from_a[1] + slot;
    run[i] = slot < end - start ? a[offset] : kNoEntry<Entry>;
  }
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) tile[i * kMergeThreads + thread] = run[i];
  __syncthreads();
  tile.Merge(0, a_count, a_count, kMergeTile, thread * kSortedPerThread, run);
  tile.Replace(run);
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    const int slot = i * kMergeThreads + thread;
    if (slot < end - start) StoreEntry(pass, {row, piece * pass.kept + start + slot}, tile[slot]);
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORT_PASSES_H_
