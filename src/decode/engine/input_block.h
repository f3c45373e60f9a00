// All that the host tells a pass, laid out in one buffer so that one copy replaces it.
#ifndef REPRISE_DECODE_ENGINE_INPUT_BLOCK_H_
#define REPRISE_DECODE_ENGINE_INPUT_BLOCK_H_

#include <cstddef>
#include <cstdint>

#include "decode/engine/pass_order.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::decode {

class InputBlock {
 public:
  // An array of i32.
  struct Field {
    size_t offset = 0;
    int64_t count = 0;
  };
  struct Layout {
    // For each sequence.
    Field settings;
    Field draw_positions;  // Sample advances them, and they are a decode step's positions too.
    Field state_slots;
    Field count_slots;
    Field last_rows;
    Field row_starts;
    // For each row of a prefill pass. Scoring has one more token, which the last row predicts.
    Field positions;
    Field tokens;
    Field page_table;  // Last, so that the copy can stop at the last page in use.
  };

  // `rows` is 0 for decode steps, whose tokens never leave the device.
  static absl::StatusOr<InputBlock> Create(StreamView stream, int64_t sequences, int64_t rows,
                                           int64_t table_width);

  // Describes the pass in pinned slot `slot`, which no pass in flight has, and queues the copy.
  // What the pass does not fill becomes padding.
  absl::Status Send(StreamView stream, const PassOrder& pass, int64_t slot) const;

  // On the device.
  TensorView First(int64_t count, Field Layout::*field) const;
  BufferView Settings(int64_t sequences) const;
  TensorView PageTable(int64_t sequences) const;

 private:
  Layout layout_;
  int64_t table_width_ = 0;
  Buffer device_;
  Buffer pinned_;  // kMaxPassesInFlight slots.
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_INPUT_BLOCK_H_
