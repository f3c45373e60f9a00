#include "reprise/comm/group.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>

#include "comm/group_state.h"
#include "comm/thread_transport.h"
#include "runtime/plugin.h"

namespace reprise::comm {
namespace {

constexpr int kMaxThreadRanks = 256;

absl::Status CheckGroupOptions(const GroupOptions& options) {
  if (options.timeout_seconds >= 0.01 && options.timeout_seconds <= 1e6) return absl::OkStatus();
  return Error(Code::kInvalidArgument, "timeout_seconds is ", options.timeout_seconds,
               ", but must be from 0.01 to 1000000");
}

// Messages travel as whole i32.
size_t WordsFor(size_t bytes) { return (bytes + sizeof(int32_t) - 1) / sizeof(int32_t); }

absl::Status GatherWords(GroupState& group, void* all, const void* own, size_t words) {
  return group.Run({backend::Collective::Kind::kAllGather, DType::kI32, Reduction::kSum, 0, 0,
                    words * group.size(), words, all, own});
}

absl::Status ShareWords(GroupState& group, void* data, size_t words) {
  return group.Run({backend::Collective::Kind::kBroadcast, DType::kI32, Reduction::kSum, 0, 0,
                    words, words, data, data});
}

absl::Status RunRank(absl::FunctionRef<absl::Status(const Group&)> body, const Group& group) {
  try {
    return body(group);
  } catch (const std::exception& error) {
    return Error(Code::kInternal, "an exception was thrown: ", error.what());
  } catch (...) {
    return Error(Code::kInternal, "an exception was thrown");
  }
}

}  // namespace

bool Group::Launched() {
  // Open MPI's, that of MPICH and Slurm's PMI-2, and that of Slurm's PMIx.
  const bool pmix = std::getenv("PMIX_RANK") != nullptr;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", pmix ? "SLURM_NTASKS" : ""}) {
    if (const char* size = std::getenv(name)) return std::strcmp(size, "1") != 0;
  }
  return pmix;
}

absl::StatusOr<Group> Group::World(const GroupOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckGroupOptions(options));
  const auto join = internal::LoadPlugin<backend::JoinWorld>(
      "mpi", "transport", "RepriseGetTransport", backend::kCollectivesVersion);
  if (!join.ok()) {
    return Error(
        Code::kUnsupported,
        "ranks in several processes need Reprise built with this MPI: ", join.status().message());
  }
  backend::Transport* transport = nullptr;
  if (const backend::Result result = (**join)(&transport); !result.ok()) {
    return Error(result.code, result.call, " failed: ", result.detail);
  }
  return GroupState::Start(std::unique_ptr<backend::Transport>(transport), /*of_processes=*/true,
                           options);
}

absl::Status Group::RunThreads(int size, absl::FunctionRef<absl::Status(const Group&)> body,
                               const GroupOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckGroupOptions(options));
  if (size < 1 || size > kMaxThreadRanks) {
    return Error(Code::kInvalidArgument, "a process has from 1 to ", kMaxThreadRanks,
                 " ranks, not ", size);
  }
  std::vector<Group> groups;
  for (auto& transport : MakeThreadTransports(size)) {
    REPRISE_ASSIGN_OR_RETURN(
        Group group, GroupState::Start(std::move(transport), /*of_processes=*/false, options));
    groups.push_back(std::move(group));
  }
  std::mutex mutex;
  absl::Status first_error;
  const auto end = [&](const Group& group, const absl::Status& status) {
    const std::lock_guard lock(mutex);
    first_error.Update(status);
    group.Abort(status);
  };
  const auto run = [&](int rank) {
    const Group group = std::move(groups[rank]);
    end(group, RunRank(body, group));
  };
  std::vector<std::thread> threads;
  try {
    for (int rank = 1; rank < size; ++rank) threads.emplace_back(run, rank);
    run(0);
  } catch (const std::system_error& error) {
    end(groups[0], Error(Code::kUnavailable, "cannot start a rank's thread: ", error.what()));
  }
  for (std::thread& thread : threads) thread.join();
  return first_error;
}

int Group::rank() const { return state_->rank(); }
int Group::size() const { return state_->size(); }

absl::StatusOr<std::vector<std::string>> Group::Exchange(absl::string_view own) const {
  const uint64_t length = own.size();
  std::vector<uint64_t> lengths(size());
  REPRISE_RETURN_IF_ERROR(GatherWords(*state_, lengths.data(), &length, WordsFor(sizeof(length))));
  std::vector<std::string> messages(size());
  const size_t words = WordsFor(*std::max_element(lengths.begin(), lengths.end()));
  if (words == 0) return messages;
  std::vector<int32_t> all(words * size());
  const auto part = [&](int of) { return reinterpret_cast<char*>(&all[of * words]); };
  own.copy(part(rank()), own.size());
  const GroupState::Deadline deadline(*state_, "a message");
  REPRISE_RETURN_IF_ERROR(GatherWords(*state_, all.data(), part(rank()), words));
  for (int other = 0; other < size(); ++other) messages[other].assign(part(other), lengths[other]);
  return messages;
}

absl::Status Group::Agree(const absl::Status& own) const {
  const std::string encoded =
      own.ok() ? "" : absl::StrCat(std::string(1, static_cast<char>(CodeOf(own))), own.message());
  REPRISE_ASSIGN_OR_RETURN(const std::vector<std::string> all, Exchange(encoded));
  const auto first = std::find_if(all.begin(), all.end(), [](auto& text) { return !text.empty(); });
  if (first == all.end()) return absl::OkStatus();
  absl::Status error = MakeStatus(static_cast<Code>(first->front()), first->substr(1));
  if (std::count(all.begin(), all.end(), *first) == size()) return error;
  return Annotate(error, absl::StrCat("rank ", first - all.begin()));
}

absl::StatusOr<std::string> Group::Share(absl::string_view bytes) const {
  // Most messages fit the first broadcast.
  struct {
    uint64_t length;
    char start[248];
  } head = {};
  std::optional<GroupState::Deadline> deadline;
  if (rank() == 0) {
    deadline.emplace(*state_, "a message");
    head.length = bytes.size();
    bytes.copy(head.start, sizeof(head.start));
  }
  REPRISE_RETURN_IF_ERROR(ShareWords(*state_, &head, WordsFor(sizeof(head))));
  if (head.length <= sizeof(head.start)) return std::string(head.start, head.length);
  deadline.emplace(*state_, "a message");
  std::string message(WordsFor(head.length) * sizeof(int32_t), '\0');
  if (rank() == 0) bytes.copy(message.data(), bytes.size());
  REPRISE_RETURN_IF_ERROR(ShareWords(*state_, message.data(), WordsFor(head.length)));
  message.resize(head.length);
  return message;
}

void Group::Abort(const absl::Status& cause) const {
  if (!cause.ok()) state_->Fail(cause).IgnoreError();
}

absl::Status Group::status() const { return state_->status(); }

}  // namespace reprise::comm
