// Operators that carry a state from one token of a sequence to the next: the causal convolution and
// the gated delta rule. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_RECURRENT_H_
#define REPRISE_OPS_RECURRENT_H_

#include "reprise/ops/types.h"
#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Which sequence each row belongs to, and where that sequence keeps its state. States are f32, in
// pools [slots, ...] with each slot contiguous and any stride between slots.
struct RecurrentBatch {
  // i32 [rows]: each row's place in its sequence. A negative one marks a padding row, which changes
  // no state and gets zeros whatever it holds. A sequence's other rows have consecutive positions
  // that go on from its previous call. If they begin at 0 it starts from a zero state and its slot
  // is not read, so slots need no clearing.
  TensorView positions;
  // i32 [sequences]: each sequence's slot, distinct among those that have more than padding. With a
  // slot out of range, rows that are not padding get NaN and no state is touched.
  TensorView slots;
  // Optional i32 [sequences + 1], never decreasing: sequence s has the rows from row_starts[s] up
  // to row_starts[s + 1], and rows of no sequence get zeros. Without it, each sequence has the same
  // number of rows: one for a decode step, or many for a prefill.
  TensorView row_starts;

  // A promise that lets a kernel read early: the tensors above and the states were last written
  // before the latest Embed on this stream.
  bool history_is_settled = false;
};

// y[p][c] = activation(bias[c] + sum over i of weight[c][i] * x[p - (width - 1) + i][c]), where p
// is the position, and x is zero before position 0.
struct CausalConv {
  const Weight* weight = nullptr;  // [channels, width]
  const Weight* bias = nullptr;    // [channels]; may be null or absent.
  Activation activation = Activation::kNone;
  // f32 [slots, width, channels]: the latest inputs, with that of position p in row p % width.
  TensorView states;
};

// Convolves each channel of x [rows, channels] along its sequence into y, and advances the states.
absl::Status CausalConv1d(StreamView stream, const TensorView& y, const TensorView& x,
                          const CausalConv& conv, const RecurrentBatch& batch,
                          SourceLocation where = SourceLocation::Current());

// For each row, a value head with the state S [value_size, key_size] does
//   S = exp(g) * S;   S += beta * (v - S k) k^T;   out = scale * S q.
// Each key head gives q and k to value_heads / key_heads consecutive value heads. An optional
// Weight may be null or absent.
struct GatedDeltaNetArgs {
  // [rows, 2 * key_heads * key_size + value_heads * value_size]: the queries, then the keys, then
  // the values.
  TensorView qkv;
  // Both [rows, value_heads], and both of qkv's dtype or both f32. They are g, which must not be
  // positive, and beta, unless a_log is given.
  TensorView a;
  TensorView b;
  // f32 [slots, value_heads, value_size, key_size], with both sizes at most 256.
  TensorView states;
  RecurrentBatch batch;

  // Optional f32 [value_heads], given both or neither. With them, g = -exp(a_log) * softplus(a +
  // dt_bias) and beta = sigmoid(b).
  const Weight* a_log = nullptr;
  const Weight* dt_bias = nullptr;

  // If it has a weight, qkv first goes through CausalConv1d. Its pool has as many slots as
  // `states`. A decode step is still one kernel.
  CausalConv conv;

  bool normalize_qk = true;  // Divides each q and k by sqrt(its sum of squares + 1e-6).
  float scale = 0;           // 0 means 1 / sqrt(key_size).

  // Optional [value_size]: the weight of an RMS norm over each head of the output.
  const Weight* norm = nullptr;
  float norm_epsilon = 1e-6F;
  // Optional, with out's shape. The output is multiplied by silu(gate), after the norm.
  TensorView gate;
};

// The gated delta rule. out is [rows, value_heads * value_size]. Long sequences are taken in
// chunks, so results agree to rounding, not bit for bit, when the same tokens are divided among
// calls differently.
absl::Status GatedDeltaNet(StreamView stream, const TensorView& out, const GatedDeltaNetArgs& args,
                           SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_RECURRENT_H_
