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

}  // namespace

std::map<std::string, decode::ModelConfig> PublishedShapes() {
  // Family, vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size, context.
  return {
      {"gpt2", Tied(AsGpt2({"gpt2", 50257, 768, 3072, 12, 12, 12, 64, 1024}))},
      {"llama-3.1-8b", {"llama", 128256, 4096, 14336, 32, 32, 8, 128, 131072}},
      {"llama-3.2-1b", Tied({"llama", 128256, 2048, 8192, 16, 32, 8, 64, 131072})},
      {"qwen2.5-7b", AsQwen2({"qwen2", 152064, 3584, 18944, 28, 28, 4, 128, 131072})},
      {"qwen3-0.6b", Tied(AsQwen3({"qwen3", 151936, 1024, 3072, 28, 16, 8, 128, 40960}))},
      {"qwen3-4b", Tied(AsQwen3({"qwen3", 151936, 2560, 9728, 36, 32, 8, 128, 40960}))},
      {"smollm2-135m", Tied({"llama", 49152, 576, 1536, 30, 9, 3, 64, 8192})},
      {"smollm2-360m", Tied({"llama", 49152, 960, 2560, 32, 15, 5, 64, 8192})},
  };
}

}  // namespace reprise::tool
