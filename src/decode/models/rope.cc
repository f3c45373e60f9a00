#include "decode/models/rope.h"

#include <string>

namespace reprise::decode {
namespace {

void ReadYarn(ConfigReader& parameters, int64_t context, RopeConfig& rope) {
  rope.factor = parameters.IsNull("factor") ? static_cast<double>(context) / rope.original_context
                                            : parameters.Positive("factor");
  rope.mscale = parameters.Get("mscale", 0.0);
  rope.mscale_all_dim = parameters.Get("mscale_all_dim", 0.0);
  if (parameters.Has("attention_factor")) {
    rope.attention_factor = parameters.Positive("attention_factor");
  }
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

}  // namespace reprise::decode
