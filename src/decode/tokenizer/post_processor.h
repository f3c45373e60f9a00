// The "post_processor" of tokenizer.json: the special tokens that go around a text.
#ifndef REPRISE_DECODE_TOKENIZER_POST_PROCESSOR_H_
#define REPRISE_DECODE_TOKENIZER_POST_PROCESSOR_H_

#include <cstdint>
#include <vector>

#include "decode/checkpoint/json.h"
#include "reprise/status.h"

namespace reprise::decode {

struct PostProcessor {
  // Understands TemplateProcessing, and ByteLevel, which changes no id.
  static absl::StatusOr<PostProcessor> Parse(const Json& tokenizer);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_POST_PROCESSOR_H_
