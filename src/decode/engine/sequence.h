// The host's side of one request: its settings, its output so far, and when it ends.
#ifndef REPRISE_DECODE_ENGINE_SEQUENCE_H_
#define REPRISE_DECODE_ENGINE_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "decode/engine/stop_filter.h"
#include "reprise/decode/model.h"
#include "reprise/decode/request.h"
#include "reprise/decode/tokenizer.h"
#include "reprise/ops/types.h"

namespace reprise::decode {

absl::Status CheckTokenIds(absl::Span<const int32_t> ids, const ModelConfig& config);

// kNonFinite, with what to do about it.
absl::Status NonFiniteLogits(DType dtype, size_t position);

class Sequence {
 public:
  // Checks the request against the model, and fills in its defaults.
  static absl::StatusOr<Sequence> Create(const Request& request, const Model& model,
                                         const std::optional<Tokenizer>& tokenizer);

  const ops::SamplingSettings& sampling() const { return sampling_; }
  int64_t max_tokens() const { return max_tokens_; }
  bool finished() const { return finished_; }

  // Takes the next token, which may finish the sequence, and returns the text that is now certain.
  std::string Accept(ops::SampledToken sampled);

  Completion TakeCompletion() { return std::move(completion_); }

 private:
  Sequence(const Request& request, const Model& model, const std::optional<Tokenizer>& tokenizer);

  std::string Finish(FinishReason reason);

  ops::SamplingSettings sampling_;
  int64_t max_tokens_;
  size_t prompt_tokens_;
  DType dtype_;
  std::vector<int32_t> end_tokens_;
  std::optional<TextStream> text_;
  StopFilter stop_filter_;
  Completion completion_;
  bool finished_ = false;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_SEQUENCE_H_
