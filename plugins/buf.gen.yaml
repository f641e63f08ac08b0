# Run `buf generate` in this folder, and commit the output.
version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=github.com/reconcile/reconcile/plugins
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=github.com/reconcile/reconcile/plugins
