#include "decode/engine/pass_shape.h"

#include "decode/models/memory_plan.h"
#include "reprise/backend/rounding.h"

namespace reprise::decode {
namespace {

// Longer passes keep a GPU busy without a graph, and would only make the arena larger.
constexpr int64_t kMaxCapturedRows = 512;

int64_t DecodeBucket(int64_t rows) {
  if (rows <= 4) return rows == 3 ? 4 : rows;
  return RoundUp(rows, rows <= 64 ? 8 : 16);
}

int64_t PrefillBucket(int64_t rows) {
  int64_t step = 8;
  while (step < std::min<int64_t>(rows, 128)) step *= 2;
  return RoundUp(rows, step);
}

// For the sequences of a pass with prompts. These are few, since each has a graph for every length.
int64_t SequenceBucket(int64_t sequences) {
  if (sequences == 1) return 1;
  return RoundUp(sequences, sequences <= 8 ? 8 : 32);
}

}  // namespace

PassShape ShapeOf(const PassOrder& pass, const MemoryPlan& plan, Device device) {
  if (pass.prompts().empty()) {
    PassShape step;
    step.steps = step.draws = std::min(DecodeBucket(pass.steps), plan.max_batch);
    step.captured = true;
    return step;
  }
  PassShape shape;
  shape.steps = pass.steps;
  shape.prompts = static_cast<int64_t>(pass.prompts().size());
  for (const PassOrder::Part& part : pass.prompts()) shape.prompt_rows += part.count;
  shape.first_draw = pass.first_row;
  shape.draws = pass.sampled;
  shape.long_prompt = pass.long_prompt;
  // On a CPU, padding would cost more than a graph saves.
  if (pass.scores || device.Supports(Feature::kHostAddressable)) return shape;

  const auto draws_from = [&](int64_t row) {
    const int64_t rows = std::max(pass.first_row + pass.sampled - row, shape.prompts);
    return pass.sampled == 0 ? 0 : std::min(SequenceBucket(rows), plan.max_batch - row);
  };
  const int64_t padded_steps = pass.steps > 0 ? draws_from(0) : 0;
  shape.captured =
      padded_steps + shape.prompt_rows <= std::min(kMaxCapturedRows, MostPassRows(plan));
  if (shape.captured) {
    shape.steps = padded_steps;
    shape.first_draw = 0;
  }
  // An eager pass's products are padded too. BLAS may load another kernel for a new number of rows,
  // which waits for the device to be idle.
  shape.draws = draws_from(shape.first_draw);
  shape.prompt_rows = std::min(PrefillBucket(shape.rows()), MostPassRows(plan)) - shape.steps;
  if (shape.captured) shape.prompts = std::min(SequenceBucket(shape.prompts), MostPrompts(plan));
  return shape;
}

}  // namespace reprise::decode
