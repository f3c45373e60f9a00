// The device's side of decoding: the sequences' memory, each batch row's inputs, and step graphs.
#ifndef REPRISE_DECODE_ENGINE_BATCH_RUNNER_H_
#define REPRISE_DECODE_ENGINE_BATCH_RUNNER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "decode/models/decoder.h"
#include "reprise/event.h"
#include "reprise/graph_cache.h"
#include "reprise/ops/types.h"

namespace reprise::decode {

// What a row starts from.
struct RowStart {
  absl::Span<const int32_t> prompt;
  std::vector<int32_t> pages;  // Enough for all that the row will store, and no other row's.
  ops::SamplingSettings sampling;
};

// Step 0 samples from the prompts, and each later step feeds every row its own last token. The
// host only queues steps and reads their results: nothing is copied between them. It has no policy
// on which rows run, or for how long. Threads: one caller at a time.
class BatchRunner {
 public:
  // The most steps that may be queued and not yet read.
  static constexpr int64_t kRingSlots = 4;

  static absl::StatusOr<BatchRunner> Create(std::shared_ptr<const Decoder> decoder, GraphMode mode);

  // Replaces the batch, and queues the prompts and step 0.
  absl::Status Start(absl::Span<const RowStart> rows);
  absl::Status QueueStep();
  int64_t queued_steps() const { return queued_steps_; }
  // Steps queued from now on skip the row.
  absl::Status MaskRow(int64_t row);

  absl::Status WaitForStep(int64_t step) const;
  // After WaitForStep, for a row that was not masked before that step.
  ops::SampledToken Result(int64_t row, int64_t step) const;

  // Writes the log-probability of each token after the first, and blocks. Ends the batch.
  absl::Status Score(absl::Span<const int32_t> tokens, const std::vector<int32_t>& pages,
                     float* logprobs);

  absl::Status Drain() const { return stream_.Synchronize(); }
  GraphCacheStats graph_stats() const { return graphs_.stats(); }

 private:
  // Takes the position of a chunk's first token, and the chunk's rows of hidden state.
  using ChunkCallback = absl::FunctionRef<absl::Status(int64_t, const TensorView&)>;

  BatchRunner(std::shared_ptr<const Decoder> decoder, Stream stream, GraphMode mode);

  absl::Status AllocateState();
  absl::Status UploadPageTable(absl::Span<const RowStart> rows, int64_t bucket);
  absl::Status MakeRoomForPrefill(int64_t rows);
  // Uploads `tokens`, and runs the first `count` through the model on `row`'s pages and slot.
  absl::Status Prefill(int64_t row, absl::Span<const int32_t> tokens, int64_t count,
                       ChunkCallback on_chunk);
  absl::Status Step() const;
  absl::Status SampleRows() const;
  absl::Status EndStep();
  BufferView RingOnHost(int64_t step) const;
  TensorView BucketRows(const Tensor& tensor) const { return tensor.view().Slice(0, 0, bucket_); }

  std::shared_ptr<const Decoder> decoder_;
  Stream stream_;
  SequenceMemory memory_;
  Activations step_activations_;
  Activations prefill_activations_;  // Grows with the prompts, up to a chunk. No graph uses it.
  Tensor prompt_;                    // i32 [max_context + 1]
  Tensor counting_;        // i32 [max_context]: 0, 1, 2 and so on, the positions of any prompt.
  Tensor scoring_logits_;  // Absent until the first Score.

  // One row for each of max_batch.
  Tensor tokens_;
  Tensor positions_;
  Tensor page_table_;
  Tensor state_slots_;  // Each row has the slot of its own number.
  Tensor logits_;
  Buffer settings_;
  // SampledToken [max_batch, kRingSlots], which Sample writes. It is pinned if kernels can reach
  // pinned memory. Otherwise each step ends by copying it to one of kRingSlots pinned copies.
  Buffer ring_;
  Buffer ring_copies_;

  std::vector<Event> step_done_;  // By step % kRingSlots.
  GraphCache graphs_;
  int64_t bucket_ = 0;  // The batch, with padding rows.
  std::vector<int32_t> first_positions_;
  int64_t queued_steps_ = 0;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_BATCH_RUNNER_H_
