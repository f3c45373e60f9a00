// TopK and Argsort: pick or sift while that shortens the rows much, sort what is left in pieces,
// and merge those until one remains.
#ifndef REPRISE_GPU_KERNELS_SORT_H_
#define REPRISE_GPU_KERNELS_SORT_H_

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>

#include "gpu/kernels/schedule.h"
#include "gpu/kernels/sort_passes.h"

namespace reprise::gpu {

// The passes of one call, one after another.
class SortPlan {
 public:
  enum class Kind { kPick, kSift, kSort, kMerge, kRank };

  SortPlan(const backend::TopKParams& params, const DeviceProperties& device)
      : multiprocessors_(device.multiprocessors),
        key_bits_(8 * static_cast<int>(SizeOf(params.dtype))),
        index_bits_(BitsFor(params.width)) {
    pass_.params = params;
    Plan(params.width);
  }

  const SortPass& pass() const { return pass_; }
  Kind kind() const { return kind_; }
  int64_t blocks() const { return blocks_; }
  bool last() const { return kind_ != Kind::kSift && pass_.pieces == 1; }
  size_t target_bytes() const {
    const size_t entry_bytes = pass_.entry_bits <= 32 && pass_.widened_index_bits == 0 ? 4 : 8;
    return static_cast<size_t>(pass_.params.rows * pass_.target_count) * entry_bytes;
  }
  LaunchShape shape() const {
    LaunchShape shape = {static_cast<unsigned>(blocks_), threads_};
    // Only three tiles fit the usual share of a multiprocessor's memory.
    shape.among_large_blocks =
        (kind_ == Kind::kSort || kind_ == Kind::kMerge) && blocks_ > 3 * multiprocessors_;
    return shape;
  }

  void Next() { Plan(pass_.target_count); }

 private:
  static constexpr int kLeastThreads = 128;
  static constexpr int kSiftTile = kMaxBlockThreads * kSiftedPerThread;

  static int BitsFor(int count) {
    int bits = 0;
    while (1 << bits < count) ++bits;
    return bits;
  }

  // The fewest runs a piece that need no more passes than the most would.
  static int RunsToRank(int runs) {
    for (int passes = 1;; ++passes) {
      for (int ways = 2; ways <= kMostRankedRuns; ++ways) {
        int left = runs;
        for (int i = 0; i < passes; ++i) left = DivideUp(left, ways);
        if (left == 1) return ways;
      }
    }
  }

  // Ranking pays while a merge would leave multiprocessors idle.
  bool Ranks(int count) const { return pass_.params.rows * count <= multiprocessors_ * kMergeTile; }

  // 32-bit entries sort and merge twice as fast. Those of a 16-bit x fit while they hold only their
  // place in a piece, up to the span returned here. It is 0 if entries hold their whole index.
  int LongestNarrowSpan() const {
    constexpr int kMostPlaces = 1 << 16;
    const backend::TopKParams& params = pass_.params;
    if (key_bits_ != 16 || params.width <= kMostPlaces) return 0;
    return params.k >= kMostPlaces && !Ranks(params.width) ? kMostPlaces : kSortTile<uint32_t>;
  }

  Kind KindFor(int count) const {
    const int k = pass_.params.k;
    if (kind_ >= Kind::kSort) return Ranks(count) ? Kind::kRank : Kind::kMerge;
    if (k == 1 && count > kGroupLanes) return Kind::kPick;
    // A short row costs more to sort than to sift, but takes a launch less.
    const int longest_unsifted = pass_.params.rows >= 2 * multiprocessors_ ? 512 : 1024;
    return count > longest_unsifted && k <= std::min(count, kSiftTile) / 4 ? Kind::kSift
                                                                           : Kind::kSort;
  }

  void Plan(int count) {
    const int64_t rows = pass_.params.rows;
    const int whole = 1 << BitsFor(count);
    kind_ = KindFor(count);
    const bool sorts_x = kind_ == Kind::kSort && count == pass_.params.width;
    const bool still_narrow = pass_.index_bits != index_bits_ && pass_.widened_index_bits == 0;
    const int narrow_span =
        sorts_x || (kind_ == Kind::kMerge && still_narrow) ? LongestNarrowSpan() : 0;
    pass_.index_bits = narrow_span == 0 ? index_bits_ : BitsFor(narrow_span);
    int pieces_per_block = 1;
    if (kind_ == Kind::kPick) {
      const bool short_or_many = count <= 4 * kPickRun || rows * count > multiprocessors_ << 15;
      pass_.span = (short_or_many ? 8 : 1) * kPickRun;
      threads_ = kPickThreads;
      pieces_per_block = kPickThreads / kGroupLanes;
    } else if (kind_ == Kind::kSift) {
      pass_.span = std::clamp(whole, kLeastThreads * kSiftedPerThread, kSiftTile);
      threads_ = pass_.span / kSiftedPerThread;
    } else if (kind_ == Kind::kSort) {
      const int tile =
          key_bits_ + pass_.index_bits <= 32 ? kSortTile<uint32_t> : kSortTile<uint64_t>;
      pass_.span = std::clamp(whole, int{kSortedPerThread}, tile);
      threads_ = std::max(pass_.span / kSortedPerThread, kLeastThreads);
      pieces_per_block = threads_ * kSortedPerThread / pass_.span;
    } else {
      pass_.run = pass_.kept;
      pass_.span = (kind_ == Kind::kRank ? RunsToRank(pass_.pieces) : 2) * pass_.run;
      threads_ = kMergeThreads;
    }
    pass_.widened_index_bits = pass_.span == narrow_span ? index_bits_ : 0;
    pass_.entry_bits = key_bits_ + pass_.index_bits;
    pass_.count = count;
    pass_.kept = std::min(pass_.span, pass_.params.k);
    pass_.pieces = (count - 1) / pass_.span + 1;
    const int full = pass_.pieces - 1;
    pass_.target_count = full * pass_.kept + std::min(pass_.kept, count - full * pass_.span);
    if (kind_ == Kind::kRank) {
      blocks_ = DivideUp<int64_t>(rows * count, threads_);
    } else {
      blocks_ = DivideUp<int64_t>(rows * pass_.pieces, pieces_per_block) *
                (kind_ == Kind::kMerge ? DivideUp(pass_.kept, kMergeTile) : 1);
    }
  }

  const int64_t multiprocessors_;
  const int key_bits_, index_bits_;
  SortPass pass_ = {};
  Kind kind_ = Kind::kSift;
  int threads_ = 0;
  int64_t blocks_ = 0;
};

// Passes take turns at two parts of the scratch. These are their sizes.
inline std::array<size_t, 2> SortScratchParts(SortPlan plan) {
  std::array<size_t, 2> parts = {};
  for (int turn = 0; !plan.last(); plan.Next(), turn ^= 1) {
    parts[turn] = std::max(parts[turn], DivideUp<size_t>(plan.target_bytes(), 8) * 8);
  }
  return parts;
}

inline size_t TopKScratch(const backend::TopKParams& params, const DeviceProperties& device) {
  const std::array<size_t, 2> parts = SortScratchParts(SortPlan(params, device));
  return parts[0] + parts[1];
}

template <class Schedule, class Entry>
auto SortKernel(SortPlan::Kind kind) {
  if (kind == SortPlan::Kind::kPick) return &PickFromPieces<Schedule, Entry>;
  if (kind == SortPlan::Kind::kSift) return &SiftPieces<Schedule, Entry>;
  if (kind == SortPlan::Kind::kRank) return &RankInRuns<Schedule, Entry>;
  return kind == SortPlan::Kind::kSort ? &SortPieces<Schedule, Entry>
                                       : &MergePieces<Schedule, Entry>;
}

template <class Schedule>
backend::Result LaunchTopK(const backend::TopKParams& params,
                           const backend::KernelContext& context) {
  SortPlan plan(params, *context.properties);
  void* const second_part = static_cast<char*>(context.scratch) + SortScratchParts(plan)[0];
  for (const void* source = nullptr;; plan.Next()) {
    SortPass pass = plan.pass();
    pass.source = source;
    if (!plan.last()) pass.target = source == context.scratch ? second_part : context.scratch;
    const auto kernel = pass.entry_bits <= 32 ? SortKernel<Schedule, uint32_t>(plan.kind())
                                              : SortKernel<Schedule, uint64_t>(plan.kind());
    const backend::Result result = Schedule::Launch(kernel, plan.shape(), context.stream, pass);
    if (!result.ok() || plan.last()) return result;
    source = pass.target;
  }
}

template <class Schedule>
void AddTopKKernel(backend::KernelTable& table) {
  table.top_k = {&LaunchTopK<Schedule>,
                 [](const backend::TopKParams& params, const DeviceProperties& device) {
                   // A merge may have up to eight times the blocks of the first pass.
                   return Schedule::RunsOn(device) &&
                          SortPlan(params, device).blocks() <= INT_MAX / 8;
                 },
                 &TopKScratch};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SORT_H_
