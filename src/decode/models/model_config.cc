#include <string>
#include <vector>

#include "decode/models/family.h"
#include "reprise/decode/config.h"

namespace reprise::decode {
namespace {

std::optional<DType> ReadDeclaredDType(ConfigReader& reader) {
  const auto name = reader.Get<std::string>(reader.Has("dtype") ? "dtype" : "torch_dtype", "");
  if (name == "float32") return DType::kF32;
  if (name == "float16") return DType::kF16;
  if (name == "bfloat16") return DType::kBf16;
  return std::nullopt;
}

// Settings that transformers honours in any family.
void RefuseOtherArithmetic(ConfigReader& reader) {
  if (reader.Has("quantization_config")) {
    reader.Refuse("quantization_config", "use the model's f32, f16 or bf16 checkpoint");
  }
  const Json none = Json::object();
  if (!reader.Get("per_layer_config", &none)->empty()) {
    reader.Refuse("per_layer_config", "use a model whose layers are all alike");
  }
  if (!reader.Get("is_causal", true)) reader.Refuse("is_causal", "use a causal language model");
  for (const std::string& type : reader.Get<std::vector<std::string>>("layer_types", {})) {
    if (type != "full_attention" && type != "attention") {
      reader.Fail(
          Error(Code::kUnsupported, "\"layer_types\" has ", DescribeJson(type),
                ", which is not supported; use a model with full attention in every layer"));
    }
  }
}

absl::StatusOr<ModelConfig> ParseModelConfig(const Json& json) {
  REPRISE_ASSIGN_OR_RETURN(const Family* family, FamilyOf(json));
  ConfigReader reader(json);
  RefuseOtherArithmetic(reader);
  ModelConfig config;
  config.family = family->model_type;
  config.dtype = ReadDeclaredDType(reader);
  family->read_config(reader, config);
  REPRISE_RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const std::string& folder) {
  const std::string path = absl::StrCat(folder, "/", kConfigFile);
  absl::StatusOr<Json> json = ReadJsonFile(path);
  if (CodeOf(json.status()) == Code::kNotFound) {
    return Error(Code::kNotFound, path, " is missing; name a folder saved by transformers");
  }
  REPRISE_RETURN_IF_ERROR(json.status());
  absl::StatusOr<ModelConfig> config = ParseModelConfig(*json);
  if (!config.ok()) return Annotate(config.status(), path);
  return config;
}

}  // namespace reprise::decode
