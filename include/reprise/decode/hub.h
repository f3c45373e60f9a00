// Finding a model's folder: a local one, or a Hugging Face repository through the standard cache.
// It runs on the host, and is no part of a capture.
#ifndef REPRISE_DECODE_HUB_H_
#define REPRISE_DECODE_HUB_H_

#include <cstdint>
#include <functional>
#include <string>

#include "reprise/status.h"

namespace reprise::decode {

struct DownloadProgress {
  std::string file;         // Its name in the repository.
  int64_t done_bytes = 0;   // Includes what an earlier, interrupted run fetched.
  int64_t total_bytes = 0;  // 0 while unknown.
  bool finished = false;    // Set on a file's last report, once it is in the cache.
};

struct HubOptions {
  // A branch, tag or commit hash. A model's own folder ignores it.
  std::string revision = "main";
  // Called on the caller's thread, up to ten times a second and once as each file finishes. Never
  // called if nothing is downloaded. Must not throw.
  std::function<void(const DownloadProgress&)> on_progress;
};

// The folder that holds `model`: itself if it is a model's directory, or else the cached snapshot
// of the repository "org/name", or of a path to its models--org--name. For a name, it blocks while
// it downloads what the snapshot lacks of the settings, tokenizer, chat templates and safetensors
// weights, all from one commit. A complete snapshot is used as it is, with no network access.
//
// The cache is shared with huggingface_hub, and so are HF_HOME, HF_HUB_CACHE, XDG_CACHE_HOME,
// HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH, HF_HUB_OFFLINE and HF_HUB_DOWNLOAD_TIMEOUT.
// Threads: threads and processes may resolve the same model at once.
absl::StatusOr<std::string> ResolveModel(const std::string& model, const HubOptions& options = {});

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_HUB_H_
