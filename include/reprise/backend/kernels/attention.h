// The kernels of attention and its cache.
#ifndef REPRISE_BACKEND_KERNELS_ATTENTION_H_
#define REPRISE_BACKEND_KERNELS_ATTENTION_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

inline constexpr int kMaxHeadSize = 256;

struct AttentionParams {
  DType dtype;
  int32_t sequences;
  SequenceRows rows;
  int32_t heads, kv_heads, head_size;  // head_size is even and at most kMaxHeadSize.
  Rows qkv, out;
  Rows gate;  // May be null.
  const int32_t* positions;
  const int32_t* page_table;  // [sequences, table_width], contiguous.
  int32_t table_width;
  void* keys;  // Pages of [kv_heads, page_size, head_size], page_stride apart.
  void* values;
  int64_t page_stride;
  int32_t page_count, page_size;  // page_size is a power of two.
  int32_t position_limit;         // The lesser of the table's reach and rope's rows.
  int32_t window;                 // How many positions a row sees, its own included; at most 2^30.
  const float* rope;              // Null, or [positions, rotary_size]: cosines, then sines.
  int32_t rotary_size;            // Even and at most head_size; 0 without rope.
  const void* query_norm;         // Null, or [head_size], like key_norm.
  const void* key_norm;
  float norm_epsilon, norm_weight_offset, scale;
  bool history_is_settled;
  bool upcoming_is_encoded = false;
};

// Whether each sequence has one row.
inline bool IsDecodeStep(const AttentionParams& params) {
  return params.rows.starts == nullptr && params.rows.rows == params.sequences;
}

// [rows, heads, head_size], with each head contiguous.
struct HeadRows {
  void* data;
  int64_t row_stride, head_stride;
};

// Of a sequence with m queries and n keys, query i stands at key i + n - m. It sees the keys that
// are less than `window` from there, and if `causal` none that come later. One that sees no key
// gets zeros.
struct FlashAttentionParams {
  DType dtype;
  int32_t sequences;
  SequenceRows query_rows, key_rows;
  int32_t heads, kv_heads, head_size;
  HeadRows queries, keys, values, out;
  bool causal;
  int32_t window;  // At most 2^30, as are the counts of rows.
  float scale;
};

struct RopeParams {
  DType dtype;
  int64_t rows, heads;
  int32_t head_size, rotary_size;
  HeadRows x, y;  // The same, or apart.
  const int32_t* positions;
  const float* table;  // [table_rows, rotary_size]: cosines, then sines.
  int64_t table_rows;
  bool interleaved;
};

struct WriteCacheParams {
  AttentionParams cache;  // Only what describes the cache and the rows' places in it.
  HeadRows new_keys, new_values;
};

// One side of a copy of pages. Item i is page numbers[i * step], or page i without numbers.
struct PageList {
  void* data;
  int64_t stride_bytes, page_count;
  const int32_t* numbers;
  int32_t step;
};

// An item with a page out of range is passed over, but a destination without numbers gets zeros.
struct CopyPagesParams {
  int64_t count, page_bytes;
  PageList from, to;
};

struct AttentionKernels {
  // Where `attention` is absent or declines, the operator runs store_kv and attend. store_kv
  // normalises and rotates the new keys and writes them and the values to their pages; attend
  // does the same to the queries as it reads them.
  Kernel<AttentionParams> attention;
  Kernel<AttentionParams> store_kv;
  Kernel<AttentionParams> attend;

  Kernel<FlashAttentionParams> flash_attention;  // There may be no keys at all.
  Kernel<RopeParams> rope;
  Kernel<WriteCacheParams> write_cache;
  Kernel<CopyPagesParams> copy_pages;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_ATTENTION_H_
