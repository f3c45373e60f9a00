#include "doctor/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

#include "doctor/environment.h"

namespace reprise::tool::doctor {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMessageFd = 3;
constexpr const char* kLastStep = "exiting";

// Keeps only the end of what comes through it, so that a flood costs no memory.
class Pipe {
 public:
  Pipe() : ok_(pipe2(ends_, O_CLOEXEC) == 0 && fcntl(ends_[0], F_SETFL, O_NONBLOCK) == 0) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close(ends_[0]);
    close(ends_[1]);
  }

  bool ok() const { return ok_; }
  pollfd readable() const { return {ends_[0], POLLIN, 0}; }
  int write_end() const { return ends_[1]; }
  std::string& text() { return text_; }

  // Takes all that the pipe holds now.
  void Read() {
    constexpr size_t kKept = 1 << 20;
    const ssize_t bytes = read(ends_[0], block_.data(), block_.size());
    if (bytes > 0) text_.append(block_, 0, bytes);
    if (text_.size() > 2 * kKept) text_.erase(0, text_.size() - kKept);
  }

 private:
  int ends_[2] = {-1, -1};
  bool ok_;
  std::string block_ = std::string(1 << 20, '\0');
  std::string text_;
};

class Child {
 public:
  // Returns an errno, or 0.
  int Start(const std::vector<std::string>& probe) {
    if (!output_.ok() || !messages_.ok()) return errno;
    std::vector<std::string> words = {"reprise", "doctor"};
    for (const std::string& word : probe) words.push_back("--probe=" + word);
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_.write_end(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_.write_end(), STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, messages_.write_end(), kMessageFd);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int error =
        posix_spawn(&pid_, "/proc/self/exe", &actions, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
  }

  ChildOutcome Finish(std::chrono::seconds limit) {
    outcome_.hung = !Follow(limit);
    kill(-pid_, SIGKILL);
    // A process that is stuck in a kernel driver does not die, so even this wait has a limit.
    Follow(std::chrono::seconds(1));
    int status = 0;
    waitpid(pid_, &status, WNOHANG);
    if (outcome_.hung) {
      outcome_.failure = absl::StrCat("gave no answer for ", limit.count(), " s");
    } else if (WIFSIGNALED(status)) {
      outcome_.failure = absl::StrCat("crashed (", strsignal(WTERMSIG(status)), ")");
    } else if (WEXITSTATUS(status) != 0 || step_ != kLastStep) {
      outcome_.failure = absl::StrCat("ended the process with status ", WEXITSTATUS(status));
    }
    if (!outcome_.failure.empty()) absl::StrAppend(&outcome_.failure, " while ", step_);

    constexpr size_t kShown = 2000;
    outcome_.output = MaskEnvironment(output_.text());
    if (outcome_.output.size() > kShown) outcome_.output.erase(0, outcome_.output.size() - kShown);
    return std::move(outcome_);
  }

 private:
  // Whether the child ended. It is left unreaped, so that its id still names its group.
  bool Follow(std::chrono::seconds limit) {
    for (Clock::time_point deadline = Clock::now() + limit; Clock::now() < deadline;) {
      siginfo_t ended = {};
      waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
      std::array pipes = {output_.readable(), messages_.readable()};
      poll(pipes.data(), pipes.size(), /*timeout=*/ended.si_pid == 0 ? 5 : 0);
      output_.Read();
      if (ReadMessages()) deadline = Clock::now() + limit;
      if (ended.si_pid != 0) return true;
    }
    return false;
  }

  // Whether a step began.
  bool ReadMessages() {
    messages_.Read();
    std::string& text = messages_.text();
    bool stepped = false;
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      Json message = Json::parse(text.substr(0, end), nullptr, /*allow_exceptions=*/false);
      if (!message.is_object()) continue;
      if (message["result"].is_object()) outcome_.results.push_back(std::move(message["result"]));
      if (message["step"].is_string()) {
        step_ = message["step"].get<std::string>();
        stepped = true;
      }
    }
    return stepped;
  }

  Pipe output_;
  Pipe messages_;
  pid_t pid_ = 0;
  std::string step_ = "starting";
  ChildOutcome outcome_;
};

void SendMessage(const Json& message) {
  dprintf(kMessageFd, "\n%s\n", ToJsonText(message).c_str());
}

}  // namespace

ChildOutcome RunChild(const std::vector<std::string>& probe, std::chrono::seconds limit) {
  // A caller that ignores this signal would otherwise hide how the child ended.
  std::signal(SIGCHLD, SIG_DFL);
  Child child;
  if (const int error = child.Start(probe); error != 0) {
    return {{}, absl::StrCat("could not be started: ", std::strerror(error)), false, ""};
  }
  return child.Finish(limit);
}

absl::Status BecomeChild() {
  struct stat pipe = {};
  if (fstat(kMessageFd, &pipe) != 0 || !S_ISFIFO(pipe.st_mode)) {
    return Error(Code::kInvalidArgument, "--probe is for the doctor's own use; leave it out");
  }
  fcntl(kMessageFd, F_SETFD, FD_CLOEXEC);
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  // Ctrl-C does not reach this process group, so it ends itself when its parent does. A library may
  // take over SIGTERM, but has no use for this signal.
  std::signal(SIGRTMAX, [](int) { kill(-getpid(), SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGRTMAX);
  return absl::OkStatus();
}

void BeginStep(const std::string& step) { SendMessage({{"step", step}}); }
void SendResult(const Json& result) { SendMessage({{"result", result}}); }
void EndChild() { BeginStep(kLastStep); }

std::string ToJsonText(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace reprise::tool::doctor
