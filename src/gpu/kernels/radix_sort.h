// A stable sort of long rows, a byte of the key at a time from the lowest. Each pass takes two
// launches: one counts the digits in each segment of a row, and one moves the segments' entries.
#ifndef REPRISE_GPU_KERNELS_RADIX_SORT_H_
#define REPRISE_GPU_KERNELS_RADIX_SORT_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/sort_entries.h"

namespace reprise::gpu {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
inline constexpr int kRadixThreads = kDigits;
inline constexpr int kRadixTile = kRadixThreads * kSortedPerThread;

// An entry is an element's key, less the digit that the first pass uses up, above its index.
struct RadixPass {
  backend::TopKParams params;
  int index_bits;
  int digit_shift;     // In an entry.
  const void* source;  // [rows, width] entries, or null for x.
  void* target;        // The same, or null for the results.
  unsigned* counts;    // [rows, segments, kDigits]
  int segments;
  int64_t segment_size;  // Whole tiles.
};

// A block's segment, a tile at a time. A thread has every kRadixThreads-th entry of the tile.
template <class Entry>
struct RadixTile {
  __device__ __forceinline__ explicit RadixTile(const RadixPass& pass)
      : row(blockIdx.x / pass.segments),
        segment(static_cast<int>(blockIdx.x % pass.segments)),
        first(static_cast<int>(segment * pass.segment_size)),
        left(static_cast<int>(min(pass.segment_size, int64_t{pass.params.width - first}))) {}

  __device__ __forceinline__ static int Slot(int i) {
    return i * kRadixThreads + static_cast<int>(threadIdx.x);
  }
  __device__ __forceinline__ bool Has(int i) const { return Slot(i) < left; }

  // Returns false at the end of the segment.
  __device__ __forceinline__ bool MoveOn() {
    if (left <= kRadixTile) return false;
    first += kRadixTile;
    left -= kRadixTile;
    return true;
  }

  // Starts the loads, which Decode waits for.
  __device__ __forceinline__ void Load(const RadixPass& pass) {
    const backend::TopKParams& p = pass.params;
    const auto load = [&](const auto* data) {
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) entries[i] = Has(i) ? data[Slot(i)] : 0;
    };
    if (pass.source != nullptr) {
      load(static_cast<const Entry*>(pass.source) + row * p.width + first);
    } else if (p.dtype == DType::kF32) {
      load(RowOf<uint32_t>(p.x, row) + first);
    } else {
      load(RowOf<uint16_t>(p.x, row) + first);
    }
  }

  // Gives the digits, and makes entries of x's elements.
  __device__ __forceinline__ void Decode(const RadixPass& pass,
                                         unsigned (&digits)[kSortedPerThread]) {
    if (pass.source != nullptr) {
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) {
        digits[i] = static_cast<unsigned>(entries[i] >> pass.digit_shift) % kDigits;
      }
      return;
    }
    const backend::SortKeys keys(pass.params.dtype, pass.params.order);
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      const uint32_t key = keys.KeyOf(static_cast<uint32_t>(entries[i]));
      digits[i] = key % kDigits;
      entries[i] =
          Entry{key / kDigits} << pass.index_bits | (static_cast<unsigned>(first) + Slot(i));
    }
  }

  int64_t row;
  int segment;
  int first, left;  // The tile's place in the row, and the segment's entries from there on.
  Entry entries[kSortedPerThread];
};

template <class Schedule, class Entry>
__global__ __launch_bounds__(kRadixThreads) void CountDigits(const RadixPass pass) {
  __shared__ unsigned counts[kDigits];
  Schedule::ReleaseNext();
  RadixTile<Entry> tile(pass);
  counts[threadIdx.x] = 0;
  __syncthreads();
  Schedule::WaitForPrevious();
  do {
    unsigned digits[kSortedPerThread];
    tile.Load(pass);
    tile.Decode(pass, digits);
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      if (tile.Has(i)) atomicAdd(&counts[digits[i]], 1U);
    }
  } while (tile.MoveOn());
  __syncthreads();
  pass.counts[int64_t{blockIdx.x} * kDigits + threadIdx.x] = counts[threadIdx.x];
}

// Sorts a tile's slots by their digits, in two rounds of four bits. It uses no vote or match, which
// are not portable: each thread counts a run of neighbours in counters of its own.
struct DigitSorter {
  static constexpr int kSlotBits = 16;
  static constexpr int kRoundBits = 4;
  // Each word of counters serves two of a round's digits.
  static constexpr int kWordsPerThread = (1 << kRoundBits) / 2;

  __device__ __forceinline__ void Sort() {
    using Words = PackOf<uint32_t, kSortedPerThread>;
    static_assert(kWordsPerThread == kSortedPerThread);
    const auto run = static_cast<int>(threadIdx.x) * kSortedPerThread;
    unsigned* const own = counters + threadIdx.x;
#pragma unroll
    for (int shift = kSlotBits; shift < kSlotBits + kDigitBits; shift += kRoundBits) {
      const auto word_of = [&](unsigned tag) {
        return (tag >> shift) % kWordsPerThread * kRadixThreads;
      };
      const auto half_of = [&](unsigned tag) { return (tag >> shift & kWordsPerThread) * 2; };
#pragma unroll
      for (int i = 0; i < kWordsPerThread; ++i) own[i * kRadixThreads] = 0;
      __syncthreads();
      const Words held = Words::Load(tags, run);
      unsigned earlier[kSortedPerThread];
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) {
        earlier[i] = atomicAdd(own + word_of(held[i]), 1U << half_of(held[i]));
      }
      __syncthreads();

      Words sums = Words::Load(counters, run);
      unsigned total = 0;
#pragma unroll
      for (unsigned& word : sums.words) {
        const unsigned count = word;
        word = total;
        total += count;
      }
      const unsigned through = BlockPrefixSum(total);
#pragma unroll
      for (int i = 0; i < kWordsPerThread; ++i) counters[run + i] = sums[i] + through - total;
      if (threadIdx.x == kRadixThreads - 1) before_upper_halves = through << 16;
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) {
        earlier[i] += own[word_of(held[i])] + before_upper_halves;
      }
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) {
        tags[earlier[i] >> half_of(held[i]) & 0xffff] = held[i];
      }
    }
    __syncthreads();
  }

  alignas(uint4) unsigned tags[kRadixTile];  // A digit above its slot.
  alignas(uint4) unsigned counters[kWordsPerThread * kRadixThreads];
  unsigned before_upper_halves;
};

// Sets each of `places` to where, in the row, the segment's first entry with that digit goes.
__device__ __forceinline__ void FindDigitPlaces(const RadixPass& pass, int64_t row, int own_segment,
                                                int (&places)[kDigits]) {
  using Counts = PackOf<uint32_t, kVectorSize<uint32_t>>;
  constexpr int kLanes = kDigits / Counts::kWords;
  constexpr int kTeams = kRadixThreads / kLanes;
  constexpr int kTogether = 10;
  __shared__ unsigned totals[kDigits];
  totals[threadIdx.x] = 0;
  places[threadIdx.x] = 0;
  const auto digit = static_cast<int>(threadIdx.x % kLanes * Counts::kWords);
  Counts all = {};
  Counts before = {};
  for (auto first = static_cast<int>(threadIdx.x / kLanes); first < pass.segments;
       first += kTogether * kTeams) {
    Counts counts[kTogether];
    LoadSpaced(pass.counts + (row * pass.segments + first) * kDigits + digit, kTeams * kDigits,
               DivideUp(pass.segments - first, kTeams), counts);
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
#pragma unroll
      for (int e = 0; e < Counts::kWords; ++e) {
        all.words[e] += counts[i][e];
        if (first + i * kTeams < own_segment) before.words[e] += counts[i][e];
      }
    }
  }
  __syncthreads();
#pragma unroll
  for (int e = 0; e < Counts::kWords; ++e) {
    atomicAdd(&totals[digit + e], all[e]);
    atomicAdd(&places[digit + e], static_cast<int>(before[e]));
  }
  __syncthreads();
  const unsigned total = totals[threadIdx.x];
  places[threadIdx.x] += static_cast<int>(BlockPrefixSum(total) - total);
}

// A tile is sorted in shared memory first, so that neighbouring threads store to neighbouring
// places.
template <class Schedule, class Entry>
__global__ __launch_bounds__(kRadixThreads, 3) void MoveByDigit(const RadixPass pass) {
  using Tile = RadixTile<Entry>;
  constexpr int kSlotBits = DigitSorter::kSlotBits;
  __shared__ union {
    DigitSorter sorter;
    Entry entries[kRadixTile];
  } shared;
  __shared__ int next_place[kDigits];
  Schedule::ReleaseNext();
  const backend::TopKParams& p = pass.params;
  Tile tile(pass);
  Schedule::WaitForPrevious();
  tile.Load(pass);
  FindDigitPlaces(pass, tile.row, tile.segment, next_place);

  for (bool more = true; more;) {
    unsigned tags[kSortedPerThread];
    tile.Decode(pass, tags);
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      // Slots past the end stay last.
      shared.sorter.tags[Tile::Slot(i)] =
          (tile.Has(i) ? tags[i] : kDigits - 1) << kSlotBits | Tile::Slot(i);
    }
    shared.sorter.Sort();

    // While a digit's run is being stored, its place is counted from the tile's start.
    unsigned ends_run = 0;
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      const int slot = Tile::Slot(i);
      tags[i] = shared.sorter.tags[slot];
      const unsigned following = shared.sorter.tags[min(slot + 1, kRadixTile - 1)] >> kSlotBits;
      if (following != tags[i] >> kSlotBits) next_place[following] -= slot + 1;
      if (following != tags[i] >> kSlotBits || slot == kRadixTile - 1) ends_run |= 1U << i;
    }
    __syncthreads();
    unsigned places[kSortedPerThread];
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      shared.entries[Tile::Slot(i)] = tile.entries[i];
      places[i] = static_cast<unsigned>(next_place[tags[i] >> kSlotBits]) + Tile::Slot(i);
    }
    const int left = tile.left;
    more = tile.MoveOn();
    if (more) tile.Load(pass);
    __syncthreads();

    const auto for_each = [&](int limit, const auto& store) {
#pragma unroll
      for (int i = 0; i < kSortedPerThread; ++i) {
        if (Tile::Slot(i) < left && places[i] < static_cast<unsigned>(limit)) {
          store(places[i], shared.entries[tags[i] & ((1U << kSlotBits) - 1)]);
        }
      }
    };
    const auto index_of = [&](Entry entry) {
      return static_cast<unsigned>(entry) & ((1U << pass.index_bits) - 1);
    };
    if (pass.target != nullptr) {
      Entry* const target = static_cast<Entry*>(pass.target) + tile.row * p.width;
      for_each(p.width, [&](unsigned place, Entry entry) { target[place] = entry; });
    } else {
      uint32_t* const indices = RowOf<uint32_t>(p.indices, tile.row);
      for_each(p.k, [&](unsigned place, Entry entry) { indices[place] = index_of(entry); });
    }
    if (pass.target == nullptr && p.values.data != nullptr) {
      const auto copy = [&](auto type) {
        using Bits = decltype(type);
        for_each(p.k, [&](unsigned place, Entry entry) {
          RowOf<Bits>(p.values, tile.row)[place] = RowOf<Bits>(p.x, tile.row)[index_of(entry)];
        });
      };
      if (p.dtype == DType::kF32) {
        copy(uint32_t{});
      } else {
        copy(uint16_t{});
      }
    }
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      if ((ends_run >> i & 1) != 0) {
        next_place[tags[i] >> kSlotBits] = static_cast<int>(places[i] + 1);
      }
    }
    __syncthreads();
  }
}

class RadixPlan {
 public:
  RadixPlan(const backend::TopKParams& params, const DeviceProperties& device)
      : params_(params),
        passes_(static_cast<int>(SizeOf(params.dtype))),
        index_bits_(BitsFor(params.width)),
        wide_((passes_ - 1) * kDigitBits + index_bits_ > 32) {
    // Each block adds up the counts of all its row's segments, so there must not be many.
    const int64_t most =
        std::min<int64_t>(int64_t{2} * device.multiprocessors,
                          DivideUp<int64_t>(int64_t{24} * device.multiprocessors, params.rows));
    segment_size_ = DivideUp<int64_t>(params.width, most * kRadixTile) * kRadixTile;
    segments_ = static_cast<int>(DivideUp<int64_t>(params.width, segment_size_));
  }

  size_t ScratchBytes() const { return CountBytes() + std::min(passes_ - 1, 2) * EntryBytes(); }

  template <class Schedule>
  backend::Result Launch(const backend::KernelContext& context) const {
    const auto count = wide_ ? &CountDigits<Schedule, uint64_t> : &CountDigits<Schedule, uint32_t>;
    const auto move = wide_ ? &MoveByDigit<Schedule, uint64_t> : &MoveByDigit<Schedule, uint32_t>;
    const LaunchShape shape = {static_cast<unsigned>(params_.rows * segments_), kRadixThreads};
    char* const entries = static_cast<char*>(context.scratch) + CountBytes();
    RadixPass pass = {params_,   index_bits_,  0,
                      nullptr,   nullptr,      static_cast<unsigned*>(context.scratch),
                      segments_, segment_size_};
    for (int i = 0; i < passes_; ++i) {
      pass.digit_shift = index_bits_ + (i - 1) * kDigitBits;
      pass.source = pass.target;
      pass.target = i + 1 < passes_ ? entries + i % 2 * EntryBytes() : nullptr;
      REPRISE_GPU_TRY(Schedule::Launch(count, shape, context.stream, pass));
      REPRISE_GPU_TRY(Schedule::Launch(move, shape, context.stream, pass));
    }
    return {};
  }

 private:
  size_t CountBytes() const { return params_.rows * segments_ * kDigits * sizeof(unsigned); }
  size_t EntryBytes() const { return params_.rows * params_.width * (wide_ ? 8 : 4); }

  const backend::TopKParams params_;
  const int passes_, index_bits_;
  const bool wide_;  // Whether an entry needs 64 bits.
  int64_t segment_size_ = 0;
  int segments_ = 0;
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_RADIX_SORT_H_
