// Running a command on one device, or with its model split among ranks.
#ifndef REPRISE_TOOLS_REPRISE_RANK_FLAGS_H_
#define REPRISE_TOOLS_REPRISE_RANK_FLAGS_H_

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "reprise/comm.h"
#include "reprise/decode.h"

namespace reprise::tool {

// Where a command's model goes: a device, or rank 0 of several.
class Site {
 public:
  explicit Site(std::string device_name) : device_name_(std::move(device_name)) {}
  explicit Site(const comm::Communicator& ranks) : ranks_(ranks) {}

  absl::StatusOr<Device> OpenDevice() const;
  // One of these, once. The other ranks then follow the one engine that is made for the model.
  absl::StatusOr<decode::Model> Load(const std::string& folder,
                                     const decode::ModelOptions& options);
  absl::StatusOr<decode::Model> Random(const decode::ModelConfig& config,
                                       const decode::ModelOptions& options);
  bool began_loading() const { return began_loading_; }

 private:
  absl::Status BeginLoading();

  std::string device_name_;
  std::optional<comm::Communicator> ranks_;
  bool began_loading_ = false;
};

// "cuda:0", or "cuda, 4 ranks on nccl in graph nodes".
std::string DescribePlace(const decode::Model& model);

// What the ranks other than 0 load: this shape, or without one the checkpoint that `resolve` finds.
struct ModelSource {
  std::function<absl::StatusOr<std::string>()> resolve;
  std::optional<decode::ModelConfig> shape;
};

struct RankFlags {
  void AddTo(CLI::App& app);

  // Under a launcher, or for a list of devices, `command` runs on rank 0 alone. An error that the
  // ranks know of is printed once, and ends the process.
  absl::Status Run(const std::string& devices, const ModelSource& source,
                   absl::FunctionRef<absl::Status(Site&)> command) const;

  comm::CollectiveMode mode = comm::CollectiveMode::kAuto;
  float timeout_seconds = static_cast<float>(comm::GroupOptions().timeout_seconds);
};

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_RANK_FLAGS_H_
