// A mixture of experts, whole and in parts. Routing stays on the device, so one graph serves any
// routing. The rules for all operators are in reprise/ops.h.
//
// Each of `tokens` rows chooses k experts. Choice number token * k + j is that token's jth, and a
// "sorted row" is a choice's place once all are sorted by expert. As in Linear, the rows of an x
// that meets a Weight must not overlap.
#ifndef REPRISE_OPS_EXPERTS_H_
#define REPRISE_OPS_EXPERTS_H_

#include <cstdint>

#include "reprise/ops/expert_types.h"
#include "reprise/ops/norm.h"
#include "reprise/ops/types.h"
#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// A token takes the experts with the highest scores, and the lowest id among equals. Each one's
// weight is score / (renormalise ? the sum of the chosen scores : 1) * scale.
struct RoutingOptions {
  RouterScore score = RouterScore::kSoftmax;
  bool renormalise = false;
  float scale = 1;
  // The rest is for kSigmoid only, as in DeepSeek-V3.
  // f32 [experts], optional. Added to the scores to choose, and left out of the weights.
  const Weight* correction_bias = nullptr;
  // The experts form `groups` equal runs. A token chooses within the `kept_groups` runs whose two
  // best corrected scores have the highest sum.
  int64_t groups = 1;
  int64_t kept_groups = 1;
};

// From logits [tokens, experts], writes ids i32 [tokens, k], best first, and weights f32
// [tokens, k]. A row that holds NaN gets NaN weights, and still k different ids in range.
absl::Status RouteTokens(StreamView stream, const TensorView& ids, const TensorView& weights,
                         const TensorView& logits, const RoutingOptions& options = {},
                         SourceLocation where = SourceLocation::Current());

// All i32 and contiguous.
struct TokenIndex {
  TensorView starts;         // [experts + 1]: each expert's first sorted row, then the last's end.
  TensorView row_of_choice;  // [tokens, k]
  TensorView choice_of_row;  // [tokens * k]
};

// Sorts the choices in ids i32 [tokens, k] by expert, and in their own order within an expert. A
// choice whose id is out of range gets row -1, and the rows left over at the end get choice -1.
// With no tokens, `starts` becomes zeros.
absl::Status IndexTokens(StreamView stream, const TokenIndex& index, const TensorView& ids,
                         SourceLocation where = SourceLocation::Current());

// y[row_of_choice[token][j]] = x[token], for x [tokens, width], y [rows, width] and row_of_choice
// i32 [tokens, k]. A row that is out of range is skipped, and one that is named twice gets
// unspecified values. Other rows of y are left as they are.
absl::Status ExpandTokens(StreamView stream, const TensorView& y, const TensorView& x,
                          const TensorView& row_of_choice,
                          SourceLocation where = SourceLocation::Current());

// As in LinearOptions, for each expert's matrix.
struct GroupedLinearOptions {
  Activation activation = Activation::kNone;
  bool gated = false;
};

// y[row] = activation(x[row] * weight[e]^T) for starts[e] <= row < starts[e + 1], with x
// [rows, inputs], weight [experts, outputs, inputs] and starts i32 [experts + 1]. Starts are
// clamped to [0, rows], and rows of y that no expert has are left as they are. Starts that descend
// give unspecified values in y, and touch no other memory.
absl::Status GroupedLinear(StreamView stream, const TensorView& y, const TensorView& x,
                           const Weight& weight, const TensorView& starts,
                           const GroupedLinearOptions& options = {},
                           SourceLocation where = SourceLocation::Current());

// Optional terms, added in this order after the experts'.
struct ReduceExpertsOptions {
  TensorView shared;       // [tokens, width]: a shared expert's output.
  TensorView shared_gate;  // f32 [tokens, 1]: `shared` is multiplied by its sigmoid.
  TensorView residual;     // [tokens, width]; may be y itself.
};

// y[token] = the sum of weights[token][j] * x[row_of_choice[token][j]] in order of j, for x
// [rows, width], row_of_choice i32 [tokens, k] and weights f32 [tokens, k]. A row that is out of
// range makes its token NaN.
absl::Status ReduceExperts(StreamView stream, const TensorView& y, const TensorView& x,
                           const TensorView& row_of_choice, const TensorView& weights,
                           const ReduceExpertsOptions& options = {},
                           SourceLocation where = SourceLocation::Current());

// An expert computes (activation(x * gate^T) * (x * up^T)) * down^T. An optional Weight may be null
// or absent.
struct MixtureArgs {
  NormArgs norm;                   // Applied to x first, for the router and every expert.
  const Weight* router = nullptr;  // [experts, width], of the dtype of x or f32. Logits are f32.
  int64_t experts_per_token = 0;
  RoutingOptions routing;
  const Weight* gate_up = nullptr;  // [experts, 2 * inner, width]: each gate's rows, then its up's.
  const Weight* down = nullptr;     // [experts, width, inner]
  Activation activation = Activation::kSilu;
  // An optional expert that every token uses, with weight 1 or sigmoid(x * shared_gate^T).
  const Weight* shared_gate_up = nullptr;  // [2 * shared inner, width]
  const Weight* shared_down = nullptr;     // [width, shared inner]
  const Weight* shared_gate = nullptr;     // [1, width]
  TensorView residual;                     // Optional, and added last.
  // An optional hint that changes no result: the weight that the stream reads next, such as the
  // next layer's first. Memory is idle while few tokens are routed, and can fetch some of it then.
  const Weight* upcoming = nullptr;
};

// The whole block: y = the weighted sum of each token's experts + the shared expert + residual.
// x, y and the residual are [tokens, width], and any of them may be the same view. Only the chosen
// experts' weights are read.
absl::Status MixtureOfExperts(StreamView stream, const TensorView& y, const TensorView& x,
                              const MixtureArgs& args,
                              SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_EXPERTS_H_
