// The tiny checkpoints in fixtures/, and what transformers makes of them.
#ifndef REPRISE_TESTS_DECODE_TINY_MODEL_H_
#define REPRISE_TESTS_DECODE_TINY_MODEL_H_

#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/scratch_folder.h"
#include "decode/checkpoint/json.h"
#include "decode/stored_tensors.h"
#include "reprise/decode.h"
#include "support/test_support.h"

namespace reprise::test {

// A failed capture is an error, except on a device that has no graphs and so stays eager.
inline GraphMode ReplayIfPossible() {
  return TestDevice().Supports(Feature::kGraphs) ? GraphMode::kOn : GraphMode::kAuto;
}

using decode::Json;
using Ids = std::vector<int32_t>;

inline const Json& TinyCases() {
  static const Json cases = ValueOf(decode::ReadJsonFile(REPRISE_FIXTURES "/tiny_models.json"));
  return cases;
}

// The cases that stand for their families.
inline auto EveryFamily() {
  return testing::Values("gpt2", "llama", "mistral", "qwen2_wide_heads", "qwen3", "qwen3_moe",
                         "minicpm5", "minicpm5_moe", "qwen3_5", "qwen3_5_moe");
}

// A scratch copy of one case's checkpoint, with a tokenizer that has a token for each byte.
class TinyModel : public ScratchFolder {
 public:
  explicit TinyModel(const std::string& name) : expected_(TinyCases().at(name)) {
    const std::filesystem::path fixtures = REPRISE_FIXTURES;
    std::filesystem::copy(fixtures / expected_.at("checkpoint").get<std::string>(), path());
    std::filesystem::copy(fixtures / "tokenizer.json", path());
    Change("config.json", expected_.at("config_changes"));
  }

  const Json& expected() const { return expected_; }

  // Sets keys of a JSON file and of any text_config in it, and removes those given as null.
  void Change(const std::string& file, const Json& changes) const {
    Json json = ValueOf(decode::ReadJsonFile(*this / file));
    const auto apply = [&](Json& settings) {
      for (const auto& change : changes.items()) {
        settings.erase(change.key());
        if (!change.value().is_null()) settings[change.key()] = change.value();
      }
    };
    apply(json);
    if (json.contains("text_config")) apply(json["text_config"]);
    Write(file, json.dump());
  }

  // Stores a copy of the embedding as the head, or no head.
  void StoreHead(bool copy) const {
    StoredTensors tensors(*this);
    tensors.Erase(kHead);
    if (copy) tensors.Add(kHead, tensors.Find(Embedding()));
    tensors.Save();
  }

  // Puts NaN in one token's embedding, and so in no other token's logits.
  void PoisonToken(size_t token) const {
    if (ValueOf(decode::ReadModelConfig(path())).tied_head) {
      StoreHead(/*copy=*/true);
      Change("config.json", {{"tie_word_embeddings", false}});
    }
    StoredTensors tensors(*this);
    StoredTensor& table = tensors.Find(Embedding());
    const size_t row_bytes = table.bytes.size() / table.shape.at(0);
    table.bytes.replace(token * row_bytes, 4, 4, '\xff');  // NaN in every dtype.
    tensors.Save();
  }

  // Multiplies the bf16 or f32 tensor whose name ends so by 2^exponent.
  void Scale(const std::string& ending, int exponent) const {
    StoredTensors tensors(*this);
    StoredTensor& tensor = tensors.Find(ending);
    const size_t size = tensor.dtype == "F32" ? 4 : 2;
    for (size_t end = size; end <= tensor.bytes.size(); end += size) {
      uint16_t high = 0;
      std::memcpy(&high, &tensor.bytes[end - sizeof(high)], sizeof(high));
      if ((high & 0x7fff) != 0) high += exponent << 7;
      std::memcpy(&tensor.bytes[end - sizeof(high)], &high, sizeof(high));
    }
    tensors.Save();
  }

  absl::StatusOr<decode::Model> Load(const decode::ModelOptions& options = {}) const {
    return decode::Model::Load(TestDevice(), path(), options);
  }

  decode::Engine Open(const decode::ModelOptions& limits, decode::EngineOptions options) const {
    options.tokenizer = ValueOf(decode::Tokenizer::Load(path()));
    return ValueOf(decode::Engine::Create(ValueOf(Load(limits)), options));
  }

  // Without the prefix cache, so that a request that is repeated does the same sums.
  decode::Engine Open(const decode::ModelOptions& limits,
                      GraphMode graphs = ReplayIfPossible()) const {
    return Open(limits, {graphs, std::nullopt, /*prefix_cache=*/false});
  }

 private:
  static constexpr char kHead[] = "lm_head.weight";

  std::string Embedding() const {
    return expected_.at("checkpoint") == "gpt2" ? "wte.weight" : "embed_tokens.weight";
  }

  const Json& expected_;
};

inline decode::ModelOptions Limits(int64_t max_batch, DType dtype = DType::kF32) {
  decode::ModelOptions options;
  options.dtype = dtype;
  options.max_batch = max_batch;
  return options;
}

inline decode::Request Ask(Ids prompt, int64_t max_tokens) {
  decode::Request request;
  request.prompt_ids = std::move(prompt);
  request.max_tokens = max_tokens;
  request.ignore_eos = true;
  return request;
}

inline decode::Request Seeded(decode::Request request, uint64_t seed) {
  request.temperature = 0.9F;
  request.top_k = 40;
  request.top_p = 0.95F;
  request.seed = seed;
  return request;
}

// Ids that differ at every position for another `start`, and are never special.
inline Ids Counting(size_t count, int32_t start) {
  Ids ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>((start + 7 * i) % 251);
  return ids;
}

// A CPU runs prompts eagerly, and so has graphs only for decode steps.
inline bool CapturesPrompts() {
  return TestDevice().Supports(Feature::kGraphs) &&
         !TestDevice().Supports(Feature::kHostAddressable);
}

inline decode::Completion Complete(decode::Engine& engine, const decode::Request& request) {
  return ValueOf(engine.Generate({request})).completions.at(0);
}

inline void ExpectIdentical(const decode::Completion& a, const decode::Completion& b) {
  EXPECT_OK(a.error);
  EXPECT_EQ(a.token_ids, b.token_ids);
  EXPECT_EQ(a.logprobs, b.logprobs);
}

// For runs whose sums are ordered differently.
inline void ExpectClose(const decode::Completion& a, const decode::Completion& b) {
  EXPECT_OK(a.error);
  EXPECT_EQ(a.token_ids, b.token_ids);
  EXPECT_THAT(a.logprobs, testing::Pointwise(testing::FloatNear(1e-4F), b.logprobs));
}

inline Ids FirstOf(const Ids& ids, size_t count) {
  return {ids.begin(), ids.begin() + static_cast<ptrdiff_t>(std::min(count, ids.size()))};
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_DECODE_TINY_MODEL_H_
