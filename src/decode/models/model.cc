#include "reprise/decode/model.h"

#include <vector>

#include "absl/functional/function_ref.h"
#include "decode/models/decoder.h"
#include "decode/models/family.h"
#include "decode/models/memory_plan.h"
#include "decode/models/rope.h"
#include "decode/models/sizes.h"
#include "decode/models/weight_reader.h"
#include "reprise/graph.h"
#include "reprise/ops/fill_normal.h"
#include "reprise/pool.h"

namespace reprise::decode {
namespace {

using FillWeight =
    absl::FunctionRef<absl::Status(StreamView, const WeightSpec&, const TensorView&)>;

// `specs` point into `weights`, which this fills and takes.
absl::StatusOr<std::shared_ptr<const Decoder>> BuildDecoder(
    Device device, const ModelConfig& config, const ModelOptions& options,
    const std::vector<WeightSpec>& specs, DecoderWeights& weights, FillWeight fill) {
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  // A first capture may try graphs out on the device, which needs memory that the model will fill.
  Graph::Capture(stream, [] { return absl::OkStatus(); }).IgnoreError();
  REPRISE_RETURN_IF_ERROR(device.pool().Trim());
  REPRISE_ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(device, config, specs, options));

  size_t packed_bytes = PackedBytes(plan.rope_bytes);
  for (const WeightSpec& spec : specs) packed_bytes += PackedBytes(spec.bytes(plan.dtype));
  REPRISE_RETURN_IF_ERROR(device.pool().Reserve(packed_bytes));

  REPRISE_RETURN_IF_ERROR(MakeRopeTables(stream, config, plan.max_context, weights));
  for (const WeightSpec& spec : specs) {
    REPRISE_ASSIGN_OR_RETURN(
        *spec.target,
        ops::Weight::Create(stream, spec.dtype(plan.dtype), spec.shape,
                            [&](const TensorView& weight) { return fill(stream, spec, weight); }));
  }
  return std::make_shared<const Decoder>(device, config, plan, std::move(weights));
}

absl::StatusOr<std::shared_ptr<const Decoder>> LoadDecoder(Device device, const std::string& folder,
                                                           ModelConfig config,
                                                           ModelOptions options) {
  REPRISE_RETURN_IF_ERROR(Annotate(CheckSizes(config), folder));
  REPRISE_ASSIGN_OR_RETURN(const Family* family, FindFamily(config.family));
  REPRISE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(folder));
  TensorNames names = family->tensor_names();
  REPRISE_RETURN_IF_ERROR(AdaptToCheckpoint(checkpoint, names, config));
  DecoderWeights weights;
  const std::vector<WeightSpec> specs = ListWeights(config, names, weights);
  REPRISE_RETURN_IF_ERROR(Annotate(CheckTensors(checkpoint, specs), folder));

  REPRISE_ASSIGN_OR_RETURN(const StoredTensor embedding, checkpoint.Find(specs[0].parts[0].name));
  options.dtype = options.dtype.value_or(config.dtype.value_or(embedding.dtype));
  WeightReader reader(checkpoint);
  return BuildDecoder(device, config, options, specs, weights,
                      [&](StreamView stream, const WeightSpec& spec, const TensorView& weight) {
                        return reader.Fill(stream, spec, weight);
                      });
}

}  // namespace

absl::StatusOr<Model> Model::Load(Device device, const std::string& folder,
                                  const ModelOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  REPRISE_ASSIGN_OR_RETURN(GenerationDefaults defaults, ReadGenerationDefaults(folder));
  REPRISE_ASSIGN_OR_RETURN(auto decoder, LoadDecoder(device, folder, std::move(config), options));
  // Gives back the staging memory.
  REPRISE_RETURN_IF_ERROR(device.pool().Trim());
  REPRISE_RETURN_IF_ERROR(device.pinned_pool().Trim());
  return Model(std::move(decoder), std::move(defaults));
}

absl::StatusOr<Model> Model::Random(Device device, const ModelConfig& config,
                                    const ModelOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckSizes(config));
  REPRISE_ASSIGN_OR_RETURN(const Family* family, FindFamily(config.family));
  DecoderWeights weights;
  const std::vector<WeightSpec> specs = ListWeights(config, family->tensor_names(), weights);
  ModelOptions settled = options;
  settled.dtype = options.dtype.value_or(config.dtype.value_or(DType::kBf16));
  uint64_t seed = 0;
  const auto fill = [&](StreamView stream, const WeightSpec& spec, const TensorView& weight) {
    return ops::FillNormal(stream, weight, ++seed, spec.mean, spec.deviation);
  };
  REPRISE_ASSIGN_OR_RETURN(auto decoder,
                           BuildDecoder(device, config, settled, specs, weights, fill));
  return Model(std::move(decoder), {});
}

Device Model::device() const { return decoder_->device(); }
const ModelConfig& Model::config() const { return decoder_->config(); }
const MemoryPlan& Model::plan() const { return decoder_->plan(); }

double Model::BytesPerStep(int64_t batch, int64_t context) const {
  return StepBytes(config(), plan(), batch, context);
}

}  // namespace reprise::decode
