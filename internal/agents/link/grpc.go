package link

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

const (
	service    = "volclaim.Hub"
	maxMessage = MaxBody + 1<<20

	// An idle connection should cost little: its buffers are small, and a fixed
	// window spares it the ping with which gRPC measures the link after each message.
	bufferBytes = 4 << 10
	windowBytes = 1 << 20

	// maxStreams bounds the queries for mounts that one agent has under way. Others wait their turn.
	maxStreams = 1024

	// handshakeTimeout is generous: when thousands connect at once, a handshake that is given up and begun again only adds to the load.
	handshakeTimeout = 10 * time.Second

	// deliveryTimeout is how long the server's kernel may leave bytes unacknowledged. That tells a
	// connection that has broken unnoticed from one to a server that is only slow.
	deliveryTimeout = 5 * time.Second

	// maxIdle is how long a hub keeps a connection that is not used.
	maxIdle = 3 * UsageInterval
)

// HubStream is the hub's end of a session.
type HubStream = grpc.BidiStreamingServer[FromAgent, FromHub]

// AgentStream is the agent's end of a session.
type AgentStream = grpc.BidiStreamingClient[FromAgent, FromHub]

// Refusal is a leader's reason not to serve an agent, which another try will not change.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// GRPCStatus lets a refusal be told from other errors at the agent's end.
func (r Refusal) GRPCStatus() *status.Status { return status.New(codes.FailedPrecondition, string(r)) }

// IsRefusal reports whether a session ended with a [Refusal].
func IsRefusal(err error) bool { return status.Code(err) == codes.FailedPrecondition }

// ErrNotLeading is the answer of a server that does not lead. Nothing is wrong with the connection.
var ErrNotLeading error = notLeading{}

type notLeading struct{}

func (notLeading) Error() string                { return "this server does not lead" }
func (e notLeading) GRPCStatus() *status.Status { return status.New(codes.Aborted, e.Error()) }

// IsNotLeading reports whether a session ended with [ErrNotLeading].
func IsNotLeading(err error) bool { return status.Code(err) == codes.Aborted }

// Service is what the hub serves.
type Service struct {
	Session func(HubStream) error
	Usage   func(context.Context, UsageReport) (struct{}, error)
	Mounts  func(context.Context, MountsQuery) (MountsAnswer, error)

	Allocations func(context.Context, AllocationsQuery) (AllocationsAnswer, error)
	Spec        func(context.Context, SpecQuery) ([]byte, error)
	Status      func(context.Context, StatusReport) (struct{}, error)

	// Refused, if set, is told of each handshake that fails.
	Refused func(peer net.Addr, err error)
}

var sessionStream = grpc.StreamDesc{StreamName: "Session", ServerStreams: true, ClientStreams: true}

// NewServer returns a server for s, which speaks plaintext if secure is nil.
func NewServer(s Service, secure *tls.Config) *grpc.Server {
	server := grpc.NewServer(
		grpc.Creds(reporting{transport(secure), s.Refused}), grpc.ForceServerCodec(codec{}), grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ReadBufferSize(bufferBytes), grpc.WriteBufferSize(bufferBytes),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes),
		grpc.ConnectionTimeout(handshakeTimeout), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: maxIdle}),
	)
	session := sessionStream
	session.Handler = func(_ any, stream grpc.ServerStream) error {
		return s.Session(&grpc.GenericServerStream[FromAgent, FromHub]{ServerStream: stream})
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: service,
		Streams:     []grpc.StreamDesc{session},
		Methods: []grpc.MethodDesc{
			method("Mounts", s.Mounts), method("Usage", s.Usage),
			method("Allocations", s.Allocations), method("Spec", s.Spec), method("Status", s.Status),
		},
	}, nil)
	return server
}

func method[Query, Answer any](name string, serve func(context.Context, Query) (Answer, error)) grpc.MethodDesc {
	handle := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var query Query
		if err := decode(&query); err != nil {
			return nil, err
		}
		return serve(ctx, query)
	}
	return grpc.MethodDesc{MethodName: name, Handler: handle}
}

func invoke[Answer, Query any](ctx context.Context, c Client, name string, query Query) (answer Answer, _ error) {
	err := c.conn.Invoke(ctx, "/"+service+"/"+name, query, &answer)
	return answer, err
}

// Client is a connection to one hub.
type Client struct{ conn *grpc.ClientConn }

// NewClient connects at its first use, in plaintext if secure is nil.
func NewClient(address string, secure *tls.Config, dial func(context.Context, string) (net.Conn, error)) (Client, error) {
	dialSoon := func(ctx context.Context, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, ConnectTimeout) // or TCP would try ever more seldom
		defer cancel()
		return dial(ctx, address)
	}
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(transport(secure)), grpc.WithContextDialer(dialSoon), grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(maxMessage)),
		grpc.WithReadBufferSize(bufferBytes), grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: handshakeTimeout}),
		// The timeout also becomes the socket's TCP_USER_TIMEOUT. The pings are not needed.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Hour, Timeout: deliveryTimeout}),
	)
	return Client{conn}, err
}

// Close ends the connection and all that is under way on it.
func (c Client) Close() { _ = c.conn.Close() } // fails only if it is closed already

// Failed reports whether the last attempt to connect has failed. gRPC would be slow to make the next.
func (c Client) Failed() bool { return c.conn.GetState() == connectivity.TransientFailure }

// Session opens a stream that lasts until ctx ends.
func (c Client) Session(ctx context.Context) (AgentStream, error) {
	stream, err := c.conn.NewStream(ctx, &sessionStream, "/"+service+"/Session")
	if err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[FromAgent, FromHub]{ClientStream: stream}, nil
}

// Usage tells the server how full a node's volumes are.
func (c Client) Usage(ctx context.Context, report UsageReport) error {
	_, err := invoke[struct{}](ctx, c, "Usage", report)
	return err
}

// Mounts asks for an allocation's mounts.
func (c Client) Mounts(ctx context.Context, query MountsQuery) (MountsAnswer, error) {
	return invoke[MountsAnswer](ctx, c, "Mounts", query)
}

func transport(secure *tls.Config) credentials.TransportCredentials {
	if secure == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(secure)
}

// reporting passes on why a handshake has failed, which gRPC keeps to itself.
type reporting struct {
	credentials.TransportCredentials
	refused func(net.Addr, error)
}

func (r reporting) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := r.TransportCredentials.ServerHandshake(raw)
	if err != nil && r.refused != nil {
		r.refused(raw.RemoteAddr(), err)
	}
	return conn, info, err
}

// codec is JSON, which the drivers' requests are made for.
type codec struct{}

func (codec) Name() string                       { return "json" }
func (codec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (codec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
