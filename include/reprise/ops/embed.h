// Embedding lookup. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_EMBED_H_
#define REPRISE_OPS_EMBED_H_

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

struct LearnedPositions {
  const Weight* table = nullptr;  // [positions, width]; null or absent for none.
  TensorView positions;           // i32 [rows]
};

// out[r] = table[tokens[r]], plus learned.table[learned.positions[r]] if there is one, for i32
// tokens [rows]. A negative token or position marks a padding row, which gets zeros. One past the
// end of its table gives a row of NaN.
//
// Embed starts only when all earlier work on the stream has finished, and nothing after it starts
// sooner: see AttentionArgs::history_is_settled. With no rows it queues nothing, and settles
// nothing.
absl::Status Embed(StreamView stream, const TensorView& out, const TensorView& tokens,
                   const Weight& table, const LearnedPositions& learned = {},
                   SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_EMBED_H_
