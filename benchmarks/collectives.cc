// Times each collective beside the bare library call that does the same work.
//   [mpirun -n N] collective_benchmark [DEVICE]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

#include "reprise/comm.h"
#include "reprise/copy.h"
#include "reprise/enqueue.h"
#include "reprise/graph.h"

#ifdef REPRISE_HAVE_NCCL
#include <nccl.h>
#endif
#ifdef REPRISE_HAVE_MPI
#include <mpi.h>
#endif

namespace reprise {
namespace {

using Call = std::function<absl::Status()>;

struct Contest {
  const char* name;
  Call ours;
  Call bare;
};

// A rank's part, and two tensors of a part for every rank.
struct Operands {
  const comm::Communicator& ranks;
  StreamView stream;
  int count;
  TensorView y, x;
  BufferView pinned;
};

std::vector<Contest> OurCalls(const Operands& on) {
  const TensorView y_part = on.y.Select(0, 0);
  const TensorView x_part = on.x.Select(0, 0);
  return {{"AllReduce", [=] { return on.ranks.AllReduce(on.stream, y_part, x_part); }, {}},
          {"AllGather", [=] { return on.ranks.AllGather(on.stream, on.y, x_part); }, {}},
          {"ReduceScatter", [=] { return on.ranks.ReduceScatter(on.stream, y_part, on.x); }, {}}};
}

[[maybe_unused]] absl::Status FromNumber(int result) {
  return result == 0 ? absl::OkStatus() : Error(Code::kInternal, "a bare call gave ", result);
}

#ifdef REPRISE_HAVE_NCCL
void AddNcclCalls(const Operands& on, std::vector<Contest>& contests) {
  auto* const ranks = static_cast<ncclComm_t>(on.ranks.native_handle());
  cudaStream_t stream = nullptr;
  // Lent, since taking the handle would make Reprise's own calls ask about foreign captures.
  Enqueue(on.stream, "bare", {}, [&](void* native) {
    stream = static_cast<cudaStream_t>(native);
    return absl::OkStatus();
  }).IgnoreError();
  void* const x = on.x.data();
  void* const y = on.y.data();
  const size_t count = on.count;
  contests[0].bare = [=] {
    return FromNumber(ncclAllReduce(x, y, count, ncclFloat, ncclSum, ranks, stream));
  };
  contests[1].bare = [=] {
    return FromNumber(ncclAllGather(x, y, count, ncclFloat, ranks, stream));
  };
  contests[2].bare = [=] {
    return FromNumber(ncclReduceScatter(x, y, count, ncclFloat, ncclSum, ranks, stream));
  };
}
#endif

#ifdef REPRISE_HAVE_MPI
// MPI's blocking calls, which have no timeout. On a GPU they need the same two copies and wait.
void AddMpiCalls(const Operands& on, std::vector<Contest>& contests) {
  const size_t part = on.count * sizeof(float);
  const size_t whole = on.x.memory().size();
  const bool on_host = on.stream.device().Supports(Feature::kHostAddressable);
  const auto staged = [&](size_t in, size_t out, auto call) -> Call {
    if (on_host) return [=] { return FromNumber(call(on.x.data(), on.y.data())); };
    return [=, x = on.pinned.Slice(0, in), y = on.pinned.Slice(whole, out)] {
      REPRISE_RETURN_IF_ERROR(Copy(on.stream, x, on.x.memory().Slice(0, in)));
      REPRISE_RETURN_IF_ERROR(on.stream.Synchronize());
      REPRISE_RETURN_IF_ERROR(FromNumber(call(x.data(), y.data())));
      return Copy(on.stream, on.y.memory().Slice(0, out), y);
    };
  };
  const int count = on.count;
  contests[0].bare = staged(part, part, [=](void* x, void* y) {
    return MPI_Allreduce(x, y, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  });
  contests[1].bare = staged(part, whole, [=](void* x, void* y) {
    return MPI_Allgather(x, count, MPI_FLOAT, y, count, MPI_FLOAT, MPI_COMM_WORLD);
  });
  contests[2].bare = staged(whole, part, [=](void* x, void* y) {
    return MPI_Reduce_scatter_block(x, y, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  });
}
#endif

absl::Status Repeat(int times, const Call& call) {
  for (int time = 0; time < times; ++time) REPRISE_RETURN_IF_ERROR(call());
  return absl::OkStatus();
}

// The two take turns, and each round of `calls` is timed until the stream is idle.
absl::Status Compare(const Operands& on, const char* how, int calls, const Contest& round) {
  constexpr int kRounds = 31;
  std::vector<double> times[2];
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    REPRISE_RETURN_IF_ERROR(on.ranks.group().Agree(absl::OkStatus()));
    const auto start = std::chrono::steady_clock::now();
    REPRISE_RETURN_IF_ERROR(turn % 2 == 0 ? round.ours() : round.bare());
    REPRISE_RETURN_IF_ERROR(on.ranks.Synchronize(on.stream));
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    times[turn % 2].push_back(taken.count() / calls);
  }
  for (std::vector<double>& side : times) std::sort(side.begin(), side.end());
  const double ours = times[0][kRounds / 2];
  const double bare = times[1][kRounds / 2];
  if (on.ranks.rank() == 0) {
    std::printf("%-14s %9zu %-8s %10.2f %10.2f %+7.1f%%\n", round.name, on.count * sizeof(float),
                how, ours, bare, 100 * (ours / bare - 1));
  }
  return absl::OkStatus();
}

absl::Status CompareAll(const comm::Communicator& ranks, StreamView stream, int count) {
  REPRISE_ASSIGN_OR_RETURN(const Tensor both,
                           Tensor::Allocate(stream, DType::kF32, {2, ranks.size(), count}));
  REPRISE_RETURN_IF_ERROR(Fill(stream, both.memory(), 0));
  REPRISE_ASSIGN_OR_RETURN(const Buffer pinned,
                           Buffer::AllocatePinned(ranks.device(), both.memory().size()));
  const Operands on = {ranks, stream, count, both.view().Select(0, 0), both.view().Select(0, 1),
                       pinned};
  std::vector<Contest> contests = OurCalls(on);
  const bool staged = ranks.mode() == comm::CollectiveMode::kStaged;
#ifdef REPRISE_HAVE_NCCL
  if (!staged && ranks.device().backend() == "cuda") AddNcclCalls(on, contests);
#endif
#ifdef REPRISE_HAVE_MPI
  if (staged && comm::Group::Launched()) AddMpiCalls(on, contests);
#endif
  if (!contests[0].bare) {
    return Error(Code::kUnsupported, "there is no bare call to compare; use cuda, or mpirun");
  }
  const int calls = std::clamp((staged ? 1 << 18 : 1 << 24) / count, 1, 200);
  for (const Contest& contest : contests) {
    const Call ours = [&] { return Repeat(calls, contest.ours); };
    const Call bare = [&] { return Repeat(calls, contest.bare); };
    REPRISE_RETURN_IF_ERROR(Compare(on, "eager", calls, {contest.name, ours, bare}));
    if (ranks.mode() != comm::CollectiveMode::kGraphNodes) continue;
    REPRISE_ASSIGN_OR_RETURN(const Graph our_graph, Graph::Capture(stream, ours));
    REPRISE_ASSIGN_OR_RETURN(const Graph bare_graph, Graph::Capture(stream, bare));
    REPRISE_RETURN_IF_ERROR(Compare(on, "replayed", calls,
                                    {contest.name, [&] { return our_graph.Launch(stream); },
                                     [&] { return bare_graph.Launch(stream); }}));
  }
  return absl::OkStatus();
}

absl::Status RunRank(const comm::Group& group, const char* device_name) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, group.OpenDevice(device_name));
  const DeviceGuard guard(device);
  REPRISE_ASSIGN_OR_RETURN(const auto ranks, comm::Communicator::Create(group, device));
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  if (group.rank() == 0) {
    std::printf("%s, ranks: %d, %s\n%-14s %9s %-8s %10s %10s\n", device.properties().name,
                group.size(), ranks.description().c_str(), "", "bytes", "", "ours, us", "bare, us");
  }
  for (const int count : {1 << 12, 1 << 17, 1 << 21}) {
    REPRISE_RETURN_IF_ERROR(CompareAll(ranks, stream, count));
  }
  return absl::OkStatus();
}

absl::Status RunAll(const char* device_name) {
  const auto run = [&](const comm::Group& group) { return RunRank(group, device_name); };
  if (!comm::Group::Launched()) return comm::Group::RunThreads(1, run);
  REPRISE_ASSIGN_OR_RETURN(const comm::Group world, comm::Group::World());
  return run(world);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  const absl::Status status = reprise::RunAll(argc > 1 ? argv[1] : "auto");
  if (!status.ok()) std::fprintf(stderr, "%s\n", absl::StrCat(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
