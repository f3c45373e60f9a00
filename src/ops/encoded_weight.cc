#include "ops/encoded_weight.h"

#include <algorithm>

#include "reprise/backend/rounding.h"
#include "reprise/copy.h"

namespace reprise::ops {

const Weight& OrAbsent(const Weight* weight) {
  static const auto* const kAbsent = new Weight();
  return weight == nullptr ? *kAbsent : *weight;
}

absl::Status CheckEncodable(const char* name, const Weight& weight, DType dtype, Dims shape,
                            bool takes_column_order) {
  const auto matches = [](int64_t wanted, int64_t size) {
    return wanted == kAny || wanted == size;
  };
  const Dims own = weight.shape();
  if (weight.dtype() != dtype ||
      !std::equal(shape.begin(), shape.end(), own.begin(), own.end(), matches)) {
    return Mismatch(name, weight.outline(), dtype, shape);
  }
  if (takes_column_order || weight.encoded().column_order == nullptr) return absl::OkStatus();
  return Invalid(name, " has a column order, which only Linear takes");
}

const backend::Kernel<backend::LinearParams>* FindEncodedLinear(
    const LoadedKernels& loaded, const backend::LinearParams& params) {
  using Table = backend::KernelTable;
  const auto* kernel = loaded.Find(&Table::encoded_linear, params);
  const bool plain_is_faster = kernel == &loaded.kernels.portable.encoded_linear &&
                               params.matmul.weight != nullptr &&
                               loaded.Find(&Table::linear, params) == &loaded.kernels.tuned.linear;
  return plain_is_faster ? nullptr : kernel;
}

int64_t DecodedSlabRows(const backend::LinearParams& params) {
  const int64_t rows = params.matmul.outputs;
  // A gate's bias has no place for part of each half.
  if (params.epilogue.gated && params.epilogue.bias != nullptr) return rows;
  constexpr int64_t kSlabBytes = 32 << 20;
  constexpr int64_t kStep = 256;
  const auto row_bytes = params.matmul.inputs * static_cast<int64_t>(SizeOf(params.matmul.dtype));
  const int64_t most = std::max<int64_t>(kSlabBytes / row_bytes / kStep * kStep, 4096);
  const int64_t slabs = DivideUp(rows, most);
  return std::min(rows, RoundUp(DivideUp(rows, slabs), kStep));
}

int64_t DecodedSlabExperts(DType dtype, int64_t experts, int64_t outputs, int64_t inputs) {
  // Few of an expert's tiles are full, so a slab needs more of them.
  constexpr int64_t kSlabBytes = 128 << 20;
  return std::clamp<int64_t>(kSlabBytes / (outputs * inputs * static_cast<int64_t>(SizeOf(dtype))),
                             1, experts);
}

absl::Status DecodeWeight(StreamView stream, const TensorView& out, const Weight& weight,
                          SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    if (!weight.present()) return Invalid("the weight is absent");
    if (out.dtype() != weight.dtype() || out.shape() != weight.shape() || !out.contiguous()) {
      return Invalid("out is ", out.ToString(), ", but must be contiguous and ",
                     weight.outline().ToString());
    }
    REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, {}));
    if (weight.has_plain_copy()) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::decode_weight,
        backend::DecodeWeightParams{weight.dtype(), MatrixRows(out.shape()), out.shape().back(),
                                    weight.encoded(), out.data()});
  };
  REPRISE_RETURN_IF_ERROR(
      RunOperator(stream, "DecodeWeight", std::tie(out, weight.view()), std::tie(), where, run));
  return weight.has_plain_copy() ? Copy(stream, out.memory(), weight.view().memory(), where)
                                 : absl::OkStatus();
}

}  // namespace reprise::ops
