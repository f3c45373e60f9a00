#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

class CaptureRules : public CudaTest {
 protected:
  static cudaStreamCaptureStatus StatusOf(cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    EXPECT_CUDA_OK(cudaStreamIsCapturing(stream, &status));
    return status;
  }

  static uint64_t IdOf(cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;  // NOLINT(google-runtime-int)
    EXPECT_CUDA_OK(cudaStreamGetCaptureInfo(stream, &status, &id));
    EXPECT_EQ(status, cudaStreamCaptureStatusActive);
    return id;
  }

  // The capture in `stream_` keeps failing until it ends, and the stream then works again.
  void ExpectInvalidated() {
    EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusInvalidated);
    EXPECT_CUDA(Append(stream_, 9), cudaErrorStreamCaptureInvalidated);
    EXPECT_CUDA(End(), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusNone);
    EXPECT_CUDA_OK(Append(stream_, 1));
    EXPECT_EQ(Number() % 10, 1);
  }

  cudaError_t UnsafeCall() {
    void* data = nullptr;
    const cudaError_t error = cudaMalloc(&data, 4);
    if (error == cudaSuccess) Own(data, cudaFree);
    return error;
  }
};

TEST_F(CaptureRules, CapturedWorkDoesNotRun) {
  Begin();
  EXPECT_CUDA_OK(Append(stream_, 1));
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(Number(), 0);
}

TEST_F(CaptureRules, EachCaptureHasItsOwnId) {
  Begin();
  const uint64_t first = IdOf(stream_);
  EXPECT_CUDA_OK(End());
  Begin();
  EXPECT_NE(IdOf(stream_), first);
  EXPECT_CUDA_OK(End());
}

TEST_F(CaptureRules, BeginAndEndAlternate) {
  EXPECT_CUDA(End(), cudaErrorIllegalState);
  Begin();
  EXPECT_CUDA(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), cudaErrorIllegalState);
  EXPECT_CUDA_OK(End());
}

TEST_F(CaptureRules, TheStreamCannotBeSynchronized) {
  Begin();
  EXPECT_CUDA(cudaStreamSynchronize(stream_), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
}

TEST_F(CaptureRules, TheStreamCannotBeQueried) {
  Begin();
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
}

TEST_F(CaptureRules, NoThreadCanSynchronizeTheDevice) {
  Begin();
  OnAnotherThread([] { EXPECT_CUDA(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported); });
  ExpectInvalidated();
}

TEST_F(CaptureRules, ACapturedEventCannotBeQueried) {
  Begin();
  EXPECT_CUDA(cudaEventQuery(Record(stream_)), cudaErrorCapturedEvent);
  ExpectInvalidated();
}

TEST_F(CaptureRules, ACapturedEventIsUselessAfterwardsUntilRecordedAgain) {
  Begin();
  cudaEvent_t event = Record(stream_);
  EXPECT_CUDA_OK(End());
  EXPECT_CUDA(cudaEventQuery(event), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaStreamWaitEvent(other_, event), cudaErrorInvalidValue);
  EXPECT_CUDA_OK(cudaEventRecord(event, stream_));
  EXPECT_CUDA_OK(cudaEventSynchronize(event));
}

TEST_F(CaptureRules, ACaptureCannotWaitForOutsideWork) {
  Gate gate(other_);
  cudaEvent_t outside = Record(other_);
  Begin();
  EXPECT_CUDA(cudaStreamWaitEvent(stream_, outside), cudaErrorStreamCaptureIsolation);
  gate.Open();
  ExpectInvalidated();
}

TEST_F(CaptureRules, ACaptureCannotWaitEvenForFinishedOutsideWork) {
  cudaEvent_t outside = Record(other_);
  EXPECT_CUDA_OK(cudaEventSynchronize(outside));
  Begin();
  EXPECT_CUDA(cudaStreamWaitEvent(stream_, outside), cudaErrorStreamCaptureIsolation);
  ExpectInvalidated();
}

TEST_F(CaptureRules, CapturesCannotMerge) {
  Begin();
  EXPECT_CUDA_OK(cudaStreamBeginCapture(other_, cudaStreamCaptureModeRelaxed));
  EXPECT_CUDA(cudaStreamWaitEvent(stream_, Record(other_)), cudaErrorStreamCaptureMerge);
  EXPECT_CUDA(End(other_), cudaErrorStreamCaptureInvalidated);
  ExpectInvalidated();
}

TEST_F(CaptureRules, AGraphCannotBeLaunchedIntoACapture) {
  Begin();
  EXPECT_CUDA_OK(Append(stream_, 1));
  EXPECT_CUDA_OK(End());
  cudaGraphExec_t executable = Instantiate();
  Begin();
  EXPECT_CUDA(cudaGraphLaunch(executable, stream_), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
}

TEST_F(CaptureRules, AForkStaysInTheCaptureUntilItEnds) {
  Begin();
  Follow(other_, stream_);
  EXPECT_CUDA_OK(Append(other_, 1));
  Follow(stream_, other_);
  EXPECT_EQ(IdOf(other_), IdOf(stream_));
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(StatusOf(other_), cudaStreamCaptureStatusNone);
}

TEST_F(CaptureRules, WorkAfterAJoinIsUnjoined) {
  Begin();
  Follow(other_, stream_);
  Follow(stream_, other_);
  EXPECT_CUDA_OK(Append(other_, 1));
  EXPECT_CUDA(End(), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusNone);
  EXPECT_EQ(StatusOf(other_), cudaStreamCaptureStatusNone);
}

TEST_F(CaptureRules, AForkMayJoinThroughAnother) {
  cudaStream_t third = NewStream();
  Begin();
  Follow(other_, stream_);
  EXPECT_CUDA_OK(Append(other_, 1));
  Follow(third, other_);
  Follow(stream_, third);
  EXPECT_CUDA_OK(End());
}

TEST_F(CaptureRules, OnlyTheOriginEndsACapture) {
  Begin();
  Follow(other_, stream_);
  EXPECT_CUDA(End(other_), cudaErrorStreamCaptureUnmatched);
  ExpectInvalidated();
}

TEST_F(CaptureRules, AViolationInAForkInvalidatesTheWholeCapture) {
  Begin();
  Follow(other_, stream_);
  EXPECT_CUDA(cudaStreamQuery(other_), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
  EXPECT_CUDA_OK(cudaStreamSynchronize(other_));
}

TEST_F(CaptureRules, TheLegacyStreamCannotBeCapturedButThePerThreadStreamCan) {
  EXPECT_CUDA(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeRelaxed),
              cudaErrorStreamCaptureUnsupported);
  EXPECT_CUDA_OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
  EXPECT_CUDA_OK(End(cudaStreamPerThread));
}

TEST_F(CaptureRules, ABlockingCaptureBarsTheLegacyStream) {
  stream_ = NewStream(cudaStreamDefault);
  Begin();
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  EXPECT_CUDA(cudaStreamIsCapturing(cudaStreamLegacy, &status), cudaErrorStreamCaptureImplicit);
  EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusActive);
  int value = 0;
  EXPECT_CUDA(cudaMemcpy(&value, number_, sizeof(value), cudaMemcpyDefault),
              cudaErrorStreamCaptureImplicit);
  ExpectInvalidated();
}

TEST_F(CaptureRules, ANonBlockingCaptureLeavesTheLegacyStreamAlone) {
  Begin();
  EXPECT_CUDA_OK(Append(cudaStreamLegacy, 1));
  EXPECT_CUDA_OK(cudaStreamSynchronize(cudaStreamLegacy));
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(Number(), 1);
}

TEST_F(CaptureRules, RelaxedModeAllowsUnsafeCalls) {
  Begin();
  void* data = nullptr;
  EXPECT_CUDA_OK(cudaMalloc(&data, 4));
  EXPECT_CUDA_OK(cudaFree(data));
  EXPECT_CUDA_OK(cudaEventSynchronize(Record(other_)));
  EXPECT_CUDA_OK(End());
}

TEST_F(CaptureRules, ThreadLocalModeBarsOnlyItsOwnThread) {
  Begin(cudaStreamCaptureModeThreadLocal);
  OnAnotherThread([this] { EXPECT_CUDA_OK(UnsafeCall()); });
  EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusActive);
  EXPECT_CUDA(UnsafeCall(), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
}

TEST_F(CaptureRules, GlobalModeBarsOtherThreads) {
  Begin(cudaStreamCaptureModeGlobal);
  OnAnotherThread([this] { EXPECT_CUDA(UnsafeCall(), cudaErrorStreamCaptureUnsupported); });
  ExpectInvalidated();
}

TEST_F(CaptureRules, GlobalModeBarsQueriesOfOutsideEvents) {
  cudaEvent_t outside = Record(other_);
  Begin(cudaStreamCaptureModeGlobal);
  EXPECT_CUDA(cudaEventQuery(outside), cudaErrorStreamCaptureUnsupported);
  ExpectInvalidated();
}

TEST_F(CaptureRules, AThreadMayRelaxItsOwnMode) {
  Begin(cudaStreamCaptureModeGlobal);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  EXPECT_CUDA_OK(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, cudaStreamCaptureModeGlobal);
  EXPECT_CUDA_OK(UnsafeCall());
  EXPECT_CUDA_OK(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT_CUDA_OK(End());
}

TEST_F(CaptureRules, OnlyARelaxedCaptureEndsOnAnotherThread) {
  Begin();
  OnAnotherThread([this] { EXPECT_CUDA_OK(End()); });
  Begin(cudaStreamCaptureModeThreadLocal);
  OnAnotherThread([this] { EXPECT_CUDA(End(), cudaErrorStreamCaptureWrongThread); });
  End();  // CUDA does not say what state the capture is left in.
  EXPECT_EQ(StatusOf(stream_), cudaStreamCaptureStatusNone);
}

}  // namespace
}  // namespace reprise::standin::test
