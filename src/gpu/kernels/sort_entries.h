// What the passes of TopK and Argsort work on. An element's entry is its key above its index, so no
// two are equal and ties need no care.
#ifndef REPRISE_GPU_KERNELS_SORT_ENTRIES_H_
#define REPRISE_GPU_KERNELS_SORT_ENTRIES_H_

#include <cstdint>

#include "gpu/kernels/elements.h"
#include "reprise/backend/selection_math.h"

namespace reprise::gpu {

inline constexpr int kSortedPerThread = 8;

// It follows every real entry.
template <class Entry>
inline constexpr Entry kNoEntry = ~Entry{0};

struct SortPass {
  backend::TopKParams params;
  int index_bits, entry_bits;
  const void* source;  // [rows, count] entries, or null for x.
  void* target;        // [rows, target_count] entries, or null for the results.
  int count, target_count;
  int span, kept;  // A piece has `span` entries, or fewer if it is the last, and hands on `kept`.
  int pieces;      // In a row.
  int run;         // In a merge, the length of the sorted runs that make up a piece.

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
    if (exists(at)) entries[i] = key << pass.index_bits | at.position;
  }
}

// for_each(store) calls store(place, entry) for each entry that the thread hands on.
template <class Entry, class ForEach>
__device__ __forceinline__ void StoreEntries(const SortPass& pass, const ForEach& for_each) {
  const backend::TopKParams& p = pass.params;
  if (pass.target != nullptr) {
    return for_each([&](EntryPlace at, Entry entry) {
      static_cast<Entry*>(pass.target)[at.row * pass.target_count + at.position] = entry;
    });
  }
  const auto index_of = [&](Entry entry) { return static_cast<int>(entry & pass.index_mask()); };
  for_each([&](EntryPlace at, Entry entry) {
    static_cast<int32_t*>(p.indices.data)[at.row * p.indices.stride + at.position] =
        index_of(entry);
  });
  if (p.values.data == nullptr) return;
  const backend::SortKeys keys(p.dtype, p.order);
  const auto store_values = [&](auto type) {
    using Bits = decltype(type);
    for_each([&](EntryPlace at, Entry entry) {
      const uint32_t bits = keys.BitsOf(static_cast<uint32_t>(entry >> pass.index_bits));
      static_cast<Bits*>(p.values.data)[at.row * p.values.stride + at.position] =
          keys.SharesItsKey(bits)
              ? static_cast<const Bits*>(p.x.data)[at.row * p.x.stride + index_of(entry)]
              : static_cast<Bits>(bits);
    });
  };
  if (p.dtype == DType::kF32) {
    store_values(uint32_t{});
  } else {
    store_values(uint16_t{});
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

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORT_ENTRIES_H_
