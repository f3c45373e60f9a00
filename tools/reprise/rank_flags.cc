#include "rank_flags.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "flags.h"
#include "output.h"

namespace reprise::tool {
namespace {

// Without unwinding, since a rank that has stalled would keep its threads from ending.
[[noreturn]] void ExitRanks(const absl::Status& error) {
  static std::mutex first_only;
  first_only.lock();
  if (!error.ok()) PrintNote(absl::StrCat("reprise: ", error.message()));
  std::_Exit(1);
}

absl::Status LeadRanks(const comm::Communicator& ranks,
                       absl::FunctionRef<absl::Status(Site&)> command) {
  Site site(ranks);
  const absl::Status status = command(site);
  return site.began_loading() ? status : ranks.group().Agree(status);
}

absl::Status FollowRankZero(const comm::Communicator& ranks, const ModelSource& source) {
  const absl::StatusOr<std::string> folder = source.shape ? std::string() : source.resolve();
  REPRISE_RETURN_IF_ERROR(ranks.group().Agree(folder.status()));
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model,
                           source.shape ? decode::Model::Random(ranks, *source.shape)
                                        : decode::Model::Load(ranks, *folder));
  REPRISE_ASSIGN_OR_RETURN(decode::Engine engine, decode::Engine::Create(model));
  absl::Status status = engine.Follow();
  if (!status.ok()) ExitRanks(status);
  return status;
}

}  // namespace

absl::StatusOr<Device> Site::OpenDevice() const {
  return ranks_ ? ranks_->device() : Device::Open(device_name_);
}

absl::Status Site::BeginLoading() {
  began_loading_ = true;
  return ranks_->group().Agree(absl::OkStatus());
}

absl::StatusOr<decode::Model> Site::Load(const std::string& folder,
                                         const decode::ModelOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, OpenDevice());
  if (!ranks_) return decode::Model::Load(device, folder, options);
  REPRISE_RETURN_IF_ERROR(BeginLoading());
  return decode::Model::Load(*ranks_, folder, options);
}

absl::StatusOr<decode::Model> Site::Random(const decode::ModelConfig& config,
                                           const decode::ModelOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, OpenDevice());
  if (!ranks_) return decode::Model::Random(device, config, options);
  REPRISE_RETURN_IF_ERROR(BeginLoading());
  return decode::Model::Random(*ranks_, config, options);
}

std::string DescribePlace(const decode::Model& model) {
  const comm::Communicator* ranks = model.ranks();
  if (ranks == nullptr) return model.device().name();
  return absl::StrCat(model.device().backend(), ", ", ranks->size(), " ranks on ",
                      ranks->description());
}

void RankFlags::AddTo(CLI::App& app) {
  using comm::CollectiveMode;
  AddChoice<CollectiveMode>(app, "--collectives", mode,
                            "Between ranks: NCCL as graph nodes or eager sections, or through the "
                            "host (default: the first that works)",
                            {{"auto", CollectiveMode::kAuto},
                             {"nodes", CollectiveMode::kGraphNodes},
                             {"sections", CollectiveMode::kEagerSections},
                             {"staged", CollectiveMode::kStaged}});
  AddNumber<float>(app, "--rank-timeout", timeout_seconds,
                   "Seconds until a rank that has died or stalled ends the others (default 60)",
                   0.1F, 1e6F);
}

absl::Status RankFlags::Run(const std::string& devices, const ModelSource& source,
                            absl::FunctionRef<absl::Status(Site&)> command) const {
  const auto play_part = [&](const comm::Group& group) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const Device device, group.OpenDevice(devices));
    REPRISE_ASSIGN_OR_RETURN(const auto ranks, comm::Communicator::Create(group, device, mode));
    return group.rank() == 0 ? LeadRanks(ranks, command) : FollowRankZero(ranks, source);
  };
  const auto run_rank = [&](const comm::Group& group) {
    // Every rank comes here, whether its own error or another's has ended its part.
    const absl::Status own = play_part(group);
    const absl::Status any = group.Agree(own);
    if (!group.status().ok()) ExitRanks(group.status());
    if (any.ok()) return absl::OkStatus();
    // The launcher ends all at the first exit, so the others wait until rank 0 has spoken.
    if (group.rank() == 0) PrintNote(absl::StrCat("reprise: ", (own.ok() ? any : own).message()));
    group.Agree(absl::OkStatus()).IgnoreError();
    ExitRanks(absl::OkStatus());
  };
  const comm::GroupOptions options = {timeout_seconds};
  if (comm::Group::Launched()) {
    REPRISE_ASSIGN_OR_RETURN(const comm::Group world, comm::Group::World(options));
    return run_rank(world);
  }
  if (const auto commas = std::count(devices.begin(), devices.end(), ','); commas > 0) {
    return comm::Group::RunThreads(static_cast<int>(commas + 1), run_rank, options);
  }
  Site site(devices);
  return command(site);
}

}  // namespace reprise::tool
