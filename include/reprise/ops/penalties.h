// Penalties on tokens that a sequence already holds. The rules for all operators are in
// reprise/ops.h.
//
// For a token that has been generated n times, in this order:
//   if it is in the prompt or n > 0:  logit = logit < 0 ? logit * repetition : logit / repetition
//   if n > 0:                         logit -= n * frequency + presence
// The first is transformers' definition, and the second OpenAI's.
#ifndef REPRISE_OPS_PENALTIES_H_
#define REPRISE_OPS_PENALTIES_H_

#include <cstdint>

#include "reprise/ops/types.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// The i32 elements in one slot of TokenCounts::table.
constexpr int64_t TokenCountsWidth(int64_t vocabulary) { return (vocabulary + 31) / 32 * 33; }

// Which tokens each sequence holds. A sequence keeps its slot while its row in the batch changes.
struct TokenCounts {
  // i32 [slots, TokenCountsWidth(vocabulary)]. Fill a slot with zeros before a sequence begins, and
  // leave the writing to CountTokens and Sample. Element t is twice the times that token t has been
  // generated, plus 1 if it is in the prompt. The last 33rd of a slot has a bit for each token,
  // which is set once it is counted.
  TensorView table;
  // i32 [rows], the slot of each row. One that is out of range, such as -1, means that the row has
  // none. If this is absent, row r has slot r.
  TensorView slots;
};

// Adds i32 `tokens` [rows, length] to the table, which is how a prompt gets there. Rows may share a
// slot, so a packed batch is [tokens, 1]. Ids out of range, such as -1 for padding, penalise
// nothing.
absl::Status CountTokens(StreamView stream, const TokenCounts& counts, const TensorView& tokens,
                         TokenSource source, SourceLocation where = SourceLocation::Current());

// Penalises logits [rows, vocabulary] in place, by one SamplingSettings a row. A row that has
// penalties but no slot becomes NaN. Sample does this by itself, so it is for other samplers.
absl::Status ApplyPenalties(StreamView stream, const TensorView& logits, BufferView settings,
                            const TokenCounts& counts,
                            SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_PENALTIES_H_
