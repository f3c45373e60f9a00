#include <initializer_list>

#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

class GraphRules : public CudaTest {
 protected:
  void CaptureDigits(std::initializer_list<int> digits) {
    Begin();
    for (const int digit : digits) EXPECT_CUDA_OK(Append(stream_, digit));
    EXPECT_CUDA_OK(End());
  }

  void CaptureCopyFrom(const int* source) {
    Begin();
    EXPECT_CUDA_OK(cudaMemcpyAsync(number_, source, sizeof(int), cudaMemcpyDefault, stream_));
    EXPECT_CUDA_OK(End());
  }

  size_t NodeCount() {
    size_t count = 99;
    EXPECT_CUDA_OK(cudaGraphGetNodes(graph_, nullptr, &count));
    return count;
  }

  cudaGraphExecUpdateResult Update(cudaGraphExec_t executable) {
    cudaGraphExecUpdateResultInfo info = {};
    const cudaError_t error = cudaGraphExecUpdate(executable, graph_, &info);
    EXPECT_EQ(error, info.result == cudaGraphExecUpdateSuccess ? cudaSuccess
                                                               : cudaErrorGraphExecUpdateFailure);
    return info.result;
  }

  int Replay(cudaGraphExec_t executable) {
    EXPECT_CUDA_OK(cudaGraphLaunch(executable, stream_));
    return Number();
  }
};

__global__ void NegateNumber(int* number) { *number = -*number; }

TEST_F(GraphRules, EachLaunchRunsTheNodesInOrder) {
  CaptureDigits({1, 2});
  cudaGraphExec_t executable = Instantiate();
  EXPECT_EQ(Replay(executable), 12);
  EXPECT_EQ(Replay(executable), 1212);
}

TEST_F(GraphRules, AnEmptyGraphLaunches) {
  CaptureDigits({});
  EXPECT_EQ(NodeCount(), 0U);
  EXPECT_EQ(Replay(Instantiate()), 0);
}

TEST_F(GraphRules, WorkMakesNodesAndEventsDoNot) {
  int calls = 0;
  Begin();
  EXPECT_CUDA_OK(cudaMemsetAsync(number_, 0, sizeof(int), stream_));
  Follow(other_, stream_);
  EXPECT_CUDA_OK(Append(other_, 1));
  EXPECT_CUDA_OK(cudaLaunchHostFunc(
      stream_, [](void* data) { ++*static_cast<int*>(data); }, &calls));
  Follow(stream_, other_);
  EXPECT_CUDA_OK(Append(stream_, 2));
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(NodeCount(), 4U);
  cudaGraphExec_t executable = Instantiate();
  EXPECT_EQ(Replay(executable), 12);
  EXPECT_EQ(Replay(executable), 12);
  EXPECT_EQ(calls, 2);
}

TEST_F(GraphRules, ACapturedCopyReadsHostMemoryAtEachLaunch) {
  int pageable = 0;
  for (int* source : {NewPinned(0), &pageable}) {
    CaptureCopyFrom(source);
    cudaGraphExec_t executable = Instantiate();
    for (*source = 1; *source <= 2; ++*source) EXPECT_EQ(Replay(executable), *source);
  }
}

TEST_F(GraphRules, ALaunchOutlivesItsGraphAndExecutable) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  Begin();
  EXPECT_CUDA_OK(Append(stream_, 1));
  EXPECT_CUDA_OK(cudaStreamEndCapture(stream_, &graph));
  EXPECT_CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
  EXPECT_CUDA_OK(cudaGraphDestroy(graph));
  Gate gate(stream_);
  EXPECT_CUDA_OK(cudaGraphLaunch(executable, stream_));
  EXPECT_CUDA_OK(cudaGraphExecDestroy(executable));
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorNotReady);
  gate.Open();
  EXPECT_EQ(Number(), 1);
}

TEST_F(GraphRules, LaunchesOfOneExecutableAreOrderedAcrossStreams) {
  CaptureDigits({1, 2});
  cudaGraphExec_t executable = Instantiate();
  Gate gate(other_);
  EXPECT_CUDA_OK(Append(other_, 3));
  EXPECT_CUDA_OK(cudaGraphLaunch(executable, other_));
  EXPECT_CUDA_OK(cudaGraphLaunch(executable, stream_));
  EXPECT_CUDA(cudaStreamQuery(stream_), cudaErrorNotReady);
  gate.Open();
  EXPECT_EQ(Number(), 31212);
}

TEST_F(GraphRules, AnUpdateAffectsOnlyLaterLaunches) {
  CaptureDigits({1});
  cudaGraphExec_t executable = Instantiate();
  CaptureDigits({2});
  Gate gate(stream_);
  EXPECT_CUDA_OK(cudaGraphLaunch(executable, stream_));
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateSuccess);
  gate.Open();
  EXPECT_EQ(Replay(executable), 12);
}

TEST_F(GraphRules, AnUpdateMayChangeTheKernel) {
  CaptureDigits({1});
  cudaGraphExec_t executable = Instantiate();
  EXPECT_EQ(Replay(executable), 1);
  Begin();
  EXPECT_CUDA_OK(Launch(NegateNumber, 1, 1, stream_, number_));
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateSuccess);
  EXPECT_EQ(Replay(executable), -1);
}

TEST_F(GraphRules, AnUpdateCannotChangeTheTopology) {
  CaptureDigits({1, 2});
  cudaGraphExec_t executable = Instantiate();
  CaptureDigits({3});
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateErrorTopologyChanged);
  Begin();
  Follow(other_, stream_);
  EXPECT_CUDA_OK(Append(stream_, 3));
  EXPECT_CUDA_OK(Append(other_, 4));
  Follow(stream_, other_);
  EXPECT_CUDA_OK(End());
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateErrorTopologyChanged);
  EXPECT_EQ(Replay(executable), 12);
}

TEST_F(GraphRules, AnUpdateCannotChangeANodesType) {
  CaptureDigits({1});
  cudaGraphExec_t executable = Instantiate();
  CaptureCopyFrom(NewPinned(2));
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateErrorNodeTypeChanged);
}

TEST_F(GraphRules, AnUpdateMayMoveACopyOnlyWithinItsKindOfMemory) {
  CaptureCopyFrom(Upload<int>({1}));
  cudaGraphExec_t executable = Instantiate();
  CaptureCopyFrom(Upload<int>({2}));
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateSuccess);
  EXPECT_EQ(Replay(executable), 2);

#ifndef __CUDACC__  // The documented rule, which CUDA 13 does not enforce.
  CaptureCopyFrom(NewPinned(3));
  EXPECT_EQ(Update(executable), cudaGraphExecUpdateErrorParametersChanged);
#endif
}

}  // namespace
}  // namespace reprise::standin::test
