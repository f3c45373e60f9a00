// All that differs between the dtypes and formats of a product's weight.
#if defined(REPRISE_CPU_KERNELS_WEIGHT_READER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_WEIGHT_READER_INL_H_
#undef REPRISE_CPU_KERNELS_WEIGHT_READER_INL_H_
#else
#define REPRISE_CPU_KERNELS_WEIGHT_READER_INL_H_
#endif

#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/tiles-inl.h"
#include "reprise/backend/weight_formats.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A matrix, in the one copy that a product reads.
struct WeightRows {
  const char* RowAt(int64_t row) const { return data + row * row_bytes; }

  const char* data;  // Elements or codes.
  int64_t row_bytes;
  int64_t inputs;
  backend::EncodedWeight encoded;
};

// A row is a number of steps, each a lane of the product: an f32 or a pair of bf16. A reader lays
// out x and the weights in the same order, which is its own affair. Ranges of steps begin at
// multiples of kStepAlignment, and are written up to whole chunks, where x's steps are zero.
constexpr int kStepAlignmentBits = 7;
constexpr int64_t kStepAlignment = 1 << kStepAlignmentBits;
constexpr int kMostPlanes = 2;

// The room for one weight row's part of a tile, once it is decoded.
constexpr int64_t kTileLanes = 512;
constexpr int64_t kDecodedLanes = kTileLanes + 3 * kLanes;

constexpr int64_t kMostStreamedRows = kLanes == 16 ? 12 : 6;

// Transposes `steps` of kLanes arranged rows of x.
inline void TransposeToPanel(const float* rows, int64_t stride, int64_t steps, float* panel) {
  for (int64_t i = 0; i < steps; i += kLanes) {
    TransposeSquare(rows + i, stride, panel + i * kPanelWidth, kPanelWidth);
  }
}

struct WeightReader {
  int64_t StepsOf(int64_t inputs) const {
    return RoundUp(DivideUp(inputs, paired ? 2 : 1), chunk_steps);
  }

  bool paired;
  int64_t chunk_steps;
  // A norm's result is rounded to `dtype`, as the Norm operator's would be.
  void (*arrange)(const NormedRow& x, DType dtype, int64_t step, int64_t steps, float* lanes);
  // Null where the weight's memory holds the steps as they are. An encoded weight's also prefetches
  // the same steps of the row that is `rows_ahead` further on.
  void (*decode)(const WeightRows& weight, int64_t row, int64_t step, int64_t steps,
                 int64_t rows_ahead, float* lanes);
  // The products of one x with `count` consecutive rows.
  void (*stream)(const WeightRows& weight, int64_t row, int64_t count, const float* x, float* sums);
  // For plain rows as they lie, and for encoded ones after `decode`.
  void (*dots)(const DotTile& tile, int64_t input_count);
  void (*outer)(const OuterTile& tile, int64_t columns);

  // How `outer` takes x: a panel has `panel_lanes` lanes of each row for kStepAlignment steps.
  decltype(&TransposeToPanel) to_panel = TransposeToPanel;
  int64_t panel_lanes = kStepAlignment;
  int64_t tile_steps = kTileLanes;

  // If not null, it multiplies any streamed rows of x by the codes from `row` on.
  void (*code_dots)(const WeightRows& weight, int64_t row, const DotTile& tile,
                    int64_t input_count) = nullptr;
  int64_t planes = 1;  // The lanes that each step of a streamed row of x may take.
};

// `bf16_pairs` promises that the processor has AVX512-BF16. A reader may lack what a product with
// so many rows of x does not call.
const WeightReader& ChooseReader(DType dtype, const WeightRows& weight, int64_t rows,
                                 bool bf16_pairs);

// Writes the weights of the first row in the order of its stored columns.
void DecodeStoredRow(const backend::EncodedWeight& row, int64_t inputs, DType dtype, void* out);

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_WEIGHT_READER_INL_H_
