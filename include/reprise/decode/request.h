// One prompt to continue, and what comes of it.
#ifndef REPRISE_DECODE_REQUEST_H_
#define REPRISE_DECODE_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/status.h"

namespace reprise::decode {

// Settings left empty come from the model's GenerationDefaults.
struct Request {
  std::vector<int32_t> prompt_ids;
  int64_t max_tokens = 128;

  // Giving any of these three turns sampling on, except that temperature 0 is greedy.
  std::optional<float> temperature;
  std::optional<int64_t> top_k;  // 0 keeps every token.
  std::optional<float> top_p;
  uint64_t seed = 0;  // A draw depends on this and its position, never on other requests.

  std::vector<int32_t> end_tokens;
  bool ignore_eos = false;        // Go on past end tokens.
  std::vector<std::string> stop;  // Ends the output where one of these appears in its text.
};

enum class FinishReason { kStop, kLength, kError };

// "stop", "length" or "error".
const char* FinishReasonName(FinishReason reason);

struct Completion {
  // Ends with the end token, or with the token that completed a stop string, if there was one.
  std::vector<int32_t> token_ids;
  std::vector<float> logprobs;  // Of token_ids, before temperature, top-k and top-p.
  // Valid UTF-8, without special tokens, the end token or the stop string. Needs a tokenizer.
  std::string text;
  FinishReason finish_reason = FinishReason::kLength;
  absl::Status error;  // The cause of kError.
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_REQUEST_H_
