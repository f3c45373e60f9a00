// The decode loop: prefill, then one graph replay for each token.
#ifndef REPRISE_DECODE_GENERATOR_H_
#define REPRISE_DECODE_GENERATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "reprise/decode/model.h"
#include "reprise/decode/request.h"
#include "reprise/decode/tokenizer.h"
#include "reprise/graph_cache.h"
#include "reprise/status.h"

namespace reprise::decode {

struct GeneratorOptions {
  GraphMode graphs = GraphMode::kAuto;
  std::optional<Tokenizer> tokenizer;  // Without one there is no text, and no stop strings.
};

// Wall-clock times of one Generate call, up to the arrival of tokens on the host.
struct GenerationTiming {
  double prefill_tokens_per_s() const { return Rate(prompt_tokens, prefill_seconds); }
  double decode_tokens_per_s() const { return Rate(decode_tokens, decode_seconds); }
  static double Rate(int64_t tokens, double seconds) {
    return seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
  }

  int64_t prompt_tokens = 0;
  double prefill_seconds = 0;  // Until every request has its first token.
  int64_t decode_tokens = 0;   // Those after each request's first.
  double decode_seconds = 0;
};

struct Generation {
  std::vector<Completion> completions;  // In the order of the requests.
  GenerationTiming timing;
};

struct Scores {
  std::vector<float> logprobs;  // Of each token after the first.
  double perplexity = 0;        // exp(-mean(logprobs))
};

// Owns a stream, a KV cache and graphs, all of which are reused from call to call. Any number of
// generators may share a Model, and each keeps it alive.
// Threads: one caller at a time. Calls block, and return with no work left on the stream.
class Generator {
 public:
  // Receives a request's index and the next piece of its text, on the calling thread. Pieces are
  // valid UTF-8 and join to Completion::text. An error ends Generate with that error.
  using TextCallback = std::function<absl::Status(size_t request, absl::string_view text)>;

  static absl::StatusOr<Generator> Create(const Model& model, const GeneratorOptions& options = {});

  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  // Decodes the requests as one batch, in lockstep. A request that is invalid or beyond the model's
  // limits fails the call before any work. One whose logits are not finite ends alone, in kError.
  absl::StatusOr<Generation> Generate(absl::Span<const Request> requests,
                                      const TextCallback& on_text = {});

  // Scores every token after the first. The text is cut into windows of max_context tokens that do
  // not overlap, and each token predicts the next from its own window. kNonFinite if logits are.
  absl::StatusOr<Scores> Score(absl::Span<const int32_t> tokens);

  // Of decode steps, since Create.
  GraphCacheStats graph_stats() const;

 private:
  struct State;
  explicit Generator(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_GENERATOR_H_
