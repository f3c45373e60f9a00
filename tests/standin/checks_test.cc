// What the stand-in catches that a GPU would let pass, or would answer with a hang.
#include <cublas_v2.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>

#include "core/sanitizers.h"
#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

class StandInChecks : public CudaTest {
 protected:
  [[noreturn]] void ExitAfterFault(cudaError_t fault) {
    EXPECT_EQ(cudaStreamSynchronize(stream_), fault);
    EXPECT_EQ(Append(other_, 1), fault);
    ExitWithVerdict();
  }

  void ExpectKernelFailure(void (*kernel)(), const char* message) {
    EXPECT_EXIT((Launch(kernel, 2, 256, stream_), ExitAfterFault(cudaErrorLaunchFailure)),
                testing::ExitedWithCode(0), message);
  }

  static void ExpectSegfault(const std::function<void()>& access) {
#if defined(STANDIN_ASAN) || defined(STANDIN_TSAN)
    EXPECT_DEATH(access(), "SEGV");
#else
    EXPECT_EXIT(access(), testing::KilledBySignal(SIGSEGV), "");
#endif
  }

  static void Touch(void* data) { *static_cast<volatile int*>(data) = 1; }
};

__global__ void LeaveBeforeBarrier() {
  if (blockIdx.x == 1 && threadIdx.x == 5) return;
  __syncthreads();
}

__global__ void LeaveBeforeShuffle() {
  if (threadIdx.x != 5) __shfl_xor_sync(~0U, 1, 1);
}

__global__ void SplitBetweenShuffleAndBarrier() {
  if (threadIdx.x % 2 == 0) __shfl_sync(~0U, 1, 0);
  __syncthreads();
}

__global__ void ShuffleOutsideTheMask() { __shfl_sync(1, 1, 0); }
__global__ void ShuffleWithABadWidth() { __shfl_sync(~0U, 1, 0, 24); }
__global__ void TrapInThreadSeven() {
  __syncthreads();
  if (threadIdx.x == 7) __trap();
}

__global__ void ReadAMissingLane(float* out) { out[threadIdx.x] = __shfl_sync(~0U, 1.0F, 20); }

__global__ void ForgetABarrier(int* out) {
  __shared__ int value;
  if (threadIdx.x == 0) value = static_cast<int>(blockIdx.x) + 1;
  if (threadIdx.x == 1) out[blockIdx.x] = value;
}

__global__ void ReportWarpSize(int* out) { *out = warpSize; }

TEST_F(StandInChecks, LeavingBeforeABarrierFailsTheKernel) {
  ExpectKernelFailure(LeaveBeforeBarrier,
                      "block \\(1, 0, 0\\): thread 5 left before the block barrier at "
                      ".*checks_test.cc:[0-9]+, which 255 of 256");
}

TEST_F(StandInChecks, AShuffleNeedsAllItsLanes) {
  ExpectKernelFailure(LeaveBeforeShuffle, "1 of the lanes in threads 0 to [0-9]+ never reach");
  ExpectKernelFailure(SplitBetweenShuffleAndBarrier, "never reach a shuffle");
}

TEST_F(StandInChecks, AShuffleNeedsASoundMaskAndWidth) {
  ExpectKernelFailure(ShuffleOutsideTheMask, "thread 1 is not in the mask");
  ExpectKernelFailure(ShuffleWithABadWidth, "not a power of two");
}

TEST_F(StandInChecks, ATrapNamesItsThread) {
  ExpectKernelFailure(TrapInThreadSeven, "thread 7 trapped");
}

TEST_F(StandInChecks, AMissingLaneGivesNan) {
  auto* out = Upload(std::vector<float>(16, 0));
  EXPECT_CUDA_OK(Launch(ReadAMissingLane, 1, 16, stream_, out));
  EXPECT_TRUE(std::isnan(Download(out, 1)[0]));
}

TEST_F(StandInChecks, AForgottenBarrierGivesAWrongResult) {
  int* out = NewArray<int>(2);
  EXPECT_CUDA_OK(Launch(ForgetABarrier, 2, 2, stream_, out));
  EXPECT_EQ(Download(out, 2), (std::vector<int>{1, 1}));
}

TEST_F(StandInChecks, FreshMemoryIsPoisoned) {
  EXPECT_EQ(Download(NewArray<int>(100000), 100000), std::vector<int>(100000, -1));
}

TEST_F(StandInChecks, TheHostCannotTouchDeviceMemory) {
  ExpectSegfault([this] { Touch(NewArray<int>(1)); });
  ExpectSegfault([this] {
    Append(stream_, 1);
    cudaStreamSynchronize(stream_);
    Touch(number_);
  });
  ExpectSegfault([this] {
    Append(stream_, 1);
    cudaLaunchHostFunc(stream_, Touch, number_);
    cudaStreamSynchronize(stream_);
  });
}

TEST_F(StandInChecks, AKernelCannotRunPastAnAllocation) {
  ExpectSegfault([this] {
    Launch(AppendDigit<int>, 1, 1, stream_, NewArray<int>(64) + 64, 1);
    cudaStreamSynchronize(stream_);
  });
}

TEST_F(StandInChecks, CopiesAreCheckedToTheByte) {
  char* data = NewArray<char>(10);
  char host[16] = {};
  EXPECT_CUDA(cudaMemcpy(data, host, 11, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemcpy(data - 1, host, 2, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemcpy2DAsync(data, 8, host, 3, 3, 2, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemcpy(data, host, 1, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
}

TEST_F(StandInChecks, AGraphCannotFillFreedMemory) {
  void* data = nullptr;
  EXPECT_CUDA_OK(cudaMalloc(&data, 4));
  Begin();
  EXPECT_CUDA_OK(cudaMemsetAsync(data, 0, 4, stream_));
  EXPECT_CUDA_OK(End());
  EXPECT_CUDA_OK(cudaFree(data));
  EXPECT_EXIT((cudaGraphLaunch(Instantiate(), stream_), ExitAfterFault(cudaErrorIllegalAddress)),
              testing::ExitedWithCode(0), "had been freed");
}

TEST_F(StandInChecks, AGemmCannotRunPastAnAllocation) {
  const auto overrun = [this] {
    const float one = 1;
    const auto* a = NewArray<float>(4);
    cublasHandle_t handle = nullptr;
    cublasCreate(&handle);
    cublasSetStream(handle, stream_);
    cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, CUDA_R_32F, 2, a, CUDA_R_32F,
                 2, &one, NewArray<float>(3), CUDA_R_32F, 2, CUBLAS_COMPUTE_32F,
                 CUBLAS_GEMM_DEFAULT);
    ExitAfterFault(cudaErrorIllegalAddress);
  };
  EXPECT_EXIT(overrun(), testing::ExitedWithCode(0), "GEMM's C does not lie within");
}

TEST_F(StandInChecks, AHostFunctionCannotCallTheRuntime) {
  cudaError_t error = cudaSuccess;
  const auto call = [](void* out) { *static_cast<cudaError_t*>(out) = cudaDeviceSynchronize(); };
  EXPECT_CUDA_OK(cudaLaunchHostFunc(stream_, call, &error));
  EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
  EXPECT_CUDA(error, cudaErrorNotPermitted);
}

TEST_F(StandInChecks, AStaleHandleIsRefused) {
  cudaStream_t stream = nullptr;
  EXPECT_CUDA_OK(cudaStreamCreate(&stream));
  EXPECT_CUDA_OK(cudaStreamDestroy(stream));
  NewStream();
  EXPECT_CUDA(Append(stream, 1), cudaErrorInvalidResourceHandle);
  EXPECT_CUDA(cudaStreamDestroy(stream), cudaErrorInvalidResourceHandle);
}

TEST_F(StandInChecks, ExitWithWorkQueuedIsSilent) {
  const auto leave = [this] {
    const Gate gate(stream_);
    Append(stream_, 1);
    Launch(ReportWarpSize, 0x7fffffff, 1024, other_, number_);
    std::exit(0);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "^$");
}

// A death test's child reads the settings afresh.
class StandInSettings : public StandInChecks {
 protected:
  void Set(const char* name, const char* value) {
    const char* old = std::getenv(name);
    restore_.emplace(name, old == nullptr ? "" : old);
    setenv(name, value, 1);
  }

  void TearDown() override {
    for (const auto& [name, value] : restore_) setenv(name.c_str(), value.c_str(), 1);
    CudaTest::TearDown();
  }

 private:
  std::map<std::string, std::string> restore_;
};

TEST_F(StandInSettings, TheHardwareFollowsTheEnvironment) {
  Set("REPRISE_STANDIN_LANES", "64");
  Set("REPRISE_STANDIN_DEVICES", "3");
  Set("REPRISE_STANDIN_MEMORY", "2M");
  const auto check = [this] {
    EXPECT_CUDA_OK(Launch(ReportWarpSize, 1, 1, stream_, number_));
    EXPECT_EQ(Number(), 64);
    EXPECT_EQ(Lanes(), 64);
    EXPECT_EQ(DeviceCount(), 3);
    EXPECT_CUDA_OK(cudaSetDevice(2));
    void* all = nullptr;
    void* more = nullptr;
    EXPECT_CUDA_OK(cudaMalloc(&all, 2 << 20));
    EXPECT_CUDA(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
    EXPECT_CUDA_OK(cudaFree(all));
    EXPECT_CUDA_OK(cudaMalloc(&more, 1));
    ExitWithVerdict();
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "");
}

TEST_F(StandInSettings, WithNoDevicesTheSuiteSkips) {
  Set("REPRISE_STANDIN_DEVICES", "0");
  EXPECT_EXIT(std::abort(), testing::ExitedWithCode(77), "cudaErrorNoDevice");
}

TEST_F(StandInSettings, ABadSettingEndsTheProgram) {
  Set("REPRISE_STANDIN_LANES", "48");
  EXPECT_EXIT(std::abort(), testing::ExitedWithCode(2), "LANES is \"48\"; set it to 32, 64 or 128");
}

}  // namespace
}  // namespace reprise::standin::test
