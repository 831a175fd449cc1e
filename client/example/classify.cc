// Draws a square, and asks the example model what it is.

#include <cstddef>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "client/client.h"
#include "client/messages.h"

namespace {

namespace client = inferd::client;

absl::StatusOr<std::string> Classify(std::string_view url) {
  constexpr size_t kSide = 32;
  std::vector<float> pixels(kSide * kSide);
  for (size_t y = 10; y < 22; ++y) {
    for (size_t x = 10; x < 22; ++x) pixels[(y * kSide) + x] = 1;
  }
  const client::InferRequest request = {
      .model = {.name = "shapes"},
      .inputs = {client::Tensor::Of<float>("image", client::DataType::kFp32, {1, 1, kSide, kSide},
                                           pixels)},
      .outputs = {{.name = "probabilities", .top_k = 1}}};

  ABSL_ASSIGN_OR_RETURN(client::Client server, client::Client::Create(url));
  ABSL_ASSIGN_OR_RETURN(const client::InferResponse response, server.Infer(request));
  return std::string(response.outputs.at(0).Strings().at(0));
}

}  // namespace

int main(int argc, char** argv) {
  const absl::StatusOr<std::string> answer = Classify(argc > 1 ? argv[1] : "localhost:8001");
  if (!answer.ok()) {
    std::cerr << answer.status() << '\n';
    return 1;
  }
  std::cout << *answer << '\n';
}
