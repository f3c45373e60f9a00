// What the operator tests share: a fixture that makes operands and replays calls, and comparisons.
#ifndef REPRISE_TESTS_OPS_HARNESS_H_
#define REPRISE_TESTS_OPS_HARNESS_H_

#include <cstdint>
#include <random>
#include <vector>

#include "ops/matrix.h"
#include "reprise/copy.h"
#include "reprise/graph.h"
#include "reprise/ops.h"
#include "support/test_support.h"

#define EXPECT_INVALID(result, text) EXPECT_ERROR(result, ::reprise::Code::kInvalidArgument, text)

namespace reprise::test {

testing::AssertionResult Matches(const Numbers& actual, const Numbers& expected,
                                 Tolerance tolerance = {});

class OpTest : public testing::Test {
 public:
  StreamView stream() const { return stream_; }

  // Normal values that `dtype` holds exactly.
  Numbers Random(DType dtype, int64_t count, double deviation = 1, double mean = 0);
  Matrix MatrixOf(DType dtype, int64_t rows, const Numbers& values, Layout layout = kDense) const;
  Matrix Integers(const Numbers& values) const { return MatrixOf(DType::kI32, 1, values); }
  // Absent if `values` is empty.
  ops::Weight WeightOf(DType dtype, Dims shape, const Numbers& values) const;

  // Runs `body`, then puts `written` back as it was and replays a capture of `body`, which must
  // leave the same bits. On a device without graphs it only runs `body`.
  void RunAndReplay(const std::vector<const Matrix*>& written, Graph::Body body) const;

 private:
  Stream stream_ = ValueOf(Stream::Create(TestDevice()));
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): the same cases each run.
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_HARNESS_H_
