// The bytes that a decode step has to read.
#ifndef REPRISE_DECODE_MODELS_STEP_READS_H_
#define REPRISE_DECODE_MODELS_STEP_READS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "decode/models/weights.h"
#include "reprise/decode/model.h"

namespace reprise::decode {

// Of the weights. Where there are two copies, the batch decides which is read.
class StepReads {
 public:
  // For specs whose weights have been made.
  StepReads(Device device, const ModelConfig& config, const std::vector<WeightSpec>& specs,
            DType dtype);

  // See Model::BytesPerStep.
  double WeightBytes(int64_t batch) const;

 private:
  struct Product {
    ops::ProductShape shape;
    size_t plain_bytes, encoded_bytes;
  };

  Device device_;
  std::vector<Product> products_;
  size_t other_bytes_ = 0;
};

// Of the KV cache and the recurrent states.
double SequenceBytes(const ModelConfig& config, const MemoryPlan& plan, int64_t batch,
                     int64_t context);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_STEP_READS_H_
