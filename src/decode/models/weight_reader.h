// From a checkpoint's files to weights on a device, through a few megabytes of staging.
#ifndef REPRISE_DECODE_MODELS_WEIGHT_READER_H_
#define REPRISE_DECODE_MODELS_WEIGHT_READER_H_

#include <cstddef>
#include <vector>

#include "decode/checkpoint/safetensors.h"
#include "decode/models/weights.h"
#include "reprise/buffer.h"
#include "reprise/event.h"
#include "reprise/stream.h"

namespace reprise::decode {

// Fits `names` and `config` to what the checkpoint holds, as transformers does. The prefix may
// vary, experts may be fused or apart, a tied pair may be stored under either name, and a pair that
// differs is not tied.
absl::Status AdaptToCheckpoint(const Checkpoint& checkpoint, TensorNames& names,
                               ModelConfig& config);

// An error that names the first tensor that is missing, misshapen or not floating-point.
absl::Status CheckTensors(const Checkpoint& checkpoint, const std::vector<WeightSpec>& specs);

class WeightReader {
 public:
  explicit WeightReader(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // The `fill` of ops::Weight::Create, for a spec that CheckTensors has passed.
  absl::Status Fill(StreamView stream, const WeightSpec& spec, const TensorView& weight);

 private:
  // Pinned memory, and the end of the copy that last read it.
  struct Slot {
    Buffer memory;
    Event copied;
  };

  // `target` is a matrix with any dtype and strides, for the stored rows from `first_row` on.
  absl::Status FillPart(StreamView stream, const StoredTensor& stored, int64_t first_row,
                        const TensorView& target);
  // Copies the stored bytes from `offset` on to `target`, which is at most a chunk.
  absl::Status Transfer(StreamView stream, const StoredTensor& stored, size_t offset,
                        BufferView target);

  const Checkpoint& checkpoint_;
  std::vector<Slot> slots_;  // Two, so that the file is read while the device copies.
  size_t transfers_ = 0;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_WEIGHT_READER_H_
