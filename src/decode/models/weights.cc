#include "decode/models/weights.h"

#include <cmath>
#include <utility>

#include "decode/models/sizes.h"

namespace reprise::decode {
namespace {

// Some of a module's outputs.
struct ModuleRows {
  ModuleRows(std::string name, int64_t all) : ModuleRows(std::move(name), all, 0, all) {}
  ModuleRows(std::string name, int64_t all, int64_t from, int64_t taken)
      : module(std::move(name)), outputs(all), first(from), count(taken) {}

  std::string module;
  int64_t outputs;
  int64_t first;
  int64_t count;
};

class WeightLister {
 public:
  WeightLister(const ModelConfig& config, const TensorNames& names, CodedModules* coded)
      : config_(config), names_(names), coded_(coded) {}

  absl::StatusOr<std::vector<WeightSpec>> List(DecoderWeights& weights) && {
    const std::string embedding =
        names_.embedding_is_head ? names_.head : names_.prefix + names_.embedding;
    WeightSpec& table = Add(weights.embedding, {{embedding, config_.vocabulary}}, config_.hidden);
    table.role = config_.tied_head ? WeightRole::kHead : WeightRole::kEmbedding;
    if (!config_.tied_head) {
      table.use = WeightUse::kOneRow;
      table.deviation = 1;
    }
    scope_ = names_.prefix;
    if (!config_.rope) {
      Add(weights.positions, {{names_.positions, config_.context}}, config_.hidden).use =
          WeightUse::kOneRow;
    }
    AddNorm(weights.final_norm, names_.final_norm);
    weights.layers.resize(config_.layers);
    for (int64_t index = 0; index < config_.layers; ++index) {
      scope_ = absl::StrCat(names_.prefix, names_.layers, ".", index, ".");
      AddLayer(weights.layers[index], config_.KindOf(index));
    }
    scope_.clear();
    if (!config_.tied_head) {
      WeightSpec& head =
          AddLinear(weights.head, {{names_.head, config_.vocabulary}}, config_.hidden);
      head.role = WeightRole::kHead;
      head.takes_column_order = true;
    }
    REPRISE_RETURN_IF_ERROR(status_);
    return std::move(specs_);
  }

 private:
  void AddLayer(LayerWeights& layer, LayerKind kind) {
    AddNorm(layer.mixer_norm, names_.mixer_norm);
    if (kind.mixer == Mixer::kDeltaNet) {
      AddDeltaNet(layer);
    } else {
      AddAttention(layer);
    }
    AddNorm(layer.mlp_norm, names_.mlp_norm);
    if (kind.has_experts) {
      AddExperts(layer);
    } else {
      AddMlp(layer.mlp, names_.mlp, config_.intermediate, config_.mlp_bias);
    }
  }

  std::vector<ModuleRows> AttentionInputs() const {
    if (names_.qkv.size() == 1) return {{names_.qkv[0], AttentionInputWidth(config_)}};
    std::vector<ModuleRows> inputs;
    // With gates, a checkpoint has each head's gate right after its query.
    const auto add_halves = [&](int64_t half) {
      for (int64_t head = 0; head < config_.heads; ++head) {
        inputs.emplace_back(names_.qkv[0], 2 * QueryWidth(config_),
                            (2 * head + half) * config_.head_size, config_.head_size);
      }
    };
    if (config_.attention_gate) {
      add_halves(0);
    } else {
      inputs.emplace_back(names_.qkv[0], QueryWidth(config_));
    }
    inputs.emplace_back(names_.qkv[1], KeyWidth(config_));
    inputs.emplace_back(names_.qkv[2], KeyWidth(config_));
    if (config_.attention_gate) add_halves(1);
    return inputs;
  }

  // Neighbours share a matrix if both are plain, or both are codes whose columns sort alike.
  void AddMixerInputs(LayerWeights& layer, const std::vector<ModuleRows>& modules, bool has_bias) {
    std::vector<std::vector<ModuleRows>> runs;
    std::shared_ptr<const CodedModule> last;
    for (const ModuleRows& rows : modules) {
      const auto codes = FindCodes(scope_ + rows.module, rows.outputs, config_.hidden);
      if (runs.empty() || (codes && last ? codes->order != last->order : codes != last)) {
        runs.emplace_back();
      }
      runs.back().push_back(rows);
      last = codes;
    }
    layer.mixer_inputs.resize(runs.size());
    for (size_t i = 0; i < runs.size(); ++i) {
      AddProjection(layer.mixer_inputs[i], runs[i], config_.hidden, has_bias);
    }
  }

  void AddAttention(LayerWeights& layer) {
    AddMixerInputs(layer, AttentionInputs(), config_.qkv_bias);
    if (config_.query_key_norm) {
      AddNormScale(layer.query_norm, names_.query_norm, config_.head_size);
      AddNormScale(layer.key_norm, names_.key_norm, config_.head_size);
    }
    AddOutput(layer.mixer_output, names_.attention_output, QueryWidth(config_),
              config_.output_bias);
  }

  void AddDeltaNet(LayerWeights& layer) {
    const DeltaNetConfig& delta = config_.delta_net;
    const DeltaNetNames& names = names_.delta_net;
    AddMixerInputs(layer,
                   {{names.qkv, QkvWidth(delta)},
                    {names.gate, ValueWidth(delta)},
                    {names.a, delta.value_heads},
                    {names.b, delta.value_heads}},
                   false);
    WeightSpec& conv = Add(layer.conv, {{names.conv, QkvWidth(delta)}}, delta.conv_width);
    conv.parts[0].stored_shape = {QkvWidth(delta), 1, delta.conv_width};
    conv.deviation = 0.5F;
    AddF32Vector(layer.a_log, names.a_log, delta.value_heads);
    AddF32Vector(layer.dt_bias, names.dt_bias, delta.value_heads).mean = -3;
    Add(layer.delta_norm, {{names.norm, delta.value_size}}).mean = 1;
    AddOutput(layer.mixer_output, names.output, ValueWidth(delta), false);
  }

  void AddMlp(MlpWeights& mlp, const MlpNames& names, int64_t inner, bool has_bias) {
    std::vector<ModuleRows> inputs;
    inputs.reserve(names.input.size());
    for (const std::string& name : names.input) inputs.emplace_back(name, inner);
    const size_t input = specs_.size();
    AddProjection(mlp.input, inputs, config_.hidden, has_bias).gated = inputs.size() == 2;
    WeightSpec& output = AddOutput(mlp.output, names.output, inner, has_bias);
    output.feeders = {input};
    if (has_bias) output.feeders.push_back(input + 1);
  }

  void AddExperts(LayerWeights& layer) {
    const ExpertConfig& experts = config_.experts;
    const ExpertNames& names = names_.experts;
    AddLinear(layer.router, {{names.router, experts.count}}, config_.hidden).is_f32 =
        names.router_is_f32;
    if (experts.score == ops::RouterScore::kSigmoid) {
      AddF32Vector(layer.correction_bias, names.correction_bias, experts.count).deviation = 0.002F;
    }
    AddEveryExpert(layer.experts_gate_up, names.fused_gate_up, names.each.input,
                   experts.intermediate, config_.hidden)
        .gated = true;
    WeightSpec& down = AddEveryExpert(layer.experts_down, names.fused_down, {names.each.output},
                                      config_.hidden, experts.intermediate);
    down.deviation *= OutputScale();
    down.feeders = {specs_.size() - 2};
    if (experts.shared_intermediate == 0) return;
    AddMlp(layer.mlp, names.shared, experts.shared_intermediate, false);
    specs_.end()[-2].takes_column_order = specs_.back().takes_column_order = false;
    if (experts.shared_gate) AddLinear(layer.shared_gate, {{names.shared_gate, 1}}, config_.hidden);
  }

  // [experts, outputs of all the modules, inputs]
  WeightSpec& AddEveryExpert(ops::Weight& target, const std::string& fused,
                             const std::vector<std::string>& modules, int64_t outputs,
                             int64_t inputs) {
    const int64_t count = config_.experts.count;
    WeightSpec& spec = specs_.emplace_back();
    spec.target = &target;
    spec.shape = {count, static_cast<int64_t>(modules.size()) * outputs, inputs};
    spec.use = WeightUse::kChosenExperts;
    spec.role = WeightRole::kProjection;
    if (names_.experts.are_fused) {
      spec.parts = {{scope_ + fused, spec.shape, count * spec.shape[1]}};
      return spec;
    }
    for (int64_t expert = 0; expert < count; ++expert) {
      for (const std::string& module : modules) {
        const std::string name =
            absl::StrCat(scope_, names_.experts.list, ".", expert, ".", module);
        spec.parts.push_back(
            {name + ".weight", {outputs, inputs}, outputs, 0, FindCodes(name, outputs, inputs)});
      }
    }
    return spec;
  }

  // Random layers add little to a large embedding. Otherwise attention would soon make all tokens
  // alike, and they would all choose the same experts.
  float OutputScale() const { return 1 / std::sqrt(2 * static_cast<float>(config_.layers)); }

  // A projection onto the residual stream.
  WeightSpec& AddOutput(Affine& projection, const std::string& module, int64_t inputs,
                        bool has_bias) {
    WeightSpec& matrix = AddProjection(projection, {{module, config_.hidden}}, inputs, has_bias);
    matrix.deviation *= OutputScale();
    return matrix;
  }

  // Returns the matrix.
  WeightSpec& AddProjection(Affine& projection, const std::vector<ModuleRows>& modules,
                            int64_t inputs, bool has_bias) {
    const size_t index = specs_.size();
    WeightSpec& matrix = AddLinear(projection.weight, modules, inputs);
    matrix.role = WeightRole::kProjection;
    matrix.has_bias = has_bias;
    matrix.takes_column_order = true;
    if (names_.layers_are_transposed) {
      matrix.transposed = true;
      for (WeightPart& part : matrix.parts) std::swap(part.stored_shape[0], part.stored_shape[1]);
    }
    if (has_bias) Add(projection.bias, modules, 0, ".bias");
    return specs_[index];
  }

  // A matrix that a checkpoint may have quantised.
  WeightSpec& AddLinear(ops::Weight& target, const std::vector<ModuleRows>& modules,
                        int64_t inputs) {
    WeightSpec& spec = Add(target, modules, inputs);
    for (size_t i = 0; i < modules.size(); ++i) {
      spec.parts[i].codes = FindCodes(scope_ + modules[i].module, modules[i].outputs, inputs);
    }
    return spec;
  }

  std::shared_ptr<const CodedModule> FindCodes(const std::string& module, int64_t outputs,
                                               int64_t inputs) {
    if (coded_ == nullptr || !status_.ok()) return nullptr;
    const auto codes = coded_->Find(module, outputs, inputs);
    status_ = codes.status();
    return codes.value_or(nullptr);
  }

  void AddNorm(Affine& norm, const std::string& module) {
    AddNormScale(norm.weight, module, config_.hidden);
    if (config_.norm == ops::NormKind::kLayer) {
      Add(norm.bias, {{module, config_.hidden}}, 0, ".bias");
    }
  }

  void AddNormScale(ops::Weight& target, const std::string& module, int64_t width) {
    Add(target, {{module, width}}).mean = 1 - config_.norm_weight_offset;
  }

  WeightSpec& AddF32Vector(ops::Weight& target, const std::string& tensor, int64_t size) {
    WeightSpec& spec = Add(target, {{tensor, size}}, 0, "");
    spec.is_f32 = true;
    return spec;
  }

  // A matrix, or with no columns a vector.
  WeightSpec& Add(ops::Weight& target, const std::vector<ModuleRows>& modules, int64_t columns = 0,
                  const char* suffix = ".weight") {
    const auto shape_of = [&](int64_t rows) {
      return columns == 0 ? std::vector{rows} : std::vector{rows, columns};
    };
    WeightSpec& spec = specs_.emplace_back();
    spec.target = &target;
    spec.shape = shape_of(0);
    for (const ModuleRows& rows : modules) {
      spec.parts.push_back({absl::StrCat(scope_, rows.module, suffix), shape_of(rows.outputs),
                            rows.count, rows.first});
      spec.shape[0] += rows.count;
    }
    return spec;
  }

  const ModelConfig& config_;
  const TensorNames& names_;
  CodedModules* coded_;
  absl::Status status_;
  std::string scope_;  // What comes before the names of the modules being added.
  std::vector<WeightSpec> specs_;
};

}  // namespace

int64_t WeightSpec::rows() const { return shape.size() == 3 ? shape[0] * shape[1] : shape[0]; }

size_t WeightSpec::bytes(DType of_model, const ops::WeightEncoding& as) const {
  return ops::EncodedBytes(dtype(of_model), shape, as)
      .value_or(SizeOf(dtype(of_model)) * rows() * columns());
}

absl::StatusOr<ops::Weight> CreateWeight(StreamView stream, const WeightSpec& spec, DType dtype,
                                         ops::Weight::FillRows fill) {
  if (spec.encoding.format != WeightFormat::kPlain) {
    return ops::Weight::CreateEncoded(stream, dtype, spec.shape, spec.encoding, fill);
  }
  return ops::Weight::Create(stream, dtype, spec.shape, [&](const TensorView& all) {
    return fill(0, all.Reshape({spec.rows(), spec.columns()}));
  });
}

ops::ProductShape ProductOf(const ModelConfig& config, const WeightSpec& spec, DType dtype) {
  ops::ProductShape product = {dtype, spec.columns(), spec.shape.end()[-2], spec.gated,
                               spec.has_bias};
  product.encoding = spec.encoding;
  if (spec.use == WeightUse::kChosenExperts) {
    product.experts = config.experts.count;
    product.experts_per_token = config.experts.per_token;
  }
  return product;
}

absl::StatusOr<std::vector<WeightSpec>> ListWeights(const ModelConfig& config,
                                                    const TensorNames& names,
                                                    DecoderWeights& weights, CodedModules* coded) {
  return WeightLister(config, names, coded).List(weights);
}

}  // namespace reprise::decode
