// The keys and defaults here are those of transformers' configuration classes.
#include "decode/models/family.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "decode/models/rope.h"

namespace reprise::decode {
namespace {

constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxPositions = std::numeric_limits<int32_t>::max();

ops::Activation ReadActivation(ConfigReader& reader, const char* key, const char* fallback) {
  const auto name = reader.Get<std::string>(key, fallback);
  if (name == "silu" || name == "swish") return ops::Activation::kSilu;
  if (name == "gelu" || name == "gelu_python") return ops::Activation::kGeluErf;
  for (const char* tanh_form :
       {"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}) {
    if (name == tanh_form) return ops::Activation::kGeluTanh;
  }
  reader.Refuse(key, "use a model with SiLU or GELU");
  return ops::Activation::kNone;
}

struct LlamaLikeDefaults {
  int64_t vocabulary;
  int64_t intermediate;
  int64_t context;
  std::optional<int64_t> kv_heads;   // Otherwise one for each head.
  std::optional<int64_t> head_size;  // Otherwise hidden / heads.
};

void ReadLlamaLike(ConfigReader& reader, const LlamaLikeDefaults& defaults, ModelConfig& config) {
  config.vocabulary = reader.Size("vocab_size", defaults.vocabulary);
  config.hidden = reader.Size("hidden_size", 4096);
  config.intermediate = reader.Size("intermediate_size", defaults.intermediate);
  config.layers = reader.Size("num_hidden_layers", 32, kMaxLayers);
  config.heads = reader.Size("num_attention_heads", 32, kMaxHeads);
  config.kv_heads =
      reader.IsNull("num_key_value_heads")
          ? config.heads
          : reader.Size("num_key_value_heads", defaults.kv_heads.value_or(config.heads), kMaxHeads);
  config.head_size =
      reader.Size("head_dim", defaults.head_size.value_or(config.hidden / config.heads));
  config.context = reader.Size("max_position_embeddings", defaults.context, kMaxPositions);
  config.norm_epsilon = reader.Get("rms_norm_eps", 1e-6);
  config.activation = ReadActivation(reader, "hidden_act", "silu");
  config.tied_head = reader.Get("tie_word_embeddings", false);

  const RopeConfig rope = ReadRopeConfig(reader, config.context);
  config.rope = rope;
  if (rope.kind == RopeKind::kYarn) {
    // Qwen's recipe for long contexts adds YaRN and leaves max_position_embeddings as it was.
    const double reach = std::min<double>(rope.factor * rope.original_context, kMaxPositions);
    config.context = std::max(config.context, static_cast<int64_t>(reach));
  }
}

void ReadLlama(ConfigReader& reader, ModelConfig& config) {
  ReadLlamaLike(reader, {32000, 11008, 2048, std::nullopt, std::nullopt}, config);
  config.qkv_bias = config.output_bias = reader.Get("attention_bias", false);
  config.mlp_bias = reader.Get("mlp_bias", false);
}

void ReadQwen(ConfigReader& reader, std::optional<int64_t> head_size, ModelConfig& config) {
  ReadLlamaLike(reader, {151936, 22016, 32768, 32, head_size}, config);
  // Qwen checkpoints carry a window size even where no layer uses it.
  if (!reader.Has("layer_types") && reader.Get("use_sliding_window", false) &&
      !reader.IsNull("sliding_window") &&
      reader.Get<int64_t>("max_window_layers", 28) < config.layers) {
    reader.Refuse("use_sliding_window", "use a model with full attention in every layer");
  }
}

void ReadQwen2(ConfigReader& reader, ModelConfig& config) {
  ReadQwen(reader, std::nullopt, config);
  config.qkv_bias = true;
}

void ReadQwen3(ConfigReader& reader, ModelConfig& config) {
  ReadQwen(reader, 128, config);
  config.qkv_bias = config.output_bias = reader.Get("attention_bias", false);
  config.query_key_norm = true;
}

void ReadGpt2(ConfigReader& reader, ModelConfig& config) {
  // The names that other families use are accepted too, and win.
  const auto key = [&](const char* common, const char* own) {
    return reader.Has(common) ? common : own;
  };
  config.vocabulary = reader.Size("vocab_size", 50257);
  config.hidden = reader.Size(key("hidden_size", "n_embd"), 768);
  config.intermediate = reader.Size("n_inner", 4 * config.hidden);
  config.layers = reader.Size(key("num_hidden_layers", "n_layer"), 12, kMaxLayers);
  const char* heads_key = key("num_attention_heads", "n_head");
  config.kv_heads = config.heads = reader.Size(heads_key, 12, kMaxHeads);
  reader.Expect(config.hidden % config.heads == 0, heads_key, "a divisor of the hidden size");
  config.head_size = config.hidden / config.heads;
  config.context = reader.Size(key("max_position_embeddings", "n_positions"), 1024, kMaxPositions);
  config.norm = ops::NormKind::kLayer;
  config.norm_epsilon = reader.Get("layer_norm_epsilon", 1e-5);
  config.activation = ReadActivation(reader, "activation_function", "gelu_new");
  config.gated_mlp = false;
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.scale_scores_by_head_size = reader.Get("scale_attn_weights", true);
  config.scale_scores_by_layer = reader.Get("scale_attn_by_inverse_layer_idx", false);
  config.tied_head = reader.Get("tie_word_embeddings", true);
  config.rope.reset();
  if (reader.Get("add_cross_attention", false)) {
    reader.Refuse("add_cross_attention", "use a decoder-only model");
  }
}

TensorNames LlamaNames() {
  TensorNames names;
  names.prefix = "model.";
  names.embedding = "embed_tokens";
  names.final_norm = "norm";
  names.layers = "layers";
  names.attention_norm = "input_layernorm";
  names.qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  names.query_norm = "self_attn.q_norm";
  names.key_norm = "self_attn.k_norm";
  names.attention_output = "self_attn.o_proj";
  names.mlp_norm = "post_attention_layernorm";
  names.mlp_input = {"mlp.gate_proj", "mlp.up_proj"};
  names.mlp_output = "mlp.down_proj";
  return names;
}

TensorNames Gpt2Names() {
  TensorNames names;
  names.prefix = "transformer.";
  names.embedding = "wte";
  names.positions = "wpe";
  names.final_norm = "ln_f";
  names.layers = "h";
  names.attention_norm = "ln_1";
  names.qkv = {"attn.c_attn"};
  names.attention_output = "attn.c_proj";
  names.mlp_norm = "ln_2";
  names.mlp_input = {"mlp.c_fc"};
  names.mlp_output = "mlp.c_proj";
  names.layers_are_transposed = true;
  return names;
}

constexpr Family kFamilies[] = {
    {"llama", ReadLlama, LlamaNames, 2},
    {"qwen2", ReadQwen2, LlamaNames, std::nullopt},
    {"qwen3", ReadQwen3, LlamaNames, std::nullopt},
    {"gpt2", ReadGpt2, Gpt2Names, 50256},
};

}  // namespace

absl::StatusOr<const Family*> FindFamily(const std::string& model_type) {
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (model_type == family.model_type) return &family;
    known.emplace_back(family.model_type);
  }
  return Error(Code::kUnsupported, "\"model_type\" is ", DescribeJson(model_type),
               ", which is not supported; use a model of type ", absl::StrJoin(known, ", "));
}

absl::StatusOr<const Family*> FamilyOf(const Json& config) {
  REPRISE_ASSIGN_OR_RETURN(const auto model_type, RequiredField<std::string>(config, "model_type"));
  return FindFamily(model_type);
}

}  // namespace reprise::decode
