#include "reprise/decode/generator.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <utility>

#include "decode/engine/batch_runner.h"
#include "decode/engine/sequence.h"
#include "decode/models/memory_plan.h"

namespace reprise::decode {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Hands out the KV cache's pages in order, for one call.
class PageCursor {
 public:
  explicit PageCursor(const MemoryPlan& plan) : plan_(plan) {}

  std::vector<int32_t> Take(int64_t tokens) {
    std::vector<int32_t> pages(PagesFor(tokens));
    std::iota(pages.begin(), pages.end(), taken_);
    taken_ += static_cast<int32_t>(pages.size());
    return pages;
  }

  // An error if more pages were taken than there are.
  absl::Status Check(const char* remedy) const {
    if (taken_ <= plan_.kv_pages) return absl::OkStatus();
    return Error(Code::kOutOfMemory, "this needs ", taken_ * kPageTokens * plan_.kv_bytes_per_token,
                 " bytes of KV cache, but kv_memory allows ", plan_.kv_bytes, "; raise it, or ",
                 remedy);
  }

 private:
  const MemoryPlan& plan_;
  int32_t taken_ = 0;
};

// Decodes one batch until its last row has finished.
class LockstepLoop {
 public:
  LockstepLoop(BatchRunner& runner, std::vector<Sequence>& sequences, Device device,
               const Generator::TextCallback& on_text)
      : runner_(runner),
        sequences_(sequences),
        on_text_(on_text),
        masked_(sequences.size()),
        unfinished_(sequences.size()),
        // Steps past the last token are wasted, which costs a CPU far more than a late launch.
        lookahead_(device.Supports(Feature::kHostAddressable) ? 1 : 2) {}

  absl::Status Run(absl::Span<const RowStart> rows, GenerationTiming& timing) {
    const Clock::time_point start = Clock::now();
    REPRISE_RETURN_IF_ERROR(runner_.Start(rows));
    // Nothing is queued ahead yet, so that first tokens never wait for a capture.
    REPRISE_RETURN_IF_ERROR(runner_.WaitForStep(0));
    timing.prefill_seconds = SecondsSince(start);
    REPRISE_RETURN_IF_ERROR(Deliver(0));
    for (int64_t step = 1; unfinished_ > 0; ++step) {
      REPRISE_RETURN_IF_ERROR(QueueThrough(step + lookahead_));
      REPRISE_RETURN_IF_ERROR(runner_.WaitForStep(step));
      REPRISE_RETURN_IF_ERROR(Deliver(step));
    }
    timing.decode_seconds = SecondsSince(start) - timing.prefill_seconds;
    return absl::OkStatus();
  }

 private:
  absl::Status QueueThrough(int64_t last_step) {
    while (runner_.queued_steps() <= last_step) {
      // A row is masked before the step that would pass max_tokens, however late the host reads.
      const auto runs = [&](const Sequence& sequence) {
        return !sequence.finished() && runner_.queued_steps() < sequence.max_tokens();
      };
      if (std::none_of(sequences_.begin(), sequences_.end(), runs)) break;
      for (size_t row = 0; row < sequences_.size(); ++row) {
        if (masked_[row] || runs(sequences_[row])) continue;
        masked_[row] = true;
        REPRISE_RETURN_IF_ERROR(runner_.MaskRow(static_cast<int64_t>(row)));
      }
      REPRISE_RETURN_IF_ERROR(runner_.QueueStep());
    }
    return absl::OkStatus();
  }

  absl::Status Deliver(int64_t step) {
    for (size_t row = 0; row < sequences_.size(); ++row) {
      Sequence& sequence = sequences_[row];
      if (sequence.finished()) continue;
      const std::string text = sequence.Accept(runner_.Result(static_cast<int64_t>(row), step));
      if (sequence.finished()) --unfinished_;
      if (on_text_ && !text.empty()) REPRISE_RETURN_IF_ERROR(on_text_(row, text));
    }
    return absl::OkStatus();
  }

  BatchRunner& runner_;
  std::vector<Sequence>& sequences_;
  const Generator::TextCallback& on_text_;
  std::vector<bool> masked_;
  size_t unfinished_;
  int64_t lookahead_;  // Steps queued beyond the one being read; less than the ring's slots.
};

}  // namespace

struct Generator::State {
  Model model;
  std::optional<Tokenizer> tokenizer;
  BatchRunner runner;
};

Generator::Generator(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

absl::StatusOr<Generator> Generator::Create(const Model& model, const GeneratorOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(BatchRunner runner, BatchRunner::Create(model.decoder_, options.graphs));
  return Generator(std::make_unique<State>(State{model, options.tokenizer, std::move(runner)}));
}

absl::StatusOr<Generation> Generator::Generate(absl::Span<const Request> requests,
                                               const TextCallback& on_text) {
  const Model& model = state_->model;
  if (static_cast<int64_t>(requests.size()) > model.plan().max_batch) {
    return Error(Code::kInvalidArgument, requests.size(), " requests are more than max_batch of ",
                 model.plan().max_batch, "; send fewer at once, or raise it");
  }
  Generation generation;
  if (requests.empty()) return generation;

  std::vector<Sequence> sequences;
  std::vector<RowStart> rows;
  PageCursor pages(model.plan());
  for (const Request& request : requests) {
    absl::StatusOr<Sequence> sequence = Sequence::Create(request, model, state_->tokenizer);
    if (!sequence.ok()) {
      if (requests.size() == 1) return sequence.status();
      return Annotate(sequence.status(), absl::StrCat("request ", rows.size()));
    }
    const auto prompt_tokens = static_cast<int64_t>(request.prompt_ids.size());
    generation.timing.prompt_tokens += prompt_tokens;
    // The last token is never fed back, so it takes no place in the cache.
    rows.push_back({request.prompt_ids, pages.Take(prompt_tokens + request.max_tokens - 1),
                    sequence->sampling()});
    sequences.push_back(*std::move(sequence));
  }
  REPRISE_RETURN_IF_ERROR(pages.Check("ask for fewer tokens"));

  absl::Status status =
      LockstepLoop(state_->runner, sequences, model.device(), on_text).Run(rows, generation.timing);
  status.Update(state_->runner.Drain());
  REPRISE_RETURN_IF_ERROR(status);
  for (Sequence& sequence : sequences) {
    const Completion& completion = generation.completions.emplace_back(sequence.TakeCompletion());
    generation.timing.decode_tokens +=
        std::max<int64_t>(static_cast<int64_t>(completion.token_ids.size()) - 1, 0);
  }
  return generation;
}

absl::StatusOr<Scores> Generator::Score(absl::Span<const int32_t> tokens) {
  const MemoryPlan& plan = state_->model.plan();
  if (tokens.size() < 2) {
    return Error(Code::kInvalidArgument, "perplexity needs at least 2 tokens, but the text has ",
                 tokens.size());
  }
  REPRISE_RETURN_IF_ERROR(CheckTokenIds(tokens, state_->model.config()));
  Scores scores;
  scores.logprobs.resize(tokens.size() - 1);
  const size_t window = std::min<size_t>(plan.max_context, scores.logprobs.size());
  PageCursor cursor(plan);
  const std::vector<int32_t> pages = cursor.Take(static_cast<int64_t>(window));
  REPRISE_RETURN_IF_ERROR(cursor.Check("lower max_context"));

  double sum = 0;
  for (size_t index = 0; index < scores.logprobs.size(); ++index) {
    if (index % window == 0) {
      REPRISE_RETURN_IF_ERROR(
          state_->runner.Score(tokens.subspan(index, window + 1), pages, &scores.logprobs[index]));
    }
    if (!std::isfinite(scores.logprobs[index])) return NonFiniteLogits(plan.dtype, index + 1);
    sum += scores.logprobs[index];
  }
  scores.perplexity = std::exp(-sum / static_cast<double>(scores.logprobs.size()));
  return scores;
}

GraphCacheStats Generator::graph_stats() const { return state_->runner.graph_stats(); }

}  // namespace reprise::decode
