// A tiny model's architecture, made wide enough to encode, with random weights that any module may
// store as GPTQ's or AWQ's codes.
#ifndef REPRISE_TESTS_DECODE_WIDE_MODEL_H_
#define REPRISE_TESTS_DECODE_WIDE_MODEL_H_

#include <algorithm>
#include <functional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/base/casts.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "decode/models/family.h"
#include "decode/models/weights.h"
#include "decode/tiny_model.h"

namespace reprise::test {

struct ModuleStyle {
  size_t bits = 4;  // 0 leaves the module plain.
  size_t group_size = 64;
  size_t shuffle = 0;  // A seed for act-order. 0 keeps the groups in order.
};

struct CodeStyle {
  decode::CodeLayout layout = decode::CodeLayout::kGptqV2;
  std::function<ModuleStyle(const std::string& module)> of_module;
};

inline Json SettingsFor(decode::CodeLayout layout) {
  Json settings = {{"quant_method", "gptq"}, {"bits", 4}, {"group_size", 64}};
  if (layout == decode::CodeLayout::kAwq) {
    settings.update({{"quant_method", "awq"}, {"version", "GEMM"}});
  }
  if (layout == decode::CodeLayout::kGptqV2) settings["checkpoint_format"] = "gptq_v2";
  if (layout == decode::CodeLayout::kGptqModelV1) {
    settings["meta"]["quantizer"] = {"gptqmodel:2.2.0"};
  }
  return settings;
}

inline CodeStyle Uniformly(decode::CodeLayout layout, ModuleStyle style) {
  return {layout, [style](const std::string&) { return style; }};
}

// As act-order leaves it: modules that read the same values share an order.
inline size_t OrderOfInput(const std::string& module) {
  const size_t dot = module.rfind('.');
  const bool own = absl::EndsWith(module, "o_proj") || absl::EndsWith(module, "down_proj");
  return std::hash<std::string>()(own ? module : module.substr(0, dot)) % 1000 + 1;
}

class WideModel : public TinyModel {
 public:
  // With `as_values`, the modules that `style` quantises are stored as the f32 that their codes
  // stand for.
  explicit WideModel(const std::string& name, const Json& changes = Json::object(),
                     const CodeStyle& style = {}, bool as_values = false)
      : TinyModel(name), tensors_(*this) {
    Change("config.json", name == "gpt2" ? Json{{"n_embd", 256}, {"n_inner", 1600}}
                                         : Json{{"hidden_size", 256},
                                                {"intermediate_size", 288},
                                                {"moe_intermediate_size", 256}});
    Change("config.json", changes);
    const decode::ModelConfig config = ValueOf(decode::ReadModelConfig(path()));
    decode::TensorNames names = ValueOf(decode::FindFamily(config.family))->tensor_names();
    names.experts.are_fused = false;
    decode::DecoderWeights unused;
    std::set<std::string> made;
    tensors_.Clear();
    for (const decode::WeightSpec& spec :
         ValueOf(decode::ListWeights(ValueOf(ShareModel(config, 0, 1)), names, unused))) {
      const bool is_linear = spec.shape.size() > 1 && spec.columns() % 32 == 0 &&
                             spec.use != decode::WeightUse::kOneRow &&
                             !(spec.role == decode::WeightRole::kHead && config.tied_head);
      for (const decode::WeightPart& part : spec.parts) {
        if (!made.insert(part.name).second) continue;
        const std::string module(absl::StripSuffix(part.name, ".weight"));
        const ModuleStyle own =
            is_linear && style.of_module ? style.of_module(module) : ModuleStyle{0};
        const Shape shape(part.stored_shape.begin(), part.stored_shape.end());
        if (own.bits == 0) {
          AddPlain(part.name, shape, spec.mean);
        } else {
          AddCoded(module, shape, spec.transposed, style.layout, own, as_values);
        }
      }
    }
    tensors_.Save();
  }

 private:
  using Shape = std::vector<size_t>;

  template <class T>
  void Add(const std::string& name, const char* dtype, const Shape& shape,
           const std::vector<T>& all) {
    tensors_.Add(
        name, {dtype, shape, {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(T)}});
  }

  void AddPlain(const std::string& name, const Shape& shape, float mean) {
    size_t count = 1;
    for (const size_t size : shape) count *= size;
    std::vector<uint16_t> values(count);
    for (uint16_t& value : values) {
      const float spread = static_cast<float>(static_cast<int32_t>(random_())) * 0x1p-34F;
      value = absl::bit_cast<uint32_t>(mean + spread) >> 16;
    }
    Add(name, "BF16", shape, values);
  }

  void AddCoded(const std::string& module, const Shape& shape, bool transposed,
                decode::CodeLayout layout, const ModuleStyle& style, bool as_values) {
    using decode::CodeLayout;
    const size_t outputs = shape[transposed ? 1 : 0];
    const size_t inputs = shape[transposed ? 0 : 1];
    const size_t groups = (inputs - 1) / style.group_size + 1;
    const size_t per_word = 32 / style.bits;
    const size_t pitch = (outputs + per_word - 1) / per_word;
    const uint32_t mask = (1U << style.bits) - 1;
    const bool awq = layout == CodeLayout::kAwq;
    const auto shift_of = [&](size_t output) {
      constexpr size_t kAwqPlaces[] = {0, 4, 1, 5, 2, 6, 3, 7};
      return style.bits * (awq ? kAwqPlaces[output % 8] : output % per_word);
    };
    std::vector<int32_t> group_of(inputs);
    for (size_t k = 0; k < inputs; ++k) group_of[k] = static_cast<int32_t>(k / style.group_size);
    if (style.shuffle != 0) {
      std::shuffle(group_of.begin(), group_of.end(), std::mt19937(style.shuffle));
    }

    std::vector<uint16_t> scales(groups * outputs);
    std::vector<uint32_t> zeros(scales.size());
    std::vector<uint32_t> qzeros(groups * pitch);
    const uint32_t exponent = style.bits == 4 ? 7 : 3;
    for (size_t i = 0; i < scales.size(); ++i) {
      scales[i] = exponent << 10 | (random_() & 0x3ff);
      zeros[i] = random_() % 16 == 0 ? 0 : mask / 2 + random_() % 4;
      const uint32_t stored = layout == CodeLayout::kAutoGptqV1 ? (zeros[i] - 1) & mask : zeros[i];
      qzeros[i / outputs * pitch + i % outputs / per_word] |= stored << shift_of(i % outputs);
    }
    if (layout == CodeLayout::kGptqModelV1) {
      for (uint32_t& word : qzeros) word -= style.bits == 4 ? 0x11111111 : 0x01010101;
    }
    const Shape code_shape = awq ? Shape{inputs, pitch} : Shape{inputs / per_word, outputs};
    std::vector<uint32_t> qweight(code_shape[0] * code_shape[1]);
    std::vector<float> values(as_values ? outputs * inputs : 0);
    const float unit = std::ldexp(1.0F, static_cast<int>(exponent) - 25);
    for (size_t k = 0; k < inputs; ++k) {
      for (size_t n = 0; n < outputs; ++n) {
        const uint32_t code = random_() & mask;
        const size_t side = group_of[k] * outputs + n;
        if (as_values) {
          values[transposed ? k * outputs + n : n * inputs + k] =
              unit * static_cast<float>(0x400 | (scales[side] & 0x3ff)) *
              (static_cast<float>(code) - static_cast<float>(zeros[side]));
        } else if (awq) {
          qweight[k * pitch + n / 8] |= code << shift_of(n);
        } else {
          qweight[k / per_word * outputs + n] |= code << (k % per_word * style.bits);
        }
      }
    }
    if (as_values) return Add(module + ".weight", "F32", shape, values);
    Add(module + ".qweight", "I32", code_shape, qweight);
    Add(module + ".qzeros", "I32", {groups, pitch}, qzeros);
    Add(module + ".scales", "F16", {groups, outputs}, scales);
    if (!awq) Add(module + ".g_idx", "I32", {inputs}, group_of);
  }

  StoredTensors tensors_;
  std::mt19937 random_;
};

inline decode::ModelOptions InFormat(std::optional<decode::WeightFormat> weights, DType dtype) {
  decode::ModelOptions options = Limits(1, dtype);
  options.max_context = 32;
  options.weights = weights;
  return options;
}

// Of a prompt's tokens, and then of the one that a decode step chooses.
inline std::vector<float> SomeLogprobs(const decode::Model& model) {
  auto engine = ValueOf(decode::Engine::Create(model, {ReplayIfPossible(), std::nullopt}));
  Ids prompt = Counting(20, 3);
  prompt[5] = static_cast<int32_t>(model.config().vocabulary - 1);
  std::vector<float> logprobs = ValueOf(engine.Score(prompt)).logprobs;
  logprobs.push_back(Complete(engine, Ask({7}, 2)).logprobs.at(1));
  return logprobs;
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_DECODE_WIDE_MODEL_H_
