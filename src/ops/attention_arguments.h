// Checks and conversions for operators over heads, sequences and a paged cache.
#ifndef REPRISE_OPS_ATTENTION_ARGUMENTS_H_
#define REPRISE_OPS_ATTENTION_ARGUMENTS_H_

#include <cstdint>

#include "ops/arguments.h"

namespace reprise::ops {

// Kernels step past a position in 32 bits.
inline constexpr int64_t kMaxAttentionPositions = int64_t{1} << 30;

inline backend::HeadRows HeadRowsOf(const TensorView& view) {
  return {view.data(), view.stride(0), view.stride(1)};
}

// `starts` is absent or i32 [sequences + 1]. If absent, the sequences must share the rows equally.
absl::StatusOr<backend::SequenceRows> CheckSequenceRows(const char* name, const TensorView& starts,
                                                        int64_t sequences, int64_t rows);

// That keys and values are pages as AttentionArgs describes them, and overlap no input.
absl::Status CheckCache(const TensorView& keys, const TensorView& values, DType dtype,
                        ViewList inputs);

// Checks what places `rows` rows in a checked cache. Of the result, only that and the cache are
// set.
absl::StatusOr<backend::AttentionParams> CheckPlaces(int64_t rows, const TensorView& positions,
                                                     const TensorView& page_table,
                                                     const TensorView& row_starts,
                                                     const TensorView& keys,
                                                     const TensorView& values);

// That `table` is f32 [positions, rotary_size] with an even rotary_size of at most head_size.
absl::Status CheckRopeTable(const char* name, const TensorView& table, int64_t head_size);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ATTENTION_ARGUMENTS_H_
