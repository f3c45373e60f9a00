// The one decoder definition, in operators: any family, any device, prefill or decode.
#ifndef REPRISE_DECODE_MODELS_DECODER_H_
#define REPRISE_DECODE_MODELS_DECODER_H_

#include <cstdint>
#include <utility>

#include "decode/models/weights.h"
#include "reprise/decode/model.h"
#include "reprise/ops/norm.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::decode {

// Each is [rows, width], for the most rows that a pass will have.
struct Activations {
  Tensor residual;
  Tensor qkv;
  Tensor attended;
  Tensor mlp;
};

// One pass over some rows, as ops::AttentionArgs describes them.
struct PassInputs {
  TensorView tokens;      // i32 [rows]
  TensorView positions;   // i32 [rows]
  TensorView page_table;  // i32 [sequences, pages]
  TensorView kv_cache;    // From AllocateKvCache.
};

// Its methods only enqueue, so they can be captured. Threads: any.
class Decoder {
 public:
  Decoder(Device device, ModelConfig config, const MemoryPlan& plan, DecoderWeights weights)
      : device_(device), config_(std::move(config)), plan_(plan), weights_(std::move(weights)) {}

  Device device() const { return device_; }
  const ModelConfig& config() const { return config_; }
  const MemoryPlan& plan() const { return plan_; }

  absl::StatusOr<Activations> AllocateActivations(StreamView stream, int64_t rows) const;

  // [pages, layers, keys or values, kv_heads, kPageTokens, head_size]. A page is one range of
  // memory and is never cleared, so a CPU commits only the pages that are used.
  absl::StatusOr<Tensor> AllocateKvCache(StreamView stream) const;

  // Runs every layer, and returns the rows of activations.residual that hold the result.
  absl::StatusOr<TensorView> Forward(StreamView stream, const PassInputs& inputs,
                                     const Activations& activations) const;

  // Writes f32 logits for rows of Forward's result.
  absl::Status Head(StreamView stream, const TensorView& logits, const TensorView& hidden) const;

 private:
  absl::Status Attention(StreamView stream, int64_t index, const PassInputs& inputs,
                         const Activations& activations, const TensorView& residual) const;
  absl::Status Mlp(StreamView stream, const LayerWeights& layer, const Activations& activations,
                   const TensorView& residual) const;
  ops::NormArgs NormOf(const Affine& norm) const;

  Device device_;
  ModelConfig config_;
  MemoryPlan plan_;
  DecoderWeights weights_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_DECODER_H_
