#include "tests/backends/device_fixture.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/time/clock.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {

std::unique_ptr<Device> DeviceFixture::device_;

void DeviceFixture::SetUpTestSuite() { device_ = OpenTestDevice(); }

// The validation layer reports leaked objects here.
void DeviceFixture::TearDownTestSuite() { device_.reset(); }

bool DeviceFixture::Has(Extension extension) { return info().Has(extension); }

KernelSource DeviceFixture::AddSource() {
  return {.name = "add",
          .body = "STORE_U32(b0, GROUP_ID, LOAD_U32(b0, GROUP_ID) + CAST(uint, s0));",
          .num_buffers = 1,
          .num_scalars = 1};
}

Buffer* DeviceFixture::Allocate(size_t bytes, Memory where) {
  return buffers_.emplace_back(device().Allocate(bytes, where).value()).get();
}

Buffer* DeviceFixture::Upload(const Words& words) {
  const size_t bytes = words.size() * sizeof(uint32_t);
  Buffer* staging = Allocate(bytes, Memory::kPinned);
  Buffer* buffer = Allocate(bytes, Memory::kDevice);
  std::memcpy(staging->data(), words.data(), bytes);
  Execute({Copy{{staging}, {buffer}, bytes}});
  return buffer;
}

const Kernel* DeviceFixture::Compile(const KernelSource& source) {
  return kernels_.emplace_back(device().Compile(source).value()).get();
}

void DeviceFixture::Execute(const std::vector<Command>& commands) {
  ASSERT_OK_AND_ASSIGN(const auto recording, queue().Record(commands));
  ASSERT_OK(queue().Submit(*recording));
  ASSERT_OK(queue().Wait(absl::Now() + absl::Minutes(5)));
}

Words DeviceFixture::Download(Buffer* buffer) {
  Buffer* staging = Allocate(buffer->size(), Memory::kPinned);
  Execute({Copy{{buffer}, {staging}, buffer->size()}});
  Words words(buffer->size() / sizeof(uint32_t));
  std::memcpy(words.data(), staging->data(), buffer->size());
  return words;
}

Words DeviceFixture::Apply(KernelSource source, const Words& input, size_t output_words,
                           int groups) {
  source.name = "test";
  source.num_buffers = 2;
  Buffer* output = Upload(Words(output_words));
  Execute({Dispatch{Compile(source), {{Upload(input)}, {output}}, {}, groups}});
  return Download(output);
}

}  // namespace inferd
