// Which keys a query sees and where they lie, shared by CPU and GPU kernels. Each function has a
// form for a paged cache, where a key is named by its position, and one for plain rows.
#ifndef REPRISE_BACKEND_ATTENTION_MATH_H_
#define REPRISE_BACKEND_ATTENTION_MATH_H_

#include <cstdint>

#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels/attention.h"
#include "reprise/backend/sequence_rows.h"

namespace reprise::backend {

REPRISE_HOST_DEVICE inline int64_t OffsetOfHead(const HeadRows& rows, int64_t row, int64_t head) {
  return row * rows.row_stride + head * rows.head_stride;
}

REPRISE_HOST_DEVICE inline SequenceRows QueryRows(const AttentionParams& p) { return p.rows; }
REPRISE_HOST_DEVICE inline SequenceRows QueryRows(const FlashAttentionParams& p) {
  return p.query_rows;
}

// Tiles of the queries that share a KV head, numbered row by row and within a row by head.
template <class Params>
REPRISE_HOST_DEVICE SequenceTiles QueryTiles(const Params& p, int32_t tile_size) {
  return {QueryRows(p), p.sequences, p.heads / p.kv_heads, tile_size};
}

REPRISE_HOST_DEVICE inline HeadRows OutputHeads(const AttentionParams& p) {
  return {p.out.data, p.out.stride, p.head_size};
}
REPRISE_HOST_DEVICE inline HeadRows OutputHeads(const FlashAttentionParams& p) { return p.out; }

// The data may be null.
REPRISE_HOST_DEVICE inline HeadRows GateHeads(const AttentionParams& p) {
  return {p.gate.data, p.gate.stride, p.head_size};
}
REPRISE_HOST_DEVICE inline HeadRows GateHeads(const FlashAttentionParams& /*p*/) { return {}; }

// The keys that a row of `sequence` sees. A sequence of -1 sees none.
REPRISE_HOST_DEVICE inline RowRange KeysSeen(const AttentionParams& p, int32_t sequence,
                                             int32_t row) {
  const int32_t position = p.positions[row];
  if (sequence < 0 || position < 0 || position >= p.position_limit) return {0, 0};
  return {position < p.window ? 0 : position - p.window + 1, position + 1};
}

REPRISE_HOST_DEVICE inline RowRange KeysSeen(const FlashAttentionParams& p, int32_t sequence,
                                             int32_t row) {
  if (sequence < 0) return {0, 0};
  const RowRange keys = RowsOfSequence(p.key_rows, p.sequences, sequence);
  const int64_t own =
      int64_t{row} + keys.end - RowsOfSequence(p.query_rows, p.sequences, sequence).end;
  const int64_t reach_back = own - p.window + 1;
  const int64_t reach_on = own + (p.causal ? 1 : p.window);
  const int64_t begin = reach_back > keys.begin ? reach_back : keys.begin;
  const int64_t end = reach_on < keys.end ? reach_on : keys.end;
  if (begin >= end) return {0, 0};
  return {static_cast<int32_t>(begin), static_cast<int32_t>(end)};
}

// Whether a row that sees no key gets NaN, and not zeros.
REPRISE_HOST_DEVICE inline bool IsOutOfReach(const AttentionParams& p, int32_t sequence,
                                             int32_t row) {
  return sequence >= 0 && p.positions[row] >= p.position_limit;
}
REPRISE_HOST_DEVICE inline bool IsOutOfReach(const FlashAttentionParams& /*p*/,
                                             int32_t /*sequence*/, int32_t /*row*/) {
  return false;
}

enum class Entry { kKey, kValue };

REPRISE_HOST_DEVICE inline void* EntryData(const AttentionParams& p, Entry entry) {
  return entry == Entry::kKey ? p.keys : p.values;
}
REPRISE_HOST_DEVICE inline void* EntryData(const FlashAttentionParams& p, Entry entry) {
  return entry == Entry::kKey ? p.keys.data : p.values.data;
}

// The elements from EntryData to one head of a key or value, or -1 if it has no valid place.
REPRISE_HOST_DEVICE inline int64_t EntryOffset(const AttentionParams& p, Entry /*entry*/,
                                               int32_t sequence, int32_t kv_head, int32_t key) {
  if (sequence < 0 || key < 0 || key >= p.position_limit) return -1;
  const int32_t page = p.page_table[int64_t{sequence} * p.table_width + key / p.page_size];
  if (page < 0 || page >= p.page_count) return -1;
  return page * p.page_stride +
         int64_t{kv_head * p.page_size + (key & (p.page_size - 1))} * p.head_size;
}

REPRISE_HOST_DEVICE inline int64_t EntryOffset(const FlashAttentionParams& p, Entry entry,
                                               int32_t /*sequence*/, int32_t kv_head, int32_t key) {
  if (key >= p.key_rows.rows) return -1;
  return entry == Entry::kKey ? OffsetOfHead(p.keys, key, kv_head)
                              : OffsetOfHead(p.values, key, kv_head);
}

// The first byte of an item of a list, or null if its page is out of range.
REPRISE_HOST_DEVICE inline char* PageAt(const PageList& list, int64_t item) {
  const int64_t page = list.numbers == nullptr ? item : list.numbers[item * list.step];
  if (page < 0 || page >= list.page_count) return nullptr;
  return static_cast<char*>(list.data) + page * list.stride_bytes;
}

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_ATTENTION_MATH_H_
