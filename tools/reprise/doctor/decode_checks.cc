// Checks that decode a small Llama with random weights.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "doctor/checks.h"
#include "reprise/decode.h"

namespace reprise::tool::doctor {
namespace {

absl::StatusOr<decode::Model> SmallModel(Device device, DType dtype) {
  decode::ModelOptions options;
  options.dtype = dtype;
  options.max_batch = 1;
  options.max_context = 2 * decode::kPageTokens;
  // Family, vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size, context.
  return decode::Model::Random(device, {"llama", 67, 64, 32, 2, 2, 1, 32, 64}, options);
}

// Random draws, because greedy decoding of random weights soon repeats one token.
decode::Request SmallRequest(int64_t tokens) {
  decode::Request request;
  request.prompt_ids = {5, 66, 0, 31, 17};
  request.max_tokens = tokens;
  request.temperature = 1;
  return request;
}

absl::StatusOr<decode::Generation> GenerateAll(decode::Engine& engine,
                                               const decode::Request& request) {
  REPRISE_ASSIGN_OR_RETURN(decode::Generation generation, engine.Generate({request}));
  const decode::Completion& completion = generation.completions[0];
  REPRISE_RETURN_IF_ERROR(completion.error);
  if (static_cast<int64_t>(completion.token_ids.size()) == request.max_tokens) return generation;
  return Error(Code::kInternal, "it stopped after ", completion.token_ids.size(), " tokens");
}

absl::StatusOr<decode::Completion> Complete(const decode::Model& model, GraphMode graphs,
                                            const decode::Request& request) {
  REPRISE_ASSIGN_OR_RETURN(auto engine, decode::Engine::Create(model, {graphs, {}}));
  REPRISE_ASSIGN_OR_RETURN(const decode::Generation generation, GenerateAll(engine, request));
  return generation.completions[0];
}

// The CPU scores the device's own tokens, so that a near tie cannot send the two different ways.
absl::Status CheckDecode(Device device, DType dtype, double tolerance, Json& record) {
  const decode::Request request = SmallRequest(6);
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model, SmallModel(device, dtype));
  REPRISE_ASSIGN_OR_RETURN(const auto eager, Complete(model, GraphMode::kOff, request));

  REPRISE_ASSIGN_OR_RETURN(const Device cpu, Device::Open("cpu"));
  REPRISE_ASSIGN_OR_RETURN(const decode::Model reference, SmallModel(cpu, dtype));
  REPRISE_ASSIGN_OR_RETURN(auto scorer, decode::Engine::Create(reference));
  std::vector<int32_t> tokens = request.prompt_ids;
  tokens.insert(tokens.end(), eager.token_ids.begin(), eager.token_ids.end());
  REPRISE_ASSIGN_OR_RETURN(const decode::Scores scores, scorer.Score(tokens));
  double largest = 0;
  for (size_t i = 0; i < eager.logprobs.size(); ++i) {
    const float expected = scores.logprobs[request.prompt_ids.size() - 1 + i];
    const double error = std::abs(eager.logprobs[i] - expected);
    if (!(error <= tolerance)) {
      return Error(Code::kInternal, "token ", i, " has log-probability ", eager.logprobs[i],
                   ", and the CPU gives ", expected);
    }
    largest = std::max(largest, error);
  }
  record["largest_error"] = largest;
  if (!device.Supports(Feature::kGraphs)) return absl::OkStatus();

  REPRISE_ASSIGN_OR_RETURN(const auto replayed, Complete(model, GraphMode::kOn, request));
  if (replayed.token_ids == eager.token_ids && replayed.logprobs == eager.logprobs) {
    return absl::OkStatus();
  }
  return Error(Code::kInternal, "replay gives other tokens or log-probabilities than eager");
}

// The best of as many runs as fit in a moment.
absl::StatusOr<double> DecodeRate(const decode::Model& model, GraphMode graphs) {
  constexpr double kSeconds = 0.05;
  REPRISE_ASSIGN_OR_RETURN(auto engine, decode::Engine::Create(model, {graphs, {}}));
  REPRISE_ASSIGN_OR_RETURN(const auto warm_up, GenerateAll(engine, SmallRequest(4)));
  // Runs are long, so that their start counts for little, unless the device is very slow.
  const auto tokens =
      static_cast<int64_t>(std::clamp(kSeconds * warm_up.timing.decode_tokens_per_s(), 4.0, 48.0));
  double best = 0;
  for (double seconds = 0; seconds < kSeconds;) {
    REPRISE_ASSIGN_OR_RETURN(const auto run, GenerateAll(engine, SmallRequest(tokens)));
    best = std::max(best, run.timing.decode_tokens_per_s());
    seconds += run.timing.prefill_seconds + run.timing.decode_seconds;
  }
  return best;
}

absl::Status TimeReplay(StreamView stream, Json& record) {
  if (!stream.device().Supports(Feature::kGraphs)) return Skip(record, "the device has no graphs");
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model, SmallModel(stream.device(), DType::kF16));
  REPRISE_ASSIGN_OR_RETURN(const double eager, DecodeRate(model, GraphMode::kOff));
  REPRISE_ASSIGN_OR_RETURN(const double replay, DecodeRate(model, GraphMode::kOn));
  record.update({{"eager_tokens_per_s", eager},
                 {"replay_tokens_per_s", replay},
                 {"detail", absl::StrFormat("replay %.0f tokens/s, eager %.0f: %.2f times as fast",
                                            replay, eager, replay / eager)}});
  return absl::OkStatus();
}

}  // namespace

void AddDecodeChecks(std::vector<Check>& checks) {
  const auto add = [&](DType dtype, double tolerance) {
    checks.push_back(
        {absl::StrCat("decode/", DTypeName(dtype)), [=](StreamView stream, Json& record) {
           return CheckDecode(stream.device(), dtype, tolerance, record);
         }});
  };
  add(DType::kF32, 1e-4);
  add(DType::kBf16, 1e-2);
  checks.push_back({"decode/replay against eager", TimeReplay});
}

}  // namespace reprise::tool::doctor
