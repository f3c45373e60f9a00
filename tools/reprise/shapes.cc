#include "shapes.h"

namespace reprise::tool {
namespace {

decode::ModelConfig Tied(decode::ModelConfig config) {
  config.tied_head = true;
  return config;
}

decode::ModelConfig AsQwen2(decode::ModelConfig config) {
  config.qkv_bias = true;
  return config;
}

decode::ModelConfig AsQwen3(decode::ModelConfig config) {
  config.query_key_norm = true;
  return config;
}

decode::ModelConfig AsGpt2(decode::ModelConfig config) {
  config.norm = ops::NormKind::kLayer;
  config.activation = ops::Activation::kGeluTanh;
  config.gated_mlp = false;
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.rope.reset();
  return config;
}

decode::ModelConfig WithWindow(int64_t window, decode::ModelConfig config) {
  config.window = window;
  config.layer_kinds.assign(config.layers, {decode::Mixer::kWindowAttention});
  return config;
}

decode::ModelConfig WithExperts(const decode::ExpertConfig& experts, decode::ModelConfig config) {
  config.experts = experts;
  config.layer_kinds.resize(config.layers);
  for (decode::LayerKind& kind : config.layer_kinds) kind.has_experts = true;
  return config;
}

decode::ModelConfig AsQwen35(decode::ModelConfig config) {
  config.query_key_norm = config.attention_gate = true;
  config.norm_weight_offset = 1;
  config.rotary_size = config.head_size / 4;
  config.delta_net = {16, 32, 128, 128, 4};
  config.layer_kinds.resize(config.layers);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (layer % 4 != 3) config.layer_kinds[layer].mixer = decode::Mixer::kDeltaNet;
  }
  return config;
}

decode::ModelConfig AsMiniCpm5Moe(decode::ModelConfig config) {
  config.attention_gate = true;
  config.experts.score = ops::RouterScore::kSigmoid;
  config.experts.scale = 3.66;
  config.layer_kinds[0].has_experts = false;
  return config;
}

}  // namespace

std::map<std::string, decode::ModelConfig> PublishedShapes() {
  // Family, vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size, context.
  // Experts: how many, how many for each token, their size, and the shared one's size and gate.
  return {
      {"gpt2", Tied(AsGpt2({"gpt2", 50257, 768, 3072, 12, 12, 12, 64, 1024}))},
      {"llama-3.1-8b", {"llama", 128256, 4096, 14336, 32, 32, 8, 128, 131072}},
      {"llama-3.2-1b", Tied({"llama", 128256, 2048, 8192, 16, 32, 8, 64, 131072})},
      {"minicpm5-15b-a2.5b",
       AsMiniCpm5Moe(WithExperts({160, 16, 512, 512},
                                 {"minicpm5_moe", 130560, 2048, 8192, 28, 32, 2, 128, 524288}))},
      {"mistral-7b", WithWindow(4096, {"mistral", 32000, 4096, 14336, 32, 32, 8, 128, 32768})},
      {"qwen2.5-7b", AsQwen2({"qwen2", 152064, 3584, 18944, 28, 28, 4, 128, 131072})},
      {"qwen3-0.6b", Tied(AsQwen3({"qwen3", 151936, 1024, 3072, 28, 16, 8, 128, 40960}))},
      {"qwen3-4b", Tied(AsQwen3({"qwen3", 151936, 2560, 9728, 36, 32, 8, 128, 40960}))},
      {"qwen3-30b-a3b", AsQwen3(WithExperts({128, 8, 768}, {"qwen3_moe", 151936, 2048, 6144, 48, 32,
                                                            4, 128, 40960}))},
      {"qwen3.5-9b", AsQwen35({"qwen3_5", 248320, 4096, 12288, 32, 16, 4, 256, 262144})},
      {"qwen3.5-35b-a3b",
       AsQwen35(WithExperts({256, 8, 512, 512, true},
                            {"qwen3_5_moe", 248320, 2048, 0, 40, 16, 2, 256, 262144}))},
      {"smollm2-135m", Tied({"llama", 49152, 576, 1536, 30, 9, 3, 64, 8192})},
      {"smollm2-360m", Tied({"llama", 49152, 960, 2560, 32, 15, 5, 64, 8192})},
  };
}

}  // namespace reprise::tool
