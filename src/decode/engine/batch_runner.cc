#include "decode/engine/batch_runner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "decode/models/memory_plan.h"
#include "decode/models/sizes.h"
#include "reprise/copy.h"
#include "reprise/ops/sample.h"
#include "reprise/pool.h"

namespace reprise::decode {
namespace {

constexpr int32_t kPaddingRow = -1;

// 1, 2, 4, and then multiples of 8, so that few graphs serve every batch size.
int64_t BucketFor(int64_t rows) {
  if (rows <= 2) return rows;
  return rows <= 4 ? 4 : (rows + 7) / 8 * 8;
}

template <class Values>
absl::Status UploadToStart(StreamView stream, BufferView target, const Values& values) {
  return Upload(stream, target.Slice(0, values.size() * sizeof(values[0])), values.data());
}

// 0, 1, 2 and so on.
absl::StatusOr<Tensor> MakeCounting(StreamView stream, int64_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  REPRISE_ASSIGN_OR_RETURN(Tensor counting, Tensor::Allocate(stream, DType::kI32, {count}));
  REPRISE_RETURN_IF_ERROR(UploadToStart(stream, counting.memory(), values));
  return counting;
}

GraphCacheOptions CacheOptions(GraphMode mode) {
  GraphCacheOptions options;
  options.mode = mode;
  return options;
}

}  // namespace

BatchRunner::BatchRunner(std::shared_ptr<const Decoder> decoder, Stream stream, GraphMode mode)
    : decoder_(std::move(decoder)), stream_(std::move(stream)), graphs_(CacheOptions(mode)) {}

absl::StatusOr<BatchRunner> BatchRunner::Create(std::shared_ptr<const Decoder> decoder,
                                                GraphMode mode) {
  REPRISE_ASSIGN_OR_RETURN(Stream stream, Stream::Create(decoder->device()));
  BatchRunner runner(std::move(decoder), std::move(stream), mode);
  REPRISE_RETURN_IF_ERROR(runner.AllocateState());
  return runner;
}

absl::Status BatchRunner::AllocateState() {
  const MemoryPlan& plan = decoder_->plan();
  const int64_t rows = plan.max_batch;
  const auto integers = [&](Dims shape) { return Tensor::Allocate(stream_, DType::kI32, shape); };
  REPRISE_RETURN_IF_ERROR(
      stream_.device().pool().Reserve(GeneratorPackedBytes(decoder_->config(), plan)));
  REPRISE_ASSIGN_OR_RETURN(memory_, decoder_->AllocateSequenceMemory(stream_));
  REPRISE_ASSIGN_OR_RETURN(step_activations_, decoder_->AllocateActivations(stream_, rows));
  REPRISE_ASSIGN_OR_RETURN(prompt_, integers({plan.max_context + 1}));
  REPRISE_ASSIGN_OR_RETURN(counting_, MakeCounting(stream_, plan.max_context));
  REPRISE_ASSIGN_OR_RETURN(state_slots_, MakeCounting(stream_, rows));
  REPRISE_ASSIGN_OR_RETURN(tokens_, integers({rows}));
  REPRISE_ASSIGN_OR_RETURN(positions_, integers({rows}));
  REPRISE_ASSIGN_OR_RETURN(page_table_, integers({rows, PagesFor(plan.max_context)}));
  REPRISE_ASSIGN_OR_RETURN(
      logits_, Tensor::Allocate(stream_, DType::kF32, {rows, decoder_->config().vocabulary}));
  REPRISE_ASSIGN_OR_RETURN(settings_,
                           Buffer::Allocate(stream_, rows * sizeof(ops::SamplingSettings)));
  const size_t ring_bytes = rows * kRingSlots * sizeof(ops::SampledToken);
  if (stream_.device().Supports(Feature::kMappedPinnedMemory)) {
    REPRISE_ASSIGN_OR_RETURN(ring_, Buffer::AllocatePinned(stream_.device(), ring_bytes));
  } else {
    REPRISE_ASSIGN_OR_RETURN(ring_, Buffer::Allocate(stream_, ring_bytes));
    REPRISE_ASSIGN_OR_RETURN(ring_copies_,
                             Buffer::AllocatePinned(stream_.device(), kRingSlots * ring_bytes));
  }
  for (int64_t slot = 0; slot < kRingSlots; ++slot) {
    REPRISE_ASSIGN_OR_RETURN(Event event, Event::Create(stream_.device()));
    step_done_.push_back(std::move(event));
  }
  return absl::OkStatus();
}

absl::Status BatchRunner::Start(absl::Span<const RowStart> rows) {
  const auto count = static_cast<int64_t>(rows.size());
  bucket_ = std::min(BucketFor(count), decoder_->plan().max_batch);
  queued_steps_ = 0;
  first_positions_.assign(bucket_, kPaddingRow);
  std::vector<ops::SamplingSettings> settings(bucket_);
  for (int64_t row = 0; row < count; ++row) {
    first_positions_[row] = static_cast<int32_t>(rows[row].prompt.size()) - 1;
    settings[row] = rows[row].sampling;
  }
  REPRISE_RETURN_IF_ERROR(UploadToStart(stream_, positions_.memory(), first_positions_));
  REPRISE_RETURN_IF_ERROR(UploadToStart(stream_, settings_, settings));
  REPRISE_RETURN_IF_ERROR(UploadPageTable(rows, bucket_));
  // Sample never writes a padding row's token, so it stays -1.
  REPRISE_RETURN_IF_ERROR(Fill(stream_, tokens_.memory(), 0xff));

  for (int64_t row = 0; row < count; ++row) {
    const int64_t last = first_positions_[row];
    const auto head_of_last_token = [&](int64_t first, const TensorView& hidden) {
      if (first + hidden.dim(0) <= last) return absl::OkStatus();
      return decoder_->Head(stream_, logits_.view().Slice(0, row, 1),
                            hidden.Slice(0, last - first, 1));
    };
    REPRISE_RETURN_IF_ERROR(Prefill(row, rows[row].prompt, last + 1, head_of_last_token));
  }
  REPRISE_RETURN_IF_ERROR(SampleRows());
  return EndStep();
}

absl::Status BatchRunner::UploadPageTable(absl::Span<const RowStart> rows, int64_t bucket) {
  const int64_t width = page_table_.view().dim(1);
  // Attention answers a page of -1 with NaN, so an overrun could not pass unseen.
  std::vector<int32_t> table(bucket * width, -1);
  for (size_t row = 0; row < rows.size(); ++row) {
    std::copy(rows[row].pages.begin(), rows[row].pages.end(), &table[row * width]);
  }
  return UploadToStart(stream_, page_table_.memory(), table);
}

absl::Status BatchRunner::MakeRoomForPrefill(int64_t rows) {
  if (rows <= prefill_activations_.rows()) return absl::OkStatus();
  const MemoryPlan& plan = decoder_->plan();
  // Doubling keeps the times that it grows few, and the first prompt takes only what it needs.
  rows = std::min(std::max(rows, 2 * prefill_activations_.rows()), plan.prefill_chunk);
  prefill_activations_ = {};
  REPRISE_RETURN_IF_ERROR(stream_.device().pool().Reserve(
      PrefillPackedBytes(stream_.device(), decoder_->config(), plan.dtype, rows)));
  REPRISE_ASSIGN_OR_RETURN(prefill_activations_, decoder_->AllocateActivations(stream_, rows));
  return absl::OkStatus();
}

absl::Status BatchRunner::Prefill(int64_t row, absl::Span<const int32_t> tokens, int64_t count,
                                  ChunkCallback on_chunk) {
  REPRISE_RETURN_IF_ERROR(UploadToStart(stream_, prompt_.memory(), tokens));
  const int64_t chunk = decoder_->plan().prefill_chunk;
  REPRISE_RETURN_IF_ERROR(MakeRoomForPrefill(std::min(chunk, count)));
  PassInputs inputs;
  inputs.page_table = page_table_.view().Slice(0, row, 1);
  inputs.state_slots = state_slots_.view().Slice(0, row, 1);
  inputs.long_prompt = PassesShortRope(decoder_->config(), count);
  for (int64_t first = 0; first < count; first += chunk) {
    const int64_t length = std::min(chunk, count - first);
    inputs.tokens = prompt_.view().Slice(0, first, length);
    inputs.positions = counting_.view().Slice(0, first, length);
    REPRISE_ASSIGN_OR_RETURN(const TensorView hidden,
                             decoder_->Forward(stream_, inputs, memory_, prefill_activations_));
    REPRISE_RETURN_IF_ERROR(on_chunk(first, hidden));
  }
  return absl::OkStatus();
}

absl::Status BatchRunner::QueueStep() {
  // Every buffer lives as long as the graphs, so the bucket is all that tells two steps apart.
  REPRISE_RETURN_IF_ERROR(graphs_.Run(stream_, {bucket_}, [this] { return Step(); }));
  return EndStep();
}

absl::Status BatchRunner::Step() const {
  PassInputs inputs;
  inputs.tokens = BucketRows(tokens_);
  inputs.positions = BucketRows(positions_);
  inputs.page_table = BucketRows(page_table_);
  inputs.state_slots = BucketRows(state_slots_);
  REPRISE_ASSIGN_OR_RETURN(const TensorView hidden,
                           decoder_->Forward(stream_, inputs, memory_, step_activations_));
  REPRISE_RETURN_IF_ERROR(decoder_->Head(stream_, BucketRows(logits_), hidden));
  return SampleRows();
}

absl::Status BatchRunner::SampleRows() const {
  return ops::Sample(
      stream_, {BucketRows(logits_), settings_.Slice(0, bucket_ * sizeof(ops::SamplingSettings)),
                BucketRows(positions_), BucketRows(tokens_),
                ring_.Slice(0, bucket_ * kRingSlots * sizeof(ops::SampledToken))});
}

BufferView BatchRunner::RingOnHost(int64_t step) const {
  if (ring_copies_.size() == 0) return ring_;
  return ring_copies_.Slice(step % kRingSlots * ring_.size(), ring_.size());
}

absl::Status BatchRunner::EndStep() {
  if (ring_copies_.size() != 0) {
    REPRISE_RETURN_IF_ERROR(Copy(stream_, RingOnHost(queued_steps_), ring_));
  }
  return step_done_[queued_steps_++ % kRingSlots].Record(stream_);
}

absl::Status BatchRunner::MaskRow(int64_t row) {
  return Fill(stream_, positions_.view().Slice(0, row, 1).memory(), 0xff);
}

absl::Status BatchRunner::WaitForStep(int64_t step) const {
  return step_done_[step % kRingSlots].Synchronize();
}

ops::SampledToken BatchRunner::Result(int64_t row, int64_t step) const {
  const auto* ring = static_cast<const ops::SampledToken*>(RingOnHost(step).data());
  return ring[row * kRingSlots + (first_positions_[row] + step) % kRingSlots];
}

absl::Status BatchRunner::Score(absl::Span<const int32_t> tokens, const std::vector<int32_t>& pages,
                                float* logprobs) {
  const auto count = static_cast<int64_t>(tokens.size()) - 1;
  const int64_t chunk = decoder_->plan().scoring_chunk;
  const int64_t vocabulary = decoder_->config().vocabulary;
  // Kept for later windows. The reserve makes the pool take no more than this needs.
  if (!scoring_logits_.view().present()) {
    REPRISE_RETURN_IF_ERROR(stream_.device().pool().Reserve(chunk * vocabulary * sizeof(float)));
    REPRISE_ASSIGN_OR_RETURN(scoring_logits_,
                             Tensor::Allocate(stream_, DType::kF32, {chunk, vocabulary}));
  }
  REPRISE_ASSIGN_OR_RETURN(const Tensor scores, Tensor::Allocate(stream_, DType::kF32, {count}));
  const auto score_chunk = [&](int64_t first, const TensorView& hidden) {
    for (int64_t done = 0; done < hidden.dim(0); done += chunk) {
      const int64_t rows = std::min(chunk, hidden.dim(0) - done);
      const TensorView part = scoring_logits_.view().Slice(0, 0, rows);
      REPRISE_RETURN_IF_ERROR(decoder_->Head(stream_, part, hidden.Slice(0, done, rows)));
      REPRISE_RETURN_IF_ERROR(ops::LogProbability(stream_,
                                                  scores.view().Slice(0, first + done, rows), part,
                                                  prompt_.view().Slice(0, first + done + 1, rows)));
    }
    return absl::OkStatus();
  };
  REPRISE_RETURN_IF_ERROR(UploadPageTable({RowStart{tokens, pages, {}}}, 1));
  REPRISE_RETURN_IF_ERROR(Prefill(0, tokens, count, score_chunk));
  return Download(stream_, logprobs, scores.memory());
}

}  // namespace reprise::decode
