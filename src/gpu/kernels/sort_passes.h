// The kinds of pass from which TopK and Argsort are built. Each cuts a row of entries into pieces,
// and hands on at most the first k of each.
#ifndef REPRISE_GPU_KERNELS_SORT_PASSES_H_
#define REPRISE_GPU_KERNELS_SORT_PASSES_H_

#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/select.h"
#include "gpu/kernels/sort_entries.h"

namespace reprise::gpu {

inline constexpr int kPickThreads = 128;
inline constexpr int kPickRun = 12 * kGroupLanes;
inline constexpr int kSiftedPerThread = 16;
inline constexpr int kMergeThreads = 256;
inline constexpr int kMergeTile = kMergeThreads * kSortedPerThread;
// The most entries that one block sorts.
template <class Entry>
inline constexpr int kSortTile = 16384 / sizeof(Entry);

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
  if (lane != 0 || to.row >= pass.params.rows) return;
  StoreEntries<Entry>(pass, [&](const auto& store) { store(to, least); });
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

// Sorts pieces whose span is a power of two. A block has one piece, or several whole rows.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kSortTile<Entry> /
                             kSortedPerThread) void SortPieces(const SortPass pass) {
  __shared__ EntryTile<Entry, kSortTile<Entry>> tile;
  Schedule::ReleaseNext();
  const int span_bits = __ffs(pass.span) - 1;
  const int64_t rows_per_block = blockDim.x * kSortedPerThread >> span_bits;
  const int64_t first_row = blockIdx.x / pass.pieces * rows_per_block;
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
    if (skipped < pass.kept) {
      tile.Merge(a, a + needed, a + length, a + length + needed, skipped, run);
    }
    tile.Replace(run);
  }

  // Only the first `kept` slots of each piece are visited, rounded up to a power of two.
  const int kept_bits = 32 - __clz(pass.kept - 1);
  const auto rows = static_cast<int>(min(rows_per_block, pass.params.rows - first_row));
  const int ranks = min(pass.kept, pass.count - piece * pass.span);
  const auto for_each = [&](const auto& store) {
#pragma unroll 4
    for (auto i = static_cast<int>(threadIdx.x); i < rows << kept_bits;
         i += static_cast<int>(blockDim.x)) {
      const int row = i >> kept_bits;
      const int rank = i - (row << kept_bits);
      if (rank < ranks) {
        store(EntryPlace{first_row + row, piece * pass.kept + rank}, tile[row * pass.span + rank]);
      }
    }
  };
  StoreEntries<Entry>(pass, for_each);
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
  const int a_size = min(pass.run, size);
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
  StoreEntries<Entry>(pass, [&](const auto& store) {
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      const int slot = i * kMergeThreads + thread;
      if (slot < end - start) store(EntryPlace{row, piece * pass.kept + start + slot}, tile[slot]);
    }
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORT_PASSES_H_
