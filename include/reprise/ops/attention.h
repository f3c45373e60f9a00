// Attention, over a paged KV cache or over plain keys and values. The rules for all operators are
// in reprise/ops.h.
#ifndef REPRISE_OPS_ATTENTION_H_
#define REPRISE_OPS_ATTENTION_H_

#include <cstdint>

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// A sequence brings one row for a decode step, or many for a prefill.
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
  // Optional i32 [sequences + 1]: sequence s has the rows from row_starts[s] up to row_starts[s +
  // 1], and a row of no sequence is padding. Starts that are out of order or range give any values,
  // but touch no memory outside the arguments. Without it, the sequences share the rows equally.
  TensorView row_starts = {};
  // How many positions a row sees, its own included; 0 means all. Entries of page_table that no row
  // sees may hold anything, so their pages can be reused.
  int64_t window = 0;

  // Optional RMS norms [head_size] over each query and key head, given both or neither.
  const Weight* query_norm = nullptr;
  const Weight* key_norm = nullptr;
  float norm_epsilon = 1e-6F;
  float norm_weight_offset = 0;  // Added to both norms' weights.
  // Optional f32 [positions, rotary_size] from MakeRopeTable. After the norm, it rotates the first
  // rotary_size elements of each query and key head, i with i + rotary_size / 2.
  const Weight* rope = nullptr;
  float scale = 0;  // Of the scores; 0 means 1 / sqrt(head_size).
  // Optional [rows, heads * head_size]: out is multiplied by its sigmoid.
  TensorView gate = {};

  // A promise that lets a kernel read early: positions, page_table, row_starts and the cache at
  // earlier positions were last written before the latest Embed on this stream.
  bool history_is_settled = false;
  // An optional hint that changes no result: the weight of the product that follows.
  const Weight* upcoming = nullptr;
};

// Stores each row's key and value in the cache, then attends from its queries to the positions of
// its sequence up to its own. out is [rows, heads * head_size]; heads is a multiple of kv_heads.
absl::Status PagedAttention(StreamView stream, const TensorView& out, const AttentionArgs& args,
                            SourceLocation where = SourceLocation::Current());

struct FlashAttentionArgs {
  // [rows, heads, head_size], with each head contiguous. head_size is at most 256.
  TensorView queries;
  // [key_rows, kv_heads, head_size], likewise. heads is a multiple of kv_heads.
  TensorView keys;
  TensorView values;
  // Optional i32 [sequences + 1], given both or neither, each like AttentionArgs::row_starts.
  TensorView query_starts = {};
  TensorView key_starts = {};
  int64_t sequences = 1;  // Without the starts, this many share the rows of each tensor equally.

  // A sequence's last query stands at its last key, and the others before it in order.
  bool causal = false;  // A query sees no key after its own.
  int64_t window = 0;   // If not 0, a query sees only keys less than this far from its own.
  float scale = 0;      // Of the scores; 0 means 1 / sqrt(head_size).
};

// out = softmax(scale * queries keys^T) values within each sequence, without storing the scores.
// out is shaped like queries. A query that sees no key, or belongs to no sequence, gets zeros.
absl::Status FlashAttention(StreamView stream, const TensorView& out,
                            const FlashAttentionArgs& args,
                            SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ATTENTION_H_
