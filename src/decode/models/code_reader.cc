#include "decode/models/code_reader.h"

#include <algorithm>
#include <cstring>

#include "absl/base/casts.h"
#include "reprise/backend/rounding.h"
#include "reprise/backend/weight_formats.h"

namespace reprise::decode {
namespace {

constexpr int64_t kBandBytes = 8 << 20;
// Words are transposed in tiles that stay in the nearest cache.
constexpr int64_t kTileOutputs = 256;
constexpr int64_t kTileWords = 16;

// Which code of a word is that of an output.
int AwqPlace(int64_t output) { return static_cast<int>(output % 8 / 2 + output % 2 * 4); }

uint32_t ZeroOf(const CodedModule& module, const uint32_t* row, int64_t output) {
  const int per_word = 32 / module.bits;
  const uint32_t mask = (1U << module.bits) - 1;
  const int place =
      module.layout == CodeLayout::kAwq ? AwqPlace(output) : static_cast<int>(output % per_word);
  uint32_t word = row[output / per_word];
  if (module.layout == CodeLayout::kGptqModelV1) word += ~0U / mask;
  const uint32_t zero = word >> (place * module.bits);
  return (module.layout == CodeLayout::kAutoGptqV1 ? zero + 1 : zero) & mask;
}

// Where the codes of one input lie, in words that each hold another output's.
struct CodeSource {
  const uint32_t* words;
  int shift;
};

// Makes the same word of `count` rows. The compiler turns this into vector shifts and masks.
template <int kBits>
void MergeCodes(const CodeSource* inputs, uint32_t mask, int extra_shift, int64_t count,
                uint32_t* __restrict out) {
  for (int64_t n = 0; n < count; ++n) {
    uint32_t word = 0;
    for (int i = 0; i < 32 / kBits; ++i) {
      word |= (inputs[i].words[n] >> (inputs[i].shift + extra_shift) & mask)
              << (kBits == 4 ? backend::Int4Shift(i) : 8 * i);
    }
    out[n] = word;
  }
}

// The band's outputs from `first` to `end` become rows of `out`.
void RepackBand(const CodedModule& module, Portion columns, const uint32_t* band, int64_t band_size,
                int64_t first, int64_t end, int bits, uint32_t* out) {
  const bool awq = module.layout == CodeLayout::kAwq;
  const int outputs_in_word = awq ? 8 : 1;
  const int inputs_in_word = awq ? 1 : 32 / module.bits;
  const int64_t pitch = DivideUp(band_size, outputs_in_word);
  const int per_word = 32 / bits;
  const int64_t row_words = columns.count / per_word;
  const auto merge = bits == 4 ? &MergeCodes<4> : &MergeCodes<8>;
  uint32_t tile[kTileWords][kTileOutputs];
  for (int64_t word = 0; word < row_words; word += kTileWords) {
    const int64_t words = std::min(kTileWords, row_words - word);
    CodeSource inputs[kTileWords * 8];
    const int64_t start = first / 8 * 8;
    for (int64_t i = 0; i < words * per_word; ++i) {
      const int64_t column = columns.first + word * per_word + i;
      const auto input = static_cast<int32_t>(module.order.empty() ? column : module.order[column]);
      inputs[i] = {band + input / inputs_in_word * pitch + start / outputs_in_word,
                   input % inputs_in_word * module.bits};
    }
    for (int64_t output = start; output < end; output += kTileOutputs) {
      const int64_t outputs = std::min(kTileOutputs, end - output);
      const int64_t stored = DivideUp(outputs, outputs_in_word);
      for (int64_t w = 0; w < words; ++w) {
        for (int place = 0; place < outputs_in_word; ++place) {
          merge(inputs + w * per_word, (1U << module.bits) - 1, 4 * place, stored,
                tile[w] + place * stored);
        }
      }
      for (int64_t n = std::max<int64_t>(first - output, 0); n < outputs; ++n) {
        const int64_t at = awq ? AwqPlace(n) * stored + n / 8 : n;
        uint32_t* row = out + (output + n - first) * row_words + word;
        for (int64_t w = 0; w < words; ++w) row[w] = tile[w][at];
      }
      for (int64_t i = 0; i < words * per_word; ++i) inputs[i].words += stored;
    }
  }
}

template <class Element>
void PickElements(const char* row, const int32_t* columns, int64_t count, char* out) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * sizeof(Element), row + columns[i] * sizeof(Element), sizeof(Element));
  }
}

}  // namespace

float StoredValue(DType dtype, const void* element) {
  uint32_t bits = 0;
  if (dtype == DType::kF32) {
    std::memcpy(&bits, element, sizeof(float));
    return absl::bit_cast<float>(bits);
  }
  std::memcpy(&bits, element, sizeof(uint16_t));
  if (dtype == DType::kBf16) return absl::bit_cast<float>(bits << 16);
  // Moves the fields to f32's places, then corrects the exponent's bias.
  const uint32_t moved = (bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00U) == 0x7c00U) return absl::bit_cast<float>(moved | 0x7f800000U);
  return absl::bit_cast<float>(moved) * 0x1p112F;
}

absl::Status CodeReader::ReadPlanes(const WeightPart& part, int64_t first, int64_t count,
                                    const ops::WeightEncoding& encoding, uint32_t* codes,
                                    uint32_t* sides) {
  return Repack(part, first, count, part.columns, encoding, codes, sides);
}

absl::Status CodeReader::Repack(const WeightPart& part, int64_t first, int64_t count,
                                Portion columns, const ops::WeightEncoding& encoding,
                                uint32_t* codes, uint32_t* sides) {
  const CodedModule& module = *part.codes;
  const int bits = backend::CodeBits(encoding.format);
  const int64_t step = encoding.group_size == 0 ? module.inputs : encoding.group_size;
  std::vector<int32_t> groups;
  for (int64_t column = columns.first; column < columns.first + columns.count; column += step) {
    groups.push_back(module.group_of_run[module.run_size == 0 ? 0 : column / module.run_size]);
  }
  const int64_t end = part.first_row + first + count;
  for (int64_t output = end - count; output < end;) {
    if (part_ != &part || output < band_first_ || output >= band_first_ + band_size_) {
      REPRISE_RETURN_IF_ERROR(LoadBand(part, output));
    }
    const int64_t from = output - band_first_;
    const int64_t to = std::min(end - band_first_, band_size_);
    RepackBand(module, columns, codes_.data(), band_size_, from, to, bits, codes);
    for (int64_t row = from; row < to; ++row) {
      for (const int32_t group : groups) *sides++ = sides_[row * module.scales.shape[0] + group];
    }
    codes += (to - from) * columns.count * bits / 32;
    output += to - from;
  }
  return absl::OkStatus();
}

absl::Status CodeReader::ReadValues(const WeightPart& part, int64_t first, int64_t count,
                                    float* out) {
  constexpr int64_t kStep = backend::kEncodedColumnStep;
  const CodedModule& module = *part.codes;
  std::vector<uint32_t> words(count * module.inputs / 4);
  std::vector<uint32_t> sides(count * module.inputs / kStep);
  REPRISE_RETURN_IF_ERROR(Repack(part, first, count, Portion::All(module.inputs),
                                 {WeightFormat::kInt8, kStep}, words.data(), sides.data()));
  const auto* codes = reinterpret_cast<const uint8_t*>(words.data());
  const uint32_t* side = sides.data();
  for (int64_t row = 0; row < count; ++row, out += part.columns.count, codes += module.inputs) {
    for (int64_t run = 0; run < module.inputs; run += kStep, ++side) {
      const float scale = backend::AffineScale(*side);
      const auto zero = static_cast<int>(backend::AffineZero(*side));
      for (int64_t column = run; column < run + kStep; ++column) {
        const int64_t at =
            (module.order.empty() ? column : module.order[column]) - part.columns.first;
        if (at < 0 || at >= part.columns.count) continue;
        out[at] = scale * static_cast<float>(codes[column] - zero);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CodeReader::LoadBand(const WeightPart& part, int64_t output) {
  const CodedModule& module = *part.codes;
  const int64_t most = std::max<int64_t>(kBandBytes * 8 / module.bits / module.inputs / 8, 1) * 8;
  const int64_t part_end = part.first_row + part.rows;
  part_ = nullptr;
  band_first_ = output / 8 * 8;
  band_size_ = std::min(most, part_end - band_first_);
  const int64_t outputs_in_word = module.layout == CodeLayout::kAwq ? 8 : 1;
  const int64_t pitch = DivideUp(band_size_, outputs_in_word);
  codes_.resize(module.codes.shape[0] * pitch);
  // Inputs that are in order lie together, so those of other ranks are left unread.
  const Portion inputs = module.order.empty() ? part.columns : Portion::All(module.inputs);
  const int64_t inputs_in_word = module.inputs / module.codes.shape[0];
  const int64_t first_word = inputs.first / inputs_in_word;
  const int64_t words = (inputs.first + inputs.count - 1) / inputs_in_word + 1 - first_word;
  REPRISE_RETURN_IF_ERROR(ReadColumns(module.codes, {first_word, words},
                                      band_first_ / outputs_in_word, pitch, part.row_order.get(),
                                      &codes_[first_word * pitch]));

  const int64_t groups = module.scales.shape[0];
  const size_t scale_size = SizeOf(module.scales.dtype);
  std::string scales(groups * band_size_ * scale_size, 0);
  REPRISE_RETURN_IF_ERROR(ReadColumns(module.scales, Portion::All(groups), band_first_, band_size_,
                                      part.row_order.get(), scales.data()));
  std::vector<uint32_t> zeros(module.zeros.shape[1]);
  const size_t zero_bytes = zeros.size() * sizeof(uint32_t);
  sides_.resize(band_size_ * groups);
  for (int64_t group = 0; group < groups; ++group) {
    REPRISE_RETURN_IF_ERROR(
        checkpoint_.Read(module.zeros, group * zero_bytes, zero_bytes, zeros.data()));
    for (int64_t n = 0; n < band_size_; ++n) {
      sides_[n * groups + group] = backend::AffineWord(
          StoredValue(module.scales.dtype, &scales[(group * band_size_ + n) * scale_size]),
          ZeroOf(module, zeros.data(), part.StoredRow(band_first_ + n - part.first_row)));
    }
  }
  part_ = &part;
  return absl::OkStatus();
}

absl::Status CodeReader::ReadColumns(const StoredTensor& tensor, Portion rows, int64_t first,
                                     int64_t count, const std::vector<int32_t>* order, void* out) {
  const size_t element = SizeOf(tensor.dtype);
  const size_t stride = tensor.shape[1] * element;
  const size_t taken = count * element;
  if (order == nullptr) {
    return checkpoint_.ReadRuns(tensor, rows.first * stride + first * element,
                                {taken, static_cast<size_t>(rows.count), stride}, out);
  }
  auto* to = static_cast<char*>(out);
  const auto pick = element == sizeof(uint32_t) ? &PickElements<uint32_t> : &PickElements<uint16_t>;
  const size_t step = std::max<size_t>((size_t{256} << 10) / stride, 1) * stride;
  const size_t end = (rows.first + rows.count) * stride;
  for (size_t offset = rows.first * stride; offset < end; offset += step) {
    stored_rows_.resize(std::min(step, end - offset));
    REPRISE_RETURN_IF_ERROR(
        checkpoint_.Read(tensor, offset, stored_rows_.size(), stored_rows_.data()));
    for (size_t row = 0; row < stored_rows_.size(); row += stride, to += taken) {
      pick(&stored_rows_[row], order->data() + first, count, to);
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::decode
