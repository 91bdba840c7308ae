package meshgrpc

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	contentType = "application/grpc"
	prefixSize  = 5 // of a message: whether it is compressed, and its length
	// maxUnseen is the most that is allocated for a message before it has arrived.
	maxUnseen = 4 << 20
)

// unary is one call that does not use the connection.
type unary struct {
	limits
	codec encoding.CodecV2

	request http.Request
	url     url.URL
	body    requestBody
	values  [5]string // room for those of the headers
	prefix  [prefixSize]byte
}

// requestBody is a message that is at hand, so that no goroutine is started to send it. It is [inproc.Given].
type requestBody struct {
	rest   []byte
	closed context.Context
}

var _ inproc.Given = (*requestBody)(nil)

func (b *requestBody) Lifetime() context.Context { return b.closed }

func (b *requestBody) Read(p []byte) (int, error) {
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	if len(b.rest) == 0 {
		return n, io.EOF
	}
	return n, nil
}

func (*requestBody) Ready() bool  { return true }
func (*requestBody) Wait()        {}
func (*requestBody) Close() error { return nil }

// invoke leaves to grpc-go all that is unusual, and so also the errors of a call that cannot be sent.
func (c *client) invoke(ctx context.Context, method string, args, reply any, conn *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	u := new(unary)
	var header fields
	if c.dialing.plain && strings.HasPrefix(method, "/") && conn.GetState() != connectivity.Shutdown && u.encode(args, opts) {
		header = u.header(ctx, c.dialing.userAgent)
	}
	if header == nil {
		if err := c.await(ctx); err != nil {
			return err
		}
		return next(ctx, method, args, reply, conn, opts...)
	}

	if c.mesh == nil { // only a mesh asks for the body's lifetime
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.closed, cancel)()
	}
	u.url, u.body.closed = c.origin, c.closed
	u.url.Path = method
	u.request = *(&http.Request{
		Method: http.MethodPost, URL: &u.url, Host: u.url.Host, Proto: "HTTP/2.0", ProtoMajor: 2,
		Header: http.Header(header), Body: &u.body, ContentLength: -1,
	}).WithContext(ctx)
	resp, err := c.through.RoundTrip(&u.request)
	if err != nil {
		err = failure(ctx, err)
	} else {
		err = u.finish(ctx, resp, reply)
		err = cmp.Or(err, fillOptions(opts, resp))
		resp.Body.Close()
	}
	if err != nil && c.closed.Err() != nil {
		return errClosing
	}
	return err
}

// trailersOnly reports whether a response has its status in its headers.
func trailersOnly(resp *http.Response) bool {
	return resp.Body == http.NoBody && len(resp.Trailer) == 0
}

// encode reports whether the options are known and the message can be sent.
func (u *unary) encode(args any, opts []grpc.CallOption) (ok bool) {
	u.codec = encoding.GetCodecV2("proto")
	u.limits, ok = readOptions(opts)
	if !ok || u.codec == nil {
		return false
	}
	data, err := u.codec.Marshal(args)
	if err != nil {
		return false
	}
	defer data.Free()
	size := data.Len()
	if size > min(u.send, math.MaxInt32) {
		return false
	}
	u.body.rest = make([]byte, prefixSize+size)
	binary.BigEndian.PutUint32(u.body.rest[1:], uint32(size))
	data.CopyTo(u.body.rest[prefixSize:])
	return true
}

// header returns nil if the metadata is unusual or the deadline has passed.
func (u *unary) header(ctx context.Context, userAgent string) fields {
	f, room := fields{}, u.values[:]
	set := func(name, value string) {
		room[0] = value
		f[name], room = room[:1:1], room[1:]
	}
	set("Content-Type", contentType)
	set("User-Agent", userAgent)
	set("Te", "trailers")
	if encoding.GetCompressor("gzip") != nil {
		set("Grpc-Accept-Encoding", "gzip")
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if left <= 0 {
			return nil
		}
		set("Grpc-Timeout", formatTimeout(left))
	}
	if md, _ := metadata.FromOutgoingContext(ctx); !f.add(md) {
		return nil
	}
	return f
}

// readers let one read bring a small message with its prefix and the body's end.
var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// finish reads the response into reply, and returns the call's status.
func (u *unary) finish(ctx context.Context, resp *http.Response, reply any) error {
	header := fields(resp.Header)
	kind := header.last("Content-Type")
	if rest, ok := strings.CutPrefix(kind, contentType); !ok || rest != "" && rest[0] != '+' && rest[0] != ';' {
		return status.Errorf(stream.GRPCCode(resp.StatusCode), "the response is not gRPC: its status is %d, and its content-type %q", resp.StatusCode, kind)
	}
	if trailersOnly(resp) {
		return cmp.Or(header.status(), errNoMessage)
	}
	body := readers.Get().(*bufio.Reader)
	body.Reset(resp.Body)
	message, err := u.readMessage(body, header.last("Grpc-Encoding"))
	if err == nil {
		err = u.readEnd(body)
	}
	body.Reset(nil)
	readers.Put(body)
	switch err {
	case nil:
	case io.EOF: //nolint:errorlint // only the bare ones end a body
		return cmp.Or(ended(ctx, resp), errNoMessage)
	case io.ErrUnexpectedEOF:
		return cmp.Or(ended(ctx, resp), errShortMessage)
	default:
		if _, judged := status.FromError(err); judged {
			return err
		}
		return failure(ctx, err)
	}
	if err := u.codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(message)}, reply); err != nil {
		return status.Errorf(codes.Internal, "failed to unmarshal the received message: %v", err)
	}
	return ended(ctx, resp)
}

// ended returns the status of a response whose body has ended. The router makes trailers also for one that the caller has cut.
func ended(ctx context.Context, resp *http.Response) error {
	err := fields(resp.Trailer).status()
	if err != nil && ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return err
}

var (
	errClosing      = status.Error(codes.Canceled, "the client connection is closing")
	errNoMessage    = status.Error(codes.Internal, "cardinality violation: a unary call has got no response message")
	errTwoMessages  = status.Error(codes.Internal, "cardinality violation: a unary call has got more than one response message")
	errShortMessage = status.Error(codes.Internal, "the response ends within a message")
)

// readMessage fails with a status, with the body's error, or as [io.ReadFull] does.
func (u *unary) readMessage(body io.Reader, compression string) ([]byte, error) {
	if _, err := io.ReadFull(body, u.prefix[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(u.prefix[1:]))
	if size > int64(u.receive) {
		return nil, u.tooLarge()
	}
	var message []byte
	for left := size; left > 0; left = size - int64(len(message)) {
		start := len(message)
		message = append(message, make([]byte, min(left, maxUnseen))...)
		if _, err := io.ReadFull(body, message[start:]); err == io.EOF {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	if u.prefix[0] == 0 {
		return message, nil
	}
	return u.decompress(message, compression)
}

func (u *unary) decompress(message []byte, compression string) ([]byte, error) {
	compressor := encoding.GetCompressor(compression)
	if u.prefix[0] != 1 || compressor == nil {
		return nil, status.Errorf(codes.Internal, "no decompressor is installed for format %d and grpc-encoding %q", u.prefix[0], compression)
	}
	plain, err := compressor.Decompress(bytes.NewReader(message))
	if err == nil {
		message, err = io.ReadAll(io.LimitReader(plain, int64(min(u.receive, math.MaxInt32))+1))
	}
	switch {
	case err != nil:
		return nil, status.Errorf(codes.Internal, "failed to decompress the received message: %v", err)
	case len(message) > u.receive:
		return nil, u.tooLarge()
	}
	return message, nil
}

func (u *unary) tooLarge() error {
	return status.Errorf(codes.ResourceExhausted, "received message larger than max (%d)", u.receive)
}

// readEnd returns nil if the body has nothing more.
func (u *unary) readEnd(body io.Reader) error {
	_, err := io.ReadFull(body, u.prefix[:1])
	if err == io.EOF {
		return nil
	}
	return cmp.Or(err, errTwoMessages)
}
