// The tiny checkpoints in fixtures/, and what transformers makes of them.
#ifndef REPRISE_TESTS_DECODE_TINY_MODEL_H_
#define REPRISE_TESTS_DECODE_TINY_MODEL_H_

#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "checkpoint/scratch_folder.h"
#include "decode/checkpoint/json.h"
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

  // Sets top-level keys of a JSON file, and removes those given as null.
  void Change(const std::string& file, const Json& changes) const {
    Json json = ValueOf(decode::ReadJsonFile(*this / file));
    for (const auto& change : changes.items()) {
      json.erase(change.key());
      if (!change.value().is_null()) json[change.key()] = change.value();
    }
    Write(file, json.dump());
  }

  // Puts NaN in one row of a matrix of 16-bit values.
  void Poison(const std::string& tensor, size_t row) const {
    Edit(tensor, [&](absl::Span<uint16_t> values, const Json& shape) {
      values[row * shape[1].get<size_t>()] = 0x7fff;
    });
  }

  // Multiplies a bf16 tensor by 2^exponent.
  void Scale(const std::string& tensor, int exponent) const {
    Edit(tensor, [&](absl::Span<uint16_t> values, const Json& /*shape*/) {
      for (uint16_t& value : values) {
        if ((value & 0x7fff) != 0) value += exponent << 7;
      }
    });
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
  void Edit(const std::string& tensor,
            absl::FunctionRef<void(absl::Span<uint16_t>, const Json& shape)> edit) const {
    std::string bytes = ValueOf(decode::ReadFile(*this / "model.safetensors"));
    uint64_t header_size = 0;
    std::memcpy(&header_size, bytes.data(), sizeof(header_size));
    const Json entry = Json::parse(bytes.substr(sizeof(header_size), header_size)).at(tensor);
    const std::vector<size_t> offsets = entry.at("data_offsets");
    char* data = &bytes[sizeof(header_size) + header_size + offsets[0]];
    std::vector<uint16_t> values((offsets[1] - offsets[0]) / sizeof(uint16_t));
    std::memcpy(values.data(), data, offsets[1] - offsets[0]);
    edit(absl::MakeSpan(values), entry.at("shape"));
    std::memcpy(data, values.data(), offsets[1] - offsets[0]);
    Write("model.safetensors", bytes);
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
