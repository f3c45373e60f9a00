#include "decode/models/weights.h"

#include <cmath>
#include <initializer_list>
#include <utility>

#include "absl/strings/strip.h"
#include "decode/models/sizes.h"

namespace reprise::decode {
namespace {

// Some of a module's outputs.
struct ModuleRows {
  ModuleRows(std::string name, int64_t all) : ModuleRows(std::move(name), all, 0, all) {}
  ModuleRows(std::string name, Portion rows)
      : ModuleRows(std::move(name), rows.whole, rows.first, rows.count) {}
  ModuleRows(std::string name, int64_t all, int64_t from, int64_t taken)
      : module(std::move(name)), outputs(all), first(from), count(taken) {}

  std::string module;
  int64_t outputs;
  int64_t first;
  int64_t count;
};

// A portion of each of the runs that make up a module's outputs.
std::vector<ModuleRows> FusedRows(const std::string& module, std::initializer_list<Portion> runs) {
  std::vector<ModuleRows> rows;
  int64_t outputs = 0;
  for (const Portion& run : runs) {
    rows.emplace_back(module, 0, outputs + run.first, run.count);
    outputs += run.whole;
  }
  for (ModuleRows& some : rows) some.outputs = outputs;
  return rows;
}

// Joins it to the part before, if the two are adjacent.
void AppendPart(WeightSpec& spec, WeightPart part) {
  WeightPart* last = spec.parts.empty() ? nullptr : &spec.parts.back();
  if (last != nullptr && last->name == part.name &&
      last->first_row + last->rows == part.first_row) {
    last->rows += part.rows;
  } else {
    spec.parts.push_back(std::move(part));
  }
}

void TakeColumns(WeightSpec& spec, Portion columns) {
  spec.shape.back() = columns.count;
  for (WeightPart& part : spec.parts) part.columns = columns;
}

class WeightLister {
 public:
  WeightLister(const ModelShare& share, const TensorNames& names, CodedModules* coded)
      : share_(share), config_(share.whole), names_(names), coded_(coded) {}

  absl::StatusOr<std::vector<WeightSpec>> List(DecoderWeights& weights) && {
    const std::string embedding =
        names_.embedding_is_head ? names_.head : names_.prefix + names_.embedding;
    WeightSpec& table = Add(weights.embedding, {{embedding, share_.vocabulary}}, config_.hidden);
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
          AddLinear(weights.head, {{names_.head, share_.vocabulary}}, config_.hidden);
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
      AddMlp(layer.mlp, names_.mlp, share_.mlp_columns, config_.mlp_bias);
    }
  }

  std::vector<ModuleRows> AttentionInputs() const {
    const Portion queries = share_.heads.Times(config_.head_size);
    const Portion keys = share_.kv_heads.Times(config_.head_size);
    if (names_.qkv.size() == 1) {
      return config_.attention_gate ? FusedRows(names_.qkv[0], {queries, keys, keys, queries})
                                    : FusedRows(names_.qkv[0], {queries, keys, keys});
    }
    std::vector<ModuleRows> inputs;
    // With gates, a checkpoint has each head's gate right after its query.
    const auto add_halves = [&](int64_t half) {
      const Portion& heads = share_.heads;
      for (int64_t head = heads.first; head < heads.first + heads.count; ++head) {
        inputs.emplace_back(names_.qkv[0], 2 * QueryWidth(config_),
                            (2 * head + half) * config_.head_size, config_.head_size);
      }
    };
    if (config_.attention_gate) {
      add_halves(0);
    } else {
      inputs.emplace_back(names_.qkv[0], queries);
    }
    inputs.emplace_back(names_.qkv[1], keys);
    inputs.emplace_back(names_.qkv[2], keys);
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
    AddOutput(layer.mixer_output, names_.attention_output, share_.heads.Times(config_.head_size),
              config_.output_bias);
  }

  void AddDeltaNet(LayerWeights& layer) {
    const DeltaNetConfig& delta = config_.delta_net;
    const DeltaNetNames& names = names_.delta_net;
    const Portion& heads = share_.value_heads;
    const Portion keys = share_.key_heads.Times(delta.key_size);
    const Portion values = heads.Times(delta.value_size);
    std::vector<ModuleRows> inputs = FusedRows(names.qkv, {keys, keys, values});
    inputs.insert(inputs.end(), {{names.gate, values}, {names.a, heads}, {names.b, heads}});
    AddMixerInputs(layer, inputs, false);
    WeightSpec& conv =
        Add(layer.conv, FusedRows(names.conv, {keys, keys, values}), delta.conv_width);
    for (WeightPart& part : conv.parts) part.stored_shape = {QkvWidth(delta), 1, delta.conv_width};
    conv.deviation = 0.5F;
    AddF32Vector(layer.a_log, names.a_log, heads);
    AddF32Vector(layer.dt_bias, names.dt_bias, heads).mean = -3;
    Add(layer.delta_norm, {{names.norm, delta.value_size}}).mean = 1;
    AddOutput(layer.mixer_output, names.output, values, false);
  }

  void AddMlp(MlpWeights& mlp, const MlpNames& names, Portion inner, bool has_bias) {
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
      AddF32Vector(layer.correction_bias, names.correction_bias, Portion::All(experts.count))
          .deviation = 0.002F;
    }
    const Portion hidden = Portion::All(config_.hidden);
    AddEveryExpert(layer.experts_gate_up, names.fused_gate_up, names.each.input,
                   share_.expert_columns, hidden)
        .gated = true;
    WeightSpec& down = AddEveryExpert(layer.experts_down, names.fused_down, {names.each.output},
                                      hidden, share_.expert_columns);
    down.deviation *= OutputScale();
    down.feeders = {specs_.size() - 2};
    if (experts.shared_intermediate == 0) return;
    AddMlp(layer.mlp, names.shared, share_.shared_expert_columns, false);
    specs_.end()[-2].takes_column_order = specs_.back().takes_column_order = false;
    if (experts.shared_gate) AddLinear(layer.shared_gate, {{names.shared_gate, 1}}, config_.hidden);
  }

  // [experts, outputs of all the modules, inputs]
  WeightSpec& AddEveryExpert(ops::Weight& target, const std::string& fused,
                             const std::vector<std::string>& modules, Portion outputs,
                             Portion inputs) {
    const int64_t count = config_.experts.count;
    WeightSpec& spec = specs_.emplace_back();
    spec.target = &target;
    const auto runs = static_cast<int64_t>(modules.size());
    spec.shape = {count, runs * outputs.count, inputs.count};
    spec.use = WeightUse::kChosenExperts;
    spec.role = WeightRole::kProjection;
    if (names_.experts.are_fused) {
      for (int64_t run = 0; run < count * runs; ++run) {
        AppendPart(spec, {scope_ + fused,
                          {count, runs * outputs.whole, inputs.whole},
                          outputs.count,
                          run * outputs.whole + outputs.first,
                          inputs});
      }
      return spec;
    }
    for (int64_t expert = 0; expert < count; ++expert) {
      for (const std::string& module : modules) {
        const std::string name =
            absl::StrCat(scope_, names_.experts.list, ".", expert, ".", module);
        spec.parts.push_back({name + ".weight",
                              {outputs.whole, inputs.whole},
                              outputs.count,
                              outputs.first,
                              inputs,
                              FindCodes(name, outputs.whole, inputs.whole)});
      }
    }
    return spec;
  }

  // Random layers add little to a large embedding. Otherwise attention would soon make all tokens
  // alike, and they would all choose the same experts.
  float OutputScale() const { return 1 / std::sqrt(2 * static_cast<float>(config_.layers)); }

  // A projection onto the residual stream.
  WeightSpec& AddOutput(Affine& projection, const std::string& module, Portion inputs,
                        bool has_bias) {
    WeightSpec& matrix =
        AddProjection(projection, {{module, config_.hidden}}, inputs.whole, has_bias);
    TakeColumns(matrix, inputs);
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
    for (WeightPart& part : spec.parts) {
      part.codes = FindCodes(absl::StrCat(absl::StripSuffix(part.name, ".weight")),
                             part.stored_shape[0], inputs);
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

  WeightSpec& AddF32Vector(ops::Weight& target, const std::string& tensor, Portion size) {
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
      AppendPart(spec, {absl::StrCat(scope_, rows.module, suffix), shape_of(rows.outputs),
                        rows.count, rows.first, Portion::All(spec.columns())});
      spec.shape[0] += rows.count;
    }
    return spec;
  }

  const ModelShare& share_;
  const ModelConfig& config_;  // The whole model's, as the checkpoint has it.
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

absl::StatusOr<std::vector<WeightSpec>> ListWeights(const ModelShare& share,
                                                    const TensorNames& names,
                                                    DecoderWeights& weights, CodedModules* coded) {
  return WeightLister(share, names, coded).List(weights);
}

}  // namespace reprise::decode
