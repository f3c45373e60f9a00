#include "decode/models/step_reads.h"

#include <algorithm>
#include <cmath>

#include "decode/models/sizes.h"

namespace reprise::decode {

StepReads::StepReads(Device device, const ModelConfig& config, const std::vector<WeightSpec>& specs,
                     DType dtype)
    : device_(device) {
  for (const WeightSpec& spec : specs) {
    const ops::Weight& weight = *spec.target;
    if (spec.is_product()) {
      ops::ProductShape shape = ProductOf(config, spec, dtype);
      shape.encoding.format = weight.format();
      shape.has_plain_copy = weight.has_plain_copy();
      const size_t encoded = weight.encoded_memory().size();
      products_.push_back({shape, weight.bytes() - encoded, encoded});
    } else if (spec.use == WeightUse::kWhole) {
      other_bytes_ += weight.bytes();
    }
  }
}

double StepReads::WeightBytes(int64_t batch) const {
  auto sum = static_cast<double>(other_bytes_);
  for (const auto& [shape, plain_bytes, encoded_bytes] : products_) {
    const bool reads_codes =
        plain_bytes == 0 ||
        (encoded_bytes != 0 &&
         ops::PlanProduct(device_, shape, batch).value_or(ops::ProductPlan()).reads_codes);
    auto bytes = static_cast<double>(reads_codes ? encoded_bytes : plain_bytes);
    if (shape.experts != 0) {
      const double chosen =
          static_cast<double>(shape.experts_per_token) / static_cast<double>(shape.experts);
      bytes *= 1 - std::pow(1 - chosen, batch);
    }
    sum += bytes;
  }
  return sum;
}

double SequenceBytes(const ModelConfig& config, const MemoryPlan& plan, int64_t batch,
                     int64_t context) {
  const LayerCounts counts = CountLayers(config);
  const int64_t positions = (counts.attention - counts.windowed) * context +
                            counts.windowed * std::min(context, config.window);
  const size_t bytes =
      positions * 2 * KeyWidth(config) * SizeOf(plan.dtype) + plan.state_bytes / plan.max_batch;
  return static_cast<double>(batch) * static_cast<double>(bytes);
}

}  // namespace reprise::decode
