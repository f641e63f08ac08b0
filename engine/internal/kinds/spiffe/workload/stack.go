package workload

import "google.golang.org/grpc"

// aside runs f on a stack of its own, and waits for it. The goroutine of a stream is idle for
// hours, and would keep all that time the stack that its deepest call had needed.
func aside(f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return <-done
}

// shallowStream makes gRPC's deep calls aside.
type shallowStream struct{ grpc.ServerStream }

func (s shallowStream) RecvMsg(m any) error {
	return aside(func() error { return s.ServerStream.RecvMsg(m) })
}

func (s shallowStream) SendMsg(m any) error {
	return aside(func() error { return s.ServerStream.SendMsg(m) })
}
