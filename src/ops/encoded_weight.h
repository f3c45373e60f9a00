// What the operators that take encoded weights share.
#ifndef REPRISE_OPS_ENCODED_WEIGHT_H_
#define REPRISE_OPS_ENCODED_WEIGHT_H_

#include <cstdint>
#include <functional>
#include <numeric>

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {

absl::Status RefuseWeightInCapture(StreamView stream, SourceLocation where);

// Of a stack of matrices taken as one.
inline int64_t MatrixRows(Dims shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

// All but the pointers, for a shape that CanEncode and packs as well as trained weights do.
backend::EncodedWeight DescribeEncoding(Dims shape, const WeightEncoding& encoding);

// An absent weight for one that is null.
const Weight& OrAbsent(const Weight* weight);

// CheckTensor, for a weight that may be encoded. Only Linear takes a column order.
absl::Status CheckEncodable(const char* name, const Weight& weight, DType dtype, Dims shape,
                            bool takes_column_order = false);

// The kernel that reads a weight's codes, unless it is portable and a tuned one reads the plain
// copy.
const backend::Kernel<backend::LinearParams>* FindEncodedLinear(
    const LoadedKernels& loaded, const backend::LinearParams& params);

// Null without a plain copy.
inline const void* PlainDataOf(const Weight& weight) {
  return weight.has_plain_copy() ? weight.view().data() : nullptr;
}

// How many of an encoded matrix's rows to decode at once, for a product that needs them plain:
// enough to keep a device busy, and few enough that its cache holds much of them.
int64_t DecodedSlabRows(const backend::LinearParams& params);
int64_t DecodedSlabExperts(DType dtype, int64_t experts, int64_t outputs, int64_t inputs);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ENCODED_WEIGHT_H_
