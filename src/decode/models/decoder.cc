#include "decode/models/decoder.h"

#include <cmath>

#include "reprise/ops.h"

namespace reprise::decode {
namespace {

float ScoreScale(const ModelConfig& config, int64_t layer) {
  double scale = config.scale_scores_by_head_size ? 1 / std::sqrt(config.head_size) : 1;
  if (config.scale_scores_by_layer) scale /= static_cast<double>(layer + 1);
  return static_cast<float>(scale);
}

// residual += projection(x)
absl::Status ProjectOnto(StreamView stream, const TensorView& residual, const TensorView& x,
                         const Affine& projection) {
  ops::LinearOptions options;
  options.bias = &projection.bias;
  options.residual = residual;
  return ops::Linear(stream, residual, x, projection.weight, options);
}

}  // namespace

absl::StatusOr<Activations> Decoder::AllocateActivations(StreamView stream, int64_t rows) const {
  const auto allocate = [&](int64_t width) {
    return Tensor::Allocate(stream, plan_.dtype, {rows, width});
  };
  Activations activations;
  REPRISE_ASSIGN_OR_RETURN(activations.residual, allocate(config_.hidden));
  REPRISE_ASSIGN_OR_RETURN(activations.qkv, allocate(QkvWidth(config_)));
  REPRISE_ASSIGN_OR_RETURN(activations.attended, allocate(QueryWidth(config_)));
  REPRISE_ASSIGN_OR_RETURN(activations.mlp, allocate(config_.intermediate));
  return activations;
}

absl::StatusOr<Tensor> Decoder::AllocateKvCache(StreamView stream) const {
  return Tensor::Allocate(
      stream, plan_.dtype,
      {plan_.kv_pages, config_.layers, 2, config_.kv_heads, kPageTokens, config_.head_size});
}

absl::StatusOr<TensorView> Decoder::Forward(StreamView stream, const PassInputs& inputs,
                                            const Activations& activations) const {
  const TensorView residual = activations.residual.view().Slice(0, 0, inputs.tokens.dim(0));
  REPRISE_RETURN_IF_ERROR(ops::Embed(stream, residual, inputs.tokens, weights_.embedding,
                                     {&weights_.positions, inputs.positions}));
  for (int64_t index = 0; index < config_.layers; ++index) {
    REPRISE_RETURN_IF_ERROR(Attention(stream, index, inputs, activations, residual));
    REPRISE_RETURN_IF_ERROR(Mlp(stream, weights_.layers[index], activations, residual));
  }
  return residual;
}

absl::Status Decoder::Attention(StreamView stream, int64_t index, const PassInputs& inputs,
                                const Activations& activations, const TensorView& residual) const {
  const LayerWeights& layer = weights_.layers[index];
  const int64_t rows = residual.dim(0);
  const TensorView qkv = activations.qkv.view().Slice(0, 0, rows);
  const TensorView attended = activations.attended.view().Slice(0, 0, rows);

  ops::LinearOptions input;
  input.norm = NormOf(layer.attention_norm);
  input.bias = &layer.qkv.bias;
  REPRISE_RETURN_IF_ERROR(ops::Linear(stream, qkv, residual, layer.qkv.weight, input));

  const TensorView cache = inputs.kv_cache.Select(1, index);
  ops::AttentionArgs attention;
  attention.qkv = qkv;
  attention.positions = inputs.positions;
  attention.page_table = inputs.page_table;
  attention.keys = cache.Select(1, 0);
  attention.values = cache.Select(1, 1);
  attention.query_norm = &layer.query_norm;
  attention.key_norm = &layer.key_norm;
  attention.norm_epsilon = static_cast<float>(config_.norm_epsilon);
  attention.rope = &weights_.rope;
  attention.scale = ScoreScale(config_, index);
  // With one row a sequence, all that came before it was stored ahead of this pass's Embed.
  attention.history_is_settled = rows == inputs.page_table.dim(0);
  REPRISE_RETURN_IF_ERROR(ops::PagedAttention(stream, attended, attention));

  return ProjectOnto(stream, residual, attended, layer.attention_output);
}

absl::Status Decoder::Mlp(StreamView stream, const LayerWeights& layer,
                          const Activations& activations, const TensorView& residual) const {
  const TensorView inner = activations.mlp.view().Slice(0, 0, residual.dim(0));
  ops::LinearOptions input;
  input.norm = NormOf(layer.mlp_norm);
  input.bias = &layer.mlp_input.bias;
  input.activation = config_.activation;
  input.gated = config_.gated_mlp;
  REPRISE_RETURN_IF_ERROR(ops::Linear(stream, inner, residual, layer.mlp_input.weight, input));
  return ProjectOnto(stream, residual, inner, layer.mlp_output);
}

absl::Status Decoder::Head(StreamView stream, const TensorView& logits,
                           const TensorView& hidden) const {
  ops::LinearOptions options;
  options.norm = NormOf(weights_.final_norm);
  return ops::Linear(stream, logits, hidden, config_.tied_head ? weights_.embedding : weights_.head,
                     options);
}

ops::NormArgs Decoder::NormOf(const Affine& norm) const {
  return {config_.norm, &norm.weight, &norm.bias, static_cast<float>(config_.norm_epsilon)};
}

}  // namespace reprise::decode
