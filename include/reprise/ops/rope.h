// Rotary position embedding, and its table. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_ROPE_H_
#define REPRISE_OPS_ROPE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

enum class RopeKind { kDefault, kLinear, kLlama3, kYarn, kLongRope };

// Each kind reads only the fields that transformers gives it.
struct RopeConfig {
  RopeKind kind = RopeKind::kDefault;
  double theta = 10000;
  double factor = 1;                 // By how much the context is stretched.
  double original_context = 0;       // kLlama3, kYarn and kLongRope
  double low_frequency_factor = 1;   // kLlama3
  double high_frequency_factor = 4;  // kLlama3
  double beta_fast = 32;             // kYarn
  double beta_slow = 1;              // kYarn
  bool truncate = true;              // kYarn
  double mscale = 0;                 // kYarn; used if mscale_all_dim is not 0 either.
  double mscale_all_dim = 0;         // kYarn
  // kLongRope: what each of the rotary_size / 2 frequencies is divided by. That is a model's
  // short_factor for sequences within original_context, and its long_factor for longer ones.
  std::vector<double> pair_factors;
  // Scales the cosines and sines. If absent, kYarn and kLongRope derive it from `factor`.
  std::optional<double> attention_factor;
};

// f32 [positions, rotary_size], for Rope and PagedAttention: for each position, rotary_size / 2
// cosines and then as many sines. It blocks as Weight::Create does. Capture: refused.
absl::StatusOr<Weight> MakeRopeTable(StreamView stream, const RopeConfig& config, int64_t positions,
                                     int64_t rotary_size,
                                     SourceLocation where = SourceLocation::Current());

// Which two elements of a head the table's angle i turns.
enum class RopeLayout {
  kHalfSplit,    // i and i + rotary_size / 2, as in Llama.
  kInterleaved,  // 2 * i and 2 * i + 1, as in GPT-J.
};

// Rotates the first rotary_size elements of each head, and copies the rest. x and y are [rows,
// heads, head_size] with each head contiguous, and y may be x. positions is i32 [rows]. A row whose
// position is negative is padding and is not rotated; one past the table gets NaN for what rotates.
absl::Status Rope(StreamView stream, const TensorView& y, const TensorView& x,
                  const TensorView& positions, const Weight& table,
                  RopeLayout layout = RopeLayout::kHalfSplit,
                  SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ROPE_H_
