#include "server/grpc/goaway.h"

#include <dlfcn.h>
#include <grpc/support/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>

#include <future>
#include <memory>

namespace inferd::server {

bool SendGoaways(grpc_server* server) {
  // In this release a grpc_server is a grpc_core::Server, and an alarm's callback has the execution
  // context that its methods need. tests/e2e/test_lifecycle.py checks a new one.
  if (!grpc::Version().starts_with("1.83.")) return false;
  using Method = void (*)(grpc_server*);
  const auto find = [](const char* name) {
    return reinterpret_cast<Method>(dlsym(RTLD_DEFAULT, name));
  };
  const Method stop_listening = find("_ZN9grpc_core6Server13StopListeningEv");
  const Method send_goaways = find("_ZN9grpc_core6Server11SendGoawaysEv");
  if (stop_listening == nullptr || send_goaways == nullptr) return false;

  const auto sent = std::make_shared<std::promise<void>>();
  grpc::Alarm alarm;
  alarm.Set(gpr_now(GPR_CLOCK_MONOTONIC), [=](bool /*fired*/) {
    stop_listening(server);
    send_goaways(server);
    sent->set_value();
  });
  sent->get_future().wait();
  return true;
}

}  // namespace inferd::server
