#include "decode/engine/input_block.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "decode/models/memory_plan.h"
#include "reprise/backend/rounding.h"
#include "reprise/copy.h"

namespace reprise::decode {

absl::StatusOr<InputBlock> InputBlock::Create(StreamView stream, const MemoryPlan& plan) {
  size_t bytes = 0;
  const auto next = [&](int64_t count) {
    const Field field = {bytes, count};
    bytes += RoundUp(count * sizeof(int32_t), 16);
    return field;
  };
  InputBlock block;
  block.table_width_ = PageTableWidth(plan);
  Layout& layout = block.layout_;
  const int64_t sequences = plan.max_batch + MostPrompts(plan);
  layout.settings = next(plan.max_batch * kSettingsWords);
  layout.draw_positions = next(plan.max_batch);
  layout.count_slots = next(plan.max_batch);
  layout.last_rows = next(plan.max_batch);
  layout.positions = next(MostPassRows(plan));
  layout.tokens = next(MostPassRows(plan) + 1);
  layout.row_starts = next(MostPrompts(plan) + 1);
  layout.state_slots = next(sequences);
  layout.page_table = next(sequences * block.table_width_);
  REPRISE_ASSIGN_OR_RETURN(block.device_, Buffer::Allocate(stream, bytes));
  REPRISE_ASSIGN_OR_RETURN(block.pinned_,
                           Buffer::AllocatePinned(stream.device(), kMaxPassesInFlight * bytes));
  std::memset(block.pinned_.data(), 0xff, block.pinned_.size());
  REPRISE_RETURN_IF_ERROR(Fill(stream, block.device_, 0xff));
  return block;
}

absl::Status InputBlock::Send(StreamView stream, const PassOrder& pass, const PassShape& shape,
                              int64_t slot) const {
  const BufferView staged = pinned_.Slice(slot * device_.size(), device_.size());
  const auto at = [&](const Field& field) {
    return static_cast<int32_t*>(staged.Slice(field.offset, 0).data());
  };
  const auto reset = [&](const Field& field, int32_t value) {
    std::fill_n(at(field), field.count, value);
    return at(field);
  };
  auto* const settings = reinterpret_cast<ops::SamplingSettings*>(at(layout_.settings));
  std::fill_n(settings, layout_.draw_positions.count, ops::SamplingSettings());
  int32_t* const draw_positions = reset(layout_.draw_positions, kNowhere);
  int32_t* const state_slots = reset(layout_.state_slots, kNowhere);
  int32_t* const count_slots = reset(layout_.count_slots, kNowhere);
  int32_t* const last_rows = reset(layout_.last_rows, 0);
  int32_t* const positions = reset(layout_.positions, kNowhere);
  int32_t* const tokens = reset(layout_.tokens, kNowhere);
  int32_t* const row_starts = at(layout_.row_starts);

  int64_t index = 0;
  int64_t prompt_rows = 0;
  const int32_t* end = nullptr;
  for (const PassOrder::Part& part : pass.parts) {
    const bool is_step = index < pass.steps;
    const int64_t sequence = is_step ? index : shape.steps + index - pass.steps;
    const int64_t row = is_step ? index : shape.steps + prompt_rows;
    state_slots[sequence] = part.slot;
    end = std::copy(part.pages.begin(), part.pages.end(),
                    at(layout_.page_table) + sequence * table_width_);
    std::iota(positions + row, positions + row + part.count, static_cast<int32_t>(part.first));
    if (!is_step) {
      row_starts[index - pass.steps] = static_cast<int32_t>(prompt_rows);
      std::copy(part.tokens.begin(), part.tokens.end(), tokens + prompt_rows);
      prompt_rows += part.count;
    }
    if (index < pass.sampled) {
      const int64_t draw = pass.first_row + index;
      settings[draw] = part.sampling;
      draw_positions[draw] = static_cast<int32_t>(part.first + part.count - 1);
      last_rows[draw] = static_cast<int32_t>(row + part.count - 1);
      if (part.penalised) count_slots[draw] = part.slot;
    }
    ++index;
  }
  std::fill(row_starts + pass.prompts().size(), row_starts + layout_.row_starts.count,
            static_cast<int32_t>(prompt_rows));
  const size_t bytes = (end - at(layout_.settings)) * sizeof(int32_t);
  return Copy(stream, device_.Slice(0, bytes), staged.Slice(0, bytes));
}

TensorView InputBlock::Slice(Field Layout::*field, int64_t first, int64_t count) const {
  const size_t offset = (layout_.*field).offset + first * sizeof(int32_t);
  return {device_.Slice(offset, count * sizeof(int32_t)), DType::kI32, {count}};
}

BufferView InputBlock::Settings(int64_t first, int64_t count) const {
  constexpr size_t kBytes = sizeof(ops::SamplingSettings);
  return device_.Slice(layout_.settings.offset + first * kBytes, count * kBytes);
}

TensorView InputBlock::PageTable(int64_t first, int64_t count) const {
  return Slice(&Layout::page_table, first * table_width_, count * table_width_)
      .Reshape({count, table_width_});
}

}  // namespace reprise::decode
