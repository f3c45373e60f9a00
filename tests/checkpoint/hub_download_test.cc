#include <sys/resource.h>

#include <csignal>
#include <cstring>

#include "checkpoint/hub_fixture.h"

namespace reprise::decode {
namespace {

class HubDownloadTest : public test::HubTest {
 protected:
  void ExpectFails(Code code, const std::string& message) {
    EXPECT_ERROR(ResolveModel(kRepo), code, message);
    EXPECT_FALSE(std::filesystem::exists(Snapshot() + "/model.safetensors"));
    EXPECT_FALSE(std::filesystem::exists(InRepo("blobs/" + EtagOf(Weights()))));
  }

  // Leaves the first 1000 bytes of the weights in the cache.
  void Interrupt() {
    edit_storage_ = [](const Request&, Reply& reply) {
      reply.sent_bytes = reply.status == 200 ? 1000 : 0;
    };
    ExpectFails(Code::kUnavailable, "model.safetensors: ");
    edit_storage_ = nullptr;
    storage_.TakeRequests();
  }

  void SetOnHub(const std::string& header, const std::string& value) {
    edit_hub_ = [=](const Request&, Reply& reply) {
      if (reply.status == 302) reply.headers[header] = value;
    };
  }
};

TEST_F(HubDownloadTest, WritesTheStandardLayoutAndThenStaysOffline) {
  files_["quantize_config.json"] = "{\"bits\": 4}";
  files_["quant_config.json"] = "{\"w_bit\": 4}";
  files_["chat_template.json"] = "{\"chat_template\": \"\"}";
  std::map<std::string, int64_t> finished;
  HubOptions options;
  options.on_progress = [&](const DownloadProgress& progress) {
    EXPECT_LE(progress.done_bytes, progress.total_bytes);
    if (progress.finished) finished[progress.file] += progress.done_bytes;
  };
  ExpectResolves(options);
  EXPECT_EQ(test::ValueOf(ReadFile(InRepo("refs/main"))), commit_);
  EXPECT_TRUE(std::filesystem::exists(InRepo(".no_exist/" + commit_ + "/generation_config.json")));
  for (const auto& [name, bytes] : files_) {
    EXPECT_EQ(std::filesystem::read_symlink(Snapshot() + "/" + name),
              "../../blobs/" + EtagOf(bytes));
    EXPECT_EQ(finished[name], static_cast<int64_t>(bytes.size()));
  }
  const std::vector<Request> requests = hub_.TakeRequests();
  for (size_t i = 1; i < requests.size(); ++i) {
    EXPECT_THAT(requests[i].path, testing::StartsWith("/org/model/resolve/" + commit_));
  }
  ExpectResolves();
  EXPECT_TRUE(hub_.TakeRequests().empty());
}

TEST_F(HubDownloadTest, FetchesShardsAndOtherRevisions) {
  files_.erase("model.safetensors");
  files_["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "one #1.safetensors", "b": "sub/two.safetensors"}})";
  files_["one #1.safetensors"] = "first";
  EXPECT_ERROR(ResolveModel(kRepo), Code::kNotFound, "lacks shard \"sub/two.safetensors\"");

  commit_ = std::string(40, 'b');
  files_["sub/two.safetensors"] = "second";
  files_["additional_chat_templates/tool_use.jinja"] = "tools";
  HubOptions options;
  options.revision = "refs/pr/1";
  ExpectResolves(options);
  EXPECT_EQ(test::ValueOf(ReadFile(InRepo("refs/refs/pr/1"))), commit_);
  EXPECT_EQ(storage_.TakeRequests().size(), 2U);
}

TEST_F(HubDownloadTest, FetchesOnlyWhatIsMissing) {
  ExpectResolves();
  storage_.TakeRequests();
  std::filesystem::remove(InRepo("blobs/" + EtagOf(files_["tokenizer.json"])));
  ExpectResolves();
  EXPECT_TRUE(storage_.TakeRequests().empty());
}

TEST_F(HubDownloadTest, FollowsARenamedRepositoryAndTakesAnUnannouncedSize) {
  edit_hub_ = [](const Request& request, Reply& reply) {
    reply.headers.erase("X-Linked-Size");
    if (reply.status != 401) return;
    reply = {307, {{"Location", absl::StrReplaceAll(request.path, {{"/old/", "/org/model/"}})}}};
  };
  const std::string folder = test::ValueOf(ResolveModel("old"));
  EXPECT_EQ(test::ValueOf(ReadFile(folder + "/model.safetensors")), Weights());
}

TEST_F(HubDownloadTest, ABare404IsNotRecordedAndAFailingHubIsNotNeeded) {
  edit_hub_ = [](const Request&, Reply& reply) { reply.headers.erase("X-Error-Code"); };
  ExpectResolves();
  EXPECT_FALSE(std::filesystem::exists(InRepo(".no_exist")));
  edit_hub_ = [](const Request&, Reply& reply) { reply = {503}; };
  ExpectResolves();
}

TEST_F(HubDownloadTest, AFailureOnASmallFileIsNotTakenForItsAbsence) {
  edit_hub_ = [](const Request& request, Reply& reply) {
    if (absl::EndsWith(request.path, "generation_config.json")) reply = {500};
  };
  ExpectFails(Code::kUnavailable, "HTTP 500");
}

TEST_F(HubDownloadTest, ResumesAnInterruptedDownload) {
  Interrupt();
  ExpectResolves();
  EXPECT_EQ(storage_.TakeRequests().at(0).Header("Range"), "bytes=1000-");
}

TEST_F(HubDownloadTest, DoesNotResumeAnotherProgramsFileWithHoles) {
  home_.Write(absl::StrCat(kRepoFolder, "/blobs/", EtagOf(Weights()), ".incomplete"),
              std::string(1000, '\0') + Weights().substr(1000, 1000));
  ExpectResolves();
}

TEST_F(HubDownloadTest, StartsOverWhenTheServerIgnoresTheRange) {
  Interrupt();
  edit_storage_ = [](const Request&, Reply& reply) { reply = {200, {}, Weights()}; };
  ExpectResolves();
}

TEST_F(HubDownloadTest, RetriesWhileItMakesHeadway) {
  edit_storage_ = [](const Request&, Reply& reply) { reply.sent_bytes = 10000; };
  ExpectResolves();
}

TEST_F(HubDownloadTest, AWrongBodyNeverPassesForTheFile) {
  Interrupt();
  edit_storage_ = [](const Request&, Reply& reply) {
    reply.headers["Content-Range"] = "bytes 7-9/10";
  };
  ExpectFails(Code::kUnavailable, "wrong part");
  edit_storage_ = [](const Request&, Reply& reply) { reply.body = "<html>Sign in</html>"; };
  ExpectFails(Code::kUnavailable, "differs in size");
  edit_storage_ = [](const Request&, Reply& reply) { reply = {403, {}, Weights()}; };
  ExpectFails(Code::kUnavailable, "was refused (HTTP 403)");
  edit_storage_ = [](const Request&, Reply& reply) {
    reply.sends_length = false;
    reply.sent_bytes = 100;
  };
  ExpectFails(Code::kUnavailable, "connection closed");
  SetOnHub("X-Linked-Size", "");
  ExpectFails(Code::kUnavailable, "connection closed");
  edit_storage_ = nullptr;
  ExpectResolves();
}

TEST_F(HubDownloadTest, WeightsOfTheRightLengthMustHaveTheirHash) {
  // An example of FIPS 180.
  const std::string hash = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
  files_["model.safetensors"] = std::string(1000000, 'a');
  edit_hub_ = [&](const Request&, Reply& reply) {
    if (reply.status == 302) reply.headers["X-Linked-Etag"] = "\"" + hash + "\"";
  };
  edit_storage_ = [](const Request&, Reply& reply) { reply.body[500] = 'b'; };
  ExpectFails(Code::kUnavailable, "SHA-256");
  EXPECT_FALSE(std::filesystem::exists(InRepo("blobs/" + hash)));
  edit_storage_ = nullptr;
  ExpectResolves();
  EXPECT_TRUE(std::filesystem::exists(InRepo("blobs/" + hash)));
}

TEST_F(HubDownloadTest, TheTokenGoesToTheHubAlone) {
  const auto expect_sent = [&](const std::string& header) {
    std::filesystem::remove_all(InRepo(""));
    ExpectResolves();
    for (const Request& sent : hub_.TakeRequests()) EXPECT_EQ(sent.Header("Authorization"), header);
    EXPECT_EQ(storage_.TakeRequests().at(0).Header("Authorization"), "");
  };
  expect_sent("");
  home_.Write(".cache/huggingface/token", "stored\r\n");
  expect_sent("Bearer stored");
  Set("HF_TOKEN", "given");
  expect_sent("Bearer given");
  Set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  expect_sent("");
}

TEST_F(HubDownloadTest, TheTokenFollowsNoRedirectThatOnlyLooksLikeTheHubs) {
  Set("HF_TOKEN", "given");
  // The hub's address is this one's user name. The storage plays a second hub.
  const std::string other = hub_.url() + "@" + storage_.url().substr(std::strlen("http://"));
  edit_hub_ = [&](const Request& request, Reply& reply) {
    reply = {307, {{"Location", other + request.path}}};
  };
  edit_storage_ = [this](const Request& request, Reply& reply) {
    if (absl::StartsWith(request.path, "/org/")) reply = ServeHub(request);
  };
  ExpectResolves();
  const std::vector<Request> requests = storage_.TakeRequests();
  EXPECT_GT(requests.size(), files_.size());
  for (const Request& sent : requests) EXPECT_NE(sent.Header("Authorization"), "Bearer given");
}

TEST_F(HubDownloadTest, NoReplyLeadsOutsideTheCache) {
  SetOnHub("X-Linked-Etag", "\"../../../../../escaped\"");
  ExpectFails(Code::kUnavailable, "no valid commit and ETag");
  SetOnHub("X-Repo-Commit", "../../../../../escaped");
  ExpectFails(Code::kUnavailable, "no valid commit and ETag");
  SetOnHub("X-Repo-Commit", std::string(40, 'b'));
  ExpectFails(Code::kUnavailable, "instead of " + commit_);
  SetOnHub("Location", "file://" + home_.Write("private", Weights()));
  ExpectFails(Code::kUnavailable, "refused a redirect");
  SetOnHub("Location", "model.safetensors");
  ExpectFails(Code::kUnavailable, "too many redirects");
  files_.erase("model.safetensors");
  files_["model.safetensors.index.json"] = R"({"weight_map": {"a": "../../../../../../escaped"}})";
  ExpectFails(Code::kBadFile, "not inside");
  EXPECT_FALSE(std::filesystem::exists(home_ / "escaped"));
}

TEST_F(HubDownloadTest, SaysWhyAModelCannotBeHad) {
  EXPECT_ERROR(ResolveModel("models/typo"), Code::kNotFound, "\"models/typo\" is not a folder");
  EXPECT_ERROR(ResolveModel("models/typo"), Code::kNotFound, "no such model");
  HubOptions options;
  options.revision = "absent";
  EXPECT_ERROR(ResolveModel(kRepo, options), Code::kNotFound, "no such revision");
  edit_hub_ = [](const Request&, Reply& reply) { reply = {401, {{"X-Error-Code", "GatedRepo"}}}; };
  ExpectFails(Code::kNotFound, "gated; accept its terms");
  EXPECT_TRUE(std::filesystem::is_empty(home_.path()));

  edit_hub_ = nullptr;
  files_.erase("model.safetensors");
  ExpectFails(Code::kNotFound, "choose one with safetensors weights");
  files_["pytorch_model.bin"] = "";
  ExpectFails(Code::kNotFound, ".bin and .pth files are not supported");
  files_ = {{"model.gguf", ""}};
  ExpectFails(Code::kNotFound, "has a config.json; check the name");
  ExpectFails(Code::kNotFound, "not GGUF");
  files_ = {{"adapter_model.safetensors", ""}};
  ExpectFails(Code::kNotFound, "an adapter is not a whole model");
}

TEST_F(HubDownloadTest, GivesUpOnASilentServer) {
  Set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  edit_hub_ = [](const Request&, Reply& reply) { reply.status = 0; };
  ExpectFails(Code::kUnavailable, "Timeout");
}

TEST_F(HubDownloadTest, SaysWhenTheDiskIsFull) {
  SetOnHub("X-Linked-Size", "1000000000000000000");
  ExpectFails(Code::kUnavailable, "needs 1000000000000000000 bytes");
  edit_hub_ = nullptr;

  // A limit on file size stands in for a disk that fills up midway.
  rlimit before = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small = {4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status = ResolveModel(kRepo).status();
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  std::signal(SIGXFSZ, handler);
  EXPECT_ERROR(status, Code::kUnavailable, "free some space");
  ExpectResolves();
}

TEST_F(HubDownloadTest, ConcurrentCallersShareOneDownload) {
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) caller = std::thread([&] { ExpectResolves(); });
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(storage_.TakeRequests().size(), 1U);
}

}  // namespace
}  // namespace reprise::decode
