// ModelInfer and ModelStreamInfer on gRPC's completion queues.

#ifndef INFERD_SERVER_GRPC_INFER_CALLS_H_
#define INFERD_SERVER_GRPC_INFER_CALLS_H_

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>

#include "server/core/core.h"
#include "server/core/unsent_replies.h"

namespace inferd::server {

// A completion queue, and what its calls need.
struct CallQueue {
  // Starts taking calls.
  void Listen();

  // Handles events until the queue is shut down and empty. Several threads may call it.
  void Serve() const;

  Core* core = nullptr;
  UnsentReplies* unsent = nullptr;
  std::unique_ptr<grpc::ServerCompletionQueue> events;

  // These ask the service for its next call.
  std::function<void(grpc::ServerContext*, grpc::ByteBuffer*,
                     grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>*,
                     grpc::ServerCompletionQueue*, void* tag)>
      request_unary;
  std::function<void(grpc::ServerContext*,
                     grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>*,
                     grpc::ServerCompletionQueue*, void* tag)>
      request_stream;

  std::atomic<bool> thread_on_offer = false;
  std::atomic<int> open_calls = 0;  // Listening ones too.
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_INFER_CALLS_H_
