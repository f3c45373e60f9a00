// The decoder's weights, and a list of them that sizing, checking and loading all work from.
#ifndef REPRISE_DECODE_MODELS_WEIGHTS_H_
#define REPRISE_DECODE_MODELS_WEIGHTS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "decode/models/family.h"
#include "reprise/decode/config.h"
#include "reprise/ops/weight.h"

namespace reprise::decode {

// A projection or a norm. Whatever a model does not have is absent.
struct Affine {
  ops::Weight weight;
  ops::Weight bias;
};

struct LayerWeights {
  Affine attention_norm;
  Affine qkv;
  ops::Weight query_norm;
  ops::Weight key_norm;
  Affine attention_output;
  Affine mlp_norm;
  Affine mlp_input;
  Affine mlp_output;
};

struct DecoderWeights {
  ops::Weight embedding;
  ops::Weight positions;
  ops::Weight rope;  // Computed, and so not in ListWeights.
  std::vector<LayerWeights> layers;
  Affine final_norm;
  ops::Weight head;  // Absent when tied to the embedding.
};

// A checkpoint's tensor, which supplies `rows` of a weight.
struct WeightPart {
  std::string name;
  int64_t rows = 0;
};

struct WeightSpec {
  std::vector<int64_t> shape() const;
  size_t bytes(DType dtype) const;

  ops::Weight* target = nullptr;
  std::vector<WeightPart> parts;  // One below another.
  int64_t columns = 0;            // 0 for a vector.
  bool transposed = false;        // Parts are stored as [columns, rows].
  bool is_norm_scale = false;
  bool is_lookup_table = false;  // A step reads one row of it.
};

inline int64_t QueryWidth(const ModelConfig& config) { return config.heads * config.head_size; }
inline int64_t KeyWidth(const ModelConfig& config) { return config.kv_heads * config.head_size; }
inline int64_t QkvWidth(const ModelConfig& config) {
  return QueryWidth(config) + 2 * KeyWidth(config);
}

// Every weight that `config` calls for, pointing into `weights`, whose layers it creates.
std::vector<WeightSpec> ListWeights(const ModelConfig& config, const TensorNames& names,
                                    DecoderWeights& weights);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_WEIGHTS_H_
