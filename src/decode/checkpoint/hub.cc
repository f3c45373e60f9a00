#include "reprise/decode/hub.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "decode/checkpoint/file.h"
#include "decode/checkpoint/hub_cache.h"
#include "decode/checkpoint/hub_client.h"
#include "decode/checkpoint/hub_settings.h"
#include "decode/checkpoint/json.h"
#include "decode/checkpoint/other_formats.h"
#include "decode/checkpoint/safetensors.h"

namespace reprise::decode {
namespace {

constexpr const char* kHubOptionalFiles[] = {"generation_config.json", "tokenizer.json",
                                             "tokenizer_config.json", "special_tokens_map.json",
                                             "chat_template.jinja"};
// Snapshots that transformers made are complete without a record of these, so they come only with
// the weights.
constexpr const char* kHubRareFiles[] = {
    "quantize_config.json", "quant_config.json", "chat_template.json",
    "additional_chat_templates/default.jinja", "additional_chat_templates/tool_use.jinja"};

// The hub's rule for "name" and "org/name".
bool IsRepoName(const std::string& model) {
  constexpr size_t kMaxPartLength = 96;
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '.'; };
  const auto is_part = [&](absl::string_view part) {
    return !part.empty() && part.size() <= kMaxPartLength && is_word(part.front()) &&
           is_word(part.back()) && std::all_of(part.begin(), part.end(), is_allowed);
  };
  const std::vector<absl::string_view> parts = absl::StrSplit(model, '/');
  return parts.size() <= 2 && std::all_of(parts.begin(), parts.end(), is_part) &&
         !absl::StrContains(model, "--") && !absl::StrContains(model, "..");
}

// Whether the snapshot has a configuration and all its weights.
bool CanRun(const RepoCache& cache, const std::string& commit) {
  if (!cache.Has(commit, kConfigFile)) return false;
  if (cache.Has(commit, kWeightsFile)) return true;
  const auto shards = ReadShardNames(cache.Snapshot(commit) + "/" + kWeightsIndexFile);
  return shards.ok() && std::all_of(shards->begin(), shards->end(), [&](const std::string& shard) {
           return cache.Has(commit, shard);
         });
}

bool OptionalFilesSettled(const RepoCache& cache, const std::string& commit) {
  return std::all_of(
      std::begin(kHubOptionalFiles), std::end(kHubOptionalFiles),
      [&](const char* file) { return cache.Has(commit, file) || cache.KnownAbsent(commit, file); });
}

// /resolve/ cannot list a repository, so this asks for the other formats that have fixed names.
const char* AdviceForRepo(HubClient& client, const std::string& revision, const char* otherwise) {
  for (const char* file : {"pytorch_model.bin", "pytorch_model.bin.index.json",
                           "consolidated.safetensors", "adapter_model.safetensors"}) {
    const absl::StatusOr<RemoteFile> remote = client.Describe(revision, file);
    if (!remote.ok()) break;
    if (remote->presence == RemoteFile::Presence::kPresent) return AdviceForFile(file, otherwise);
  }
  return otherwise;
}

// Downloads what one commit's snapshot lacks.
class SnapshotFiller {
 public:
  SnapshotFiller(HubClient* client, const RepoCache& cache, const HubOptions& options,
                 RemoteFile config)
      : client_(*client), cache_(cache), options_(options), config_(std::move(config)) {}

  // The weights come last, so a snapshot that has them also has every other file.
  absl::Status Fill() {
    if (!cache_.Has(commit(), kConfigFile)) REPRISE_RETURN_IF_ERROR(Store(config_));
    for (const char* file : kHubOptionalFiles) REPRISE_RETURN_IF_ERROR(Fetch(file).status());
    REPRISE_RETURN_IF_ERROR(FetchWeights());
    return cache_.SaveCommit(options_.revision, commit());
  }

 private:
  const std::string& commit() const { return config_.commit; }

  absl::Status FetchWeights() {
    if (CanRun(cache_, commit())) return absl::OkStatus();
    for (const char* file : kHubRareFiles) REPRISE_RETURN_IF_ERROR(Fetch(file).status());
    REPRISE_ASSIGN_OR_RETURN(const bool single, Fetch(kWeightsFile));
    if (single) return absl::OkStatus();
    REPRISE_ASSIGN_OR_RETURN(const bool sharded, Fetch(kWeightsIndexFile));
    if (!sharded) {
      return Error(Code::kNotFound, "the repository has no ", kWeightsFile, " or ",
                   kWeightsIndexFile,
                   AdviceForRepo(client_, commit(), "; choose one with safetensors weights"));
    }
    REPRISE_ASSIGN_OR_RETURN(const std::vector<std::string> shards,
                             ReadShardNames(cache_.Snapshot(commit()) + "/" + kWeightsIndexFile));
    for (const std::string& shard : shards) {
      REPRISE_ASSIGN_OR_RETURN(const bool found, Fetch(shard));
      if (!found) return Error(Code::kNotFound, "the repository lacks shard ", Quoted(shard));
    }
    return absl::OkStatus();
  }

  // Whether the commit has the file. If it does, so does the snapshot afterwards.
  absl::StatusOr<bool> Fetch(const std::string& file) {
    if (cache_.Has(commit(), file)) return true;
    if (cache_.KnownAbsent(commit(), file)) return false;
    REPRISE_ASSIGN_OR_RETURN(const RemoteFile remote, client_.Describe(commit(), file));
    if (remote.presence == RemoteFile::Presence::kAbsent) {
      // The marker only saves a later request, so a read-only cache can do without.
      cache_.MarkAbsent(commit(), file).IgnoreError();
    }
    if (remote.presence != RemoteFile::Presence::kPresent) return false;
    REPRISE_RETURN_IF_ERROR(Store(remote));
    return true;
  }

  absl::Status Store(const RemoteFile& remote) {
    REPRISE_ASSIGN_OR_RETURN(const File lock, cache_.LockBlob(remote.etag));
    std::error_code missing;
    const auto size =
        static_cast<int64_t>(std::filesystem::file_size(cache_.BlobPath(remote.etag), missing));
    if (missing || size != remote.size.value_or(size)) {
      REPRISE_RETURN_IF_ERROR(Annotate(DownloadBlob(remote), remote.name));
    }
    return cache_.Link(commit(), remote.name, remote.etag);
  }

  absl::Status DownloadBlob(const RemoteFile& remote) {
    REPRISE_ASSIGN_OR_RETURN(const File partial, cache_.OpenPartialBlob(remote.etag));
    DownloadProgress progress;
    progress.file = remote.name;
    auto next_report = std::chrono::steady_clock::now();
    REPRISE_RETURN_IF_ERROR(client_.Download(remote, partial, [&](int64_t done, int64_t total) {
      progress.done_bytes = done;
      progress.total_bytes = total;
      if (!options_.on_progress || std::chrono::steady_clock::now() < next_report) return;
      next_report = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
      options_.on_progress(progress);
    }));
    REPRISE_RETURN_IF_ERROR(cache_.PublishBlob(partial, remote.etag));
    progress.total_bytes = progress.done_bytes;
    progress.finished = true;
    if (options_.on_progress) options_.on_progress(progress);
    return absl::OkStatus();
  }

  HubClient& client_;
  const RepoCache& cache_;
  const HubOptions& options_;
  RemoteFile config_;
};

absl::StatusOr<std::string> ResolveRepo(const std::string& repo, const HubOptions& options) {
  REPRISE_ASSIGN_OR_RETURN(const std::string cache_folder, HubCacheFolder());
  const RepoCache cache(cache_folder, repo);
  const std::optional<std::string> cached = cache.FindCommit(options.revision);
  const bool can_run = cached.has_value() && CanRun(cache, *cached);
  if (can_run && (HubIsOffline() || OptionalFilesSettled(cache, *cached))) {
    return cache.Snapshot(*cached);
  }
  const std::string not_local = absl::StrCat(Quoted(repo), " is not a folder, and ");
  if (HubIsOffline()) {
    return Error(Code::kNotFound, not_local, "the cache in ", cache_folder,
                 " has no complete copy of it; unset HF_HUB_OFFLINE to download it");
  }
  // Without the hub, a snapshot that can run is used as it is, as transformers uses it.
  const auto cached_or = [&](const absl::Status& failure,
                             const std::string& source) -> absl::StatusOr<std::string> {
    if (can_run) return cache.Snapshot(*cached);
    return Annotate(failure, not_local + "cannot be downloaded" + source);
  };
  absl::StatusOr<HubClient> client = HubClient::Connect(repo);
  if (!client.ok()) return cached_or(client.status(), "");
  const std::string source = " from " + client->host();
  const absl::StatusOr<RemoteFile> config = client->Describe(options.revision, kConfigFile);
  if (!config.ok()) return cached_or(config.status(), source);
  if (config->presence != RemoteFile::Presence::kPresent) {
    return cached_or(Error(Code::kNotFound, "no model of that name has a ", kConfigFile,
                           AdviceForRepo(*client, options.revision,
                                         "; check the name, and choose a model in the transformers "
                                         "format, not GGUF")),
                     source);
  }
  REPRISE_RETURN_IF_ERROR(Annotate(SnapshotFiller(&*client, cache, options, *config).Fill(),
                                   "cannot download " + repo + source));
  return cache.Snapshot(config->commit);
}

// A repository's folder in the cache stands for the snapshot of its revision.
std::string ModelFolderIn(const std::string& folder, const std::string& revision) {
  if (PathExists(folder + "/" + kConfigFile)) return folder;
  const RepoCache cache(folder);
  const std::optional<std::string> commit = cache.FindCommit(revision);
  return commit && IsDirectory(cache.Snapshot(*commit)) ? cache.Snapshot(*commit) : folder;
}

}  // namespace

absl::StatusOr<std::string> ResolveModel(const std::string& model, const HubOptions& options) {
  if (!StaysInFolder(options.revision)) {
    return Error(Code::kInvalidArgument, Quoted(options.revision),
                 " is not a branch, tag or commit hash");
  }
  // A shell leaves the tilde in --model=~/folder as it is.
  const std::string path =
      absl::StartsWith(model, "~") && !PathExists(model) ? ExpandPath(model) : model;
  if (IsDirectory(path)) return ModelFolderIn(path, options.revision);
  if (IsRegularFile(path)) {
    constexpr char kGiveFolder[] = "; give the folder that holds config.json and the weights";
    return Error(
        Code::kInvalidArgument, Quoted(model), " is a file",
        absl::EndsWith(path, ".safetensors") ? kGiveFolder : AdviceForFile(path, kGiveFolder));
  }
  if (!IsRepoName(model)) {
    return Error(Code::kNotFound, "there is no folder ", Quoted(model),
                 "; give a model's folder, or a Hugging Face name of the form org/name");
  }
  return ResolveRepo(model, options);
}

}  // namespace reprise::decode
