// A paged KV cache on the device, beside a plain model of it on the host.
#ifndef REPRISE_TESTS_OPS_ATTENTION_RIG_H_
#define REPRISE_TESTS_OPS_ATTENTION_RIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "ops/harness.h"

namespace reprise::test {

struct AttentionSetup {
  std::string ToString() const;

  DType dtype = DType::kF32;
  int64_t heads = 4, kv_heads = 2, head_size = 64;
  int64_t sequences = 1, page_size = 16, table_width = 3;
  bool norm = false;
  int64_t rope_rows = 0;  // 0 for no rotation.
  float scale = 0;
  Layout layout;         // Of qkv, the output and the pages.
  bool settled = false;  // Embed writes qkv, and history_is_settled is set.
  bool replay = false;
};

struct AttentionCall {
  Numbers positions;
  Numbers qkv = {};  // Random if empty. Padding rows then hold NaN.
};

// The pages are shuffled, and what has not been written is NaN.
class AttentionRig {
 public:
  AttentionRig(OpTest& test, const AttentionSetup& setup);

  // Puts random keys and values at the first `length` positions of `sequence`.
  void Preload(int64_t sequence, int64_t length);
  void SetPage(int64_t sequence, int64_t index, int32_t page);

  // Queues all the calls with no wait between them, then checks their outputs and the whole cache.
  void Check(std::vector<AttentionCall> calls);

  int64_t qkv_width() const { return (s_.heads + 2 * s_.kv_heads) * s_.head_size; }
  int64_t page_count() const { return s_.sequences * s_.table_width + 1; }
  // Everything but qkv and positions.
  ops::AttentionArgs Arguments() const;

 private:
  // The index of a cache entry's first element, or -1 if the position or its page is out of range.
  int64_t EntryOf(int64_t sequence, int64_t kv_head, int64_t position) const;
  Numbers Prepare(const double* head, const Numbers& norm, int64_t position) const;
  void Store(const double* qkv, int64_t sequence, int64_t position);
  Numbers Attend(const double* qkv, int64_t sequence, int64_t head, int64_t position) const;
  Numbers Reference(const AttentionCall& call);

  OpTest& test_;
  const AttentionSetup s_;
  const int64_t page_elements_;
  Numbers table_, keys_, values_, query_norm_, key_norm_, rope_;
  const Matrix device_table_, device_keys_, device_values_;
  ops::Weight device_query_norm_, device_key_norm_, device_rope_;
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_ATTENTION_RIG_H_
