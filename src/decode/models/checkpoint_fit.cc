#include "decode/models/checkpoint_fit.h"

#include <algorithm>
#include <functional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "decode/checkpoint/json.h"
#include "decode/models/code_reader.h"
#include "reprise/backend/rounding.h"
#include "runtime/log.h"

namespace reprise::decode {
namespace {

absl::StatusOr<bool> HoldSameValues(const Checkpoint& checkpoint, const StoredTensor& a,
                                    const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  const size_t a_size = SizeOf(a.dtype);
  const size_t b_size = SizeOf(b.dtype);
  const size_t elements = a.bytes / a_size;
  constexpr size_t kChunkElements = size_t{1} << 18;
  std::string a_bytes;
  std::string b_bytes;
  for (size_t first = 0; first < elements; first += kChunkElements) {
    const size_t count = std::min(kChunkElements, elements - first);
    a_bytes.resize(count * a_size);
    b_bytes.resize(count * b_size);
    REPRISE_RETURN_IF_ERROR(checkpoint.Read(a, first * a_size, a_bytes.size(), a_bytes.data()));
    REPRISE_RETURN_IF_ERROR(checkpoint.Read(b, first * b_size, b_bytes.size(), b_bytes.data()));
    if (a.dtype == b.dtype && a_bytes == b_bytes) continue;
    for (size_t i = 0; i < count; ++i) {
      if (StoredValue(a.dtype, &a_bytes[i * a_size]) !=
          StoredValue(b.dtype, &b_bytes[i * b_size])) {
        return false;
      }
    }
  }
  return true;
}

absl::Status CheckPart(const Checkpoint& checkpoint, const WeightPart& part) {
  if (part.codes) return absl::OkStatus();
  if (!checkpoint.Contains(part.name)) {
    if (const std::string codes = absl::StrCat(absl::StripSuffix(part.name, ".weight"), ".qweight");
        checkpoint.Contains(codes)) {
      return Error(
          Code::kUnsupported, "tensor ", codes, " is quantised, which is not supported for ",
          "embeddings or stacked experts; use a checkpoint that quantises only linear layers");
    }
    return Error(Code::kNotFound, "tensor ", part.name,
                 " is missing; check that config.json and the weights are from the same model");
  }
  REPRISE_ASSIGN_OR_RETURN(const StoredTensor stored, checkpoint.Find(part.name));
  if (!IsFloat(stored.dtype)) {
    return Error(Code::kUnsupported, "tensor ", part.name, " is ", DTypeName(stored.dtype),
                 "; use the model's f32, f16 or bf16 checkpoint");
  }
  const std::vector<int64_t>& expected = part.stored_shape;
  if (stored.shape == expected) return absl::OkStatus();
  return Error(Code::kBadFile, "tensor ", part.name, " is [", absl::StrJoin(stored.shape, ", "),
               "], but config.json calls for [", absl::StrJoin(expected, ", "),
               "]; check that both are from the same model");
}

// Looks only at the decoder's layers, since a vision tower or a multi-token predictor beside them
// may have other habits.
void AdaptLayerNames(const std::vector<std::string>& stored, TensorNames& names) {
  const auto a_layer_has = [&](const std::string& prefix, const std::string& text) {
    const std::string layers = absl::StrCat(prefix, names.layers, ".");
    return std::any_of(stored.begin(), stored.end(), [&](const std::string& name) {
      return absl::StartsWith(name, layers) && absl::StrContains(name, text);
    });
  };
  for (const std::string& other : names.other_prefixes) {
    if (!a_layer_has(names.prefix, "") && a_layer_has(other, "")) names.prefix = other;
  }
  if (names.prefix == "language_model.model.") names.head = "language_model." + names.head;
  names.experts.are_fused = a_layer_has(names.prefix, names.experts.fused_gate_up);
  if (!names.other_query.empty() && a_layer_has(names.prefix, names.other_query)) {
    names.qkv[0] = names.other_query;
  }
}

bool StoresF32Router(const Checkpoint& checkpoint, const TensorNames& names, int64_t layer) {
  const absl::StatusOr<StoredTensor> router = checkpoint.Find(
      absl::StrCat(names.prefix, names.layers, ".", layer, ".", names.experts.router, ".weight"));
  return router.ok() && router->dtype == DType::kF32;
}

}  // namespace

absl::Status AdaptToCheckpoint(const Checkpoint& checkpoint, TensorNames& names,
                               ModelConfig& config) {
  AdaptLayerNames(checkpoint.Names(), names);
  // transformers never narrows a sigmoid router. One stored in 16 bits has nothing to keep.
  if (config.experts.score == ops::RouterScore::kSigmoid) {
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      if (StoresF32Router(checkpoint, names, layer)) names.experts.router_is_f32 = true;
    }
  }
  const std::string head_name = names.head + ".weight";
  const std::string embedding_name = names.prefix + names.embedding + ".weight";
  if (checkpoint.Contains(names.head + ".qweight")) config.tied_head = false;
  if (!config.tied_head || !checkpoint.Contains(head_name)) return absl::OkStatus();
  if (!checkpoint.Contains(embedding_name)) {
    names.embedding_is_head = true;
    return absl::OkStatus();
  }
  REPRISE_ASSIGN_OR_RETURN(const StoredTensor head, checkpoint.Find(head_name));
  REPRISE_ASSIGN_OR_RETURN(const StoredTensor embedding, checkpoint.Find(embedding_name));
  REPRISE_ASSIGN_OR_RETURN(config.tied_head, HoldSameValues(checkpoint, head, embedding));
  return absl::OkStatus();
}

absl::Status CheckTensors(const Checkpoint& checkpoint, const std::vector<WeightSpec>& specs) {
  for (const WeightSpec& spec : specs) {
    for (const WeightPart& part : spec.parts) {
      REPRISE_RETURN_IF_ERROR(CheckPart(checkpoint, part));
    }
  }
  return absl::OkStatus();
}

void WarnOfUnusedLayers(const Checkpoint& checkpoint, const TensorNames& names, int64_t layers) {
  const std::vector<std::string> stored = checkpoint.Names();
  const std::string next = absl::StrCat(names.prefix, names.layers, ".", layers, ".");
  if (std::any_of(stored.begin(), stored.end(),
                  [&](const std::string& name) { return absl::StartsWith(name, next); })) {
    internal::Log(LogLevel::kWarning, "the weights have more layers than the ", layers,
                  " of config.json, and the rest are not used");
  }
}

absl::StatusOr<size_t> Fingerprint(const std::string& folder, const Checkpoint& checkpoint) {
  constexpr size_t kMostTensors = 64;
  constexpr size_t kSampleBytes = 32;
  REPRISE_ASSIGN_OR_RETURN(const Json config, ReadJsonFile(absl::StrCat(folder, "/", kConfigFile)));
  std::string sampled = config.dump();
  const std::vector<std::string> names = checkpoint.Names();
  for (size_t i = 0; i < names.size(); i += DivideUp(names.size(), kMostTensors)) {
    const absl::StatusOr<StoredTensor> tensor = checkpoint.Find(names[i]);
    if (!tensor.ok()) continue;  // No weight has its type.
    std::string sample(std::min(kSampleBytes, tensor->bytes), '\0');
    REPRISE_RETURN_IF_ERROR(checkpoint.Read(*tensor, 0, sample.size(), sample.data()));
    sampled += sample;
  }
  // Not absl::Hash, which differs from one process to the next.
  return std::hash<std::string>()(sampled);
}

}  // namespace reprise::decode
