// From a checkpoint's files to weights on a device, through a few megabytes of staging.
#ifndef REPRISE_DECODE_MODELS_WEIGHT_READER_H_
#define REPRISE_DECODE_MODELS_WEIGHT_READER_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "decode/checkpoint/safetensors.h"
#include "decode/models/code_reader.h"
#include "decode/models/weights.h"
#include "reprise/buffer.h"
#include "reprise/event.h"
#include "reprise/stream.h"

namespace reprise::decode {

// Threads: one, with one stream. Several readers may share a checkpoint.
class WeightReader {
 public:
  explicit WeightReader(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), code_reader_(checkpoint) {}

  // For a spec that CheckTensors has passed.
  absl::StatusOr<ops::Weight> Read(StreamView stream, const WeightSpec& spec, DType dtype);

 private:
  // Pinned memory, and the end of the copy that last read it.
  struct Slot {
    Buffer memory;
    Event copied;
  };

  // Writes the stored bytes of `count` rows, from the target's row `first` on, to host memory.
  using ReadRows = absl::FunctionRef<absl::Status(int64_t first, int64_t count, void* out)>;

  absl::Status FillPlanes(StreamView stream, const WeightSpec& spec, BufferView codes,
                          BufferView sides);
  absl::Status Fill(StreamView stream, const WeightSpec& spec, int64_t first_row,
                    const TensorView& rows);
  absl::Status FillPart(StreamView stream, const WeightPart& part, bool transposed,
                        int64_t first_row, const TensorView& rows);
  // `rows` is the block at `first_row` and `first_column` of the transpose of `stored`.
  absl::Status FillTransposed(StreamView stream, const StoredTensor& stored, int64_t first_row,
                              int64_t first_column, const TensorView& rows);
  // `target` is a matrix with any dtype and strides.
  absl::Status FillMatrix(StreamView stream, DType stored, const TensorView& target, ReadRows read);
  // Copies what `write` puts in host memory to `target`, which is at most a chunk.
  absl::Status Transfer(StreamView stream, BufferView target,
                        absl::FunctionRef<absl::Status(void*)> write);

  const Checkpoint& checkpoint_;
  CodeReader code_reader_;
  std::vector<Slot> slots_;  // Two, so that the file is read while the device copies.
  size_t transfers_ = 0;
  // The last transposed tensor, since any of its rows is spread over all of its bytes.
  std::string held_name_, held_bytes_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_WEIGHT_READER_H_
