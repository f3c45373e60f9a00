// One prompt to continue, and what comes of it.
#ifndef REPRISE_DECODE_REQUEST_H_
#define REPRISE_DECODE_REQUEST_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "reprise/status.h"

namespace reprise::decode {

// Settings left empty come from the model's GenerationDefaults.
struct Request {
  std::vector<int32_t> prompt_ids;
  int64_t max_tokens = 128;

  // Giving any of these four turns sampling on, except that temperature 0 is greedy.
  std::optional<float> temperature;
  std::optional<int64_t> top_k;  // 0 keeps every token.
  std::optional<float> top_p;
  std::optional<float> min_p;
  uint64_t seed = 0;  // A draw depends on this and its position, never on other requests.

  // They apply to greedy decoding too. reprise/ops/penalties.h defines them.
  std::optional<float> repetition_penalty;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  std::vector<int32_t> end_tokens;
  bool ignore_eos = false;        // Go on past end tokens.
  std::vector<std::string> stop;  // Ends the output where one of these appears in its text.
};

enum class FinishReason { kStop, kLength, kCancelled, kError };

// "stop", "length", "cancelled" or "error".
const char* FinishReasonName(FinishReason reason);

struct Completion {
  // Ends with the end token, or with the token that completed a stop string, if there was one.
  std::vector<int32_t> token_ids;
  std::vector<float> logprobs;  // Of token_ids, before penalties, temperature and filters.
  // Valid UTF-8, without special tokens, the end token or the stop string. Needs a tokenizer.
  std::string text;
  FinishReason finish_reason = FinishReason::kLength;
  absl::Status error;  // The cause of kError.
};

using RequestId = int64_t;  // Above 0, and never used twice by one Engine.

// A request's next token, its end, or both. What it points to lasts until the listener returns.
struct Update {
  RequestId id = 0;
  std::optional<int32_t> token_id;  // Absent if the request was cancelled or has failed.
  float logprob = 0;
  // The text that is now certain. The pieces are valid UTF-8, and join to Completion::text.
  absl::string_view text;
  const Completion* completion = nullptr;  // Set in the last update, and only then.
};

// Runs on the engine's thread, possibly before Submit has returned. It may call Submit, Cancel and
// stats. Every request waits for as long as it blocks. If it throws, its request ends in kError,
// unless it has ended.
using Listener = std::function<void(const Update&)>;

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_REQUEST_H_
