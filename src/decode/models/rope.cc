#include "decode/models/rope.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace reprise::decode {
namespace {

constexpr double kTwoPi = 6.283185307179586;

double YarnMagnitude(double factor, double mscale) {
  return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
}

void ReadYarn(ConfigReader& parameters, int64_t context, RopeConfig& rope) {
  rope.factor = parameters.IsNull("factor") ? static_cast<double>(context) / rope.original_context
                                            : parameters.Positive("factor");
  const double mscale = parameters.Get("mscale", 0.0);
  const double mscale_all_dim = parameters.Get("mscale_all_dim", 0.0);
  const double implied =
      mscale != 0 && mscale_all_dim != 0
          ? YarnMagnitude(rope.factor, mscale) / YarnMagnitude(rope.factor, mscale_all_dim)
          : YarnMagnitude(rope.factor, 1);
  rope.attention_factor = parameters.Positive("attention_factor", implied);
  // In transformers a beta of 0 means the default, and a null `truncate` means false.
  if (parameters.Get("beta_fast", 0.0) != 0) rope.beta_fast = parameters.Positive("beta_fast");
  if (parameters.Get("beta_slow", 0.0) != 0) rope.beta_slow = parameters.Positive("beta_slow");
  rope.truncate = parameters.Get("truncate", !parameters.IsNull("truncate"));
}

void RefusePartialRotation(ConfigReader& reader) {
  if (reader.Get("partial_rotary_factor", 1.0) != 1) {
    reader.Refuse("partial_rotary_factor", "use a model that rotates whole heads");
  }
}

// Both return the share of a frequency that is kept. The rest is divided by the factor.

double Llama3KeptShare(const RopeConfig& rope, double frequency) {
  const double turns = rope.original_context * frequency / kTwoPi;
  return std::clamp((turns - rope.low_frequency_factor) /
                        (rope.high_frequency_factor - rope.low_frequency_factor),
                    0.0, 1.0);
}

double YarnKeptShare(const RopeConfig& rope, double head_size, double pair) {
  const auto pair_that_turns = [&](double turns) {
    return head_size * std::log(rope.original_context / (turns * kTwoPi)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_that_turns(rope.beta_fast);
  const double slow = pair_that_turns(rope.beta_slow);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, head_size - 1);
  return 1 - std::clamp((pair - first) / (first == last ? 0.001 : last - first), 0.0, 1.0);
}

float RopeFrequency(const RopeConfig& rope, int64_t head_size, int64_t pair) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(head_size);
  const float frequency = 1 / std::pow(static_cast<float>(rope.theta), exponent);
  double kept = 0;
  switch (rope.kind) {
    case RopeKind::kDefault:
      return frequency;
    case RopeKind::kLinear:
      break;
    case RopeKind::kLlama3:
      kept = Llama3KeptShare(rope, frequency);
      break;
    case RopeKind::kYarn:
      kept = YarnKeptShare(rope, static_cast<double>(head_size), static_cast<double>(pair));
      break;
  }
  return static_cast<float>(frequency * (kept + (1 - kept) / rope.factor));
}

}  // namespace

RopeConfig ReadRopeConfig(ConfigReader& config, int64_t context) {
  const Json none = Json::object();
  const char* key = config.Get("rope_scaling", &none)->empty() ? "rope_parameters" : "rope_scaling";
  ConfigReader parameters(*config.Get(key, &none));
  for (const auto& item : parameters.object().items()) {
    if (item.value().is_object()) parameters.Refuse(item.key(), "all layers must share one RoPE");
  }
  RefusePartialRotation(config);
  RefusePartialRotation(parameters);
  if (config.Get("rope_interleaved", false)) {
    config.Refuse("rope_interleaved", "convert the weights to transformers' RoPE layout");
  }

  RopeConfig rope;
  rope.theta = parameters.Positive("rope_theta", config.Positive("rope_theta", rope.theta));
  // The key at the top level wins over the nested one.
  constexpr char kOriginal[] = "original_max_position_embeddings";
  rope.original_context =
      config.Positive(kOriginal, parameters.Positive(kOriginal, static_cast<double>(context)));

  const char* type_key = parameters.Has("rope_type") ? "rope_type" : "type";
  const auto type = parameters.Get<std::string>(type_key, "default");
  if (type == "linear") {
    rope.kind = RopeKind::kLinear;
    rope.factor = parameters.Positive("factor");
  } else if (type == "llama3") {
    rope.kind = RopeKind::kLlama3;
    rope.factor = parameters.Positive("factor");
    rope.low_frequency_factor = parameters.Positive("low_freq_factor");
    rope.high_frequency_factor = parameters.Positive("high_freq_factor");
    parameters.Expect(rope.high_frequency_factor >= rope.low_frequency_factor, "high_freq_factor",
                      "at least low_freq_factor");
  } else if (type == "yarn") {
    rope.kind = RopeKind::kYarn;
    ReadYarn(parameters, context, rope);
  } else if (type != "default") {
    parameters.Refuse(type_key, "use a model with default, linear, llama3 or yarn RoPE");
  }
  config.Fail(Annotate(parameters.status(), key));
  return rope;
}

std::vector<float> MakeRopeTable(const RopeConfig& rope, int64_t head_size, int64_t positions) {
  const int64_t pairs = head_size / 2;
  std::vector<float> frequencies(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = RopeFrequency(rope, head_size, pair);
  }
  const auto magnitude = static_cast<float>(rope.attention_factor);
  std::vector<float> table(positions * head_size);
  for (int64_t position = 0; position < positions; ++position) {
    float* row = &table[position * head_size];
    for (int64_t pair = 0; pair < pairs; ++pair) {
      // The angle is rounded to f32 as in transformers, since models are trained with that error.
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = std::cos(angle) * magnitude;
      row[pairs + pair] = std::sin(angle) * magnitude;
    }
  }
  return table;
}

}  // namespace reprise::decode
