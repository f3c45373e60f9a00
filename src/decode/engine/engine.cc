#include "reprise/decode/engine.h"

#include <cmath>
#include <optional>
#include <system_error>
#include <utility>

#include "decode/engine/blocking_call.h"
#include "decode/engine/decode_loop.h"

namespace reprise::decode {

struct Engine::State {
  State(Model own_model, EngineOptions own_options, std::unique_ptr<RankRunner> own_runner)
      : model(std::move(own_model)),
        options(std::move(own_options)),
        runner(std::move(own_runner)) {
    if (runner->leads()) loop.emplace(model, options, *runner);
  }

  absl::Status CheckLeads() const {
    if (loop.has_value()) return absl::OkStatus();
    return Error(Code::kInvalidArgument, "only rank 0 takes requests; call Follow on the others");
  }

  // Listeners may still call the engine as their requests end, so it stays whole until they have.
  static void Stop(std::unique_ptr<State>& state) {
    if (state == nullptr || !state->loop.has_value()) return;
    DecodeLoop& own_loop = *state->loop;
    if (own_loop.IsOwnThread()) return own_loop.StopLater(std::move(state));
    own_loop.Stop();
  }

  const Model model;
  const EngineOptions options;
  const std::unique_ptr<RankRunner> runner;
  std::optional<DecodeLoop> loop;  // Absent on a rank that follows.
};

Engine::Engine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Engine::Engine(Engine&& other) noexcept = default;

Engine& Engine::operator=(Engine&& other) noexcept {
  if (this == &other) return *this;
  State::Stop(state_);
  state_ = std::move(other.state_);
  return *this;
}

Engine::~Engine() { State::Stop(state_); }

absl::StatusOr<Engine> Engine::Create(const Model& model, const EngineOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(auto runner, RankRunner::Create(model.decoder_, options));
  // Checked only now, so that the other ranks are dismissed and not left waiting.
  if (runner->leads() && options.max_requests < 1) {
    return Error(Code::kInvalidArgument, "max_requests is ", options.max_requests,
                 ", but must be 1 or more");
  }
  try {
    return Engine(std::make_unique<State>(model, options, std::move(runner)));
  } catch (const std::system_error& error) {
    return Error(Code::kUnavailable, "cannot start the engine's thread: ", error.what());
  }
}

absl::StatusOr<RequestId> Engine::Submit(Request request, Listener listener) {
  REPRISE_RETURN_IF_ERROR(state_->CheckLeads());
  if (!listener) return Error(Code::kInvalidArgument, "the listener is empty; give a function");
  REPRISE_ASSIGN_OR_RETURN(Sequence sequence, Sequence::Create(std::move(request), state_->model,
                                                               state_->options.tokenizer));
  return state_->loop->Add({std::make_shared<Job>(std::move(sequence), std::move(listener))},
                           state_->options.max_requests);
}

void Engine::Cancel(RequestId id) {
  if (state_->loop.has_value()) state_->loop->Cancel(id);
}

absl::StatusOr<Generation> Engine::Generate(absl::Span<const Request> requests,
                                            const TextCallback& on_text) {
  REPRISE_RETURN_IF_ERROR(state_->CheckLeads());
  std::vector<absl::StatusOr<Sequence>> sequences;
  sequences.reserve(requests.size());
  for (const Request& request : requests) {
    sequences.push_back(Sequence::Create(request, state_->model, state_->options.tokenizer));
  }
  return RunToEnd(*state_->loop, std::move(sequences), on_text);
}

absl::StatusOr<Scores> Engine::Score(absl::Span<const int32_t> tokens) {
  REPRISE_RETURN_IF_ERROR(state_->CheckLeads());
  const Model& model = state_->model;
  if (tokens.size() < 2) {
    return Error(Code::kInvalidArgument, "perplexity needs at least 2 tokens, but the text has ",
                 tokens.size());
  }
  const size_t window = model.plan().max_context;
  std::vector<absl::StatusOr<Sequence>> windows;
  for (size_t first = 0; first + 1 < tokens.size(); first += window) {
    windows.push_back(Sequence::ForScoring(tokens.subspan(first, window + 1), model));
    REPRISE_RETURN_IF_ERROR(windows.back().status());
  }
  REPRISE_ASSIGN_OR_RETURN(const Generation scored,
                           RunToEnd(*state_->loop, std::move(windows), {}));

  Scores scores;
  double sum = 0;
  for (const Completion& completion : scored.completions) {
    REPRISE_RETURN_IF_ERROR(completion.error);
    if (completion.finish_reason == FinishReason::kCancelled) {
      return Error(Code::kUnavailable, "scoring was cancelled");
    }
    for (const float logprob : completion.logprobs) {
      scores.logprobs.push_back(logprob);
      if (!std::isfinite(logprob)) {
        return NonFiniteLogits(model.plan().dtype, scores.logprobs.size());
      }
      sum += logprob;
    }
  }
  scores.perplexity = std::exp(-sum / static_cast<double>(scores.logprobs.size()));
  return scores;
}

absl::Status Engine::Follow() {
  if (!state_->loop.has_value()) return state_->runner->Follow();
  return Error(Code::kInvalidArgument, "Follow is for the ranks of a split model other than 0");
}

EngineStats Engine::stats() const {
  return state_->loop.has_value() ? state_->loop->stats() : EngineStats();
}

}  // namespace reprise::decode
