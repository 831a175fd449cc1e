#ifndef INFERD_SERVER_GRPC_GOAWAY_H_
#define INFERD_SERVER_GRPC_GOAWAY_H_

struct grpc_server;

namespace inferd::server {

// Closes the server's port and sends each connection a GOAWAY, but goes on taking calls.
//
// gRPC's Shutdown() sends the same frames, but cancels the calls that cross them on the wire, and
// neither proxies nor clients try a cancelled call again. Only functions outside its public headers
// take the first step alone. With a release of gRPC that has not been checked, this does nothing
// and returns false.
bool SendGoaways(grpc_server* server);

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_GOAWAY_H_
