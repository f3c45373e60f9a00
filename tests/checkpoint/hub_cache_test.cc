// What ResolveModel does without downloading.
#include <array>

#include "checkpoint/hub_fixture.h"

namespace reprise::decode {
namespace {

class HubCacheTest : public test::HubTest {
 protected:
  // Lays the model out as huggingface_hub does, in a cache below the home folder.
  std::string FillCache(const std::string& cache = ".cache/huggingface/hub") {
    const std::string repo = cache + "/models--org--model/";
    const std::string snapshot = repo + "snapshots/" + commit_;
    home_.Write(repo + "refs/main", commit_);
    home_.Write(repo + ".no_exist/" + commit_ + "/generation_config.json", "");
    std::filesystem::create_directories(home_ / snapshot);
    for (const auto& [name, bytes] : files_) {
      home_.Write(repo + "blobs/" + EtagOf(bytes), bytes);
      std::filesystem::create_symlink("../../blobs/" + EtagOf(bytes),
                                      home_ / absl::StrCat(snapshot, "/", name));
    }
    return home_ / snapshot;
  }

  void TearDown() override { EXPECT_TRUE(hub_.TakeRequests().empty()); }
};

TEST_F(HubCacheTest, AFolderIsUsedAsItIs) {
  const std::string file = home_.Write("local/config.json", "{}");
  EXPECT_EQ(test::ValueOf(ResolveModel(home_ / "local")), home_ / "local");
  EXPECT_EQ(test::ValueOf(ResolveModel("~/local")), home_ / "local");
  EXPECT_ERROR(ResolveModel(file), Code::kInvalidArgument, "is a file; give the folder");
}

TEST_F(HubCacheTest, AMistypedPathIsNotSentToTheHub) {
  for (const char* path : {"", "./absent", "../absent", "/absent", "~/absent", "a/b/c", "absent/",
                           "org/a b", "org/a--b", "org/a?b"}) {
    EXPECT_ERROR(ResolveModel(path), Code::kNotFound, "there is no folder " + Quoted(path));
  }
  HubOptions options;
  options.revision = "../../x";
  EXPECT_ERROR(ResolveModel(kRepo, options), Code::kInvalidArgument, "not a branch");
}

TEST_F(HubCacheTest, ACompleteSnapshotNeedsNoNetwork) {
  FillCache();
  ExpectResolves();
}

TEST_F(HubCacheTest, EachVariableOverridesTheOneBefore) {
  const std::array<std::string, 3> cases[] = {
      {"XDG_CACHE_HOME", home_ / "xdg", "xdg/huggingface/hub"},
      {"HF_HOME", "~/hf", "hf/hub"},
      {"HUGGINGFACE_HUB_CACHE", "$HOME/old", "old"},
      {"HF_HUB_CACHE", "${HOME}/new", "new"},
  };
  for (const auto& [name, value, cache] : cases) {
    const std::string snapshot = FillCache(cache);
    Set(name.c_str(), value);
    EXPECT_EQ(ResolveModel(kRepo).value_or("failed"), snapshot);
  }
}

TEST_F(HubCacheTest, OfflineUsesWhatCanRunAndRefusesTheRest) {
  Set("HF_HUB_OFFLINE", "true");
  EXPECT_ERROR(ResolveModel(kRepo), Code::kNotFound, "unset HF_HUB_OFFLINE");
  files_.erase("tokenizer.json");
  FillCache();
  ExpectResolves();
  std::filesystem::remove(InRepo("blobs/" + EtagOf(Weights())));
  EXPECT_ERROR(ResolveModel(kRepo), Code::kNotFound, "no complete copy");
}

TEST_F(HubCacheTest, BadSettingsAreNamed) {
  Set("HF_TOKEN", "one\r\nHeader: two");
  EXPECT_ERROR(ResolveModel(kRepo), Code::kInvalidArgument, "HF_TOKEN must hold one access token");
  Set("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
  EXPECT_ERROR(ResolveModel(kRepo), Code::kInvalidArgument, "HF_HUB_DOWNLOAD_TIMEOUT");
  Set("HF_ENDPOINT", "file://" + home_.path());
  EXPECT_ERROR(ResolveModel(kRepo), Code::kInvalidArgument, "HF_ENDPOINT");
}

}  // namespace
}  // namespace reprise::decode
