// Writing and copying the pages of a cache, in the widest words that their alignment allows.
#ifndef REPRISE_GPU_KERNELS_CACHE_H_
#define REPRISE_GPU_KERNELS_CACHE_H_

#include <cstdint>

#include "gpu/kernels/rope.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu {

inline constexpr int kCacheThreads = 256;
inline constexpr int kPageWordsPerThread = 4;

// Calls `visit` with the widest word whose size divides `bits`, an OR of addresses and sizes.
template <class Visit>
auto VisitCacheWord(uint64_t bits, const Visit& visit) {
  if (bits % sizeof(uint4) == 0) return visit(uint4{});
  if (bits % sizeof(uint32_t) == 0) return visit(uint32_t{});
  return bits % sizeof(uint16_t) == 0 ? visit(uint16_t{}) : visit(uint8_t{});
}

// A thread moves one word of a key and one of a value.
template <class Schedule, class Word>
__global__ __launch_bounds__(kCacheThreads) void WriteCache(const backend::WriteCacheParams p) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const backend::AttentionParams& cache = p.cache;
  const int bytes = cache.dtype == DType::kF32 ? 4 : 2;
  const int head_words = cache.head_size * bytes / static_cast<int>(sizeof(Word));
  const int row_words = cache.kv_heads * head_words;
  for (int64_t task = int64_t{blockIdx.x} * kCacheThreads + threadIdx.x;
       task < int64_t{cache.rows.rows} * row_words; task += int64_t{gridDim.x} * kCacheThreads) {
    const auto row = static_cast<int>(task / row_words);
    const auto in_row = static_cast<int>(task - int64_t{row} * row_words);
    const int head = in_row / head_words;
    const auto word = [&](void* data, int64_t offset) -> Word& {
      return reinterpret_cast<Word*>(static_cast<char*>(data) +
                                     offset * bytes)[in_row % head_words];
    };
    const Word key = word(p.new_keys.data, backend::OffsetOfHead(p.new_keys, row, head));
    const Word value = word(p.new_values.data, backend::OffsetOfHead(p.new_values, row, head));
    const int position = cache.positions[row];
    const int64_t offset = backend::EntryOffset(
        cache, backend::Entry::kKey, backend::SequenceOfRow(cache.rows, cache.sequences, row), head,
        position);
    if (offset < 0) continue;
    word(cache.keys, offset) = key;
    word(cache.values, offset) = value;
  }
}

template <class Schedule>
backend::Result LaunchWriteCache(const backend::WriteCacheParams& p,
                                 const backend::KernelContext& context) {
  const backend::AttentionParams& cache = p.cache;
  const auto bytes = static_cast<int64_t>(SizeOf(cache.dtype));
  uint64_t bits = (cache.head_size | cache.page_stride | p.new_keys.row_stride |
                   p.new_keys.head_stride | p.new_values.row_stride | p.new_values.head_stride) *
                  bytes;
  for (const void* data : {cache.keys, cache.values, p.new_keys.data, p.new_values.data}) {
    bits |= reinterpret_cast<uintptr_t>(data);
  }
  return VisitCacheWord(bits, [&](auto word) {
    const int64_t tasks = bytes * cache.rows.rows * cache.kv_heads * cache.head_size / sizeof(word);
    return Schedule::Launch(&WriteCache<Schedule, decltype(word)>,
                            {GridFor(DivideUp<int64_t>(tasks, kCacheThreads)), kCacheThreads},
                            context.stream, p);
  });
}

// How many blocks share a page.
template <class Word>
REPRISE_HOST_DEVICE int64_t PiecesOfPage(const backend::CopyPagesParams& p) {
  return DivideUp<int64_t>(p.page_bytes, sizeof(Word) * kPageWordsPerThread * kCacheThreads);
}

template <class Schedule, class Word>
__global__ __launch_bounds__(kCacheThreads) void CopyPages(const backend::CopyPagesParams p) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const int64_t pieces = PiecesOfPage<Word>(p);
  const auto words = static_cast<int64_t>(p.page_bytes / sizeof(Word));
  for (int64_t task = blockIdx.x; task < p.count * pieces; task += gridDim.x) {
    const auto* const from = reinterpret_cast<const Word*>(backend::PageAt(p.from, task / pieces));
    auto* const to = reinterpret_cast<Word*>(backend::PageAt(p.to, task / pieces));
    if (to == nullptr || (from == nullptr && p.to.numbers != nullptr)) continue;
    const int64_t first = task % pieces * kPageWordsPerThread * kCacheThreads + threadIdx.x;
    Word held[kPageWordsPerThread] = {};
#pragma unroll
    for (int64_t i = 0; i < kPageWordsPerThread; ++i) {
      const int64_t at = first + i * kCacheThreads;
      if (at < words && from != nullptr) held[i] = from[at];
    }
#pragma unroll
    for (int64_t i = 0; i < kPageWordsPerThread; ++i) {
      const int64_t at = first + i * kCacheThreads;
      if (at < words) to[at] = held[i];
    }
  }
}

template <class Schedule>
backend::Result LaunchCopyPages(const backend::CopyPagesParams& p,
                                const backend::KernelContext& context) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(p.from.data) |
                        reinterpret_cast<uintptr_t>(p.to.data) | p.from.stride_bytes |
                        p.to.stride_bytes | p.page_bytes;
  return VisitCacheWord(bits, [&](auto word) {
    using Word = decltype(word);
    return Schedule::Launch(&CopyPages<Schedule, Word>,
                            {GridFor(p.count * PiecesOfPage<Word>(p)), kCacheThreads},
                            context.stream, p);
  });
}

// Rope, WriteCache and the copies of pages.
template <class Schedule>
void AddCacheKernels(backend::KernelTable& table) {
  table.rope = {&LaunchRope<Schedule>, &RunsOn<Schedule>};
  table.write_cache = {&LaunchWriteCache<Schedule>, &RunsOn<Schedule>};
  table.copy_pages = {&LaunchCopyPages<Schedule>, &RunsOn<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_CACHE_H_
