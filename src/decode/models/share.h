// One rank's share of a model that is split for tensor parallelism.
#ifndef REPRISE_DECODE_MODELS_SHARE_H_
#define REPRISE_DECODE_MODELS_SHARE_H_

#include <cstdint>

#include "reprise/decode/config.h"

namespace reprise::decode {

// `count` of `whole` things, from `first`.
struct Portion {
  static Portion All(int64_t whole) { return {0, whole, whole, whole}; }

  // The same in finer units, of which each thing has `size`.
  Portion Times(int64_t size) const {
    return {first * size, count * size, whole * size, unit * size};
  }

  int64_t first = 0;
  int64_t count = 0;
  int64_t whole = 0;
  int64_t unit = 1;  // Divides every rank's `first` and `count`.
};

// A rank holds the rows of input projections, and the columns of output projections, that go with
// these. Norms, routers, output biases and learned positions are whole on every rank.
struct ModelShare {
  ModelConfig whole;
  // The layers that the rank runs. Its vocabulary is still the whole model's.
  ModelConfig config;

  Portion heads;
  Portion kv_heads;   // Where there are fewer than ranks, neighbours hold the same one.
  Portion key_heads;  // DeltaNet's, which are shared likewise.
  Portion value_heads;
  Portion mlp_columns;
  Portion expert_columns;  // Of every expert, so that any routing loads the ranks alike.
  Portion shared_expert_columns;
  Portion vocabulary;
  int64_t vocabulary_step = 0;  // From one rank's first token to the next one's.
};

// For a config that has passed CheckSizes. Rank 0 of 1 has all of the model. If the heads do not
// divide, the error lists the numbers of ranks that would work.
absl::StatusOr<ModelShare> ShareModel(const ModelConfig& whole, int rank, int ranks);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_SHARE_H_
