// Operators that make several launches: each launch fails in turn, and each argument is freed.
#include <deque>
#include <functional>
#include <vector>

#include "conformance/fixture.h"
#include "reprise/backend/kernels.h"
#include "reprise/ops.h"
#include "runtime/plugin_folder.h"

namespace reprise::test {
namespace {

// One call and its arguments, all of which are zeros.
class ComposedCall {
 public:
  explicit ComposedCall(Device device) : stream(ValueOf(Stream::Create(device))) {}

  TensorView Zeros(Dims shape, DType dtype = DType::kF32) {
    const Tensor& tensor = tensors_.emplace_back(ValueOf(Tensor::Allocate(stream, dtype, shape)));
    CheckOk(Fill(stream, tensor.memory(), 0));
    return tensor;
  }
  TensorView PinnedZeros(Dims shape) {
    const size_t bytes = ValueOf(ByteSize(DType::kF32, shape));
    const Tensor& tensor = tensors_.emplace_back(
        ValueOf(Buffer::AllocatePinned(stream.device(), bytes)), DType::kF32, shape);
    CheckOk(Fill(stream, tensor.memory(), 0));
    return tensor;
  }
  const ops::Weight* ZeroWeight(Dims shape) {
    const auto fill = [&](const TensorView& view) { return Fill(stream, view.memory(), 0); };
    return &weights_.emplace_back(ValueOf(ops::Weight::Create(stream, DType::kF32, shape, fill)));
  }

  size_t arguments() const { return tensors_.size() + weights_.size(); }
  void FreeArgument(size_t i) {
    if (i < tensors_.size()) {
      tensors_[i] = Tensor();
    } else {
      weights_[i - tensors_.size()] = ops::Weight();
    }
  }

  const Stream stream;
  std::function<absl::Status()> run;

 private:
  std::deque<Tensor> tensors_;
  std::deque<ops::Weight> weights_;
};

void MakeMixture(ComposedCall& c) {
  ops::MixtureArgs args;
  args.norm = {ops::NormKind::kLayer, c.ZeroWeight({16}), c.ZeroWeight({16})};
  args.router = c.ZeroWeight({4, 16});
  args.experts_per_token = 2;
  args.routing.score = ops::RouterScore::kSigmoid;
  args.routing.correction_bias = c.ZeroWeight({4});
  args.gate_up = c.ZeroWeight({4, 16, 16});
  args.down = c.ZeroWeight({4, 16, 8});
  args.shared_gate_up = c.ZeroWeight({16, 16});
  args.shared_down = c.ZeroWeight({16, 8});
  args.shared_gate = c.ZeroWeight({1, 16});
  args.upcoming = c.ZeroWeight({16});
  args.residual = c.Zeros({40, 16});
  c.run = [&c, args, y = c.Zeros({40, 16}), x = c.Zeros({40, 16})] {
    return ops::MixtureOfExperts(c.stream, y, x, args);
  };
}

void MakeDeltaNet(ComposedCall& c) {
  ops::GatedDeltaNetArgs args;
  args.qkv = c.Zeros({3, 24});
  args.a = c.Zeros({3, 1});
  args.b = c.Zeros({3, 1});
  args.states = c.Zeros({1, 1, 8, 8});
  args.batch = {c.Zeros({3}, DType::kI32), c.Zeros({1}, DType::kI32), c.Zeros({2}, DType::kI32)};
  args.a_log = c.ZeroWeight({1});
  args.dt_bias = c.ZeroWeight({1});
  args.conv = {c.ZeroWeight({24, 4}), c.ZeroWeight({24}), ops::Activation::kSilu,
               c.Zeros({1, 4, 24})};
  args.norm = c.ZeroWeight({8});
  args.gate = c.Zeros({3, 8});
  c.run = [&c, args, out = c.Zeros({3, 8})] { return ops::GatedDeltaNet(c.stream, out, args); };
}

void MakeConv2d(ComposedCall& c) {
  ops::Conv2dOptions options;
  options.groups = 2;
  options.bias = c.ZeroWeight({4});
  c.run = [&c, options, y = c.Zeros({2, 4, 3, 3}), x = c.Zeros({2, 4, 5, 5}),
           weight = c.ZeroWeight({4, 2, 3, 3})] {
    return ops::Conv2d(c.stream, y, x, *weight, options);
  };
}

void MakeConcat(ComposedCall& c) {
  std::vector<TensorView> parts(backend::ConcatParams::kMaxParts + 2);
  for (TensorView& part : parts) part = c.Zeros({1, 4});
  c.run = [&c, parts, y = c.Zeros({static_cast<int64_t>(parts.size()), 4})] {
    return ops::Concat(c.stream, y, parts, 0);
  };
}

void MakeSwap(ComposedCall& c) {
  c.run = [&c, cache = c.Zeros({3, 8}), out = c.PinnedZeros({1, 8}), in = c.PinnedZeros({1, 8}),
           pages = c.Zeros({1}, DType::kI32)] {
    REPRISE_RETURN_IF_ERROR(ops::SwapPagesOut(c.stream, out, cache, pages));
    return ops::SwapPagesIn(c.stream, cache, in, pages);
  };
}

class ComposedOperators : public testing::TestWithParam<void (*)(ComposedCall&)> {
 protected:
  void TearDown() override { ExpectNoLeak(device_, backend_.plan); }

  const PluginFolder folder_;
  const PluginFolder::Backend backend_ = folder_.AddFaultyBackend();
  const Device device_ = ValueOf(Device::Open(backend_.name));
};

TEST_P(ComposedOperators, ALaunchThatFailsHoldsNoMemoryAndTheNextCallWorks) {
  ComposedCall call(device_);
  GetParam()(call);
  const size_t allocated = device_.pool().stats().allocated_bytes;
  for (const bool captured : {false, true}) {
    const auto attempt = [&] {
      return captured ? Graph::Capture(call.stream, call.run).status() : call.run();
    };
    for (int64_t skipped = 0;; ++skipped) {
      backend_.plan.Fail("LaunchKernel", Code::kInternal, skipped);
      const absl::Status status = attempt();
      if (!backend_.plan.Disarm()) {
        EXPECT_OK(status);
        EXPECT_GE(skipped, 2);
        break;
      }
      EXPECT_ERROR(status, Code::kInternal, "injected fault");
      EXPECT_EQ(device_.pool().stats().allocated_bytes, allocated);
      ASSERT_OK(attempt());
    }
  }
}

TEST_P(ComposedOperators, FreeingAnyArgumentMakesTheirGraphStale) {
  for (size_t i = 0, count = 1; i < count; ++i) {
    ComposedCall call(device_);
    GetParam()(call);
    count = call.arguments();
    const Graph graph = ValueOf(Graph::Capture(call.stream, call.run));
    EXPECT_EQ(graph.info().foreign_views, 0U);
    ASSERT_OK(graph.Launch(call.stream));
    call.FreeArgument(i);
    EXPECT_ERROR(graph.Launch(call.stream), Code::kStaleGraph, "has been freed") << i;
  }
}

TEST_P(ComposedOperators, KeyCheckingSeesAllOfThem) {
  ComposedCall call(device_);
  GetParam()(call);
  GraphCacheOptions options;
  options.mode = GraphMode::kOn;
  options.check_keys = true;
  GraphCache cache(options);
  for (int i = 0; i < 3; ++i) ASSERT_OK(cache.Run(call.stream, {0}, call.run));
  EXPECT_EQ(cache.stats().unchecked, "");
}

INSTANTIATE_TEST_SUITE_P(Each, ComposedOperators,
                         testing::Values(MakeMixture, MakeDeltaNet, MakeConv2d, MakeConcat,
                                         MakeSwap));

}  // namespace
}  // namespace reprise::test
