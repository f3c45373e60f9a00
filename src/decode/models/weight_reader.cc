#include "decode/models/weight_reader.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "reprise/copy.h"
#include "reprise/ops/convert.h"

namespace reprise::decode {
namespace {

// A longer row is a chunk by itself.
constexpr size_t kChunkBytes = size_t{1} << 20;
// Under 1 MiB, so that the pool does not take it from the range reserved for the weights.
constexpr size_t kConversionBytes = size_t{768} << 10;
constexpr size_t kStagingSlots = 2;

}  // namespace

absl::StatusOr<ops::Weight> WeightReader::Read(StreamView stream, const WeightSpec& spec,
                                               DType dtype) {
  if (spec.keeps_codes) {
    const std::vector<int32_t>& order = spec.parts[0].codes->order;
    return ops::Weight::FromCodes(
        stream, dtype, spec.shape, spec.encoding,
        [&](BufferView codes, BufferView sides) { return FillPlanes(stream, spec, codes, sides); },
        spec.needs_column_order ? absl::MakeSpan(order) : absl::Span<const int32_t>());
  }
  return CreateWeight(stream, spec, dtype, [&](int64_t first_row, const TensorView& rows) {
    return Fill(stream, spec, first_row, rows);
  });
}

absl::Status WeightReader::FillPlanes(StreamView stream, const WeightSpec& spec, BufferView codes,
                                      BufferView sides) {
  const size_t code_bytes = codes.size() / spec.rows();
  const size_t side_bytes = sides.size() / spec.rows();
  const auto step = std::max<int64_t>(static_cast<int64_t>(kChunkBytes / code_bytes), 1);
  std::vector<uint32_t> side_words;
  int64_t row = 0;
  for (const WeightPart& part : spec.parts) {
    for (int64_t first = 0; first < part.rows; first += step) {
      const int64_t count = std::min(step, part.rows - first);
      side_words.resize(count * side_bytes / sizeof(uint32_t));
      const auto write_codes = [&](void* out) {
        return code_reader_.ReadPlanes(part, first, count, spec.encoding,
                                       static_cast<uint32_t*>(out), side_words.data());
      };
      const auto write_sides = [&](void* out) {
        std::memcpy(out, side_words.data(), count * side_bytes);
        return absl::OkStatus();
      };
      REPRISE_RETURN_IF_ERROR(
          Transfer(stream, codes.Slice(row * code_bytes, count * code_bytes), write_codes));
      REPRISE_RETURN_IF_ERROR(
          Transfer(stream, sides.Slice(row * side_bytes, count * side_bytes), write_sides));
      row += count;
    }
  }
  return absl::OkStatus();
}

absl::Status WeightReader::Fill(StreamView stream, const WeightSpec& spec, int64_t first_row,
                                const TensorView& rows) {
  int64_t part_end = 0;
  for (const WeightPart& part : spec.parts) {
    const int64_t part_start = std::exchange(part_end, part_end + part.rows);
    const int64_t from = std::max(part_start, first_row);
    const int64_t to = std::min(part_end, first_row + rows.dim(0));
    if (from >= to) continue;
    REPRISE_RETURN_IF_ERROR(FillPart(stream, part, spec.transposed, from - part_start,
                                     rows.Slice(0, from - first_row, to - from)));
  }
  return absl::OkStatus();
}

absl::Status WeightReader::FillPart(StreamView stream, const WeightPart& part, bool transposed,
                                    int64_t first_row, const TensorView& rows) {
  if (part.codes) {
    return FillMatrix(stream, DType::kF32, rows, [&](int64_t first, int64_t count, void* out) {
      return code_reader_.ReadValues(part, first_row + first, count, static_cast<float*>(out));
    });
  }
  REPRISE_ASSIGN_OR_RETURN(const StoredTensor stored, checkpoint_.Find(part.name));
  if (transposed) {
    return FillTransposed(stream, stored, part.StoredRow(first_row), part.columns.first, rows);
  }
  const size_t element = SizeOf(stored.dtype);
  const size_t row_bytes = part.columns.count * element;
  const size_t stride = part.columns.whole * element;
  const auto read = [&](int64_t first, int64_t count, void* out) -> absl::Status {
    const int64_t run = part.row_order ? 1 : count;
    for (int64_t done = 0; done < count; done += run) {
      const size_t offset =
          part.StoredRow(first_row + first + done) * stride + part.columns.first * element;
      REPRISE_RETURN_IF_ERROR(checkpoint_.ReadRuns(stored, offset,
                                                   {row_bytes, static_cast<size_t>(run), stride},
                                                   static_cast<char*>(out) + done * row_bytes));
    }
    return absl::OkStatus();
  };
  return FillMatrix(stream, stored.dtype, rows, read);
}

absl::Status WeightReader::FillTransposed(StreamView stream, const StoredTensor& stored,
                                          int64_t first_row, int64_t first_column,
                                          const TensorView& rows) {
  const size_t element = SizeOf(stored.dtype);
  const size_t stride = stored.shape[1] * element;
  const size_t taken = rows.dim(0) * element;
  if (taken != stride && held_name_ != stored.name) {
    held_name_ = stored.name;
    held_bytes_.resize(stored.bytes);
    REPRISE_RETURN_IF_ERROR(checkpoint_.Read(stored, 0, stored.bytes, held_bytes_.data()));
  }
  const auto read = [&](int64_t first, int64_t count, void* out) {
    first += first_column;
    if (taken == stride) return checkpoint_.Read(stored, first * stride, count * stride, out);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<char*>(out) + i * taken,
                  &held_bytes_[(first + i) * stride + first_row * element], taken);
    }
    return absl::OkStatus();
  };
  return FillMatrix(stream, stored.dtype, rows.Transpose(0, 1), read);
}

absl::Status WeightReader::FillMatrix(StreamView stream, DType stored, const TensorView& target,
                                      ReadRows read) {
  const bool as_stored = stored == target.dtype() && target.contiguous();
  const size_t row_bytes = target.dim(1) * SizeOf(stored);
  const size_t chunk_bytes = std::max(as_stored ? kChunkBytes : kConversionBytes, row_bytes);
  const auto chunk_rows = static_cast<int64_t>(chunk_bytes / row_bytes);
  Buffer unconverted;
  if (!as_stored) {
    REPRISE_ASSIGN_OR_RETURN(unconverted, Buffer::Allocate(stream, chunk_bytes));
  }
  for (int64_t first = 0; first < target.dim(0); first += chunk_rows) {
    const TensorView chunk = target.Slice(0, first, std::min(chunk_rows, target.dim(0) - first));
    const TensorView landing = as_stored ? chunk : TensorView(unconverted, stored, chunk.shape());
    REPRISE_RETURN_IF_ERROR(Transfer(stream, landing.memory(),
                                     [&](void* out) { return read(first, chunk.dim(0), out); }));
    if (!as_stored) REPRISE_RETURN_IF_ERROR(ops::Convert(stream, chunk, landing));
  }
  return absl::OkStatus();
}

absl::Status WeightReader::Transfer(StreamView stream, BufferView target,
                                    absl::FunctionRef<absl::Status(void*)> write) {
  const Device device = stream.device();
  if (device.Supports(Feature::kHostAddressable)) {
    REPRISE_RETURN_IF_ERROR(stream.Synchronize());  // Queued work may still use these bytes.
    return write(target.data());
  }
  if (slots_.size() < kStagingSlots) {
    REPRISE_ASSIGN_OR_RETURN(Event copied, Event::Create(device));
    slots_.push_back({Buffer(), std::move(copied)});
  }
  Slot& slot = slots_[transfers_++ % kStagingSlots];
  REPRISE_RETURN_IF_ERROR(slot.copied.Synchronize());
  if (slot.memory.size() < target.size()) {
    REPRISE_ASSIGN_OR_RETURN(slot.memory,
                             Buffer::AllocatePinned(device, std::max(target.size(), kChunkBytes)));
  }
  REPRISE_RETURN_IF_ERROR(write(slot.memory.data()));
  REPRISE_RETURN_IF_ERROR(Copy(stream, target, slot.memory.Slice(0, target.size())));
  return slot.copied.Record(stream);
}

}  // namespace reprise::decode
