// Causal self-attention over a paged KV cache. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_ATTENTION_H_
#define REPRISE_OPS_ATTENTION_H_

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Each sequence brings the same number of rows: one for a decode step, or many for a prefill.
// An optional Weight may be null or absent.
struct AttentionArgs {
  // [rows, (heads + 2 * kv_heads) * head_size]: the queries, then the keys, then the values.
  TensorView qkv;
  // i32 [rows]: each row's place in its sequence. Rows of a sequence have distinct positions.
  // A negative one marks a padding row, which stores nothing and gets zeros.
  TensorView positions;
  // i32 [sequences, pages], contiguous. Position p lives in page page_table[sequence][p /
  // page_size]. A row that needs a position or page out of range gets NaN, and touches no memory
  // outside the cache.
  TensorView page_table;
  // [page_count, kv_heads, page_size, head_size]. Each page is contiguous, and the stride between
  // pages is free but the same in both. page_size is a power of two; head_size is even and at
  // most 256.
  TensorView keys;
  TensorView values;

  // Optional RMS norms [head_size] over each query and key head, given both or neither.
  const Weight* query_norm = nullptr;
  const Weight* key_norm = nullptr;
  float norm_epsilon = 1e-6F;
  // Optional f32 [positions, head_size]: head_size / 2 cosines, then as many sines. After the norm,
  // it rotates element i of each query and key head with element i + head_size / 2.
  const Weight* rope = nullptr;
  float scale = 0;  // Of the scores; 0 means 1 / sqrt(head_size).

  // A promise that lets a kernel read early: positions, page_table and the cache at earlier
  // positions were last written before the latest Embed on this stream.
  bool history_is_settled = false;
};

// Stores each row's key and value in the cache, then attends from its queries to every position of
// its sequence up to its own. out is [rows, heads * head_size]; heads is a multiple of kv_heads.
absl::Status PagedAttention(StreamView stream, const TensorView& out, const AttentionArgs& args,
                            SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ATTENTION_H_
