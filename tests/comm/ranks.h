// Runs a test's body on every rank: the processes of mpirun, or else threads.
#ifndef REPRISE_TESTS_COMM_RANKS_H_
#define REPRISE_TESTS_COMM_RANKS_H_

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "reprise/comm.h"
#include "reprise/copy.h"
#include "reprise/ops/convert.h"
#include "support/test_support.h"

namespace reprise::test {

// REPRISE_TEST_RANKS is the number of threads.
inline int ThreadRanks() {
  const char* text = std::getenv("REPRISE_TEST_RANKS");
  int ranks = 0;
  return text != nullptr && absl::SimpleAtoi(text, &ranks) ? ranks : 2;
}

inline void OnGroup(absl::FunctionRef<void(const comm::Group&)> body, int threads = ThreadRanks(),
                    double timeout = 300) {
  const auto run = [&](const comm::Group& group) {
    SCOPED_TRACE(absl::StrCat("rank ", group.rank(), " of ", group.size()));
    body(group);
    if (testing::Test::HasFatalFailure()) group.Abort(Error(Code::kInternal, "the test failed"));
    return absl::OkStatus();
  };
  CheckOk(comm::Group::Launched() ? run(ValueOf(comm::Group::World({timeout})))
                                  : comm::Group::RunThreads(threads, run, {timeout}));
}

// The ranks take the devices of the back end under test in turn.
inline comm::Communicator Connect(const comm::Group& group) {
  const bool staged = std::getenv("REPRISE_TEST_STAGED") != nullptr;
  return ValueOf(comm::Communicator::Create(
      group, ValueOf(group.OpenDevice(TestDevice().backend())),
      staged ? comm::CollectiveMode::kStaged : comm::CollectiveMode::kAuto));
}

// One rank, and tensors whose elements come and go as floats.
struct Rank {
  explicit Rank(const comm::Group& group)
      : ranks(Connect(group)),
        stream(ValueOf(Stream::Create(ranks.device()))),
        index(group.rank()),
        size(group.size()) {}

  void Write(const TensorView& view, const std::vector<float>& values) const {
    const Tensor wide = ValueOf(Tensor::Allocate(stream, DType::kF32, view.shape()));
    CheckOk(Upload(stream, wide.memory(), values.data()));
    CheckOk(ops::Convert(stream, view, wide));
  }

  Tensor Make(DType dtype, const std::vector<float>& values) const {
    Tensor tensor = ValueOf(Tensor::Allocate(stream, dtype, {static_cast<int64_t>(values.size())}));
    Write(tensor, values);
    return tensor;
  }

  std::vector<float> Read(const TensorView& view) const {
    const Tensor wide = ValueOf(Tensor::Allocate(stream, DType::kF32, view.shape()));
    CheckOk(ops::Convert(stream, wide, view));
    std::vector<float> values(view.elements());
    CheckOk(ranks.Watch([&] { return Download(stream, values.data(), wide.memory()); }));
    return values;
  }

  const comm::Communicator ranks;
  const Stream stream;
  const int index;
  const int size;
};

inline void OnRanks(absl::FunctionRef<void(const Rank&)> body) {
  OnGroup([&](const comm::Group& group) { body(Rank(group)); });
}

// While it lives, a stand-in's new communicators treat captures as `behaviour` says.
class StandinCapture {
 public:
  explicit StandinCapture(const char* behaviour) { setenv(kVariable, behaviour, 1); }
  StandinCapture(const StandinCapture&) = delete;
  StandinCapture& operator=(const StandinCapture&) = delete;
  ~StandinCapture() { unsetenv(kVariable); }

 private:
  static constexpr const char* kVariable = "REPRISE_STANDIN_CCL_CAPTURE";
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_COMM_RANKS_H_
