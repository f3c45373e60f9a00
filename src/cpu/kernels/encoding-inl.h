// Encoding and decoding of weights.
#if defined(REPRISE_CPU_KERNELS_ENCODING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ENCODING_INL_H_
#undef REPRISE_CPU_KERNELS_ENCODING_INL_H_
#else
#define REPRISE_CPU_KERNELS_ENCODING_INL_H_
#endif

#include <mutex>
#include <vector>

#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/weight_formats.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Returns the number of exceptions.
inline int32_t PackRow(const uint16_t* bits, int64_t inputs, const backend::EncodedWeight& row) {
  uint32_t bins[backend::kExponentBins] = {};
  for (int64_t i = 0; i < inputs; ++i) ++bins[backend::ExponentBin(bits[i])];
  const int window = backend::ChooseWindow(bins);
  std::fill_n(row.side, row.side_words, 0);
  int32_t count = 0;
  for (int64_t first = 0; first < inputs; first += 8) {
    const backend::PackedEight eight = backend::PackEight(bits + first, window);
    std::memcpy(row.codes + first, eight.low, sizeof(eight.low));
    std::memcpy(row.codes + inputs + first / 2, &eight.nibbles, sizeof(eight.nibbles));
    for (uint32_t rest = eight.exceptions; rest != 0; rest &= rest - 1) {
      const int64_t column = first + __builtin_ctz(rest);
      if (++count < row.side_words) row.side[count] = backend::ExceptionWord(column, bits[column]);
    }
  }
  row.side[0] = backend::PackedHeader(window, count);
  return count;
}

template <int kBits>
void QuantiseRow(const float* values, int64_t inputs, const backend::EncodedWeight& row) {
  const int64_t size = int64_t{1} << row.group_bits;
  for (int64_t first = 0; first < inputs; first += size) {
    row.side[first / size] =
        backend::QuantiseGroup<kBits>([&](int i) HWY_ATTR { return values[first + i]; },
                                      static_cast<int>(std::min(size, inputs - first)),
                                      reinterpret_cast<uint32_t*>(row.codes + first * kBits / 8));
  }
}

inline void RunEncodeWeight(const backend::EncodeWeightParams& p, void* /*scratch*/, Team& team) {
  std::mutex mutex;
  team.Run(p.rows, [&](int64_t begin, int64_t end, int) HWY_ATTR {
    std::vector<float> values(RoundUp(p.inputs, kLanes));
    int32_t most = 0;
    for (int64_t index = begin; index < end; ++index) {
      const char* const plain = ElementAt(p.dtype, p.plain, index * p.inputs);
      const backend::EncodedWeight row = p.encoded.FromRow(index);
      if (row.format == ops::WeightFormat::kPacked) {
        most = std::max(most, PackRow(reinterpret_cast<const uint16_t*>(plain), p.inputs, row));
        continue;
      }
      Widen(p.dtype, plain, p.inputs, values.data());
      (row.format == ops::WeightFormat::kInt8 ? QuantiseRow<8> : QuantiseRow<4>)(values.data(),
                                                                                 p.inputs, row);
    }
    const std::lock_guard lock(mutex);
    *p.most_exceptions = std::max(*p.most_exceptions, most);
  });
}

// Writes the first row's weights.
inline void DecodeRow(const backend::EncodedWeight& row, int64_t inputs, DType dtype, char* out) {
  for (int column = 0; column < inputs; ++column) {
    const float value = backend::WeightAt(row, column);
    const int64_t place = row.column_order == nullptr ? column : row.column_order[column];
    if (row.format == ops::WeightFormat::kPacked) {
      reinterpret_cast<uint16_t*>(out)[place] = backend::BitsOfFloat(value) >> 16;
    } else {
      FillRun(value, dtype, ElementAt(dtype, out, place), 1);
    }
  }
}

inline void RunDecodeWeight(const backend::DecodeWeightParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.inputs, [&](int64_t row) HWY_ATTR {
    DecodeRow(p.encoded.FromRow(row), p.inputs, p.dtype,
              ElementAt(p.dtype, p.plain, row * p.inputs));
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ENCODING_INL_H_
