// TopK and Argsort: pick or sift while that shortens the rows much, sort what is left in pieces,
// and merge those until one remains. Long rows that cannot be shortened go to the radix sort.
#ifndef REPRISE_GPU_KERNELS_SORT_H_
#define REPRISE_GPU_KERNELS_SORT_H_

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>

#include "gpu/kernels/radix_sort.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/sort_passes.h"

namespace reprise::gpu {

// The passes of one call, one after another.
class SortPlan {
 public:
  enum class Kind { kPick, kSift, kSort, kMerge };

  SortPlan(const backend::TopKParams& params, const DeviceProperties& device)
      : multiprocessors_(device.multiprocessors) {
    pass_.params = params;
    pass_.index_bits = BitsFor(params.width);
    pass_.entry_bits = 8 * static_cast<int>(SizeOf(params.dtype)) + pass_.index_bits;
    Plan(params.width);
  }

  const SortPass& pass() const { return pass_; }
  Kind kind() const { return kind_; }
  int64_t blocks() const { return blocks_; }
  bool last() const { return kind_ != Kind::kSift && pass_.pieces == 1; }
  size_t target_bytes() const {
    const size_t entry_bytes = pass_.entry_bits <= 32 ? 4 : 8;
    return static_cast<size_t>(pass_.params.rows * pass_.target_count) * entry_bytes;
  }
  LaunchShape shape() const {
    LaunchShape shape = {static_cast<unsigned>(blocks_), threads_};
    // Only three tiles fit the usual share of a multiprocessor's memory.
    if ((kind_ == Kind::kSort || kind_ == Kind::kMerge) && blocks_ > 3 * multiprocessors_) {
      shape.split = SharedSplit::kAll;
    }
    return shape;
  }

  // Asked before the first Next. The radix sort of f32 costs about as much as five merges.
  bool RadixIsFaster() const {
    return kind_ == Kind::kSort && pass_.pieces > (pass_.params.dtype == DType::kF32 ? 16 : 1);
  }

  void Next() { Plan(pass_.target_count); }

 private:
  static constexpr int kLeastThreads = 128;
  static constexpr int kSiftTile = kMaxBlockThreads * kSiftedPerThread;

  Kind KindFor(int count) const {
    const int k = pass_.params.k;
    if (kind_ >= Kind::kSort) return Kind::kMerge;
    if (k == 1 && count > kGroupLanes) return Kind::kPick;
    // A short row costs more to sort than to sift, but takes a launch less.
    const int longest_unsifted = pass_.params.rows >= 2 * multiprocessors_ ? 512 : 1024;
    return count > longest_unsifted && k <= std::min(count, kSiftTile) / 4 ? Kind::kSift
                                                                           : Kind::kSort;
  }

  void Plan(int count) {
    const int64_t rows = pass_.params.rows;
    const int whole = 1 << BitsFor(std::min(count, kSiftTile));
    kind_ = KindFor(count);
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
      const int tile = pass_.entry_bits <= 32 ? kSortTile<uint32_t> : kSortTile<uint64_t>;
      pass_.span = std::clamp(whole, int{kSortedPerThread}, tile);
      threads_ = std::max(pass_.span / kSortedPerThread, kLeastThreads);
      pieces_per_block = threads_ * kSortedPerThread / pass_.span;
    } else {
      pass_.run = pass_.kept;
      pass_.span = 2 * pass_.run;
      threads_ = kMergeThreads;
    }
    pass_.count = count;
    pass_.kept = std::min(pass_.span, pass_.params.k);
    pass_.pieces = (count - 1) / pass_.span + 1;
    const int full = pass_.pieces - 1;
    pass_.target_count = full * pass_.kept + std::min(pass_.kept, count - full * pass_.span);
    blocks_ = DivideUp<int64_t>(rows * pass_.pieces, pieces_per_block) *
              (kind_ == Kind::kMerge ? DivideUp(pass_.kept, kMergeTile) : 1);
  }

  const int64_t multiprocessors_;
  SortPass pass_ = {};
  Kind kind_ = Kind::kSift;
  int threads_ = 0;
  int64_t blocks_ = 0;
};

// Passes take turns at two parts of the scratch. These are their sizes.
inline std::array<size_t, 2> SortScratchParts(SortPlan plan) {
  std::array<size_t, 2> parts = {};
  for (int turn = 0; !plan.last(); plan.Next(), turn ^= 1) {
    parts[turn] = std::max(parts[turn], RoundUp<size_t>(plan.target_bytes(), 8));
  }
  return parts;
}

inline size_t TopKScratch(const backend::TopKParams& params, const DeviceProperties& device) {
  const SortPlan plan(params, device);
  if (plan.RadixIsFaster()) return RadixPlan(params, device).ScratchBytes();
  const std::array<size_t, 2> parts = SortScratchParts(plan);
  return parts[0] + parts[1];
}

template <class Schedule, class Entry>
auto SortKernel(SortPlan::Kind kind) {
  if (kind == SortPlan::Kind::kPick) return &PickFromPieces<Schedule, Entry>;
  if (kind == SortPlan::Kind::kSift) return &SiftPieces<Schedule, Entry>;
  return kind == SortPlan::Kind::kSort ? &SortPieces<Schedule, Entry>
                                       : &MergePieces<Schedule, Entry>;
}

template <class Schedule>
backend::Result LaunchTopK(const backend::TopKParams& params,
                           const backend::KernelContext& context) {
  SortPlan plan(params, *context.properties);
  if (plan.RadixIsFaster()) return RadixPlan(params, *context.properties).Launch<Schedule>(context);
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
