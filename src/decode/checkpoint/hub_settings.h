// The environment variables that huggingface_hub reads, read the same way.
#ifndef REPRISE_DECODE_CHECKPOINT_HUB_SETTINGS_H_
#define REPRISE_DECODE_CHECKPOINT_HUB_SETTINGS_H_

#include <string>

#include "reprise/status.h"

namespace reprise::decode {

struct HubConnection {
  std::string endpoint;  // With no slash at its end.
  std::string token;     // Empty if there is none.
  int timeout_seconds = 10;
  std::string ca_file;
  std::string ca_folder;
};

// An empty variable counts as unset throughout.
absl::StatusOr<std::string> HubCacheFolder();
bool HubIsOffline();
absl::StatusOr<HubConnection> ReadHubConnection();

// `path` with a leading ~ and each $NAME or ${NAME} replaced, where the variable is set.
std::string ExpandPath(const std::string& path);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHECKPOINT_HUB_SETTINGS_H_
