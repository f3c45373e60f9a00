// TopK and Argsort: sift while that shortens the rows much, sort what is left in pieces, and merge
// those until one remains.
#ifndef REPRISE_GPU_KERNELS_SORT_H_
#define REPRISE_GPU_KERNELS_SORT_H_

#include <algorithm>
#include <climits>
#include <cstdint>

#include "gpu/kernels/schedule.h"
#include "gpu/kernels/sort_passes.h"

namespace reprise::gpu {

// The passes of one call, one after another.
class SortPlan {
 public:
  enum class Kind { kSift, kSort, kMerge };

  SortPlan(const backend::TopKParams& params, const DeviceProperties& device)
      : many_rows_(params.rows >= 2 * int64_t{device.multiprocessors}) {
    pass_.params = params;
    pass_.index_bits = BitsFor(params.width);
    pass_.entry_bits = pass_.index_bits + 8 * static_cast<int>(SizeOf(params.dtype));
    Plan(params.width);
  }

  const SortPass& pass() const { return pass_; }
  Kind kind() const { return kind_; }
  int threads() const { return threads_; }
  int64_t blocks() const { return blocks_; }
  bool narrow() const { return pass_.entry_bits <= 32; }
  bool last() const { return kind_ != Kind::kSift && pass_.pieces == 1; }
  size_t target_bytes() const {
    return last()
               ? 0
               : static_cast<size_t>(pass_.params.rows * pass_.target_count) * (narrow() ? 4 : 8);
  }

  void Next() { Plan(pass_.target_count); }

 private:
  static constexpr int kLeastThreads = 128;

  static int BitsFor(int count) {
    int bits = 0;
    while (1 << bits < count) ++bits;
    return bits;
  }

  void Plan(int count) {
    const int k = pass_.params.k;
    const int whole = 1 << BitsFor(count);
    const int sort_tile = narrow() ? kSortTile<uint32_t> : kSortTile<uint64_t>;
    const int sift_tile = kMaxBlockThreads * kSiftedPerThread;
    // A short row costs more to sort than to sift, but takes a launch less.
    const int longest_unsifted = many_rows_ ? 512 : 2048;
    int64_t rows_per_block = 1;
    if (kind_ != Kind::kSift) {
      kind_ = Kind::kMerge;
      pass_.span = 2 * pass_.kept;
      threads_ = kMergeThreads;
    } else if (count > longest_unsifted && k <= std::min(count, sift_tile) / 4) {
      pass_.span = std::clamp(whole, kLeastThreads * kSiftedPerThread, sift_tile);
      threads_ = pass_.span / kSiftedPerThread;
    } else {
      kind_ = Kind::kSort;
      pass_.span = std::clamp(whole, int{kSortedPerThread}, sort_tile);
      threads_ = std::max(pass_.span / kSortedPerThread, kLeastThreads);
      rows_per_block = threads_ * kSortedPerThread / pass_.span;
    }
    pass_.count = count;
    pass_.kept = std::min(pass_.span, k);
    pass_.pieces = (count - 1) / pass_.span + 1;
    const int full = pass_.pieces - 1;
    pass_.target_count = full * pass_.kept + std::min(pass_.kept, count - full * pass_.span);
    blocks_ = DivideUp(pass_.params.rows, rows_per_block) * pass_.pieces *
              (kind_ == Kind::kMerge ? DivideUp(pass_.kept, kMergeTile) : 1);
  }

  const bool many_rows_;
  SortPass pass_ = {};
  Kind kind_ = Kind::kSift;
  int threads_ = 0;
  int64_t blocks_ = 0;
};

// Passes take turns at two parts of the scratch. No pass hands on more than the one before.
inline size_t TopKScratch(const backend::TopKParams& params, const DeviceProperties& device) {
  SortPlan plan(params, device);
  if (plan.last()) return 0;
  const size_t first = plan.target_bytes();
  plan.Next();
  return first + plan.target_bytes();
}

template <class Schedule, class Entry>
auto SortKernel(SortPlan::Kind kind) {
  if (kind == SortPlan::Kind::kSift) return &SiftPieces<Schedule, Entry>;
  return kind == SortPlan::Kind::kSort ? &SortPieces<Schedule, Entry>
                                       : &MergePieces<Schedule, Entry>;
}

template <class Schedule>
backend::Result LaunchTopK(const backend::TopKParams& params,
                           const backend::KernelContext& context) {
  SortPlan plan(params, *context.properties);
  void* const second_part = static_cast<char*>(context.scratch) + plan.target_bytes();
  for (const void* source = nullptr;; plan.Next()) {
    SortPass pass = plan.pass();
    pass.source = source;
    if (!plan.last()) pass.target = source == context.scratch ? second_part : context.scratch;
    const auto kernel = plan.narrow() ? SortKernel<Schedule, uint32_t>(plan.kind())
                                      : SortKernel<Schedule, uint64_t>(plan.kind());
    const backend::Result result = Schedule::Launch(
        kernel, {static_cast<unsigned>(plan.blocks()), plan.threads()}, context.stream, pass);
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
