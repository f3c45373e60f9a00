// Runs the scheduler's passes on every rank of a split model, or on the one device of a whole one.
#ifndef REPRISE_DECODE_ENGINE_RANK_RUNNER_H_
#define REPRISE_DECODE_ENGINE_RANK_RUNNER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "decode/engine/pass_order.h"
#include "decode/engine/pass_runner.h"

namespace reprise::decode {

// Rank 0 sends each pass to the others, which have no scheduler, and all then run it alike. Every
// rank has all the logits and draws the same tokens, so none is sent. An error on any rank leaves
// them out of step, and so fails the group. Threads: one caller at a time.
class RankRunner {
 public:
  // Collective for a split model, where rank 0's options hold for all.
  static absl::StatusOr<std::unique_ptr<RankRunner>> Create(
      const std::shared_ptr<const Decoder>& decoder, EngineOptions options);

  RankRunner(PassRunner runner, const comm::Communicator* ranks, std::shared_ptr<void> claim)
      : claim_(std::move(claim)), runner_(std::move(runner)), ranks_(ranks) {}
  RankRunner(const RankRunner&) = delete;
  RankRunner& operator=(const RankRunner&) = delete;
  // Rank 0 dismisses the others, which follow it until then.
  ~RankRunner();

  bool leads() const { return ranks_ == nullptr || ranks_->rank() == 0; }
  const PassRunner& runner() const { return runner_; }

  // For the one that leads, as in PassRunner.
  absl::Status Queue(const Pass& pass);
  absl::StatusOr<absl::Span<const ops::SampledToken>> Read();
  void Abandon();

  // For the others. Blocks until they are dismissed, and gives the same result from then on.
  absl::Status Follow();

 private:
  // With no order, the message dismisses the others.
  absl::Status Send(const PassOrder* order);
  absl::Status ObeyUntilDismissed();
  absl::Status InStep(absl::FunctionRef<absl::Status()> work) const;

  std::shared_ptr<void> claim_;
  PassRunner runner_;
  const comm::Communicator* const ranks_;  // Null for a whole model. The runner keeps it alive.
  PassOrder order_;
  std::vector<int32_t> message_;
  // Each message has rank 0's, which shows a rank whose tokens have strayed.
  uint32_t passes_read_ = 0;
  uint32_t token_digest_ = 0;
  std::optional<absl::Status> followed_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_RANK_RUNNER_H_
