// Turns the rows of coded modules into the planes of reprise/backend/weight_formats.h, on the host.
#ifndef REPRISE_DECODE_MODELS_CODE_READER_H_
#define REPRISE_DECODE_MODELS_CODE_READER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "decode/checkpoint/safetensors.h"
#include "decode/models/weights.h"

namespace reprise::decode {

// An f32, f16 or bf16 element of a file.
float StoredValue(DType dtype, const void* element);

// Each method writes the part's columns of `count` rows, from the part's row `first` on. Files hold
// the transpose, so this keeps a band of outputs, and is fastest if rows are asked for in order.
class CodeReader {
 public:
  explicit CodeReader(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // With the columns in the module's order. The encoding has at least the module's bits, and its
  // groups divide the module's runs.
  absl::Status ReadPlanes(const WeightPart& part, int64_t first, int64_t count,
                          const ops::WeightEncoding& encoding, uint32_t* codes, uint32_t* sides);
  // The weights themselves, with the columns in their own order.
  absl::Status ReadValues(const WeightPart& part, int64_t first, int64_t count, float* out);

 private:
  absl::Status Repack(const WeightPart& part, int64_t first, int64_t count, Portion columns,
                      const ops::WeightEncoding& encoding, uint32_t* codes, uint32_t* sides);
  absl::Status LoadBand(const WeightPart& part, int64_t output);
  // Columns of some stored rows: those from `first` on, or with an `order`, those that it names
  // there.
  absl::Status ReadColumns(const StoredTensor& tensor, Portion rows, int64_t first, int64_t count,
                           const std::vector<int32_t>* order, void* out);

  const Checkpoint& checkpoint_;
  const WeightPart* part_ = nullptr;  // Whose band is held.
  int64_t band_first_ = 0;            // A multiple of 8 among the module's outputs.
  int64_t band_size_ = 0;
  std::vector<uint32_t> codes_;  // The band's columns of qweight.
  std::vector<uint32_t> sides_;  // [the band's outputs, groups]
  std::string stored_rows_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_CODE_READER_H_
