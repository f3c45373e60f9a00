// Exit status: 0 for success, 2 for a wrong command line, and 1 for any other failure.
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "command.h"
#include "output.h"
#include "reprise/log.h"

namespace reprise::tool {
namespace {

int Fail(int exit_status, absl::string_view message) {
  PrintNote(absl::StrCat("reprise: ", message));
  return exit_status;
}

int Finish(const absl::Status& status) { return status.ok() ? 0 : Fail(1, status.message()); }

int FailUsage(const CLI::App& app, const std::string& message) {
  const std::vector<CLI::App*> named = app.get_subcommands();
  const std::string command = named.empty() ? "" : named[0]->get_name() + " ";
  return Fail(2, absl::StrCat(message, "; see `reprise ", command, "--help`"));
}

int Main(int argc, char** argv) {
  CLI::App app("Decodes language models with graph replay, on a GPU or the CPU.", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(0, 1);
  const Command commands[] = {AddDoctor(app), AddGenerate(app), AddPerplexity(app), AddBench(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return Finish(Print(absl::StrCat(version.what(), "\n")));
  } catch (const CLI::Success&) {
    return Finish(Print(app.help()));
  } catch (const CLI::ParseError& error) {
    // A misspelt flag is the likelier cause of whatever else is wrong.
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    return FailUsage(app, unknown.empty() ? error.what() : "unknown argument " + unknown[0]);
  }
  // The library is quiet by default, but a command's user should see its warnings.
  if (std::getenv("REPRISE_LOG") == nullptr) {
    SetLogSink(
        [](LogLevel, absl::string_view message) { PrintNote(absl::StrCat("note: ", message)); },
        LogLevel::kWarning);
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return Finish(command.run());
  }
  return FailUsage(app, "name a command");
}

// Says what the exception in flight is.
int FailWithException() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return Fail(1, "out of host memory; use a smaller model, input or --max-context");
  } catch (const std::exception& error) {
    return Fail(1, error.what());
  }
}

}  // namespace
}  // namespace reprise::tool

int main(int argc, char** argv) {
  // A closed pipe or a file size limit then makes a write fail, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Memory can also run out on another thread, or in a destructor, as nlohmann's allocate.
  std::set_terminate([] {
    if (std::current_exception()) std::_Exit(reprise::tool::FailWithException());
    std::abort();
  });
  try {
    return reprise::tool::Main(argc, argv);
  } catch (const std::exception&) {
    return reprise::tool::FailWithException();
  }
}
