#include "decode/engine/blocking_call.h"

#include <chrono>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <string>
#include <utility>

namespace reprise::decode {
namespace {

using Clock = std::chrono::steady_clock;

class BlockingCall {
 public:
  BlockingCall(DecodeLoop& loop, const Engine::TextCallback& on_text)
      : loop_(loop), on_text_(on_text) {}

  absl::StatusOr<Generation> Run(std::vector<absl::StatusOr<Sequence>> sequences) {
    generation_.completions.resize(sequences.size());
    begun_.resize(sequences.size());
    std::vector<JobRef> jobs;
    for (size_t index = 0; index < sequences.size(); ++index) {
      if (!sequences[index].ok()) {
        generation_.completions[index].finish_reason = FinishReason::kError;
        generation_.completions[index].error = sequences[index].status();
        continue;
      }
      generation_.timing.prompt_tokens += sequences[index]->prompt_tokens();
      jobs.push_back(
          std::make_shared<Job>(*std::move(sequences[index]),
                                [this, index](const Update& update) { Listen(index, update); }));
    }
    count_ = unbegun_ = unended_ = static_cast<int64_t>(jobs.size());
    REPRISE_ASSIGN_OR_RETURN(first_id_,
                             loop_.Add(std::move(jobs), std::numeric_limits<int64_t>::max()));
    while (const std::optional<std::vector<Piece>> pieces = AwaitText()) {
      for (const auto& [index, text] : *pieces) REPRISE_RETURN_IF_ERROR(on_text_(index, text));
    }
    return std::move(generation_);
  }

  // The listeners point here, so a call that ends early must cancel its jobs and wait for them.
  ~BlockingCall() {
    if (first_id_ == 0) return;
    std::unique_lock lock(mutex_);
    for (int64_t index = 0; unended_ > 0 && index < count_; ++index) {
      loop_.Cancel(first_id_ + index);
    }
    news_.wait(lock, [&] { return unended_ == 0; });
  }

 private:
  using Piece = std::pair<size_t, std::string>;

  void Listen(size_t index, const Update& update) {
    const std::lock_guard lock(mutex_);
    GenerationTiming& timing = generation_.timing;
    if (unbegun_ == 0 && update.token_id) ++timing.decode_tokens;
    if (!begun_[index]) {
      begun_[index] = true;
      if (--unbegun_ == 0) timing.prefill_seconds = Elapsed();
    }
    if (on_text_ && !update.text.empty()) pieces_.emplace_back(index, update.text);
    if (update.completion != nullptr) {
      generation_.completions[index] = *update.completion;
      if (--unended_ == 0) timing.decode_seconds = Elapsed() - timing.prefill_seconds;
    }
    if (unended_ == 0 || !pieces_.empty()) news_.notify_one();
  }

  // Nothing, once all have ended and their text has been taken.
  std::optional<std::vector<Piece>> AwaitText() {
    std::unique_lock lock(mutex_);
    news_.wait(lock, [&] { return unended_ == 0 || !pieces_.empty(); });
    if (pieces_.empty()) return std::nullopt;
    return std::exchange(pieces_, {});
  }

  double Elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  DecodeLoop& loop_;
  const Engine::TextCallback& on_text_;
  const Clock::time_point start_ = Clock::now();
  RequestId first_id_ = 0;
  int64_t count_ = 0;

  std::mutex mutex_;
  std::condition_variable news_;
  Generation generation_;
  std::vector<bool> begun_;
  std::vector<Piece> pieces_;
  int64_t unbegun_ = 0;
  int64_t unended_ = 0;
};

}  // namespace

absl::StatusOr<Generation> RunToEnd(DecodeLoop& loop,
                                    std::vector<absl::StatusOr<Sequence>> sequences,
                                    const Engine::TextCallback& on_text) {
  if (loop.IsOwnThread()) {
    return Error(Code::kInvalidArgument,
                 "a listener cannot wait for the engine that is calling it; use Submit");
  }
  return BlockingCall(loop, on_text).Run(std::move(sequences));
}

}  // namespace reprise::decode
