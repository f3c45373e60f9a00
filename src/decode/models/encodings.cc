#include "decode/models/encodings.h"

namespace reprise::decode {
namespace {

ops::WeightEncoding EncodingFor(WeightRole role, WeightFormat format) {
  if (role == WeightRole::kAlwaysPlain) return {};
  // No later layer makes up for the head's errors, and a smaller embedding saves no time.
  if (format == WeightFormat::kInt4 && role != WeightRole::kProjection) {
    return {WeightFormat::kInt8};
  }
  return {format};
}

}  // namespace

const char* WeightFormatName(WeightFormat format) {
  switch (format) {
    case WeightFormat::kPlain:
      return "plain";
    case WeightFormat::kPacked:
      return "packed";
    case WeightFormat::kInt8:
      return "int8";
    case WeightFormat::kInt4:
      return "int4";
  }
  return "unknown";
}

absl::Status ChooseEncodings(const ModelOptions& options, std::vector<WeightSpec>& specs) {
  const WeightFormat format = options.weights.value_or(WeightFormat::kPlain);
  if (format > WeightFormat::kInt4) {
    return Error(Code::kInvalidArgument, "weights must be plain, packed, int8 or int4");
  }
  if (format == WeightFormat::kPacked && options.dtype != DType::kBf16) {
    return Error(Code::kInvalidArgument, "packed weights are a form of bf16, but the model is ",
                 DTypeName(*options.dtype), "; use dtype bf16, or plain, int8 or int4 weights");
  }
  for (WeightSpec& spec : specs) {
    const ops::WeightEncoding encoding = EncodingFor(spec.role, format);
    if (ops::CanEncode(spec.dtype(*options.dtype), spec.shape, encoding.format)) {
      spec.encoding = encoding;
    }
  }
  return absl::OkStatus();
}

bool GainsFromPackedCopy(const WeightSpec& spec, DType dtype) {
  return spec.role != WeightRole::kAlwaysPlain && spec.use != WeightUse::kOneRow &&
         spec.encoding.format == WeightFormat::kPlain &&
         ops::CanEncode(spec.dtype(dtype), spec.shape, WeightFormat::kPacked);
}

}  // namespace reprise::decode
