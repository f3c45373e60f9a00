#include <cublas_v2.h>

#include <cmath>

#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

class GemmRules : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    ASSERT_EQ(cublasCreate(&handle_), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(cublasSetStream(handle_, stream_), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(cublasSetWorkspace(handle_, NewArray<char>(4 << 20), 4 << 20), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
              CUBLAS_STATUS_SUCCESS);
  }

  void TearDown() override {
    EXPECT_EQ(cublasDestroy(handle_), CUBLAS_STATUS_SUCCESS);
    CudaTest::TearDown();
  }

  // Small whole numbers, so that every type holds them and their sums exactly.
  template <class T>
  static std::vector<T> Matrix(size_t count, size_t seed) {
    std::vector<T> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * i + seed) % 7 % 5) - 2;
    return values;
  }

  template <class In, class Out>
  void CheckProducts(cudaDataType input, cudaDataType output) {
    constexpr size_t kM = 5, kN = 3, kK = 11, kLda = 12, kLdb = 14, kLdc = 6;
    const float alpha = 2;
    const float beta = -1;
    const auto a = Matrix<In>(kLda * kK, 1);
    const auto b = Matrix<In>(kLdb * kK, 2);
    const auto c = Matrix<Out>(kLdc * kN, 3);
    for (const cublasOperation_t op_a : {CUBLAS_OP_N, CUBLAS_OP_T}) {
      for (const cublasOperation_t op_b : {CUBLAS_OP_N, CUBLAS_OP_T}) {
        Out* result = Upload(c);
        EXPECT_EQ(cublasGemmEx(handle_, op_a, op_b, kM, kN, kK, &alpha, Upload(a), input, kLda,
                               Upload(b), input, kLdb, &beta, result, output, kLdc,
                               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                  CUBLAS_STATUS_SUCCESS);
        std::vector<float> expected(c.begin(), c.end());
        for (size_t at = 0; at < expected.size(); ++at) {
          const size_t i = at % kLdc;
          const size_t j = at / kLdc;
          if (i >= kM) continue;
          expected[at] *= beta;
          for (size_t p = 0; p < kK; ++p) {
            expected[at] +=
                alpha * static_cast<float>(a[op_a == CUBLAS_OP_N ? p * kLda + i : i * kLda + p]) *
                static_cast<float>(b[op_b == CUBLAS_OP_N ? j * kLdb + p : p * kLdb + j]);
          }
        }
        const std::vector<Out> actual = Download(result, c.size());
        EXPECT_EQ(std::vector<float>(actual.begin(), actual.end()), expected) << op_a << op_b;
      }
    }
  }

  // C = A A + beta C, for square matrices.
  cublasStatus_t Square(const float* a, float beta, float* c, int size = 2, int leading = 2,
                        cudaDataType output = CUDA_R_32F) {
    const float alpha = 1;
    return cublasGemmEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &alpha, a, CUDA_R_32F,
                        leading, a, CUDA_R_32F, leading, &beta, c, output, leading,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  cublasHandle_t handle_ = nullptr;
};

TEST_F(GemmRules, Float) { CheckProducts<float, float>(CUDA_R_32F, CUDA_R_32F); }
TEST_F(GemmRules, Half) { CheckProducts<__half, __half>(CUDA_R_16F, CUDA_R_16F); }
TEST_F(GemmRules, HalfToFloat) { CheckProducts<__half, float>(CUDA_R_16F, CUDA_R_32F); }
TEST_F(GemmRules, Bfloat16) {
  CheckProducts<__nv_bfloat16, __nv_bfloat16>(CUDA_R_16BF, CUDA_R_16BF);
}
TEST_F(GemmRules, Bfloat16ToFloat) { CheckProducts<__nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_32F); }

TEST_F(GemmRules, AZeroBetaIgnoresTheOldOutput) {
  float* c = Upload(std::vector<float>(4, NAN));
  EXPECT_EQ(Square(Upload<float>({1, 2, 3, 4}), 0, c), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(Download(c, 4), (std::vector<float>{7, 10, 15, 22}));
}

TEST_F(GemmRules, AProductCanBeCaptured) {
  const float* a = Upload<float>({1, 2, 3, 4});
  float* c = Upload<float>({0, 0, 0, 0});
  EXPECT_EQ(Square(a, 1, c), CUBLAS_STATUS_SUCCESS);
  Begin();
  EXPECT_EQ(Square(a, 1, c), CUBLAS_STATUS_SUCCESS);
  EXPECT_CUDA_OK(End());
  cudaGraphExec_t executable = Instantiate();
  for (int i = 0; i < 2; ++i) EXPECT_CUDA_OK(cudaGraphLaunch(executable, stream_));
  EXPECT_EQ(Download(c, 4), (std::vector<float>{21, 30, 45, 66}));
}

TEST_F(GemmRules, BadArgumentsAreRefused) {
  const auto* a = NewArray<float>(4);
  auto* c = NewArray<float>(4);
  EXPECT_EQ(Square(a, 0, c, 0), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(Square(a, 0, c, -1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Square(a, 0, c, 2, 1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Square(a, 0, c, 2, 2, CUDA_R_16F), CUBLAS_STATUS_NOT_SUPPORTED);

#ifndef __CUDACC__  // The documented rule, which cuBLAS 13 does not enforce.
  EXPECT_STREQ(cublasGetStatusName(cublasSetWorkspace(handle_, c + 1, 4)),
               "CUBLAS_STATUS_INVALID_VALUE");
#endif
}

}  // namespace
}  // namespace reprise::standin::test
