#include "reprise/decode/model.h"

#include <malloc.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "decode/models/checkpoint_fit.h"
#include "decode/models/decoder.h"
#include "decode/models/encodings.h"
#include "decode/models/family.h"
#include "decode/models/memory_plan.h"
#include "decode/models/ranks.h"
#include "decode/models/rope.h"
#include "decode/models/sizes.h"
#include "decode/models/weight_reader.h"
#include "decode/models/weight_source.h"
#include "reprise/copy.h"
#include "reprise/graph.h"
#include "reprise/ops/fill_normal.h"
#include "reprise/pool.h"

namespace reprise::decode {
namespace {

// A weight that gets no copy for lack of memory is only the slower for it.
absl::Status AddPackedCopies(StreamView stream, const ModelConfig& config,
                             const std::vector<WeightSpec>& specs, DType dtype) {
  size_t range = 0;
  std::vector<ops::Weight*> weights;
  for (const WeightSpec& spec : specs) {
    if (!GainsFromPackedCopy(stream.device(), config, spec, dtype)) continue;
    range += PackedBytes(spec.bytes(dtype, {WeightFormat::kPacked}));
    weights.push_back(spec.target);
  }
  absl::Status status = stream.device().pool().Reserve(range);
  for (ops::Weight* weight : weights) {
    if (status.ok()) status = weight->AddPackedCopy(stream);
  }
  return CodeOf(status) == Code::kOutOfMemory ? absl::OkStatus() : status;
}

absl::StatusOr<ops::Weight> MapTokensToRows(StreamView stream, Portion tokens) {
  std::vector<int32_t> rows(tokens.whole, -1);
  std::iota(rows.begin() + tokens.first, rows.begin() + tokens.first + tokens.count, 0);
  return ops::Weight::FromHost(stream, DType::kI32, {tokens.whole}, rows.data());
}

// `specs` point into `weights`, which this fills and takes.
absl::StatusOr<std::shared_ptr<const Decoder>> BuildDecoder(
    Loading& loading, const ModelShare& share, const ModelOptions& options,
    std::vector<WeightSpec> specs, DecoderWeights& weights, const WeightSource& source) {
  const Device device = loading.device();
  const ModelConfig& config = share.config;
  if (!IsFloat(*options.dtype)) {
    return Error(Code::kInvalidArgument, "a model's dtype must be f32, f16 or bf16");
  }
  REPRISE_RETURN_IF_ERROR(ChooseEncodings(options, specs));
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  // A first capture may try graphs out on the device, which needs memory that the model will fill.
  Graph::Capture(stream, [] { return absl::OkStatus(); }).IgnoreError();
  REPRISE_RETURN_IF_ERROR(device.pool().Trim());
#ifdef __GLIBC__
  // The hub's certificates and a tokenizer's file leave megabytes of the heap free.
  malloc_trim(0);
#endif
  const std::optional<comm::Communicator>& ranks = loading.ranks();
  REPRISE_ASSIGN_OR_RETURN(size_t available, device.FreeMemory());
  if (ranks) available /= ranks->ranks_sharing_memory();
  REPRISE_ASSIGN_OR_RETURN(
      MemoryPlan plan, PlanMemory(device, config, specs, options, available, ranks.has_value()));
  REPRISE_RETURN_IF_ERROR(loading.SettlePlan(share.whole, plan));

  size_t packed_bytes = PackedBytes(plan.rope_bytes);
  for (const WeightSpec& spec : specs) packed_bytes += PackedBytes(spec.bytes(plan.dtype));
  REPRISE_RETURN_IF_ERROR(device.pool().Reserve(packed_bytes));

  REPRISE_RETURN_IF_ERROR(MakeRopeTables(stream, config, plan.max_context, weights));
  // If some pack worse than planned, those that then miss the range are the smallest.
  std::stable_sort(specs.begin(), specs.end(), [](const WeightSpec& a, const WeightSpec& b) {
    return a.rows() * a.columns() > b.rows() * b.columns();
  });
  REPRISE_RETURN_IF_ERROR(MakeWeights(stream, specs, plan, source));
  if (plan.packed_copy_bytes != 0) {
    REPRISE_RETURN_IF_ERROR(AddPackedCopies(stream, config, specs, plan.dtype));
  }
  if (ranks) {
    REPRISE_ASSIGN_OR_RETURN(weights.row_of_token, MapTokensToRows(stream, share.vocabulary));
  }
  StepReads reads(device, config, specs, plan.dtype);
  CountMadeWeights(specs, reads, plan);
  return std::make_shared<const Decoder>(device, ranks, share, plan, std::move(reads),
                                         std::move(weights));
}

// Each block of a weight has a seed of its own, so that values do not depend on how many rows are
// asked for at once, and so not on the format.
absl::Status FillRandomRows(StreamView stream, const WeightSpec& spec, uint64_t seed,
                            int64_t first_row, const TensorView& rows) {
  constexpr int64_t kBlock = 1 << 17;
  const TensorView elements = rows.Reshape({rows.elements()});
  for (int64_t done = 0; done < elements.dim(0);) {
    const int64_t index = first_row * spec.columns() + done;
    const int64_t skipped = index % kBlock;
    const TensorView some =
        elements.Slice(0, done, std::min(kBlock - skipped, elements.dim(0) - done));
    Tensor from_start;
    if (skipped != 0) {
      REPRISE_ASSIGN_OR_RETURN(from_start,
                               Tensor::Allocate(stream, some.dtype(), {skipped + some.dim(0)}));
    }
    REPRISE_RETURN_IF_ERROR(ops::FillNormal(stream, skipped == 0 ? some : from_start.view(),
                                            seed + (static_cast<uint64_t>(index / kBlock) << 32),
                                            spec.mean, spec.deviation));
    if (skipped != 0) {
      REPRISE_RETURN_IF_ERROR(
          Copy(stream, some.memory(), from_start.view().Slice(0, skipped, some.dim(0)).memory()));
    }
    done += some.dim(0);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Decoder>> LoadDecoder(Loading& loading,
                                                           const std::string& folder,
                                                           ModelConfig config,
                                                           ModelOptions options) {
  REPRISE_RETURN_IF_ERROR(Annotate(CheckSizes(config), folder));
  REPRISE_ASSIGN_OR_RETURN(const Family* family, FindFamily(config.family));
  REPRISE_ASSIGN_OR_RETURN(
      const Checkpoint checkpoint,
      Checkpoint::Open(folder, config.quantisation ? config.quantisation->file_stem : ""));
  TensorNames names = family->tensor_names();
  REPRISE_RETURN_IF_ERROR(AdaptToCheckpoint(checkpoint, names, config));
  if (!loading.ranks() || loading.ranks()->rank() == 0) {
    WarnOfUnusedLayers(checkpoint, names, config.layers);
  }
  if (loading.ranks()) {
    REPRISE_ASSIGN_OR_RETURN(const size_t fingerprint, Fingerprint(folder, checkpoint));
    loading.set_fingerprint(fingerprint);
  }
  REPRISE_ASSIGN_OR_RETURN(const ModelShare share, loading.Share(config));
  DecoderWeights weights;
  CodedModules coded(checkpoint, config);
  absl::StatusOr<std::vector<WeightSpec>> listed = ListWeights(share, names, weights, &coded);
  REPRISE_RETURN_IF_ERROR(Annotate(listed.status(), folder));
  std::vector<WeightSpec>& specs = *listed;
  REPRISE_RETURN_IF_ERROR(Annotate(CheckTensors(checkpoint, specs), folder));

  REPRISE_ASSIGN_OR_RETURN(const StoredTensor embedding, checkpoint.Find(specs[0].parts[0].name));
  options.dtype = options.dtype.value_or(config.dtype.value_or(embedding.dtype));
  const auto new_reader = [&]() -> MakeWeight {
    return [reader = std::make_shared<WeightReader>(checkpoint)](
               StreamView stream, const WeightSpec& spec, DType dtype) {
      return reader->Read(stream, spec, dtype);
    };
  };
  return BuildDecoder(loading, share, options, std::move(specs), weights,
                      {new_reader, /*reads_files=*/true});
}

}  // namespace

absl::StatusOr<Model> Model::Load(Device device, const std::string& folder,
                                  const ModelOptions& options) {
  Loading loading(device);
  return LoadShare(loading, folder, options);
}

absl::StatusOr<Model> Model::Random(Device device, const ModelConfig& config,
                                    const ModelOptions& options) {
  Loading loading(device);
  return RandomShare(loading, config, options);
}

absl::StatusOr<Model> Model::Load(const comm::Communicator& ranks, const std::string& folder,
                                  ModelOptions options) {
  REPRISE_ASSIGN_OR_RETURN(Loading loading, Loading::Begin(ranks, options));
  absl::StatusOr<Model> model = LoadShare(loading, folder, options);
  REPRISE_RETURN_IF_ERROR(loading.End(model.status()));
  return model;
}

absl::StatusOr<Model> Model::Random(const comm::Communicator& ranks, const ModelConfig& config,
                                    ModelOptions options) {
  REPRISE_ASSIGN_OR_RETURN(Loading loading, Loading::Begin(ranks, options));
  absl::StatusOr<Model> model = RandomShare(loading, config, options);
  REPRISE_RETURN_IF_ERROR(loading.End(model.status()));
  return model;
}

absl::StatusOr<Model> Model::LoadShare(Loading& loading, const std::string& folder,
                                       const ModelOptions& options) {
  const Device device = loading.device();
  REPRISE_ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  REPRISE_ASSIGN_OR_RETURN(GenerationDefaults defaults, ReadGenerationDefaults(folder));
  REPRISE_ASSIGN_OR_RETURN(auto decoder, LoadDecoder(loading, folder, std::move(config), options));
  // Gives back the staging memory.
  REPRISE_RETURN_IF_ERROR(device.pool().Trim());
  REPRISE_RETURN_IF_ERROR(device.pinned_pool().Trim());
  return Model(std::move(decoder), std::move(defaults));
}

absl::StatusOr<Model> Model::RandomShare(Loading& loading, const ModelConfig& config,
                                         const ModelOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckSizes(config));
  REPRISE_ASSIGN_OR_RETURN(const Family* family, FindFamily(config.family));
  REPRISE_ASSIGN_OR_RETURN(const ModelShare share, loading.Share(config));
  DecoderWeights weights;
  REPRISE_ASSIGN_OR_RETURN(const std::vector<WeightSpec> specs,
                           ListWeights(share, family->tensor_names(), weights));
  ModelOptions settled = options;
  settled.dtype = options.dtype.value_or(config.dtype.value_or(DType::kBf16));
  const auto make = [&](StreamView stream, const WeightSpec& spec, DType dtype) {
    // By its place in the list, so that what is whole on every rank is the same on all.
    const auto is_it = [&](const WeightSpec& listed) { return listed.target == spec.target; };
    const uint64_t seed = 1 + (std::find_if(specs.begin(), specs.end(), is_it) - specs.begin());
    return CreateWeight(stream, spec, dtype, [&](int64_t first_row, const TensorView& rows) {
      return FillRandomRows(stream, spec, seed, first_row, rows);
    });
  };
  const auto new_maker = [&]() -> MakeWeight { return make; };
  REPRISE_ASSIGN_OR_RETURN(auto decoder, BuildDecoder(loading, share, settled, specs, weights,
                                                      {new_maker, /*reads_files=*/false}));
  REPRISE_RETURN_IF_ERROR(loading.device().pool().Trim());
  return Model(std::move(decoder), {});
}

Device Model::device() const { return decoder_->device(); }
const ModelConfig& Model::config() const { return decoder_->whole_config(); }
const comm::Communicator* Model::ranks() const { return decoder_->ranks(); }
const MemoryPlan& Model::plan() const { return decoder_->plan(); }

double Model::BytesPerStep(int64_t batch, int64_t context) const {
  return decoder_->reads().WeightBytes(batch) +
         SequenceBytes(decoder_->config(), plan(), batch, context);
}

}  // namespace reprise::decode
