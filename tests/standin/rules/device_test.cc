#include <utility>

#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

using DeviceRules = CudaTest;

__global__ void TrapAtOnce() { __trap(); }

TEST_F(DeviceRules, AttributesAgreeWithProperties) {
  cudaDeviceProp prop;
  EXPECT_CUDA_OK(cudaGetDeviceProperties(&prop, 0));
  const std::pair<cudaDeviceAttr, int> expected[] = {
      {cudaDevAttrWarpSize, prop.warpSize},
      {cudaDevAttrMultiProcessorCount, prop.multiProcessorCount},
      {cudaDevAttrComputeCapabilityMajor, prop.major},
      {cudaDevAttrL2CacheSize, prop.l2CacheSize},
      {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrStreamPrioritiesSupported, 1}};
  for (const auto& [attribute, value] : expected) {
    int actual = -1;
    EXPECT_CUDA_OK(cudaDeviceGetAttribute(&actual, attribute, 0));
    EXPECT_EQ(actual, value) << "attribute " << attribute;
  }
}

TEST_F(DeviceRules, GreaterPrioritiesAreLowerNumbers) {
  int least = 1;
  int greatest = 1;
  EXPECT_CUDA_OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  EXPECT_EQ(least, 0);
  EXPECT_LT(greatest, 0);
}

TEST_F(DeviceRules, TheLastErrorOutlivesSuccessesUntilItIsRead) {
  EXPECT_CUDA(cudaSetDevice(DeviceCount()), cudaErrorInvalidDevice);
  EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
  EXPECT_CUDA(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  OnAnotherThread([] { EXPECT_CUDA_OK(cudaGetLastError()); });
  EXPECT_CUDA(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_CUDA_OK(cudaGetLastError());
}

TEST_F(DeviceRules, ADeviceFaultIsSticky) {
  const auto fault = [this] {
    EXPECT_CUDA_OK(Launch(TrapAtOnce, 1, 1, stream_));
    EXPECT_CUDA(cudaStreamSynchronize(stream_), cudaErrorLaunchFailure);
    EXPECT_CUDA(cudaGetLastError(), cudaErrorLaunchFailure);
    EXPECT_CUDA(Append(other_, 1), cudaErrorLaunchFailure);
    void* data = nullptr;
    EXPECT_CUDA(cudaMalloc(&data, 4), cudaErrorLaunchFailure);
    OnAnotherThread([] { EXPECT_CUDA(cudaDeviceSynchronize(), cudaErrorLaunchFailure); });
    ExitWithVerdict();
  };
  EXPECT_EXIT(fault(), testing::ExitedWithCode(0), "");
}

TEST_F(DeviceRules, ADeviceIsNotItsOwnPeer) {
  int can = 1;
  EXPECT_CUDA_OK(cudaDeviceCanAccessPeer(&can, 0, 0));
  EXPECT_EQ(can, 0);
  EXPECT_CUDA(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessUnsupported);
}

class TwoDeviceRules : public CudaTest {
 protected:
  void SetUp() override {
    if (DeviceCount() < 2) GTEST_SKIP() << "there is only one device";
    CudaTest::SetUp();
    EXPECT_CUDA_OK(cudaSetDevice(1));
  }
};

TEST_F(TwoDeviceRules, EachThreadHasItsOwnCurrentDevice) {
  int device = -1;
  OnAnotherThread([&] { EXPECT_CUDA_OK(cudaGetDevice(&device)); });
  EXPECT_EQ(device, 0);
  EXPECT_CUDA_OK(cudaGetDevice(&device));
  EXPECT_EQ(device, 1);
}

TEST_F(TwoDeviceRules, KernelsAndRecordsStayOnTheirDevice) {
  EXPECT_CUDA(Append(stream_, 1), cudaErrorInvalidResourceHandle);
  EXPECT_CUDA(cudaEventRecord(NewEvent(), stream_), cudaErrorInvalidResourceHandle);
}

TEST_F(TwoDeviceRules, CopiesAndWaitsCrossDevices) {
  const int* source = Upload<int>({7});
  Follow(stream_, NewStream());
  EXPECT_CUDA_OK(cudaMemcpyPeerAsync(number_, 0, source, 1, sizeof(int), stream_));
  EXPECT_EQ(Number(), 7);
}

TEST_F(TwoDeviceRules, PeerAccessIsEnabledOnce) {
  int can = 0;
  EXPECT_CUDA_OK(cudaDeviceCanAccessPeer(&can, 1, 0));
  if (can == 0) GTEST_SKIP() << "the devices cannot be peers";
  cudaDeviceEnablePeerAccess(0, 0);  // Already on, if the test is repeated.
  EXPECT_CUDA(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
}

}  // namespace
}  // namespace reprise::standin::test
