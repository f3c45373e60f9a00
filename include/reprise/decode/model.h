// A decoder's weights on a device.
#ifndef REPRISE_DECODE_MODEL_H_
#define REPRISE_DECODE_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "reprise/decode/config.h"
#include "reprise/device.h"
#include "reprise/dtype.h"
#include "reprise/status.h"

namespace reprise::decode {

class Decoder;

inline constexpr int64_t kPageTokens = 32;  // Positions in one page of the KV cache.
inline constexpr int64_t kMaxBatch = 1024;
inline constexpr int64_t kMaxContext = int64_t{1} << 24;

// The limits belong to the model, so that one that will not fit is refused before it is read.
struct ModelOptions {
  std::optional<DType>
      dtype;  // Of weights, activations and the KV cache. Default: the checkpoint's.
  // The most tokens in one request, prompt and output together. 0: the model's own, up to 8,192.
  int64_t max_context = 0;
  int64_t max_batch = 1;  // The most requests in one Generate call.
  // Caps the KV cache's bytes. 0: room for max_batch requests of max_context tokens.
  size_t kv_memory = 0;
  // Prompt tokens in one pass. 0: as many as keep working memory near 2% of the weights.
  int64_t prefill_chunk = 0;
};

// What a model and one Generator take from the device, with every default filled in.
struct MemoryPlan {
  size_t total_bytes() const { return weight_bytes + rope_bytes + kv_bytes + working_bytes; }

  DType dtype = DType::kF32;
  int64_t max_context = 0;
  int64_t max_batch = 0;
  int64_t prefill_chunk = 0;
  int64_t scoring_chunk = 0;  // Rows of logits that Generator::Score holds at once.
  int64_t kv_pages = 0;
  size_t kv_bytes_per_token = 0;
  size_t weight_bytes = 0;
  size_t weight_bytes_per_step = 0;  // Leaves out the tables of which a step reads one row.
  size_t rope_bytes = 0;
  size_t kv_bytes = 0;
  size_t working_bytes = 0;  // An estimate: activations, logits and scratch.
};

// Copies share one set of immutable weights. Threads: any.
class Model {
 public:
  // Reads a Hugging Face folder, such as ResolveModel returns, and blocks until the weights are on
  // the device. Before any is read, a missing or misshapen tensor is an error that names it, and a
  // plan that does not fit is kOutOfMemory with the bytes needed and available. Trims the device's
  // pools.
  static absl::StatusOr<Model> Load(Device device, const std::string& folder,
                                    const ModelOptions& options = {});

  // Seeded normal weights, for timing a shape. The default dtype is config's, or else bf16.
  static absl::StatusOr<Model> Random(Device device, const ModelConfig& config,
                                      const ModelOptions& options = {});

  Device device() const;
  const ModelConfig& config() const;
  const MemoryPlan& plan() const;
  const GenerationDefaults& defaults() const { return defaults_; }

 private:
  friend class Generator;
  Model(std::shared_ptr<const Decoder> decoder, GenerationDefaults defaults)
      : decoder_(std::move(decoder)), defaults_(std::move(defaults)) {}

  std::shared_ptr<const Decoder> decoder_;
  GenerationDefaults defaults_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODEL_H_
