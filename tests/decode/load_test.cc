#include <string>

#include "decode/tiny_model.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

// Loading must fail before it has taken any memory.
void ExpectRefusedEarly(const TinyModel& tiny, const decode::ModelOptions& options, Code code,
                        const std::string& text) {
  ASSERT_OK(TestDevice().Synchronize());
  ASSERT_OK(TestDevice().pool().Trim());
  const uint64_t allocations = TestDevice().pool().stats().driver_allocations;
  EXPECT_ERROR(tiny.Load(options), code, text);
  EXPECT_EQ(TestDevice().pool().stats().driver_allocations, allocations);
}

TEST(Load, AMissingOrMisshapenTensorIsNamed) {
  const struct {
    Json changes;
    Code code;
    const char* text;
  } cases[] = {
      {{{"tie_word_embeddings", false}}, Code::kNotFound, "lm_head.weight is missing"},
      {{{"attention_bias", true}}, Code::kNotFound, "model.layers.0.self_attn.q_proj.bias"},
      {{{"num_hidden_layers", 3}, {"layer_types", nullptr}},
       Code::kNotFound,
       "model.layers.2.input_layernorm.weight"},
      {{{"head_dim", 16}},
       Code::kBadFile,
       "q_proj.weight is [128, 64], but config.json calls for [64, 64]"},
      {{{"head_dim", 33}}, Code::kUnsupported, "head size is 33"},
      {{{"num_key_value_heads", 3}}, Code::kInvalidArgument, "num_key_value_heads"},
  };
  for (const auto& broken : cases) {
    const TinyModel tiny("qwen3");
    tiny.Change("config.json", broken.changes);
    ExpectRefusedEarly(tiny, {}, broken.code, broken.text);
  }
}

TEST(Load, ExpertsGatesAndStatesAreCheckedToo) {
  const Json untied = {{"tie_word_embeddings", false}};
  const struct {
    const char* name;
    Json changes;
    Code code;
    const char* text;
  } cases[] = {
      {"qwen3_moe_fused", untied, Code::kNotFound, "lm_head.weight is missing"},
      {"minicpm5_moe_fused", untied, Code::kNotFound, "lm_head.weight is missing"},
      {"qwen3_5_moe_text", untied, Code::kNotFound, "lm_head.weight is missing"},
      {"qwen3_moe", {{"mlp_only_layers", nullptr}}, Code::kNotFound, "layers.1.mlp.gate.weight"},
      {"qwen3_moe", {{"num_local_experts", 0}}, Code::kNotFound, "layers.0.mlp.gate_proj.weight"},
      {"qwen3_moe",
       {{"moe_intermediate_size", 4}},
       Code::kBadFile,
       "experts.0.gate_proj.weight is [8, 24], but config.json calls for [4, 24]"},
      {"qwen3_moe_fused",
       {{"moe_intermediate_size", 4}},
       Code::kBadFile,
       "gate_up_proj is [6, 16, 16], but config.json calls for [6, 8, 16]"},
      {"qwen3_moe", {{"num_experts_per_tok", 7}}, Code::kInvalidArgument, "num_experts_per_tok"},
      {"qwen3_moe", {{"num_local_experts", 1 << 20}}, Code::kUnsupported, "smaller model"},
      {"minicpm5_moe", {{"n_group", 3}}, Code::kInvalidArgument, "n_group (3)"},
      {"minicpm5_moe", {{"n_group", 4}}, Code::kInvalidArgument, "num_experts_per_tok (3)"},
      {"minicpm5_moe", {{"topk_group", 2}}, Code::kInvalidArgument, "topk_group (2)"},
      {"qwen3_5_text",
       {{"linear_conv_kernel_dim", 4}},
       Code::kBadFile,
       "conv1d.weight is [88, 1, 3]"},
      {"qwen3_5_text",
       {{"linear_num_key_heads", 4}},
       Code::kInvalidArgument,
       "linear_num_key_heads"},
      {"qwen3_5_text", {{"linear_key_head_dim", 257}}, Code::kUnsupported, "size is 257"},
      {"qwen3_5_text",
       {{"rope_parameters", {{"partial_rotary_factor", 0.1}}}},
       Code::kUnsupported,
       "rotates 3"},
  };
  for (const auto& broken : cases) {
    const TinyModel tiny(broken.name);
    tiny.Change("config.json", broken.changes);
    ExpectRefusedEarly(tiny, {}, broken.code, broken.text);
  }
}

TEST(Load, WhatWillNotFitIsRefusedWithTheBytes) {
  decode::ModelOptions options = Limits(decode::kMaxBatch);
  options.max_context = decode::kMaxContext;
  options.kv_memory = SIZE_MAX;
  const TinyModel tiny("qwen3");
  // 2^34 tokens, each with 2 layers of 32 keys and 32 values in f32.
  ExpectRefusedEarly(tiny, options, Code::kOutOfMemory, "the KV cache 8796093022208");
  EXPECT_THAT(std::string(tiny.Load(options).status().message()),
              testing::ContainsRegex("needs [0-9]+ bytes .* has [0-9]+ bytes .*lower max_context"));

  const decode::ModelConfig huge = {"llama", 1000, 1 << 16, 1 << 20, 1000, 8, 8, 128, 64};
  EXPECT_ERROR(decode::Model::Random(TestDevice(), huge), Code::kOutOfMemory, "smaller model");
}

TEST(Load, TheCacheIsSizedFromFreeMemoryUpToWhatRequestsCanUse) {
  // A request takes 128 MiB, so the batch's pages would take 128 GiB.
  const decode::ModelConfig wide = {"llama", 8, 2, 2, 8, 2, 2, 256, 4096};
  decode::ModelOptions options = Limits(decode::kMaxBatch);
  const size_t available = ValueOf(TestDevice().FreeMemory());
  const decode::MemoryPlan plan =
      ValueOf(decode::Model::Random(TestDevice(), wide, options)).plan();
  EXPECT_GT(plan.kv_pages, decode::PagesFor(4096));
  EXPECT_LT(plan.total_bytes(), available);

  const TinyModel tiny("qwen3");
  options.max_batch = 3;
  options.max_context = 64;
  EXPECT_EQ(ValueOf(tiny.Load(options)).plan().kv_pages, 6);
  options.kv_pages = 4;
  EXPECT_EQ(ValueOf(tiny.Load(options)).plan().kv_pages, 4);
}

TEST(Load, LimitsAreChecked) {
  const TinyModel tiny("gpt2");
  decode::ModelOptions options;
  options.max_context = 257;
  ExpectRefusedEarly(tiny, options, Code::kInvalidArgument, "from 1 to 256");
  options = {};
  options.kv_memory = 100;
  ExpectRefusedEarly(tiny, options, Code::kInvalidArgument, "kv_memory");
  ExpectRefusedEarly(tiny, Limits(0), Code::kInvalidArgument, "max_batch");
  ExpectRefusedEarly(tiny, Limits(1, DType::kI32), Code::kInvalidArgument, "dtype");
}

TEST(Load, TheDefaultDtypeIsTheCheckpoints) {
  const TinyModel tiny("llama_biases");
  tiny.Change("config.json", {{"dtype", nullptr}});
  EXPECT_EQ(ValueOf(tiny.Load()).plan().dtype, DType::kF16);
  tiny.Change("config.json", {{"torch_dtype", "float32"}});
  EXPECT_EQ(ValueOf(tiny.Load()).plan().dtype, DType::kF32);
}

TEST(Load, ASigmoidRouterStoredInF32StaysSo) {
  const auto f32_bytes = [](const char* name) {
    const TinyModel tiny(name);
    return 2 * ValueOf(tiny.Load(Limits(1, DType::kBf16))).plan().weight_bytes -
           ValueOf(tiny.Load(Limits(1))).plan().weight_bytes;
  };
  // Two layers of 8 experts, each with a correction bias, and in the second model 16 weights.
  EXPECT_EQ(f32_bytes("minicpm5_moe"), sizeof(float) * 2 * 8);
  EXPECT_EQ(f32_bytes("minicpm5_moe_fused"), sizeof(float) * 2 * 8 * 17);
}

TEST(Load, ATiedHeadIsHeldOnce) {
  const decode::MemoryPlan tied = ValueOf(TinyModel("qwen3").Load()).plan();
  EXPECT_EQ(ValueOf(TinyModel("qwen3_head_copy").Load()).plan().weight_bytes, tied.weight_bytes);
  EXPECT_EQ(tied.weight_bytes_per_step, tied.weight_bytes);
  const decode::MemoryPlan untied = ValueOf(TinyModel("llama").Load()).plan();
  EXPECT_EQ(untied.weight_bytes - untied.weight_bytes_per_step, 259U * 48 * 2);
}

TEST(Footprint, StaysWithinFivePercentOfWeightsAndCache) {
  // The shape of SmolLM2-135M. The smaller the model, the more the pool's rounding counts.
  decode::ModelConfig config = {"llama", 49152, 576, 1536, 30, 9, 3, 64, 460};
  config.tied_head = true;
  const decode::Model model =
      ValueOf(decode::Model::Random(TestDevice(), config, Limits(1, DType::kBf16)));
  decode::Engine engine = ValueOf(decode::Engine::Create(model));
  ASSERT_GT(450, model.plan().prefill_chunk);
  ASSERT_OK(Complete(engine, Ask(Ids(450, 7), 5)).error);
  const size_t needed = model.plan().weight_bytes + model.plan().kv_bytes;
  EXPECT_LE(TestDevice().pool().stats().peak_reserved_bytes, needed + needed / 20);
}

}  // namespace
}  // namespace reprise::test
