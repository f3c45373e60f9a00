#include "decode/engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "decode/models/sizes.h"
#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace {

ops::SamplingSettings SamplingFor(const Request& request, const GenerationDefaults& defaults) {
  const bool sample = defaults.sample || request.top_k || request.top_p || request.min_p;
  ops::SamplingSettings settings;
  settings.seed = request.seed;
  settings.temperature = request.temperature.value_or(sample ? defaults.temperature : 0);
  settings.top_k = request.top_k.value_or(defaults.top_k);
  settings.top_p = request.top_p.value_or(defaults.top_p);
  settings.min_p = request.min_p.value_or(defaults.min_p);
  settings.repetition_penalty = request.repetition_penalty.value_or(defaults.repetition_penalty);
  settings.presence_penalty = request.presence_penalty;
  settings.frequency_penalty = request.frequency_penalty;
  return settings;
}

absl::Status CheckSampling(const ops::SamplingSettings& settings) {
  if (!std::isfinite(settings.temperature) || settings.temperature < 0) {
    return Error(Code::kInvalidArgument, "temperature is ", settings.temperature,
                 ", but must be finite and 0 or more");
  }
  if (settings.top_k < 0) {
    return Error(Code::kInvalidArgument, "top_k is ", settings.top_k, ", but must be 0 or more");
  }
  for (const auto& [name, share] :
       {std::pair{"top_p", settings.top_p}, {"min_p", settings.min_p}}) {
    if (share >= 0 && share <= 1) continue;
    return Error(Code::kInvalidArgument, name, " is ", share, ", but must be from 0 to 1");
  }
  if (!std::isfinite(settings.repetition_penalty) || settings.repetition_penalty <= 0) {
    return Error(Code::kInvalidArgument, "repetition_penalty is ", settings.repetition_penalty,
                 ", but must be finite and above 0");
  }
  if (!std::isfinite(settings.presence_penalty) || !std::isfinite(settings.frequency_penalty)) {
    return Error(Code::kInvalidArgument, "presence_penalty and frequency_penalty must be finite");
  }
  return absl::OkStatus();
}

absl::Status CheckLength(const Request& request, const Model& model) {
  const int64_t max_context = model.plan().max_context;
  const auto prompt = static_cast<int64_t>(request.prompt_ids.size());
  if (prompt == 0) return Error(Code::kInvalidArgument, "the prompt is empty; give it a token");
  if (request.max_tokens < 1) {
    return Error(Code::kInvalidArgument, "max_tokens is ", request.max_tokens,
                 ", but must be 1 or more");
  }
  if (request.max_tokens <= max_context - prompt) return absl::OkStatus();
  const bool can_grow = model.config().rope || max_context < model.config().context;
  return Error(Code::kInvalidArgument, "a prompt of ", prompt, " tokens and max_tokens of ",
               request.max_tokens, " do not fit max_context of ", max_context,
               can_grow ? "; shorten the prompt, lower max_tokens or raise max_context"
                        : ", which is this model's limit; shorten the prompt or lower max_tokens");
}

absl::Status CheckStops(const Request& request, const std::optional<Tokenizer>& tokenizer) {
  for (const std::string& stop : request.stop) {
    if (!tokenizer) return Error(Code::kInvalidArgument, "stop strings need a tokenizer");
    if (stop.empty() || ValidUtf8Length(stop) != stop.size()) {
      return Error(Code::kInvalidArgument, "a stop string must be valid UTF-8 and not empty");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTokenIds(absl::Span<const int32_t> ids, const ModelConfig& config) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= config.vocabulary) {
      return Error(Code::kInvalidArgument, "token id ", id,
                   " is outside the model's vocabulary; use ids from 0 to ", config.vocabulary - 1);
    }
  }
  return absl::OkStatus();
}

// With the cache to itself a sequence must fit, or no preemption could let it end.
absl::Status CheckCacheHolds(int64_t positions, const MemoryPlan& plan, const char* remedy) {
  if (PagesFor(positions) <= plan.kv_pages) return absl::OkStatus();
  return Error(Code::kOutOfMemory, "this needs ",
               PagesFor(positions) * kPageTokens * plan.kv_bytes_per_token,
               " bytes of KV cache, but kv_memory allows ", plan.kv_bytes, "; raise it, or ",
               remedy);
}

}  // namespace

const char* FinishReasonName(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
      return "length";
    case FinishReason::kCancelled:
      return "cancelled";
    case FinishReason::kError:
      break;
  }
  return "error";
}

absl::Status NonFiniteLogits(DType dtype, size_t position) {
  return Error(Code::kNonFinite, "the model gave non-finite logits for position ", position, "; ",
               dtype == DType::kF16 ? "f16 overflows above 65504, so use dtype bf16 or f32"
                                    : "check its weights for NaN or infinity");
}

Sequence::Sequence(std::vector<int32_t> tokens, int64_t prompt_tokens, int64_t positions,
                   const Model& model)
    : tokens_(std::move(tokens)),
      prompt_tokens_(prompt_tokens),
      positions_(positions),
      dtype_(model.plan().dtype),
      long_prompt_(PassesShortRope(model.config(), prompt_tokens)) {}

absl::StatusOr<Sequence> Sequence::Create(Request request, const Model& model,
                                          const std::optional<Tokenizer>& tokenizer) {
  const ops::SamplingSettings sampling = SamplingFor(request, model.defaults());
  REPRISE_RETURN_IF_ERROR(CheckLength(request, model));
  REPRISE_RETURN_IF_ERROR(CheckTokenIds(request.prompt_ids, model.config()));
  REPRISE_RETURN_IF_ERROR(
      Annotate(CheckTokenIds(request.end_tokens, model.config()), "end_tokens"));
  REPRISE_RETURN_IF_ERROR(CheckStops(request, tokenizer));
  REPRISE_RETURN_IF_ERROR(CheckSampling(sampling));
  const auto prompt = static_cast<int64_t>(request.prompt_ids.size());
  const int64_t positions = prompt + request.max_tokens - 1;
  REPRISE_RETURN_IF_ERROR(CheckCacheHolds(positions, model.plan(), "ask for fewer tokens"));

  Sequence sequence(std::move(request.prompt_ids), prompt, positions, model);
  sequence.sampling_ = sampling;
  if (!request.ignore_eos) {
    sequence.end_tokens_ =
        request.end_tokens.empty() ? model.defaults().end_tokens : request.end_tokens;
  }
  if (!tokenizer) return sequence;
  sequence.text_.emplace(*tokenizer, /*skip_special_tokens=*/true, sequence.tokens_);
  // Special tokens never reach the text, so a stop string that spells one stops at its id.
  for (const std::string& stop : request.stop) {
    const std::optional<int32_t> id = tokenizer->TokenToId(stop);
    if (id && tokenizer->Decode({*id}, /*skip_special_tokens=*/true).empty()) {
      sequence.end_tokens_.push_back(*id);
    }
  }
  sequence.stop_filter_ = StopFilter(std::move(request.stop));
  return sequence;
}

absl::StatusOr<Sequence> Sequence::ForScoring(absl::Span<const int32_t> tokens,
                                              const Model& model) {
  const auto positions = static_cast<int64_t>(tokens.size()) - 1;
  REPRISE_RETURN_IF_ERROR(CheckTokenIds(tokens, model.config()));
  REPRISE_RETURN_IF_ERROR(CheckCacheHolds(positions, model.plan(), "lower max_context"));
  Sequence sequence({tokens.begin(), tokens.end()}, positions, positions, model);
  sequence.scores_ = true;
  return sequence;
}

bool Sequence::penalised() const {
  return sampling_.repetition_penalty != 1 || sampling_.presence_penalty != 0 ||
         sampling_.frequency_penalty != 0;
}

int64_t Sequence::known_positions() const {
  return std::min(static_cast<int64_t>(tokens_.size()), positions_);
}

std::string Sequence::Accept(ops::SampledToken sampled) {
  if (sampled.token == ops::kFailedToken) {
    const absl::Status error = NonFiniteLogits(dtype_, tokens_.size());
    if (!penalised()) return Finish(FinishReason::kError, error);
    // The sampler fails in the same way when a penalty makes a logit overflow.
    return Finish(FinishReason::kError,
                  Error(Code::kNonFinite, error.message(), ", or use milder penalties"));
  }
  tokens_.push_back(sampled.token);
  completion_.token_ids.push_back(sampled.token);
  completion_.logprobs.push_back(sampled.logprob);
  if (std::count(end_tokens_.begin(), end_tokens_.end(), sampled.token) != 0) {
    return Finish(FinishReason::kStop);
  }
  std::string piece = text_ ? stop_filter_.Push(text_->Push(sampled.token)) : "";
  completion_.text += piece;
  if (stop_filter_.stopped() || static_cast<int64_t>(tokens_.size()) > positions_) {
    piece += Finish(FinishReason::kLength);
  }
  return piece;
}

void Sequence::AcceptScores(int64_t first, absl::Span<const float> logprobs) {
  // A preempted sequence starts again.
  completion_.logprobs.resize(first);
  completion_.logprobs.insert(completion_.logprobs.end(), logprobs.begin(), logprobs.end());
  if (static_cast<int64_t>(completion_.logprobs.size()) == positions_) {
    Finish(FinishReason::kLength);
  }
}

std::string Sequence::Finish(FinishReason reason, absl::Status error) {
  completion_.error = std::move(error);
  std::string piece = text_ ? stop_filter_.Push(text_->Finish()) : "";
  piece += stop_filter_.Finish();
  completion_.text += piece;
  const bool stopped = stop_filter_.stopped() && reason != FinishReason::kError;
  completion_.finish_reason = stopped ? FinishReason::kStop : reason;
  finished_ = true;
  return piece;
}

}  // namespace reprise::decode
