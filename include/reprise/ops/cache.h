// Writing, copying and swapping the pages of a KV cache. The rules for all operators are in
// reprise/ops.h.
#ifndef REPRISE_OPS_CACHE_H_
#define REPRISE_OPS_CACHE_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

struct WriteCacheArgs {
  // [rows, kv_heads, head_size], with each head contiguous.
  TensorView new_keys;
  TensorView new_values;
  // All as in AttentionArgs.
  TensorView positions;
  TensorView page_table;
  TensorView row_starts;
  TensorView keys;
  TensorView values;
};

// Stores each row's key and value as they are. A row that is padding, or whose position or page is
// out of range, is passed over.
absl::Status WriteCache(StreamView stream, const WriteCacheArgs& args,
                        SourceLocation where = SourceLocation::Current());

// Below, `cache` is [page_count, ...] of any dtype. Each page is contiguous, and the stride between
// pages is free, so it may be one layer's keys or a pool whose pages hold every layer. Page numbers
// are device data: one graph serves any of them, and -1 pads a list.

// For each row (from, to) of `pairs`, a contiguous i32 [count, 2], copies page `from` over page
// `to`. A pair with either out of range is passed over. A page that one pair writes must not be in
// another; if it is, the pages written hold any values.
absl::Status CopyPages(StreamView stream, const TensorView& cache, const TensorView& pairs,
                       SourceLocation where = SourceLocation::Current());

// host[i] = cache[pages[i]], or zeros if that is out of range. `pages` is i32 [count], and `host`
// is contiguous pinned memory, [count, ...]. The pages pass through up to 64 MiB of scratch, or one
// page if that is more, so the device need not have Feature::kMappedPinnedMemory.
absl::Status SwapPagesOut(StreamView stream, const TensorView& host, const TensorView& cache,
                          const TensorView& pages,
                          SourceLocation where = SourceLocation::Current());

// cache[pages[i]] = host[i], unless that is out of range. The pages in range are distinct. The
// rest is as for SwapPagesOut.
absl::Status SwapPagesIn(StreamView stream, const TensorView& cache, const TensorView& host,
                         const TensorView& pages, SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CACHE_H_
