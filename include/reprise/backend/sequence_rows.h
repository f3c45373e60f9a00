// Finding a sequence's rows and a row's sequence, on the host or in a kernel. Whatever the starts
// hold, every result is in range.
#ifndef REPRISE_BACKEND_SEQUENCE_ROWS_H_
#define REPRISE_BACKEND_SEQUENCE_ROWS_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/host_device.h"

namespace reprise::backend {

struct RowRange {
  REPRISE_HOST_DEVICE int32_t size() const { return end - begin; }

  int32_t begin, end;  // 0 <= begin <= end <= rows.
};

// `sequence` may equal `sequences`, which gives the end of the last one.
REPRISE_HOST_DEVICE inline int32_t StartOfSequence(const SequenceRows& rows, int32_t sequences,
                                                   int32_t sequence) {
  if (rows.starts == nullptr) return rows.rows / sequences * sequence;
  const int32_t start = rows.starts[sequence];
  return start < 0 ? 0 : start > rows.rows ? rows.rows : start;
}

REPRISE_HOST_DEVICE inline RowRange RowsOfSequence(const SequenceRows& rows, int32_t sequences,
                                                   int32_t sequence) {
  const int32_t begin = StartOfSequence(rows, sequences, sequence);
  const int32_t end = StartOfSequence(rows, sequences, sequence + 1);
  return {begin, end < begin ? begin : end};
}

// The last sequence for which `holds` is true, or the first if there is none.
template <class Holds>
REPRISE_HOST_DEVICE int32_t LastSequenceThat(int32_t sequences, const Holds& holds) {
  int32_t low = 0;
  for (int32_t high = sequences; high - low > 1;) {
    const int32_t middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

// -1 for a row that belongs to no sequence.
REPRISE_HOST_DEVICE inline int32_t SequenceOfRow(const SequenceRows& rows, int32_t sequences,
                                                 int32_t row) {
  if (rows.starts == nullptr) return row / (rows.rows / sequences);
  const int32_t sequence =
      LastSequenceThat(sequences, [&](int32_t s) { return rows.starts[s] <= row; });
  return rows.starts[sequence] <= row && row < rows.starts[sequence + 1] ? sequence : -1;
}

// Cuts each sequence into tiles of `tile_size` items, where a row has `items_per_row`, such as its
// heads. The tiles are numbered without reading the starts, at the price of up to one empty tile
// for each sequence. rows.rows * items_per_row is below 2^31.
struct SequenceTiles {
  struct Tile {
    int32_t sequence;
    RowRange rows;       // Of the whole sequence.
    int32_t first_item;  // Counted from the sequence's first row.
    int32_t items;       // 0 for an empty tile.
  };

  REPRISE_HOST_DEVICE int64_t count() const {
    return rows.starts == nullptr ? sequences * TilesOfEqualSequence()
                                  : rows.rows * items_per_row / tile_size + int64_t{sequences};
  }

  REPRISE_HOST_DEVICE Tile Find(int64_t tile) const {
    const int32_t sequence =
        rows.starts == nullptr
            ? static_cast<int32_t>(tile / TilesOfEqualSequence())
            : LastSequenceThat(sequences, [&](int32_t s) { return FirstTile(s) <= tile; });
    const RowRange range = RowsOfSequence(rows, sequences, sequence);
    const int64_t first = (tile - FirstTile(sequence)) * tile_size;
    const int64_t left = int64_t{range.size()} * items_per_row - first;
    if (first < 0 || left <= 0) return {sequence, range, 0, 0};
    return {sequence, range, static_cast<int32_t>(first),
            left < tile_size ? static_cast<int32_t>(left) : tile_size};
  }

  REPRISE_HOST_DEVICE int64_t FirstTile(int32_t sequence) const {
    if (rows.starts == nullptr) return sequence * TilesOfEqualSequence();
    return StartOfSequence(rows, sequences, sequence) * items_per_row / tile_size +
           int64_t{sequence};
  }

  REPRISE_HOST_DEVICE int64_t TilesOfEqualSequence() const {
    return (rows.rows / sequences * items_per_row - 1) / tile_size + 1;
  }

  SequenceRows rows;
  int32_t sequences, items_per_row, tile_size;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_SEQUENCE_ROWS_H_
