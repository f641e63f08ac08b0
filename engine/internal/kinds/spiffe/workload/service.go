package workload

import (
	"context"
	"time"

	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
)

// service passes each call to the endpoint of the socket that it came by.
type service struct {
	pb.UnimplementedSpiffeWorkloadAPIServer
}

func (service) FetchJWTSVID(ctx context.Context, r *pb.JWTSVIDRequest) (*pb.JWTSVIDResponse, error) {
	return connOf(ctx).socket.endpoint.FetchJWTSVID(r)
}

func (service) ValidateJWTSVID(ctx context.Context, r *pb.ValidateJWTSVIDRequest) (*pb.ValidateJWTSVIDResponse, error) {
	return connOf(ctx).socket.endpoint.ValidateJWTSVID(r)
}

func (service) FetchX509SVID(_ *pb.X509SVIDRequest, to pb.SpiffeWorkloadAPI_FetchX509SVIDServer) error {
	return follow(spiffe.X509SVID, to)
}

func (service) FetchX509Bundles(_ *pb.X509BundlesRequest, to pb.SpiffeWorkloadAPI_FetchX509BundlesServer) error {
	return follow(spiffe.X509Bundles, to)
}

func (service) FetchJWTBundles(_ *pb.JWTBundlesRequest, to pb.SpiffeWorkloadAPI_FetchJWTBundlesServer) error {
	return follow(spiffe.JWTBundles, to)
}

// follow sends a stream's messages one at a time, so a client that does not read has one waiting at most.
func follow(call spiffe.Call, to grpc.ServerStream) error {
	ctx := to.Context()
	c := connOf(ctx)
	stream, err := c.socket.endpoint.Open(call, c.pid)
	if err != nil {
		return err
	}
	defer stream.Close()
	first := true
	for {
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-stream.Wake():
		}
		m := stream.Next()
		if m == nil {
			continue
		}
		p := &parcel{message: m.Bytes, written: make(chan struct{})}
		if err := to.SendMsg(p); err != nil {
			return err
		}
		err := c.awaitRead(ctx, p)
		// A client that polls hangs up on its answer, too soon for it to be seen reading.
		if err == nil || (first && status.Code(err) == codes.Canceled) {
			stream.Delivered()
		}
		if err != nil {
			return err
		}
		first = false
	}
}

// awaitRead returns when the client has read a message. SendMsg says only that gRPC has queued it,
// and the socket's buffer would take hundreds for a process that is frozen.
func (c *conn) awaitRead(ctx context.Context, p *parcel) error {
	select {
	case <-p.written:
	case <-ctx.Done():
	}
	// The kernel has no event for a socket that has been read dry.
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		drained, err := isDrained(c.unix)
		switch {
		case ctx.Err() != nil:
			return status.FromContextError(ctx.Err()).Err()
		case err != nil:
			return status.Error(codes.Canceled, "the connection has closed")
		case drained:
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// parcel is an encoded message. It stands as the pool of its own buffer, to which gRPC returns
// that once it has written the last byte, or the stream has ended.
type parcel struct {
	message []byte
	written chan struct{}
}

func (*parcel) Get(length int) *[]byte { return new(make([]byte, length)) }
func (p *parcel) Put(*[]byte)          { close(p.written) }

// codec is that of protobuf, and takes parcels too.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	p, ok := v.(*parcel)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	data := p.message
	for mem.IsBelowBufferPoolingThreshold(cap(data)) { // such a buffer would never be returned
		data = append(make([]byte, 0, 2*cap(data)+1), data...)
	}
	return mem.BufferSlice{mem.NewBuffer(&data, p)}, nil
}
