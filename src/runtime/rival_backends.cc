#include "runtime/rival_backends.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/strip.h"
#include "runtime/plugin.h"

namespace reprise::internal {
namespace {

constexpr std::array<const char*, 3> kRivals = {"corex", "cuda", "qy"};

// What `program` prints when given `argument`.
absl::StatusOr<std::string> OutputOf(std::string program, std::string argument) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return Error(Code::kInternal, "cannot make a pipe: ", std::strerror(errno));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  char* const arguments[] = {program.data(), argument.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  char block[512];
  for (ssize_t bytes = 0; (bytes = TEMP_FAILURE_RETRY(read(ends[0], block, sizeof(block)))) > 0;) {
    output.append(block, bytes);
  }
  close(ends[0]);
  if (error != 0) {
    return Error(Code::kBadFile, "cannot run ", program, " (", std::strerror(error),
                 "); reinstall Reprise");
  }
  static_cast<void>(TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0)));
  return output;
}

absl::Status CheckInChild(const std::string& backend) {
  REPRISE_ASSIGN_OR_RETURN(const std::string plugin, FindPlugin(backend, "driver"));
  REPRISE_ASSIGN_OR_RETURN(const std::string output,
                           OutputOf(OwnPluginFolder() + "/reprise_count_devices", plugin));
  absl::string_view answer = output;
  answer.remove_prefix(answer.rfind('\n') + 1);
  if (answer == "present") return absl::OkStatus();
  if (absl::ConsumePrefix(&answer, "absent: ")) {
    return Error(Code::kNoDevice, backend, ": ", answer);
  }
  if (absl::ConsumePrefix(&answer, "broken: ")) {
    return Error(Code::kInternal, backend, ": ", answer);
  }
  return Error(Code::kInternal, backend, ": its runtime crashed while counting devices");
}

}  // namespace

absl::Status RivalBackends::Admit(const std::string& backend) {
  if (backend == admitted_ || std::count(kRivals.begin(), kRivals.end(), backend) == 0) {
    return absl::OkStatus();
  }
  const auto installed = [](const char* name) { return FindPlugin(name, "driver").ok(); };
  if (!installed(backend.c_str())) return absl::OkStatus();
  if (!admitted_.empty()) {
    return Error(Code::kNoDevice, "this process has loaded ", admitted_,
                 ", whose libraries have the same names; use ", backend, " in another process");
  }
  if (std::count_if(kRivals.begin(), kRivals.end(), installed) > 1) {
    REPRISE_RETURN_IF_ERROR(CheckInChild(backend));
  }
  admitted_ = backend;
  return absl::OkStatus();
}

}  // namespace reprise::internal
