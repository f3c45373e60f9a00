#include "decode/engine/sequence.h"

#include <algorithm>
#include <cmath>

#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace {

ops::SamplingSettings SamplingFor(const Request& request, const GenerationDefaults& defaults) {
  const bool sample = defaults.sample || request.top_k || request.top_p;
  ops::SamplingSettings settings;
  settings.seed = request.seed;
  settings.temperature = request.temperature.value_or(sample ? defaults.temperature : 0);
  settings.top_k = request.top_k.value_or(defaults.top_k);
  settings.top_p = request.top_p.value_or(defaults.top_p);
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
  if (!(settings.top_p >= 0 && settings.top_p <= 1)) {
    return Error(Code::kInvalidArgument, "top_p is ", settings.top_p, ", but must be from 0 to 1");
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

}  // namespace

const char* FinishReasonName(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
      return "length";
    case FinishReason::kError:
      break;
  }
  return "error";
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

absl::Status NonFiniteLogits(DType dtype, size_t position) {
  return Error(Code::kNonFinite, "the model gave non-finite logits for position ", position, "; ",
               dtype == DType::kF16 ? "f16 overflows above 65504, so use dtype bf16 or f32"
                                    : "check its weights for NaN or infinity");
}

absl::StatusOr<Sequence> Sequence::Create(const Request& request, const Model& model,
                                          const std::optional<Tokenizer>& tokenizer) {
  REPRISE_RETURN_IF_ERROR(CheckLength(request, model));
  REPRISE_RETURN_IF_ERROR(CheckTokenIds(request.prompt_ids, model.config()));
  REPRISE_RETURN_IF_ERROR(CheckStops(request, tokenizer));
  Sequence sequence(request, model, tokenizer);
  REPRISE_RETURN_IF_ERROR(CheckSampling(sequence.sampling_));
  return sequence;
}

Sequence::Sequence(const Request& request, const Model& model,
                   const std::optional<Tokenizer>& tokenizer)
    : sampling_(SamplingFor(request, model.defaults())),
      max_tokens_(request.max_tokens),
      prompt_tokens_(request.prompt_ids.size()),
      dtype_(model.plan().dtype),
      stop_filter_(request.stop) {
  if (!request.ignore_eos) {
    end_tokens_ = request.end_tokens.empty() ? model.defaults().end_tokens : request.end_tokens;
  }
  if (!tokenizer) return;
  text_.emplace(*tokenizer, /*skip_special_tokens=*/true, request.prompt_ids);
  // Special tokens never reach the text, so a stop string that spells one stops at its id.
  for (const std::string& stop : request.stop) {
    const std::optional<int32_t> id = tokenizer->TokenToId(stop);
    if (id && tokenizer->Decode({*id}, /*skip_special_tokens=*/true).empty()) {
      end_tokens_.push_back(*id);
    }
  }
}

std::string Sequence::Accept(ops::SampledToken sampled) {
  if (sampled.token == ops::kFailedToken) {
    completion_.error = NonFiniteLogits(dtype_, prompt_tokens_ + completion_.token_ids.size());
    return Finish(FinishReason::kError);
  }
  completion_.token_ids.push_back(sampled.token);
  completion_.logprobs.push_back(sampled.logprob);
  if (std::count(end_tokens_.begin(), end_tokens_.end(), sampled.token) != 0) {
    return Finish(FinishReason::kStop);
  }
  std::string piece = text_ ? stop_filter_.Push(text_->Push(sampled.token)) : "";
  completion_.text += piece;
  if (stop_filter_.stopped() || static_cast<int64_t>(completion_.token_ids.size()) == max_tokens_) {
    piece += Finish(FinishReason::kLength);
  }
  return piece;
}

std::string Sequence::Finish(FinishReason reason) {
  std::string piece = text_ ? stop_filter_.Push(text_->Finish()) : "";
  piece += stop_filter_.Finish();
  completion_.text += piece;
  const bool stopped = stop_filter_.stopped() && reason != FinishReason::kError;
  completion_.finish_reason = stopped ? FinishReason::kStop : reason;
  finished_ = true;
  return piece;
}

}  // namespace reprise::decode
