// Helpers for tests that use nothing but the CUDA API, and so also build against the real toolkit.
#ifndef REPRISE_TESTS_STANDIN_RULES_FIXTURE_H_
#define REPRISE_TESTS_STANDIN_RULES_FIXTURE_H_

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <functional>
#include <future>
#include <iostream>
#include <thread>
#include <vector>

// By name, so that a failure reads well.
#define EXPECT_CUDA(call, error) EXPECT_STREQ(cudaGetErrorName(call), #error)
#define EXPECT_CUDA_OK(call) EXPECT_CUDA(call, cudaSuccess)

namespace reprise::standin::test {

// Makes the order of launches visible: appends a decimal digit.
template <class T>
__global__ void AppendDigit(T* number, int digit) {
  *number = *number * 10 + digit;
}

template <class T>
struct Exactly {
  using Type = T;
};

template <class... Params>
cudaError_t Launch(void (*kernel)(Params...), dim3 grid, dim3 block, cudaStream_t stream,
                   typename Exactly<Params>::Type... values) {
  void* args[] = {&values..., nullptr};
  return cudaLaunchKernel(kernel, grid, block, args, 0, stream);
}

template <class Function>
void OnAnotherThread(Function function) {
  std::thread(function).join();
}

// Ends a death test's child, in which GoogleTest prints nothing: with 0 if no expectation failed.
[[noreturn]] inline void ExitWithVerdict() {
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  std::_Exit(result.Failed() ? 1 : 0);
}

// Holds a stream's later work back until it is opened.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    EXPECT_CUDA_OK(cudaLaunchHostFunc(stream, &Wait, new std::future<void>(opened_.get_future())));
  }
  void Open() { opened_.set_value(); }

 private:
  static void Wait(void* data) {
    auto* opened = static_cast<std::future<void>*>(data);
    // Only so that a call which wrongly blocks fails its test instead of hanging.
    opened->wait_for(std::chrono::seconds(60));
    delete opened;
  }

  std::promise<void> opened_;  // Its destructor opens the gate too.
};

// Gives a test two non-blocking streams and a zeroed number on the device, and frees what it makes.
class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    stream_ = NewStream();
    other_ = NewStream();
    number_ = Upload<int>({0});
    // A kernel's first launch loads it, which may wait for the device.
    EXPECT_CUDA_OK(Append(stream_, 0));
    EXPECT_CUDA_OK(cudaDeviceSynchronize());
  }

  void TearDown() override {
    EXPECT_CUDA_OK(cudaSetDevice(0));
    EXPECT_CUDA_OK(cudaDeviceSynchronize());
    for (; !cleanups_.empty(); cleanups_.pop_back()) EXPECT_CUDA_OK(cleanups_.back()());
    cudaGetLastError();
  }

  template <class T>
  T* Own(T* object, cudaError_t (*destroy)(T*)) {
    if (object != nullptr) cleanups_.emplace_back([=] { return destroy(object); });
    return object;
  }

  cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream = nullptr;
    EXPECT_CUDA_OK(cudaStreamCreateWithFlags(&stream, flags));
    return Own(stream, cudaStreamDestroy);
  }

  cudaEvent_t NewEvent(unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event = nullptr;
    EXPECT_CUDA_OK(cudaEventCreateWithFlags(&event, flags));
    return Own(event, cudaEventDestroy);
  }

  cudaEvent_t Record(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event = NewEvent(flags);
    EXPECT_CUDA_OK(cudaEventRecord(event, stream));
    return event;
  }

  // Makes `waiter` wait for what is now in `leader`.
  void Follow(cudaStream_t waiter, cudaStream_t leader) {
    EXPECT_CUDA_OK(cudaStreamWaitEvent(waiter, Record(leader)));
  }

  template <class T>
  T* NewArray(size_t count) {
    void* data = nullptr;
    EXPECT_CUDA_OK(cudaMalloc(&data, count * sizeof(T)));
    return static_cast<T*>(Own(data, cudaFree));
  }

  int* NewPinned(int value) {
    void* data = nullptr;
    EXPECT_CUDA_OK(cudaHostAlloc(&data, sizeof(value), cudaHostAllocDefault));
    return new (Own(data, cudaFreeHost)) int(value);
  }

  template <class T>
  T* Upload(const std::vector<T>& values) {
    T* data = NewArray<T>(values.size());
    EXPECT_CUDA_OK(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
    EXPECT_CUDA_OK(cudaStreamSynchronize(nullptr));
    return data;
  }

  // Follows the work in `stream_`.
  template <class T>
  std::vector<T> Download(const T* data, size_t count) {
    std::vector<T> values(count);
    EXPECT_CUDA_OK(
        cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDefault, stream_));
    EXPECT_CUDA_OK(cudaStreamSynchronize(stream_));
    return values;
  }

  cudaError_t Append(cudaStream_t stream, int digit) {
    return Launch(AppendDigit<int>, 1, 1, stream, number_, digit);
  }
  int Number() { return Download(number_, 1)[0]; }

  void Begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed) {
    EXPECT_CUDA_OK(cudaStreamBeginCapture(stream_, mode));
  }

  // Ends the capture, and checks that there is a graph exactly when that succeeds.
  cudaError_t End(cudaStream_t stream) {
    graph_ = nullptr;
    const cudaError_t error = cudaStreamEndCapture(stream, &graph_);
    EXPECT_EQ(Own(graph_, cudaGraphDestroy) != nullptr, error == cudaSuccess);
    return error;
  }
  cudaError_t End() { return End(stream_); }

  cudaGraphExec_t Instantiate() {
    cudaGraphExec_t executable = nullptr;
    EXPECT_CUDA_OK(cudaGraphInstantiate(&executable, graph_, 0));
    return Own(executable, cudaGraphExecDestroy);
  }

  static int DeviceCount() {
    int count = 0;
    EXPECT_CUDA_OK(cudaGetDeviceCount(&count));
    return count;
  }

  static int Lanes() {
    int lanes = 0;
    EXPECT_CUDA_OK(cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0));
    return lanes;
  }

  cudaStream_t stream_ = nullptr;
  cudaStream_t other_ = nullptr;
  int* number_ = nullptr;
  cudaGraph_t graph_ = nullptr;  // From the latest End.

 private:
  std::vector<std::function<cudaError_t()>> cleanups_;
};

}  // namespace reprise::standin::test

#endif  // REPRISE_TESTS_STANDIN_RULES_FIXTURE_H_
