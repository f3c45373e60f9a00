// The heads, batches and paged caches that attention's cases pick.
#ifndef REPRISE_TESTS_OPS_TABLE_ATTENTION_SHAPES_H_
#define REPRISE_TESTS_OPS_TABLE_ATTENTION_SHAPES_H_

#include <cstdint>
#include <vector>

#include "ops/table/case.h"

namespace reprise::test {

struct HeadShape {
  int64_t heads() const { return kv_heads * group; }

  DType dtype;
  int64_t kv_heads, group, size;
  // In all sequences together. They are small in most cases, which keeps the table quick.
  int64_t most_rows, most_keys;
};
// Mostly what models and tensor cores use. Any other size is a multiple of `size_step`.
HeadShape PickHeads(Case& c, int64_t size_step);

struct Batch {
  int64_t sequences() const { return static_cast<int64_t>(starts.size()) - 1; }
  int64_t length(int64_t sequence) const { return starts[sequence + 1] - starts[sequence]; }
  int64_t SequenceOf(int64_t row) const;  // Or -1.

  bool ragged;
  int64_t rows;
  std::vector<int64_t> starts;
};
// A ragged batch may have empty sequences, and rows of no sequence at both ends.
Batch PickBatch(Case& c, const char* name, int64_t sequences, int64_t most_rows, bool ragged);
// Absent unless the batch is ragged.
TensorView StartsOf(Case& c, const char* name, const Batch& batch);

// A cache that holds the history that a batch's rows see, and NaN everywhere else. Page table
// entries that no row needs hold anything. Some rows are padding, and a few are out of range.
class PagedCache {
 public:
  PagedCache(Case& c, const HeadShape& heads, const Batch& batch, int64_t window);

  // Sets the fields that AttentionArgs and WriteCacheArgs share.
  template <class Args>
  void Fill(Args& args) const {
    args.positions = *positions_;
    args.page_table = *table_;
    args.row_starts = starts_;
    args.keys = pages_->view().Select(1, 0);
    args.values = pages_->view().Select(1, 1);
  }

  // [pages, 2, kv_heads, page_size, head_size]: keys, then values.
  const Operand& pages() const { return *pages_; }
  // Negative for padding.
  int64_t PositionOf(int64_t row) const;
  // Where in pages() a key of the row's sequence starts, or -1 if it is out of range.
  int64_t KeyAt(int64_t row, int64_t kv_head, int64_t position) const;
  int64_t key_to_value() const { return heads_.kv_heads * page_size_ * heads_.size; }

  // One past the highest position that the case means to be valid.
  int64_t reach() const { return reach_; }
  void LimitPositions(int64_t limit);

 private:
  HeadShape heads_;
  Batch batch_;
  int64_t page_size_ = 1, page_count_ = 1, table_width_ = 1, reach_ = 1, limit_ = 0;
  const Operand *positions_, *table_, *pages_;
  TensorView starts_;
};

// Turns the first `rotary_size` elements of `head` by a row of a table.
void ReferenceRope(double* head, const double* angles, int64_t rotary_size, bool interleaved);
// Unrelated angles for each position and pair, so that any mix-up shows.
const WeightOperand& RandomRopeTable(Case& c, int64_t positions, int64_t rotary_size);

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_TABLE_ATTENTION_SHAPES_H_
