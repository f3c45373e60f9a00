// From logits to tokens. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_SAMPLE_H_
#define REPRISE_OPS_SAMPLE_H_

#include "reprise/ops/penalties.h"
#include "reprise/ops/types.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// All that changes between steps is in device memory, so one graph serves every step.
struct SampleArgs {
  TensorView logits;    // [rows, vocabulary]. -infinity masks a token.
  BufferView settings;  // One SamplingSettings a row.
  // i32 [rows], read and advanced by one. With the seed, it selects the random draw. A negative
  // position marks a padding row, for which nothing is written.
  TensorView positions;
  TensorView tokens;  // i32 [rows], written.
  // A ring of SampledToken [rows, slots]. A row's result goes to slot position % slots, by its
  // position before the advance. It may be pinned memory where the device has kMappedPinnedMemory.
  BufferView history;
  // Needed for penalties, and otherwise optional. Each token that is drawn is counted as generated,
  // so no two rows may have one slot.
  TokenCounts counts = {};
};

// Draws one token a row, leaving the logits as they are. After the penalties and the temperature,
// top-k keeps the k highest logits; top-p then keeps the fewest of those whose share of their
// probability reaches p; min-p then drops those less than min_p times as likely as the likeliest.
// Tokens that tie with the last one kept are kept too. A row that cannot be sampled, or that has
// penalties but no slot of counts, gets kFailedToken, a NaN log-probability and position -1.
absl::Status Sample(StreamView stream, const SampleArgs& args,
                    SourceLocation where = SourceLocation::Current());

// out[r] = log(softmax(logits[r])[tokens[r]]), for logits [rows, vocabulary], i32 tokens and f32
// out. It is NaN for a token out of range, and for a row that Sample would fail.
absl::Status LogProbability(StreamView stream, const TensorView& out, const TensorView& logits,
                            const TensorView& tokens,
                            SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_SAMPLE_H_
