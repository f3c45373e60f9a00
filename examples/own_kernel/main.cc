// A kernel of your own, captured in one graph beside a Reprise operator.
//   own_kernel [DEVICE]
#include <array>
#include <iostream>

#include "add_one.h"
#include "reprise/find_kernel.h"
#include "reprise/ops.h"
#include "reprise/runtime.h"

namespace {

using reprise::DType;
using reprise::Tensor;
namespace ops = reprise::ops;

constexpr int kWidth = 4;

absl::Status Run(const char* device_name) {
  REPRISE_ASSIGN_OR_RETURN(const auto device, reprise::Device::Open(device_name));
  // The build of add_one.cu for this device's vendor.
  REPRISE_ASSIGN_OR_RETURN(const auto add_one, REPRISE_FIND_KERNEL(device, LaunchAddOne));
  REPRISE_ASSIGN_OR_RETURN(const auto stream, reprise::Stream::Create(device));

  const std::array<float, kWidth> row = {1, 2, 3, 4};
  REPRISE_ASSIGN_OR_RETURN(const auto weight,
                           ops::Weight::FromHost(stream, DType::kF32, {1, kWidth}, row.data()));
  REPRISE_ASSIGN_OR_RETURN(Tensor x, Tensor::Allocate(stream, DType::kF32, {1, kWidth}));
  REPRISE_ASSIGN_OR_RETURN(const Tensor y, Tensor::Allocate(stream, DType::kF32, {1, 1}));
  REPRISE_RETURN_IF_ERROR(reprise::Fill(stream, x.memory(), 0));

  const auto step = [&] {
    // Naming the buffer is what lets the pool and graphs keep track of it.
    REPRISE_RETURN_IF_ERROR(reprise::Enqueue(stream, "AddOne", {x.memory()}, [&](void* native) {
      return reprise::ToStatus(device,
                               add_one(native, static_cast<float*>(x.memory().data()), kWidth));
    }));
    return ops::Linear(stream, y, x, weight);
  };
  REPRISE_ASSIGN_OR_RETURN(const auto graph, reprise::Graph::Capture(stream, step));

  std::cout << "replays:";
  for (int i = 0; i < 3; ++i) {
    float result = 0;
    REPRISE_RETURN_IF_ERROR(graph.Launch(stream));
    REPRISE_RETURN_IF_ERROR(reprise::Download(stream, &result, y.memory()));
    std::cout << " " << result;
  }

  // Plain CUDA would replay over whatever lives at that address next.
  x = Tensor();
  std::cout << "\nwith x freed: " << reprise::CodeName(reprise::CodeOf(graph.Launch(stream)))
            << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "auto");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
