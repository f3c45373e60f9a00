#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

using StreamRules = CudaTest;

TEST_F(StreamRules, WorkRunsLaterAndInOrder) {
  Gate gate(stream_);
  for (int digit = 1; digit <= 3; ++digit) EXPECT_CUDA_OK(Append(stream_, digit));
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorNotReady);
  gate.Open();
  EXPECT_EQ(Number(), 123);
  EXPECT_CUDA_OK(cudaStreamQuery(stream_));
}

TEST_F(StreamRules, NotReadyIsNotKeptAsTheLastError) {
  const Gate gate(stream_);
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorNotReady);
  EXPECT_CUDA(cudaEventQuery(Record(stream_)), cudaErrorNotReady);
  EXPECT_CUDA_OK(cudaGetLastError());
}

TEST_F(StreamRules, NonBlockingStreamsAreIndependent) {
  Gate gate(stream_);
  EXPECT_CUDA_OK(Append(stream_, 3));
  EXPECT_CUDA_OK(Append(other_, 1));
  EXPECT_CUDA_OK(cudaStreamSynchronize(other_));
  EXPECT_CUDA_OK(Append(nullptr, 2));
  EXPECT_CUDA_OK(cudaStreamSynchronize(nullptr));
  gate.Open();
  EXPECT_EQ(Number(), 123);
}

TEST_F(StreamRules, BlockingStreamsTakeTurnsWithTheLegacyStream) {
  cudaStream_t first = NewStream(cudaStreamDefault);
  cudaStream_t last = NewStream(cudaStreamDefault);
  Gate gate(first);
  EXPECT_CUDA_OK(Append(first, 1));
  EXPECT_CUDA_OK(Append(cudaStreamLegacy, 2));
  EXPECT_CUDA_OK(Append(last, 3));
  EXPECT_CUDA(cudaStreamQuery(last), cudaErrorNotReady);
  gate.Open();
  EXPECT_CUDA_OK(cudaStreamSynchronize(last));
  EXPECT_EQ(Number(), 123);
}

TEST_F(StreamRules, ADestroyedStreamFinishesItsWork) {
  cudaStream_t doomed = nullptr;
  EXPECT_CUDA_OK(cudaStreamCreateWithPriority(&doomed, cudaStreamNonBlocking, -1));
  Gate gate(doomed);
  EXPECT_CUDA_OK(Append(doomed, 1));
  cudaEvent_t done = Record(doomed);
  EXPECT_CUDA_OK(cudaStreamDestroy(doomed));
  EXPECT_CUDA(cudaEventQuery(done), cudaErrorNotReady);
  gate.Open();
  EXPECT_CUDA_OK(cudaDeviceSynchronize());
  EXPECT_EQ(Number(), 1);
}

TEST_F(StreamRules, AWaitKeepsTheRecordThatItSaw) {
  Gate gate(other_);
  EXPECT_CUDA_OK(Append(other_, 1));
  cudaEvent_t event = Record(other_);
  EXPECT_CUDA_OK(cudaStreamWaitEvent(stream_, event));
  EXPECT_CUDA_OK(cudaEventRecord(event, NewStream()));
  EXPECT_CUDA_OK(cudaEventSynchronize(event));
  EXPECT_CUDA_OK(Append(stream_, 2));
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorNotReady);
  gate.Open();
  EXPECT_EQ(Number(), 12);
}

TEST_F(StreamRules, AnEventWithNoRecordIsComplete) {
  cudaEvent_t event = NewEvent();
  EXPECT_CUDA_OK(cudaEventQuery(event));
  EXPECT_CUDA_OK(cudaEventSynchronize(event));
  EXPECT_CUDA_OK(cudaStreamWaitEvent(stream_, event));
}

TEST_F(StreamRules, ElapsedTimeNeedsTwoFinishedTimingRecords) {
  float ms = -1;
  cudaEvent_t start = Record(stream_, cudaEventDefault);
  cudaEvent_t untimed = Record(stream_);
  EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
  EXPECT_CUDA(cudaEventElapsedTime(&ms, start, untimed), cudaErrorInvalidResourceHandle);
  EXPECT_CUDA(cudaEventElapsedTime(&ms, start, NewEvent(cudaEventDefault)),
              cudaErrorInvalidResourceHandle);
  Gate gate(stream_);
  cudaEvent_t end = Record(stream_, cudaEventDefault);
  EXPECT_CUDA(cudaEventElapsedTime(&ms, start, end), cudaErrorNotReady);
  gate.Open();
  EXPECT_CUDA_OK(cudaEventSynchronize(end));
  EXPECT_CUDA_OK(cudaEventElapsedTime(&ms, start, end));
  EXPECT_GT(ms, 0);
}

}  // namespace
}  // namespace reprise::standin::test
