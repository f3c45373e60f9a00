// Runs a program without a shell, and collects what it writes.
#ifndef REPRISE_TESTS_TOOLS_RUN_PROGRAM_H_
#define REPRISE_TESTS_TOOLS_RUN_PROGRAM_H_

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "checkpoint/scratch_folder.h"
#include "decode/checkpoint/json.h"
#include "support/test_support.h"

namespace reprise::test {

using Arguments = std::vector<std::string>;

struct Outcome {
  int exit_status = -1;  // -1 if a signal ended it.
  std::string out;
  std::string err;
};

// `descriptor`, if there is one, takes the place of the program's `stream`.
inline Outcome RunProgram(Arguments arguments, int descriptor = -1, int stream = STDOUT_FILENO) {
  const ScratchFolder folder;
  const std::string out = folder.Write("out", "");
  const std::string err = folder.Write("err", "");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
  if (descriptor >= 0) posix_spawn_file_actions_adddup2(&files, descriptor, stream);
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) return {-1, "", "could not be run"};
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, ValueOf(decode::ReadFile(out)),
          ValueOf(decode::ReadFile(err))};
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_TOOLS_RUN_PROGRAM_H_
