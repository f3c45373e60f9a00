#include "decode/engine/input_block.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "reprise/copy.h"

namespace reprise::decode {

absl::StatusOr<InputBlock> InputBlock::Create(StreamView stream, int64_t sequences, int64_t rows,
                                              int64_t table_width) {
  size_t bytes = 0;
  const auto next = [&](int64_t count) {
    const Field field = {bytes, count};
    bytes += (count * sizeof(int32_t) + 15) / 16 * 16;
    return field;
  };
  constexpr auto kSettingsWords = int64_t{sizeof(ops::SamplingSettings) / sizeof(int32_t)};
  InputBlock block;
  block.table_width_ = table_width;
  Layout& layout = block.layout_;
  layout.settings = next(sequences * kSettingsWords);
  layout.draw_positions = next(sequences);
  layout.state_slots = next(sequences);
  layout.count_slots = next(sequences);
  layout.last_rows = next(sequences);
  layout.row_starts = next(sequences + 1);
  layout.positions = next(rows);
  layout.tokens = next(rows + 1);
  layout.page_table = next(sequences * block.table_width_);
  REPRISE_ASSIGN_OR_RETURN(block.device_, Buffer::Allocate(stream, bytes));
  REPRISE_ASSIGN_OR_RETURN(block.pinned_,
                           Buffer::AllocatePinned(stream.device(), kMaxPassesInFlight * bytes));
  std::memset(block.pinned_.data(), 0xff, block.pinned_.size());
  REPRISE_RETURN_IF_ERROR(Fill(stream, block.device_, 0xff));
  return block;
}

absl::Status InputBlock::Send(StreamView stream, const PassOrder& pass, int64_t slot) const {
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
  int32_t row = 0;
  const int32_t* end = nullptr;
  for (const PassOrder::Part& part : pass.parts) {
    state_slots[index] = part.slot;
    row_starts[index] = row;
    end = std::copy(part.pages.begin(), part.pages.end(),
                    at(layout_.page_table) + index * table_width_);
    if (pass.kind != Pass::Kind::kDecode) {
      std::iota(positions + row, positions + row + part.count, static_cast<int32_t>(part.first));
      std::copy(part.tokens.begin(), part.tokens.end(), tokens + row);
    }
    row += static_cast<int32_t>(part.count);
    if (index < pass.sampled) {
      settings[index] = part.sampling;
      draw_positions[index] = static_cast<int32_t>(part.first + part.count - 1);
      last_rows[index] = row - 1;
      if (part.penalised) count_slots[index] = part.slot;
    }
    ++index;
  }
  std::fill(row_starts + index, row_starts + layout_.row_starts.count, row);
  const size_t bytes = (end - at(layout_.settings)) * sizeof(int32_t);
  return Copy(stream, device_.Slice(0, bytes), staged.Slice(0, bytes));
}

TensorView InputBlock::First(int64_t count, Field Layout::*field) const {
  return {device_.Slice((layout_.*field).offset, count * sizeof(int32_t)), DType::kI32, {count}};
}

BufferView InputBlock::Settings(int64_t sequences) const {
  return device_.Slice(layout_.settings.offset, sequences * sizeof(ops::SamplingSettings));
}

TensorView InputBlock::PageTable(int64_t sequences) const {
  return First(sequences * table_width_, &Layout::page_table).Reshape({sequences, table_width_});
}

}  // namespace reprise::decode
