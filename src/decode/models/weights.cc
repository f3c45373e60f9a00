#include "decode/models/weights.h"

#include <algorithm>
#include <utility>

namespace reprise::decode {
namespace {

int64_t TotalRows(const std::vector<WeightPart>& parts) {
  int64_t rows = 0;
  for (const WeightPart& part : parts) rows += part.rows;
  return rows;
}

class WeightLister {
 public:
  WeightLister(const ModelConfig& config, const TensorNames& names)
      : config_(config), names_(names) {}

  std::vector<WeightSpec> List(DecoderWeights& weights) && {
    const std::string embedding =
        names_.embedding_is_head ? names_.head : names_.prefix + names_.embedding;
    Add(weights.embedding, {{embedding, config_.vocabulary}}, config_.hidden).is_lookup_table =
        !config_.tied_head;
    scope_ = names_.prefix;
    if (!config_.rope) {
      Add(weights.positions, {{names_.positions, config_.context}}, config_.hidden)
          .is_lookup_table = true;
    }
    AddNorm(weights.final_norm, names_.final_norm);
    weights.layers.resize(config_.layers);
    for (int64_t index = 0; index < config_.layers; ++index) {
      scope_ = absl::StrCat(names_.prefix, names_.layers, ".", index, ".");
      AddLayer(weights.layers[index]);
    }
    scope_.clear();
    if (!config_.tied_head) Add(weights.head, {{names_.head, config_.vocabulary}}, config_.hidden);
    return std::move(specs_);
  }

 private:
  void AddLayer(LayerWeights& layer) {
    AddNorm(layer.attention_norm, names_.attention_norm);
    std::vector<WeightPart> qkv = {{names_.qkv[0], QkvWidth(config_)}};
    if (names_.qkv.size() > 1) {
      qkv = {{names_.qkv[0], QueryWidth(config_)},
             {names_.qkv[1], KeyWidth(config_)},
             {names_.qkv[2], KeyWidth(config_)}};
    }
    AddProjection(layer.qkv, qkv, config_.hidden, config_.qkv_bias);
    if (config_.query_key_norm) {
      Add(layer.query_norm, {{names_.query_norm, config_.head_size}}).is_norm_scale = true;
      Add(layer.key_norm, {{names_.key_norm, config_.head_size}}).is_norm_scale = true;
    }
    AddProjection(layer.attention_output, {{names_.attention_output, config_.hidden}},
                  QueryWidth(config_), config_.output_bias);

    AddNorm(layer.mlp_norm, names_.mlp_norm);
    std::vector<WeightPart> mlp_input;
    for (const std::string& name : names_.mlp_input) {
      mlp_input.push_back({name, config_.intermediate});
    }
    AddProjection(layer.mlp_input, mlp_input, config_.hidden, config_.mlp_bias);
    AddProjection(layer.mlp_output, {{names_.mlp_output, config_.hidden}}, config_.intermediate,
                  config_.mlp_bias);
  }

  void AddProjection(Affine& projection, const std::vector<WeightPart>& modules, int64_t inputs,
                     bool has_bias) {
    Add(projection.weight, modules, inputs).transposed = names_.layers_are_transposed;
    if (has_bias) Add(projection.bias, modules, 0, ".bias");
  }

  void AddNorm(Affine& norm, const std::string& module) {
    Add(norm.weight, {{module, config_.hidden}}).is_norm_scale = true;
    if (config_.norm == ops::NormKind::kLayer) {
      Add(norm.bias, {{module, config_.hidden}}, 0, ".bias");
    }
  }

  WeightSpec& Add(ops::Weight& target, std::vector<WeightPart> modules, int64_t columns = 0,
                  const char* suffix = ".weight") {
    for (WeightPart& part : modules) part.name = absl::StrCat(scope_, part.name, suffix);
    return specs_.emplace_back(WeightSpec{&target, std::move(modules), columns});
  }

  const ModelConfig& config_;
  const TensorNames& names_;
  std::string scope_;  // What comes before the names of the modules being added.
  std::vector<WeightSpec> specs_;
};

}  // namespace

std::vector<int64_t> WeightSpec::shape() const {
  if (columns == 0) return {TotalRows(parts)};
  return {TotalRows(parts), columns};
}

size_t WeightSpec::bytes(DType dtype) const {
  return TotalRows(parts) * std::max<int64_t>(columns, 1) * SizeOf(dtype);
}

std::vector<WeightSpec> ListWeights(const ModelConfig& config, const TensorNames& names,
                                    DecoderWeights& weights) {
  return WeightLister(config, names).List(weights);
}

}  // namespace reprise::decode
